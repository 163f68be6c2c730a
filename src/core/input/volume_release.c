/* `berth volume release`: operator overrides. */
#include "core/object/object.h"
#include "core/policy/policy.h"
#include "core/recovery/recovery.h"
#include "core/request.h"
#include "core/runtime/runtime.h"
#include "core/volume/volume.h"

/* Operator override: marks the attachment's failing teardown step as complete. */
static int override_teardown_step(struct core *core, struct attachment *attachment,
                                  struct error *err)
{
    Attachment *record = attachment->record;
    const char *host = node_get_name(attachment->node);
    if (attachment->holder_count ||
        alias_find_holding_claim(core, attachment->volume, attachment->node))
        return error_set(err, ERROR_CONFLICT, "the volume still has holders on %s", host);
    if (attachment_is_possibly_mounted(attachment) && !node_is_online(attachment->node))
        return error_set(err, ERROR_CONFLICT,
                         "%s does not respond and may still be writing; if it is off, run: berth "
                         "node fence %s --is-off",
                         host, host);
    if (!attachment->attempt.failure_count &&
        attachment_can_start_step(core, attachment, attachment_get_next_step(core, attachment),
                                  nullptr))
        return error_set(err, ERROR_CONFLICT, "no step is failing on %s", host);
    /* The override applies to a failure already seen, so only a retry is worth waiting for. */
    if (attachment->attempt.call)
        return error_set(err,
                         attachment->attempt.failure_count ? ERROR_UNAVAILABLE : ERROR_CONFLICT,
                         "a call for %s is in flight; try again", host);
    alias_remove(core, attachment);
    record->detach_deferred &= record->mounted != STEP_STATE__ABSENT;
    *(record->mounted != STEP_STATE__ABSENT ? &record->mounted : &record->attached) =
        STEP_STATE__ABSENT;
    record->pending_step = STEP__NO_STEP;
    attempt_reset(&attachment->attempt);
    emit_warning_event(core, &attachment->volume->object, attachment->node,
                       "a teardown step was marked complete by operator override");
    volume_mark_changed(core, attachment->volume);
    return 0;
}

/* The node's agent must confirm that it has no mount before the disk is detached. */
static int release_unexpected_attachment(struct core *core, struct volume *volume,
                                         struct node *node, struct error *err)
{
    const Plugin *plugin = node_find_plugin(node, volume->record->spec->plugin);
    if (!volume->unexpected_node_id || !plugin ||
        !string_equal(plugin->node_id, volume->unexpected_node_id))
        return error_set(err, ERROR_CONFLICT, "the volume %s is not attached to %s",
                         volume_get_name(volume), node_get_name(node));
    if (volume->record->state == VOLUME__STATE__VALIDATING)
        return volume_check_ready(volume, err); /* the node's aliases have not been checked yet */
    const Capability *capability = *volume_get_default_capability(volume, volume->record->used_as);
    Attachment *record = attachment_add(core, volume, node, capability)->record;
    record->attached = STEP_STATE__UNCERTAIN;
    record->mounted = node->record->fenced && !node->record->unreported ? STEP_STATE__ABSENT
                                                                        : STEP_STATE__UNCERTAIN;
    field_set(&record->boot_id, node->record->host->boot_id);
    volume_clear_unexpected_attachment(volume);
    volume_mark_unverified(core, volume); /* the disk may be attached to further nodes */
    return 0;
}

static int release_external_hold(struct core *core, struct volume *volume, struct error *err)
{
    if (!string_is_empty(volume->record->spec->held_elsewhere)) {
        volume_end_external_hold(core, volume);
    } else if (volume->record->unverified_after_restore) {
        volume->record->unverified_after_restore = false;
        volume_mark_changed(core, volume);
    } else if (volume->attachments.count || volume->claims.count) {
        return error_set(err, ERROR_INVALID, "name the node to release it from, with --node");
    }
    return 0;
}

int volume_release(struct core *core, struct volume *volume, struct node *node, bool detached,
                   struct error *err)
{
    if (!node)
        return release_external_hold(core, volume, err);
    struct attachment *attachment = attachment_find(volume, node);
    if (detached)
        return attachment ? override_teardown_step(core, attachment, err)
                          : release_unexpected_attachment(core, volume, node, err);

    static const char reason[] = "an operator released the volume";
    list_each (struct claim, claim, &core->alias_claims, alias_link) {
        if (claim->node == node && alias_is_held_by(core, volume, claim))
            claim_revoke(core, claim, reason);
        transaction_split_if_full(core);
    }
    bool claimed = false;
    vector_each (struct claim, claim, &volume->claims) {
        if (claim->node != node)
            continue;
        claim_revoke(core, claim, reason);
        transaction_split_if_full(core);
        claimed = true;
    }
    volume_retry_all_steps(core, volume);
    return attachment || claimed ? 0 : release_unexpected_attachment(core, volume, node, err);
}
