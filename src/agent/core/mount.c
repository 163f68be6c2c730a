/* The mount object: creation, indexes and predicates. */
#include "agent/core/internal.h"
#include "model/name.h"

struct agent_mount *mount_get_or_add(struct agent_core *core, const char *volume_id)
{
    struct agent_mount *mount = map_get(&core->mounts, volume_id);
    if (!mount) {
        size_t size = strlen(volume_id) + 1;
        mount = xcalloc(1, sizeof *mount + size);
        memcpy(mount->id, volume_id, size);
        map_put(&core->mounts, volume_id, mount);
    }
    mount_enqueue(core, mount);
    return mount;
}

void mount_load(struct agent_core *core, MountRecord *record)
{
    struct agent_mount *mount = mount_get_or_add(core, record->volume_id);
    mount->record = record;
    map_put(&core->mounts_by_name, name_make_key(record->namespace_, record->volume).text, mount);
    if (string_equal(record->boot_id, core->config.boot_id)) {
        mount->has_unknown_call = !record->ready;
        return;
    }
    mount->has_unknown_call = string_equal(record->cleanup_boot_id, core->config.boot_id);
    mount_invalidate(record);
    field_set_message(&record->device, nullptr);
}

MountRecord *mount_new_record(const struct agent_core *core, const struct agent_mount *mount)
{
    MountRecord *record = MESSAGE_NEW(mount_record);
    field_set(&record->volume_id, mount->id);
    record->directory = xasprintf("%s/%s", core->config.volumes_directory, mount->id);
    record->target_path = xasprintf("%s/" TARGET_NAME, record->directory);
    return record;
}

void mount_add_unnamed_record(struct agent_core *core, struct agent_mount *mount, bool is_block)
{
    MountRecord *record = mount->record = mount_new_record(core, mount);
    field_set(&record->boot_id, core->config.boot_id);
    record->generation = core->record->generation;
    record->capability = MESSAGE_NEW(capability);
    record->capability->attachment_mode =
        is_block ? ATTACHMENT_MODE__BLOCK_DEVICE : ATTACHMENT_MODE__FILE_SYSTEM;
    mount_rename(core, mount, DEFAULT_NAMESPACE, mount->id);
}

void mount_free(struct agent_mount *mount)
{
    list_each (struct pending_operation, pending, &mount->operations, link)
        pending_operation_free(pending);
    list_remove(&mount->run_link);
    vector_done(&mount->holders);
    message_free(mount->record);
    message_free(mount->usage);
    message_free(mount->scanned);
    arena_message_free(mount->uncertain_operation);
    free(mount->condition);
    free(mount);
}

const MountRecord *agent_core_get_mount(const struct agent_core *core, const char *volume_id)
{
    const struct agent_mount *mount = map_get(&core->mounts, volume_id);
    return mount ? mount->record : nullptr;
}

void mount_enqueue(struct agent_core *core, struct agent_mount *mount)
{
    list_append(&core->runnable_mounts, &mount->run_link);
}

void mount_enqueue_holders(struct agent_core *core, struct agent_mount *mount)
{
    vector_each (struct agent_holder, holder, &mount->holders)
        holder_enqueue(core, holder);
}

void mount_arm_timer(struct agent_core *core, struct agent_mount *mount, uint64_t time_ms)
{
    if (!mount->timer_ms || time_ms < mount->timer_ms)
        mount->timer_ms = time_ms;
    agent_core_arm_timer(core, time_ms);
}

static void unindex_name(struct agent_core *core, const struct agent_mount *mount)
{
    struct name_key key = name_make_key(mount->record->namespace_, mount->record->volume);
    if (map_get(&core->mounts_by_name, key.text) == mount)
        map_remove(&core->mounts_by_name, key.text);
}

void mount_rename(struct agent_core *core, struct agent_mount *mount, const char *namespace,
                  const char *name)
{
    unindex_name(core, mount);
    field_set(&mount->record->namespace_, namespace);
    field_set(&mount->record->volume, name);
    map_put(&core->mounts_by_name, name_make_key(namespace, name).text, mount);
}

void mount_drop_record(struct agent_core *core, struct agent_mount *mount)
{
    unindex_name(core, mount);
    message_free(TAKE(mount->record));
    free(TAKE(mount->condition));
    mount->has_failed_teardown = false;
}

void mount_invalidate(MountRecord *record)
{
    record->ready = false;
    if (record->staged == STEP_STATE__PRESENT)
        record->staged = STEP_STATE__UNCERTAIN;
    if (record->published == STEP_STATE__PRESENT)
        record->published = STEP_STATE__UNCERTAIN;
}

bool mount_is_usable(const struct agent_mount *mount)
{
    list_each (const struct pending_operation, pending, &mount->operations, link)
        if (pending->operation->step == STEP__UNMOUNT)
            return false;
    return mount->record && mount->record->ready;
}

const char *mount_get_started_holder_name(const struct agent_mount *mount)
{
    vector_each (const struct agent_holder, holder, &mount->holders)
        if (holder_is_started(holder))
            return holder->record->claim->holder;
    return nullptr;
}

void mount_set_staging_path(MountRecord *record)
{
    field_take(&record->staging_path, xasprintf("%s/" STAGING_NAME, record->directory));
}

struct pending_operation *mount_get_active_operation(const struct agent_mount *mount)
{
    struct pending_operation *pending =
        list_first(&mount->operations, struct pending_operation, link);
    return pending && pending->steps ? pending : nullptr;
}

void pending_operation_free(struct pending_operation *pending)
{
    list_remove(&pending->link);
    arena_message_free(pending->operation);
    message_free(pending->result);
    free(pending);
}
