/* Creating a snapshot occupies the call slot of each of its volumes; polling and deleting it do
 * not. Its driver-side name derives from its id, so retries are idempotent. */
#include "core/object/object.h"
#include "core/policy/policy.h"
#include "core/runtime/runtime.h"
#include "core/volume/volume.h"
#include "model/grpc_code.h"

static constexpr uint64_t POLL_FIRST_MS = 200;
static constexpr uint64_t POLL_CAP_MS = 15000;

bool snapshot_can_start_step(const struct core *core, const void *target, Step, char **ret_reason)
{
    const struct snapshot *snapshot = target;
    if (!controller_is_running_driver(core, snapshot->record->plugin, snapshot->record->driver,
                                      "snapshot", ret_reason))
        return false;
    if (snapshot->source_reference_count)
        return FAIL_WITH_REASON(
            ret_reason, "it is deleted when the volumes being restored from it are created");
    repeated_each (SnapshotMember, member, snapshot->record, members) {
        const struct volume *volume = map_get(&core->volumes, member->volume_id);
        if (volume && snapshot_needs_call_slots(snapshot) && volume_is_busy(volume) &&
            volume->snapshot_in_progress != snapshot)
            return FAIL_WITH_REASON(ret_reason, "waiting for the call that %s has in flight",
                                    member->volume);
    }
    return true;
}

static void set_call_slots_held(struct core *core, struct snapshot *snapshot, bool hold)
{
    repeated_each (SnapshotMember, member, snapshot->record, members) {
        struct volume *volume = map_get(&core->volumes, member->volume_id);
        if (!volume)
            continue;
        if (hold) {
            volume->snapshot_in_progress = snapshot;
            member->used_as = volume->record->used_as;
            continue;
        }
        if (volume->snapshot_in_progress == snapshot)
            volume->snapshot_in_progress = nullptr;
        object_mark_status_changed(core, &volume->object);
        volume_notify_call_ended(core, volume);
    }
}

static const Disk *find_member_result(const Snapshot *record, const SnapshotMember *member,
                                      const OperationResult *result)
{
    repeated_each (Disk, disk, result, disks)
        if (record->n_members == 1 || string_equal(disk->source, member->volume_handle))
            return disk;
    return nullptr;
}

static void record_snapshot_error(Snapshot *record, const char *error)
{
    field_set(&record->error, error);
    if (record->state != SNAPSHOT__STATE__DELETING ||
        (record->in_doubt && !snapshot_has_driver_handle(record)))
        record->state = SNAPSHOT__STATE__FAILED;
}

static void apply_create_result(struct core *core, struct snapshot *snapshot,
                                const OperationResult *result)
{
    Snapshot *record = snapshot->record;
    repeated_each (SnapshotMember, member, record, members) {
        if (!find_member_result(record, member, result)) {
            record->in_doubt = true;
            record_snapshot_error(record, "the driver's response lacks one of the volumes");
            return;
        }
    }
    bool ready = true;
    repeated_each (SnapshotMember, member, record, members) {
        const Disk *disk = find_member_result(record, member, result);
        field_set(&member->handle, disk->handle);
        member->size_bytes = disk->bytes ? disk->bytes : member->size_bytes;
        ready = ready && disk->ready;
    }
    field_set(&record->group_handle, result->group_handle);
    record->in_doubt = false;
    if (record->state == SNAPSHOT__STATE__DELETING)
        return;
    record->state = ready ? SNAPSHOT__STATE__READY : SNAPSHOT__STATE__PENDING;
    jobs_retry_after_release(core);
    snapshot->attempt.retry_ms =
        core->now_ms + random_get_backoff_ms(&core->config.random, ++snapshot->poll_count,
                                             POLL_FIRST_MS, POLL_CAP_MS);
}

