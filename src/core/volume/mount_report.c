/* Corrects attachments to the mounts that an agent reports. */
#include "core/object/object.h"
#include "core/policy/policy.h"
#include "core/recovery/recovery.h"
#include "core/runtime/runtime.h"
#include "core/volume/volume.h"

static void send_mount_message(struct core *core, const struct node *node, ToAgent__BodyCase kind,
                               const MountReport *mount)
{
    ToAgent message = TO_AGENT__INIT;
    message.body_case = kind;
    message.forget = mount->volume_id; /* both messages are in one union */
    emit_agent_message(core, node, &message);
}

/* A mount operation is stored before it is sent. Only a fence or a rollback loses that record. */
static bool is_unrequested_mount(const struct node *node, const struct attachment *attachment,
                                 const MountReport *mount)
{
    return mount->expected && mount->generation == node->record->generation &&
           !node->record->unreported && !alias_find_mount(node, mount->volume_id) &&
           (!attachment || attachment->record->mounted == STEP_STATE__ABSENT);
}

static bool is_alias(const struct volume *volume, const MountReport *mount)
{
    return !string_equal(volume->record->id, mount->volume_id);
}

/* A mount that an agent rebuilt from the kernel has no access mode, which would permit any number
 * of writers. */
static const Capability *get_reported_capability(const struct volume *volume,
                                                 const MountReport *mount)
{
    if (mount->capability && mount->capability->access_mode)
        return mount->capability;
    return *volume_get_default_capability(
        volume, mount->capability ? mount->capability->attachment_mode : volume->record->used_as);
}

static struct attachment *add_reported_attachment(struct core *core, struct volume *volume,
                                                  struct node *node, const MountReport *mount)
{
    struct attachment *attachment =
        attachment_add(core, volume, node, get_reported_capability(volume, mount));
    /* Otherwise this store removed the attachment, which it does only after the detach. */
    const Features *features = volume_get_features(core, volume);
    if ((node->record->unreported || is_alias(volume, mount)) && (!features || features->attach))
        attachment->record->attached = STEP_STATE__UNCERTAIN;
    return attachment;
}

/* The teardown of a volume that a rollback lost must not overtake a call that it lost too. */
static void request_unknown_unmount(struct core *core, struct node *node, const MountReport *mount)
{
    const Features *features = controller_get_features(core, mount->plugin);
    uint64_t deadline_ms = node_get_call_deadline_ms(core, node, mount->plugin);
    bool may_have_call = !mount->ready || !features || features->attach;
    if (!may_have_call || !alias_find_mount(node, mount->volume_id) || core->now_ms >= deadline_ms)
        send_mount_message(core, node, TO_AGENT__BODY_FORGET, mount);
    else if (!node->resync_ms || deadline_ms < node->resync_ms)
        node->resync_ms = deadline_ms;
}

/* The agent's last call for `mount` may be running, for an operation that the store has lost. */
static void record_lost_call(struct core *core, struct attachment *attachment,
                             const MountReport *mount)
{
    Attachment *record = attachment->record;
    if (mount->ready && !mount->pending_step)
        return;
    record->has_lost_call = true;
    volume_mark_changed(core, attachment->volume);
    if (mount->pending_step != STEP__UNMOUNT || attachment->attempt.call)
        return;
    bool is_this_boot = string_equal(mount->boot_id, attachment->node->record->host->boot_id);
    record->pending_step = STEP__UNMOUNT;
    record->mounted = is_this_boot ? STEP_STATE__UNCERTAIN : STEP_STATE__STALE;
    field_set(&record->boot_id, mount->boot_id);
}

void mount_report_apply(struct core *core, struct node *node, struct volume *volume,
                        const MountReport *mount, bool fenced)
{
    struct attachment *attachment = volume ? attachment_find(volume, node) : nullptr;
    if (is_unrequested_mount(node, attachment, mount)) {
        send_mount_message(core, node, TO_AGENT__BODY_CANCEL_EXPECT, mount);
        return;
    }
    if (!attachment && (!volume || volume->record->state == VOLUME__STATE__FAILED ||
                        volume->record->state == VOLUME__STATE__DELETING)) {
        request_unknown_unmount(core, node, mount);
        return;
    }
    if (!attachment)
        attachment = add_reported_attachment(core, volume, node, mount);
    Attachment *record = attachment->record;
    bool is_new_alias = is_alias(volume, mount) && string_is_empty(record->pre_restore_id);
    if (is_new_alias) {
        field_set(&record->pre_restore_id, mount->volume_id);
        volume_mark_changed(core, volume);
    }
    bool is_this_boot = string_equal(mount->boot_id, node->record->host->boot_id);
    /* After a rollback, the record may be of an earlier mount, in another mode or boot. */
    if (node->record->unreported && is_this_boot) {
        field_set(&record->boot_id, mount->boot_id);
        if (mount->ready && mount->capability && mount->capability->access_mode)
            field_set_message(&record->capability, mount->capability);
        volume_mark_changed(core, volume);
    }
    attachment->is_reported_ready |= mount->ready && is_this_boot;
    attachment->may_have_own_mount |= !is_alias(volume, mount);
    attachment->has_unknown_call |= mount->has_unknown_call;
    if (node->record->unreported || is_new_alias)
        record_lost_call(core, attachment, mount);
    if (attachment_is_possibly_mounted(attachment) ||
        (!is_this_boot && record->mounted == STEP_STATE__STALE))
        return;
    if (is_this_boot && record->pending_step == STEP__DETACH) {
        if (!fenced && !is_alias(volume, mount))
            return; /* only the journal record outlived the teardown; a later resync clears it */
        record->pending_step = STEP__NO_STEP; /* the disk is in use, so unmount first */
        record->detach_deferred = true;
    }
    record->mounted = is_this_boot ? STEP_STATE__UNCERTAIN : STEP_STATE__STALE;
    field_set(&record->boot_id, mount->boot_id);
    volume_mark_changed(core, volume);
}

void mount_report_apply_aliases(struct core *core, struct volume *volume)
{
    if (core->alias_claims.count)
        jobs_retry_placement(core); /* the disk's previous name is free now */
    map_each (struct node, node, &core->nodes) {
        repeated_each (const MountReport, mount, node->record, unknown_mounts) {
            if (alias_find_adopted_volume(core, mount) != volume)
                continue;
            mount_report_apply(core, node, volume, mount, false);
            const struct attachment *attachment = attachment_find(volume, node);
            if (!attachment)
                continue;
            attachment->record->generation = mount->generation;
            if (volume->unexpected_node_id &&
                string_equal(volume->unexpected_node_id, attachment->record->node_id)) {
                volume_clear_unexpected_attachment(volume);
                volume_mark_unverified(core, volume); /* it may be attached to further nodes */
            }
        }
    }
}
