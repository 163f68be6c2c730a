/* Opening a pool: its format file, its id and the locks that a driver holds while it runs. */
#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/string_util.h"
#include "base/string_vector.h"
#include "driver/pool/id_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#define FORMAT_PREFIX "berth pool "

static constexpr int FORMAT_VERSION = 2;

static int read_format(struct pool *pool, const char *path, struct error *err)
{
    cleanup_free char *text = nullptr;
    if (file_read(path, 4096, &text, nullptr, err) < 0)
        return -1;
    char *rest = nullptr;
    const char *number = string_skip_prefix(text, FORMAT_PREFIX);
    long version = number ? strtol(number, &rest, 10) : 0;
    if (version > FORMAT_VERSION)
        return error_set(err, ERROR_CONFLICT,
                         "%s gives the pool format %ld and this berth reads %d; upgrade berth",
                         path, version, FORMAT_VERSION);
    if (version < 1 || sscanf(rest, " %20[0-9a-f]", pool->id) != 1)
        return error_set(err, ERROR_CONFLICT,
                         "%s does not describe a pool; choose another directory", path);
    pool->is_outdated = version < FORMAT_VERSION;
    return 0;
}

int pool_write_format(const struct pool *pool, struct error *err)
{
    cleanup_free char *path = xasprintf("%s/format", pool->path);
    cleanup_free char *text = xasprintf(FORMAT_PREFIX "%d\n%s\n", FORMAT_VERSION, pool->id);
    return file_write(path, text, strlen(text), 0600, err);
}

static int check_pool_id(struct pool *pool, const struct driver_config *config,
                         const char *expected_id, struct error *err)
{
    cleanup_free char *path = xasprintf("%s/format", config->pool);
    int status = read_format(pool, path, err);
    if (status < 0 && err->code != ERROR_NOT_FOUND)
        return -1;
    if (status == 0 && string_equal(pool->id, expected_id))
        return 0;
    cleanup_free char *reason = xasprintf("its id is %s, and the directory holds %s%s", expected_id,
                                          status < 0 ? "no pool" : "the pool ", pool->id);
    return pool_id_file_report_absence(config, reason, err);
}

static int load_format(struct pool *pool, struct error *err)
{
    cleanup_free char *path = xasprintf("%s/format", pool->path);
    if (read_format(pool, path, err) == 0)
        return 0;
    if (err->code != ERROR_NOT_FOUND)
        return -1;
    /* Hosts that start together must agree on one id. */
    cleanup_close int lock_fd = pool_wait_for_lock(pool, "", "format", err);
    if (lock_fd < 0)
        return -1;
    if (read_format(pool, path, err) == 0)
        return 0;
    if (err->code != ERROR_NOT_FOUND)
        return -1;
    struct random random = random_create_seeded();
    random_generate_id(&random, pool->id);
    if (pool_write_format(pool, err) < 0)
        return -1;
    return file_sync_parent(pool->path, err);
}

static int lock_pool(struct pool *pool, struct error *err)
{
    int fd = pool->lock_fd = pool_open_lock_file(pool, err);
    if (fd < 0)
        return -1;
    struct stat status;
    if (fstat(fd, &status) < 0)
        return error_errno(err, "stat %s/locks", pool->path);
    pool->lock_device = status.st_dev;
    pool->lock_inode = status.st_ino;
    if (pool_lock_byte(fd, F_OFD_SETLK, pool->shared ? F_RDLCK : F_WRLCK, "", "pool", err) == 0 &&
        pool_lock_byte(fd, F_OFD_SETLK, F_WRLCK, "hosts", pool->node_id, err) == 0)
        return 0;
    if (err->code != ERROR_UNAVAILABLE)
        return -1;
    return error_set(err, ERROR_CONFLICT,
                     "the pool %s is in use by another driver; to share it, give each driver "
                     "--shared and a node id of its own",
                     pool->path);
}

static int create_collections(const struct pool *pool, struct error *err)
{
    const char *collections[] = { POOL_VOLUMES, POOL_SNAPSHOTS, POOL_GROUPS, POOL_NAMES,
                                  pool->hints_directory };
    for (size_t i = 0; i < ARRAY_SIZE(collections); i++) {
        cleanup_free char *path = xasprintf("%s/%s", pool->path, collections[i]);
        if (file_make_directories(path, 0700, err) < 0)
            return -1;
    }
    cleanup_free char *volumes_path = xasprintf("%s/" POOL_VOLUMES, pool->path);
    return file_sync_parent(volumes_path, err);
}

int pool_open(struct pool *pool, const struct driver_config *config, struct error *err)
{
    *pool =
        (struct pool){ .node_id = xstrdup(config->node_id),
                       .zone = xstrdup(string_or_default(config->zone, "")),
                       .hints_directory = xasprintf("hosts/%s", pool_make_id(config->node_id).text),
                       .shared = config->shared,
                       .lock_fd = -1 };
    char expected_id[ID_SIZE];
    if (pool_id_file_get_expected_id(config, expected_id, err) < 0 ||
        (*expected_id ? check_pool_id(pool, config, expected_id, err)
                      : file_make_directories(config->pool, 0700, err)) < 0)
        return -1;
    struct stat status;
    pool->path = realpath(config->pool, nullptr);
    if (!pool->path || stat(pool->path, &status) < 0)
        return error_errno(err, "open the pool %s", config->pool);
    if (load_format(pool, err) < 0 || lock_pool(pool, err) < 0)
        return -1;
    if (!*expected_id && pool_id_file_save(config, pool, err) < 0) {
        if (errno != ENOSPC)
            return -1;
        log_warning("the pool's id is saved at the next start: %s", err->text);
    }
    /* The inode number distinguishes a pool from a copy of it. */
    pool->owner = xasprintf("%s %ju %s", pool->id, (uintmax_t)status.st_ino, pool->node_id);
    return create_collections(pool, err);
}

int pool_check_present(const struct pool *pool, struct error *err)
{
    cleanup_free char *path = xasprintf("%s/locks", pool->path);
    struct stat status;
    if (stat(path, &status) < 0)
        return error_set(err, ERROR_UNAVAILABLE, "the pool %s is gone: stat %s: %s", pool->path,
                         path, strerror(errno));
    if (status.st_dev != pool->lock_device || status.st_ino != pool->lock_inode)
        return error_set(err, ERROR_UNAVAILABLE, "the pool %s was replaced or mounted over",
                         pool->path);
    return 0;
}

void pool_close(struct pool *pool)
{
    close_indirect(&pool->lock_fd);
    free(pool->path);
    free(pool->node_id);
    free(pool->zone);
    free(pool->hints_directory);
    free(pool->owner);
}

bool pool_may_have_volumes(const struct driver_config *config)
{
    struct error err;
    struct pool pool = { .path = (char *)config->pool };
    char expected_id[ID_SIZE];
    if (pool_id_file_get_expected_id(config, expected_id, &err) < 0 ||
        (*expected_id && check_pool_id(&pool, config, expected_id, &err) < 0))
        return true;
    cleanup_free char *directory = xasprintf("%s/" POOL_VOLUMES, config->pool);
    if (access(directory, F_OK) < 0)
        return errno != ENOENT;
    cleanup_string_vector struct vector ids = {};
    return pool_list_ids(&pool, POOL_VOLUMES, IMAGE_SUFFIX, &ids, &err) < 0 || ids.count;
}
