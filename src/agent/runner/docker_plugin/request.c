#include "agent/runner/docker_plugin/request.h"

#include "agent/runner/docker_plugin/catalog.h"
#include "agent/runner/docker_plugin/local_volumes.h"
#include "agent/runner/docker_plugin/name_encoding.h"
#include "base/clock.h"
#include "base/string_util.h"
#include "base/string_vector.h"
#include "base/system/process.h"
#include "base/system/worker.h"
#include "model/json.h"

#include <event2/event.h>
#include <event2/http.h>
#include <stdarg.h>
#include <stdio.h>

/* A wait for the leader, the journal or a worker thread. It may outlive its request. */
struct docker_request_wait {
    struct docker_request *request; /* nullptr once the wait is cancelled */
    const ProtobufCMessageDescriptor *response_type;
    leader_response_fn *done;
    struct vector local_names; /* written by a worker thread */
};

static void detach_from_wait(struct docker_request *request)
{
    if (request->wait)
        TAKE(request->wait)->request = nullptr;
}

static void send_response(struct docker_request *request, int status, json_t *object)
{
    cleanup_free char *text = json_dumps(object, JSON_COMPACT);
    json_decref(object);
    if (request->http_request)
        http_reply(request->http_request,
                   &(struct http_response){ status, "application/vnd.docker.plugins.v1+json", text,
                                            strlen(text), nullptr });
    detach_from_wait(request);
    list_remove(&request->link);
    list_remove(&request->wait_link);
    if (request->timer)
        event_free(request->timer);
    vector_each (void, volume, &request->volumes)
        message_free(volume);
    vector_done(&request->volumes);
    string_vector_done(&request->missing_names);
    string_vector_done(&request->local_names);
    process_cancel(request->process);
    free(request->creation_error);
    message_free(request->spec);
    message_free(request->target);
    json_decref(request->body);
    free(request);
}

void docker_request_respond(struct docker_request *request, json_t *object)
{
    send_response(request, 200, object ? object : json_object());
}

/* Podman ignores an Err with status 200, and would run the container on the wrong directory. */
void docker_request_fail(struct docker_request *request, const struct error *err)
{
    if (request->ignores_errors) {
        docker_request_respond(request, nullptr);
        return;
    }
    struct error printable = *err;
    string_make_printable(printable.text);
    send_response(request, 500, json_pack("{ss}", "Err", printable.text));
}

void docker_request_reject(struct docker_request *request, const char *format, ...)
{
    struct error err;
    va_list args;
    va_start(args, format);
    vsnprintf(err.text, sizeof err.text, format, args);
    va_end(args);
    docker_request_fail(request, &err);
}

bool docker_request_fail_unless_done(struct docker_request *request, const Change *change)
{
    if (change->state == CHANGE__STATE__DONE)
        return false;
    if (change->error)
        docker_request_reject(request, "%s", change->error->message);
    else
        docker_request_reject(request, "volume %s is still pending: %s", change->name,
                              change->waiting);
    return true;
}

const char *docker_request_get_string(const struct docker_request *request, const char *key)
{
    return string_or_default(json_string_value(json_object_get(request->body, key)), "");
}

static void on_client_disconnect(void *context, struct http_request *)
{
    docker_request_respond(context, nullptr);
}

/* Docker 20.10 repeats a request whose connection broke, but without its body. It reads any error
 * reply to a Get as absence, and only a transport error as a failure, so a Get is left to time out.
 */
static void handle_empty_request(struct docker_request *request)
{
    if (request->is_from_docker && string_equal(request->http_request->target, "/VolumeDriver.Get"))
        http_set_disconnect_callback(request->http_request, on_client_disconnect, request);
    else
        docker_request_reject(request, "berth restarted during this request; try again");
}

struct docker_request *docker_request_new(struct docker_plugin *plugin,
                                          struct http_request *http_request, bool has_name)
{
    struct docker_request *request = xcalloc(1, sizeof *request);
    request->plugin = plugin;
    request->http_request = http_request;
    list_append(&plugin->requests, &request->link);
    /* Podman sends no Accept header. */
    request->is_from_docker =
        http_request && string_skip_prefix(string_or_default(http_request->accept, ""),
                                           "application/vnd.docker.plugins.");
    if (!http_request || !has_name)
        return request;
    if (http_request->body_size == 0) {
        handle_empty_request(request);
        return nullptr;
    }
    request->body = json_loadb(http_request->body, http_request->body_size, 0, nullptr);
    const char *name = docker_request_get_string(request, "Name");
    struct error err;
    request->target = message_copy(catalog_find(plugin, name)) ?: name_encoding_decode(name, &err);
    if (request->target)
        return request;
    docker_request_fail(request, &err);
    return nullptr;
}

