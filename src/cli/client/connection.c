#include "cli/client/connection.h"
#include "base/clock.h"
#include "base/memory.h"
#include "base/string_util.h"
#include "pki/pin.h"

#include <errno.h>
#include <event2/http.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/un.h>

static constexpr int HTTPS_PORT = 443;
static constexpr size_t INITIAL_BUFFER_BYTES = 16384;
static constexpr size_t HEADER_MAX_BYTES = 65536;

/* Returns the socket, or -1 with errno set. */
static int connect_socket(const struct sockaddr *address, socklen_t size, uint64_t timeout_ms)
{
    int fd = socket(address->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -1;
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, TIMEVAL_MS(timeout_ms), sizeof(struct timeval));
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, TIMEVAL_MS(timeout_ms), sizeof(struct timeval));
    if (connect(fd, address, size) == 0)
        return fd;
    int saved_errno = errno == EINPROGRESS ? ETIMEDOUT : errno;
    close(fd);
    errno = saved_errno;
    return -1;
}

static int open_unix_socket(struct connection *connection, const char *path, uint64_t timeout_ms,
                            struct error *err)
{
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    if (strlen(path) >= sizeof address.sun_path)
        return error_set(err, ERROR_INVALID,
                         "the socket path in BERTH_ADDR is longer than %zu bytes",
                         sizeof address.sun_path - 1);
    memcpy(address.sun_path, path, strlen(path));
    connection->host = xstrdup("berth");
    connection->fd = connect_socket((struct sockaddr *)&address, sizeof address, timeout_ms);
    if (connection->fd >= 0)
        return 0;
    if (errno == EACCES)
        return error_set(err, ERROR_DENIED,
                         "only root may open %s\nuse sudo, or set BERTH_ADDR to a server's https "
                         "address and BERTH_TOKEN to a token",
                         path);
    if (errno == ENOENT || errno == ECONNREFUSED)
        return error_set(err, ERROR_UNAVAILABLE,
                         "no daemon is running at %s\nstart one with \"berth up &\" or \"systemctl "
                         "start berth\", or point BERTH_ADDR at one",
                         path);
    return error_errno(err, "connect to %s", path);
}

