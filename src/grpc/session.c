/* nghttp2's session callbacks, which dispatch frames to their streams. */
#include "grpc/connection.h"

#include <event2/buffer.h>
#include <string.h>

nghttp2_nv grpc_make_header(const char *name, const char *value)
{
    return (nghttp2_nv){ .name = (uint8_t *)name,
                         .namelen = strlen(name),
                         .value = (uint8_t *)value,
                         .valuelen = strlen(value) };
}

static int on_begin_headers(nghttp2_session *, const nghttp2_frame *frame, void *context)
{
    struct grpc_connection *connection = context;
    if (frame->hd.type == NGHTTP2_HEADERS && frame->headers.cat == NGHTTP2_HCAT_REQUEST)
        connection->side->begin(connection, frame->hd.stream_id);
    return 0;
}

static int on_header(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name,
                     size_t, const uint8_t *value, size_t, uint8_t, void *)
{
    struct grpc_stream *stream = nghttp2_session_get_stream_user_data(session, frame->hd.stream_id);
    if (stream && !stream->ended)
        stream->side->header(stream, (const char *)name, (const char *)value);
    return 0;
}

static int on_data(nghttp2_session *session, uint8_t, int32_t id, const uint8_t *data, size_t size,
                   void *)
{
    struct grpc_stream *stream = nghttp2_session_get_stream_user_data(session, id);
    if (!stream || stream->ended)
        return 0;
    grpc_stream_wake(stream);
    return evbuffer_add(stream->input, data, size) == 0 ? 0 : NGHTTP2_ERR_CALLBACK_FAILURE;
}

static bool is_end_of_stream(const nghttp2_frame *frame)
{
    return (frame->hd.type == NGHTTP2_HEADERS || frame->hd.type == NGHTTP2_DATA) &&
           (frame->hd.flags & NGHTTP2_FLAG_END_STREAM);
}

static int on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *context)
{
    struct grpc_connection *connection = context;
    if (frame->hd.type == NGHTTP2_SETTINGS || frame->hd.type == NGHTTP2_GOAWAY) {
        connection->settings_received = true;
        connection->side->changed(connection);
    }
    struct grpc_stream *stream = nghttp2_session_get_stream_user_data(session, frame->hd.stream_id);
    if (stream && !stream->ended && frame->hd.type == NGHTTP2_HEADERS)
        stream->side->headers(stream);
    if (stream && !stream->ended && is_end_of_stream(frame))
        stream->side->input_ended(stream);
    return 0;
}

/* After the server's status, the rest of the request is not needed. */
static int on_frame_sent(nghttp2_session *session, const nghttp2_frame *frame, void *context)
{
    struct grpc_connection *connection = context;
    if (connection->side->server && is_end_of_stream(frame) &&
        nghttp2_session_get_stream_remote_close(session, frame->hd.stream_id) == 0)
        nghttp2_submit_rst_stream(session, 0, frame->hd.stream_id, NGHTTP2_NO_ERROR);
    return 0;
}

static int on_stream_close(nghttp2_session *session, int32_t id, uint32_t code, void *)
{
    struct grpc_stream *stream = nghttp2_session_get_stream_user_data(session, id);
    if (stream) {
        grpc_stream_detach(stream, false);
        stream->side->detached(stream, code, "the stream was reset");
    }
    return 0;
}

static ssize_t read_output(nghttp2_session *session, int32_t id, uint8_t *buffer, size_t capacity,
                           uint32_t *flags, nghttp2_data_source *, void *)
{
    struct grpc_stream *stream = nghttp2_session_get_stream_user_data(session, id);
    if (!stream)
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    size_t pending_bytes = grpc_get_backlog_bytes(stream);
    if (!pending_bytes && !stream->closing) {
        stream->deferred = true;
        return NGHTTP2_ERR_DEFERRED;
    }
    bool last = stream->closing && pending_bytes <= capacity;
    if (!stream->side->writing(stream, last))
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    if (last)
        *flags |= NGHTTP2_DATA_FLAG_EOF;
    if (last && stream->side->server)
        *flags |= NGHTTP2_DATA_FLAG_NO_END_STREAM; /* the trailers end it */
    return evbuffer_remove(stream->output, buffer, capacity);
}

const nghttp2_data_provider grpc_stream_provider = { .read_callback = read_output };

nghttp2_session *grpc_session_new(struct grpc_connection *connection)
{
    nghttp2_session_callbacks *callbacks;
    nghttp2_option *options;
    if (nghttp2_session_callbacks_new(&callbacks) != 0 || nghttp2_option_new(&options) != 0)
        abort();
    nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, on_begin_headers);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
    nghttp2_session_callbacks_set_on_frame_send_callback(callbacks, on_frame_sent);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_stream_close);
    nghttp2_option_set_no_closed_streams(options, 1);
    /* Otherwise nghttp2 would reject trailers whose grpc-message ends in a space. */
    nghttp2_option_set_no_rfc9113_leading_and_trailing_ws_validation(options, 1);

    nghttp2_session *session;
    if ((connection->side->server ? nghttp2_session_server_new2 : nghttp2_session_client_new2)(
            &session, callbacks, connection, options) != 0)
        abort();
    nghttp2_session_callbacks_del(callbacks);
    nghttp2_option_del(options);
    return session;
}
