#include "base/file.h"

#include "base/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

/* Does not use size_format, which would increase the size of the shim. */
static int fail_too_large(const char *name, size_t limit_bytes, struct error *err)
{
    bool is_whole_mib = limit_bytes % (1 << 20) == 0;
    return error_set(err, ERROR_TOO_LARGE, "%s is larger than the limit of %zu%s", name,
                     is_whole_mib ? limit_bytes >> 20 : limit_bytes,
                     is_whole_mib ? "MiB" : " bytes");
}

int file_read_fd(int fd, const char *name, size_t limit_bytes, char **ret, size_t *ret_size,
                 struct error *err)
{
    size_t size = 0;
    size_t capacity = 4096;
    cleanup_free char *data = xmalloc(capacity + 1);
    for (;;) {
        ssize_t count = TEMP_FAILURE_RETRY(read(fd, data + size, capacity - size));
        if (count < 0)
            return error_errno(err, "read %s", name);
        if (count == 0)
            break;
        size += (size_t)count;
        if (size > limit_bytes)
            return fail_too_large(name, limit_bytes, err);
        if (size == capacity) {
            capacity = capacity > limit_bytes / 2 ? limit_bytes + 1 : capacity * 2;
            data = xrealloc(data, capacity + 1);
        }
    }
    data[size] = '\0';
    *ret = TAKE(data);
    if (ret_size)
        *ret_size = size;
    return 0;
}

int file_read(const char *path, size_t limit_bytes, char **ret, size_t *ret_size, struct error *err)
{
    cleanup_close int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd >= 0)
        return file_read_fd(fd, path, limit_bytes, ret, ret_size, err);
    error_fill_errno(err, "open %s", path);
    if (errno == ENOENT)
        err->code = ERROR_NOT_FOUND;
    return -1;
}

int file_write_fd(int fd, const void *data, size_t size)
{
    for (size_t written = 0; written < size;) {
        ssize_t count = TEMP_FAILURE_RETRY(write(fd, (const char *)data + written, size - written));
        if (count < 0)
            return -1;
        written += (size_t)count;
    }
    return 0;
}

int file_sync_parent(const char *path, struct error *err)
{
    cleanup_free char *copy = xstrdup(path);
    const char *parent = dirname(copy);
    cleanup_close int fd = open(parent, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0 || fsync(fd) < 0)
        return error_errno(err, "sync %s", parent);
    return 0;
}

int file_write(const char *path, const void *data, size_t size, mode_t mode, struct error *err)
{
    cleanup_free char *temporary_path = xasprintf("%s.XXXXXX", path);
    cleanup_close int fd = mkostemp(temporary_path, O_CLOEXEC);
    if (fd < 0)
        return error_errno(err, "write %s", path);
    if (fchmod(fd, mode) < 0 || file_write_fd(fd, data, size) < 0 || fsync(fd) < 0 ||
        rename(temporary_path, path) < 0) {
        error_fill_errno(err, "write %s", path);
        unlink(temporary_path);
        return -1;
    }
    return file_sync_parent(path, err);
}

static int make_directory(const char *path, mode_t mode, bool is_durable, struct error *err)
{
    if (mkdir(path, mode) == 0) {
        if (!is_durable || file_sync_parent(path, err) == 0)
            return 0;
        int sync_errno = errno;
        rmdir(path); /* a retry would otherwise find it and skip the sync */
        errno = sync_errno;
        return -1;
    }
    struct stat status;
    if (errno == EEXIST && stat(path, &status) == 0) {
        if (S_ISDIR(status.st_mode))
            return 0;
        errno = ENOTDIR;
    }
    return error_errno(err, "create directory %s", path);
}

static int make_directories(const char *path, mode_t mode, bool is_durable, struct error *err)
{
    struct error failure; /* `err` stays untouched on success */
    int result = make_directory(path, mode, is_durable, &failure);
    if (result < 0 && errno == ENOENT && *path) {
        cleanup_free char *prefix = xstrdup(path);
        for (char *slash = strchr(prefix + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
            *slash = '\0';
            if (make_directory(prefix, mode, is_durable, err) < 0)
                return -1;
            *slash = '/';
        }
        return make_directory(path, mode, is_durable, err);
    }
    if (result < 0)
        *err = failure;
    return result;
}

int file_make_directories(const char *path, mode_t mode, struct error *err)
{
    return make_directories(path, mode, false, err);
}

int file_make_durable_directories(const char *path, mode_t mode, struct error *err)
{
    return make_directories(path, mode, true, err);
}

int file_check_exists(const char *path, bool *ret, struct error *err)
{
    struct stat status;
    *ret = lstat(path, &status) == 0;
    return *ret || errno == ENOENT || errno == ENOTDIR ? 0 : error_errno(err, "stat %s", path);
}
