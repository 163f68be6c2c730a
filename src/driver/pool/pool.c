#include "driver/pool/pool.h"

#include "base/digest.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/string_util.h"
#include "base/string_vector.h"
#include "model/message.h"

#include <assert.h>
#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/statvfs.h>

#define ID_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"

static constexpr int RECORD_LIMIT_BYTES = 1 << 20;

bool pool_id_is_valid(const char *id)
{
    size_t length = strspn(id, ID_CHARACTERS);
    return length > 0 && length < sizeof(struct pool_id) && !id[length] && id[0] != '.';
}

struct pool_id pool_compute_digest(const char *first, const char *second)
{
    cleanup_free char *both = xasprintf("%zu:%s%s", strlen(first), first, second);
    struct pool_id id;
    snprintf(id.text, sizeof id.text, "%.32s", digest_compute_sha256(both, strlen(both)).text);
    return id;
}

struct pool_id pool_make_id(const char *name)
{
    /* Only a digest starts with an underscore, so the two kinds cannot collide. */
    struct pool_id id;
    if (pool_id_is_valid(name) && isalnum((unsigned char)name[0]))
        snprintf(id.text, sizeof id.text, "%s", name);
    else
        snprintf(id.text, sizeof id.text, "_%.32s", pool_compute_digest(name, "").text);
    return id;
}

struct pool_path pool_get_path(const struct pool *pool, const char *collection, const char *id,
                               const char *suffix)
{
    assert(pool_id_is_valid(id));
    struct pool_path path;
    snprintf(path.text, sizeof path.text, "%s/%s/%s%s", pool->path, collection, id, suffix);
    return path;
}

int pool_open_lock_file(const struct pool *pool, struct error *err)
{
    cleanup_free char *path = xasprintf("%s/locks", pool->path);
    /* Once the pool is open, a missing file means that its drive is unmounted. */
    int fd = open(path, O_RDWR | O_CLOEXEC | (pool->owner ? 0 : O_CREAT), 0600);
    return fd < 0 ? error_errno(err, "open %s", path) : fd;
}

/* Each object maps to a byte of one file, so there are no lock files to remove. Unlike flock on
 * a directory, this also works between the clients of a network file system. */
int pool_lock_byte(int fd, int command, short type, const char *collection, const char *id,
                   struct error *err)
{
    struct pool_id digest = pool_compute_digest(collection, id);
    digest.text[15] = '\0';
    struct flock lock = { .l_type = type,
                          .l_start = strtoll(digest.text, nullptr, 16),
                          .l_len = 1 };
    if (TEMP_FAILURE_RETRY(fcntl(fd, command, &lock)) == 0)
        return 0;
    if (errno == EAGAIN || errno == EACCES)
        return error_set(err, ERROR_UNAVAILABLE, "another call for %s is in progress", id);
    return error_errno(err, "lock %s", id);
}

static int acquire_lock(const struct pool *pool, int command, const char *collection,
                        const char *id, struct error *err)
{
    int fd = pool_open_lock_file(pool, err);
    if (fd < 0 || pool_lock_byte(fd, command, F_WRLCK, collection, id, err) == 0)
        return fd;
    close(fd);
    return -1;
}

int pool_lock_object(const struct pool *pool, const char *collection, const char *id,
                     struct error *err)
{
    return acquire_lock(pool, F_OFD_SETLK, collection, id, err);
}

int pool_wait_for_lock(const struct pool *pool, const char *collection, const char *id,
                       struct error *err)
{
    return acquire_lock(pool, F_OFD_SETLKW, collection, id, err);
}

void *pool_read_record(const struct pool *pool, const char *collection, const char *id,
                       const ProtobufCMessageDescriptor *type, struct error *err)
{
    struct pool_path path = pool_get_path(pool, collection, id, RECORD_SUFFIX);
    cleanup_free char *data = nullptr;
    size_t size;
    if (file_read(path.text, RECORD_LIMIT_BYTES, &data, &size, err) < 0)
        return err->code == ERROR_NOT_FOUND ? message_create(type) : nullptr;
    void *record = message_unpack(type, data, size);
    if (!record)
        error_fill(err, ERROR_CONFLICT, "%s is damaged; remove it to use the image as it is",
                   path.text);
    return record;
}

int pool_write_record(const struct pool *pool, const char *collection, const char *id,
                      const void *record, struct error *err)
{
    ProtobufCBinaryData packed = message_pack(record);
    cleanup_free uint8_t *data = packed.data;
    return file_write(pool_get_path(pool, collection, id, RECORD_SUFFIX).text, data, packed.len,
                      0600, err);
}

int pool_remove_object(const struct pool *pool, const char *collection, const char *id,
                       struct error *err)
{
    static const char *const suffixes[] = { IMAGE_SUFFIX, TEMPORARY_SUFFIX, RECORD_SUFFIX };
    struct pool_path path;
    for (size_t i = 0; i < ARRAY_SIZE(suffixes); i++) {
        path = pool_get_path(pool, collection, id, suffixes[i]);
        if (unlink(path.text) < 0 && errno != ENOENT)
            return error_errno(err, "remove %s", path.text);
    }
    return file_sync_parent(path.text, err);
}

static int compare_ids(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

int pool_list_ids(const struct pool *pool, const char *collection, const char *suffix,
                  struct vector *ids, struct error *err)
{
    cleanup_free char *path = xasprintf("%s/%s", pool->path, collection);
    DIR *directory = opendir(path);
    if (!directory)
        return error_errno(err, "list %s", path);
    for (struct dirent *entry; (errno = 0, entry = readdir(directory));) {
        const char *dot = strrchr(entry->d_name, '.');
        if (!dot || !string_equal(dot, suffix))
            continue;
        cleanup_free char *id = xstrndup(entry->d_name, (size_t)(dot - entry->d_name));
        if (pool_id_is_valid(id))
            vector_append(ids, TAKE(id));
    }
    int status = errno ? error_errno(err, "list %s", path) : 0;
    closedir(directory);
    vector_sort(ids, compare_ids);
    return status;
}

int pool_get_free_bytes(const struct pool *pool, int64_t *ret, struct error *err)
{
    struct statvfs status;
    if (statvfs(pool->path, &status) < 0)
        return error_errno(err, "measure the pool %s", pool->path);
    *ret = (int64_t)(status.f_bavail * status.f_frsize);
    return 0;
}
