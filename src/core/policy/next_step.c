/* The next step of a disk or an attachment. */
#include "core/policy/policy.h"
#include "model/access.h"
#include "model/pairs.h"

bool attachment_needs_expansion(const struct attachment *attachment)
{
    const Plugin *plugin = node_find_plugin(attachment->node, attachment_get_plugin_id(attachment));
    return attachment->record->expanded_bytes < attachment->volume->record->node_expand_bytes &&
           access_mode_is_writable(attachment->record->capability->access_mode) && plugin &&
           plugin->features->node_expand;
}

Step attachment_get_next_step(const struct core *core, const struct attachment *attachment)
{
    const Attachment *record = attachment->record;
    if (record->pending_step)
        return record->pending_step; /* it may be running, so it is repeated until it has a definite
                                        result */
    if (record->detach_deferred)
        return record->mounted != STEP_STATE__ABSENT ? STEP__UNMOUNT : STEP__DETACH;
    if (!attachment->holder_count || (record->repair && record->mounted != STEP_STATE__ABSENT)) {
        if (record->mounted != STEP_STATE__ABSENT)
            return STEP__UNMOUNT;
        return record->attached != STEP_STATE__ABSENT ? STEP__DETACH : STEP__NO_STEP;
    }
    const Features *features = controller_get_features(core, attachment_get_plugin_id(attachment));
    bool known = features && !controller_is_missing(core, attachment_get_plugin_id(attachment));
    bool attaches = known ? features->attach : record->mounted != STEP_STATE__PRESENT;
    if (attaches && record->attached != STEP_STATE__PRESENT)
        return STEP__ATTACH;
    if (record->mounted != STEP_STATE__PRESENT)
        return STEP__MOUNT;
    return attachment_needs_expansion(attachment) ? STEP__NODE_EXPAND : STEP__NO_STEP;
}

bool disk_is_expanded_offline(const struct core *core, const struct volume *volume)
{
    const Features *features = volume_get_features(core, volume);
    return features && features->expand_offline && !features->expand_online;
}

Step disk_get_next_step(const struct core *core, const struct volume *volume)
{
    const Volume *record = volume->record;
    const Features *features = volume_get_features(core, volume);
    switch (record->state) {
    case VOLUME__STATE__CREATING:
        return STEP__CREATE;
    case VOLUME__STATE__VALIDATING:
        return features && features->get && !volume->is_described ? STEP__GET : STEP__VALIDATE;
    case VOLUME__STATE__DELETING:
        /* Only a retry of the create returns the handle of a disk that it may have created. */
        return string_is_empty(record->handle) ? STEP__CREATE : STEP__DELETE;
    case VOLUME__STATE__READY:
        if (record->pending_step)
            return record->pending_step;
        if (!pairs_equal(REPEATED(record, mutable_parameters),
                         REPEATED(record->spec, mutable_parameters)))
            return STEP__MODIFY;
        return record->expand_bytes ? STEP__EXPAND : STEP__NO_STEP;
    default:
        return STEP__NO_STEP;
    }
}
