/* The snapshot and group snapshot RPCs. A group exists once its record, written last, does. */
#include "base/clock.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/string_util.h"
#include "base/string_vector.h"
#include "driver/pool/image.h"
#include "driver/rpc/handlers.h"
#include "driver/rpc/request.h"
#include "driver/volume/consistent_copy.h"
#include "driver/volume/content.h"
#include "driver/volume/volume.h"
#include "model/message.h"

#include <errno.h>

static constexpr int GROUP_MAX_VOLUMES = 128;

struct snapshot_member {
    const char *volume_id;
    struct pool_id id;
    struct driver_volume volume;
    struct temporary_image temporary;
};

/* Returns an owned message, or nullptr. */
static Csi__Snapshot *describe_snapshot(const struct pool *pool, const char *id, struct error *err)
{
    int64_t bytes;
    if (pool_image_get_size(pool, POOL_SNAPSHOTS, id, &bytes, err) < 0)
        return nullptr;
    cleanup_message PoolSnapshot *record =
        pool_read_record(pool, POOL_SNAPSHOTS, id, &pool_snapshot__descriptor, err);
    if (!record)
        return nullptr;
    Csi__Snapshot *snapshot = MESSAGE_NEW(csi__snapshot);
    field_set(&snapshot->snapshot_id, id);
    field_set(&snapshot->source_volume_id, record->source_volume);
    field_set(&snapshot->group_snapshot_id, record->group);
    snapshot->size_bytes = bytes;
    snapshot->ready_to_use = true;
    snapshot->creation_time = MESSAGE_NEW(csi__timestamp);
    snapshot->creation_time->seconds = (int64_t)(record->created_at_ms / 1000);
    snapshot->creation_time->nanos = (int32_t)(record->created_at_ms % 1000) * 1000000;
    return snapshot;
}

static int copy_members(const struct pool *pool, struct snapshot_member *members, size_t count,
                        const char *group, struct error *err)
{
    cleanup_free struct copy_request *copies = xcalloc(count, sizeof *copies);
    for (size_t i = 0; i < count; i++) {
        struct snapshot_member *member = &members[i];
        if (driver_volume_lock(&member->volume, pool, member->volume_id, err) < 0)
            return -1;
        if (driver_volume_check_image(&member->volume, err) < 0)
            return content_make_error_final(err);
        if (temporary_image_create(&member->temporary, pool, POOL_SNAPSHOTS, member->id.text, err) <
            0)
            return -1;
        copies[i] = (struct copy_request){ .volume_id = member->volume_id,
                                           .target_fd = member->temporary.fd,
                                           .is_exclusive = member->volume.record->preallocate };
    }
    cleanup_message PoolSnapshot *record = MESSAGE_NEW(pool_snapshot);
    field_set(&record->group, group);
    record->created_at_ms = clock_get_unix_ms();
    if (consistent_copy_create(pool, copies, count, err) < 0)
        return -1;
    for (size_t i = 0; i < count; i++) {
        field_set(&record->source_volume, members[i].volume_id);
        field_set_message(&record->content, members[i].volume.record->content);
        if (content_inspect_image(members[i].temporary.fd, record->content, err) < 0 ||
            pool_write_record(pool, POOL_SNAPSHOTS, members[i].id.text, record, err) < 0 ||
            temporary_image_commit(&members[i].temporary, err) < 0)
            return -1;
    }
    return 0;
}

/* Creates all `count` snapshots, or none. */
static int create_snapshots(const struct pool *pool, struct snapshot_member *members, size_t count,
                            const char *group, struct error *err)
{
    for (size_t i = 0; i < count; i++)
        members[i].volume = NO_DRIVER_VOLUME;
    int status = copy_members(pool, members, count, group, err);
    int saved_errno = errno;
    for (size_t i = 0; i < count; i++) {
        temporary_image_done(&members[i].temporary);
        driver_volume_close(&members[i].volume);
        if (status < 0)
            (void)pool_remove_object(pool, POOL_SNAPSHOTS, members[i].id.text, &(struct error){});
    }
    errno = saved_errno;
    return status;
}

