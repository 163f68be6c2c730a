#include "base/memory.h"
#include "grpc/connection.h"
#include "grpc/frame.h"
#include "model/arena_message.h"

#include <event2/event.h>

const char *grpc_get_code_name(enum grpc_code code)
{
    static const char *const names[GRPC_CODE_COUNT] = {
        "OK",
        "CANCELLED",
        "UNKNOWN",
        "INVALID_ARGUMENT",
        "DEADLINE_EXCEEDED",
        "NOT_FOUND",
        "ALREADY_EXISTS",
        "PERMISSION_DENIED",
        "RESOURCE_EXHAUSTED",
        "FAILED_PRECONDITION",
        "ABORTED",
        "OUT_OF_RANGE",
        "UNIMPLEMENTED",
        "INTERNAL",
        "UNAVAILABLE",
        "DATA_LOSS",
        "UNAUTHENTICATED",
    };
    return names[code < GRPC_CODE_COUNT ? code : GRPC_UNKNOWN];
}

static void on_wake(evutil_socket_t, short, void *context)
{
    struct grpc_stream *stream = context;
    stream->reference_count++;
    stream->side->wake(stream);
    grpc_stream_unref(stream);
}

static void on_timer(evutil_socket_t, short, void *context)
{
    struct grpc_stream *stream = context;
    stream->side->timeout(stream);
}

void grpc_stream_init(struct grpc_stream *stream, const struct grpc_side *side,
                      struct event_base *loop)
{
    *stream = (struct grpc_stream){ .side = side,
                                    .reference_count = 1,
                                    .input = evbuffer_new(),
                                    .output = evbuffer_new(),
                                    .max_message_bytes = GRPC_MESSAGE_MAX_BYTES };
    if (!stream->input || !stream->output)
        abort();
    evtimer_assign(&stream->wake, loop, on_wake, stream);
    evtimer_assign(&stream->timer, loop, on_timer, stream);
}

void grpc_stream_attach(struct grpc_stream *stream, struct grpc_connection *connection, int32_t id)
{
    stream->connection = connection;
    stream->id = id;
    stream->deferred = false;
    list_remove(&stream->link);
    list_append(&connection->streams, &stream->link);
}

void grpc_stream_detach(struct grpc_stream *stream, bool reset)
{
    struct grpc_connection *connection = TAKE(stream->connection);
    list_remove(&stream->link);
    if (!connection)
        return;
    nghttp2_session_set_stream_user_data(connection->session, stream->id, nullptr);
    if (reset) {
        nghttp2_submit_rst_stream(connection->session, 0, stream->id, NGHTTP2_CANCEL);
        grpc_connection_schedule_flush(connection);
    }
    connection->side->changed(connection);
}

void grpc_stream_wake(struct grpc_stream *stream)
{
    if (!stream->unregistered)
        event_active(&stream->wake, EV_TIMEOUT, 0);
}

void grpc_stream_resume_output(struct grpc_stream *stream)
{
    if (!stream->connection)
        return;
    if (stream->deferred)
        nghttp2_session_resume_data(stream->connection->session, stream->id);
    stream->deferred = false;
    grpc_connection_schedule_flush(stream->connection);
}

void grpc_stream_end(struct grpc_stream *stream, enum grpc_code code, const char *message)
{
    char *copy = xstrdup(message);
    free((char *)stream->status.message);
    stream->status.message = copy;
    stream->status.code = code;
    stream->status.is_from_peer = false;
    stream->ended = true;
    grpc_stream_wake(stream);
}

void *grpc_stream_take_message(struct grpc_stream *stream)
{
    const struct grpc_method *method = stream->method;
    struct error err;
    void *message;
    if (grpc_frame_take(stream->input, stream->side->server ? method->request : method->reply,
                        stream->max_message_bytes, &message, &err) == 0)
        return message;
    evbuffer_drain(stream->input, SIZE_MAX);
    stream->side->abort_stream(
        stream, err.code == ERROR_TOO_LARGE ? GRPC_RESOURCE_EXHAUSTED : GRPC_INTERNAL, err.text);
    return nullptr;
}

void grpc_stream_deliver_messages(struct grpc_stream *stream)
{
    for (void *message; stream->received && (message = grpc_stream_take_message(stream));) {
        stream->received(stream->context, message);
        arena_message_free(message);
    }
}

void grpc_stream_unregister(struct grpc_stream *stream)
{
    if (stream->unregistered)
        return;
    stream->unregistered = stream->closing = true;
    stream->received = nullptr;
    grpc_stream_detach(stream, true);
    list_remove(&stream->owner_link);
    event_del(&stream->wake);
    event_del(&stream->timer);
    grpc_stream_unref(stream);
}

void grpc_stream_unref(struct grpc_stream *stream)
{
    if (--stream->reference_count)
        return;
    evbuffer_free(stream->input);
    evbuffer_free(stream->output);
    free((char *)stream->status.message);
    stream->side->destroy(stream);
}

size_t grpc_get_backlog_bytes(const struct grpc_stream *stream)
{
    return evbuffer_get_length(stream->output);
}

static bool check_output_open(struct grpc_stream *stream)
{
    if (!stream->closing && grpc_get_backlog_bytes(stream) > GRPC_BACKLOG_MAX_BYTES)
        stream->side->abort_stream(stream, GRPC_RESOURCE_EXHAUSTED, "the peer has stopped reading");
    return !stream->closing;
}

void grpc_send(struct grpc_stream *stream, const void *message)
{
    if (!check_output_open(stream))
        return;
    grpc_frame_append(stream->output, message);
    stream->side->sending(stream);
}

void grpc_send_packed(struct grpc_stream *stream, const void *data, size_t size)
{
    if (!check_output_open(stream))
        return;
    grpc_frame_append_packed(stream->output, data, size);
    stream->side->sending(stream);
}
