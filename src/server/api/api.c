#include "server/api/api.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/string_util.h"
#include "http/forward.h"
#include "http/listener.h"
#include "http/route.h"
#include "server/api/metrics.h"
#include "server/api/routes.h"
#include "server/api/token.h"

#include <assert.h>

static void on_client_disconnected(void *context, struct http_request *request)
{
    struct error err;
    forwarder_cancel_request(context);
    error_fill(&err, ERROR_UNAVAILABLE, "the client disconnected");
    http_reply_error(request, &err);
}

static void forward_to_leader(struct api *api, struct http_request *request)
{
    struct error err;
    /* A follower cannot verify tokens, but it can reject a request without one. */
    if (request->origin == HTTP_FROM_NETWORK && !*request->token && !token_verify(api, "", &err))
        return http_reply_error(request, &err);
    cleanup_message ForwardRequest *forward = http_request_to_forward(request);
    http_set_disconnect_callback(
        request, on_client_disconnected,
        server_forward_request(api->server, forward, http_reply_forwarded, request));
}

static void dispatch_request(struct api *api, struct http_request *request, bool can_forward)
{
    const struct api_route *route = route_find(request);
    if (!route)
        http_reply_no_route(request);
    else if (can_forward && route->role != TOKEN__ROLE__NONE && !server_get_core(api->server))
        forward_to_leader(api, request);
    else
        call_begin(api, route, request);
}

void api_handle_request(void *context, struct http_request *request)
{
    dispatch_request(context, request, true);
}

/* A request that an agent or a follower forwarded over the link. */
struct forwarded_request {
    struct forwarded_call *call; /* nullptr after the sender has cancelled */
    struct http_request *request;
};

static void on_forwarded_response(void *context, const struct http_response *answer)
{
    cleanup_free struct forwarded_request *forwarded = context;
    if (!forwarded->call)
        return;
    cleanup_message ForwardReply *reply = http_response_to_forward(answer);
    server_send_response(forwarded->call, reply);
}

static void on_forwarded_cancelled(void *context)
{
    struct forwarded_request *forwarded = context;
    forwarded->call = nullptr;
    http_request_notify_disconnect(forwarded->request);
}

static void on_request_forwarded(void *context, struct forwarded_call *call, const char *node,
                                 const ForwardRequest *forward)
{
    struct forwarded_request *forwarded = xmalloc(sizeof *forwarded);
    *forwarded = (struct forwarded_request){
        call, http_request_from_forward(forward, node, on_forwarded_response, forwarded)
    };
    server_set_cancel_callback(call, on_forwarded_cancelled, forwarded);
    dispatch_request(context, forwarded->request, false);
}

void api_notify_change(struct api *api, const char *topic)
{
    struct topic_parts parts;
    topic_parse(topic, &parts);
    const struct resource_type *resource = parts.resource;
    if (!resource)
        return;
    if (resource->find && resource->find(api, parts.namespace, parts.name)) {
        sorted_set_add(&api->catalog, topic);
    } else {
        sorted_set_remove(&api->catalog, topic);
        timeline_remove_history(&api->timeline, topic);
    }
    api->list_indexes[resource - resource_types] = ++api->next_index;
    if (!map_get_count(&api->watches))
        return;
    calls_wake_watchers(api, topic);
    calls_wake_watchers(api, resource->kind);
    if (resource->is_namespaced)
        calls_wake_watchers(api, topic_format(resource, parts.namespace, "").text);
}

static void on_object_changed(void *context, const char *target)
{
    api_notify_change(context, target);
}

static void on_event_committed(void *context, const Event *event)
{
    /* Node events, such as a fence, are also logged, because the timeline is not persisted. */
    bool is_node_event = string_equal(event->kind, resource_types[RESOURCE_NODE].kind);
    const char *location = is_node_event ? "" : event->node;
    if (event->problem || is_node_event)
        log_write(event->problem ? LOG_LEVEL_WARNING : LOG_LEVEL_INFO, "%s%s%s%s%s%s%s: %s",
                  event->kind, *event->name ? " " : "", event->namespace_,
                  *event->namespace_ ? "/" : "", event->name, *location ? " on " : "", location,
                  event->text);
    metrics_record_event(context, event);
    timeline_add_event(context, event);
}

