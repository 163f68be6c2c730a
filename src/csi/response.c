/* Validates the response of a successful call and converts it to an OperationResult. */
#include "base/string_util.h"
#include "csi/internal.h"
#include "model/message.h"
#include "model/redact.h"

static const char no_id[] = "it has an empty id";
static const char negative_size[] = "it has a negative size";
static const char too_large[] = "its ids or contexts are too large: 64 KiB is the limit";

static constexpr size_t STORED_MAX_BYTES = 64 << 10;
static constexpr size_t CONDITION_MAX_BYTES = 512;

/* Response fields are stored in records and sent in operations, and all volumes share the store and
 * the link. CSI's own size limits are far lower, but real drivers exceed them. */
const char *csi_check_size(const void *message)
{
    return protobuf_c_message_get_packed_size(message) > STORED_MAX_BYTES ? too_large : nullptr;
}

static Disk *add_disks(struct csi_exchange *exchange, size_t count)
{
    Disk *disks = csi_allocations_add(&exchange->allocations, count, sizeof *disks);
    exchange->result.disks = csi_allocations_add(&exchange->allocations, count, sizeof(void *));
    exchange->result.n_disks = count;
    for (size_t i = 0; i < count; i++) {
        disk__init(&disks[i]);
        exchange->result.disks[i] = &disks[i];
    }
    return disks;
}

static char *read_condition(struct csi_exchange *exchange, const Csi__VolumeCondition *condition)
{
    if (!condition || !condition->abnormal)
        return "";
    cleanup_free char *masked =
        redact_text(string_or_default(condition->message, "abnormal"), exchange->sensitive);
    char *text = xstrndup(masked, CONDITION_MAX_BYTES);
    vector_append(&exchange->allocations, text);
    return text;
}

static const char *read_volume(const Csi__Volume *volume, Disk *disk)
{
    if (!volume || string_is_empty(volume->volume_id))
        return no_id;
    disk->handle = volume->volume_id;
    disk->bytes = volume->capacity_bytes;
    repeated_borrow(disk, context, volume, volume_context);
    repeated_borrow(disk, topology, volume, accessible_topology);
    return disk->bytes < 0 ? negative_size : csi_check_size(volume);
}

static const char *read_entry(struct csi_exchange *exchange, const Csi__VolumeEntry *entry,
                              Disk *disk)
{
    if (entry->status && exchange->lists_attachments)
        repeated_borrow(disk, node_ids, entry->status, published_node_ids);
    if (entry->status)
        disk->condition = read_condition(exchange, entry->status->volume_condition);
    return read_volume(entry->volume, disk);
}

static const char *read_create(struct csi_exchange *exchange, const void *message)
{
    const Csi__CreateVolumeResponse *response = message;
    return read_volume(response->volume, add_disks(exchange, 1));
}

static const char *read_get(struct csi_exchange *exchange, const void *message)
{
    Disk *disk = add_disks(exchange, 1);
    return read_entry(exchange, message, disk);
}

static const char *read_list(struct csi_exchange *exchange, const void *message)
{
    const Csi__ListVolumesResponse *response = message;
    if (*response->next_token && string_equal(response->next_token, exchange->target_id))
        return "it names the same page as the next";
    exchange->result.page_token = response->next_token;
    Disk *disks = add_disks(exchange, response->n_entries);
    const char *reason = nullptr;
    for (size_t i = 0; i < response->n_entries && !reason; i++)
        reason = read_entry(exchange, response->entries[i], &disks[i]);
    return reason;
}

static const char *read_attach(struct csi_exchange *exchange, const void *message)
{
    const Csi__ControllerPublishVolumeResponse *response = message;
    repeated_borrow(&exchange->result, publish_context, response, publish_context);
    return csi_check_size(response);
}

/* Drivers that do not track sizes return 0. */
static const char *read_new_size(struct csi_exchange *exchange, int64_t bytes)
{
    exchange->result.bytes = bytes ? bytes : exchange->bytes;
    return bytes < 0 ? negative_size : nullptr;
}

