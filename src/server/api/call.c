#include "server/api/call.h"

#include "base/clock.h"
#include "base/string_util.h"
#include "core/query.h"
#include "model/json.h"

#include <event2/event.h>
#include <sys/param.h>

static constexpr int WAIT_MAX_MS = 10 * 60 * 1000;
static constexpr int BODY_MAX_BRACKETS = 250'000;
static constexpr uint64_t BUSY_DELAY_MS = 5;

static void free_watch(struct api *api, struct api_watch *watch)
{
    struct list *watches = watch->topic_link.list;
    list_remove(&watch->topic_link);
    list_remove(&watch->call_link);
    if (!watches->count)
        free(map_remove(&api->watches, watch->topic));
    free(watch->topic);
    free(watch);
}

/* Frees `call`, and returns its request. */
static struct http_request *free_call(struct api_call *call)
{
    struct http_request *request = call->request;
    list_each (struct api_watch, watch, &call->idle_watches, call_link)
        free_watch(call->api, watch);
    list_each (struct api_watch, watch, &call->triggered_watches, call_link)
        free_watch(call->api, watch);
    if (call->context)
        call->free_context(call->context);
    if (call->timer)
        event_free(call->timer);
    list_remove(&call->link);
    caller_done(&call->caller);
    message_free(call->body);
    free(call->response);
    free(call->failure);
    free(call);
    return request;
}

static void fail_immediately(struct api_call *call, const struct error *err)
{
    struct error copy = *err;
    http_reply_error(free_call(call), &copy);
}

static int send_failure(struct api_call *call, struct error *)
{
    fail_immediately(call, call->failure);
    return 0;
}

/* NOT_FOUND and CONFLICT describe the core's state, so they are sent after the next commit. */
static void fail_call(struct api_call *call, const struct error *err)
{
    if (!call->core || (err->code != ERROR_NOT_FOUND && err->code != ERROR_CONFLICT))
        return fail_immediately(call, err);
    call->failure = memcpy(xmalloc(sizeof *err), err, sizeof *err);
    call_await_commit(call, send_failure);
}

static int check_is_leader(struct api_call *call, struct error *err)
{
    call->core = call->is_term_ended ? nullptr : server_get_core(call->api->server);
    if (!call->core)
        return error_set(
            err, ERROR_UNAVAILABLE,
            "the server lost the leadership before it could respond; retry the request");
    return 0;
}

struct core *call_begin_input(const struct api_call *call)
{
    return server_begin_input(call->api->server);
}

static int send_response(struct api_call *call, struct error *err);

static void run_next_step(struct api_call *call)
{
    struct error err;
    call->state = CALL_RUNNING;
    if (call->next == send_response) {
        send_response(call, &err); /* already durable, so leadership is not required */
    } else if (check_is_leader(call, &err) < 0 ||
               caller_check_token(call->api, &call->caller, &err) < 0) {
        fail_immediately(call, &err);
    } else if (call->next(call, &err) < 0) {
        fail_call(call, &err);
    }
}

int call_respond_raw(struct api_call *call, const struct http_response *response)
{
    http_reply(call->request, response);
    free_call(call);
    return 0;
}

int call_respond_body(struct api_call *call, const void *body, size_t size)
{
    const char *type = string_or_default(call->route->content_type, HTTP_JSON);
    return call_respond_raw(call, &(struct http_response){ 200, type, body, size, nullptr });
}

static int send_response(struct api_call *call, struct error *)
{
    size_t size = strlen(call->response);
    call->response[size++] = '\n';
    return call_respond_body(call, call->response, size);
}

static void set_response(struct api_call *call, void *message)
{
    call->response = message_to_json(message, JSON_PLAIN);
    message_free(message);
}

int call_respond(struct api_call *call, void *message)
{
    set_response(call, message);
    return call_await_commit(call, send_response);
}

int call_respond_durable(struct api_call *call, void *message)
{
    set_response(call, message);
    return send_response(call, nullptr);
}

