#include "base/system/socket_activation.h"

#include "base/memory.h"
#include "base/string_util.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static constexpr int FIRST_LISTEN_FD = 3;

static int inherited_fd = -1;

void socket_activation_init()
{
    cleanup_free char *pid = xasprintf("%d", getpid());
    if (string_equal(string_or_default(getenv("LISTEN_PID"), ""), pid) &&
        string_equal(string_or_default(getenv("LISTEN_FDS"), ""), "1") &&
        fcntl(FIRST_LISTEN_FD, F_SETFD, FD_CLOEXEC) == 0 &&
        fcntl(FIRST_LISTEN_FD, F_SETFL, O_NONBLOCK) == 0)
        inherited_fd = FIRST_LISTEN_FD;
    unsetenv("LISTEN_PID");
    unsetenv("LISTEN_FDS");
    unsetenv("LISTEN_FDNAMES");
}

int socket_activation_take_fd()
{
    int fd = inherited_fd;
    inherited_fd = -1;
    return fd;
}

bool socket_activation_is_bound_to(int fd, const char *path)
{
    struct sockaddr_un address = {};
    socklen_t size = sizeof address - 1; /* leaves the terminating NUL */
    if (getsockname(fd, (struct sockaddr *)&address, &size) != 0 || address.sun_family != AF_UNIX)
        return false;
    cleanup_free char *bound_path = realpath(address.sun_path, nullptr);
    cleanup_free char *resolved_path = realpath(path, nullptr);
    return bound_path && resolved_path && string_equal(bound_path, resolved_path);
}
