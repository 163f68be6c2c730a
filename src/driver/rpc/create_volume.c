/* CreateVolume. A new volume is unformatted until it is first staged; a copy is ready to mount. */
#include "base/file.h"
#include "base/memory.h"
#include "base/string_util.h"
#include "base/units.h"
#include "driver/pool/image.h"
#include "driver/pool/space.h"
#include "driver/pool/topology.h"
#include "driver/rpc/handlers.h"
#include "driver/rpc/request.h"
#include "driver/system/extents.h"
#include "driver/volume/consistent_copy.h"
#include "driver/volume/content.h"
#include "driver/volume/name_index.h"
#include "driver/volume/volume.h"
#include "model/message.h"

#include <errno.h>

static constexpr int DEFAULT_VOLUME_BYTES = 1 << 30;

struct create_plan {
    const Csi__CreateVolumeRequest *request;
    PoolVolume *record;
    int64_t minimum_bytes;
    bool is_raw; /* block access is requested, so a copy must be exact */
};

static int parse_capabilities(struct create_plan *plan, struct error *err)
{
    if (!plan->request->n_volume_capabilities)
        return error_set(err, ERROR_INVALID, "volume_capabilities is missing");
    repeated_each (const Csi__VolumeCapability, capability, plan->request, volume_capabilities) {
        struct request_access access;
        if (request_parse_capability(capability, &access, err) < 0)
            return -1;
        plan->is_raw |= access.is_raw;
        if (access.is_raw)
            continue;
        int64_t minimum_bytes = filesystem_find(access.fs_type, err)->minimum_bytes;
        if (minimum_bytes > plan->minimum_bytes)
            plan->minimum_bytes = minimum_bytes;
        field_set(&plan->record->fs_type, string_or_default(plan->record->fs_type, access.fs_type));
    }
    return 0;
}

static int parse_content_source(struct create_plan *plan, struct error *err)
{
    const Csi__VolumeContentSource *source = plan->request->volume_content_source;
    if (!source)
        return 0;
    if (!source->snapshot == !source->volume)
        return error_set(err, ERROR_INVALID, "a content source is one of snapshot and volume");
    const char *id = (source->snapshot ? source->snapshot : source->volume)->id;
    field_set(source->snapshot ? &plan->record->source_snapshot : &plan->record->source_volume, id);
    return request_require_field(id, "the content source's id", err);
}

static int parse_request(const struct pool *pool, struct create_plan *plan, struct error *err)
{
    const Csi__CreateVolumeRequest *request = plan->request;
    plan->record->preallocate = true;
    plan->record->content = MESSAGE_NEW(pool_content);
    if (request_require_field(request->name, "name", err) < 0 ||
        parse_capabilities(plan, err) < 0 || parse_content_source(plan, err) < 0 ||
        request_apply_parameters(REPEATED(request, parameters), plan->record, err) < 0 ||
        request_apply_parameters(REPEATED(request, mutable_parameters), plan->record, err) < 0)
        return -1;
    const char *zone = topology_choose_zone(pool, request->accessibility_requirements);
    if (!zone)
        return FAIL_WITH_STATUS(GRPC_RESOURCE_EXHAUSTED, err,
                                "the pool on %s cannot be reached from where the volume is needed",
                                pool->node_id);
    field_set(&plan->record->zone, zone);
    return 0;
}

