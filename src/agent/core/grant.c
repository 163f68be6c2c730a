/* Grants: from the leader, or from the agent itself while it has no session. */
#include "agent/core/internal.h"
#include "model/name.h"

static void apply_grant(struct agent_core *core, struct agent_holder *holder, uint64_t generation)
{
    Holder *record = holder->record;
    record->claim->granted = true;
    record->claim->generation = generation;
    record->lapsed = holder->is_unverified = false;
    holder_link_mounts(core, holder);
}

static bool is_same_grant(const Claim *local, const Claim *granted)
{
    for (size_t i = 0; i < local->n_uses; i++)
        if (!string_equal(local->uses[i]->volume_id, granted->uses[i]->volume_id))
            return false;
    return local->granted && local->generation == granted->generation;
}

/* `local` keeps the path and sub-path that the user requested. */
static void merge_granted_use(struct agent_core *core, VolumeUse *local, const VolumeUse *granted,
                              const char *namespace)
{
    field_set(&local->volume_id, granted->volume_id);
    field_set_message(&local->capability, granted->capability);
    local->read_only |= granted->read_only;
    local->limit = granted->limit;
    struct agent_mount *mount = map_get(&core->mounts, local->volume_id);
    if (mount && mount->record)
        mount_rename(core, mount, namespace, granted->volume);
}

static struct agent_holder *add_task_holder(struct agent_core *core, const Claim *claim)
{
    Holder *record = MESSAGE_NEW(holder);
    record->claim = message_copy(claim);
    record->claim->granted = false;
    record->detached = true;
    struct agent_holder *holder = holder_add(core, record);
    holder->is_claim_sent = holder->is_queued = true;
    return holder;
}

void grant_handle_message(struct agent_core *core, const Claim *claim)
{
    struct agent_holder *holder = map_get(&core->holders, claim->id);
    if (!holder && claim->kind == CLAIM__KIND__TASK)
        holder = add_task_holder(core, claim);
    if (holder && claim->work && !holder->record->claim->work && holder_is_started(holder) &&
        !holder->stop_reason)
        return recovery_adopt_task(core, holder, claim);
    if (!holder || holder->record->state != HOLDER__STATE__WAITING || holder->stop_reason)
        return;
    if (claim->work && !holder->record->claim->work) { /* recovered, and no longer running */
        field_set_message(&holder->record->claim, claim);
        holder->record->claim->granted = false;
    }
    Claim *local = holder->record->claim;
    if (local->n_uses != claim->n_uses || is_same_grant(local, claim))
        return;
    for (size_t i = 0; i < local->n_uses; i++)
        merge_granted_use(core, local->uses[i], claim->uses[i], local->namespace_);
    apply_grant(core, holder, claim->generation);
}

static bool has_writer(const struct agent_mount *mount)
{
    vector_each (const struct agent_holder, holder, &mount->holders)
        repeated_each (const VolumeUse, use, holder->record->claim, uses)
            if (!use->read_only && string_equal(use->volume_id, mount->id))
                return true;
    return false;
}

/* Only the leader can check a request for another mode against the other nodes. */
static bool can_admit_use(const struct agent_mount *mount, const VolumeUse *use)
{
    const Capability *mounted = mount->record->capability, *requested = use->capability;
    if (requested && requested->attachment_mode &&
        requested->attachment_mode != mounted->attachment_mode)
        return false;
    if (requested && requested->access_mode && requested->access_mode != mounted->access_mode)
        return false;
    if (mounted->access_mode == ACCESS_MODE__SINGLE_NODE_SINGLE_WRITER)
        return mount->holders.count == 0;
    if (mounted->access_mode == ACCESS_MODE__MULTI_NODE_SINGLE_WRITER)
        return use->read_only || has_writer(mount);
    return use->read_only || access_mode_is_writable(mounted->access_mode);
}

static struct agent_mount *find_mount_of_use(const struct agent_core *core, const Claim *claim,
                                             const VolumeUse *use)
{
    return map_get(&core->mounts_by_name, name_make_key(claim->namespace_, use->volume).text);
}

bool grant_try_locally(struct agent_core *core, struct agent_holder *holder)
{
    Claim *claim = holder->record->claim;
    repeated_each (const VolumeUse, use, claim, uses) {
        const struct agent_mount *mount = find_mount_of_use(core, claim, use);
        if (!mount || !mount_is_usable(mount) || !can_admit_use(mount, use))
            return false;
    }
    repeated_each (VolumeUse, use, claim, uses) {
        const struct agent_mount *mount = find_mount_of_use(core, claim, use);
        field_set(&use->volume_id, mount->id);
        field_set_message(&use->capability, mount->record->capability);
    }
    apply_grant(core, holder, core->record->generation);
    return true;
}
