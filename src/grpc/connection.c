/* Moves bytes between a socket and nghttp2. */
#include "grpc/connection.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/bufferevent_ssl.h>
#include <event2/event.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>

static constexpr size_t STREAM_WINDOW_BYTES = 4 << 20;
static constexpr size_t CONNECTION_WINDOW_BYTES = 16 << 20;
static constexpr size_t BATCH_BYTES = 64 << 10;
/* The upper bound of one nghttp2_session_mem_send. */
static constexpr size_t FRAME_BYTES = (16 << 10) + 256;
static constexpr size_t LIBEVENT_READ_BYTES = 4096;

void grpc_connection_close(struct grpc_connection *connection, const char *reason)
{
    list_each (struct grpc_stream, stream, &connection->streams, link) {
        grpc_stream_detach(stream, false);
        stream->side->detached(stream, NGHTTP2_CONNECT_ERROR, reason);
    }
    event_del(&connection->flush);
    event_del(&connection->timer);
    nghttp2_session_del(connection->session);
    bufferevent_free(connection->transport);
    connection->side->closed(connection, reason);
}

bool grpc_connection_is_congested(const struct grpc_connection *connection)
{
    return evbuffer_get_length(bufferevent_get_output(connection->transport)) > 0;
}

/* Returns the number of bytes written. After a failed TLS write, OpenSSL requires a retry with the
 * same bytes, so TLS data is written one record at a time. */
static size_t write_directly(struct grpc_connection *connection, const uint8_t *data, size_t size)
{
    if (!connection->tls) {
        ssize_t written = send(bufferevent_getfd(connection->transport), data, size, MSG_NOSIGNAL);
        return written < 0 ? 0 : (size_t)written;
    }
    size_t done = 0;
    for (size_t written; done < size; done += written) {
        size_t record =
            size - done < SSL3_RT_MAX_PLAIN_LENGTH ? size - done : SSL3_RT_MAX_PLAIN_LENGTH;
        if (!SSL_write_ex(connection->tls, data + done, record, &written)) {
            ERR_clear_error();
            break;
        }
    }
    return done;
}

/* A bufferevent would first wait for the socket to be writable, which costs three system calls and
 * one loop iteration. So it gets only the bytes that a direct write left over, and reports
 * errors. */
static int write_output(struct grpc_connection *connection)
{
    uint8_t batch[BATCH_BYTES];
    for (ssize_t size = 1; size > 0 && !grpc_connection_is_congested(connection);) {
        size_t used = 0;
        const uint8_t *frame;
        while (used + FRAME_BYTES <= sizeof batch &&
               (size = nghttp2_session_mem_send(connection->session, &frame)) > 0) {
            if ((size_t)size > sizeof batch - used)
                return -1;
            memcpy(batch + used, frame, (size_t)size);
            used += (size_t)size;
        }
        size_t written = used ? write_directly(connection, batch, used) : 0;
        if (size < 0 || (written < used && bufferevent_write(connection->transport, batch + written,
                                                             used - written) != 0))
            return -1;
    }
    return 0;
}

void grpc_connection_flush(struct grpc_connection *connection)
{
    if (!connection->session)
        return;
    if (write_output(connection) != 0)
        grpc_connection_close(connection, "HTTP/2 failed");
    else if (!nghttp2_session_want_read(connection->session) &&
             !nghttp2_session_want_write(connection->session) &&
             !grpc_connection_is_congested(connection))
        grpc_connection_close(connection, "the HTTP/2 session ended");
}

void grpc_connection_flush_and_close(struct grpc_connection *connection, const char *reason)
{
    if (connection->session)
        write_output(connection);
    grpc_connection_close(connection, reason);
}

void grpc_connection_schedule_flush(struct grpc_connection *connection)
{
    event_active(&connection->flush, EV_TIMEOUT, 0);
}

static void on_flush_event(evutil_socket_t, short, void *context)
{
    grpc_connection_flush(context);
}

static void on_timer(evutil_socket_t, short, void *context)
{
    grpc_connection_close(context, "timed out");
}

/* parse_input and read_input return the reason to close the connection, or nullptr. */
static const char *parse_input(struct grpc_connection *connection, const void *data, size_t size)
{
    if (connection->read_budget_bytes) {
        if (size >= connection->read_budget_bytes)
            return "an unauthenticated peer exceeded its read limit";
        connection->read_budget_bytes -= size;
    }
    ssize_t result = nghttp2_session_mem_recv(connection->session, data, size);
    return result < 0 ? nghttp2_strerror((int)result) : nullptr;
}

