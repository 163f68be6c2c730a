#include "driver/volume/volume.h"

#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/string_util.h"
#include "base/units.h"
#include "driver/pool/image.h"
#include "driver/pool/space.h"
#include "driver/pool/topology.h"
#include "driver/system/extents.h"
#include "driver/volume/content.h"
#include "driver/volume/name_index.h"
#include "model/message.h"

static constexpr int POOL_LOW_BYTES = 16 << 20;

void driver_volume_close(struct driver_volume *volume)
{
    close_indirect(&volume->lock_fd);
    message_free(volume->record);
}

static int check_id(const char *id, struct error *err)
{
    return string_is_empty(id) ? error_set(err, ERROR_INVALID, "volume_id is missing") : 0;
}

int driver_volume_read(struct driver_volume *volume, const struct pool *pool, const char *id,
                       struct error *err)
{
    volume->pool = pool;
    volume->id = id;
    if (check_id(id, err) < 0 ||
        pool_image_get_size(pool, POOL_VOLUMES, id, &volume->size_bytes, err) < 0)
        return -1;
    volume->record = pool_read_record(pool, POOL_VOLUMES, id, &pool_volume__descriptor, err);
    if (!volume->record)
        return -1;
    if (protobuf_c_message_get_packed_size(&volume->record->base) == 0) {
        bool has_record;
        if (file_check_exists(pool_get_path(pool, POOL_VOLUMES, id, RECORD_SUFFIX).text,
                              &has_record, err) < 0)
            return -1;
        volume->record->adopted = !has_record;
    }
    if (!volume->record->content)
        volume->record->content = MESSAGE_NEW(pool_content);
    return 0;
}

int driver_volume_lock(struct driver_volume *volume, const struct pool *pool, const char *id,
                       struct error *err)
{
    if (check_id(id, err) < 0 ||
        (volume->lock_fd = pool_lock_object(pool, POOL_VOLUMES, id, err)) < 0)
        return -1;
    return driver_volume_read(volume, pool, id, err);
}

int driver_volume_save(const struct driver_volume *volume, struct error *err)
{
    return pool_write_record(volume->pool, POOL_VOLUMES, volume->id, volume->record, err);
}

int driver_volume_save_with_name(const struct driver_volume *volume, const char *previous_name,
                                 struct error *err)
{
    const char *name = volume->record->name;
    if (string_equal(name, previous_name))
        return driver_volume_save(volume, err);
    {
        cleanup_close int name_lock_fd = -1;
        if ((*name && (name_lock_fd = name_index_add_volume(volume->pool, name, volume->id, false,
                                                            err)) < 0) ||
            driver_volume_save(volume, err) < 0)
            return -1;
    }
    name_index_prune_entries(volume->pool, previous_name);
    return 0;
}

int driver_volume_check_image(const struct driver_volume *volume, struct error *err)
{
    cleanup_close int reader_fd =
        pool_image_open(volume->pool, POOL_VOLUMES, volume->id, IMAGE_READER, err);
    if (reader_fd < 0 && err->code != ERROR_CONFLICT)
        return -1;
    return content_check_image(volume->pool, POOL_VOLUMES, volume->id, volume->record->content,
                               reader_fd >= 0, err);
}

int driver_volume_record_content(struct driver_volume *volume, PoolContent__Use use,
                                 struct error *err)
{
    PoolContent *content = volume->record->content;
    cleanup_message PoolContent *previous = message_copy(content);
    if (use)
        content->use = use;
    cleanup_close int image_fd =
        pool_image_open(volume->pool, POOL_VOLUMES, volume->id, IMAGE_UNLOCKED, err);
    if (image_fd < 0 || content_inspect_image(image_fd, content, err) < 0)
        return -1;
    return message_equal(content, previous) ? 0 : driver_volume_save(volume, err);
}

static int count_unreserved_bytes(const struct driver_volume *volume, int64_t *ret_bytes,
                                  struct error *err)
{
    cleanup_close int image_fd =
        pool_image_open(volume->pool, POOL_VOLUMES, volume->id, IMAGE_UNLOCKED, err);
    return image_fd < 0 ? -1
                        : extents_count_hole_bytes(image_fd, volume->size_bytes, ret_bytes, err);
}

void driver_volume_restore_reservation(const struct driver_volume *volume)
{
    struct error err;
    int64_t hole_bytes = 1;
    if (!volume->record->preallocate ||
        (count_unreserved_bytes(volume, &hole_bytes, &err) == 0 && !hole_bytes))
        return;
    cleanup_close int image_fd = pool_image_open_for_allocation(volume->pool, volume->id, &err);
    if (image_fd < 0 || space_reserve_image(volume->pool, image_fd, volume->size_bytes,
                                            "its reservation", &err) < 0)
        log_warning("volume %s: %s", volume->id, err.text);
}

static Csi__VolumeContentSource *build_content_source(const PoolVolume *record)
{
    if (!*record->source_snapshot && !*record->source_volume)
        return nullptr;
    Csi__VolumeContentSource *content = MESSAGE_NEW(csi__volume_content_source);
    Csi__VolumeContentSource__Source *source = MESSAGE_NEW(csi__volume_content_source__source);
    field_set(&source->id, string_or_default(record->source_snapshot, record->source_volume));
    *(*record->source_snapshot ? &content->snapshot : &content->volume) = source;
    return content;
}

void driver_volume_describe(const struct driver_volume *volume, Csi__Volume *description)
{
    field_set(&description->volume_id, volume->id);
    description->capacity_bytes = volume->size_bytes;
    description->content_source = build_content_source(volume->record);
    repeated_add(description, accessible_topology,
                 topology_build(volume->pool, volume->record->zone));
}

static int check_space(const struct driver_volume *volume, struct error *err)
{
    int64_t free_bytes, hole_bytes = volume->size_bytes;
    if (pool_get_free_bytes(volume->pool, &free_bytes, err) < 0 ||
        (volume->record->preallocate && count_unreserved_bytes(volume, &hole_bytes, err) < 0))
        return -1;
    if (hole_bytes && free_bytes < POOL_LOW_BYTES)
        return error_set(err, ERROR_SYSTEM,
                         "the pool %s is full, so writes will fail; free space there",
                         volume->pool->path);
    if (volume->record->preallocate && hole_bytes > free_bytes)
        return error_set(
            err, ERROR_SYSTEM,
            "%s of its reservation is not allocated, and the pool %s has %s free; free "
            "space there and mount it again",
            size_format(hole_bytes).text, volume->pool->path, size_format(free_bytes).text);
    return 0;
}

Csi__VolumeCondition *driver_volume_get_condition(const struct driver_volume *volume)
{
    struct error err;
    int status = content_check_image(volume->pool, POOL_VOLUMES, volume->id,
                                     volume->record->content, false, &err);
    if (status == 0)
        status = check_space(volume, &err);
    Csi__VolumeCondition *condition = MESSAGE_NEW(csi__volume_condition);
    condition->abnormal = status < 0;
    field_set(&condition->message, status < 0 ? err.text : "healthy");
    return condition;
}
