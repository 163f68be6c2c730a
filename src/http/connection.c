#include "http/connection.h"

#include "base/clock.h"
#include "base/string_util.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/bufferevent_ssl.h>
#include <event2/http.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

/* The most that is read before the token is checked. */
static constexpr size_t UNAUTHENTICATED_MAX_BYTES = 2 * HTTP_HEADERS_MAX_BYTES;
static constexpr size_t REQUEST_MAX_BYTES = 2 * HTTP_BODY_MAX_BYTES; /* allows for chunk framing */
static constexpr int MIN_BYTES_PER_MS = 64;

/* A request that a handler owns. It outlives its connection if the client disconnects. */
struct http_exchange {
    struct http_connection *connection;
    struct evhttp_request *message; /* nullptr for a probe */
    struct http_request *request;
};

struct http_connection {
    struct link link;
    struct http_listener *listener;
    struct bufferevent *stream;
    struct evhttp_connection *parser;
    struct evbuffer_cb_entry *input_callback;
    struct event *deadline;
    struct http_exchange *exchange, *probe;
    /* State of the request being received: */
    size_t received_bytes;
    char *token;
    char *rejection; /* the response to a failed token probe, until it is sent */
    bool authenticated;
};

static const char *const response_headers[][2] = {
    { "Cache-Control", "no-store" },
    { "X-Content-Type-Options", "nosniff" },
    { "Referrer-Policy", "no-referrer" },
    { "Content-Security-Policy",
      "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self';"
      " base-uri 'none'; form-action 'none'; frame-ancestors 'none';"
      " require-trusted-types-for 'script'" },
};

struct http_parser_key {
    char text[24];
};

static struct http_parser_key make_parser_key(const struct evhttp_connection *parser)
{
    struct http_parser_key key;
    snprintf(key.text, sizeof key.text, "%p", (const void *)parser);
    return key;
}

static bool is_remote(const struct http_connection *connection)
{
    return !connection->listener->is_unix;
}

/* Sets the deadline for a TCP client to transfer `bytes` and complete its next request. */
static void arm_deadline(struct http_connection *connection, size_t bytes)
{
    uint64_t time_ms = connection->listener->timeout_ms + bytes / MIN_BYTES_PER_MS;
    if (is_remote(connection))
        evtimer_add(connection->deadline, TIMEVAL_MS(time_ms));
}

/* Deferred, since evhttp may be using the connection further up the stack. */
static void schedule_close(struct http_connection *connection)
{
    bufferevent_disable(connection->stream, EV_READ);
    event_active(connection->deadline, EV_TIMEOUT, 0);
}

static void on_rejection_written(struct bufferevent *, void *context)
{
    schedule_close(context);
}

/* Writes the response directly, since evhttp exposes no request before its body is complete. */
static void send_rejection(struct http_connection *connection)
{
    cleanup_free char *rejection = TAKE(connection->rejection);
    bufferevent_setcb(connection->stream, nullptr, on_rejection_written, nullptr, connection);
    bufferevent_disable(connection->stream, EV_READ);
    bufferevent_write(connection->stream, rejection, strlen(rejection));
    bufferevent_enable(connection->stream, EV_WRITE);
    arm_deadline(connection, 0);
}

static void on_deadline(evutil_socket_t, short, void *context)
{
    struct http_connection *connection = context;
    if (connection->rejection)
        send_rejection(connection);
    else
        evhttp_connection_free(connection->parser);
}

static void abandon_exchange(struct http_exchange *exchange)
{
    if (!exchange)
        return;
    /* evhttp frees a message with its connection, unless it has detached the message. */
    if (exchange->message && !evhttp_request_get_connection(exchange->message))
        evhttp_request_free(exchange->message);
    exchange->connection = nullptr;
    http_request_notify_disconnect(exchange->request);
}

static void free_connection(struct http_connection *connection)
{
    list_remove(&connection->link);
    abandon_exchange(connection->exchange);
    abandon_exchange(connection->probe);
    evbuffer_remove_cb_entry(bufferevent_get_input(connection->stream), connection->input_callback);
    bufferevent_decref(connection->stream);
    event_free(connection->deadline);
    free(connection->token);
    free(connection->rejection);
    free(connection);
}

static void on_connection_closed(struct evhttp_connection *parser, void *context)
{
    struct http_connection *connection = context;
    map_remove(&connection->listener->connections, make_parser_key(parser).text);
    free_connection(connection);
}

