/* The node service's calls. */
#include "mock_driver.h"

#include "model/pairs.h"

static char *find_target(const struct mock_attachment *attachment, const char *path)
{
    vector_each (char, target, &attachment->targets)
        if (string_equal(target, path))
            return target;
    return nullptr;
}

static bool is_staged_at(const struct mock_attachment *attachment, const char *path)
{
    return string_equal(attachment->staging ?: "", path);
}

static enum grpc_code check_attached(struct mock_call *call,
                                     const struct mock_attachment *attachment, size_t count,
                                     Pair *const *context)
{
    if (!call->driver->has[ATTACH] || !call->driver->has[CONTROLLER])
        return count ? mock_report_violation(call, GRPC_INVALID_ARGUMENT, "wrong-publish-context")
                     : GRPC_OK;
    bool current = string_equal(pairs_get(count, context, "device") ?: "", attachment->device);
    if (attachment->changed_externally && (!attachment->attached || !current))
        return mock_fail_call(call, GRPC_INTERNAL, "the device is not there");
    if (!attachment->attached)
        return mock_report_violation(call, GRPC_FAILED_PRECONDITION, "mount-before-attach");
    return current ? GRPC_OK
                   : mock_report_violation(call, GRPC_INVALID_ARGUMENT, "wrong-publish-context");
}

/* Without an attach step, only this check detects two writers. */
static enum grpc_code check_mount(struct mock_call *call, const char *path,
                                  const Csi__VolumeCapability *capability)
{
    if (map_get(&call->node->paths, path))
        return mock_report_violation(call, GRPC_ALREADY_EXISTS, "path-collision");
    if (call->driver->has[TOPOLOGY] && !string_equal(call->node->zone, call->volume->zone))
        return mock_report_violation(call, GRPC_FAILED_PRECONDITION, "wrong-topology");
    vector_each (const struct mock_attachment, other, &call->volume->attachments)
        if (other->node != call->node && mock_is_mounted(other) && !mock_is_multi_node(capability))
            return mock_report_violation(call, GRPC_FAILED_PRECONDITION, "mounted-on-two-nodes");
    return GRPC_OK;
}

enum grpc_code handle_stage(struct mock_call *call)
{
    const Csi__NodeStageVolumeRequest *request = call->request;
    struct mock_attachment *attachment = mock_ensure_attachment(call->volume, call->node);
    const char *path = request->staging_target_path;
    if (!*path)
        return mock_report_violation(call, GRPC_INVALID_ARGUMENT, "missing-field");
    enum grpc_code code = check_attached(call, attachment, REPEATED(request, publish_context));
    if (code != GRPC_OK || is_staged_at(attachment, path))
        return code;
    if (attachment->staging)
        return mock_report_violation(call, GRPC_ALREADY_EXISTS, "staged-twice");
    code = check_mount(call, path, request->volume_capability)
               ?: mock_stage_path(call, path, request->volume_capability->block);
    if (code != GRPC_OK)
        return code;
    attachment->staging = xstrdup(path);
    map_put(&call->node->paths, path, call->volume);
    return GRPC_OK;
}

enum grpc_code handle_unstage(struct mock_call *call)
{
    const Csi__NodeUnstageVolumeRequest *request = call->request;
    struct mock_attachment *attachment = mock_ensure_attachment(call->volume, call->node);
    if (!*request->staging_target_path)
        return mock_report_violation(call, GRPC_INVALID_ARGUMENT, "missing-field");
    if (!is_staged_at(attachment, request->staging_target_path))
        return GRPC_OK; /* CSI requires OK; the detach detects a missed mount */
    if (attachment->targets.count)
        return mock_report_violation(call, GRPC_FAILED_PRECONDITION, "unstage-while-published");
    enum grpc_code code = mock_unmount_path(call, attachment->staging, false);
    if (code == GRPC_OK)
        mock_clear_mounts(attachment);
    return code;
}

