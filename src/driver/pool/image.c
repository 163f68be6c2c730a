#include "driver/pool/image.h"

#include "base/file.h"
#include "base/memory.h"
#include "base/string_util.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>

static int report_missing_image(const char *collection, const char *id, struct error *err)
{
    return error_set(
        err, ERROR_NOT_FOUND,
        "the pool has no %s \"%.200s\": the image %s/%.200s" IMAGE_SUFFIX " is missing",
        string_equal(collection, POOL_VOLUMES) ? "volume" : "snapshot", id, collection, id);
}

int pool_image_open(const struct pool *pool, const char *collection, const char *id,
                    enum image_lock lock, struct error *err)
{
    if (!pool_id_is_valid(id))
        return report_missing_image(collection, id, err);
    struct pool_path path = pool_get_path(pool, collection, id, IMAGE_SUFFIX);
    int fd = open(path.text, (lock == IMAGE_WRITER ? O_RDWR : O_RDONLY) | O_CLOEXEC);
    if (fd < 0)
        return errno == ENOENT ? report_missing_image(collection, id, err)
                               : error_errno(err, "open %s", path.text);
    if (lock == IMAGE_UNLOCKED ||
        flock(fd, (lock == IMAGE_WRITER ? LOCK_EX : LOCK_SH) | LOCK_NB) == 0)
        return fd;
    if (errno == EWOULDBLOCK)
        error_fill(err, ERROR_CONFLICT,
                   "volume %s is in use: a loop device on some host still holds its image", id);
    else
        error_fill_errno(err, "lock %s", path.text);
    close(fd);
    return -1;
}

int pool_image_open_for_allocation(const struct pool *pool, const char *id, struct error *err)
{
    struct pool_path path = pool_get_path(pool, POOL_VOLUMES, id, IMAGE_SUFFIX);
    int fd = open(path.text, O_RDWR | O_CLOEXEC);
    return fd < 0 ? error_errno(err, "open %s", path.text) : fd;
}

int pool_image_get_size(const struct pool *pool, const char *collection, const char *id,
                        int64_t *ret_bytes, struct error *err)
{
    if (!pool_id_is_valid(id))
        return report_missing_image(collection, id, err);
    struct pool_path path = pool_get_path(pool, collection, id, IMAGE_SUFFIX);
    struct statx status;
    /* Another host may have just expanded the image. */
    if (statx(AT_FDCWD, path.text, AT_STATX_FORCE_SYNC, STATX_SIZE, &status) < 0)
        return errno == ENOENT ? report_missing_image(collection, id, err)
                               : error_errno(err, "open %s", path.text);
    *ret_bytes = (int64_t)status.stx_size;
    return 0;
}

int temporary_image_create(struct temporary_image *temporary, const struct pool *pool,
                           const char *collection, const char *id, struct error *err)
{
    struct pool_path path = pool_get_path(pool, collection, id, TEMPORARY_SUFFIX);
    /* Always a new inode: a tool from before a crash may still be writing to the old one. */
    unlink(path.text);
    int fd = open(path.text, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return error_errno(err, "create %s", path.text);
    *temporary = (struct temporary_image){
        .path = xstrdup(path.text),
        .final_path = xstrdup(pool_get_path(pool, collection, id, IMAGE_SUFFIX).text),
        .fd = fd
    };
    return 0;
}

int temporary_image_commit(struct temporary_image *temporary, struct error *err)
{
    if (fsync(temporary->fd) < 0 || rename(temporary->path, temporary->final_path) < 0)
        return error_errno(err, "write %s", temporary->final_path);
    /* The loop device uses direct I/O, which would have to invalidate these pages. */
    posix_fadvise(temporary->fd, 0, 0, POSIX_FADV_DONTNEED);
    free(TAKE(temporary->path));
    return file_sync_parent(temporary->final_path, err);
}

void temporary_image_done(struct temporary_image *temporary)
{
    if (!temporary->final_path)
        return;
    int saved_errno = errno;
    if (temporary->path && unlink(temporary->path) == 0)
        image_free_if_unlinked(temporary->fd);
    close(temporary->fd);
    free(temporary->path);
    free(temporary->final_path);
    errno = saved_errno;
}