int rpc_create_snapshot(const struct pool *pool, const void *request_message,
                        void *response_message, struct error *err)
{
    const Csi__CreateSnapshotRequest *request = request_message;
    Csi__SnapshotEntry *response = response_message;
    if (request_require_field(request->name, "name", err) < 0 ||
        request_require_field(request->source_volume_id, "source_volume_id", err) < 0 ||
        request_reject_parameters(REPEATED(request, parameters), err) < 0)
        return -1;
    struct snapshot_member member = { .volume_id = request->source_volume_id,
                                      .id = pool_make_id(request->name) };
    const char *id = member.id.text;
    cleanup_close int lock_fd = pool_lock_object(pool, POOL_SNAPSHOTS, id, err);
    if (lock_fd < 0)
        return -1;
    if (!(response->snapshot = describe_snapshot(pool, id, err))) {
        if (err->code != ERROR_NOT_FOUND || create_snapshots(pool, &member, 1, "", err) < 0)
            return -1;
        return (response->snapshot = describe_snapshot(pool, id, err)) ? 0 : -1;
    }
    if (!string_equal(response->snapshot->source_volume_id, member.volume_id))
        return FAIL_WITH_STATUS(GRPC_ALREADY_EXISTS, err, "snapshot %s exists, of another volume",
                                id);
    return file_sync_parent(pool_get_path(pool, POOL_SNAPSHOTS, id, IMAGE_SUFFIX).text, err);
}

int rpc_delete_snapshot(const struct pool *pool, const void *request_message, void *,
                        struct error *err)
{
    const char *id = ((const Csi__DeleteSnapshotRequest *)request_message)->snapshot_id;
    if (!pool_id_is_valid(id))
        return request_require_field(id, "snapshot_id", err);
    cleanup_close int lock_fd = pool_lock_object(pool, POOL_SNAPSHOTS, id, err);
    if (lock_fd < 0)
        return -1;
    cleanup_message Csi__Snapshot *snapshot = describe_snapshot(pool, id, err);
    if (!snapshot && err->code != ERROR_NOT_FOUND)
        return -1;
    if (snapshot && *snapshot->group_snapshot_id)
        return error_set(err, ERROR_INVALID, "snapshot %s is part of %s; delete that group instead",
                         id, snapshot->group_snapshot_id);
    return pool_remove_object(pool, POOL_SNAPSHOTS, id, err);
}

int rpc_list_snapshots(const struct pool *pool, const void *request_message, void *response_message,
                       struct error *err)
{
    const Csi__ListSnapshotsRequest *request = request_message;
    Csi__ListSnapshotsResponse *response = response_message;
    cleanup_string_vector struct vector ids = {};
    struct request_page page;
    if (request_parse_page(request->max_entries, request->starting_token, &page, err) < 0)
        return -1;
    if (*request->snapshot_id)
        vector_append(&ids, xstrdup(request->snapshot_id));
    else if (pool_list_ids(pool, POOL_SNAPSHOTS, IMAGE_SUFFIX, &ids, err) < 0)
        return -1;
    vector_each (const char, id, &ids) {
        if (strcmp(id, page.last_id) <= 0)
            continue;
        cleanup_message Csi__Snapshot *snapshot = describe_snapshot(pool, id, err);
        if (!snapshot && err->code == ERROR_SYSTEM)
            return -1;
        if (!snapshot || (*request->source_volume_id &&
                          !string_equal(request->source_volume_id, snapshot->source_volume_id)))
            continue;
        if (!request_add_page_entry(&page, id, &response->next_token))
            break;
        repeated_add(response, entries, MESSAGE_NEW(csi__snapshot_entry))->snapshot =
            TAKE(snapshot);
    }
    return 0;
}

/* Returns an owned record, which has no members if there is no such group, or nullptr. */
static PoolGroup *read_group(const struct pool *pool, const char *id, struct error *err)
{
    if (request_require_field(id, "group_snapshot_id", err) < 0)
        return nullptr;
    if (!pool_id_is_valid(id))
        return MESSAGE_NEW(pool_group);
    return pool_read_record(pool, POOL_GROUPS, id, &pool_group__descriptor, err);
}

static bool has_id(size_t count, char *const *ids, const char *required_id)
{
    pointers_each (const char, id, ids, count)
        if (string_equal(id, required_id))
            return true;
    return false;
}

static bool has_members(const PoolGroup *group, size_t count, char *const *ids)
{
    repeated_each (const char, id, group, snapshots)
        if (!has_id(count, ids, id))
            return false;
    return count == group->n_snapshots;
}

static int describe_group(const struct pool *pool, const char *id, const PoolGroup *group,
                          Csi__VolumeGroupSnapshotResponse *response, struct error *err)
{
    Csi__VolumeGroupSnapshot *description = response->group_snapshot =
        MESSAGE_NEW(csi__volume_group_snapshot);
    field_set(&description->group_snapshot_id, id);
    description->ready_to_use = true;
    repeated_each (const char, member, group, snapshots) {
        Csi__Snapshot *snapshot = describe_snapshot(pool, member, err);
        if (!snapshot)
            return -1;
        repeated_add(description, snapshots, snapshot);
    }
    field_set_message(&description->creation_time, description->snapshots[0]->creation_time);
    return 0;
}

