#include "driver/volume/name_index.h"

#include "base/memory.h"
#include "base/string_util.h"
#include "driver/volume/volume.h"
#include "model/message.h"

/* Returns an owned list of the indexed volumes that exist and have `name`, or nullptr. */
static PoolName *read_verified_entries(const struct pool *pool, const char *name, const char *key,
                                       struct error *err)
{
    cleanup_message PoolName *stored =
        pool_read_record(pool, POOL_NAMES, key, &pool_name__descriptor, err);
    if (!stored)
        return nullptr;
    cleanup_message PoolName *verified = MESSAGE_NEW(pool_name);
    repeated_each (const char, id, stored, volumes) {
        cleanup_driver_volume struct driver_volume volume = NO_DRIVER_VOLUME;
        if (driver_volume_read(&volume, pool, id, err) < 0) {
            if (err->code != ERROR_NOT_FOUND)
                return nullptr;
        } else if (string_equal(volume.record->name, name)) {
            repeated_add(verified, volumes, xstrdup(id));
        }
    }
    return TAKE(verified);
}

static int write_entry(const struct pool *pool, const char *name, const char *key,
                       const char *volume_id, bool is_exclusive, struct error *err)
{
    cleanup_message PoolName *entries = read_verified_entries(pool, name, key, err);
    if (!entries)
        return -1;
    repeated_each (const char, id, entries, volumes)
        if (string_equal(id, volume_id))
            return 0;
    if (is_exclusive && entries->n_volumes)
        return error_set(
            err, ERROR_CONFLICT,
            "the pool %s already has the disk %s for volume %s, so no empty disk is "
            "created; run `berth recover` to register the existing one, and then "
            "`berth volume rename` or `berth volume delete` if the name is for a new disk",
            pool->path, entries->volumes[0], name);
    repeated_add(entries, volumes, xstrdup(volume_id));
    return pool_write_record(pool, POOL_NAMES, key, entries, err);
}

int name_index_add_volume(const struct pool *pool, const char *name, const char *volume_id,
                          bool is_exclusive, struct error *err)
{
    struct pool_id key = pool_compute_digest(name, "");
    int lock_fd = pool_wait_for_lock(pool, POOL_NAMES, key.text, err);
    if (lock_fd < 0 || write_entry(pool, name, key.text, volume_id, is_exclusive, err) == 0)
        return lock_fd;
    close_indirect(&lock_fd);
    return -1;
}

void name_index_prune_entries(const struct pool *pool, const char *name)
{
    if (string_is_empty(name))
        return;
    struct error ignored;
    struct pool_id key = pool_compute_digest(name, "");
    cleanup_close int lock_fd = pool_wait_for_lock(pool, POOL_NAMES, key.text, &ignored);
    cleanup_message PoolName *entries =
        lock_fd < 0 ? nullptr : read_verified_entries(pool, name, key.text, &ignored);
    if (entries && !entries->n_volumes)
        (void)pool_remove_object(pool, POOL_NAMES, key.text, &ignored);
}
