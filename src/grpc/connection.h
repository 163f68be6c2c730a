/* Private to src/grpc: an HTTP/2 connection and its streams, for both client and server.
 *
 * Reading only fills a stream's input buffer and activates its wake event. User callbacks run from
 * that event, later in the same loop iteration, so never inside nghttp2. */
#pragma once
#include "base/error.h"
#include "base/list.h"
#include "grpc/stream.h"

#include <event2/bufferevent.h>
#include <event2/event_struct.h>
#include <nghttp2/nghttp2.h>
#include <openssl/types.h>

struct grpc_connection;

/* The client's or the server's callbacks. Only `wake` may run a user callback. */
struct grpc_side {
    bool server;
    /* The transport is up. It must call grpc_connection_start_session. */
    void (*connected)(struct grpc_connection *connection);
    /* The stream count, the stream limit or the congestion state has changed. */
    void (*changed)(struct grpc_connection *connection);
    /* All streams are detached. It must free `connection`. */
    void (*closed)(struct grpc_connection *connection, const char *reason);

    /* Server only: the peer has opened stream `id`. */
    void (*begin)(struct grpc_connection *connection, int32_t id);
    void (*header)(struct grpc_stream *stream, const char *name, const char *value);
    /* A block of headers is complete. */
    void (*headers)(struct grpc_stream *stream);
    /* The peer has sent END_STREAM. */
    void (*input_ended)(struct grpc_stream *stream);
    /* The stream was detached from its connection. `code` is an HTTP/2 error code. */
    void (*detached)(struct grpc_stream *stream, uint32_t code, const char *reason);
    /* Output has been added. */
    void (*sending)(struct grpc_stream *stream);
    /* Runs before each DATA frame; `last` marks the final one. Returning false resets the
     * stream. */
    bool (*writing)(struct grpc_stream *stream, bool last);
    /* Ends the stream with a locally generated error. */
    void (*abort_stream)(struct grpc_stream *stream, enum grpc_code code, const char *message);
    void (*wake)(struct grpc_stream *stream);
    void (*timeout)(struct grpc_stream *stream);
    void (*destroy)(struct grpc_stream *stream);
};

struct grpc_connection {
    struct link link; /* in the client's or server's connection list */
    const struct grpc_side *side;
    struct bufferevent *transport;
    SSL *tls;
    nghttp2_session *session; /* nullptr until grpc_connection_start_session */
    struct list streams;
    struct event flush, timer;
    size_t read_budget_bytes; /* 0: unlimited */
    bool settings_received;
};

struct grpc_stream {
    struct link link;       /* in its connection, or in the client's queue */
    struct link owner_link; /* in its client or server */
    const struct grpc_side *side;
    const struct grpc_method *method;
    struct grpc_connection *connection;
    int32_t id;
    unsigned reference_count;
    struct evbuffer *input, *output;
    size_t max_message_bytes;
    struct event wake, timer;
    bool deferred;     /* nghttp2 needs nghttp2_session_resume_data */
    bool closing;      /* no more output will be added */
    bool ended;        /* input is complete, and `status` is set */
    bool unregistered; /* removed from the event loop and from its owner */
    struct grpc_status status;
    grpc_message_fn *received;
    grpc_ended_fn *on_ended;
    void *context;
};

/* Takes ownership of `fd`, and of `tls` unless it is nullptr. If armed, connection->timer closes
 * the connection. */
void grpc_connection_init(struct grpc_connection *connection, const struct grpc_side *side,
                          struct event_base *loop, int fd, SSL *tls);
void grpc_connection_start_session(struct grpc_connection *connection, uint32_t max_streams);
/* Writes now, and may close the connection. */
void grpc_connection_flush(struct grpc_connection *connection);
/* Schedules a flush at the end of the current loop iteration. */
void grpc_connection_schedule_flush(struct grpc_connection *connection);
/* Returns true while output is buffered because the socket was not writable. */
bool grpc_connection_is_congested(const struct grpc_connection *connection);
void grpc_connection_close(struct grpc_connection *connection, const char *reason);
/* Writes pending output without blocking, then closes. */
void grpc_connection_flush_and_close(struct grpc_connection *connection, const char *reason);

nghttp2_session *grpc_session_new(struct grpc_connection *connection);
extern const nghttp2_data_provider grpc_stream_provider;
nghttp2_nv grpc_make_header(const char *name, const char *value);

/* The stream starts with one reference, which grpc_stream_unregister drops. */
void grpc_stream_init(struct grpc_stream *stream, const struct grpc_side *side,
                      struct event_base *loop);
void grpc_stream_attach(struct grpc_stream *stream, struct grpc_connection *connection, int32_t id);
/* Removes `stream` from its connection, if any. With `reset`, sends RST_STREAM. */
void grpc_stream_detach(struct grpc_stream *stream, bool reset);
void grpc_stream_wake(struct grpc_stream *stream);
/* Notifies nghttp2 of new output and schedules a flush. */
void grpc_stream_resume_output(struct grpc_stream *stream);
/* Sets the status, in place of any earlier one, and wakes the stream. */
void grpc_stream_end(struct grpc_stream *stream, enum grpc_code code, const char *message);
/* Returns the next complete message, an arena message that the caller owns, or nullptr. An invalid
 * message fails the stream. */
void *grpc_stream_take_message(struct grpc_stream *stream);
/* Passes each complete message to stream->received, while that is set. */
void grpc_stream_deliver_messages(struct grpc_stream *stream);
void grpc_stream_unregister(struct grpc_stream *stream);
void grpc_stream_unref(struct grpc_stream *stream);
