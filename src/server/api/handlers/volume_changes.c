/* Routes that change a volume, snapshot or class, and their completion conditions. */
#include "base/clock.h"
#include "base/string_util.h"
#include "core/query.h"
#include "core/request.h"
#include "model/pairs.h"
#include "server/api/change.h"
#include "server/api/routes.h"
#include "server/api/views.h"

#include <sys/param.h>

static bool is_being_resized(const struct volume *volume)
{
    const Volume *record = volume->record;
    repeated_each (const Attachment, attachment, record, attachments)
        if (attachment->mounted == STEP_STATE__PRESENT &&
            attachment->expanded_bytes < record->node_expand_bytes)
            return true;
    return record->expand_bytes != 0;
}

static bool is_being_modified(const Volume *record)
{
    return !pairs_equal(REPEATED(record->spec, mutable_parameters),
                        REPEATED(record, mutable_parameters));
}

static void update_volume_change(const struct api_call *call, const struct volume *volume,
                                 bool is_complete, Change *change)
{
    char *waiting = is_complete ? nullptr : volume_get_wait_reason(call->core, volume);
    change_set_wait_reason(change,
                           is_complete || waiting ? waiting : xstrdup("waiting for the driver"));
}

void volume_evaluate_change(const struct api_call *call, const void *object, Change *change)
{
    const struct volume *volume = object;
    const Volume *record = volume->record;
    bool deleting = record->state == VOLUME__STATE__DELETING;
    /* A request that changed nothing is not the cause of an existing error. */
    bool has_failed = *record->error && !string_equal(change->action, "unchanged");
    if (change->goal == CHANGE__GOAL__GONE) {
        if (!deleting && has_failed)
            return change_fail(change, ERROR_CONFLICT, record->error);
        return update_volume_change(call, volume, !deleting,
                                    change); /* a new volume has reused the name */
    }
    if (deleting)
        return change_fail(change, ERROR_CONFLICT, "the volume is being deleted");
    if (string_equal(change->action, "renamed"))
        return change_set_wait_reason(change, disk_metadata_is_updating(call->core, volume)
                                                  ? xstrdup("storing the new name in the pool")
                                                  : nullptr);
    if (change->goal == CHANGE__GOAL__DRAINED)
        return update_volume_change(call, volume, !record->n_attachments || !record->draining,
                                    change);
    if (change->goal != CHANGE__GOAL__READY)
        return change_set_wait_reason(change, volume_get_wait_reason(call->core, volume));
    if (record->state == VOLUME__STATE__FAILED || has_failed)
        return change_fail(change, ERROR_CONFLICT, record->error);
    bool ready = record->state == VOLUME__STATE__READY && !is_being_resized(volume) &&
                 (*record->error || !is_being_modified(record));
    update_volume_change(call, volume, ready, change);
}

void snapshot_evaluate_change(const struct api_call *call, const void *object, Change *change)
{
    const struct snapshot *snapshot = object;
    const Snapshot *record = snapshot->record;
    bool deleting = record->state == SNAPSHOT__STATE__DELETING;
    if (!deleting && *record->error)
        change_fail(change, ERROR_CONFLICT, record->error);
    else if (change->goal == CHANGE__GOAL__GONE && !deleting)
        change_set_wait_reason(change, nullptr);
    else if (change->goal != CHANGE__GOAL__GONE && deleting)
        change_fail(change, ERROR_CONFLICT, "the snapshot is being deleted");
    else
        change_set_wait_reason(change, snapshot_get_wait_reason(call->core, snapshot));
}

int serve_volume_delete(struct api_call *call, struct error *err)
{
    struct volume *volume = call_find_object(call, err);
    if (!volume)
        return -1;
    const char *handle = string_or_default(http_query_get(call->request, "handle"), nullptr);
    /* An agent may delete only a volume that was created for deletion by `docker volume rm`. */
    if ((handle || !volume->record->spec->delete_with_engine) &&
        caller_require_role(&call->caller, TOKEN__ROLE__WRITE, "deleting a volume", err) < 0)
        return -1;
    if (volume_delete(call_begin_input(call), volume, handle, err) < 0)
        return -1;
    return change_track_one(call, call->request->name, "deleted", CHANGE__GOAL__GONE);
}

static bool has_waited(const struct api_call *call)
{
    return call->idle_watches.count || call->triggered_watches.count;
}

/* Retries `step` when the object changes, if it failed because an operation is in progress. */
static int retry_on_change(struct api_call *call, api_step_fn *step, const struct error *err)
{
    if (err->code != ERROR_UNAVAILABLE || !call_can_wait(call))
        return -1;
    if (!has_waited(call))
        call_watch_object(call);
    return call_sleep(call, step, 0);
}

int serve_volume_deregister(struct api_call *call, struct error *err)
{
    struct volume *volume = call_find_object(call, err);
    if (!volume)
        return -1;
    if (volume_deregister(call_begin_input(call), volume, err) == 0)
        return change_track_one(call, call->request->name, "deregistered", CHANGE__GOAL__RECORDED);
    /* Removing the name from the pool is part of the request, so it needs no `wait` parameter. */
    constexpr uint64_t NAME_RELEASE_WAIT_MS = 5000;
    if (!has_waited(call) && disk_metadata_is_updating(call->core, volume))
        call->deadline_ms = MAX(call->deadline_ms, clock_get_uptime_ms() + NAME_RELEASE_WAIT_MS);
    return retry_on_change(call, serve_volume_deregister, err);
}

