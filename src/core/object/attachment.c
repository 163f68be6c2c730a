/* An attachment is one volume on one node. */
#include "core/object/object.h"
#include "core/runtime/runtime.h"
#include "model/access.h"

struct attachment *attachment_load(struct volume *volume, struct node *node, Attachment *record)
{
    struct attachment *attachment = xcalloc(1, sizeof *attachment);
    attachment->record = record;
    attachment->volume = volume;
    attachment->node = node;
    vector_append(&volume->attachments, attachment);
    list_append(&node->attachments, &attachment->node_link);
    node_get_plugin_usage(node, volume->record->spec->plugin)->attachment_count++;
    return attachment;
}

struct attachment *attachment_add(struct core *core, struct volume *volume, struct node *node,
                                  const Capability *capability)
{
    const Plugin *plugin = node_find_plugin(node, volume->record->spec->plugin);
    Attachment *record = repeated_add(volume->record, attachments, MESSAGE_NEW(attachment));
    field_set(&record->node, node_get_name(node));
    field_set(&record->node_id, plugin ? plugin->node_id : nullptr);
    record->generation = node->record->generation;
    record->capability = message_copy(capability);
    if (!volume->record->node_expand_pending)
        record->expanded_bytes = volume->record->node_expand_bytes;
    volume_mark_changed(core, volume);
    object_mark_status_changed(core, &node->object);
    jobs_retry_for_volume(core, volume);
    return attachment_load(volume, node, record);
}

void attachment_free(struct attachment *attachment)
{
    message_free(attachment->health);
    free(attachment->attempt.error);
    free(attachment);
}

bool attachment_remove_if_unused(struct core *core, struct attachment *attachment)
{
    struct volume *volume = attachment->volume;
    if (attachment_is_active(attachment) || attachment->record->mounted != STEP_STATE__ABSENT ||
        attachment->attempt.call)
        return false;

    struct plugin_usage *usage =
        node_get_plugin_usage(attachment->node, volume->record->spec->plugin);
    usage->attachment_count--;
    list_each (struct claim, claim, &usage->waiting_claims, slot_wait_link)
        object_enqueue(core, &claim->object);
    jobs_retry_for_volume(core, volume);
    jobs_retry_after_release(core);
    object_mark_status_changed(core, &attachment->node->object);

    list_remove(&attachment->node_link);
    list_remove(&attachment->call_limit_link);
    field_set_message(&volume->record->last_sent_secrets, attachment->record->sent_secrets);
    vector_remove(&volume->attachments, attachment);
    repeated_remove(volume->record, attachments, attachment->record);
    attachment_free(attachment);
    volume->attempt.retry_ms = 0; /* an expand may have been refused because the disk was in use */
    object_mark_dirty(core, &volume->object);
    return true;
}

void attachment_start_repair(struct core *core, struct attachment *attachment, Repair repair)
{
    Attachment *record = attachment->record;
    struct volume *volume = attachment->volume;
    bool taken =
        volume->unexpected_node_id && !access_mode_is_multi_node(record->capability->access_mode);
    if (record->repair || (repair == REPAIR__VANISHED && taken))
        return;
    if (repair == REPAIR__VANISHED && record->attached == STEP_STATE__PRESENT)
        record->attached = STEP_STATE__UNCERTAIN;
    if (attachment_is_possibly_mounted(attachment))
        record->repair = repair;
    emit_warning_event(core, &volume->object, attachment->node, "%s; repairing",
                       repair == REPAIR__DEAD ? "the mount is dead"
                                              : "the disk was detached externally");
    volume_mark_changed(core, volume);
}
