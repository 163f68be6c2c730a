/* A client-side unary call or stream: queueing, request headers, deadline and final status. */
#include "grpc/client_internal.h"

#include "base/arena.h"
#include "base/clock.h"
#include "base/string_util.h"
#include "base/string_vector.h"
#include "grpc/frame.h"
#include "model/arena_message.h"
#include "model/message.h"

#include <assert.h>

static constexpr int MAX_REFUSALS = 3;
static constexpr int MAX_METADATA = 8;
static constexpr int FIXED_HEADER_COUNT = 7;

struct grpc_client_stream {
    struct grpc_stream stream;
    struct grpc_client *client;
    ProtobufCBinaryData request; /* unary only; kept to resend after REFUSED_STREAM */
    void *reply;
    grpc_done_fn *done;
    bool (*can_send)(void *context);
    struct vector metadata;
    uint64_t deadline_ms; /* 0: none */
    unsigned refusal_count;
    int http_status; /* 0 until the response headers arrive */
    int peer_code;   /* -1 until grpc-status arrives */
    char *peer_message;
};

static struct grpc_client_stream *to_client_stream(struct grpc_stream *stream)
{
    return CONTAINER_OF(stream, struct grpc_client_stream, stream);
}

void grpc_call_fail(struct grpc_stream *stream, enum grpc_code code, const char *message)
{
    stream->closing = true;
    grpc_stream_detach(stream, true);
    grpc_stream_end(stream, code, message);
}

static bool cancel_if_vetoed(struct grpc_client_stream *call)
{
    if (!call->can_send || call->can_send(call->stream.context))
        return false;
    call->stream.closing = true;
    grpc_stream_end(&call->stream, GRPC_CANCELLED, "cancelled before it was sent");
    return true;
}

static uint64_t get_remaining_ms(const struct grpc_client_stream *call)
{
    uint64_t now_ms = clock_get_uptime_ms();
    return call->deadline_ms > now_ms ? call->deadline_ms - now_ms : 0;
}

static void start_timer(struct grpc_client_stream *call)
{
    uint64_t delay_ms = call->deadline_ms ? get_remaining_ms(call) : UINT64_MAX;
    if (!call->stream.status.sent && delay_ms > GRPC_QUEUE_TIMEOUT_MS)
        delay_ms = GRPC_QUEUE_TIMEOUT_MS;
    if (delay_ms != UINT64_MAX)
        evtimer_add(&call->stream.timer, TIMEVAL_MS(delay_ms));
}

static size_t fill_request_headers(const struct grpc_client_stream *call, const char *timeout,
                                   nghttp2_nv *fields)
{
    const struct grpc_client_config *config = &call->client->config;
    size_t count = 0;
    fields[count++] = grpc_make_header(":method", "POST");
    fields[count++] = grpc_make_header(":scheme", config->tls ? "https" : "http");
    fields[count++] = grpc_make_header(":path", call->stream.method->path);
    /* Some drivers reset a stream whose authority is a path. */
    fields[count++] = grpc_make_header(
        ":authority", strchr(config->address, '/') ? "localhost" : config->address);
    fields[count++] = grpc_make_header("content-type", "application/grpc");
    fields[count++] = grpc_make_header("te", "trailers");
    if (call->deadline_ms)
        fields[count++] = grpc_make_header("grpc-timeout", timeout);
    for (size_t i = 0; i < call->metadata.count; i += 2)
        fields[count++] = grpc_make_header(call->metadata.items[i], call->metadata.items[i + 1]);
    return count;
}

void grpc_call_submit(struct grpc_stream *stream, struct grpc_connection *connection)
{
    struct grpc_client_stream *call = to_client_stream(stream);
    list_remove(&stream->link);
    if (cancel_if_vetoed(call))
        return;
    struct grpc_timeout timeout = grpc_timeout_format(get_remaining_ms(call));
    nghttp2_nv fields[FIXED_HEADER_COUNT + MAX_METADATA];
    size_t count = fill_request_headers(call, timeout.text, fields);
    int32_t id = nghttp2_submit_request(connection->session, nullptr, fields, count,
                                        &grpc_stream_provider, stream);
    if (id < 0) {
        grpc_call_fail(stream, GRPC_UNAVAILABLE, nghttp2_strerror(id));
        return;
    }
    grpc_stream_attach(stream, connection, id);
    if (stream->method->streaming) {
        stream->status.sent = true;
        return;
    }
    evbuffer_drain(stream->output, SIZE_MAX);
    grpc_frame_append_packed(stream->output, call->request.data, call->request.len);
}

