/* One API request on the leader, from authorization to response.
 *
 * A call runs as a sequence of steps. A step that returns 0 has done exactly one of these:
 * responded, slept, yielded, or suspended the call. If it returns -1, `err` is sent. Pointers to
 * the core's objects are valid for one step only. */
#pragma once
#include "server/api/access.h"
#include "server/api/state.h"

struct api_call;
typedef int api_step_fn(struct api_call *call, struct error *err);

struct api_route {
    const char *method, *path;
    Token__Role role; /* NONE: unauthenticated, and also served by followers */
    api_step_fn *start;
    const char *summary;
    const struct resource_type *resource;
    const ProtobufCMessageDescriptor *request, *response;
    const char *content_type; /* if `response` is nullptr */
    const char *query;        /* additional query parameters, space-separated */
    bool allows_agents;       /* agent sockets skip `role`; the handler authorizes */
    bool is_read_only;        /* a POST without side effects */
    bool adds_records;        /* needs the store's reserve to be complete */
};

/* A call's subscription to a topic. */
struct api_watch {
    struct link topic_link, call_link;
    struct api_call *call;
    char *topic;
    void *tag;
};

struct api_call {
    struct link link;
    struct api *api;
    const struct core *core; /* call_begin_input returns it mutable */
    const struct api_route *route;
    struct http_request *request;
    struct api_caller caller;
    const char *namespace; /* "*" only for a list */
    void *body;            /* of the route's request type */
    uint64_t deadline_ms;  /* when `wait` expires */
    bool progress;         /* respond whenever a wait reason changes */

    /* Handler state shared by the steps. Freed with the call. */
    void *context;
    void (*free_context)(void *context);

    /* Private. */
    api_step_fn *next;
    struct event *timer;
    struct list idle_watches, triggered_watches;
    enum { CALL_RUNNING, CALL_SLEEPING, CALL_SUSPENDED } state;
    bool is_term_ended;
    char *response;
    struct error *failure;
};

void call_begin(struct api *api, const struct api_route *route, struct http_request *request);
/* Fails every call when the term ends. A suspended call fails when it is resumed. */
void calls_cancel_all(struct api *api);

/* Returns the object named in the request path, or nullptr with `err` set. */
void *call_find_object(const struct api_call *call, struct error *err);
/* Returns true if the client is connected and its `wait` has not expired. */
bool call_can_wait(const struct api_call *call);

/* Each of these ends a step, and returns 0. */

/* Takes ownership of `message`, and sends it once all pending changes are durable. */
int call_respond(struct api_call *call, void *message);
/* Like call_respond, but sends immediately. The contents of `message` must be durable. */
int call_respond_durable(struct api_call *call, void *message);
/* These send immediately, so the body must not describe uncommitted state. */
int call_respond_body(struct api_call *call, const void *body, size_t size);
int call_respond_raw(struct api_call *call, const struct http_response *response);
/* Runs `next` when a watched topic changes, `wait` expires, the client disconnects, or a nonzero
 * `timeout_ms` elapses. */
int call_sleep(struct api_call *call, api_step_fn *next, uint64_t timeout_ms);
/* Runs `next` in a later event loop iteration, even if the client has disconnected. Adds a delay
 * while the core is busy, so that long reads do not slow volume operations. */
int call_yield(struct api_call *call, api_step_fn *next);
/* Runs `next` once all pending changes are durable. */
int call_await_commit(struct api_call *call, api_step_fn *next);
/* Runs `next` when call_resume is called, which must happen exactly once. */
int call_suspend(struct api_call *call, api_step_fn *next);
/* A store_done_fn whose `context` is the call. If `err` is set, the call fails. */
void call_resume(void *context, const struct error *err);

/* Subscribes to `topic` until the call ends. call_pop_triggered_tag skips a null `tag`. */
void call_watch_topic(struct api_call *call, const char *topic, void *tag);
/* Subscribes to the object named in the request path. */
void call_watch_object(struct api_call *call);
/* Returns the tag of a watch whose topic changed since the tag was last returned, or nullptr. */
void *call_pop_triggered_tag(struct api_call *call);
void calls_wake_watchers(struct api *api, const char *topic);

/* Returns the route's query parameter names, space-separated. The caller frees the string. */
char *route_get_parameters(const struct api_route *route);
/* Returns the mutable core, for one function of core/request.h. */
struct core *call_begin_input(const struct api_call *call);
