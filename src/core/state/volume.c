/* Predicates on volumes and attachments. */
#include "core/state/state.h"

bool attachment_is_possibly_mounted(const struct attachment *attachment)
{
    StepState state = attachment->record->mounted;
    return state == STEP_STATE__UNCERTAIN || state == STEP_STATE__PRESENT;
}

bool attachment_has_disk(const struct attachment *attachment)
{
    return attachment->record->attached != STEP_STATE__ABSENT ||
           attachment_is_possibly_mounted(attachment);
}

bool attachment_is_active(const struct attachment *attachment)
{
    return attachment->holder_count || attachment_has_disk(attachment);
}

bool attachment_is_ready(const struct attachment *attachment)
{
    return attachment->record->mounted == STEP_STATE__PRESENT && !attachment->record->repair;
}

const char *attachment_get_plugin_id(const struct attachment *attachment)
{
    return attachment->volume->record->spec->plugin;
}

const char *volume_get_name(const struct volume *volume)
{
    return volume->record->spec->name;
}

bool volume_is_created_by_berth(const Volume *record)
{
    return string_is_empty(record->spec->external_id) || record->recovered;
}

int volume_check_disk_unregistered(const struct core *core, const char *driver, const char *handle,
                                   struct error *err)
{
    const struct volume *first = volume_find_by_handle(core, driver, handle);
    if (!first)
        return 0;
    return error_set(err, ERROR_CONFLICT,
                     "the disk %.256s is already the volume %s in namespace %s", handle,
                     first->record->spec->name, first->record->spec->namespace_);
}

int volume_check_ready(const struct volume *volume, struct error *err)
{
    if (volume->record->state == VOLUME__STATE__READY)
        return 0;
    return error_set(err, ERROR_CONFLICT, "the volume %s is %s: see berth volume status %s",
                     volume_get_name(volume), ENUM_NAME(volume__state, volume->record->state),
                     volume_format_argument(volume).text);
}

enum volume_call_state volume_get_call_state(const struct volume *volume)
{
    enum volume_call_state call_state =
        volume->attempt.call || volume->snapshot_in_progress ? CALLS_EXCLUSIVE : CALLS_NONE;
    vector_each (struct attachment, attachment, &volume->attachments) {
        const struct driver_call *call = attachment->attempt.call;
        if (call && call_state != CALLS_EXCLUSIVE)
            call_state =
                call->type->executor == EXECUTOR_AGENT ? CALLS_AGENTS_ONLY : CALLS_EXCLUSIVE;
    }
    return call_state;
}

bool volume_is_busy(const struct volume *volume)
{
    return volume_get_call_state(volume) != CALLS_NONE;
}