static int check_existing_volume(const struct driver_volume *volume, const struct create_plan *plan,
                                 struct error *err)
{
    const Csi__CapacityRange *range = plan->request->capacity_range;
    struct pool_path record = pool_get_path(volume->pool, POOL_VOLUMES, volume->id, RECORD_SUFFIX);
    if (volume->record->adopted)
        return FAIL_WITH_STATUS(GRPC_ALREADY_EXISTS, err,
                                "an image that berth did not create is named %s", volume->id);
    if (range && (volume->size_bytes < range->required_bytes ||
                  (range->limit_bytes && volume->size_bytes > range->limit_bytes)))
        return FAIL_WITH_STATUS(GRPC_ALREADY_EXISTS, err, "volume %s exists with a size of %s",
                                volume->id, size_format(volume->size_bytes).text);
    if (!string_equal(volume->record->source_snapshot, plan->record->source_snapshot) ||
        !string_equal(volume->record->source_volume, plan->record->source_volume) ||
        !string_equal(volume->record->fs_type, plan->record->fs_type))
        return FAIL_WITH_STATUS(GRPC_ALREADY_EXISTS, err,
                                "volume %s exists with another source or file system", volume->id);
    if (driver_volume_check_image(volume, err) < 0)
        return -1;
    if (!*volume->record->name && *plan->record->name) {
        field_set(&volume->record->name, plan->record->name);
        field_set(&volume->record->spec, plan->record->spec);
        return driver_volume_save_with_name(volume, "", err);
    }
    /* The call that created the volume may have crashed before this sync. */
    return file_sync_parent(record.text, err);
}

static constexpr char CREATE_OPERATION[] = "the new volume";

/* Sets the size of a copy, and returns a descriptor that claims its reservation, if any, or -1. */
static int claim_space_for_copy(struct driver_volume *volume, const struct create_plan *plan,
                                int64_t source_bytes, struct error *err)
{
    if (request_choose_size(plan->request->capacity_range, 0, source_bytes, &volume->size_bytes,
                            err) < 0)
        return -1;
    bool is_reserved = plan->record->preallocate;
    if (!is_reserved && space_check_thin_expansion(volume->pool, volume->size_bytes - source_bytes,
                                                   CREATE_OPERATION, err) < 0)
        return -1;
    return space_claim_bytes(volume->pool, is_reserved ? volume->size_bytes : 0, CREATE_OPERATION,
                             err);
}

/* Returns a descriptor of the image of snapshot `id`, or -1. CSI requires ERROR_NOT_FOUND for an
 * unknown `id`, and that is retried, so a record without an image fails with ERROR_CONFLICT. */
static int open_snapshot_image(const struct pool *pool, const char *id, struct error *err)
{
    int image_fd = pool_image_open(pool, POOL_SNAPSHOTS, id, IMAGE_UNLOCKED, err);
    if (image_fd >= 0 || err->code != ERROR_NOT_FOUND || !pool_id_is_valid(id))
        return image_fd;
    bool has_record;
    if (file_check_exists(pool_get_path(pool, POOL_SNAPSHOTS, id, RECORD_SUFFIX).text, &has_record,
                          err) < 0)
        return -1;
    if (!has_record)
        return error_set(err, ERROR_NOT_FOUND, "the pool has no snapshot \"%s\"", id);
    return error_set(err, ERROR_CONFLICT,
                     "the image %s is missing; put a copy of it back, or delete the snapshot",
                     pool_get_path(pool, POOL_SNAPSHOTS, id, IMAGE_SUFFIX).text);
}

static int restore_snapshot(struct driver_volume *volume, const struct create_plan *plan,
                            int temporary_fd, int *ret_claim_fd, struct error *err)
{
    const struct pool *pool = volume->pool;
    const char *id = plan->record->source_snapshot;
    cleanup_close int source = open_snapshot_image(pool, id, err);
    cleanup_message PoolSnapshot *record =
        source < 0 ? nullptr
                   : pool_read_record(pool, POOL_SNAPSHOTS, id, &pool_snapshot__descriptor, err);
    if (!record)
        return content_make_error_final(err);
    if (record->content)
        field_set_message(&plan->record->content, record->content);
    if (content_check_image(pool, POOL_SNAPSHOTS, id, plan->record->content, true, err) < 0)
        return content_make_error_final(err);
    if ((*ret_claim_fd = claim_space_for_copy(volume, plan, lseek(source, 0, SEEK_END), err)) < 0)
        return -1;
    if (plan->record->preallocate) {
        image_disable_copy_on_write(temporary_fd);
        return extents_copy_data(source, temporary_fd, true, err);
    }
    int64_t copy_bytes = 0;
    if (image_count_copy_bytes(source, temporary_fd, &copy_bytes, err) < 0)
        return -1;
    cleanup_close int copy_claim_fd = space_claim_bytes(pool, copy_bytes, "the copy", err);
    return copy_claim_fd < 0 ? -1 : image_copy(source, temporary_fd, err);
}

