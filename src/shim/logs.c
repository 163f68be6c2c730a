#include "shim/logs.h"

#include "base/memory.h"
#include "base/string_util.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/param.h>
#include <sys/stat.h>

/* An offset is a file's number times this, plus a position in the file. */
static const int64_t FILE_SPAN = INT64_C(1) << 32;

struct log_file_range {
    int64_t oldest, newest;
};

/* Returns 0, or -1 with errno set. A directory that does not exist counts as empty. */
static int find_file_range(const char *path, struct log_file_range *ret)
{
    const char *name = basename(path);
    cleanup_free char *directory = xasprintf("%.*s.", (int)(name - path), path);
    struct log_file_range found = { INT64_MAX, 0 };
    DIR *entries = opendir(directory);
    for (struct dirent *entry; entries && (errno = 0, entry = readdir(entries));) {
        const char *suffix = string_skip_prefix(entry->d_name, name);
        if (!suffix || suffix[0] != '.' || !isdigit((unsigned char)suffix[1]))
            continue;
        char *end;
        int64_t number = strtoll(suffix + 1, &end, 10);
        if (!*end && number < INT32_MAX)
            found = (struct log_file_range){ MIN(found.oldest, number), MAX(found.newest, number) };
    }
    int list_errno = errno;
    if (entries)
        closedir(entries);
    found.oldest = MIN(found.oldest, found.newest);
    *ret = found;
    errno = list_errno;
    return errno && errno != ENOENT ? -1 : 0;
}

static char *make_file_path(const char *path, int64_t number)
{
    return xasprintf("%s.%lld", path, (long long)number);
}

static int open_file(const char *path, int64_t number, int flags)
{
    cleanup_free char *file = make_file_path(path, number);
    return open(file, flags | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0644);
}

/* Returns 0 for a file that does not exist, and -1 with errno set on failure. */
static int64_t get_file_size(const char *path, int64_t number)
{
    cleanup_free char *file = make_file_path(path, number);
    struct stat status;
    return lstat(file, &status) == 0 ? status.st_size : errno == ENOENT ? 0 : -1;
}

/* Opens the newest file, or the next one if it is full, and removes files beyond the limit. */
static void open_newest_file(struct logs_writer *writer, int64_t file_bytes)
{
    struct log_file_range range;
    int64_t size =
        find_file_range(writer->path, &range) < 0 ? -1 : get_file_size(writer->path, range.newest);
    if (size < 0)
        return;
    int64_t number = range.newest + (size >= file_bytes);
    for (int64_t old = range.oldest; old + writer->file_count <= number; old++) {
        cleanup_free char *file = make_file_path(writer->path, old);
        unlink(file);
    }
    writer->fd = open_file(writer->path, number, O_WRONLY | O_CREAT | O_APPEND);
    writer->remaining_bytes = writer->fd < 0 ? 0 : file_bytes - (number == range.newest ? size : 0);
}

void logs_write(struct logs_writer *writer, const char *data, size_t size)
{
    while (size > 0) {
        if (writer->remaining_bytes <= 0)
            open_newest_file(writer, MIN(writer->file_bytes, FILE_SPAN - 1));
        if (writer->remaining_bytes <= 0)
            return;
        ssize_t count = write(writer->fd, data, MIN(size, (size_t)writer->remaining_bytes));
        if (count <= 0)
            return;
        data += count;
        size -= (size_t)count;
        writer->remaining_bytes -= count;
        if (writer->remaining_bytes == 0)
            close(writer->fd);
    }
}

static int64_t resolve_negative_offset(const char *path, struct log_file_range range,
                                       int64_t offset)
{
    for (int64_t number = range.newest; number >= range.oldest; number--) {
        int64_t size = get_file_size(path, number);
        if (size < 0)
            return -1;
        offset += size;
        if (offset >= 0)
            return number * FILE_SPAN + offset;
    }
    return 0;
}

ssize_t logs_read(const char *path, int64_t *offset, void *buffer, size_t size)
{
    struct log_file_range range;
    int64_t newest_size =
        find_file_range(path, &range) < 0 ? -1 : get_file_size(path, range.newest);
    if (newest_size < 0 ||
        (*offset < 0 && (*offset = resolve_negative_offset(path, range, *offset)) < 0))
        return -1;
    /* An offset past the end is from another log of this name, such as the previous host's. */
    int64_t end = range.newest * FILE_SPAN + newest_size;
    if (*offset < range.oldest * FILE_SPAN || *offset > end)
        *offset = range.oldest * FILE_SPAN;
    for (int64_t number = *offset / FILE_SPAN;; *offset = ++number * FILE_SPAN) {
        cleanup_close int fd = open_file(path, number, O_RDONLY);
        ssize_t count = fd < 0 ? -1 : pread(fd, buffer, size, *offset % FILE_SPAN);
        if (count < 0 && errno != ENOENT)
            return -1;
        if (count > 0) {
            *offset += count;
            return count;
        }
        if (number >= range.newest)
            return 0;
    }
}