static const char *read_input(struct grpc_connection *connection)
{
    struct evbuffer *input = bufferevent_get_input(connection->transport);
    bool more = !connection->tls && evbuffer_get_length(input) >= LIBEVENT_READ_BYTES;
    for (size_t size; connection->session && (size = evbuffer_get_contiguous_space(input));) {
        const char *reason = parse_input(connection, evbuffer_pullup(input, (ssize_t)size), size);
        if (reason)
            return reason;
        evbuffer_drain(input, size);
    }
    if (!more)
        return nullptr;
    /* libevent reads 4 KiB per iteration, which would split a burst into many small commits. */
    uint8_t batch[BATCH_BYTES];
    ssize_t size = recv(bufferevent_getfd(connection->transport), batch, sizeof batch, 0);
    return size > 0 ? parse_input(connection, batch, (size_t)size) : nullptr;
}

static void on_readable(struct bufferevent *, void *context)
{
    const char *reason = read_input(context);
    if (reason)
        grpc_connection_close(context, reason);
    else
        grpc_connection_schedule_flush(context);
}

static void on_output_drained(struct bufferevent *, void *context)
{
    struct grpc_connection *connection = context;
    grpc_connection_schedule_flush(connection);
    connection->side->changed(connection);
}

static const char *describe_failure(struct grpc_connection *connection, short events)
{
    int number = errno;
    if (connection->tls && SSL_get_verify_result(connection->tls) != X509_V_OK)
        return X509_verify_cert_error_string(SSL_get_verify_result(connection->tls));
    for (unsigned long code; (code = bufferevent_get_openssl_error(connection->transport));)
        if (ERR_GET_LIB(code) == ERR_LIB_SSL && ERR_reason_error_string(code))
            return ERR_reason_error_string(code);
    bool by_errno = (events & BEV_EVENT_ERROR) && number && number != EAGAIN;
    return by_errno ? strerror(number) : "the peer closed the connection";
}

static void on_transport_event(struct bufferevent *, short events, void *context)
{
    struct grpc_connection *connection = context;
    if (events & BEV_EVENT_CONNECTED) {
        connection->side->connected(connection);
        return;
    }
    const char *reason = describe_failure(connection, events);
    read_input(connection); /* over TLS, EOF is reported before the buffered input */
    grpc_connection_close(connection, reason);
}

void grpc_connection_start_session(struct grpc_connection *connection, uint32_t max_streams)
{
    const nghttp2_settings_entry settings[] = {
        { NGHTTP2_SETTINGS_ENABLE_PUSH, 0 },
        { NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, STREAM_WINDOW_BYTES },
        { NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, max_streams },
    };
    connection->session = grpc_session_new(connection);
    nghttp2_submit_settings(connection->session, 0, settings, ARRAY_SIZE(settings));
    nghttp2_session_set_local_window_size(connection->session, 0, 0, CONNECTION_WINDOW_BYTES);
    grpc_connection_schedule_flush(connection);
}

void grpc_connection_init(struct grpc_connection *connection, const struct grpc_side *side,
                          struct event_base *loop, int fd, SSL *tls)
{
    signal(SIGPIPE, SIG_IGN); /* neither libevent nor OpenSSL writes with MSG_NOSIGNAL */
    *connection = (struct grpc_connection){ .side = side, .tls = tls };
    evtimer_assign(&connection->flush, loop, on_flush_event, connection);
    evtimer_assign(&connection->timer, loop, on_timer, connection);
    if (tls) {
        SSL_set_mode(tls, SSL_MODE_RELEASE_BUFFERS);
        SSL_set_options(tls, SSL_OP_IGNORE_UNEXPECTED_EOF); /* HTTP/2 detects truncation */
        connection->transport = bufferevent_openssl_socket_new(
            loop, fd, tls, side->server ? BUFFEREVENT_SSL_ACCEPTING : BUFFEREVENT_SSL_CONNECTING,
            BEV_OPT_CLOSE_ON_FREE);
    } else {
        connection->transport = bufferevent_socket_new(loop, fd, BEV_OPT_CLOSE_ON_FREE);
    }
    if (!connection->transport)
        abort();
    bufferevent_setcb(connection->transport, on_readable, on_output_drained, on_transport_event,
                      connection);
    bufferevent_enable(connection->transport, EV_READ);
}
