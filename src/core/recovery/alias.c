/* Maintains unknown mounts and aliases; see state/alias.c. */
#include "core/object/object.h"
#include "core/recovery/recovery.h"
#include "core/runtime/runtime.h"

/* A node unmounts an unknown volume while its holder is between two runs. */
static void revoke_unmounted_holders(struct core *core, const struct node *node)
{
    list_each (struct claim, claim, &node->claims, node_link) {
        repeated_each (const VolumeUse, use, claim->record, unknown_uses)
            if (!alias_find_mount(node, use->volume_id))
                claim_revoke(core, claim, "its volume is unknown since the store's rollback");
        transaction_split_if_full(core);
    }
    jobs_retry_placement(core);
}

/* Except after a rollback or a fence, an unknown id is only a deleted volume's leftover record. */
void alias_update_unknown_mounts(struct core *core, struct node *node, const Hello *hello)
{
    Node *record = node->record;
    bool may_have_lost_records = record->unreported || hello->generation < record->generation;
    if (!may_have_lost_records && !record->n_unknown_mounts)
        return;
    cleanup_vector struct vector unknown = {};
    repeated_each (MountReport, mount, hello, mounts)
        if (!map_get(&core->volumes, mount->volume_id) &&
            (may_have_lost_records || alias_find_mount(node, mount->volume_id)))
            vector_append(&unknown, mount);
    repeated_replace(&record->n_unknown_mounts, &record->unknown_mounts, unknown.count,
                     unknown.items);
    repeated_each (MountReport, mount, record, unknown_mounts) {
        mount->generation = record->generation; /* only a later fence proves it unmounted */
        mount->expected = false;                /* the rollback may have lost the mount operation */
    }
    object_mark_dirty(core, &node->object);
    revoke_unmounted_holders(core, node);
}

void alias_move_unknown_uses(const struct node *node, Claim *record)
{
    for (size_t i = record->n_uses; i-- > 0;) {
        VolumeUse *use = record->uses[i];
        if (!alias_find_mount(node, use->volume_id))
            continue;
        repeated_add(record, unknown_uses, message_copy(use));
        repeated_remove(record, uses, use);
    }
}

void alias_remove(struct core *core, struct attachment *attachment)
{
    MountReport *mount = alias_find_mount(attachment->node, attachment->record->pre_restore_id);
    if (mount) {
        repeated_remove(attachment->node->record, unknown_mounts, mount);
        object_mark_dirty(core, &attachment->node->object);
    }
    field_set(&attachment->record->pre_restore_id, nullptr);
    /* Each rollback may have left the disk mounted under another id. */
    repeated_each (const MountReport, other, attachment->node->record, unknown_mounts)
        if (alias_find_volume(core, other) == attachment->volume)
            field_set(&attachment->record->pre_restore_id, other->volume_id);
}