static int clone_volume(struct driver_volume *volume, const struct create_plan *plan,
                        int temporary_fd, int *ret_claim_fd, struct error *err)
{
    cleanup_driver_volume struct driver_volume source = NO_DRIVER_VOLUME;
    struct copy_request copy = { .volume_id = plan->record->source_volume,
                                 .target_fd = temporary_fd,
                                 .is_claimed = plan->record->preallocate };
    if (string_equal(copy.volume_id, volume->id))
        return error_set(err, ERROR_INVALID, "a volume cannot be a clone of itself");
    if (driver_volume_lock(&source, volume->pool, copy.volume_id, err) < 0)
        return -1;
    if (driver_volume_check_image(&source, err) < 0)
        return content_make_error_final(err);
    if ((*ret_claim_fd = claim_space_for_copy(volume, plan, source.size_bytes, err)) < 0)
        return -1;
    field_set_message(&plan->record->content, source.record->content);
    copy.is_exclusive = plan->record->preallocate || source.record->preallocate;
    return consistent_copy_create(volume->pool, &copy, 1, err);
}

static int prepare_copied_filesystem(const struct create_plan *plan, int temporary_fd,
                                     struct error *err)
{
    plan->record->needs_growth = plan->is_raw;
    if (plan->is_raw)
        return 0;
    const struct filesystem *filesystem = filesystem_probe(temporary_fd, err);
    if (!filesystem) /* blank, or NodeStageVolume will reject it */
        return err->code == ERROR_CONFLICT ? 0 : -1;
    if (filesystem_prepare_copy(filesystem, temporary_fd, err) == 0)
        return 0;
    if (err->code != ERROR_SYSTEM || (errno != EUCLEAN && errno != EBADMSG))
        return -1;
    bool is_restore = *plan->record->source_snapshot;
    err->code = ERROR_INVALID; /* which is not retried */
    return error_wrap(
        err, "the file system in %s %s is damaged", is_restore ? "snapshot" : "volume",
        string_or_default(plan->record->source_snapshot, plan->record->source_volume));
}

static int init_copied_image(struct driver_volume *volume, const struct create_plan *plan,
                             int temporary_fd, struct error *err)
{
    cleanup_close int claim_fd = -1;
    typeof(restore_snapshot) *copy =
        *plan->record->source_snapshot ? restore_snapshot : clone_volume;
    if (copy(volume, plan, temporary_fd, &claim_fd, err) < 0 ||
        image_extend(temporary_fd, volume->size_bytes, err) < 0 ||
        prepare_copied_filesystem(plan, temporary_fd, err) < 0 ||
        content_inspect_image(temporary_fd, plan->record->content, err) < 0)
        return -1;
    return plan->record->preallocate
               ? space_reserve_image(volume->pool, temporary_fd, volume->size_bytes, nullptr, err)
               : 0;
}

static int init_blank_image(struct driver_volume *volume, const struct create_plan *plan,
                            int temporary_fd, struct error *err)
{
    if (request_choose_size(plan->request->capacity_range, DEFAULT_VOLUME_BYTES,
                            plan->minimum_bytes, &volume->size_bytes, err) < 0)
        return -1;
    plan->record->content->size_bytes = volume->size_bytes;
    if (plan->record->preallocate) {
        image_disable_copy_on_write(temporary_fd);
        return space_reserve_image(volume->pool, temporary_fd, volume->size_bytes, CREATE_OPERATION,
                                   err);
    }
    if (!plan->is_raw &&
        space_check_thin_expansion(volume->pool, volume->size_bytes, CREATE_OPERATION, err) < 0)
        return -1;
    return image_extend(temporary_fd, volume->size_bytes, err);
}

