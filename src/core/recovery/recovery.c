/* The start and end of a recovery. */
#include "core/recovery/recovery.h"
#include "core/object/object.h"
#include "core/policy/policy.h"
#include "core/request.h"
#include "core/runtime/runtime.h"

static void reset_volume_intents(struct core *core, struct volume *volume)
{
    Volume *record = volume->record;
    record->unverified_after_restore = true;
    volume_mark_changed(core, volume);
    repeated_each (Attachment, attachment, record, attachments) {
        attachment->pending_step = STEP__NO_STEP;
        attachment->repair = REPAIR__NO_REPAIR;
        if (attachment->attached == STEP_STATE__ABSENT ||
            attachment->mounted != STEP_STATE__PRESENT)
            attachment->attached = STEP_STATE__UNCERTAIN;
        volume_mark_changed(core, volume);
    }
    if (record->state != VOLUME__STATE__DELETING)
        return;
    if (string_is_empty(record->handle)) {
        record->in_doubt |= record->pending_step == STEP__CREATE;
        volume_mark_failed(core, volume,
                           "the store was rolled back to a time when it was being deleted");
    } else {
        record->in_doubt = false;
        volume_mark_ready(core, volume);
    }
    record->pending_step = STEP__NO_STEP;
}

static void reset_snapshot_intents(struct core *core, struct snapshot *snapshot)
{
    Snapshot *record = snapshot->record;
    /* It is ready or deleted by now, and in the latter case a poll would create a new snapshot. */
    if (record->state == SNAPSHOT__STATE__PENDING) {
        record->state = SNAPSHOT__STATE__READY;
        record->pending_step = STEP__NO_STEP;
        object_mark_dirty(core, &snapshot->object);
    }
    /* It may have been created and deleted since. A retry would then capture a different
     * instant. */
    if (record->state == SNAPSHOT__STATE__CREATING) {
        record->state = SNAPSHOT__STATE__FAILED;
        record->in_doubt = true;
        record->pending_step = STEP__NO_STEP;
        field_set(&record->error, "the store was rolled back to a time when it was being taken");
        object_mark_dirty(core, &snapshot->object);
    }
    if (record->state != SNAPSHOT__STATE__DELETING)
        return;
    bool has_handle = !string_is_empty(record->members[0]->handle);
    record->state = has_handle ? SNAPSHOT__STATE__READY : SNAPSHOT__STATE__FAILED;
    record->pending_step = STEP__NO_STEP;
    field_set(&record->error, "the store was rolled back to a time when it was being deleted");
    object_mark_dirty(core, &snapshot->object);
}

static void begin_recovery(struct core *core)
{
    message_free(core->recovery.record);
    core->recovery.record = MESSAGE_NEW(recovery);
    core->recovery.record->started_ms = core->wall_ms;
    object_mark_dirty(core, &core->recovery.object);
    map_each (struct node, node, &core->nodes) {
        node->record->fence_requested = false;
        core->unreported_node_count += !node->record->unreported;
        node->record->unreported = true;
        node_mark_changed(core, node);
        transaction_split_if_full(core);
    }
    map_each (struct volume, volume, &core->volumes) {
        reset_volume_intents(core, volume);
        transaction_split_if_full(core);
    }
    map_each (struct snapshot, snapshot, &core->snapshots) {
        reset_snapshot_intents(core, snapshot);
        transaction_split_if_full(core);
    }
}

void recovery_start_term(struct core *core, bool is_rolled_back)
{
    if (is_rolled_back)
        begin_recovery(core);
    if (core->recovery.record)
        verification_start_delay(core);
    if (core_is_recovering(core))
        emit_warning_event(core, &core->recovery.object, nullptr,
                           "volumes and nodes may be missing since " RECOVERY_ADVICE);
    core->is_store_unconfirmed = !is_rolled_back && core->config.has_earlier_terms;
}

static void enqueue_unfinished_objects(struct core *core)
{
    list_each (struct volume, volume, &core->pending_volumes, pending_link)
        object_enqueue(core, &volume->object);
    map_each (struct snapshot, snapshot, &core->snapshots)
        if (snapshot->record->state != SNAPSHOT__STATE__READY)
            object_enqueue(core, &snapshot->object);
}

void recovery_confirm_store(struct core *core)
{
    if (!core->is_store_unconfirmed)
        return;
    core->is_store_unconfirmed = false;
    enqueue_unfinished_objects(core);
}

/* The record outlives the recovery until lost calls have timed out, so that a new leader waits for
 * them too. */
static void erase_finished_record(struct core *core)
{
    if (!core->recovery.record || core_is_recovering(core) || core->verification_start_ms)
        return;
    object_erase(core, &core->recovery.object);
    message_free(TAKE(core->recovery.record));
}

int recovery_finish(struct core *core, struct error *err)
{
    if (!core_is_recovering(core))
        return 0;
    map_each (const struct node, node, &core->nodes)
        if (node->record->unreported)
            return error_set(err, ERROR_CONFLICT,
                             "node %s has not reported what it holds. Start its agent, or, if it "
                             "is off, run: berth node fence %s --is-off",
                             node_get_name(node), node_get_name(node));
    emit_info_event(core, &core->recovery.object, nullptr, "finished");
    core->recovery.record->is_finished = true;
    object_mark_dirty(core, &core->recovery.object);
    erase_finished_record(core);
    map_each (struct volume, volume, &core->volumes)
        object_enqueue(core, &volume->object);
    map_each (struct claim, claim, &core->claims)
        object_enqueue(core, &claim->object);
    map_each (const struct node, node, &core->nodes)
        node_request_resync(
            core, node); /* the node requests the mounts that wait for an unknown name again */
    jobs_retry_placement(core);
    return 0;
}

void recovery_check_deadlines(struct core *core)
{
    if (core->now_ms >= core->listening_since_ms + FIND_LEADER_MS)
        recovery_confirm_store(core); /* a running agent would have connected by now */
    else if (core->is_store_unconfirmed)
        object_arm_timer(core, &core->failure_detector, core->listening_since_ms + FIND_LEADER_MS);
    if (!core->verification_start_ms)
        return;
    if (core->now_ms < core->verification_start_ms) {
        object_arm_timer(core, &core->failure_detector, core->verification_start_ms);
        return;
    }
    core->verification_start_ms = 0;
    erase_finished_record(core);
    /* Earlier listings skipped the volumes that had steps in progress after the nodes' reports. */
    map_each (struct volume, volume, &core->volumes)
        if (volume->record->unverified_after_restore)
            verification_require_listings(core, volume);
}
