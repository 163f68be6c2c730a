#include "base/system/socket.h"

#include "base/memory.h"
#include "base/string_util.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/stat.h>
#include <sys/un.h>

bool socket_is_path(const char *address)
{
    return strchr(address, '/') != nullptr;
}

static int resolve_path(const char *path, struct socket_targets *ret, struct error *err)
{
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    if (strlen(path) >= sizeof address.sun_path)
        return error_set(err, ERROR_INVALID,
                         "socket path %s is longer than %zu bytes: use a shorter one", path,
                         sizeof address.sun_path - 1);
    memcpy(address.sun_path, path, strlen(path));
    *ret = (struct socket_targets){ .count = 1, .items[0].size = sizeof address };
    memcpy(&ret->items[0].address, &address, sizeof address);
    return 0;
}

static bool is_port(const char *text)
{
    return *text && !text[strspn(text, "0123456789")] && strtoul(text, nullptr, 10) <= UINT16_MAX;
}

int socket_resolve(const char *address, bool may_block, struct socket_targets *ret,
                   struct error *err)
{
    if (socket_is_path(address))
        return resolve_path(address, ret, err);
    const char *colon = strrchr(address, ':');
    if (!colon || !is_port(colon + 1))
        return error_set(err, ERROR_INVALID,
                         "\"%s\" is no address: write HOST:PORT or a socket's path", address);
    size_t bracket = *address == '[' && colon[-1] == ']';
    cleanup_free char *host = xstrndup(address + bracket, (size_t)(colon - address) - 2 * bracket);
    struct addrinfo hints = { .ai_socktype = SOCK_STREAM,
                              .ai_flags =
                                  AI_PASSIVE | AI_NUMERICSERV | (may_block ? 0 : AI_NUMERICHOST) };
    struct addrinfo *found;
    int status = getaddrinfo(*host ? host : nullptr, colon + 1, &hints, &found);
    if (status != 0)
        return error_set(err, ERROR_NOT_FOUND, "cannot find host %s: %s", host,
                         gai_strerror(status));
    ret->count = 0;
    for (struct addrinfo *entry = found; entry && ret->count < SOCKET_MAX_TARGETS;
         entry = entry->ai_next) {
        memcpy(&ret->items[ret->count].address, entry->ai_addr, entry->ai_addrlen);
        ret->items[ret->count++].size = entry->ai_addrlen;
    }
    freeaddrinfo(found);
    return 0;
}

static int open_socket(const struct socket_target *target)
{
    static const struct {
        int level, name, value;
    } tcp_options[] = {
        { IPPROTO_TCP, TCP_NODELAY, 1 },          { SOL_SOCKET, SO_KEEPALIVE, 1 },
        { IPPROTO_TCP, TCP_KEEPIDLE, 15 },        { IPPROTO_TCP, TCP_KEEPINTVL, 5 },
        { IPPROTO_TCP, TCP_USER_TIMEOUT, 30000 }, { SOL_SOCKET, SO_REUSEADDR, 1 },
    };
    int family = target->address.ss_family;
    int fd = socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    for (size_t i = 0; i < ARRAY_SIZE(tcp_options) && fd >= 0 && family != AF_UNIX; i++)
        setsockopt(fd, tcp_options[i].level, tcp_options[i].name, &tcp_options[i].value,
                   sizeof(int));
    return fd;
}

static int close_preserving_errno(int fd)
{
    int saved_errno = errno;
    close(fd);
    errno = saved_errno;
    return -1;
}

int socket_connect(const struct socket_target *target)
{
    int fd = open_socket(target);
    if (fd >= 0 && connect(fd, (const struct sockaddr *)&target->address, target->size) != 0 &&
        errno != EINPROGRESS)
        return close_preserving_errno(fd);
    return fd;
}

static int remove_stale_socket(const char *path, const struct socket_target *target,
                               struct error *err)
{
    struct stat status;
    if (lstat(path, &status) != 0)
        return errno == ENOENT ? 0 : error_errno(err, "cannot listen on %s", path);
    if (!S_ISSOCK(status.st_mode))
        return error_set(err, ERROR_INVALID, "%s exists and is not a socket: choose another path",
                         path);
    cleanup_close int fd = socket_connect(target);
    if (fd >= 0 || errno == EAGAIN)
        return error_set(err, ERROR_CONFLICT,
                         "another process listens on %s: stop it, or choose another path", path);
    if (errno != ECONNREFUSED || unlink(path) != 0)
        return error_errno(err, "cannot replace %s", path);
    return 0;
}

static int listen_on_target(const struct socket_target *target)
{
    int fd = open_socket(target);
    if (fd < 0)
        return -1;
    /* bind creates the file with this mode, so other users never have access to it. */
    if ((target->address.ss_family == AF_UNIX && fchmod(fd, 0600) != 0) ||
        bind(fd, (const struct sockaddr *)&target->address, target->size) != 0 ||
        listen(fd, SOMAXCONN) != 0)
        return close_preserving_errno(fd);
    return fd;
}

static int listen_on_wildcard(const struct socket_targets *targets)
{
    /* Prefers the IPv6 wildcard, which also accepts IPv4, unless the kernel lacks IPv6. */
    for (size_t i = 0; i < targets->count; i++) {
        if (targets->items[i].address.ss_family != AF_INET6)
            continue;
        int fd = listen_on_target(&targets->items[i]);
        if (fd >= 0 || errno != EAFNOSUPPORT)
            return fd;
    }
    return listen_on_target(&targets->items[0]);
}

int socket_listen(const char *address, struct error *err)
{
    struct socket_targets targets;
    if (socket_resolve(address, true, &targets, err) != 0 ||
        (socket_is_path(address) && remove_stale_socket(address, &targets.items[0], err) != 0))
        return -1;
    int fd = *address == ':' ? listen_on_wildcard(&targets) : listen_on_target(&targets.items[0]);
    if (fd < 0 && errno == EADDRINUSE)
        return error_set(err, ERROR_CONFLICT,
                         "another process listens on %s: stop it, or choose another address",
                         address);
    return fd >= 0 ? fd : error_errno(err, "cannot listen on %s", address);
}

uint16_t socket_get_port(int fd)
{
    struct sockaddr_in6 address = {}; /* sockaddr_in has its port at the same offset */
    socklen_t size = sizeof address;
    if (getsockname(fd, (struct sockaddr *)&address, &size) != 0 || address.sin6_family == AF_UNIX)
        return 0;
    return ntohs(address.sin6_port);
}
