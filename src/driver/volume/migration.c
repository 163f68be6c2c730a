#include "driver/volume/migration.h"

#include "base/memory.h"
#include "base/string_vector.h"
#include "driver/pool/image.h"
#include "driver/volume/content.h"
#include "driver/volume/volume.h"
#include "model/message.h"

static int migrate_volume(const struct pool *pool, const char *id, struct error *err)
{
    cleanup_driver_volume struct driver_volume volume = NO_DRIVER_VOLUME;
    if (driver_volume_lock(&volume, pool, id, err) < 0)
        return -1;
    return volume.record->content->size_bytes ? 0 : driver_volume_record_content(&volume, 0, err);
}

static int migrate_snapshot(const struct pool *pool, const char *id, struct error *err)
{
    cleanup_close int lock_fd = pool_lock_object(pool, POOL_SNAPSHOTS, id, err);
    cleanup_close int image_fd =
        lock_fd < 0 ? -1 : pool_image_open(pool, POOL_SNAPSHOTS, id, IMAGE_UNLOCKED, err);
    cleanup_message PoolSnapshot *record =
        image_fd < 0 ? nullptr
                     : pool_read_record(pool, POOL_SNAPSHOTS, id, &pool_snapshot__descriptor, err);
    if (!record || record->content)
        return record ? 0 : -1;
    record->content = MESSAGE_NEW(pool_content);
    if (content_inspect_image(image_fd, record->content, err) < 0)
        return -1;
    return pool_write_record(pool, POOL_SNAPSHOTS, id, record, err);
}

static int migrate_collection(const struct pool *pool, const char *collection,
                              typeof(migrate_volume) *migrate_object, struct error *err)
{
    cleanup_string_vector struct vector ids = {};
    int status = pool_list_ids(pool, collection, IMAGE_SUFFIX, &ids, err);
    vector_each (const char, id, &ids) {
        struct error failure;
        if (migrate_object(pool, id, &failure) < 0 && failure.code != ERROR_NOT_FOUND)
            status = error_set(err, failure.code, "%s/%s: %s", collection, id, failure.text);
    }
    return status;
}

int migration_upgrade_records(const struct pool *pool, struct error *err)
{
    int status = migrate_collection(pool, POOL_VOLUMES, migrate_volume, err);
    return migrate_collection(pool, POOL_SNAPSHOTS, migrate_snapshot, err) < 0 ? -1 : status;
}
