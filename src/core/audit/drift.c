/* Compares a driver's view of one disk with the volume. berth repairs its own attachments, and only
 * reports others. */
#include "core/audit/audit.h"
#include "core/object/object.h"
#include "core/policy/policy.h"
#include "core/recovery/recovery.h"
#include "core/runtime/runtime.h"
#include "core/volume/volume.h"
#include "model/access.h"

static void repair_drift(struct core *core, struct volume *volume, const Disk *disk)
{
    if (!string_is_empty(volume->record->spec->held_elsewhere)) {
        volume_end_external_hold(core, volume);
        return;
    }
    volume_report_drift(core, volume, disk);
    vector_each (struct attachment, attachment, &volume->attachments)
        if (attachment_is_missing_from_disk(attachment, disk))
            attachment_start_repair(core, attachment, REPAIR__VANISHED);
}

static bool has_new_drift(const struct volume *volume, const Disk *disk)
{
    if (!string_is_empty(volume->record->spec->held_elsewhere))
        return disk->n_node_ids == 0;
    const char *unexpected_node_id = volume_find_unexpected_node_id(volume, disk);
    if (!string_equal(string_or_default(unexpected_node_id, ""),
                      string_or_default(volume->unexpected_node_id, "")))
        return true;
    const struct attachment *missing = volume_find_missing_attachment(volume, disk);
    return missing && (!unexpected_node_id ||
                       access_mode_is_multi_node(missing->record->capability->access_mode));
}

void drift_compare_disk(struct core *core, struct volume *volume, const Disk *disk, uint64_t index)
{
    char *condition = secrets_mask(core, volume, disk->condition, true);
    if (replace_string(&volume->condition, condition)) {
        if (condition)
            emit_warning_event(core, &volume->object, nullptr, "the driver reports: %s", condition);
        object_mark_status_changed(core, &volume->object);
    }

    const Features *features = volume_get_features(core, volume);
    bool is_comparable = features && features->list_attachments && features->attach &&
                         volume->record->state == VOLUME__STATE__READY &&
                         volume->last_step_index <= index && !volume_is_busy(volume);
    bool has_drift = is_comparable && has_new_drift(volume, disk);
    /* A duplicate entry in the same page does not count as a second read. */
    bool is_confirmed = has_drift && volume->drift_unconfirmed;
    volume->drift_unconfirmed = has_drift && !is_confirmed;
    if (volume->drift_unconfirmed)
        volume->last_step_index = ++core->index;
    verification_handle_listed_volume(core, volume, is_comparable && !volume->drift_unconfirmed);
    if (is_confirmed)
        repair_drift(core, volume, disk);
}
