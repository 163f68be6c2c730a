#include "driver/volume/pool_handle.h"

#include "base/log.h"
#include "base/memory.h"
#include "base/string_util.h"
#include "driver/volume/consistent_copy.h"
#include "driver/volume/migration.h"

#include <pthread.h>

struct pool_handle {
    struct driver_config config;
    pthread_mutex_t mutex;
    struct pool *current; /* or nullptr */
    struct vector pools;  /* every one that was opened, since a call may still use an earlier one */
};

struct pool_handle *pool_handle_new(const struct driver_config *config)
{
    struct pool_handle *handle = xmalloc(sizeof *handle);
    *handle = (struct pool_handle){
        .config = { .pool = xstrdup(config->pool),
                    .id_path = xstrdup(config->id_path),
                    .node_id = xstrdup(config->node_id),
                    .zone = xstrdup(string_or_default(config->zone, "")),
                    .shared = config->shared,
                    .has_run_before = config->has_run_before },
        .mutex = PTHREAD_MUTEX_INITIALIZER,
    };
    return handle;
}

void pool_handle_free(struct pool_handle *handle)
{
    if (!handle)
        return;
    vector_each (struct pool, pool, &handle->pools) {
        pool_close(pool);
        free(pool);
    }
    vector_done(&handle->pools);
    free((char *)handle->config.pool);
    free((char *)handle->config.id_path);
    free((char *)handle->config.node_id);
    free((char *)handle->config.zone);
    free(handle);
}

/* A failure, as on a full disk, must not keep the driver from deleting volumes. */
static void migrate_pool(const struct pool *pool)
{
    struct error err;
    if (pool->is_outdated &&
        (migration_upgrade_records(pool, &err) < 0 || pool_write_format(pool, &err) < 0))
        log_warning("the pool %s is upgraded at the next start: %s", pool->path, err.text);
}

static void open_pool(struct pool_handle *handle, struct error *err)
{
    cleanup_free struct pool *pool = xmalloc(sizeof *pool);
    if (pool_open(pool, &handle->config, err) < 0 ||
        (!handle->pools.count && consistent_copy_recover(pool, err) < 0)) {
        pool_close(pool);
        return;
    }
    migrate_pool(pool);
    handle->current = TAKE(pool);
    vector_append(&handle->pools, handle->current);
}

const struct pool *pool_handle_get_pool(struct pool_handle *handle, struct error *err)
{
    pthread_mutex_lock(&handle->mutex);
    if (handle->current && pool_check_present(handle->current, err) < 0) {
        log_warning("%s", err->text);
        close(handle->current->lock_fd);
        TAKE(handle->current)->lock_fd = -1;
    }
    if (!handle->current)
        open_pool(handle, err);
    const struct pool *pool = handle->current;
    pthread_mutex_unlock(&handle->mutex);
    return pool;
}