/* Returns false if the call may still be running. */
static bool close_pending_step(struct core *core, struct snapshot *snapshot,
                               const OperationResult *result)
{
    if (result_is_indeterminate(&snapshot->attempt, result))
        return false;
    snapshot->record->pending_step = STEP__NO_STEP;
    snapshot->record->in_doubt |= !result_had_no_effect(&snapshot->attempt, result);
    object_mark_dirty(core, &snapshot->object);
    return true;
}

void on_snapshot_create_done(struct core *core, const struct driver_call *call,
                             const OperationResult *result)
{
    struct snapshot *snapshot = (struct snapshot *)call->owner;
    Snapshot *record = snapshot->record;
    set_call_slots_held(core, snapshot, false);
    if (!close_pending_step(core, snapshot, result))
        return;
    if (result->status == OPERATION_RESULT__STATUS__OK)
        apply_create_result(core, snapshot, result);
    else if (call->attempt->is_final)
        record_snapshot_error(record, call->attempt->error);
}

void on_snapshot_delete_done(struct core *core, const struct driver_call *call,
                             const OperationResult *result)
{
    struct snapshot *snapshot = (struct snapshot *)call->owner;
    if (result->status == OPERATION_RESULT__STATUS__OK || result->code == GRPC_NOT_FOUND) {
        snapshot_remove(core, snapshot);
    } else if (close_pending_step(core, snapshot, result) &&
               result->status == OPERATION_RESULT__STATUS__REFUSED && !snapshot->record->in_doubt) {
        /* A retry would delete it later, when the user does not expect it. */
        snapshot->record->state = SNAPSHOT__STATE__READY;
        field_take(&snapshot->record->error,
                   xasprintf("it was not deleted: %s", call->attempt->error));
        jobs_retry_after_release(core);
    }
}

/* The source volume, if it still exists, has the newest secrets. */
static Sensitive resolve_snapshot_secrets(const struct core *core, const Snapshot *record)
{
    const SnapshotMember *member = record->members[0];
    const struct volume *volume = map_get(&core->volumes, member->volume_id);
    if (record->sensitive)
        return *record->sensitive;
    return volume ? secrets_resolve(core, volume->record->spec, volume->record->secrets_class)
                  : secrets_resolve(core, member->spec, member->secrets_class);
}

void snapshot_build_operation(struct core *core, struct operation_builder *builder)
{
    struct snapshot *snapshot = builder->target;
    Step step = builder->step;
    Snapshot *record = snapshot->record;
    bool is_create = step_is_snapshot_create(step);
    snapshot->attempt.is_repeat = record->pending_step == step;
    if (snapshot_needs_call_slots(snapshot))
        set_call_slots_held(core, snapshot, true);
    record->pending_step = step;
    object_mark_dirty(core, &snapshot->object);

    repeated_each (SnapshotMember, member, record, members)
        vector_append(&builder->handles, is_create ? member->volume_handle : member->handle);
    builder->name = xasprintf("berth-%s", record->id);
    builder->sensitive = resolve_snapshot_secrets(core, record);
    builder->call.owner = &snapshot->object;
    builder->call.attempt = &snapshot->attempt;

    Operation *operation = &builder->operation;
    *operation = (Operation)OPERATION__INIT;
    operation->step = step;
    operation->plugin = record->plugin;
    operation->name = builder->name;
    operation->handle = record->n_members > 1 ? record->group_handle : builder->handles.items[0];
    operation->n_members = builder->handles.count;
    operation->members = (char **)builder->handles.items;
    operation->sensitive = &builder->sensitive;
    repeated_borrow(operation, parameters, record, parameters);
}

void snapshot_reconcile(struct core *core, void *object)
{
    struct snapshot *snapshot = object;
    Step step = snapshot_get_next_step(snapshot);
    if (snapshot->attempt.call)
        return;
    if (!step && snapshot->record->state == SNAPSHOT__STATE__DELETING)
        snapshot_remove(core, snapshot);
    else if (step && attempt_is_due(core, &snapshot->object, &snapshot->attempt, step) &&
             operation_can_start(core, snapshot, step, nullptr))
        operation_start(core, snapshot, step);
}
