/* The controller RPCs on existing volumes. */
#include "base/memory.h"
#include "base/string_util.h"
#include "base/string_vector.h"
#include "driver/pool/image.h"
#include "driver/pool/space.h"
#include "driver/pool/topology.h"
#include "driver/rpc/handlers.h"
#include "driver/rpc/request.h"
#include "driver/system/extents.h"
#include "driver/volume/content.h"
#include "driver/volume/name_index.h"
#include "driver/volume/volume.h"
#include "model/message.h"

#include <errno.h>
#include <sys/stat.h>

int rpc_delete_volume(const struct pool *pool, const void *request_message, void *,
                      struct error *err)
{
    const char *id = ((const Csi__DeleteVolumeRequest *)request_message)->volume_id;
    if (!pool_id_is_valid(id))
        return request_require_field(id, "volume_id", err);
    cleanup_close int lock_fd = pool_lock_object(pool, POOL_VOLUMES, id, err);
    cleanup_close int image_fd =
        lock_fd < 0 ? -1 : pool_image_open(pool, POOL_VOLUMES, id, IMAGE_WRITER, err);
    if (image_fd < 0 && err->code != ERROR_NOT_FOUND)
        return -1;
    struct pool_path path = pool_get_path(pool, POOL_VOLUMES, id, IMAGE_SUFFIX);
    struct stat status = {};
    if (lstat(path.text, &status) < 0 && errno != ENOENT)
        return error_errno(err, "read the status of %s", path.text);
    if (S_ISLNK(status.st_mode))
        return error_set(err, ERROR_CONFLICT,
                         "%s is a symbolic link to an image outside the pool; remove the image and "
                         "the link first",
                         path.text);
    host_hint_remove(pool, id, HINT_DEVICE);
    host_hint_remove(pool, id, HINT_READ_ONLY_DEVICE);
    host_hint_remove(pool, id, HINT_TARGET);
    cleanup_message PoolVolume *record =
        pool_read_record(pool, POOL_VOLUMES, id, &pool_volume__descriptor, err);
    if (pool_remove_object(pool, POOL_VOLUMES, id, err) < 0)
        return -1;
    if (image_fd >= 0)
        image_free_if_unlinked(image_fd);
    if (record)
        name_index_prune_entries(pool, record->name);
    return 0;
}

static int check_capabilities(size_t count, Csi__VolumeCapability *const *capabilities,
                              struct error *err)
{
    struct request_access access;
    pointers_each (const Csi__VolumeCapability, capability, capabilities, count)
        if (request_parse_capability(capability, &access, err) < 0)
            return -1;
    return 0;
}

int rpc_validate_capabilities(const struct pool *pool, const void *request_message,
                              void *response_message, struct error *err)
{
    const Csi__ValidateVolumeCapabilitiesRequest *request = request_message;
    Csi__ValidateVolumeCapabilitiesResponse *response = response_message;
    cleanup_driver_volume struct driver_volume volume = NO_DRIVER_VOLUME;
    if (!request->n_volume_capabilities)
        return error_set(err, ERROR_INVALID, "volume_capabilities is missing");
    if (driver_volume_read(&volume, pool, request->volume_id, err) < 0)
        return -1;
    if (check_capabilities(REPEATED(request, volume_capabilities), err) < 0 ||
        request_apply_parameters(REPEATED(request, parameters), volume.record, err) < 0 ||
        request_apply_parameters(REPEATED(request, mutable_parameters), volume.record, err) < 0) {
        field_set(&response->message, err->text);
        return 0;
    }
    response->confirmed = MESSAGE_NEW(csi__validate_volume_capabilities_response__confirmed);
    repeated_set(response->confirmed, volume_capabilities, request, volume_capabilities);
    repeated_set(response->confirmed, volume_context, request, volume_context);
    repeated_set(response->confirmed, parameters, request, parameters);
    return 0;
}

static void add_context_entry(Csi__Volume *description, const char *key, const char *value)
{
    if (!*value)
        return;
    Pair *entry = repeated_add(description, volume_context, MESSAGE_NEW(pair));
    field_set(&entry->key, key);
    field_set(&entry->value, value);
}

static int fill_entry(const struct pool *pool, const char *id, Csi__VolumeEntry *entry,
                      struct error *err)
{
    cleanup_driver_volume struct driver_volume volume = NO_DRIVER_VOLUME;
    if (driver_volume_read(&volume, pool, id, err) < 0)
        return -1;
    entry->volume = MESSAGE_NEW(csi__volume);
    driver_volume_describe(&volume, entry->volume);
    add_context_entry(entry->volume, NAME_PARAMETER, volume.record->name);
    add_context_entry(entry->volume, SPEC_PARAMETER, volume.record->spec);
    entry->status = MESSAGE_NEW(csi__volume_status);
    entry->status->volume_condition = driver_volume_get_condition(&volume);
    return 0;
}

static void fill_unreadable_entry(const char *id, const char *reason, Csi__VolumeEntry *entry)
{
    entry->volume = MESSAGE_NEW(csi__volume);
    field_set(&entry->volume->volume_id, id);
    entry->status = MESSAGE_NEW(csi__volume_status);
    entry->status->volume_condition = MESSAGE_NEW(csi__volume_condition);
    entry->status->volume_condition->abnormal = true;
    field_set(&entry->status->volume_condition->message, reason);
}

int rpc_get_volume(const struct pool *pool, const void *request_message, void *response_message,
                   struct error *err)
{
    const Csi__ControllerGetVolumeRequest *request = request_message;
    return fill_entry(pool, request->volume_id, response_message, err);
}