static const char *read_expand(struct csi_exchange *exchange, const void *message)
{
    const Csi__ControllerExpandVolumeResponse *response = message;
    exchange->result.node_expand = response->node_expansion_required;
    if (response->capacity_bytes > 0 && response->capacity_bytes < exchange->bytes)
        return "its new size is less than was asked for";
    return read_new_size(exchange, response->capacity_bytes);
}

static const char *read_node_expand(struct csi_exchange *exchange, const void *message)
{
    const Csi__NodeExpandVolumeResponse *response = message;
    return read_new_size(exchange, response->capacity_bytes);
}

static const char *read_capacity(struct csi_exchange *exchange, const void *message)
{
    const Csi__GetCapacityResponse *response = message;
    exchange->result.bytes = response->available_capacity;
    return response->available_capacity < 0 ? negative_size : nullptr;
}

static const char *read_snapshot_record(const Csi__Snapshot *snapshot, Disk *disk)
{
    if (!snapshot || string_is_empty(snapshot->snapshot_id))
        return no_id;
    disk->handle = snapshot->snapshot_id;
    disk->bytes = snapshot->size_bytes;
    disk->source = snapshot->source_volume_id;
    disk->ready = snapshot->ready_to_use;
    return disk->bytes < 0 ? negative_size : csi_check_size(snapshot);
}

static const char *read_snapshot(struct csi_exchange *exchange, const void *message)
{
    const Csi__SnapshotEntry *response = message;
    Disk *disk = add_disks(exchange, 1);
    const char *reason = read_snapshot_record(response->snapshot, disk);
    disk->source = exchange->target_id; /* drivers omit it, or encode it differently */
    return reason;
}

static const char *read_group(struct csi_exchange *exchange, const void *message)
{
    const Csi__VolumeGroupSnapshot *group =
        ((const Csi__VolumeGroupSnapshotResponse *)message)->group_snapshot;
    if (!group || string_is_empty(group->group_snapshot_id))
        return no_id;
    if (strlen(group->group_snapshot_id) > STORED_MAX_BYTES)
        return too_large;
    if (group->n_snapshots != exchange->member_count)
        return "it does not have one snapshot for each volume";
    exchange->result.group_handle = group->group_snapshot_id;
    Disk *disks = add_disks(exchange, group->n_snapshots);
    for (size_t i = 0; i < group->n_snapshots; i++) {
        const char *reason = read_snapshot_record(group->snapshots[i], &disks[i]);
        if (reason || string_is_empty(disks[i].source))
            return reason ? reason : "a snapshot does not name its volume";
        disks[i].ready |= group->ready_to_use;
    }
    return nullptr;
}

static const char *read_stats(struct csi_exchange *exchange, const void *message)
{
    const Csi__NodeGetVolumeStatsResponse *response = message;
    Health *health = &exchange->health;
    health->volume_id = exchange->target_id;
    health->condition = read_condition(exchange, response->volume_condition);
    repeated_each (const Csi__VolumeUsage, usage, response, usage) {
        if (usage->total < 0 || usage->used < 0)
            return negative_size;
        if (usage->unit == CSI__VOLUME_USAGE__UNIT__BYTES) {
            health->total_bytes = usage->total;
            health->used_bytes = usage->used;
        } else if (usage->unit == CSI__VOLUME_USAGE__UNIT__INODES) {
            health->total_inodes = usage->total;
            health->used_inodes = usage->used;
        }
    }
    return nullptr;
}

const char *csi_exchange_read_response(struct csi_exchange *exchange, const void *response)
{
    static const char *(*const readers[CSI_RPC_COUNT])(struct csi_exchange *, const void *) = {
        [CSI_CREATE_VOLUME] = read_create,
        [CSI_GET_VOLUME] = read_get,
        [CSI_LIST_VOLUMES] = read_list,
        [CSI_ATTACH] = read_attach,
        [CSI_EXPAND] = read_expand,
        [CSI_GET_CAPACITY] = read_capacity,
        [CSI_CREATE_SNAPSHOT] = read_snapshot,
        [CSI_CREATE_GROUP_SNAPSHOT] = read_group,
        [CSI_NODE_EXPAND] = read_node_expand,
        [CSI_NODE_STATS] = read_stats,
    };
    return readers[exchange->rpc] ? readers[exchange->rpc](exchange, response) : nullptr;
}