/* A peer cannot act on a partial request, so status.sent is set only with the last byte. Flow
 * control may have delayed that byte since grpc_call_submit, so the deadline and can_send are
 * checked again. */
static bool on_before_write(struct grpc_stream *stream, bool last)
{
    struct grpc_client_stream *call = to_client_stream(stream);
    if (stream->method->streaming)
        return true;
    if (!stream->ended && call->deadline_ms && !get_remaining_ms(call))
        grpc_stream_end(stream, GRPC_DEADLINE_EXCEEDED, "timed out before the request was sent");
    if (stream->ended || cancel_if_vetoed(call))
        return false;
    stream->status.sent = last;
    if (!last)
        start_timer(call); /* progress restarts the queue timeout */
    return true;
}

static void on_header(struct grpc_stream *stream, const char *name, const char *value)
{
    struct grpc_client_stream *call = to_client_stream(stream);
    if (string_equal(name, ":status")) {
        call->http_status = (int)strtol(value, nullptr, 10);
    } else if (string_equal(name, "grpc-status")) {
        char *end;
        unsigned long code = strtoul(value, &end, 10);
        call->peer_code =
            end != value && !*end && code < GRPC_CODE_COUNT ? (int)code : GRPC_UNKNOWN;
    } else if (string_equal(name, "grpc-message")) {
        free(call->peer_message);
        call->peer_message = grpc_percent_decode(value);
    }
}

static void on_headers_complete(struct grpc_stream *stream)
{
    struct grpc_client_stream *call = to_client_stream(stream);
    if (call->http_status <= 200 || call->peer_code >= 0)
        return;
    cleanup_free char *message =
        xasprintf("the peer answered HTTP %d, not gRPC", call->http_status);
    grpc_stream_end(stream, GRPC_UNAVAILABLE, message);
}

static void on_input_ended(struct grpc_stream *stream)
{
    struct grpc_client_stream *call = to_client_stream(stream);
    if (call->peer_code < 0) {
        grpc_stream_end(stream, GRPC_UNAVAILABLE, "the peer ended the call without a status");
        return;
    }
    grpc_stream_end(stream, call->peer_code, string_or_default(call->peer_message, ""));
    stream->status.is_from_peer = stream->status.sent = true;
}

static void enqueue_call(struct grpc_client_stream *call)
{
    list_append(&call->client->queue, &call->stream.link);
    grpc_client_schedule_dispatch(call->client);
    start_timer(call);
}

static void on_detached(struct grpc_stream *stream, uint32_t code, const char *reason)
{
    struct grpc_client_stream *call = to_client_stream(stream);
    if (stream->ended)
        return;
    /* nghttp2 also gives this code to the streams beyond a GOAWAY's last. */
    if (code == NGHTTP2_REFUSED_STREAM && !call->http_status) {
        stream->status.sent = false;
        if (!stream->method->streaming && call->refusal_count++ < MAX_REFUSALS) {
            enqueue_call(call);
            return;
        }
    }
    cleanup_free char *message =
        code == NGHTTP2_CONNECT_ERROR
            ? xasprintf("lost %s: %s", call->client->config.address, reason)
            : xasprintf("%s with %s", reason, nghttp2_http2_strerror(code));
    grpc_call_fail(stream, GRPC_UNAVAILABLE, message);
}

static void on_timeout(struct grpc_stream *stream)
{
    struct grpc_client_stream *call = to_client_stream(stream);
    if (stream->ended)
        return;
    if (!stream->status.sent) {
        cleanup_free char *message = xasprintf("%s does not respond", call->client->config.address);
        grpc_call_fail(stream, GRPC_UNAVAILABLE, message);
    } else if (call->deadline_ms && !get_remaining_ms(call)) {
        grpc_call_fail(stream, GRPC_DEADLINE_EXCEEDED, "timed out waiting for the response");
    } else {
        start_timer(call);
    }
}

