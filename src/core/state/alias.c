/* A volume that a rollback lost stays mounted under an id that the store lacks. The node's record
 * lists such unknown mounts, and their holders' claims list them as unknown uses. Once the disk is
 * adopted, the node has an attachment with the old id as its alias. */
#include "core/state/state.h"

MountReport *alias_find_mount(const struct node *node, const char *volume_id)
{
    repeated_each (MountReport, mount, node->record, unknown_mounts)
        if (string_equal(mount->volume_id, volume_id))
            return mount;
    return nullptr;
}

struct volume *alias_find_volume(const struct core *core, const MountReport *mount)
{
    const char *driver = mount ? plugin_get_driver(core, mount->plugin) : nullptr;
    return driver ? volume_find_by_handle(core, driver, mount->handle) : nullptr;
}

struct volume *alias_find_adopted_volume(const struct core *core, const MountReport *mount)
{
    struct volume *volume = alias_find_volume(core, mount);
    if (!volume || volume->record->state == VOLUME__STATE__READY)
        return volume;
    return volume->record->state == VOLUME__STATE__DELETING ? volume : nullptr;
}

bool alias_is_held_by(const struct core *core, const struct volume *volume,
                      const struct claim *claim)
{
    repeated_each (const VolumeUse, use, claim->record, unknown_uses)
        if (alias_find_volume(core, alias_find_mount(claim->node, use->volume_id)) == volume)
            return true;
    return false;
}

const struct claim *alias_find_holding_claim(const struct core *core, const struct volume *volume,
                                             const struct node *node)
{
    list_each (const struct claim, claim, &core->alias_claims, alias_link)
        if ((!node || claim->node == node) && alias_is_held_by(core, volume, claim))
            return claim;
    return nullptr;
}

int alias_check_name(const struct core *core, const char *namespace, const char *name,
                     struct error *err)
{
    list_each (const struct claim, claim, &core->alias_claims, alias_link) {
        repeated_each (const VolumeUse, use, claim->record, unknown_uses) {
            const MountReport *mount = alias_find_mount(claim->node, use->volume_id);
            if (mount && string_equal(use->volume, name) &&
                string_equal(claim->record->namespace_, namespace) &&
                !alias_find_adopted_volume(core, mount))
                return error_set(err, ERROR_CONFLICT,
                                 "%s on %s uses a volume %s that the store's rollback lost; adopt "
                                 "its disk with external_id = \"%.200s\"",
                                 claim->record->holder, node_get_name(claim->node), name,
                                 mount->handle);
        }
    }
    return 0;
}
