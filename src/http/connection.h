/* Private to src/http: one client connection. evhttp parses HTTP; this module adds size and time
 * limits, and detects a client that disconnects while its request is being handled. */
#pragma once
#include "base/map.h"
#include "http/listener.h"

static constexpr int HTTP_HEADERS_MAX_BYTES = 16 << 10;

struct evhttp_request;

struct http_listener {
    struct link link;
    struct event_base *loop;
    struct evhttp *http;
    struct evconnlistener *acceptor;
    struct event *resume;
    bool is_unix;
    char *path; /* of the socket file to remove on close, or nullptr */
    SSL_CTX *tls;
    const char *probe;
    http_handler_fn *handle;
    void *context;
    size_t max_connections;
    uint64_t timeout_ms;
    struct map connections; /* keyed by evhttp_connection address: it has no user data */
    struct list idle;       /* connections with no request in a handler, longest idle first */
    struct list busy;
    struct list unregistered; /* evhttp has not finished setting these up */
    struct event *register_event;
};

/* Callbacks of evhttp and of listener->register_event. `context` is the listener. */
struct bufferevent *http_connection_open(struct event_base *loop, void *context);
void http_connection_register_pending(evutil_socket_t fd, short what, void *context);
void http_connection_serve(struct evhttp_request *message, void *context);