int call_suspend(struct api_call *call, api_step_fn *next)
{
    call->state = CALL_SUSPENDED;
    call->next = next;
    return 0;
}

void call_resume(void *context, const struct error *err)
{
    if (err)
        fail_immediately(context, err);
    else
        run_next_step(context);
}

int call_await_commit(struct api_call *call, api_step_fn *next)
{
    server_await_commit(call->api->server, call_resume, call);
    return call_suspend(call, next);
}

static void on_call_timer(evutil_socket_t, short, void *context)
{
    run_next_step(context);
}

static void schedule_step(struct api_call *call, api_step_fn *next, uint64_t delay_ms)
{
    if (!call->timer)
        call->timer = evtimer_new(call->api->loop, on_call_timer, call);
    call->next = next;
    evtimer_add(call->timer, TIMEVAL_MS(delay_ms));
}

int call_yield(struct api_call *call, api_step_fn *next)
{
    schedule_step(call, next, core_is_busy(call->core) ? BUSY_DELAY_MS : 0);
    return 0;
}

bool call_can_wait(const struct api_call *call)
{
    return !call->request->client_disconnected && clock_get_uptime_ms() < call->deadline_ms;
}

int call_sleep(struct api_call *call, api_step_fn *next, uint64_t timeout_ms)
{
    uint64_t now_ms = clock_get_uptime_ms(), remaining_ms = MAX(call->deadline_ms, now_ms) - now_ms;
    call->state = CALL_SLEEPING;
    schedule_step(call, next, timeout_ms ? MIN(timeout_ms, remaining_ms) : remaining_ms);
    return 0;
}

static void wake_call(struct api_call *call)
{
    if (call->state == CALL_SLEEPING)
        event_active(call->timer, EV_TIMEOUT, 0);
}

static void on_client_disconnected(void *context, struct http_request *)
{
    wake_call(context);
}

void call_watch_topic(struct api_call *call, const char *topic, void *tag)
{
    struct list *watches = map_get(&call->api->watches, topic);
    if (!watches)
        map_put(&call->api->watches, topic, watches = xcalloc(1, sizeof *watches));
    struct api_watch *watch = xmalloc(sizeof *watch);
    *watch = (struct api_watch){ .call = call, .topic = xstrdup(topic), .tag = tag };
    list_append(watches, &watch->topic_link);
    list_append(&call->idle_watches, &watch->call_link);
}

void call_watch_object(struct api_call *call)
{
    call_watch_topic(call,
                     topic_format(call->route->resource, call->namespace, call->request->name).text,
                     nullptr);
}

static void move_watch(struct api_watch *watch, struct list *list)
{
    list_remove(&watch->call_link);
    list_append(list, &watch->call_link);
}

void *call_pop_triggered_tag(struct api_call *call)
{
    list_each (struct api_watch, watch, &call->triggered_watches, call_link) {
        move_watch(watch, &call->idle_watches);
        if (watch->tag)
            return watch->tag;
    }
    return nullptr;
}

void calls_wake_watchers(struct api *api, const char *topic)
{
    struct list *watches = map_get(&api->watches, topic);
    if (!watches)
        return;
    list_each (struct api_watch, watch, watches, topic_link) {
        move_watch(watch, &watch->call->triggered_watches);
        wake_call(watch->call);
    }
}

void calls_cancel_all(struct api *api)
{
    list_each (struct api_call, call, &api->calls, link) {
        call->is_term_ended = true;
        if (call->state != CALL_SUSPENDED)
            run_next_step(call);
    }
}

void *call_find_object(const struct api_call *call, struct error *err)
{
    const struct resource_type *resource = call->route->resource;
    void *object = resource->find(call->api, call->namespace, call->request->name);
    bool is_volume = resource == &resource_types[RESOURCE_VOLUME];
    if (!object && is_volume &&
        volume_check_name_not_lost(call->core, call->namespace, call->request->name, err) < 0)
        return nullptr;
    if (!object)
        resource_set_not_found(resource, call->namespace, call->request->name, err);
    return object;
}

