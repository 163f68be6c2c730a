/* A claim's links to its node, volumes and allocation. */
#include "core/object/object.h"
#include "core/runtime/runtime.h"

#include <assert.h>

struct claim *claim_add(struct core *core, Claim *record)
{
    struct claim *claim = xcalloc(1, sizeof *claim);
    claim->object = (struct object){ .kind = KIND_CLAIM, .index = core->index };
    claim->record = record;
    map_put(&core->claims, record->id, claim);
    if (core->next_sequence <= record->sequence)
        core->next_sequence = record->sequence + 1;
    return claim;
}

static void adjust_holder_counts(struct claim *claim, int change)
{
    vector_each (struct volume, volume, &claim->volumes)
        attachment_find(volume, claim->node)->holder_count += (size_t)change;
}

/* Placement counts the attach slots of tasks that are not granted yet. */
static void reserve_slots(struct claim *claim)
{
    vector_each (struct volume, volume, &claim->volumes) {
        if (attachment_find(volume, claim->node))
            continue;
        struct plugin_usage *usage =
            node_get_plugin_usage(claim->node, volume->record->spec->plugin);
        usage->reserved_count++;
        vector_append(&claim->slot_reservations, usage);
    }
}

static void release_reservations(struct claim *claim)
{
    vector_each (struct plugin_usage, usage, &claim->slot_reservations)
        usage->reserved_count--;
    vector_done(&claim->slot_reservations);
    list_remove(&claim->slot_wait_link);
    claim->blocking_volume = nullptr;
}

void claim_link(struct core *core, struct claim *claim)
{
    const Claim *record = claim->record;
    claim->node = node_find(core, record->node);
    assert(claim->node);
    list_append(&claim->node->claims, &claim->node_link);
    repeated_each (VolumeUse, use, record, uses) {
        struct volume *volume = map_get(&core->volumes, use->volume_id);
        assert(volume);
        vector_append(&claim->volumes, volume);
        vector_append(&volume->claims, claim);
    }
    if (record->granted)
        adjust_holder_counts(claim, +1);
    if (record->n_unknown_uses)
        list_append(&core->alias_claims, &claim->alias_link);
    if (record->work) {
        list_append(&claim->node->tasks, &claim->task_link);
        claim->allocation = map_get(&core->allocations, record->work->allocation_id);
        if (claim->allocation)
            vector_append(&claim->allocation->claims, claim);
        if (!record->granted)
            reserve_slots(claim);
        disk_migration_link_claim(core, claim);
    }
    object_enqueue(core, &claim->object);
}

static void notify_volume(struct core *core, struct volume *volume)
{
    object_mark_status_changed(core, &volume->object);
    object_enqueue(core, &volume->object);
}

static void notify_related_objects(struct core *core, struct claim *claim)
{
    object_mark_status_changed(core, &claim->node->object);
    vector_each (struct volume, volume, &claim->volumes)
        notify_volume(core, volume);
    if (claim->record->n_unknown_uses)
        list_each (struct attachment, attachment, &claim->node->attachments, node_link)
            if (!string_is_empty(attachment->record->pre_restore_id))
                notify_volume(core, attachment->volume);
    if (claim->allocation)
        job_mark_changed(core, claim->allocation->job);
}

struct claim *claim_create(struct core *core, struct node *node, Claim *record)
{
    field_set(&record->node, node_get_name(node));
    record->sequence = core->next_sequence;
    record->created_ms = core->wall_ms;
    record->generation = node->record->generation;
    record->granted = record->revoked = false;
    struct claim *claim = claim_add(core, record);
    claim_link(core, claim);
    object_mark_dirty(core, &claim->object);
    notify_related_objects(core, claim);
    return claim;
}

void claim_mark_granted(struct core *core, struct claim *claim)
{
    claim->record->granted = true;
    claim->agent_notified = claim->is_node_ineligible = false;
    release_reservations(claim);
    adjust_holder_counts(claim, +1);
    object_mark_dirty(core, &claim->object);
    notify_related_objects(core, claim);
    vector_each (struct volume, volume, &claim->volumes) {
        emit_info_event(core, &volume->object, claim->node, "granted to %s", claim->record->holder);
        /* A new holder retries the step, even after a final error. */
        struct attempt *attempt = &attachment_find(volume, claim->node)->attempt;
        if (attempt->is_final && attempt->step != STEP__NODE_EXPAND)
            attempt_reset(attempt);
    }
    if (claim->allocation)
        allocation_handle_grant(core, claim);
    jobs_retry_for_claim(core, claim);
}

void claim_free(void *object)
{
    struct claim *claim = object;
    vector_done(&claim->volumes);
    vector_done(&claim->slot_reservations);
    message_free(claim->record);
    free(claim->last_wait_reason);
    free(claim);
}

static void unlink_from_volume(struct core *core, struct claim *claim, struct volume *volume)
{
    vector_remove(&volume->claims, claim);
    if (claim->record->granted)
        emit_info_event(core, &volume->object, claim->node, "released by %s",
                        claim->record->holder);
    /* Waiting claims are reconciled first, so that one on the same node reuses the mount. */
    vector_each (struct claim, other, &volume->claims)
        if (!other->record->granted)
            object_enqueue(core, &other->object);
}

void claim_remove(struct core *core, struct claim *claim)
{
    notify_related_objects(core, claim);
    if (claim->record->granted)
        adjust_holder_counts(claim, -1);
    release_reservations(claim);
    vector_each (struct volume, volume, &claim->volumes)
        unlink_from_volume(core, claim, volume);
    if (claim->allocation)
        allocation_unlink_claim(core, claim->allocation, claim);
    list_remove(&claim->node_link);
    list_remove(&claim->task_link);
    disk_migration_unlink_claim(core, claim);
    list_remove(&claim->alias_link);
    object_erase(core, &claim->object);
    map_remove(&core->claims, claim->record->id);
    jobs_retry_for_claim(core, claim);
    claim_free(claim);
    transaction_split_if_full(core);
}

void claim_withdraw(struct core *core, struct claim *claim, const char *reason)
{
    assert(!claim->record->granted);
    if (!claim->record->work || claim->prepare_sent)
        claim_send_update(core, claim->node, TO_AGENT__BODY_REVOKE, claim->record->id, reason,
                          ERROR_NONE);
    claim_remove(core, claim);
}

void claim_revoke(struct core *core, struct claim *claim, const char *reason)
{
    if (claim->record->revoked)
        return;
    claim->record->revoked = true;
    claim->agent_notified = false;
    field_set(&claim->record->revoked_for, reason);
    object_mark_dirty(core, &claim->object);
    object_enqueue(core, &claim->object);
    notify_related_objects(core, claim);
}
