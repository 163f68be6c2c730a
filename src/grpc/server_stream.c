/* A server-side stream: parses the request headers, calls the handler and sends the status. */
#include "grpc/server_internal.h"

#include "base/clock.h"
#include "base/string_util.h"
#include "grpc/frame.h"
#include "model/arena_message.h"

#include <assert.h>
#include <openssl/x509.h>
#include <stdarg.h>
#include <stdio.h>

static constexpr size_t METADATA_MAX_BYTES = 16 << 10;
static constexpr size_t METADATA_ENTRY_BYTES = 64;

struct grpc_server_stream {
    struct grpc_stream stream;
    struct grpc_server *server; /* valid until the stream is unregistered */
    const struct grpc_route *route;
    size_t metadata_bytes;
    X509 *certificate;
    char address[INET6_ADDRSTRLEN];
    bool headers_complete;
    bool dispatched;     /* the handler was called, or never will be */
    bool handler_active; /* the handler holds a reference until it finishes the stream */
    bool responding;     /* the reply's headers are submitted */
    char code[4];
    char *message; /* percent-encoded */
};

static struct grpc_server_stream *to_server_stream(const struct grpc_stream *stream)
{
    return CONTAINER_OF(stream, struct grpc_server_stream, stream);
}

static size_t fill_status_headers(const struct grpc_server_stream *call, nghttp2_nv *fields)
{
    fields[0] = grpc_make_header("grpc-status", call->code);
    fields[1] = grpc_make_header("grpc-message", call->message);
    return *call->message ? 2 : 1;
}

/* Submits the response headers once. A stream that is already closing sends trailers only. */
static void on_output_added(struct grpc_stream *stream)
{
    struct grpc_server_stream *call = to_server_stream(stream);
    if (!call->responding) {
        call->responding = true;
        nghttp2_nv fields[4] = { grpc_make_header(":status", "200"),
                                 grpc_make_header("content-type", "application/grpc") };
        size_t count = 2 + (stream->closing ? fill_status_headers(call, fields + 2) : 0);
        nghttp2_submit_response(stream->connection->session, stream->id, fields, count,
                                stream->closing ? nullptr : &grpc_stream_provider);
    }
    grpc_stream_resume_output(stream);
}

static bool on_before_write(struct grpc_stream *stream, bool last)
{
    if (!last)
        return true;
    nghttp2_nv fields[2];
    size_t count = fill_status_headers(to_server_stream(stream), fields);
    return nghttp2_submit_trailer(stream->connection->session, stream->id, fields, count) == 0;
}

static void send_status(struct grpc_server_stream *call, enum grpc_code code, const char *message)
{
    if (call->stream.closing)
        return;
    call->stream.closing = true;
    snprintf(call->code, sizeof call->code, "%u", (uint8_t)code);
    call->message = grpc_percent_encode(message);
    on_output_added(&call->stream);
}

static void fail_stream(struct grpc_stream *stream, enum grpc_code code, const char *message)
{
    to_server_stream(stream)->dispatched = true;
    if (grpc_get_backlog_bytes(stream)) { /* trailers would be queued behind the backlog */
        stream->closing = true;
        grpc_stream_detach(stream, true);
    }
    send_status(to_server_stream(stream), code, message);
    grpc_stream_end(stream, code, message);
}

static void on_stream_begin(struct grpc_connection *connection, int32_t id)
{
    struct grpc_server_connection *peer = to_server_connection(connection);
    struct grpc_server_stream *call = xcalloc(1, sizeof *call);
    grpc_stream_init(&call->stream, &grpc_server_side, peer->server->loop);
    call->server = peer->server;
    call->stream.status.sent = true;
    if (!peer->authenticated)
        call->stream.max_message_bytes = GRPC_ANONYMOUS_MESSAGE_MAX_BYTES;
    if (peer->certificate && X509_up_ref(peer->certificate))
        call->certificate = peer->certificate;
    memcpy(call->address, peer->address, sizeof call->address);
    list_append(&peer->server->streams, &call->stream.owner_link);
    grpc_stream_attach(&call->stream, connection, id);
    nghttp2_session_set_stream_user_data(connection->session, id, &call->stream);
    grpc_server_on_connection_changed(connection);
}

static void find_route(struct grpc_server_stream *call, const char *path)
{
    const struct grpc_server_config *config = &call->server->config;
    for (size_t i = 0; i < config->route_count && !call->route; i++)
        if (string_equal(config->routes[i].method->path, path))
            call->route = &config->routes[i];
}

static void on_header(struct grpc_stream *stream, const char *name, const char *value)
{
    struct grpc_server_stream *call = to_server_stream(stream);
    if (call->headers_complete)
        return;
    call->metadata_bytes += METADATA_ENTRY_BYTES + strlen(name) + strlen(value);
    if (string_equal(name, ":path")) {
        find_route(call, value);
    } else if (string_equal(name, "grpc-timeout")) {
        uint64_t timeout_ms = grpc_timeout_parse(value);
        if (timeout_ms)
            evtimer_add(&stream->timer, TIMEVAL_MS(timeout_ms));
    }
}