static int read_namespace(struct api_call *call, struct error *err)
{
    const struct api_route *route = call->route;
    call->namespace =
        string_or_default(http_query_get(call->request, "namespace"), DEFAULT_NAMESPACE);
    if (string_equal(call->namespace, "*") && !call->request->name &&
        string_equal(route->method, "GET"))
        return 0;
    if (name_check("namespace", call->namespace, err) < 0)
        return -1;
    bool is_namespaced = route->resource && route->resource->is_namespaced;
    return is_namespaced ? caller_check_namespace(&call->caller, call->namespace, err) : 0;
}

/* A parsed empty object needs about 200 times its 2 bytes, so the body size alone does not bound
 * memory use. */
static size_t count_brackets(const struct http_request *request)
{
    size_t count = 0;
    for (size_t i = 0; i < request->body_size; i++)
        count += request->body[i] == '{' || request->body[i] == '[';
    return count;
}

static int read_body(struct api_call *call, struct error *err)
{
    const struct http_request *request = call->request;
    if (!call->route->request)
        return 0;
    if (count_brackets(request) > BODY_MAX_BRACKETS)
        return error_set(err, ERROR_TOO_LARGE,
                         "a request may have at most %d JSON objects and arrays; send it in parts",
                         BODY_MAX_BRACKETS);
    call->body = request->body_size ? message_from_json(call->route->request, request->body,
                                                        request->body_size, JSON_PLAIN, err)
                                    : message_create(call->route->request);
    return call->body ? 0 : -1;
}

/* Authenticates and authorizes the caller before it parses the query or the body. */
static int authorize_and_parse(struct api_call *call, struct error *err)
{
    const struct api_route *route = call->route;
    if (check_is_leader(call, err) < 0 ||
        caller_authenticate(call->api, call->request, &call->caller, err) < 0)
        return -1;
    if (!(route->allows_agents && call->caller.is_agent) &&
        caller_require_role(&call->caller, route->role, "this request", err) < 0)
        return -1;

    cleanup_free char *parameters = route_get_parameters(route);
    int64_t wait_ms = 0;
    if (http_query_check_keys(call->request, parameters, err) < 0 ||
        read_namespace(call, err) < 0 ||
        http_query_get_number(call->request, "wait", 0, &wait_ms, err) < 0 ||
        http_query_get_flag(call->request, "progress", &call->progress, err) < 0 ||
        read_body(call, err) < 0)
        return -1;
    call->deadline_ms = clock_get_uptime_ms() + (uint64_t)MIN(wait_ms, WAIT_MAX_MS);
    bool is_read_only = route->is_read_only || string_equal(route->method, "GET");
    return is_read_only ? 0 : server_check_writable(call->api->server, err);
}

/* An apply checks each of its objects instead, since some may be unchanged. */
static int start_if_reserve_complete(struct api_call *call, struct error *err)
{
    if (call->route->request != &manifest__descriptor &&
        server_check_reserve(call->api->server, err) < 0)
        return -1;
    return call->route->start(call, err);
}

/* Space may have been freed since the last commit, so a refusal is based on a new one. */
static int start_route(struct api_call *call, struct error *err)
{
    if (!call->route->adds_records || server_check_reserve(call->api->server, err) == 0)
        return call->route->start(call, err);
    server_refresh_reserve(call->api->server);
    return call_await_commit(call, start_if_reserve_complete);
}

void call_begin(struct api *api, const struct api_route *route, struct http_request *request)
{
    struct api_call *call = xmalloc(sizeof *call);
    *call = (struct api_call){ .api = api, .route = route, .request = request };
    list_append(&api->calls, &call->link);
    http_set_disconnect_callback(request, on_client_disconnected, call);
    struct error err;
    if (route->role != TOKEN__ROLE__NONE && authorize_and_parse(call, &err) < 0)
        fail_immediately(call, &err);
    else if (start_route(call, &err) < 0)
        fail_call(call, &err);
}