static void on_probe_response(void *context, const struct http_response *response)
{
    cleanup_free struct http_exchange *probe = context;
    struct http_connection *connection = probe->connection;
    if (!connection)
        return;
    connection->probe = nullptr;
    if (response->status == HTTP_OK) {
        connection->authenticated = true;
        arm_deadline(connection, HTTP_BODY_MAX_BYTES);
        bufferevent_enable(connection->stream, EV_READ);
    } else {
        connection->rejection = xasprintf(
            "HTTP/1.1 %d Refused\r\nContent-Type: " HTTP_JSON
            "\r\nContent-Length: %zu\r\nConnection: close\r\n\r\n%.*s",
            response->status, response->size, (int)response->size, (const char *)response->body);
        schedule_close(connection);
    }
}

/* Stops reading until the handler has accepted the token. */
static void start_token_probe(struct http_connection *connection)
{
    bufferevent_disable(connection->stream, EV_READ);
    if (connection->probe || connection->rejection)
        return;
    if (connection->exchange || evbuffer_get_length(bufferevent_get_output(connection->stream)))
        return schedule_close(connection); /* it pipelines past the limit */
    struct http_exchange *probe = connection->probe = xcalloc(1, sizeof *probe);
    probe->connection = connection;
    probe->request = http_request_new("GET", connection->listener->probe, connection->token,
                                      nullptr, 0, on_probe_response, probe);
    connection->listener->handle(connection->listener->context, probe->request);
}

static const char *parse_bearer_token(const char *authorization)
{
    static const char scheme[] = "Bearer ";
    if (!authorization)
        return nullptr;
    /* Another authentication scheme counts as an invalid token, not a missing one. */
    bool bearer = strncasecmp(authorization, scheme, strlen(scheme)) == 0;
    return bearer ? authorization + strlen(scheme) : authorization;
}

/* evhttp has no hook between the headers and the body. It drains only complete lines from `input`,
 * so each header line is visible here first. */
static void scan_for_token(struct http_connection *connection, struct evbuffer *input)
{
    char head[HTTP_HEADERS_MAX_BYTES];
    ssize_t size = evbuffer_copyout(input, head, sizeof head - 1);
    head[size > 0 ? size : 0] = '\0';
    static const char name[] = "Authorization:";
    for (char *line = head, *end; (end = strchr(line, '\n')); line = end + 1) {
        if (strncasecmp(line, name, strlen(name)) == 0) {
            line[strcspn(line, "\r\n")] = '\0';
            line += strlen(name);
            connection->token = xstrdup(parse_bearer_token(line + strspn(line, " \t")));
            return;
        }
    }
}

static void on_input(struct evbuffer *input, const struct evbuffer_cb_info *info, void *context)
{
    struct http_connection *connection = context;
    if (!info->n_added)
        return;
    bool unauthenticated = is_remote(connection) && !connection->authenticated;
    if (unauthenticated && !connection->token &&
        connection->received_bytes < HTTP_HEADERS_MAX_BYTES)
        scan_for_token(connection, input);
    connection->received_bytes += info->n_added;
    if (connection->received_bytes > REQUEST_MAX_BYTES)
        schedule_close(connection);
    else if (unauthenticated && connection->received_bytes > UNAUTHENTICATED_MAX_BYTES)
        start_token_probe(connection);
}

struct bufferevent *http_connection_open(struct event_base *loop, void *context)
{
    struct http_listener *listener = context;
    struct http_connection *connection = xcalloc(1, sizeof *connection);
    connection->listener = listener;
    connection->stream =
        listener->tls
            ? bufferevent_openssl_socket_new(loop, -1, SSL_new(listener->tls),
                                             BUFFEREVENT_SSL_ACCEPTING, BEV_OPT_CLOSE_ON_FREE)
            : bufferevent_socket_new(loop, -1, BEV_OPT_CLOSE_ON_FREE);
    if (!connection->stream)
        abort(); /* out of memory; evhttp would go on without TLS */
    bufferevent_incref(connection->stream);
    connection->input_callback =
        evbuffer_add_cb(bufferevent_get_input(connection->stream), on_input, connection);
    connection->deadline = evtimer_new(loop, on_deadline, connection);
    list_append(&listener->unregistered, &connection->link);
    event_active(listener->register_event, EV_TIMEOUT, 0);
    return connection->stream;
}

static struct evhttp_connection *get_parser(struct bufferevent *stream)
{
    void *parser;
    bufferevent_getcb(stream, nullptr, nullptr, nullptr, &parser);
    return parser;
}

