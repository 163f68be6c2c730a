/* One HTTP request and its response, independent of the transport: a listener (listener.h) or a
 * forwarding gRPC call. Responses are not streamed; clients use long polling.
 *
 * A handler owns the request until it responds, immediately or later. Every http_reply function
 * frees it. A request needs a response even after the client has disconnected. */
#pragma once
#include "base/error.h"

#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

static constexpr int HTTP_BODY_MAX_BYTES = 8 << 20;

#define HTTP_JSON "application/json"

/* The origin determines what a request may do without a token. */
enum http_origin {
    HTTP_FROM_NETWORK,
    HTTP_FROM_AGENT,  /* the socket of the agent on request->host */
    HTTP_FROM_SOCKET, /* this daemon's own socket, or that of another server */
};

/* Borrowed for the duration of the call that it is passed to. */
struct http_response {
    int status;
    const char *content_type;
    const void *body;
    size_t size;
    /* Optional: the allocation that holds `body`. The callee may TAKE it to avoid a copy. */
    void **block;
};

struct http_request;
typedef void http_handler_fn(void *context, struct http_request *request);
typedef void http_response_fn(void *context, const struct http_response *response);

struct http_request {
    char *method;
    char *target; /* the path and query as they were sent */
    char *token;  /* the bearer token, or "" */
    char *body;   /* followed by a NUL */
    size_t body_size;
    enum http_origin origin;
    char *host;     /* the caller's node name, owned; nullptr if unknown */
    pid_t peer_pid; /* on a unix socket; else 0 */
    char *accept;   /* the Accept header, on a unix socket; else nullptr */
    char *name;     /* what the route's {name} matched, decoded; else nullptr */
    bool client_disconnected;

    /* Private. */
    struct evkeyvalq *query;
    http_response_fn *on_response;
    void *response_context;
    http_handler_fn *on_disconnect;
    void *disconnect_context;
};

/* Creates a request, for a transport or for a daemon's internal use. Copies its arguments; `token`
 * and `body` may be nullptr. The origin is HTTP_FROM_NETWORK. `on_response` runs exactly once,
 * possibly inside the handler, and the request is freed when it returns. */
struct http_request *http_request_new(const char *method, const char *target, const char *token,
                                      const void *body, size_t body_size,
                                      http_response_fn *on_response, void *context);
/* Called by a transport when the client disconnects. The handler may respond inside this call. */
void http_request_notify_disconnect(struct http_request *request);

/* `callback` runs at most once, if the client disconnects before the response, and never inside
 * this call. nullptr removes the callback. */
void http_set_disconnect_callback(struct http_request *request, http_handler_fn *callback,
                                  void *context);

/* A decoded query parameter, or nullptr. */
const char *http_query_get(struct http_request *request, const char *key);
/* Both leave *value unchanged if `key` is absent. A flag without a value is true. */
[[nodiscard]] int http_query_get_number(struct http_request *request, const char *key,
                                        int64_t minimum, int64_t *value, struct error *err);
[[nodiscard]] int http_query_get_flag(struct http_request *request, const char *key, bool *value,
                                      struct error *err);
/* Fails if the query has a key that is not in the space-separated `allowed_keys`. */
[[nodiscard]] int http_query_check_keys(struct http_request *request, const char *allowed_keys,
                                        struct error *err);

void http_reply(struct http_request *request, const struct http_response *response);
/* Responds 200 with `message` as JSON, without its Sensitive fields. */
void http_reply_message(struct http_request *request, const void *message);
/* Responds with the HTTP status for err->code and a Failure as the body. */
void http_reply_error(struct http_request *request, const struct error *err);

/* For clients. Returns 0 if the status is 200, else -1 with `err` set from the response body. */
[[nodiscard]] int http_response_check(const struct http_response *response, struct error *err);