void grpc_call_complete(struct grpc_stream *stream)
{
    struct grpc_client_stream *call = to_client_stream(stream);
    stream->reference_count++;
    if (call->done && !call->reply)
        call->reply = grpc_stream_take_message(stream);
    if (call->done && !call->reply && !stream->status.code)
        grpc_call_fail(stream, GRPC_INTERNAL, "the peer returned OK without a response");
    grpc_stream_unregister(stream);
    if (call->done)
        call->done(stream->context, stream->status.code ? nullptr : call->reply, &stream->status);
    else
        stream->on_ended(stream->context, &stream->status);
    grpc_stream_unref(stream);
}

static void on_wake(struct grpc_stream *stream)
{
    struct grpc_client_stream *call = to_client_stream(stream);
    if (stream->method->streaming)
        grpc_stream_deliver_messages(stream);
    else if (!call->reply)
        call->reply = grpc_stream_take_message(stream);
    if (stream->unregistered)
        return;
    if (call->reply && evbuffer_get_length(stream->input))
        grpc_call_fail(stream, GRPC_INTERNAL, "the peer sent more than one reply");
    if (stream->ended)
        grpc_call_complete(stream);
}

static void destroy_stream(struct grpc_stream *stream)
{
    struct grpc_client_stream *call = to_client_stream(stream);
    string_vector_done(&call->metadata);
    arena_message_free(call->reply);
    free(call->request.data);
    free(call->peer_message);
    arena_free(call);
}

const struct grpc_side grpc_client_side = {
    .connected = grpc_client_on_connected,
    .changed = grpc_client_on_connection_changed,
    .closed = grpc_client_on_connection_closed,
    .header = on_header,
    .headers = on_headers_complete,
    .input_ended = on_input_ended,
    .detached = on_detached,
    .sending = grpc_stream_resume_output,
    .writing = on_before_write,
    .abort_stream = grpc_call_fail,
    .wake = on_wake,
    .timeout = on_timeout,
    .destroy = destroy_stream,
};

static struct grpc_client_stream *create_call(struct grpc_client *client,
                                              const struct grpc_method *method,
                                              const struct grpc_options *options, void *context)
{
    struct grpc_client_stream *call = arena_allocate(sizeof *call);
    *call = (struct grpc_client_stream){ .client = client, .peer_code = -1 };
    grpc_stream_init(&call->stream, &grpc_client_side, client->loop);
    call->stream.method = method;
    call->stream.context = context;
    if (options) {
        call->can_send = options->can_send;
        call->deadline_ms = options->timeout_ms ? clock_get_uptime_ms() + options->timeout_ms : 0;
        for (const char *const *text = options->metadata; text && *text; text++)
            vector_append(&call->metadata, xstrdup(*text));
        assert(call->metadata.count % 2 == 0 && call->metadata.count / 2 <= MAX_METADATA);
    }
    list_append(&client->calls, &call->stream.owner_link);
    enqueue_call(call);
    return call;
}

struct grpc_stream *grpc_call(struct grpc_client *client, const struct grpc_method *method,
                              const void *request, const struct grpc_options *options,
                              grpc_done_fn *done, void *context)
{
    assert(!method->streaming);
    struct grpc_client_stream *call = create_call(client, method, options, context);
    call->done = done;
    call->request = message_pack(request);
    call->stream.closing = true;
    return &call->stream;
}

struct grpc_stream *grpc_open_stream(struct grpc_client *client, const struct grpc_method *method,
                                     const struct grpc_options *options, grpc_message_fn *received,
                                     grpc_ended_fn *ended, void *context)
{
    assert(method->streaming && received && ended);
    struct grpc_client_stream *call = create_call(client, method, options, context);
    call->stream.received = received;
    call->stream.on_ended = ended;
    return &call->stream;
}

void grpc_close_send(struct grpc_stream *stream)
{
    stream->closing = true;
    grpc_stream_resume_output(stream);
}

void grpc_cancel(struct grpc_stream *stream)
{
    grpc_stream_unregister(stream);
}