static int plan_group(const Csi__CreateVolumeGroupSnapshotRequest *request,
                      struct snapshot_member *members, PoolGroup *group, struct error *err)
{
    for (size_t i = 0; i < request->n_source_volume_ids; i++) {
        const char *volume_id = request->source_volume_ids[i];
        if (has_id(i, request->source_volume_ids, volume_id))
            return error_set(err, ERROR_INVALID, "source_volume_ids names a volume twice");
        members[i] =
            (struct snapshot_member){ .volume_id = volume_id,
                                      .id = pool_compute_digest(request->name, volume_id) };
        repeated_add(group, snapshots, xstrdup(members[i].id.text));
    }
    return 0;
}

int rpc_create_group_snapshot(const struct pool *pool, const void *request_message,
                              void *response_message, struct error *err)
{
    const Csi__CreateVolumeGroupSnapshotRequest *request = request_message;
    size_t count = request->n_source_volume_ids;
    if (count == 0 || count > GROUP_MAX_VOLUMES)
        return error_set(err, ERROR_INVALID, "a group has 1 to %d volumes", GROUP_MAX_VOLUMES);
    cleanup_free struct snapshot_member *members = xcalloc(count, sizeof *members);
    cleanup_message PoolGroup *group = MESSAGE_NEW(pool_group);
    if (request_require_field(request->name, "name", err) < 0 ||
        request_reject_parameters(REPEATED(request, parameters), err) < 0 ||
        plan_group(request, members, group, err) < 0)
        return -1;
    struct pool_id id = pool_make_id(request->name);
    cleanup_close int lock_fd = pool_lock_object(pool, POOL_GROUPS, id.text, err);
    cleanup_message PoolGroup *existing = lock_fd < 0 ? nullptr : read_group(pool, id.text, err);
    if (!existing)
        return -1;
    if (existing->n_snapshots && !has_members(existing, REPEATED(group, snapshots)))
        return FAIL_WITH_STATUS(GRPC_ALREADY_EXISTS, err, "group %s exists, of other volumes",
                                id.text);
    if ((!existing->n_snapshots && create_snapshots(pool, members, count, id.text, err) < 0) ||
        pool_write_record(pool, POOL_GROUPS, id.text, group, err) < 0)
        return -1;
    return describe_group(pool, id.text, group, response_message, err);
}

static int check_members(const PoolGroup *group, const Csi__VolumeGroupSnapshotRequest *request,
                         struct error *err)
{
    if (request->n_snapshot_ids && !has_members(group, REPEATED(request, snapshot_ids)))
        return error_set(err, ERROR_INVALID, "snapshot_ids are not the members of group %s",
                         request->group_snapshot_id);
    return 0;
}

int rpc_get_group_snapshot(const struct pool *pool, const void *request_message,
                           void *response_message, struct error *err)
{
    const Csi__VolumeGroupSnapshotRequest *request = request_message;
    const char *id = request->group_snapshot_id;
    cleanup_message PoolGroup *group = read_group(pool, id, err);
    if (!group)
        return -1;
    if (!group->n_snapshots)
        return error_set(err, ERROR_NOT_FOUND, "the pool has no group \"%.200s\"", id);
    if (check_members(group, request, err) < 0)
        return -1;
    return describe_group(pool, id, group, response_message, err);
}

int rpc_delete_group_snapshot(const struct pool *pool, const void *request_message, void *,
                              struct error *err)
{
    const Csi__VolumeGroupSnapshotRequest *request = request_message;
    const char *id = request->group_snapshot_id;
    if (!pool_id_is_valid(id))
        return request_require_field(id, "group_snapshot_id", err);
    cleanup_close int lock_fd = pool_lock_object(pool, POOL_GROUPS, id, err);
    cleanup_message PoolGroup *group = lock_fd < 0 ? nullptr : read_group(pool, id, err);
    if (!group || (group->n_snapshots && check_members(group, request, err) < 0))
        return -1;
    repeated_each (const char, member, group, snapshots)
        if (pool_id_is_valid(member) && pool_remove_object(pool, POOL_SNAPSHOTS, member, err) < 0)
            return -1;
    return pool_remove_object(pool, POOL_GROUPS, id, err);
}
