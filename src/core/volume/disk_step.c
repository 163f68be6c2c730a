/* The steps that involve no node: shared code, modify and delete. */
#include "core/object/object.h"
#include "core/policy/policy.h"
#include "core/runtime/runtime.h"
#include "core/volume/volume.h"
#include "model/grpc_code.h"

static bool is_disk_possibly_created(const Volume *record)
{
    return record->in_doubt || record->pending_step == STEP__CREATE;
}

bool disk_is_detached_everywhere(const struct volume *volume, Step step, char **ret_reason)
{
    if (!string_is_empty(volume->record->spec->held_elsewhere))
        return FAIL_WITH_REASON(
            ret_reason,
            "it is still attached to %s; once it is detached there, run: berth volume release %s",
            volume->record->spec->held_elsewhere, volume_format_argument(volume).text);
    if (volume->unexpected_node_id)
        return FAIL_WITH_REASON(ret_reason, "%s", volume->drift_text);
    vector_each (struct attachment, attachment, &volume->attachments)
        if (step == STEP__DELETE || attachment_has_disk(attachment))
            return FAIL_WITH_REASON(
                ret_reason, "%s once it is detached from %s",
                step == STEP__DELETE ? "it is deleted"
                                     : "its driver expands disks only offline, so it is expanded",
                attachment->record->node);
    return true;
}

struct volume *disk_end_call(struct core *core, const struct driver_call *call)
{
    struct volume *volume = (struct volume *)call->owner;
    volume_notify_call_ended(core, volume);
    return volume;
}

void disk_abandon_step(struct core *core, struct volume *volume, const char *description)
{
    field_take(&volume->record->error, xasprintf("%s: %s", description, volume->attempt.error));
    attempt_reset(&volume->attempt);
    object_mark_dirty(core, &volume->object);
}

void on_modify_done(struct core *core, const struct driver_call *call,
                    const OperationResult *result)
{
    struct volume *volume = disk_end_call(core, call);
    Volume *record = volume->record;
    if (result->status == OPERATION_RESULT__STATUS__OK) {
        /* If the user changed them during the call, the driver's parameters are outdated. */
        if (volume->modified_index <= call->index)
            repeated_set(record, mutable_parameters, record->spec, mutable_parameters);
        else
            repeated_clear(record, mutable_parameters);
        object_mark_dirty(core, &volume->object);
    } else if (call->attempt->is_final && volume->modified_index <= call->index) {
        repeated_set(record->spec, mutable_parameters, record, mutable_parameters);
        disk_abandon_step(core, volume, "it was not modified");
    } else {
        call->attempt->is_final = false;
    }
}

void on_delete_done(struct core *core, const struct driver_call *call,
                    const OperationResult *result)
{
    struct volume *volume = disk_end_call(core, call);
    if (result->status == OPERATION_RESULT__STATUS__OK || result->code == GRPC_NOT_FOUND) {
        volume_remove(core, volume);
        return;
    }
    if (result_is_indeterminate(call->attempt, result))
        return;
    volume->record->pending_step = STEP__NO_STEP;
    volume->record->in_doubt |= !result_had_no_effect(call->attempt, result);
    object_mark_dirty(core, &volume->object);
    if (result->status == OPERATION_RESULT__STATUS__REFUSED && !volume->record->in_doubt) {
        /* The disk is intact. A retry would delete it later, when the user does not expect it. */
        disk_abandon_step(core, volume, "it was not deleted");
        volume_mark_ready(core, volume);
    }
}

/* Requests are checked on arrival. This covers one that arrived before its driver's name was known,
 * or that an earlier release accepted. */
static void reconcile_location(struct core *core, struct volume *volume)
{
    Volume *record = volume->record;
    struct error err;
    if (disk_get_next_step(core, volume) == STEP__CREATE &&
        (record->state == VOLUME__STATE__CREATING || is_disk_possibly_created(record)) &&
        location_reserve(core, volume, &err) < 0) {
        record->pending_step = STEP__NO_STEP;
        volume_mark_failed(core, volume, err.text);
    } else if (record->state == VOLUME__STATE__DELETING &&
               location_check_delete(core, volume, &err) < 0) {
        record->pending_step = STEP__NO_STEP;
        field_take(&record->error, xasprintf("it was not deleted: %s", err.text));
        volume_mark_ready(core, volume);
    }
}

bool disk_reconcile(struct core *core, struct volume *volume)
{
    Volume *record = volume->record;
    const Features *features = volume_get_features(core, volume);
    if (volume_is_busy(volume))
        return true;
    if (record->state != VOLUME__STATE__READY)
        reconcile_location(core, volume);
    if (record->state == VOLUME__STATE__VALIDATING)
        disk_reconcile_adoption(core, volume);
    if (record->state == VOLUME__STATE__CREATING && features && !features->create &&
        !is_disk_possibly_created(record) && controller_find(core, record->spec->plugin))
        volume_mark_failed(core, volume, "its driver cannot create volumes: give an external_id");
    if (record->expand_bytes && disk_is_expanded_by_nodes(core, volume))
        disk_record_expansion(core, volume, record->expand_bytes, 0, true);
    if (record->state == VOLUME__STATE__DELETING && string_is_empty(record->handle) &&
        !is_disk_possibly_created(record) && !volume->attachments.count) {
        emit_info_event(core, &volume->object, nullptr, "deleted");
        volume_remove(core, volume);
        return false;
    }
    return true;
}

bool disk_can_start_step(const struct core *core, const void *volume, Step, char **ret_reason)
{
    return controller_can_serve_volume(core, volume, ret_reason) &&
           !volume_has_unreported_node(core, volume, ret_reason);
}

bool disk_can_delete(const struct core *core, const void *volume, Step step, char **ret_reason)
{
    return disk_can_start_step(core, volume, step, ret_reason) &&
           disk_is_detached_everywhere(volume, step, ret_reason) &&
           volume_can_undo_step(volume, step, nullptr, ret_reason);
}

void disk_build_operation(struct core *core, struct operation_builder *builder)
{
    struct volume *volume = builder->target;
    volume->attempt.is_repeat = volume->record->pending_step == builder->step;
    builder->operation =
        operation_init_for_volume(core, volume, builder->step, &builder->sensitive);
    builder->call.owner = &volume->object;
    builder->call.attempt = &volume->attempt;
}

void disk_record_intent(struct core *core, struct volume *volume, Step step)
{
    volume->record->pending_step = step;
    object_mark_dirty(core, &volume->object);
}

void disk_build_modify(struct core *core, struct operation_builder *builder)
{
    const struct volume *volume = builder->target;
    disk_build_operation(core, builder);
    repeated_borrow(&builder->operation, mutable_parameters, volume->record->spec,
                    mutable_parameters);
}

void disk_build_delete(struct core *core, struct operation_builder *builder)
{
    disk_build_operation(core, builder);
    disk_record_intent(core, builder->target, STEP__DELETE);
}