static void on_headers_complete(struct grpc_stream *stream)
{
    struct grpc_server_stream *call = to_server_stream(stream);
    call->headers_complete = true;
    if (call->metadata_bytes > METADATA_MAX_BYTES)
        fail_stream(stream, GRPC_RESOURCE_EXHAUSTED, "the headers are over the limit of 16 KiB");
    else if (!call->route)
        fail_stream(stream, GRPC_UNIMPLEMENTED, "no such method");
    else
        stream->method = call->route->method;
    grpc_stream_wake(stream);
}

static void on_input_ended(struct grpc_stream *stream)
{
    grpc_stream_end(stream, GRPC_OK, "");
}

static void on_detached(struct grpc_stream *stream, uint32_t code, const char *reason)
{
    bool failed_already = stream->ended && stream->status.code != GRPC_OK;
    stream->closing = true;
    if (!failed_already &&
        (to_server_stream(stream)->handler_active || !to_server_stream(stream)->dispatched))
        grpc_stream_end(stream, code == NGHTTP2_CONNECT_ERROR ? GRPC_UNAVAILABLE : GRPC_CANCELLED,
                        reason);
    grpc_stream_wake(stream);
}

static void on_timeout(struct grpc_stream *stream)
{
    fail_stream(stream, GRPC_DEADLINE_EXCEEDED, "timed out waiting for the response");
}

static void dispatch_request(struct grpc_server_stream *call)
{
    struct grpc_stream *stream = &call->stream;
    cleanup_arena_message void *request =
        stream->method->streaming ? nullptr : grpc_stream_take_message(stream);
    if (!request && !stream->method->streaming) {
        if (stream->ended && stream->status.code == GRPC_OK)
            fail_stream(stream, GRPC_INTERNAL, "the call ended without a whole request");
        return;
    }
    call->dispatched = call->handler_active = true;
    stream->reference_count++;
    call->route->handle(call->server->config.context, stream, request);
}

static void notify_stream_ended(struct grpc_stream *stream)
{
    if (stream->on_ended && stream->ended && (stream->status.code || stream->method->streaming))
        TAKE(stream->on_ended)(stream->context, &stream->status);
}

static void on_wake(struct grpc_stream *stream)
{
    struct grpc_server_stream *call = to_server_stream(stream);
    if (stream->method && !call->dispatched)
        dispatch_request(call);
    if (call->handler_active && stream->method->streaming)
        grpc_stream_deliver_messages(stream);
    bool needs_input = !call->dispatched || (stream->received && stream->method->streaming);
    if (!needs_input)
        evbuffer_drain(stream->input, SIZE_MAX);
    if (stream->connection)
        notify_stream_ended(stream);
    else
        grpc_server_stream_abandon(stream);
}

void grpc_server_stream_abandon(struct grpc_stream *stream)
{
    stream->reference_count++;
    grpc_stream_unregister(stream);
    notify_stream_ended(stream);
    grpc_stream_unref(stream);
}

static void destroy_stream(struct grpc_stream *stream)
{
    struct grpc_server_stream *call = to_server_stream(stream);
    X509_free(call->certificate);
    free(call->message);
    free(call);
}

const struct grpc_side grpc_server_side = {
    .server = true,
    .connected = grpc_server_on_connected,
    .changed = grpc_server_on_connection_changed,
    .closed = grpc_server_on_connection_closed,
    .begin = on_stream_begin,
    .header = on_header,
    .headers = on_headers_complete,
    .input_ended = on_input_ended,
    .detached = on_detached,
    .sending = on_output_added,
    .writing = on_before_write,
    .abort_stream = fail_stream,
    .wake = on_wake,
    .timeout = on_timeout,
    .destroy = destroy_stream,
};

void grpc_set_callbacks(struct grpc_stream *stream, grpc_message_fn *received, grpc_ended_fn *ended,
                        void *context)
{
    assert(to_server_stream(stream)->handler_active);
    stream->received = received;
    stream->on_ended = ended;
    stream->context = context;
}

static void finish_stream(struct grpc_stream *stream, enum grpc_code code, const char *message)
{
    grpc_set_callbacks(stream, nullptr, nullptr, nullptr);
    to_server_stream(stream)->handler_active = false;
    send_status(to_server_stream(stream), code, message);
    grpc_stream_unref(stream);
}

void grpc_reply(struct grpc_stream *stream, const void *message)
{
    grpc_send(stream, message);
    finish_stream(stream, GRPC_OK, "");
}

void grpc_finish(struct grpc_stream *stream, enum grpc_code code, const char *format, ...)
{
    char message[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    finish_stream(stream, code, message);
}

const struct grpc_method *grpc_stream_get_method(const struct grpc_stream *stream)
{
    return stream->method;
}

X509 *grpc_get_peer_certificate(const struct grpc_stream *stream)
{
    return to_server_stream(stream)->certificate;
}

const char *grpc_get_peer_address(const struct grpc_stream *stream)
{
    return to_server_stream(stream)->address;
}
