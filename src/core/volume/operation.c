/* The operation table. A new step is one row and its functions. */
#include "core/policy/policy.h"
#include "core/runtime/runtime.h"
#include "core/volume/volume.h"

#include <assert.h>

static const struct operation_type operation_types[] = {
    /* clang-format off */
    [STEP__NO_STEP] = { "idle", "idle" },
    [STEP__CREATE] = { "creating", "created",
        disk_can_create, disk_build_create, on_create_done },
    [STEP__GET] = { "looking up the disk", "looked up",
        disk_can_start_step, disk_build_operation, on_describe_done, .is_read = true },
    [STEP__VALIDATE] = { "validating", "validated",
        disk_can_start_step, disk_build_validate, on_validate_done },
    [STEP__MODIFY] = { "modifying", "modified",
        disk_can_start_step, disk_build_modify, on_modify_done },
    [STEP__EXPAND] = { "expanding the disk", "disk expanded",
        disk_can_expand, disk_build_expand, on_expand_done },
    [STEP__DELETE] = { "deleting", "deleted",
        disk_can_delete, disk_build_delete, on_delete_done, .undoes = STEP__CREATE },
    [STEP__ATTACH] = { "attaching", "attached",
        attachment_can_start_step, attachment_build_operation, on_attachment_step_done,
        .undoes = STEP__DETACH, .on_sent = on_attach_sent },
    [STEP__DETACH] = { "detaching", "detached",
        attachment_can_start_step, attachment_build_operation, on_attachment_step_done,
        .undoes = STEP__ATTACH },
    [STEP__MOUNT] = { "mounting", "mounted",
        attachment_can_start_step, attachment_build_operation, on_attachment_step_done,
        .executor = EXECUTOR_AGENT },
    [STEP__UNMOUNT] = { "unmounting", "unmounted",
        attachment_can_start_step, attachment_build_operation, on_attachment_step_done,
        .executor = EXECUTOR_AGENT },
    [STEP__NODE_EXPAND] = { "expanding the file system", "file system expanded",
        attachment_can_start_step, attachment_build_operation, on_node_expand_done,
        .executor = EXECUTOR_AGENT },
    [STEP__SNAPSHOT] = { "taking the snapshot", "taken",
        snapshot_can_start_step, snapshot_build_operation, on_snapshot_create_done },
    [STEP__GROUP_SNAPSHOT] = { "taking the snapshots", "taken",
        snapshot_can_start_step, snapshot_build_operation, on_snapshot_create_done },
    [STEP__DELETE_SNAPSHOT] = { "deleting", "deleted",
        snapshot_can_start_step, snapshot_build_operation, on_snapshot_delete_done },
    [STEP__DELETE_GROUP_SNAPSHOT] = { "deleting", "deleted",
        snapshot_can_start_step, snapshot_build_operation, on_snapshot_delete_done },
    /* Only the audit starts these, with its own callbacks. */
    [STEP__LIST] = { "listing the disks", "listed", .is_read = true },
    [STEP__CAPACITY] = { "reading the capacity", "measured", .is_read = true },
    /* clang-format on */
};

Operation operation_init_for_volume(const struct core *core, const struct volume *volume, Step step,
                                    Sensitive *sensitive)
{
    const Volume *record = volume->record;
    const VolumeSpec *spec = record->spec;
    Operation operation = OPERATION__INIT;
    operation.step = step;
    operation.plugin = spec->plugin;
    operation.volume_id = record->id;
    operation.namespace_ = spec->namespace_;
    operation.volume = spec->name;
    operation.handle = record->handle;
    operation.fs_type = spec->fs_type;
    *sensitive = secrets_resolve(core, spec, record->secrets_class);
    operation.sensitive = spec->sensitive ? sensitive : nullptr;
    operation.ownership = spec->ownership;
    repeated_borrow(&operation, capabilities, spec, capabilities);
    repeated_borrow(&operation, context, record, context);
    return operation;
}

const struct operation_type *operation_get_type(Step step)
{
    assert((size_t)step < ARRAY_SIZE(operation_types));
    return &operation_types[step];
}

bool step_is_run_by_agent(Step step)
{
    return operation_get_type(step)->executor == EXECUTOR_AGENT;
}

bool operation_can_start(const struct core *core, const void *target, Step step, char **ret_reason)
{
    return operation_get_type(step)->precondition(core, target, step, ret_reason);
}

void operation_start(struct core *core, void *target, Step step)
{
    const struct operation_type *type = operation_get_type(step);
    struct operation_builder builder = { .step = step,
                                         .target = target,
                                         .call = { .type = type, .done = type->on_done } };
    type->build(core, &builder);
    call_start(core, &builder.call, &builder.operation);
    if (type->on_sent)
        type->on_sent(core, &builder);
    message_free(builder.parameters);
    vector_done(&builder.handles);
    free(builder.name);
}
