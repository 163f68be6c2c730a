/* Tracks which node has an allocation's ephemeral disk. It counts as moved only once the new node
 * reports a durable copy. Until then a new placement fetches from the old node, and that node's
 * drain does not complete. */
#include "core/object/object.h"
#include "core/runtime/runtime.h"

static bool is_migration_required(const Claim *claim)
{
    const AllocationSpec *work = claim->work;
    const EphemeralDisk *disk = work->group ? work->group->ephemeral_disk : nullptr;
    return disk && disk->migrate && *work->previous_node &&
           !string_equal(work->previous_node, claim->node);
}

const char *disk_migration_get_source(const struct allocation *allocation)
{
    return string_or_default(allocation->record->disk_node, allocation->record->node);
}

void disk_migration_link_claim(struct core *core, struct claim *claim)
{
    const Claim *record = claim->record;
    if (!claim->allocation || !is_migration_required(record) ||
        (record->granted && string_is_empty(claim->allocation->record->disk_node)))
        return;
    struct node *source = node_find(core, record->work->previous_node);
    if (source)
        list_append(&source->outgoing_disks, &claim->disk_source_link);
}

void disk_migration_unlink_claim(struct core *core, struct claim *claim)
{
    struct list *claims = claim->disk_source_link.list;
    if (claims)
        object_mark_status_changed(core,
                                   &CONTAINER_OF(claims, struct node, outgoing_disks)->object);
    list_remove(&claim->disk_source_link);
}

void disk_migration_update_source(struct core *core, struct claim *claim)
{
    const char *source = disk_migration_get_source(claim->allocation);
    if (claim->record->granted || string_equal(claim->record->work->previous_node, source))
        return;
    disk_migration_unlink_claim(core, claim);
    field_set(&claim->record->work->previous_node, source);
    claim->prepare_sent = false;
    object_mark_dirty(core, &claim->object);
    disk_migration_link_claim(core, claim);
}

void disk_migration_handle_grant(struct claim *claim)
{
    Allocation *record = claim->allocation->record;
    if (!is_migration_required(claim->record))
        field_set(&record->disk_node, nullptr);
    else if (!string_equal(record->node, claim->record->node))
        field_set(&record->disk_node, claim->record->work->previous_node);
}

void disk_migration_handle_report(struct core *core, struct claim *claim, const Report *report)
{
    struct allocation *allocation = claim->allocation;
    Allocation *record = allocation->record;
    if (!report->has_disk || !string_equal(record->node, claim->record->node))
        return;
    disk_migration_unlink_claim(core, claim);
    if (string_is_empty(record->disk_node))
        return;
    if (report->disk_lost)
        emit_warning_event(core, &allocation->job->object, claim->node,
                           "%s[%u] starts with an empty ephemeral disk: the one on node %s is gone",
                           record->group, record->index, record->disk_node);
    field_set(&record->disk_node, nullptr);
    object_mark_dirty(core, &allocation->object);
    job_mark_changed(core, allocation->job);
}

static bool is_disk_required(const struct allocation *allocation, const struct node *node)
{
    const GroupSpec *group = allocation ? allocation_get_group(allocation) : nullptr;
    const EphemeralDisk *disk = group ? group->ephemeral_disk : nullptr;
    return disk && (disk->sticky || disk->migrate) &&
           allocation->record->state != ALLOCATION__STATE__COMPLETE &&
           (string_equal(allocation->record->disk_node, node_get_name(node)) ||
            string_equal(allocation->record->node, node_get_name(node)));
}

void disk_migration_handle_expiry(struct core *core, const struct node *node, char *allocation_id)
{
    /* After a rollback, the records may lack the allocation or name its previous node. */
    if (core_is_recovering(core) ||
        is_disk_required(map_get(&core->allocations, allocation_id), node))
        return;
    ToAgent message = TO_AGENT__INIT;
    message.body_case = TO_AGENT__BODY_DISCARD_ALLOCATION;
    message.discard_allocation = allocation_id;
    emit_agent_message(core, node, &message);
}
