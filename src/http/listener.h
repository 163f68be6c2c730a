/* Serves HTTP/1.1 with keep-alive, within limits on connections, sizes and slow clients. */
#pragma once
#include "http/request.h"

#include <event2/event.h>
#include <openssl/types.h>

struct http_listener;

/* Listens on a unix socket that only its owner can open; requests are HTTP_FROM_SOCKET. Creates the
 * parent directory and replaces a stale socket. Fails with ERROR_CONFLICT if `path` is in use. */
[[nodiscard]] int http_listen_unix(struct event_base *loop, const char *path,
                                   http_handler_fn *handle, void *context,
                                   struct http_listener **ret, struct error *err);

/* The same for `fd`, a non-blocking unix socket that is listening already. Takes ownership of `fd`.
 * Closing the listener leaves the socket file in place. */
struct http_listener *http_listen_inherited(struct event_base *loop, int fd,
                                            http_handler_fn *handle, void *context);

struct http_tcp_config {
    const char *address; /* HOST:PORT */
    SSL_CTX *tls;        /* borrowed; nullptr only on loopback */
    /* A borrowed request target. More than 32 KiB is read from a client only after the handler has
     * returned 200 for a GET of this target with the client's token. */
    const char *probe;
    size_t max_connections; /* 0: 1024. At the limit, the longest-idle connection is closed. */
    uint64_t timeout_ms;    /* for handshake plus request, or idle time; 0: 15 s */
};

/* Requests are HTTP_FROM_NETWORK. */
[[nodiscard]] int http_listen_tcp(struct event_base *loop, const struct http_tcp_config *config,
                                  http_handler_fn *handle, void *context,
                                  struct http_listener **ret, struct error *err);

/* The TCP port, for a listener that asked for port 0. */
uint16_t http_listener_get_port(const struct http_listener *listener);

/* Accepts nullptr. Pending requests get their disconnect callback, and still need a response. */
void http_listener_close(struct http_listener *listener);
