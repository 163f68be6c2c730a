#include "store/revision.h"

#include "base/file.h"
#include "base/string_util.h"
#include "base/system/worker.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>

struct revision_file {
    int fd;
    struct worker_pool *workers;
    _Atomic uint64_t revision;
    atomic_bool is_write_queued;
};

static uint64_t decode_revision(const void *data, size_t size)
{
    uint64_t encoded = 0;
    if (size == sizeof encoded)
        memcpy(&encoded, data, size);
    return be64toh(encoded);
}

static bool write_revision(int fd, uint64_t revision)
{
    uint64_t encoded = htobe64(revision);
    return pwrite(fd, &encoded, sizeof encoded, 0) == sizeof encoded;
}

int revision_file_open(struct event_base *loop, const char *path, struct revision_file **ret,
                       struct error *err)
{
    cleanup_close int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    uint8_t data[sizeof(uint64_t)];
    ssize_t size = fd < 0 ? -1 : read(fd, data, sizeof data);
    if (size < 0)
        return error_errno(err, "read %s", path);
    /* The first write allocates the block, so that later ones succeed on a full disk. If the disk
     * is full already, each commit tries again. */
    if (size == 0 && !write_revision(fd, 0) && errno != ENOSPC && errno != EDQUOT)
        return error_errno(err, "write %s", path);
    *ret = xmalloc(sizeof **ret);
    **ret = (struct revision_file){
        .fd = fd,
        .workers = worker_pool_new(loop),
        .revision = decode_revision(data, size),
    };
    fd = -1;
    return 0;
}

void revision_file_close(struct revision_file *file)
{
    if (!file)
        return;
    worker_pool_drain(file->workers);
    worker_pool_free(file->workers);
    close(file->fd);
    free(file);
}

uint64_t revision_file_get(const struct revision_file *file)
{
    return file->revision;
}

/* After a failed write the file is behind the store until the next commit, which is valid. */
static void write_latest_revision(void *context)
{
    struct revision_file *file = context;
    file->is_write_queued = false;
    write_revision(file->fd, file->revision);
}

void revision_file_set(struct revision_file *file, uint64_t revision)
{
    file->revision = revision;
    if (!atomic_exchange(&file->is_write_queued, true))
        worker_pool_submit(file->workers, write_latest_revision, nullptr, file);
}

uint64_t revision_find_in_records(const struct list *records)
{
    records_each (record, records)
        if (string_equal(record->key, REVISION_KEY))
            return decode_revision(record->data, record->size);
    return 0;
}

struct record *revision_pack(void *(*allocate)(size_t), uint64_t revision)
{
    uint64_t encoded = htobe64(revision);
    return record_allocate(allocate, REVISION_KEY, &encoded, sizeof encoded);
}