static int open_tcp(struct connection *connection, const char *host, int port, uint64_t timeout_ms,
                    struct error *err)
{
    cleanup_free char *service = xasprintf("%d", port);
    struct addrinfo *addresses = nullptr;
    int status =
        getaddrinfo(host, service, &(struct addrinfo){ .ai_socktype = SOCK_STREAM }, &addresses);
    if (status)
        return error_set(err, ERROR_UNAVAILABLE, "cannot look up %s: %s", host,
                         gai_strerror(status));
    for (struct addrinfo *address = addresses; address && connection->fd < 0;
         address = address->ai_next)
        connection->fd = connect_socket(address->ai_addr, address->ai_addrlen, timeout_ms);
    int saved_errno = errno;
    freeaddrinfo(addresses);
    if (connection->fd < 0)
        return error_set(err, ERROR_UNAVAILABLE,
                         "cannot reach %s port %d: %s\nBERTH_ADDR must be the address that a "
                         "server was given as --http",
                         host, port, strerror(saved_errno));
    setsockopt(connection->fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
    return 0;
}

static int perform_tls_handshake(struct connection *connection, const char *host, const char *pin,
                                 struct error *err)
{
    SSL_CTX *context = pin_create_client_context_with_system_trust(pin, host);
    connection->tls = SSL_new(context);
    SSL_CTX_free(context);
    SSL_set_fd(connection->tls, connection->fd);
    SSL_set_tlsext_host_name(connection->tls, host);
    ERR_clear_error();
    if (SSL_connect(connection->tls) == 1)
        return 0;
    if (ERR_GET_REASON(ERR_peek_last_error()) == SSL_R_CERTIFICATE_VERIFY_FAILED)
        return error_set(err, ERROR_DENIED,
                         "%s is not a server of the cluster that issued BERTH_TOKEN, so the token "
                         "was not sent\ncheck BERTH_ADDR and BERTH_TOKEN",
                         host);
    return error_set(err, ERROR_UNAVAILABLE, "no TLS handshake with %s: %s", host,
                     string_or_default(ERR_reason_error_string(ERR_peek_last_error()),
                                       "the connection closed or timed out"));
}

static int open_https(struct connection *connection, const char *url, const char *token,
                      uint64_t timeout_ms, struct error *err)
{
    struct evhttp_uri *uri = evhttp_uri_parse(url);
    if (!uri)
        return error_set(err, ERROR_INVALID,
                         "BERTH_ADDR is not a valid URL; use https://HOST:PORT");
    connection->host = xstrdup(string_or_default(evhttp_uri_get_host(uri), ""));
    int port = evhttp_uri_get_port(uri);
    bool has_path = !string_equal(string_or_default(evhttp_uri_get_path(uri), "/"), "/");
    evhttp_uri_free(uri);
    if (has_path || string_is_empty(connection->host))
        return error_set(err, ERROR_INVALID, "BERTH_ADDR must have the form https://HOST:PORT");

    char pin[PIN_SIZE];
    if (string_is_empty(token))
        return error_set(err, ERROR_ANONYMOUS,
                         "an https address needs BERTH_TOKEN\ncreate one on a server with \"berth "
                         "token create --role write\"");
    if (pin_from_token(token, pin, err) < 0)
        return error_wrap(err, "BERTH_TOKEN");
    const char *unbracketed = connection->host + (connection->host[0] == '[');
    cleanup_free char *host = xstrndup(unbracketed, strcspn(unbracketed, "]"));
    if (open_tcp(connection, host, port < 0 ? HTTPS_PORT : port, timeout_ms, err) < 0)
        return -1;
    /* OpenSSL writes without MSG_NOSIGNAL. */
    signal(SIGPIPE, SIG_IGN);
    return perform_tls_handshake(connection, host, pin, err);
}

int connection_open(struct connection *connection, const char *address, const char *token,
                    uint64_t timeout_ms, struct error *err)
{
    *connection = (struct connection){ .fd = -1 };
    for (const char *cursor = token; *cursor; cursor++)
        if (*cursor <= ' ' || *cursor > '~')
            return error_set(err, ERROR_INVALID,
                             "BERTH_TOKEN contains a space or an invalid character; copy it again");
    if (string_skip_prefix(address, "https://"))
        return open_https(connection, address, token, timeout_ms, err);
    const char *path = string_skip_prefix(address, "unix://") ?: address;
    if (strstr(path, "://") || (strchr(path, ':') && !strchr(path, '/')))
        return error_set(err, ERROR_INVALID,
                         "BERTH_ADDR must be a socket's path or https://HOST:PORT");
    return open_unix_socket(connection, path, timeout_ms, err);
}

void connection_done(struct connection *connection)
{
    if (connection->tls) {
        SSL_free(connection->tls);
        signal(SIGPIPE, SIG_DFL);
    }
    close_indirect(&connection->fd);
    free(connection->host);
    free(connection->receive_buffer);
}

/* Ignores write errors: the daemon may reject a request without reading all of it, so a response
 * can still be pending. The next read reports a broken connection. */
static void send_text(struct connection *connection, const char *text)
{
    size_t size = strlen(text);
    while (size) {
        errno = 0;
        ssize_t sent = connection->tls ? SSL_write(connection->tls, text, (int)size)
                                       : send(connection->fd, text, size, MSG_NOSIGNAL);
        if (sent > 0) {
            text += sent;
            size -= (size_t)sent;
        } else if (errno != EINTR) {
            return;
        }
    }
}

/* Returns the number of bytes read, or -1. */
static ssize_t receive_bytes(struct connection *connection, char *buffer, size_t capacity,
                             struct error *err)
{
    int read_size = capacity > INT_MAX ? INT_MAX : (int)capacity;
    ssize_t count;
    do {
        errno = 0;
        count = connection->tls ? SSL_read(connection->tls, buffer, read_size)
                                : read(connection->fd, buffer, (size_t)read_size);
    } while (count <= 0 && errno == EINTR);
    if (count > 0)
        return count;
    if (errno == EAGAIN)
        return error_set(err, ERROR_TIMEOUT, "the daemon did not respond in time; see its log");
    return error_set(
        err, ERROR_UNAVAILABLE,
        "the daemon disconnected before responding, and may have acted on the request");
}

/* Sets `response->status` and `response->size`. */
static int parse_header(const char *text, size_t size, struct http_response *response,
                        struct error *err)
{
    static const char length_field[] = "\r\nContent-Length:";
    cleanup_free char *header = xstrndup(text, size);
    const char *length = strcasestr(header, length_field);
    if (!string_skip_prefix(header, "HTTP/1.") || !strchr(header, ' ') || !length)
        return error_set(err, ERROR_SYSTEM, "the server at BERTH_ADDR is not berth's API");
    response->status = (int)strtol(strchr(header, ' '), nullptr, 10);
    response->size = strtoull(length + strlen(length_field), nullptr, 10);
    return 0;
}

static int receive_response(struct connection *connection, struct http_response *response,
                            struct error *err)
{
    size_t size = 0;
    size_t capacity = 0;
    size_t header_size = 0;
    while (!header_size || size - header_size < response->size) {
        if (size == capacity) {
            capacity = capacity ? 2 * capacity : INITIAL_BUFFER_BYTES;
            connection->receive_buffer = xrealloc(connection->receive_buffer, capacity);
        }
        ssize_t count =
            receive_bytes(connection, connection->receive_buffer + size, capacity - size, err);
        if (count < 0)
            return -1;
        size += (size_t)count;
        if (header_size)
            continue;
        const char *separator = memmem(connection->receive_buffer, size, "\r\n\r\n", 4);
        if (separator || size > HEADER_MAX_BYTES)
            header_size = separator ? (size_t)(separator + 4 - connection->receive_buffer) : size;
        if (header_size && parse_header(connection->receive_buffer, header_size, response, err) < 0)
            return -1;
    }
    response->body = connection->receive_buffer + header_size;
    return 0;
}

int connection_send_request(struct connection *connection, const char *method, const char *target,
                            const char *token, const char *body, struct http_response *ret,
                            struct error *err)
{
    cleanup_free char *text = xasprintf("%s %s HTTP/1.1\r\nHost: %s\r\nConnection: close", method,
                                        target, connection->host);
    if (*token)
        string_append(&text, "\r\n", "Authorization: Bearer %s", token);
    string_append(&text, "\r\n", "Content-Type: " HTTP_JSON "\r\nContent-Length: %zu\r\n\r\n%s",
                  strlen(body), body);
    send_text(connection, text);
    *ret = (struct http_response){ .content_type = HTTP_JSON };
    return receive_response(connection, ret, err);
}
