/* Claims and releases from agents. */
#include "core/input/input.h"
#include "core/object/object.h"
#include "core/recovery/recovery.h"
#include "core/runtime/runtime.h"
#include "model/access.h"

static int resolve_volumes(const struct core *core, Claim *record, struct error *err)
{
    if (record->n_uses > CLAIM_USES_MAX)
        return error_set(err, ERROR_TOO_LARGE, "a holder can have at most %d volumes",
                         CLAIM_USES_MAX);
    repeated_each (VolumeUse, use, record, uses) {
        const struct volume *volume = record->granted && !string_is_empty(use->volume_id)
                                          ? map_get(&core->volumes, use->volume_id)
                                          : volume_find(core, record->namespace_, use->volume);
        if (!volume && volume_check_name_not_lost(core, record->namespace_, use->volume, err) < 0)
            return -1;
        if (!volume)
            return error_set(
                err, ERROR_NOT_FOUND,
                "there is no volume %s in namespace %s: create it with berth volume create",
                use->volume, record->namespace_);
        if (volume->record->state == VOLUME__STATE__DELETING)
            return error_set(err, ERROR_CONFLICT, "the volume %s is being deleted", use->volume);
        field_set(&use->volume_id, volume->record->id);
    }
    return 0;
}

/* A running holder whose node has all its mounts is accepted, whichever leader granted it. */
static bool has_all_mounts(const struct core *core, const struct node *node, const Claim *record)
{
    repeated_each (VolumeUse, use, record, uses) {
        const struct attachment *attachment =
            attachment_find(map_get(&core->volumes, use->volume_id), node);
        if (!attachment || !attachment_is_possibly_mounted(attachment))
            return false;
    }
    return true;
}

static void adopt_running_holder(struct core *core, struct claim *claim)
{
    for (size_t i = 0; i < claim->volumes.count; i++)
        field_set_message(
            &claim->record->uses[i]->capability,
            attachment_find(claim->volumes.items[i], claim->node)->record->capability);
    claim_mark_granted(core, claim);
}

/* Only the leader places tasks, but a rollback may lose one. Outside a recovery, a reported task
 * does not displace one that runs elsewhere: its node may have been removed, and have rejoined with
 * an old journal. */
static bool can_adopt_task(const struct core *core, const struct node *node,
                           const AllocationSpec *work)
{
    if (!work || !work->group || !node->record->unreported)
        return false;
    const struct allocation *allocation = map_get(&core->allocations, work->allocation_id);
    const struct claim *existing = allocation ? allocation_get_claim(allocation) : nullptr;
    return !existing || core_is_recovering(core) || existing->node->record->unreported;
}

/* A node that the store has no record of has no generation that invalidates its holders. */
static bool is_displaced_on_join(const struct core *core, const struct node *node,
                                 const Claim *record)
{
    if (!node->record->unreported || core_is_recovering(core))
        return false;
    repeated_each (VolumeUse, use, record, uses) {
        const struct volume *volume = map_get(&core->volumes, use->volume_id);
        vector_each (const struct attachment, other, &volume->attachments)
            if (other->holder_count && !other->node->record->unreported &&
                !access_mode_is_multi_node(other->record->capability->access_mode))
                return true;
    }
    return false;
}

/* A holder that its agent rebuilt from the kernel's state may predate a fence. */
static bool is_displaced_after_fence(const struct core *core, const struct node *node,
                                     const Claim *record)
{
    if (record->generation != GENERATION_UNKNOWN || !node->record->generation)
        return false;
    repeated_each (VolumeUse, use, record, uses) {
        const struct volume *volume = map_get(&core->volumes, use->volume_id);
        vector_each (const struct attachment, other, &volume->attachments)
            if (other->node != node && other->record->mounted == STEP_STATE__PRESENT &&
                !other->node->record->unreported &&
                !access_mode_is_multi_node(other->record->capability->access_mode))
                return true;
    }
    return false;
}

static void handle_new_claim(struct core *core, struct node *node, const Claim *request)
{
    cleanup_message Claim *record = message_copy(request);
    field_set(&record->namespace_, string_or_default(record->namespace_, DEFAULT_NAMESPACE));
    field_take(&record->holder, xstrndup(record->holder, 256));
    repeated_clear(record, unknown_uses);
    if (request->granted && record->n_uses <= CLAIM_USES_MAX)
        alias_move_unknown_uses(node, record);
    struct error err;
    if (resolve_volumes(core, record, &err) < 0) {
        /* A mount from before a reboot is requested again only by the resync at the end of the
         * recovery. */
        bool must_wait = record->kind == CLAIM__KIND__MOUNT && core_is_recovering(core) &&
                         err.code == ERROR_CONFLICT;
        if (!request->granted)
            claim_send_update(core, node, TO_AGENT__BODY_WAITING, record->id, err.text,
                              must_wait ? ERROR_NONE : err.code);
        return;
    }
    bool is_running = request->granted && has_all_mounts(core, node, record);
    if (record->n_unknown_uses && !is_running)
        return; /* a grant could not name all its volumes */
    if ((record->work || record->kind == CLAIM__KIND__TASK) &&
        !(is_running && can_adopt_task(core, node, record->work))) {
        claim_send_update(core, node, TO_AGENT__BODY_REVOKE, record->id,
                          "the leader does not know this task", ERROR_NONE);
        return;
    }
    if (is_running && (is_displaced_on_join(core, node, record) ||
                       is_displaced_after_fence(core, node, record))) {
        claim_send_update(core, node, TO_AGENT__BODY_REVOKE, record->id,
                          "its volume is now held on another node", ERROR_NONE);
        return;
    }
    struct claim *claim = claim_create(core, node, TAKE(record));
    if (is_running)
        adopt_running_holder(core, claim);
    repeated_each (const VolumeUse, use, claim->record, unknown_uses)
        if (alias_check_name(core, claim->record->namespace_, use->volume, &err) < 0)
            emit_warning_event(core, &node->object, node, "%s", err.text);
}

void claim_handle_request(struct core *core, struct node *node, const Claim *request)
{
    struct error err;
    if (name_check("claim", request->id, &err) < 0)
        return;
    struct claim *claim = map_get(&core->claims, request->id);
    /* The holder has stopped, as in a reboot, and must request its volumes by name. */
    if (claim && claim->node == node && claim->record->n_unknown_uses && !request->granted)
        claim_remove(core, TAKE(claim));
    if (request->granted && request->generation < node->record->generation && !claim)
        claim_send_update(core, node, TO_AGENT__BODY_REVOKE, request->id, "the node was fenced",
                          ERROR_NONE);
    else if (!claim)
        handle_new_claim(core, node, request);
    else if (claim->node == node && request->granted && !claim->record->granted &&
             (!claim->record->work || node->record->unreported) &&
             has_all_mounts(core, node, claim->record))
        adopt_running_holder(core, claim);
}

void claim_handle_release(struct core *core, struct node *node, const Report *report)
{
    struct claim *claim = map_get(&core->claims, report->claim_id);
    claim_send_update(core, node, TO_AGENT__BODY_RELEASED, report->claim_id, nullptr, ERROR_NONE);
    if (!claim || claim->node != node)
        return;
    if (claim->record->n_unknown_uses)
        node_request_resync(core, node); /* the resync unmounts the unknown volumes */
    allocation_handle_report(core, claim, report);
    claim_remove(core, claim);
}