int serve_volume_expand(struct api_call *call, struct error *err)
{
    const ExpandRequest *request = call->body;
    struct volume *volume = call_find_object(call, err);
    if (!volume)
        return -1;
    if (request->bytes <= 0)
        return error_set(err, ERROR_INVALID,
                         "bytes must be positive: it is the volume's new size in bytes");
    if (volume_expand(call_begin_input(call), volume, request->bytes, err) < 0)
        return -1;
    return change_track_one(call, call->request->name, "expanded", CHANGE__GOAL__READY);
}

int serve_volume_modify(struct api_call *call, struct error *err)
{
    const ModifyRequest *request = call->body;
    struct volume *volume = call_find_object(call, err);
    if (!volume ||
        caller_check_driver_input(&call->caller, request->n_parameters, nullptr, err) < 0 ||
        volume_modify(call_begin_input(call), volume, REPEATED(request, parameters), err) < 0)
        return -1;
    return change_track_one(call, call->request->name, "modified", CHANGE__GOAL__READY);
}

int serve_volume_rename(struct api_call *call, struct error *err)
{
    const RenameRequest *request = call->body;
    struct volume *volume = call_find_object(call, err);
    if (!volume || volume_rename(call_begin_input(call), volume, request->name, err) < 0)
        return -1;
    return change_track_one(call, request->name, "renamed",
                            disk_metadata_is_updating(call->core, volume) ? CHANGE__GOAL__SETTLED
                                                                          : CHANGE__GOAL__RECORDED);
}

static int set_protection(struct api_call *call, bool is_protected, struct error *err)
{
    struct volume *volume = call_find_object(call, err);
    if (!volume)
        return -1;
    volume_set_protection(call_begin_input(call), volume, is_protected);
    return change_track_one(call, call->request->name, is_protected ? "protected" : "unprotected",
                            CHANGE__GOAL__RECORDED);
}

int serve_volume_protect(struct api_call *call, struct error *err)
{
    return set_protection(call, true, err);
}

int serve_volume_unprotect(struct api_call *call, struct error *err)
{
    return set_protection(call, false, err);
}

static int set_service(struct api_call *call, enum volume_service service, const char *action,
                       struct error *err)
{
    struct volume *volume = call_find_object(call, err);
    if (!volume)
        return -1;
    volume_set_service(call_begin_input(call), volume, service);
    return change_track_one(call, call->request->name, action,
                            service == VOLUME_DRAIN ? CHANGE__GOAL__DRAINED
                                                    : CHANGE__GOAL__RECORDED);
}

int serve_volume_pause(struct api_call *call, struct error *err)
{
    return set_service(call, VOLUME_PAUSE, "paused", err);
}

int serve_volume_drain(struct api_call *call, struct error *err)
{
    return set_service(call, VOLUME_DRAIN, "drained", err);
}

int serve_volume_resume(struct api_call *call, struct error *err)
{
    return set_service(call, VOLUME_RESUME, "resumed", err);
}

int serve_volume_release(struct api_call *call, struct error *err)
{
    const ReleaseRequest *request = call->body;
    struct volume *volume = call_find_object(call, err);
    if (!volume)
        return -1;
    struct node *node = node_find(call->core, request->node);
    if (!node && (*request->node || request->detached)) {
        resource_set_not_found(&resource_types[RESOURCE_NODE], "", request->node, err);
        return -1;
    }
    /* The detach retry that this call waited for may have succeeded. */
    bool is_already_detached = has_waited(call) && node && !attachment_find(volume, node);
    if (!is_already_detached &&
        volume_release(call_begin_input(call), volume, node, request->detached, err) < 0)
        return retry_on_change(call, serve_volume_release, err);
    return change_track_one(call, call->request->name, "released",
                            node ? CHANGE__GOAL__SETTLED : CHANGE__GOAL__RECORDED);
}

int serve_snapshot_create(struct api_call *call, struct error *err)
{
    const SnapshotRequest *request = call->body;
    if (caller_check_driver_input(&call->caller, request->n_parameters, request->sensitive, err) <
        0)
        return -1;
    cleanup_message Snapshot *snapshot = MESSAGE_NEW(snapshot);
    field_set(&snapshot->namespace_, call->namespace);
    field_set(&snapshot->name, request->name);
    snapshot->sensitive = message_copy(request->sensitive);
    repeated_set(snapshot, parameters, request, parameters);
    repeated_each (const char, volume, request, volumes)
        field_set(&repeated_add(snapshot, members, MESSAGE_NEW(snapshot_member))->volume, volume);
    if (snapshot_create(call_begin_input(call), snapshot, err) < 0)
        return -1;
    return change_track_one(call, request->name, "created", CHANGE__GOAL__SETTLED);
}

int serve_snapshot_delete(struct api_call *call, struct error *err)
{
    struct snapshot *snapshot = call_find_object(call, err);
    if (!snapshot || snapshot_delete(call_begin_input(call), snapshot, err) < 0)
        return -1;
    return change_track_one(call, call->request->name, "deleted", CHANGE__GOAL__GONE);
}

int serve_class_delete(struct api_call *call, struct error *err)
{
    struct class *class = class_find(call->core, call->namespace, call->request->name);
    if (!class) {
        resource_set_not_found(call->route->resource, call->namespace, call->request->name, err);
        return -1;
    }
    if (!*class->record->namespace_) {
        if (caller_require_role(&call->caller, TOKEN__ROLE__ADMIN, "a class for all namespaces",
                                err) < 0)
            return -1;
        call->namespace = "";
    }
    class_delete(call_begin_input(call), class);
    return change_track_one(call, call->request->name, "deleted", CHANGE__GOAL__RECORDED);
}