static void on_request_timer(evutil_socket_t, short, void *context)
{
    struct docker_request *request = context;
    request->on_timeout(request);
}

void docker_request_set_timer(struct docker_request *request, uint64_t timeout_ms,
                              docker_request_fn *on_timeout)
{
    if (!request->timer)
        request->timer =
            evtimer_new(agent_get_loop(request->plugin->agent), on_request_timer, request);
    request->on_timeout = on_timeout;
    evtimer_add(request->timer, TIMEVAL_MS(timeout_ms));
}

static struct docker_request_wait *begin_wait(struct docker_request *request)
{
    request->wait = xcalloc(1, sizeof *request->wait);
    request->wait->request = request;
    return request->wait;
}

/* Returns the request, or nullptr if `wait` was cancelled. */
static struct docker_request *end_wait(struct docker_request_wait *wait)
{
    struct docker_request *request = wait->request;
    if (request)
        request->wait = nullptr;
    if (request && request->timer)
        evtimer_del(request->timer);
    return request;
}

static void on_journal_committed(void *context, const struct error *err)
{
    cleanup_free struct docker_request_wait *wait = context;
    struct docker_request *request = end_wait(wait);
    if (request && err)
        docker_request_fail(request, err);
    else if (request)
        docker_request_respond(request, nullptr);
}

void docker_request_respond_after_commit(struct docker_request *request)
{
    agent_await_commit(request->plugin->agent, on_journal_committed, begin_wait(request));
}

static void on_leader_response(void *context, const struct http_response *http_response)
{
    cleanup_free struct docker_request_wait *wait = context;
    struct docker_request *request = end_wait(wait);
    if (!request)
        return;
    struct error err;
    cleanup_message void *response = nullptr;
    if (http_response_check(http_response, &err) == 0)
        response = message_from_json(wait->response_type, http_response->body, http_response->size,
                                     JSON_LENIENT, &err);
    wait->done(request, response, response ? nullptr : &err);
}

static void on_leader_timeout(struct docker_request *request)
{
    leader_response_fn *done = request->wait->done;
    detach_from_wait(request);
    struct error err;
    error_fill(&err, ERROR_TIMEOUT, "the request to berth's servers timed out");
    done(request, nullptr, &err);
}

void docker_request_query_leader(struct docker_request *request, const struct leader_query *query,
                                 leader_response_fn *done)
{
    struct docker_request_wait *wait = begin_wait(request);
    wait->response_type = query->response_type;
    wait->done = done;
    docker_request_set_timer(request, query->timeout_ms, on_leader_timeout);
    cleanup_free char *body = query->body ? message_to_json(query->body, JSON_SPARSE) : nullptr;
    struct http_request *http_request =
        http_request_new(query->method, query->target, nullptr, body, body ? strlen(body) : 0,
                         on_leader_response, wait);
    http_request->origin = HTTP_FROM_SOCKET;
    http_request->host =
        xstrdup(agent_core_get_host(agent_begin_core_input(request->plugin->agent))->name);
    agent_forward_request(request->plugin->agent, http_request);
}

char *docker_request_format_volume_path(const EngineName *entry)
{
    cleanup_free char *volume = evhttp_encode_uri(entry->volume);
    cleanup_free char *namespace = evhttp_encode_uri(entry->namespace_);
    return xasprintf("/v1/volumes/%s?namespace=%s", volume, namespace);
}

void docker_request_get_volume_status(struct docker_request *request, const EngineName *entry,
                                      uint64_t timeout_ms, leader_response_fn *done)
{
    cleanup_free char *path = docker_request_format_volume_path(entry);
    docker_request_query_leader(
        request,
        &(struct leader_query){ "GET", path, nullptr, &volume_status__descriptor, timeout_ms },
        done);
}

static void read_local_names(void *context)
{
    struct docker_request_wait *wait = context;
    wait->local_names = local_volumes_read_names();
}

static void on_local_names_read(void *context)
{
    cleanup_free struct docker_request_wait *wait = context;
    struct docker_request *request = end_wait(wait);
    if (!request) {
        string_vector_done(&wait->local_names);
        return;
    }
    request->local_names = wait->local_names;
    request->next(request);
}

void docker_request_read_local_names(struct docker_request *request, docker_request_fn *next)
{
    request->next = next;
    worker_pool_submit(agent_get_worker_pool(request->plugin->agent), read_local_names,
                       on_local_names_read, begin_wait(request));
}
