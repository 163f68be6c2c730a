/* A gRPC client for one address. It connects on demand, reconnects after a failure, and opens more
 * connections when the peer's concurrent stream limit is reached. It resends a call only after
 * REFUSED_STREAM, which guarantees that the peer did not process it. */
#pragma once
#include "grpc/stream.h"

#include <event2/event.h>
#include <openssl/types.h>

/* A call that makes no write progress for this long fails with status.sent false. */
static constexpr uint64_t GRPC_QUEUE_TIMEOUT_MS = 5000;

struct grpc_client_config {
    const char *address; /* a unix socket path (contains '/'), HOST:PORT or [IPV6]:PORT */
    SSL_CTX *tls;        /* nullptr for plain text; configures peer verification */
    /* The DNS name or IP address required in the server's certificate. nullptr leaves that check to
     * the verify callback of `tls`. */
    const char *server_name;
    /* Optional. Runs when an established connection closes or receives GOAWAY. */
    void (*on_disconnected)(void *context);
    void *context;
};

/* Copies the strings and takes a reference to config->tls. An invalid address fails each call. */
struct grpc_client *grpc_client_new(struct event_base *loop,
                                    const struct grpc_client_config *config);
/* Accepts nullptr. Closes all connections, including those to an unresponsive peer. Open calls and
 * streams end with CANCELLED before this returns; their callbacks must not start calls on
 * `client`. */
void grpc_client_free(struct grpc_client *client);

struct grpc_options {
    uint64_t timeout_ms;         /* 0: none */
    const char *const *metadata; /* lower-case name, value, name, value, nullptr; copied */
    /* Called with the call's context immediately before the request is written. Returning false
     * fails the call with status.sent false. It must not call into this module. */
    bool (*can_send)(void *context);
};

/* reply is nullptr unless the code is GRPC_OK. */
typedef void grpc_done_fn(void *context, const void *reply, const struct grpc_status *status);

/* Starts a unary call. Serializes `request` before returning; `options` may be nullptr. `done` runs
 * exactly once. The returned stream is valid until then, and only for grpc_cancel. */
struct grpc_stream *grpc_call(struct grpc_client *client, const struct grpc_method *method,
                              const void *request, const struct grpc_options *options,
                              grpc_done_fn *done, void *context);

/* Opens a bidirectional stream, which accepts grpc_send immediately. `ended` runs exactly once, and
 * the stream is freed when it returns. */
struct grpc_stream *grpc_open_stream(struct grpc_client *client, const struct grpc_method *method,
                                     const struct grpc_options *options, grpc_message_fn *received,
                                     grpc_ended_fn *ended, void *context);
/* Half-closes `stream` after its queued messages. The stream ends with the server's status. */
void grpc_close_send(struct grpc_stream *stream);

/* Cancels a call or stream and discards its unsent output. None of its callbacks runs
 * afterwards. */
void grpc_cancel(struct grpc_stream *stream);