static void register_connection(struct http_connection *connection)
{
    struct http_listener *listener = connection->listener;
    connection->parser = get_parser(connection->stream);
    if (!connection->parser)
        return free_connection(connection);
    evhttp_connection_set_closecb(connection->parser, on_connection_closed, connection);
    map_put(&listener->connections, make_parser_key(connection->parser).text, connection);
    list_remove(&connection->link);
    list_append(&listener->idle, &connection->link);
    arm_deadline(connection, 0);
    /* Evict the longest-idle connection, so that idle clients cannot lock out a new one. */
    if (listener->idle.count + listener->busy.count > listener->max_connections)
        evhttp_connection_free(list_first(&listener->idle, struct http_connection, link)->parser);
}

void http_connection_register_pending(evutil_socket_t, short, void *context)
{
    struct http_listener *listener = context;
    while (listener->unregistered.first)
        register_connection(list_first(&listener->unregistered, struct http_connection, link));
}

static void free_block(const void *, size_t, void *block)
{
    free(block);
}

static void on_response(void *context, const struct http_response *response)
{
    cleanup_free struct http_exchange *exchange = context;
    struct http_connection *connection = exchange->connection;
    if (!connection)
        return;
    connection->exchange = nullptr;
    list_remove(&connection->link);
    list_append(&connection->listener->idle, &connection->link);
    arm_deadline(connection, response->size);

    struct evkeyvalq *headers = evhttp_request_get_output_headers(exchange->message);
    evhttp_add_header(headers, "Content-Type", response->content_type);
    for (size_t i = 0; i < ARRAY_SIZE(response_headers); i++)
        evhttp_add_header(headers, response_headers[i][0], response_headers[i][1]);
    struct evbuffer *output = evhttp_request_get_output_buffer(exchange->message);
    if (response->block)
        evbuffer_add_reference(output, response->body, response->size, free_block,
                               TAKE(*response->block));
    else
        evbuffer_add(output, response->body, response->size);
    evhttp_send_reply(exchange->message, response->status, nullptr, nullptr);
}

static const char *get_method_name(const struct evhttp_request *message)
{
    switch (evhttp_request_get_command(message)) {
    case EVHTTP_REQ_GET:
        return "GET";
    case EVHTTP_REQ_POST:
        return "POST";
    case EVHTTP_REQ_PUT:
        return "PUT";
    default:
        return "DELETE";
    }
}

static struct http_request *create_request(struct http_exchange *exchange)
{
    struct evhttp_request *message = exchange->message;
    struct evbuffer *body = evhttp_request_get_input_buffer(message);
    const char *token = parse_bearer_token(
        evhttp_find_header(evhttp_request_get_input_headers(message), "Authorization"));
    struct http_request *request = http_request_new(
        get_method_name(message), evhttp_request_get_uri(message), token, evbuffer_pullup(body, -1),
        evbuffer_get_length(body), on_response, exchange);
    evbuffer_drain(body, request->body_size);

    struct ucred peer;
    if (!is_remote(exchange->connection)) {
        request->origin = HTTP_FROM_SOCKET;
        request->accept = xstrdup(string_or_default(
            evhttp_find_header(evhttp_request_get_input_headers(message), "Accept"), ""));
        if (getsockopt(bufferevent_getfd(exchange->connection->stream), SOL_SOCKET, SO_PEERCRED,
                       &peer, &(socklen_t){ sizeof peer }) == 0)
            request->peer_pid = peer.pid;
    }
    return request;
}

/* evhttp stops reading while a request is handled. Reading with only its error callback installed
 * lets it detect EOF. */
static void watch_for_disconnect(struct http_connection *connection)
{
    bufferevent_event_cb on_event;
    bufferevent_getcb(connection->stream, nullptr, nullptr, &on_event, nullptr);
    bufferevent_setcb(connection->stream, nullptr, nullptr, on_event, connection->parser);
    bufferevent_enable(connection->stream, EV_READ);
}

static void reset_request_state(struct http_connection *connection)
{
    abandon_exchange(TAKE(connection->probe));
    free(TAKE(connection->token));
    free(TAKE(connection->rejection));
    connection->authenticated = false;
    connection->received_bytes = evbuffer_get_length(bufferevent_get_input(connection->stream));
}

void http_connection_serve(struct evhttp_request *message, void *context)
{
    struct http_listener *listener = context;
    struct http_connection *connection = map_get(
        &listener->connections, make_parser_key(evhttp_request_get_connection(message)).text);
    evtimer_del(connection->deadline);
    reset_request_state(connection);
    list_remove(&connection->link);
    list_append(&listener->busy, &connection->link);

    struct http_exchange *exchange = connection->exchange = xcalloc(1, sizeof *exchange);
    *exchange = (struct http_exchange){ .connection = connection, .message = message };
    exchange->request = create_request(exchange);
    listener->handle(listener->context, exchange->request);
    if (connection->exchange)
        watch_for_disconnect(connection);
}
