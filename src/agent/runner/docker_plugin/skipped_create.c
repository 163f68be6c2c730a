#include "agent/runner/docker_plugin/skipped_create.h"

#include "agent/runner/docker_plugin/catalog.h"
#include "agent/runner/docker_plugin/creation.h"
#include "base/string_util.h"
#include "base/system/process.h"
#include "model/message.h"

static constexpr uint64_t INSPECT_TIMEOUT_MS = 20'000;

static bool is_create_pending(const struct docker_request *request)
{
    const EngineName *entry = catalog_find(request->plugin, request->target->name);
    return entry && entry->create_pending;
}

static void fail_inspect(struct docker_request *request, const char *reason)
{
    if (request->creation_error) {
        docker_request_reject(request, "%s", request->creation_error);
        return;
    }
    docker_request_reject(
        request,
        "berth has no volume %s, and cannot read Docker's options for it: %s; run `docker "
        "volume rm %s` and create it again",
        request->target->name, reason, request->target->name);
}

static void on_inspect_exit(void *context, const char *output, const struct error *err)
{
    struct docker_request *request = context;
    const char *name = request->target->name;
    request->process = nullptr;
    json_t *options = err ? nullptr : json_loads(output, JSON_DECODE_ANY, nullptr);
    const EngineName *entry = catalog_find(request->plugin, name);
    if (entry && !entry->unverified && !entry->failed) { /* resolved by a concurrent call */
        field_set_message(&request->target, entry);
        request->next(request);
    } else if (!options) {
        fail_inspect(request, err ? err->text : output);
    } else if (json_is_object(options) && (request->creation_error || is_create_pending(request))) {
        request->body = request->body ?: json_object();
        json_object_set(request->body, "Opts", options);
        creation_create_volume(request, request->next);
    } else if (request->creation_error) {
        docker_request_reject(request, "%s", request->creation_error);
    } else {
        if (is_create_pending(request))
            catalog_erase(request->plugin, name);
        docker_request_reject(
            request,
            "berth has no volume %s: Docker looked it up while the servers were down; "
            "remove the containers that use it, and create them again",
            name);
    }
    json_decref(options);
}

void skipped_create_resolve(struct docker_request *request, docker_request_fn *next)
{
    struct process_command command = {
        .argv = (const char *[]){ "docker", "volume", "inspect", "--format={{json .Options}}", "--",
                                  request->target->name, nullptr },
    };
    struct error err;
    request->next = next;
    request->process = process_start(agent_get_loop(request->plugin->agent), &command,
                                     INSPECT_TIMEOUT_MS, on_inspect_exit, request, &err);
    if (!request->process)
        fail_inspect(request, err.text);
}

static void on_pending_status(struct docker_request *request, void *, const struct error *err)
{
    if (err && err->code == ERROR_NOT_FOUND)
        skipped_create_resolve(request, docker_request_respond_after_commit);
    else
        docker_request_respond(request, nullptr);
}

static bool has_background_call(struct docker_plugin *plugin, const char *name)
{
    list_each (const struct docker_request, request, &plugin->requests, link)
        if (!request->http_request && request->target && string_equal(request->target->name, name))
            return true;
    return false;
}

void skipped_create_resolve_all(struct docker_plugin *plugin)
{
    cleanup_vector struct vector entries = catalog_get_entries(plugin);
    vector_each (const EngineName, entry, &entries) {
        if (!entry->create_pending || has_background_call(plugin, entry->name))
            continue;
        struct docker_request *request = docker_request_new(plugin, nullptr, false);
        request->is_from_docker = true;
        request->target = message_copy(entry);
        docker_request_get_volume_status(request, request->target, LEADER_READ_TIMEOUT_MS,
                                         on_pending_status);
    }
}
