/* Adoption of an existing disk by its external_id. */
#include "core/object/object.h"
#include "core/recovery/recovery.h"
#include "core/request.h"
#include "core/runtime/runtime.h"
#include "core/volume/volume.h"
#include "model/disk_identity.h"
#include "model/grpc_code.h"
#include "model/pairs.h"

void on_describe_done(struct core *core, const struct driver_call *call,
                      const OperationResult *result)
{
    struct volume *volume = disk_end_call(core, call);
    Volume *record = volume->record;
    /* If the driver cannot find the disk, the validation reports that. */
    volume->is_described = !result_is_indeterminate(call->attempt, result) &&
                           result->status != OPERATION_RESULT__STATUS__UNSENT;
    if (volume->is_described && !result->n_disks && record->state == VOLUME__STATE__VALIDATING &&
        result->code != GRPC_UNIMPLEMENTED) {
        volume_mark_unverified(core, volume);
        object_mark_dirty(core, &volume->object);
    }
    repeated_each (Disk, disk, result, disks) {
        if (disk->bytes)
            record->capacity_bytes = disk->bytes;
        if (disk->n_topology)
            repeated_set(record, topology, disk, topology);
        repeated_each (Pair, pair, disk, context)
            if (!disk_metadata_is_key(pair->key) &&
                !pairs_get(REPEATED(record, context), pair->key))
                pairs_set(record, context, pair->key, pair->value);
        disk_metadata_adopt(volume, disk);
        if (record->state == VOLUME__STATE__VALIDATING)
            volume_check_adopted_attachments(core, volume, disk);
        object_mark_dirty(core, &volume->object);
    }
}

static void finish_adoption(struct core *core, struct volume *volume)
{
    struct error ignored; /* capacity_min has no effect on a disk that cannot be expanded */
    disk_metadata_confirm_name(volume);
    volume_mark_ready(core, volume);
    mount_report_apply_aliases(core, volume);
    if (volume->record->spec->capacity_min > volume->record->capacity_bytes)
        volume_expand(core, volume, volume->record->spec->capacity_min, &ignored);
}

static char *describe_adoption_failure(const struct volume *volume, const OperationResult *result)
{
    const VolumeSpec *spec = volume->record->spec;
    if (result->code != GRPC_NOT_FOUND)
        return xstrdup(volume->attempt.error);
    return xasprintf("the plugin %s has no disk with external_id \"%.200s\" (%s); find the id with "
                     "berth volume discover, and apply the volume again",
                     spec->plugin, spec->external_id, volume->attempt.error);
}

void on_validate_done(struct core *core, const struct driver_call *call,
                      const OperationResult *result)
{
    struct volume *volume = disk_end_call(core, call);
    if (volume->record->state != VOLUME__STATE__VALIDATING)
        return;
    if (result->status == OPERATION_RESULT__STATUS__OK) {
        finish_adoption(core, volume);
    } else if (call->attempt->is_final) {
        volume_clear_handle(core, volume);
        volume_clear_unexpected_attachment(volume);
        cleanup_free char *error = describe_adoption_failure(volume, result);
        volume_mark_failed(core, volume, error);
    }
}

void disk_reconcile_adoption(struct core *core, struct volume *volume)
{
    const VolumeSpec *spec = volume->record->spec;
    const char *driver = plugin_get_driver(core, spec->plugin);
    const Features *features = volume_get_features(core, volume);
    if (!driver || !features)
        return;
    struct error err;
    cleanup_free char *handle = disk_identity_normalize_handle(driver, spec->external_id);
    if (string_is_empty(volume->record->handle)) {
        if (volume_set_handle(core, volume, driver, handle, &err) < 0) {
            volume_mark_failed(core, volume, err.text);
            return;
        }
        verification_handle_adoption(core, volume);
    }
    if (spec->imported || !features->controller)
        finish_adoption(core, volume);
}

void disk_build_validate(struct core *core, struct operation_builder *builder)
{
    const struct volume *volume = builder->target;
    disk_build_operation(core, builder);
    repeated_borrow(&builder->operation, parameters, volume->record->spec, parameters);
}