/* For a `volume` with no image. Its record is either from an interrupted create, and then has a
 * temporary image beside it, or from a volume whose image was lost. */
static int remove_interrupted_create(const struct driver_volume *volume, struct error *err)
{
    const struct pool *pool = volume->pool;
    cleanup_message PoolVolume *record =
        pool_read_record(pool, POOL_VOLUMES, volume->id, &pool_volume__descriptor, err);
    if (!record)
        return -1;
    if (!record->content || !record->content->use)
        return 0;
    bool has_temporary_image;
    if (file_check_exists(pool_get_path(pool, POOL_VOLUMES, volume->id, TEMPORARY_SUFFIX).text,
                          &has_temporary_image, err) < 0)
        return -1;
    if (has_temporary_image)
        return pool_remove_object(pool, POOL_VOLUMES, volume->id, err);
    return error_set(
        err, ERROR_INVALID,
        "the image %s held data and is missing; put a copy of it back, or, for an empty "
        "volume, remove %s",
        pool_get_path(pool, POOL_VOLUMES, volume->id, IMAGE_SUFFIX).text,
        pool_get_path(pool, POOL_VOLUMES, volume->id, RECORD_SUFFIX).text);
}

static int create_volume(struct driver_volume *volume, const struct create_plan *plan,
                         struct error *err)
{
    cleanup_temporary_image struct temporary_image temporary = {};
    if (remove_interrupted_create(volume, err) < 0 ||
        temporary_image_create(&temporary, volume->pool, POOL_VOLUMES, volume->id, err) < 0 ||
        (plan->request->volume_content_source
             ? init_copied_image(volume, plan, temporary.fd, err)
             : init_blank_image(volume, plan, temporary.fd, err)) < 0)
        return -1;
    volume->record = message_copy(plan->record);
    if (driver_volume_save(volume, err) == 0 && temporary_image_commit(&temporary, err) == 0)
        return 0;
    int saved_errno = errno;
    (void)pool_remove_object(volume->pool, POOL_VOLUMES, volume->id, &(struct error){});
    errno = saved_errno;
    return -1;
}

static int create_with_unique_name(struct driver_volume *volume, const struct create_plan *plan,
                                   struct error *err)
{
    const char *name = plan->record->name;
    int name_lock_fd = -1;
    if (*name &&
        (name_lock_fd = name_index_add_volume(volume->pool, name, volume->id, true, err)) < 0)
        return err->code == ERROR_CONFLICT ? GRPC_ALREADY_EXISTS : -1;
    int status = create_volume(volume, plan, err);
    if (status < 0 && space_is_exhausted(err))
        status = GRPC_RESOURCE_EXHAUSTED;
    close_indirect(&name_lock_fd);
    if (status != 0)
        name_index_prune_entries(volume->pool, name);
    return status;
}

int rpc_create_volume(const struct pool *pool, const void *request_message, void *response_message,
                      struct error *err)
{
    cleanup_message PoolVolume *record = MESSAGE_NEW(pool_volume);
    struct create_plan plan = { .request = request_message, .record = record };
    int status = parse_request(pool, &plan, err);
    if (status != 0)
        return status;
    struct pool_id id = pool_make_id(plan.request->name);
    cleanup_driver_volume struct driver_volume volume = NO_DRIVER_VOLUME;
    if (driver_volume_lock(&volume, pool, id.text, err) == 0)
        status = check_existing_volume(&volume, &plan, err);
    else
        status = err->code == ERROR_NOT_FOUND ? create_with_unique_name(&volume, &plan, err) : -1;
    if (status != 0)
        return status;
    Csi__CreateVolumeResponse *response = response_message;
    response->volume = MESSAGE_NEW(csi__volume);
    driver_volume_describe(&volume, response->volume);
    return 0;
}
