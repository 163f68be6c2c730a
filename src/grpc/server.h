/* A gRPC server on a unix socket, or on TCP with TLS.
 *
 * A peer on a unix socket, or with a certificate that the SSL_CTX verified, is authenticated. Any
 * other is anonymous: its message size and connection lifetime are limited, and it is evicted first
 * at max_connections. */
#pragma once
#include "base/error.h"
#include "grpc/stream.h"

#include <event2/event.h>
#include <openssl/types.h>

static constexpr int GRPC_ANONYMOUS_MESSAGE_MAX_BYTES = 16 << 10;

/* `request` is a unary call's request, or nullptr when a stream opens. The handler owns `stream`
 * until it calls grpc_reply or grpc_finish, which it must do exactly once, now or later, even if
 * the peer has disconnected or the server has been freed. */
typedef void grpc_handler_fn(void *context, struct grpc_stream *stream, const void *request);

struct grpc_route {
    const struct grpc_method *method;
    grpc_handler_fn *handle;
};

struct grpc_server_config {
    const char *address; /* as for socket_listen */
    SSL_CTX *tls; /* required for TCP. The server takes a reference, and sets its ALPN callback. */
    const struct grpc_route *routes; /* borrowed; any other method is UNIMPLEMENTED */
    size_t route_count;
    void *context;
    size_t max_connections;        /* 0: 4096 */
    uint64_t anonymous_timeout_ms; /* from accept, so it bounds the handshake too; 0: 10 s */
    uint64_t idle_timeout_ms;      /* of a TCP connection with no stream; 0: 60 s */
};

struct grpc_server;

[[nodiscard]] int grpc_server_open(struct event_base *loop, const struct grpc_server_config *config,
                                   struct grpc_server **ret, struct error *err);
/* Accepts nullptr. Flushes without blocking, removes the socket file, and runs the `ended`
 * callbacks of unfinished streams. */
void grpc_server_free(struct grpc_server *server);

/* Sets the callbacks of `stream`; either may be nullptr. A streaming handler must call this before
 * it returns, or messages are discarded. `ended` runs at most once, and never after grpc_finish:
 * with GRPC_OK when the client half-closes a stream, or with another code after a cancellation, a
 * timeout or a connection failure. The handler must still call grpc_finish. */
void grpc_set_callbacks(struct grpc_stream *stream, grpc_message_fn *received, grpc_ended_fn *ended,
                        void *context);

/* Sends one message and finishes with GRPC_OK. */
void grpc_reply(struct grpc_stream *stream, const void *message);
/* Sends the status after all queued messages, and releases `stream`. */
PRINTF_LIKE(3)
void grpc_finish(struct grpc_stream *stream, enum grpc_code code, const char *format, ...);

/* The results of these three are borrowed until grpc_finish. */
const struct grpc_method *grpc_stream_get_method(const struct grpc_stream *stream);
/* The peer's verified certificate, or nullptr. */
X509 *grpc_get_peer_certificate(const struct grpc_stream *stream);
/* The peer's IP address, or "local" on a unix socket. */
const char *grpc_get_peer_address(const struct grpc_stream *stream);
