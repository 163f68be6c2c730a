#include "driver/pool/host_hint.h"

#include "base/file.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#define OVERFLOW_DIRECTORY "/run/berth-driver-notes"

static struct pool_path get_overflow_path(const struct pool *pool, const char *id, const char *kind)
{
    struct pool_path path;
    snprintf(path.text, sizeof path.text, OVERFLOW_DIRECTORY "/%s%s",
             pool_compute_digest(pool->owner, id).text, kind);
    return path;
}

static int replace_symlink(const char *text, const char *path, struct error *err)
{
    if (symlink(text, path) == 0 ||
        (errno == EEXIST && unlink(path) == 0 && symlink(text, path) == 0))
        return 0;
    return error_errno(err, "write %s", path);
}

int host_hint_write(const struct pool *pool, const char *id, const char *kind, const char *text,
                    struct error *err)
{
    if (replace_symlink(text, pool_get_path(pool, pool->hints_directory, id, kind).text, err) == 0)
        return 0;
    /* A full pool must not keep a reserved volume from being mounted. */
    if ((errno != ENOSPC && errno != EDQUOT) ||
        file_make_directories(OVERFLOW_DIRECTORY, 0700, err) < 0)
        return -1;
    return replace_symlink(text, get_overflow_path(pool, id, kind).text, err);
}

int host_hint_read(const struct pool *pool, const char *id, const char *kind, struct pool_path *ret,
                   struct error *err)
{
    struct pool_path path = pool_get_path(pool, pool->hints_directory, id, kind);
    ssize_t length = readlink(path.text, ret->text, sizeof ret->text - 1);
    if (length < 0 && errno == ENOENT) {
        path = get_overflow_path(pool, id, kind);
        length = readlink(path.text, ret->text, sizeof ret->text - 1);
    }
    if (length < 0 && errno != ENOENT)
        return error_errno(err, "read %s", path.text);
    ret->text[length < 0 ? 0 : length] = '\0';
    return 0;
}

void host_hint_remove(const struct pool *pool, const char *id, const char *kind)
{
    unlink(get_overflow_path(pool, id, kind).text);
    unlink(pool_get_path(pool, pool->hints_directory, id, kind).text);
}
