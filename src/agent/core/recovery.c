/* The journal may have been rolled back to any earlier state, so at start-up its records are
 * reconciled with the kernel's state. The kernel has no names, capabilities or task specs; the
 * leader's next operation or grant supplies those. */
#include "agent/core/internal.h"

static bool is_same_device(const Device *recorded, const Device *actual)
{
    return recorded && (!actual->number || recorded->number == actual->number) &&
           (!actual->disk ||
            (recorded->disk == actual->disk && recorded->sequence == actual->sequence));
}

static bool has_user(const KernelState *state, const char *volume_id)
{
    repeated_each (const KernelUser, user, state, users)
        repeated_each (const VolumeUse, use, user, uses)
            if (string_equal(use->volume_id, volume_id))
                return true;
    return false;
}

/* A call of the previous agent may still be running, so wherever the volume's directory exists, the
 * volume may become staged and published. */
static void recover_mount(struct agent_core *core, const KernelState *state,
                          const KernelMount *actual)
{
    bool is_in_use = actual->published || actual->staged || actual->device->disk ||
                     has_user(state, actual->volume_id);
    struct agent_mount *mount = mount_get_or_add(core, actual->volume_id);
    if (!mount->record) {
        mount_add_unnamed_record(core, mount, actual->block);
        mount->record->expected = true; /* the leader knows whether it requested the mount */
    }
    MountRecord *record = mount->record;
    if (string_is_empty(record->handle))
        field_set_message(&mount->scanned, actual);
    mount->is_recovered = record->ready && !core->config.is_rolled_back &&
                          (record->trusted || is_same_device(record->device, actual->device));
    if (mount->is_recovered)
        return;
    if (!is_in_use && !core->config.is_rolled_back &&
        !string_equal(record->boot_id, core->config.boot_id))
        return;
    record->ready = false;
    mount->has_unknown_call = true;
    record->expected &= !is_in_use;
    field_set(&record->boot_id, core->config.boot_id);
    if (actual->staged && string_is_empty(record->staging_path))
        mount_set_staging_path(record);
    record->published = STEP_STATE__UNCERTAIN;
    if (!string_is_empty(record->staging_path))
        record->staged = STEP_STATE__UNCERTAIN;
    if ((actual->device->number || actual->device->disk) &&
        !is_same_device(record->device, actual->device))
        field_set_message(&record->device, actual->device);
    outbox_save_mount(core, mount);
}

static void recover_mounts(struct agent_core *core, const KernelState *state)
{
    cleanup_map struct map directories = {};
    repeated_each (KernelMount, actual, state, mounts) {
        recover_mount(core, state, actual);
        map_put(&directories, actual->volume_id, actual);
    }
    map_each (struct agent_mount, mount, &core->mounts) {
        MountRecord *record = mount->record;
        const KernelMount *actual = map_get(&directories, mount->id);
        if (record && !actual) { /* only a teardown removes the directory */
            mount_drop_record(core, mount);
            outbox_save_record(core, KEY_MOUNT, mount->id, nullptr);
        } else if (record && record->ready && !record->trusted && !actual->published) {
            mount_invalidate(record);
            outbox_save_mount(core, mount);
        }
    }
}

/* Returns true if `holder` has started and claims at least the access that `user` has. */
static bool is_holder_of(const struct agent_holder *holder, const KernelUser *user)
{
    const Claim *claim = holder->record->claim;
    if (!holder_is_started(holder) || claim->kind != user->kind)
        return false;
    if (user->kind != CLAIM__KIND__MOUNT && user->kind != CLAIM__KIND__CONTAINER)
        return true;
    const VolumeUse *claimed = claim->uses[0], *actual = user->uses[0];
    return string_equal(claimed->volume_id, actual->volume_id) &&
           (user->kind == CLAIM__KIND__CONTAINER || actual->read_only || !claimed->read_only);
}

static struct agent_holder *find_holder(const struct agent_core *core, const KernelUser *user)
{
    if (!string_is_empty(user->holder_id))
        return map_get(&core->holders, user->holder_id);
    if (user->kind == CLAIM__KIND__MOUNT)
        return map_get(&core->holders_by_target, user->uses[0]->path);
    const struct agent_mount *mount = map_get(&core->mounts, user->uses[0]->volume_id);
    vector_each (struct agent_holder, holder, &mount->holders)
        if (is_holder_of(holder, user))
            return holder;
    return nullptr;
}

