/* A holder's state machine: WAITING, STARTING, RUNNING, STOPPING, ENDED; it is removed once the
 * leader confirms the release. A mount holder that is verified again returns to STARTING, and a
 * repair returns a mount holder or a task to WAITING. */
#include "agent/core/internal.h"

static void reconcile_stopping(struct agent_core *core, struct agent_holder *holder)
{
    if (!holder_is_started(holder))
        return holder_end(core, holder);
    if (holder->stop_retry_ms > core->now_ms)
        return;
    holder->stop_retry_ms = 0;
    holder->has_runner_call = true;
    holder->record->state = HOLDER__STATE__STOPPING;
    outbox_add_action(core, ACTION_STOP, holder->record);
}

/* Returns true if every mount has been verified since `holder` began to wait. Requests a probe of
 * each one that has not. */
static bool check_mounts_verified(struct agent_core *core, struct agent_holder *holder)
{
    bool are_verified = true;
    vector_each (struct agent_mount, mount, &holder->mounts) {
        bool is_usable = mount_is_usable(mount);
        if (is_usable &&
            (mount->record->trusted || mount->verified_step_id > holder->wait_start_id))
            continue;
        are_verified = false;
        if (mount->record && mount->condition) {
            cleanup_free char *reason =
                xasprintf("volume %s cannot be used: %s", mount->record->volume, mount->condition);
            holder_set_wait_reason(core, holder, reason);
        } else if (!is_usable && !core->session_id) {
            holder_set_wait_reason(core, holder, NO_LEADER_REASON);
        }
        if (is_usable) {
            mount->needs_verification = true;
            mount_enqueue(core, mount);
        }
    }
    return are_verified;
}

static void start_holder(struct agent_core *core, struct agent_holder *holder)
{
    Holder *record = holder->record;
    holder_set_sources(holder);
    for (size_t i = 0; i < holder->mounts.count; i++) {
        const MountRecord *mount = ((struct agent_mount *)holder->mounts.items[i])->record;
        record->claim->uses[i]->read_only |=
            !access_mode_is_writable(mount->capability->access_mode);
    }
    record->state = HOLDER__STATE__STARTING;
    record->detached = true;
    field_set(&record->waiting, "");
    holder_set_error(holder, nullptr);
    holder->has_runner_call = true;
    if (!holder->record->ran)
        outbox_save_holder(core, holder);
    outbox_add_action(core, ACTION_START, record);
}

static bool has_conflicting_use(const struct agent_holder *other, const VolumeUse *use)
{
    repeated_each (const VolumeUse, other_use, other->record->claim, uses)
        if (string_equal(other_use->volume_id, use->volume_id) &&
            !volume_uses_can_coexist(use, other_use, true))
            return true;
    return false;
}

/* The leader and a disconnected agent may each have granted a volume that allows one holder. */
static bool has_conflicting_holder(const struct agent_holder *holder)
{
    for (size_t i = 0; i < holder->mounts.count && !holder->record->ran; i++)
        vector_each (const struct agent_holder, other,
                     &((struct agent_mount *)holder->mounts.items[i])->holders)
            if (other != holder && holder_is_started(other) &&
                has_conflicting_use(other, holder->record->claim->uses[i]))
                return true;
    return false;
}

static void reconcile_waiting(struct agent_core *core, struct agent_holder *holder)
{
    Claim *claim = holder->record->claim;
    if (core->session_id && !holder->is_claim_sent) {
        holder->is_claim_sent = true;
        outbox_send(core, CLAIM, claim, claim);
    }
    if (!core->session_id && !claim->granted &&
        (holder->is_queued || !grant_try_locally(core, holder)))
        holder_set_wait_reason(core, holder, NO_LEADER_REASON);
    if (claim->granted && !has_conflicting_holder(holder) && check_mounts_verified(core, holder))
        start_holder(core, holder);
}

void holder_reconcile(struct agent_core *core, struct agent_holder *holder)
{
    Holder__State state = holder->record->state;
    if (holder->has_runner_call)
        return;
    if (state == HOLDER__STATE__ENDED && !holder->is_claim_sent)
        holder_drop(core, holder);
    else if (state == HOLDER__STATE__ENDED && !core->session_id)
        holder_mark_settled(core, holder);
    else if (state != HOLDER__STATE__ENDED && holder->stop_reason)
        reconcile_stopping(core, holder);
    else if (state == HOLDER__STATE__WAITING || state == HOLDER__STATE__STARTING)
        reconcile_waiting(core, holder);
}
