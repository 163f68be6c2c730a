/* A volume has one call in flight, except that agents on different nodes may work concurrently. */
#include "core/object/object.h"
#include "core/policy/policy.h"
#include "core/recovery/recovery.h"
#include "core/runtime/runtime.h"
#include "core/volume/volume.h"

static constexpr uint64_t EXTERNAL_HOLD_CHECK_MS = 200;

struct volume *volume_create(struct core *core, Volume *new_record, const char *near)
{
    char id[ID_SIZE];
    random_generate_id(&core->config.random, id);
    field_set(&new_record->id, id);
    field_set(&new_record->create_preferred_node, near);
    new_record->created_ms = core->wall_ms;
    struct volume *volume = volume_add(core, new_record);
    volume_reference_source(core, volume);
    volume_mark_changed(core, volume);
    disk_reconcile(core, volume); /* so that the next request finds an adopted disk in the index */
    if (!string_is_empty(new_record->spec->held_elsewhere))
        audit_schedule_within(core, new_record->spec->plugin, EXTERNAL_HOLD_CHECK_MS);
    return volume;
}

static void start_agent_steps(struct core *core, struct volume *volume, bool only_interrupted)
{
    vector_each (struct attachment, attachment, &volume->attachments) {
        Step step = attachment_get_next_step(core, attachment);
        bool is_interrupted =
            attachment->record->pending_step && !attachment->attempt.failure_count;
        if (step_is_run_by_agent(step) && (is_interrupted || !only_interrupted) &&
            attachment_is_step_due(core, attachment, step))
            operation_start(core, attachment, step);
    }
}

/* Returns whether a controller step is due. If so, no new agent step may start. */
static bool start_controller_step(struct core *core, struct volume *volume)
{
    Step step = disk_get_next_step(core, volume);
    if (step && attempt_is_due(core, &volume->object, &volume->attempt, step) &&
        operation_can_start(core, volume, step, nullptr)) {
        if (!volume_is_busy(volume))
            operation_start(core, volume, step);
        return true;
    }
    vector_each (struct attachment, attachment, &volume->attachments) {
        step = attachment_get_next_step(core, attachment);
        if (!step || step_is_run_by_agent(step) || !attachment_is_step_due(core, attachment, step))
            continue;
        if (!volume_is_busy(volume))
            operation_start(core, attachment, step);
        return true;
    }
    return false;
}

static void start_due_steps(struct core *core, struct volume *volume)
{
    if (volume_get_call_state(volume) == CALLS_EXCLUSIVE)
        return;
    /* An agent may still be running an operation whose connection broke. */
    start_agent_steps(core, volume, true);
    if (!start_controller_step(core, volume))
        start_agent_steps(core, volume, false);
}

static bool has_pending_steps(const struct core *core, const struct volume *volume)
{
    /* Whether an attach is required may be known only once the driver has reported its features. */
    bool is_described = volume_get_features(core, volume);
    vector_each (struct attachment, attachment, &volume->attachments)
        if (attachment_get_next_step(core, attachment) ||
            (!is_described && attachment->record->attached == STEP_STATE__UNCERTAIN))
            return true;
    return disk_get_next_step(core, volume) != STEP__NO_STEP;
}

static void reconcile_attachments(struct core *core, struct volume *volume)
{
    for (size_t i = 0; i < volume->attachments.count;) {
        struct attachment *attachment = volume->attachments.items[i];
        attachment_reconcile(core, attachment);
        if (!attachment_remove_if_unused(core, attachment))
            i++;
    }
}

void volume_reconcile(struct core *core, void *object)
{
    struct volume *volume = object;
    volume_expire_inherited_calls(core, volume);
    reconcile_attachments(core, volume);
    verification_reconcile_volume(core, volume);
    if (!disk_reconcile(core, volume))
        return;
    snapshot_schedule_reconcile(core, volume);
    start_due_steps(core, volume);
    volume_enqueue_waiting_snapshots(core, volume); /* after a call that was abandoned */

    bool has_steps = has_pending_steps(core, volume);
    if (disk_metadata_reconcile(core, volume, !has_steps && !volume_is_busy(volume)) || has_steps)
        list_append(&core->pending_volumes, &volume->pending_link);
    else
        list_remove(&volume->pending_link);
    vector_each (struct claim, claim, &volume->claims)
        object_enqueue(core, &claim->object);
}