static char *describe_user(const KernelUser *user)
{
    switch (user->kind) {
    case CLAIM__KIND__MOUNT:
        return xasprintf("mount at %s", user->uses[0]->path);
    case CLAIM__KIND__COMMAND:
        return xstrdup("a command of berth run");
    case CLAIM__KIND__CONTAINER:
        return xstrdup("containers of Docker or Podman");
    default:
        return xstrdup("a task that the journal did not list");
    }
}

static void copy_identity(Claim *claim, VolumeUse *use, const MountRecord *record)
{
    field_set(&claim->namespace_, record->namespace_);
    field_set(&use->volume, record->volume);
    field_set_message(&use->capability, record->capability);
}

static struct agent_holder *add_recovered_holder(struct agent_core *core, const KernelUser *user,
                                                 const char *id)
{
    Holder *record = MESSAGE_NEW(holder);
    Claim *claim = record->claim = MESSAGE_NEW(claim);
    char new_id[ID_SIZE];
    random_generate_id(&core->config.random, new_id);
    field_set(&claim->id, string_or_default(id, new_id));
    field_set(&claim->node, core->host->name);
    field_take(&claim->holder, describe_user(user));
    claim->kind = user->kind;
    claim->granted = true;
    claim->generation = GENERATION_UNKNOWN;
    repeated_set(claim, uses, user, uses);
    repeated_each (VolumeUse, use, claim, uses)
        copy_identity(claim, use, agent_core_get_mount(core, use->volume_id));
    record->state = HOLDER__STATE__RUNNING;
    record->own_path = user->own_path;
    record->detached = record->ran = true;
    struct agent_holder *holder = holder_add(core, record);
    holder->is_claim_sent = holder->is_queued = true;
    holder_link_mounts(core, holder);
    holder_set_sources(holder);
    outbox_save_holder(core, holder);
    return holder;
}

static bool has_mount_records(const struct agent_core *core, const KernelUser *user)
{
    repeated_each (const VolumeUse, use, user, uses)
        if (!agent_core_get_mount(core, use->volume_id))
            return false;
    return true;
}

static void recover_user(struct agent_core *core, const KernelUser *user)
{
    struct agent_holder *holder = find_holder(core, user);
    if (holder && is_holder_of(holder, user)) {
        holder->is_unverified = false;
        /* The volume may have been mounted again since, with another device number. */
        if (user->kind == CLAIM__KIND__MOUNT && holder->record->n_sources &&
            has_mount_records(core, user) &&
            !agent_core_get_mount(core, user->uses[0]->volume_id)->ready)
            holder->record->sources[0]->device = 0;
        return;
    }
    if (!has_mount_records(core, user))
        return;
    if (holder && !string_is_empty(user->holder_id))
        holder_remove(core, holder);
    else if (holder)
        holder_end(core, holder);
    add_recovered_holder(core, user, user->holder_id);
}

/* Only the runner of a mount or a task starts a holder again. A task that has reported its end is
 * only cleaned up. */
static bool is_restartable(const Holder *record)
{
    if (record->claim->kind == CLAIM__KIND__MOUNT)
        return true;
    return record->claim->kind == CLAIM__KIND__TASK &&
           (!record->report || record->report->state < ALLOCATION__STATE__FAILED);
}

void agent_core_recover(struct agent_core *core, const KernelState *state)
{
    map_each (struct agent_holder, holder, &core->holders)
        holder->is_unverified = holder->record->claim->granted &&
                                holder->record->state != HOLDER__STATE__ENDED &&
                                is_restartable(holder->record);
    recover_mounts(core, state);
    repeated_each (const KernelUser, user, state, users)
        recover_user(core, user);
    /* Such a holder may have ended, and its volumes may be in use elsewhere. */
    map_each (struct agent_holder, holder, &core->holders) {
        if (holder->is_unverified && holder->record->state != HOLDER__STATE__ENDED)
            holder_suspend_grant(core, holder);
    }
}

void recovery_name_holders(struct agent_core *core, struct agent_mount *mount)
{
    vector_each (struct agent_holder, holder, &mount->holders) {
        repeated_each (VolumeUse, use, holder->record->claim, uses) {
            if (!volume_use_is_unnamed(use) || !string_equal(use->volume_id, mount->id))
                continue;
            holder_remove_target(core, holder);
            copy_identity(holder->record->claim, use, mount->record);
            holder_add_target(core, holder);
            outbox_save_holder(core, holder);
        }
    }
}

void recovery_adopt_task(struct agent_core *core, struct agent_holder *holder, const Claim *claim)
{
    field_set_message(&holder->record->claim, claim);
    holder_link_mounts(core, holder);
    holder_set_sources(holder);
    outbox_save_holder(core, holder);
    outbox_add_action(core, ACTION_ADOPT, holder->record);
}
