/* The create request is stored before the first call, so that every retry by any leader is
 * identical. */
#include "core/object/object.h"
#include "core/policy/policy.h"
#include "core/recovery/recovery.h"
#include "core/runtime/runtime.h"
#include "core/volume/volume.h"
#include "model/pairs.h"

/* Drivers that label a disk from Kubernetes' name parameters. Others may refuse unknown keys. */
static const char *const drivers_with_name_tags[] = {
    "ebs.csi.aws.com",  "csi.hetzner.cloud", "pd.csi.storage.gke.io", "disk.csi.azure.com",
    "rbd.csi.ceph.com", "nfs.csi.k8s.io",    "smb.csi.k8s.io",        "cinder.csi.openstack.org",
};

static bool can_plan_create(const struct core *core, const struct volume *volume, char **ret_reason)
{
    const VolumeSpec *spec = volume->record->spec;
    if (core_is_recovering(core) && string_is_empty(volume->record->create_name))
        return FAIL_WITH_REASON(ret_reason,
                                "its disk may have been created before " RECOVERY_ADVICE);
    if (!string_is_empty(volume->record->create_name) || spec->n_required ||
        !controller_get_features(core, spec->plugin)->topology)
        return true;
    map_each (const struct node, node, &core->nodes)
        if (node_can_use_new_volume(core, spec, node))
            return true;
    return FAIL_WITH_REASON(
        ret_reason,
        "waiting for a node that can use it, since the plugin %s creates each disk in one zone",
        spec->plugin);
}

/* The name derives from the volume's id, so after a rollback the create returns the existing disk
 * and not a new, empty one. */
static void plan_create(const struct core *core, struct volume *volume)
{
    Volume *record = volume->record;
    const struct controller *controller = controller_find(core, record->spec->plugin);
    const char *id = record->id;
    uint32_t length = controller->config->name_length;
    field_take(&record->create_name, length && length < strlen("berth-") + strlen(id)
                                         ? xasprintf("b%.*s", (int)length - 1, id)
                                         : xasprintf("berth-%s", id));
    repeated_clear(record, create_requisite);
    if (controller->plugin->features->topology)
        volume_select_topologies(core, volume);
}

static void apply_created_disk(struct core *core, struct volume *volume, const Disk *disk)
{
    Volume *record = volume->record;
    struct error err;
    if (volume_set_handle(core, volume, plugin_get_driver(core, record->spec->plugin), disk->handle,
                          &err) < 0) {
        error_prefix(&err, "the driver returned another volume's disk");
        volume_mark_failed(core, volume, err.text);
        return;
    }
    record->capacity_bytes = disk->bytes ? disk->bytes : record->spec->capacity_min;
    repeated_each (Pair, pair, disk, context)
        pairs_set(record, context, pair->key, pair->value);
    repeated_set(record, topology, disk, topology);
    repeated_set(record, mutable_parameters, record->spec, mutable_parameters);
    repeated_clear(record, create_requisite);
    volume_unreference_source(core, volume);
    if (record->unverified_after_restore)
        volume_mark_unverified(core, volume);
    if (record->unverified_after_restore && record->state == VOLUME__STATE__DELETING)
        field_set(&record->error, "it was not deleted: it has a disk from before the store's "
                                  "rollback, which may hold data");
    if (record->state == VOLUME__STATE__CREATING || record->unverified_after_restore)
        volume_mark_ready(core, volume);
}

static void abandon_create(struct core *core, struct volume *volume)
{
    const Volume *record = volume->record;
    const char *snapshot = record->spec->from_snapshot; /* the driver knows only its handle */
    cleanup_free char *error =
        string_is_empty(snapshot)
            ? xstrdup(volume->attempt.error)
            : xasprintf("restore snapshot %s: %s", snapshot, volume->attempt.error);
    if (record->in_doubt)
        string_append(&error, "; ", "an earlier attempt may have left a disk named %s",
                      record->create_name);
    if (record->state == VOLUME__STATE__CREATING || record->in_doubt)
        volume_mark_failed(core, volume, error);
}

void on_create_done(struct core *core, const struct driver_call *call,
                    const OperationResult *result)
{
    struct volume *volume = (struct volume *)call->owner;
    Volume *record = volume->record;
    volume_notify_call_ended(core, volume);
    if (result_is_indeterminate(call->attempt, result))
        return;
    record->pending_step = STEP__NO_STEP;
    object_mark_dirty(core, &volume->object);
    if (result->status == OPERATION_RESULT__STATUS__OK && result->n_disks) {
        record->in_doubt = false;
        apply_created_disk(core, volume, result->disks[0]);
        return;
    }
    record->in_doubt |= !result_had_no_effect(call->attempt, result);
    if (call->attempt->is_final)
        abandon_create(core, volume);
    else if (!record->in_doubt)
        field_set(&record->create_name, nullptr); /* the next attempt may select a better zone */
}

static bool has_name_tag_support(const char *driver)
{
    for (size_t i = 0; i < ARRAY_SIZE(drivers_with_name_tags); i++)
        if (string_equal(drivers_with_name_tags[i], driver))
            return true;
    return false;
}

/* Returns an owned message in which only `parameters` is set. */
static VolumeSpec *build_create_parameters(const struct core *core, const Volume *record)
{
    VolumeSpec *holder = MESSAGE_NEW(volume_spec);
    if (has_name_tag_support(plugin_get_driver(core, record->spec->plugin))) {
        pairs_set(holder, parameters, "csi.storage.k8s.io/pvc/name", record->spec->name);
        pairs_set(holder, parameters, "csi.storage.k8s.io/pvc/namespace", record->spec->namespace_);
        pairs_set(holder, parameters, "csi.storage.k8s.io/pv/name", record->create_name);
    }
    repeated_each (Pair, pair, record->spec, parameters)
        pairs_set(holder, parameters, pair->key, pair->value);
    return holder;
}

bool disk_can_create(const struct core *core, const void *volume, Step, char **ret_reason)
{
    return controller_can_serve_volume(core, volume, ret_reason) &&
           can_plan_create(core, volume, ret_reason) &&
           volume_is_free_of_lost_calls(core, volume, ret_reason);
}

void disk_build_create(struct core *core, struct operation_builder *builder)
{
    struct volume *volume = builder->target;
    Volume *record = volume->record;
    const VolumeSpec *spec = record->spec;
    disk_build_operation(core, builder);
    if (string_is_empty(record->create_name))
        plan_create(core, volume);
    if (!volume->attempt.is_repeat)
        disk_record_intent(core, volume, STEP__CREATE);
    builder->parameters = build_create_parameters(core, record);
    disk_metadata_add_to_create(core, volume, builder->parameters);

    Operation *operation = &builder->operation;
    operation->name = record->create_name;
    operation->bytes = spec->capacity_min;
    operation->limit_bytes = spec->capacity_max;
    bool is_clone = !string_is_empty(spec->clone) || !string_is_empty(spec->clone_id);
    *(is_clone ? &operation->source_volume : &operation->source_snapshot) = record->source_handle;
    repeated_borrow(operation, parameters, builder->parameters, parameters);
    repeated_borrow(operation, mutable_parameters, spec, mutable_parameters);
    repeated_borrow(operation, requisite, record, create_requisite);
    repeated_borrow(operation, preferred, record, create_requisite);
}
