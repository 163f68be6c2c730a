/* The controller's calls on snapshots and their groups. */
#include "mock_driver.h"

#include "base/clock.h"

/* Creates the snapshot if it does not exist. It is ready after --snapshot-polls repeated calls. */
static enum grpc_code create_or_poll_snapshot(struct mock_call *call, const char *id,
                                              const char *volume_id, const char *group_id,
                                              Csi__Snapshot **ret)
{
    struct mock_driver *driver = call->driver;
    struct mock_snapshot *snapshot = map_get(&driver->snapshots, id);
    if (snapshot && !string_equal(snapshot->record->source_volume_id, volume_id))
        return mock_fail_call(call, GRPC_ALREADY_EXISTS, "%s is of another volume", id);
    if (!snapshot) {
        const struct mock_volume *volume = map_get(&driver->volumes, volume_id);
        if (!volume)
            return mock_fail_call(call, GRPC_NOT_FOUND, "there is no volume %s", volume_id);
        enum grpc_code code = mock_copy_data(call, volume_id, id);
        if (code != GRPC_OK)
            return code;
        snapshot = xmalloc(sizeof *snapshot);
        *snapshot = (struct mock_snapshot){ MESSAGE_NEW(csi__snapshot), driver->snapshot_polls };
        field_set(&snapshot->record->snapshot_id, id);
        field_set(&snapshot->record->source_volume_id, volume_id);
        field_set(&snapshot->record->group_snapshot_id, group_id);
        snapshot->record->size_bytes = volume->record->capacity_bytes;
        snapshot->record->creation_time = MESSAGE_NEW(csi__timestamp);
        snapshot->record->creation_time->seconds = (int64_t)(clock_get_unix_ms() / 1000);
        map_put(&driver->snapshots, id, snapshot);
    }
    snapshot->record->ready_to_use = snapshot->remaining_polls-- <= 0;
    *ret = message_copy(snapshot->record);
    return GRPC_OK;
}

enum grpc_code handle_create_snapshot(struct mock_call *call)
{
    const Csi__CreateSnapshotRequest *request = call->request;
    Csi__SnapshotEntry *reply = call->reply;
    return create_or_poll_snapshot(call, call->target_id, request->source_volume_id, "",
                                   &reply->snapshot);
}

enum grpc_code handle_delete_snapshot(struct mock_call *call)
{
    struct mock_snapshot *snapshot = map_get(&call->driver->snapshots, call->target_id);
    if (snapshot && *snapshot->record->group_snapshot_id)
        return mock_report_violation(call, GRPC_INVALID_ARGUMENT, "member-deleted-alone");
    if (snapshot)
        mock_remove_snapshot(call->driver, snapshot);
    return GRPC_OK;
}

enum grpc_code handle_create_group_snapshot(struct mock_call *call)
{
    const Csi__CreateVolumeGroupSnapshotRequest *request = call->request;
    Csi__VolumeGroupSnapshotResponse *reply = call->reply;
    if (!request->n_source_volume_ids)
        return mock_report_violation(call, GRPC_INVALID_ARGUMENT, "missing-field");
    repeated_each (const char, volume_id, request, source_volume_ids)
        if (!map_get(&call->driver->volumes, volume_id))
            return mock_fail_call(call, GRPC_NOT_FOUND, "there is no volume %s", volume_id);
    Csi__VolumeGroupSnapshot *group = reply->group_snapshot =
        MESSAGE_NEW(csi__volume_group_snapshot);
    field_set(&group->group_snapshot_id, call->target_id);
    /* Backwards, since CSI promises no order. */
    for (size_t i = request->n_source_volume_ids; i-- > 0;) {
        cleanup_free char *id = xasprintf("snap-%s-%zu", request->name, i);
        Csi__Snapshot *member = nullptr;
        enum grpc_code code = create_or_poll_snapshot(call, id, request->source_volume_ids[i],
                                                      call->target_id, &member);
        if (!member)
            return code;
        group->ready_to_use = repeated_add(group, snapshots, member)->ready_to_use;
    }
    return GRPC_OK;
}

enum grpc_code handle_delete_group_snapshot(struct mock_call *call)
{
    const Csi__VolumeGroupSnapshotRequest *request = call->request;
    cleanup_vector struct vector members = {};
    map_each (struct mock_snapshot, snapshot, &call->driver->snapshots)
        if (string_equal(snapshot->record->group_snapshot_id, call->target_id))
            vector_append(&members, snapshot);
    size_t named = 0;
    repeated_each (const char, id, request, snapshot_ids)
        vector_each (const struct mock_snapshot, member, &members)
            named += string_equal(member->record->snapshot_id, id);
    if (members.count && (named != members.count || named != request->n_snapshot_ids))
        return mock_report_violation(call, GRPC_INVALID_ARGUMENT, "wrong-members");
    vector_each (struct mock_snapshot, member, &members)
        mock_remove_snapshot(call->driver, member);
    return GRPC_OK;
}