int rpc_list_volumes(const struct pool *pool, const void *request_message, void *response_message,
                     struct error *err)
{
    const Csi__ListVolumesRequest *request = request_message;
    Csi__ListVolumesResponse *response = response_message;
    cleanup_string_vector struct vector ids = {};
    struct request_page page;
    if (request_parse_page(request->max_entries, request->starting_token, &page, err) < 0 ||
        pool_list_ids(pool, POOL_VOLUMES, IMAGE_SUFFIX, &ids, err) < 0)
        return -1;
    vector_each (const char, id, &ids) {
        cleanup_message Csi__VolumeEntry *entry = MESSAGE_NEW(csi__volume_entry);
        if (strcmp(id, page.last_id) <= 0)
            continue;
        /* An unreadable volume is not absent, and must not fail the listing of the others. */
        if (fill_entry(pool, id, entry, err) < 0) {
            if (err->code == ERROR_NOT_FOUND)
                continue;
            fill_unreadable_entry(id, err->text, entry);
        }
        if (!request_add_page_entry(&page, id, &response->next_token))
            break;
        repeated_add(response, entries, TAKE(entry));
    }
    return 0;
}

int rpc_get_capacity(const struct pool *pool, const void *request_message, void *response_message,
                     struct error *err)
{
    const Csi__GetCapacityRequest *request = request_message;
    Csi__GetCapacityResponse *response = response_message;
    if (check_capabilities(REPEATED(request, volume_capabilities), err) < 0 ||
        (request->accessible_topology && !topology_match_zone(pool, request->accessible_topology)))
        return 0;
    return space_get_available_bytes(pool, &response->available_capacity, err);
}

static int extend_image(struct driver_volume *volume, int64_t size_bytes, struct error *err)
{
    static constexpr char OPERATION[] = "the expansion";
    const struct pool *pool = volume->pool;
    PoolVolume *record = volume->record;
    int64_t added_bytes = size_bytes - volume->size_bytes;
    cleanup_close int image_fd = pool_image_open_for_allocation(pool, volume->id, err);
    if (image_fd < 0)
        return -1;
    if (added_bytes > 0) {
        if ((record->preallocate ? space_check_available : space_check_thin_expansion)(
                pool, added_bytes, OPERATION, err) < 0)
            return -1;
        record->needs_growth = true;
        if (driver_volume_save(volume, err) < 0 ||
            (record->preallocate ? space_reserve_image(pool, image_fd, size_bytes, OPERATION, err)
                                 : image_extend(image_fd, size_bytes, err)) < 0)
            return -1;
    }
    return fsync(image_fd) < 0 ? error_errno(err, "sync the image of volume %s", volume->id) : 0;
}

int rpc_expand_volume(const struct pool *pool, const void *request_message, void *response_message,
                      struct error *err)
{
    const Csi__ControllerExpandVolumeRequest *request = request_message;
    Csi__ControllerExpandVolumeResponse *response = response_message;
    cleanup_driver_volume struct driver_volume volume = NO_DRIVER_VOLUME;
    if (!request->capacity_range)
        return error_set(err, ERROR_INVALID, "capacity_range is missing");
    if (driver_volume_lock(&volume, pool, request->volume_id, err) < 0 ||
        request_choose_size(request->capacity_range, 0, volume.size_bytes,
                            &response->capacity_bytes, err) < 0)
        return -1;
    response->node_expansion_required = true;
    if (driver_volume_check_image(&volume, err) < 0)
        return content_make_error_final(err);
    /* OUT_OF_RANGE is not retried, so the expansion cannot take space that is freed later. */
    if (extend_image(&volume, response->capacity_bytes, err) < 0)
        return space_is_exhausted(err) ? GRPC_OUT_OF_RANGE : -1;
    volume.record->content->size_bytes = response->capacity_bytes;
    return driver_volume_save(&volume, err);
}

/* Turns a thin volume, which may be in use, into a reserved one. */
static int reserve_volume(const struct driver_volume *volume, struct error *err)
{
    const struct pool *pool = volume->pool;
    int64_t unbacked_bytes;
    cleanup_close int image_fd = pool_image_open_for_allocation(pool, volume->id, err);
    if (image_fd < 0 || extents_count_unbacked_bytes(image_fd, &unbacked_bytes, err) < 0)
        return -1;
    cleanup_close int claim_fd = space_claim_bytes(pool, unbacked_bytes, "the reservation", err);
    cleanup_loop_device struct loop_device device = NO_LOOP_DEVICE;
    if (claim_fd < 0 || volume_device_find(pool, volume->id, HINT_DEVICE, &device, err) < 0 ||
        (device.fd >= 0 && loop_device_disable_discard(&device, err) < 0) ||
        extents_unshare_in_place(image_fd, err) < 0 ||
        space_reserve_image(pool, image_fd, volume->size_bytes, nullptr, err) < 0)
        return -1;
    return fsync(image_fd) < 0 ? error_errno(err, "sync the image of volume %s", volume->id) : 0;
}

int rpc_modify_volume(const struct pool *pool, const void *request_message, void *,
                      struct error *err)
{
    const Csi__ControllerModifyVolumeRequest *request = request_message;
    cleanup_driver_volume struct driver_volume volume = NO_DRIVER_VOLUME;
    if (driver_volume_lock(&volume, pool, request->volume_id, err) < 0)
        return -1;
    cleanup_message PoolVolume *previous = message_copy(volume.record);
    if (request_apply_parameters(REPEATED(request, mutable_parameters), volume.record, err) < 0)
        return -1;
    if (volume.record->preallocate && !previous->preallocate && reserve_volume(&volume, err) < 0)
        return space_is_exhausted(err) ? GRPC_INVALID_ARGUMENT : -1; /* which is not retried */
    return driver_volume_save_with_name(&volume, previous->name, err);
}
