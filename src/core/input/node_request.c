/* Draining and removing a node. */
#include "core/object/object.h"
#include "core/recovery/recovery.h"
#include "core/request.h"
#include "core/runtime/runtime.h"

void node_drain(struct core *core, struct node *node, bool force)
{
    node->record->draining = true;
    node->record->drain_forced = force;
    node->record->leaving = false;
    emit_info_event(core, &node->object, node, force ? "draining by force" : "draining");
    node_mark_changed(core, node);
}

void node_drain_until_reboot(struct core *core, struct node *node)
{
    bool leaving = node->record->leaving || !node->record->draining;
    node_drain(core, node, true);
    node->record->leaving = leaving;
}

int node_undrain(struct core *core, struct node *node, struct error *err)
{
    if (node->record->fencing)
        return error_set(err, ERROR_CONFLICT, "%s is being fenced: wait for that to end",
                         node_get_name(node));
    core->is_roster_stale |= node->record->fenced;
    node->record->draining = node->record->drain_forced = node->record->fenced = false;
    emit_info_event(core, &node->object, node, "accepts claims again");
    node_mark_changed(core, node);
    return 0;
}

int node_remove(struct core *core, struct node *node, struct error *err)
{
    const char *name = node_get_name(node);
    if (node->record->fencing)
        return error_set(err, ERROR_CONFLICT, "%s is being fenced: wait for that to end", name);
    if (node->attachments.count || node->claims.count || node->record->unreported) {
        if (node->record->fenced)
            return error_set(err, ERROR_UNAVAILABLE,
                             "its volumes are still being detached: see "
                             "berth node status %s",
                             name);
        return error_set(err, ERROR_CONFLICT,
                         "%s may still hold volumes or tasks. If it runs: berth node drain %s. If "
                         "it is off: berth node fence %s --is-off",
                         name, name, name);
    }
    if (node->outgoing_disks.count && !node->record->fenced)
        return error_set(err, ERROR_CONFLICT,
                         "%s has an ephemeral disk that is still to be copied: see berth node "
                         "status %s. To discard the disk, turn the node off and run: berth node "
                         "fence %s --is-off",
                         name, name, name);
    list_each (struct claim, claim, &node->outgoing_disks, disk_source_link)
        list_remove(&claim->disk_source_link);
    node_disconnect(core, node);
    emit_info_event(core, &node->object, node, "removed");
    node_erase(core, node);
    roster_publish(core);
    return 0;
}
