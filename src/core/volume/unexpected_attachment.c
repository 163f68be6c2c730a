/* Attachments that a driver reports and berth did not request. */
#include "core/runtime/runtime.h"
#include "core/volume/volume.h"

static bool is_node_listed(const Disk *disk, const char *node_id)
{
    repeated_each (char, listed, disk, node_ids)
        if (string_equal(listed, node_id))
            return true;
    return false;
}

bool attachment_is_missing_from_disk(const struct attachment *attachment, const Disk *disk)
{
    return attachment->record->attached == STEP_STATE__PRESENT &&
           !is_node_listed(disk, attachment->record->node_id);
}

const struct attachment *volume_find_missing_attachment(const struct volume *volume,
                                                        const Disk *disk)
{
    vector_each (struct attachment, attachment, &volume->attachments)
        if (attachment_is_missing_from_disk(attachment, disk))
            return attachment;
    return nullptr;
}

const char *volume_find_unexpected_node_id(const struct volume *volume, const Disk *disk)
{
    repeated_each (char, node_id, disk, node_ids) {
        bool known = false;
        vector_each (struct attachment, attachment, &volume->attachments)
            known |= attachment->record->attached != STEP_STATE__ABSENT &&
                     string_equal(attachment->record->node_id, node_id);
        if (!known)
            return node_id;
    }
    return nullptr;
}

static char *describe_unexpected_attachment(const struct core *core, const struct volume *volume,
                                            const char *node_id)
{
    const VolumeSpec *spec = volume->record->spec;
    map_each (const struct node, node, &core->nodes) {
        const Plugin *plugin = node_find_plugin(node, spec->plugin);
        if (plugin && string_equal(plugin->node_id, node_id))
            return xasprintf("the driver has it attached to %s, which berth did not request; to "
                             "detach it: berth volume release %s --node %s",
                             node_get_name(node), volume_format_argument(volume).text,
                             node_get_name(node));
    }
    return xasprintf("the driver has it attached to %.256s, which is none of berth's nodes; berth "
                     "will not detach it",
                     node_id);
}

void volume_report_drift(struct core *core, struct volume *volume, const Disk *disk)
{
    const char *unexpected_node_id = volume_find_unexpected_node_id(volume, disk);
    const struct attachment *missing = volume_find_missing_attachment(volume, disk);
    char *drift_text = unexpected_node_id
                           ? describe_unexpected_attachment(core, volume, unexpected_node_id)
                           : nullptr;
    if (unexpected_node_id && missing)
        string_append(&drift_text, "; ", "it is no longer attached to %s",
                      node_get_name(missing->node));
    if (replace_string(&volume->unexpected_node_id,
                       unexpected_node_id ? xstrdup(unexpected_node_id) : nullptr)) {
        field_set(&volume->record->unexpected_node_id, unexpected_node_id);
        volume->record->has_several_unexpected_nodes =
            disk->n_node_ids > volume->attachments.count + 1;
        object_mark_dirty(core, &volume->object);
    }
    if (!replace_string(&volume->drift_text, drift_text))
        return;
    if (drift_text)
        emit_warning_event(core, &volume->object, nullptr, "%s", drift_text);
    object_mark_status_changed(core, &volume->object);
    object_enqueue(core, &volume->object);
}

void volume_check_adopted_attachments(struct core *core, struct volume *volume, const Disk *disk)
{
    const VolumeSpec *spec = volume->record->spec;
    const struct controller *controller = controller_find(core, spec->plugin);
    /* Without later audits, nothing would clear the report. */
    if (!controller_can_list_attachments(core, controller) ||
        !string_is_empty(spec->held_elsewhere) || !disk->n_node_ids)
        return;
    volume_report_drift(core, volume, disk);
    audit_schedule_within(core, spec->plugin, AUDIT_RELIST_MS);
}

void volume_load_unexpected_attachment(const struct core *core, struct volume *volume)
{
    const struct controller *controller = controller_find(core, volume->record->spec->plugin);
    const char *node_id = volume->record->unexpected_node_id;
    if (string_is_empty(node_id) || !controller ||
        !controller_can_list_attachments(core, controller))
        return;
    volume->unexpected_node_id = xstrdup(node_id);
    volume->drift_text = describe_unexpected_attachment(core, volume, node_id);
}

void volume_clear_unexpected_attachment(struct volume *volume)
{
    field_set(&volume->record->unexpected_node_id, nullptr);
    replace_string(&volume->unexpected_node_id, nullptr);
    replace_string(&volume->drift_text, nullptr);
}