enum grpc_code handle_publish(struct mock_call *call)
{
    const Csi__NodePublishVolumeRequest *request = call->request;
    const Csi__VolumeCapability *capability = request->volume_capability;
    struct mock_attachment *attachment = mock_ensure_attachment(call->volume, call->node);
    const char *path = request->target_path;
    enum grpc_code code = check_attached(call, attachment, REPEATED(request, publish_context));
    if (code != GRPC_OK)
        return code;
    if (call->driver->has[STAGE] && !attachment->staging)
        return mock_report_violation(call, GRPC_FAILED_PRECONDITION, "publish-before-stage");
    if (!is_staged_at(attachment, request->staging_target_path))
        return mock_report_violation(call, GRPC_FAILED_PRECONDITION, "wrong-staging-path");
    if (find_target(attachment, path))
        return GRPC_OK;
    if (attachment->targets.count && !mock_is_multi_node(capability) &&
        capability->access_mode->mode != ACCESS_MODE__SINGLE_NODE_MULTI_WRITER)
        return mock_report_violation(call, GRPC_FAILED_PRECONDITION, "published-twice");
    code = check_mount(call, path, capability)
               ?: mock_publish_path(call, path, capability->block, request->readonly);
    if (code != GRPC_OK)
        return code;
    vector_append(&attachment->targets, xstrdup(path));
    map_put(&call->node->paths, path, call->volume);
    return GRPC_OK;
}

enum grpc_code handle_unpublish(struct mock_call *call)
{
    const Csi__NodeUnpublishVolumeRequest *request = call->request;
    struct mock_attachment *attachment = mock_ensure_attachment(call->volume, call->node);
    char *target = find_target(attachment, request->target_path);
    if (!target && map_get(&call->node->paths, request->target_path))
        return mock_report_violation(call, GRPC_INVALID_ARGUMENT, "path-collision");
    enum grpc_code code = mock_unmount_path(call, request->target_path, true);
    if (code != GRPC_OK || !target)
        return code;
    map_remove(&call->node->paths, target);
    vector_remove(&attachment->targets, target);
    free(target);
    return GRPC_OK;
}

static bool is_mounted_at(const struct mock_attachment *attachment, const char *path)
{
    return find_target(attachment, path) || is_staged_at(attachment, path);
}

/* A stats call may race with a teardown, so a wrong path is not a violation. */
enum grpc_code handle_node_stats(struct mock_call *call)
{
    const Csi__NodeGetVolumeStatsRequest *request = call->request;
    Csi__NodeGetVolumeStatsResponse *reply = call->reply;
    const struct mock_volume *volume = call->volume;
    if (!is_mounted_at(mock_ensure_attachment(call->volume, call->node), request->volume_path))
        return mock_fail_call(call, GRPC_NOT_FOUND, "it is not mounted at %s",
                              request->volume_path);
    Csi__VolumeUsage *usage = repeated_add(reply, usage, MESSAGE_NEW(csi__volume_usage));
    usage->unit = CSI__VOLUME_USAGE__UNIT__BYTES;
    usage->total = volume->file_system_bytes;
    usage->used = volume->used_bytes;
    usage->available = usage->total - usage->used;
    reply->volume_condition = mock_get_volume_condition(call->driver, volume);
    return GRPC_OK;
}

enum grpc_code handle_node_expand(struct mock_call *call)
{
    const Csi__NodeExpandVolumeRequest *request = call->request;
    Csi__NodeExpandVolumeResponse *reply = call->reply;
    struct mock_volume *volume = call->volume;
    const struct mock_attachment *attachment = mock_ensure_attachment(volume, call->node);
    if (!mock_is_mounted(attachment))
        return mock_report_violation(call, GRPC_FAILED_PRECONDITION, "not-mounted");
    if (!is_mounted_at(attachment, request->volume_path))
        return mock_report_violation(call, GRPC_NOT_FOUND, "wrong-volume-path");
    if (!is_staged_at(attachment, request->staging_target_path))
        return mock_report_violation(call, GRPC_NOT_FOUND, "wrong-staging-path");
    int64_t bytes = request->capacity_range ? request->capacity_range->required_bytes : 0;
    if (bytes > volume->record->capacity_bytes) {
        if (call->driver->has[CONTROLLER] && call->driver->has[EXPAND])
            return mock_report_violation(call, GRPC_OUT_OF_RANGE, "node-expand-before-controller");
        volume->record->capacity_bytes = bytes;
    }
    reply->capacity_bytes = volume->file_system_bytes = volume->record->capacity_bytes;
    return GRPC_OK;
}