static void on_record_loaded(void *context, const char *key, const void *data, size_t size)
{
    token_load(context, key, data, size);
}

static void add_to_catalog(struct api *api, enum resource_id id, const struct map *objects)
{
    list_each (struct map_entry, entry, &objects->entries, link) {
        cleanup_free char *topic = xasprintf("%s/%s", resource_types[id].kind, entry->key);
        sorted_set_add(&api->catalog, topic);
    }
}

static void on_term_begun(void *context, bool is_rolled_back)
{
    struct api *api = context;
    api->core = server_get_core(api->server);
    add_to_catalog(api, RESOURCE_VOLUME, core_get_objects(api->core, KIND_VOLUME));
    add_to_catalog(api, RESOURCE_SNAPSHOT, core_get_objects(api->core, KIND_SNAPSHOT));
    add_to_catalog(api, RESOURCE_CLASS, core_get_objects(api->core, KIND_CLASS));
    add_to_catalog(api, RESOURCE_JOB, core_get_objects(api->core, KIND_JOB));
    add_to_catalog(api, RESOURCE_NODE, core_get_objects(api->core, KIND_NODE));
    /* Starting from the Unix time keeps these indexes distinct from a previous leader's. */
    api->next_index = clock_get_unix_ms() * 1000;
    for (size_t i = 0; i < RESOURCE_COUNT; i++)
        api->list_indexes[i] = api->next_index;
    timeline_reset(&api->timeline, api->next_index);
    if (is_rolled_back)
        tokens_suspend(api);
}

static void on_term_ended(void *context)
{
    struct api *api = context;
    api->core = nullptr;
    calls_cancel_all(api);
    tokens_clear(api);
    metrics_reset(api);
    sorted_set_done(&api->catalog);
    timeline_reset(&api->timeline, 0);
}

static int check_join_token(void *context, const char *text, struct error *err)
{
    const Token *token = token_verify(context, text, err);
    if (!token)
        return -1;
    if (token->role != TOKEN__ROLE__NODE)
        return error_set(err, ERROR_DENIED,
                         "a node joins with a token from `berth token create --role node`, and "
                         "this one has the %s role",
                         ENUM_NAME(token__role, token->role));
    return 0;
}

static const struct server_observer observer = {
    .record = on_record_loaded,
    .leading = on_term_begun,
    .leadership_lost = on_term_ended,
    .event = on_event_committed,
    .changed = on_object_changed,
    .forwarded = on_request_forwarded,
    .admit = check_join_token,
};

struct api *api_new(struct event_base *loop, struct server *server,
                    const struct server_config *config)
{
    struct api *api = xcalloc(1, sizeof *api);
    api->loop = loop;
    api->server = server;
    api->config = config;
    server_set_observer(server, &observer, api);
    return api;
}

int api_listen(struct api *api, const char *address, SSL_CTX *tls, struct error *err)
{
    assert(tls);
    struct http_tcp_config config = { .address = address, .tls = tls, .probe = API_PROBE_TARGET };
    api->http_address = address;
    return http_listen_tcp(api->loop, &config, api_handle_request, api, &api->listener, err);
}

void api_free(struct api *api)
{
    if (!api)
        return;
    http_listener_close(api->listener);
    on_term_ended(api);
    /* The server is closed, so nothing else will resume the suspended calls. */
    struct error err;
    error_fill(&err, ERROR_UNAVAILABLE, "the server is stopping");
    list_each (struct api_call, call, &api->calls, link)
        call_resume(call, &err);
    map_done(&api->watches);
    free(api);
}
