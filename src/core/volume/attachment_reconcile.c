/* Applies fences, reboots, timeouts and health reports to an attachment. */
#include "core/object/object.h"
#include "core/policy/policy.h"
#include "core/runtime/runtime.h"
#include "core/volume/volume.h"
#include "model/grpc_code.h"

/* The mount is proven gone, and with it any call that the agent was running. */
static void invalidate_mount(struct core *core, struct attachment *attachment, StepState state)
{
    Attachment *record = attachment->record;
    if (step_is_run_by_agent(attachment->attempt.step))
        call_abandon(core, &attachment->attempt);
    if (step_is_run_by_agent(record->pending_step))
        record->pending_step = STEP__NO_STEP;
    record->mounted = state;
    record->has_lost_call &= state == STEP_STATE__STALE; /* its cleanup may be from this boot */
    if (state == STEP_STATE__ABSENT)
        field_set(&record->pre_restore_id, nullptr); /* a node that reconnects reports it again */
    record->repair = REPAIR__NO_REPAIR;
    /* A cloud may detach a stopped host's disks, or change their device names. */
    if (record->attached == STEP_STATE__PRESENT)
        record->attached = STEP_STATE__UNCERTAIN;
    message_free(TAKE(attachment->health));
    volume_mark_changed(core, attachment->volume);
}

/* A cloned host also has a new boot id, but its driver reports a different node id. */
static bool has_rebooted(const struct attachment *attachment)
{
    const Plugin *plugin = node_find_plugin(attachment->node, attachment_get_plugin_id(attachment));
    return !string_equal(attachment->record->boot_id, attachment->node->record->host->boot_id) &&
           plugin && plugin->ready && string_equal(plugin->node_id, attachment->record->node_id);
}

static bool has_waiters(const struct attachment *attachment)
{
    vector_each (struct claim, claim, &attachment->volume->claims)
        if (claim->node != attachment->node)
            return true;
    return attachment->volume->record->state == VOLUME__STATE__DELETING;
}

/* Whether the unmount of a mount from an earlier boot can be skipped: it has failed or cannot
 * start, and it blocks a claim on another node or a delete. */
static bool can_skip_stale_unmount(const struct core *core, const struct attachment *attachment)
{
    return attachment->record->mounted == STEP_STATE__STALE && !attachment->holder_count &&
           !attachment->record->pending_step &&
           core->now_ms >= attachment_get_lost_call_deadline_ms(core, attachment) &&
           has_waiters(attachment) &&
           (attachment->attempt.failure_count ||
            !attachment_can_start_step(core, attachment, STEP__UNMOUNT, nullptr));
}

static void expire_agent_call(struct core *core, struct attachment *attachment)
{
    struct driver_call *call = attachment->attempt.call;
    if (!call || call->type->executor != EXECUTOR_AGENT)
        return;
    if (core->now_ms < call->deadline_ms) {
        object_arm_timer(core, call->owner, call->deadline_ms);
        return;
    }
    OperationResult result = OPERATION_RESULT__INIT;
    result.code = GRPC_DEADLINE_EXCEEDED;
    result.message = "the node's agent did not respond before the timeout";
    call_finish(core, call, &result);
}

/* A node may report a mount before its driver has reported the node id. */
static void fill_node_id(struct core *core, struct attachment *attachment)
{
    const Plugin *plugin = node_find_plugin(attachment->node, attachment_get_plugin_id(attachment));
    if (!string_is_empty(attachment->record->node_id) || !plugin ||
        string_is_empty(plugin->node_id))
        return;
    field_set(&attachment->record->node_id, plugin->node_id);
    object_mark_dirty(core, &attachment->volume->object);
}

/* After a rollback the disk counts as attached, until its driver reports no attach capability. */
static void clear_impossible_attach(struct core *core, struct attachment *attachment)
{
    const char *plugin = attachment_get_plugin_id(attachment);
    Attachment *record = attachment->record;
    if (record->attached != STEP_STATE__UNCERTAIN || record->pending_step ||
        record->detach_deferred)
        return;
    const Features *features = controller_get_features(core, plugin);
    if (!features || features->attach || controller_is_missing(core, plugin) ||
        !string_equal(string_or_default(plugin_get_driver(core, plugin), ""),
                      attachment->volume->record->driver))
        return;
    record->attached = STEP_STATE__ABSENT;
    object_mark_dirty(core, &attachment->volume->object);
}

void attachment_reconcile(struct core *core, struct attachment *attachment)
{
    Attachment *record = attachment->record;
    fill_node_id(core, attachment);
    clear_impossible_attach(core, attachment);
    if (attachment->volume->record->state == VOLUME__STATE__FAILED)
        record->attached = STEP_STATE__ABSENT; /* there is no disk to name in a detach */
    if (record->generation < attachment->node->record->generation) {
        record->generation = attachment->node->record->generation;
        invalidate_mount(core, attachment, STEP_STATE__ABSENT);
    } else if (attachment_is_possibly_mounted(attachment) && has_rebooted(attachment)) {
        invalidate_mount(core, attachment, STEP_STATE__STALE);
    }
    if (can_skip_stale_unmount(core, attachment))
        invalidate_mount(core, attachment, STEP_STATE__ABSENT);
    expire_agent_call(core, attachment);
    uint64_t deadline_ms = attachment_get_lost_call_deadline_ms(core, attachment);
    if (core->now_ms < deadline_ms)
        object_arm_timer(core, &attachment->volume->object, deadline_ms);
}

void attachment_handle_health(struct core *core, struct attachment *attachment,
                              const Health *report)
{
    struct volume *volume = attachment->volume;
    if (!attachment_is_ready(attachment))
        return;
    /* The agent stores no secrets, so it cannot redact one that the driver quotes. */
    cleanup_message Health *health = message_copy(report);
    field_take(&health->condition,
               secrets_mask(core, volume, report->condition, !report->by_agent));
    const char *before = attachment->health ? attachment->health->condition : "";
    if (!string_is_empty(health->condition) && !string_equal(health->condition, before))
        emit_warning_event(core, &volume->object, attachment->node, "unhealthy: %s",
                           health->condition);
    if (!message_equal(attachment->health, health)) {
        field_set_message(&attachment->health, health);
        object_mark_status_changed(core, &volume->object);
    }
    if (health->repair)
        attachment_start_repair(core, attachment, health->repair);
    else if (attachment->record->expanded_bytes >= volume->record->node_expand_bytes)
        volume_expand_by_usage(core, volume, health);
}
