/* Grants a claim when nothing blocks it, and keeps its agent informed. */
#include "core/claim/claim.h"
#include "core/object/object.h"
#include "core/policy/policy.h"
#include "core/runtime/runtime.h"

#include <assert.h>

/* A step that ends within this delay is not reported to the agent. */
static constexpr uint64_t PROGRESS_REPORT_DELAY_MS = 100;

static void update_wait_reason(struct core *core, struct claim *claim, char *text,
                               enum error_code failure)
{
    if (!replace_string(&claim->last_wait_reason, text))
        return;
    if (claim->allocation)
        object_mark_status_changed(core, &claim->allocation->job->object);
    if (text && !claim->record->work)
        claim_send_update(core, claim->node, TO_AGENT__BODY_WAITING, claim->record->id, text,
                          failure);
}

static void grant_claim(struct core *core, struct claim *claim)
{
    for (size_t i = 0; i < claim->volumes.count; i++) {
        struct volume *volume = claim->volumes.items[i];
        VolumeUse *use = claim->record->uses[i], resolved;
        bool offered = capability_resolve(claim, i, &resolved, nullptr);
        assert(offered);
        struct attachment *attachment = attachment_find(volume, claim->node);
        if (!attachment)
            attachment = attachment_add(core, volume, claim->node, resolved.capability);
        use->read_only = resolved.read_only;
        use->limit = resolved.limit;
        field_set_message(&use->capability, attachment->record->capability);
    }
    claim->report_after_ms = core->now_ms + PROGRESS_REPORT_DELAY_MS;
    claim_mark_granted(core, claim);
}

/* An ephemeral disk is copied while the volumes move, once the old task has stopped writing. */
static void send_prepare_if_due(struct core *core, struct claim *claim)
{
    const Claim *record = claim->record;
    if (claim->prepare_sent || !record->work || string_is_empty(record->work->previous_node) ||
        map_get(&core->claims, record->after) || !node_is_online(claim->node))
        return;
    claim->prepare_sent = true;
    claim_send_record(core, claim, TO_AGENT__BODY_PREPARE);
}

/* Call when a claim starts waiting for `volume`: a lost node that holds it may now be fenced. */
static void schedule_fence_check(struct core *core, const struct volume *volume)
{
    vector_each (struct attachment, attachment, &volume->attachments)
        if (attachment->node->is_lost)
            object_enqueue(core, &core->failure_detector);
    const struct node *node = volume_find_unreported_node(core, volume);
    if (node && node->is_lost)
        object_enqueue(core, &core->failure_detector);
}

static void record_blocker(struct core *core, struct claim *claim,
                           const struct claim_blocker *blocker)
{
    const struct volume *blocking_volume =
        blocker->kind == BLOCKER_IN_USE ? blocker->volume : nullptr;
    if (claim->blocking_volume && claim->blocking_volume != blocking_volume)
        vector_each (struct claim, waiter, &claim->blocking_volume->claims)
            if (waiter != claim)
                object_enqueue(core, &waiter->object);
    /* A holder that yields now has a standby, and newer claims now queue behind this one. */
    if (blocking_volume && claim->blocking_volume != blocking_volume)
        vector_each (struct claim, holder, &blocking_volume->claims)
            if (holder->record->granted ? holder->record->yields
                                        : holder->record->sequence > claim->record->sequence &&
                                              holder->blocking_volume != blocking_volume)
                object_enqueue(core, &holder->object);
    claim->blocking_volume = blocking_volume;
    if (blocking_volume)
        schedule_fence_check(core, blocking_volume);

    list_remove(&claim->slot_wait_link);
    if (blocker->kind == BLOCKER_NO_SLOT)
        list_append(&node_get_plugin_usage(claim->node, blocker->volume->record->spec->plugin)
                         ->waiting_claims,
                    &claim->slot_wait_link);
    if (blocker->kind == BLOCKER_NODE_INELIGIBLE && claim->allocation && !claim->is_node_ineligible)
        job_mark_changed(core, claim->allocation->job);
    claim->is_node_ineligible = blocker->kind == BLOCKER_NODE_INELIGIBLE;
    send_prepare_if_due(core, claim);
    update_wait_reason(core, claim, blocker->text,
                       blocker->kind == BLOCKER_PERMANENT ? ERROR_CONFLICT : 0);
}

static bool has_standby(const struct claim *claim)
{
    vector_each (struct volume, volume, &claim->volumes)
        vector_each (struct claim, other, &volume->claims)
            if (other->node != claim->node && other->blocking_volume == volume)
                return true;
    return false;
}

/* Unless the drain is forced, a job moves its own tasks. */
static void revoke_if_draining(struct core *core, struct claim *claim)
{
    const Claim *record = claim->record;
    const Node *node = claim->node->record;
    bool orphan = record->work && !claim->allocation;
    if (node->draining && (node->drain_forced || orphan || (record->yields && has_standby(claim))))
        claim_revoke(core, claim, "the node is being drained");
    vector_each (struct volume, volume, &claim->volumes)
        if (volume->record->draining && (record->work || record->yields))
            claim_revoke(core, claim, "the volume is being drained");
}

static void notify_agent(struct core *core, struct claim *claim)
{
    const Node *node = claim->node->record;
    if (claim->agent_notified || !claim->node->is_connected || node->unreported)
        return;
    if (claim->record->revoked)
        claim_send_update(core, claim->node, TO_AGENT__BODY_REVOKE, claim->record->id,
                          claim->record->revoked_for, ERROR_NONE);
    else if (node->fencing)
        return;
    else if (!claim->record->n_unknown_uses)
        claim_send_grant(core, claim);
    claim->agent_notified = true;
}

static void report_progress(struct core *core, struct claim *claim)
{
    const struct attachment *pending = claim_find_pending_attachment(claim);
    if (!pending) {
        update_wait_reason(core, claim, nullptr, ERROR_NONE);
    } else if (pending->attempt.failure_count || core->now_ms >= claim->report_after_ms) {
        update_wait_reason(core, claim, attachment_get_wait_reason(core, pending),
                           pending->attempt.is_final && !claim->was_mounted ? ERROR_SYSTEM
                                                                            : ERROR_NONE);
    } else {
        object_arm_timer(core, &claim->object, claim->report_after_ms);
    }
    claim->was_mounted |= !pending;
}

void claim_reconcile(struct core *core, void *object)
{
    struct claim *claim = object;
    const Claim *record = claim->record;
    if (record->generation < claim->node->record->generation) {
        claim_remove(core, claim);
        return;
    }
    if (!record->granted && record->revoked) {
        claim_withdraw(core, claim, record->revoked_for);
        return;
    }
    if (!record->granted) {
        struct claim_blocker blocker = claim_find_blocker(core, claim);
        if (blocker.kind != BLOCKER_NONE) {
            record_blocker(core, claim, &blocker);
            return;
        }
        grant_claim(core, claim);
    }
    revoke_if_draining(core, claim);
    notify_agent(core, claim);
    report_progress(core, claim);
}
