/* One blocking HTTP request to a daemon, over its Unix socket or TLS. The HTTP client of libevent
 * 2.1 does not support Unix sockets, and a command needs no event loop. */
#pragma once
#include "base/error.h"
#include "http/request.h"

#include <openssl/types.h>

struct connection {
    int fd;
    SSL *tls;
    char *host;
    char *receive_buffer;
};

/* Authenticates an https server before returning, so that `token` is sent to no other peer. Fails
 * with ERROR_UNAVAILABLE if nothing listens at `address`. `timeout_ms` limits each connect, read
 * and write. Call connection_done even after a failure. */
[[nodiscard]] int connection_open(struct connection *connection, const char *address,
                                  const char *token, uint64_t timeout_ms, struct error *err);
void connection_done(struct connection *connection);

/* `token` and `body` may be empty. `*ret` borrows from the connection. Fails with ERROR_UNAVAILABLE
 * if the daemon disconnects before responding. */
[[nodiscard]] int connection_send_request(struct connection *connection, const char *method,
                                          const char *target, const char *token, const char *body,
                                          struct http_response *ret, struct error *err);
