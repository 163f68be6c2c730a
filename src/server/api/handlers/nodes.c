/* Node status and the routes that change nodes. */
#include "base/string_util.h"
#include "core/query.h"
#include "core/request.h"
#include "server/api/change.h"
#include "server/api/routes.h"
#include "server/api/views.h"

static constexpr size_t SUMMARY_VOLUMES_MAX = 12;

NodePlugin *view_describe_node_plugin(const struct node *node, const Plugin *plugin)
{
    NodePlugin *status = MESSAGE_NEW(node_plugin);
    field_set(&status->node, node_get_name(node));
    status->plugin = message_copy(plugin);
    status->slots_used = (uint32_t)node_count_used_slots(node, plugin->id);
    return status;
}

/* The core's wait reason may name holders in any namespace, so restricted callers get a generic
 * one. */
static char *get_visible_wait_reason(const struct api_call *call, const struct node *node)
{
    cleanup_free char *reason = node_get_wait_reason(call->core, node);
    if (reason && caller_is_restricted(&call->caller))
        return xasprintf("%s is %s", node_get_name(node), node_get_phase(node));
    return TAKE(reason);
}

static void add_volumes(const struct api_call *call, const struct node *node, NodeStatus *status)
{
    bool is_restricted = caller_is_restricted(&call->caller);
    list_each (struct attachment, attachment, &node->attachments, node_link) {
        const VolumeSpec *spec = attachment->volume->record->spec;
        if (!caller_can_access(&call->caller, spec->namespace_))
            continue;
        if (status->volume_count++ < SUMMARY_VOLUMES_MAX)
            repeated_add(status, volumes,
                         xstrdup(name_make_key(spec->namespace_, spec->name).text));
        else if (!is_restricted)
            break;
    }
    if (!is_restricted) {
        status->volume_count = (uint32_t)node->attachments.count;
        list_each (const struct claim, task, &node->tasks, task_link)
            status->task_count += task->record->granted;
    }
}

void *view_summarize_node(const struct api_call *call, const void *object)
{
    const struct node *node = object;
    const Host *host = node->record->host;
    NodeStatus *status = MESSAGE_NEW(node_status);
    field_set(&status->name, host->name);
    field_set(&status->phase, node_get_phase(node));
    field_set(&status->datacenter, host->datacenter);
    field_set(&status->version, host->version);
    field_set(&status->boot_id, host->boot_id);
    field_take(&status->waiting, get_visible_wait_reason(call, node));
    status->joined_ms = node->record->joined_ms;
    status->index = node->object.index;
    repeated_set(status, labels, host, labels);
    repeated_each (const Plugin, plugin, host, plugins)
        repeated_add(status, plugins, view_describe_node_plugin(node, plugin));
    add_volumes(call, node, status);
    return status;
}

void *view_describe_node(const struct api_call *call, const void *object)
{
    const struct node *node = object;
    NodeStatus *status = view_summarize_node(call, node);
    repeated_set(status, attributes, node->record->host, attributes);
    list_each (struct attachment, attachment, &node->attachments, node_link)
        if (caller_can_access(&call->caller, attachment->volume->record->spec->namespace_))
            repeated_add(status, attachments, view_describe_attachment(call->core, attachment));
    list_each (struct claim, claim, &node->claims, node_link)
        if (caller_can_access(&call->caller, claim->record->namespace_))
            repeated_add(status, holders, view_describe_holder(call->core, claim, nullptr));
    return status;
}

void node_evaluate_change(const struct api_call *call, const void *object, Change *change)
{
    const struct node *node = object;
    const Node *record = node->record;
    bool is_fence = change->goal == CHANGE__GOAL__FENCED;
    bool has_ended = is_fence && !record->fencing && !node->is_declared_off;
    if (has_ended && record->fenced && !node->fence.error) /* it may have been fenced before */
        return change_set_wait_reason(change, nullptr);
    if (has_ended)
        return change_fail(
            change, ERROR_CONFLICT,
            string_or_default(node->fence.error, "it was not fenced; see `berth events`"));
    if (change->goal == CHANGE__GOAL__DRAINED && !record->draining)
        return change_fail(change, ERROR_CONFLICT, "the drain was cancelled");
    change_set_wait_reason(change, get_visible_wait_reason(call, node));
}

int serve_node_drain(struct api_call *call, struct error *err)
{
    bool force = false;
    struct node *node = call_find_object(call, err);
    if (!node || http_query_get_flag(call->request, "force", &force, err) < 0)
        return -1;
    node_drain(call_begin_input(call), node, force);
    return change_track_one(call, call->request->name, "drained", CHANGE__GOAL__DRAINED);
}

int serve_node_leave(struct api_call *call, struct error *err)
{
    const char *host = call->request->host;
    struct node *node = host ? node_find(call->core, host) : nullptr;
    if (!node)
        return error_set(err, ERROR_INVALID,
                         "this socket does not belong to an agent; use `berth node drain NODE`");
    node_drain_until_reboot(call_begin_input(call), node);
    return change_track_one(call, host, "drained", CHANGE__GOAL__DRAINED);
}

int serve_node_undrain(struct api_call *call, struct error *err)
{
    struct node *node = call_find_object(call, err);
    if (!node || node_undrain(call_begin_input(call), node, err) < 0)
        return -1;
    return change_track_one(call, call->request->name, "undrained", CHANGE__GOAL__RECORDED);
}

int serve_node_fence(struct api_call *call, struct error *err)
{
    bool is_off = false;
    struct node *node = call_find_object(call, err);
    if (!node || http_query_get_flag(call->request, "is_off", &is_off, err) < 0 ||
        node_fence(call_begin_input(call), node, is_off, err) < 0)
        return -1;
    return change_track_one(call, call->request->name, is_off ? "declared off" : "fenced",
                            CHANGE__GOAL__FENCED);
}

static int remove_node(struct api_call *call, struct error *err)
{
    struct node *node = call_find_object(call, err);
    if (!node)
        return -1;
    if (node_remove(call_begin_input(call), node, err) == 0)
        return change_track_one(call, call->request->name, "removed", CHANGE__GOAL__RECORDED);
    if (err->code == ERROR_UNAVAILABLE && call_can_wait(call))
        return call_sleep(call, remove_node, 0);
    return -1;
}

int serve_node_remove(struct api_call *call, struct error *err)
{
    call_watch_object(call);
    return remove_node(call, err);
}
