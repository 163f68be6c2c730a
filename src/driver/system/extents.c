#include "driver/system/extents.h"

#include "base/file.h"
#include "base/memory.h"
#include "base/units.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/fiemap.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <sys/stat.h>

static constexpr size_t COPY_BUFFER_BYTES = 1 << 20;
/* An fsync in any volume can wait for the copy's unsynced data, so that is kept below this. */
static constexpr int64_t COPY_SYNC_BYTES = 4 << 20;
static constexpr uint32_t FIEMAP_BATCH_COUNT = 256;

struct data_range {
    off_t start, end;
};

/* Finds the first data at or after `offset`: returns 1, 0 if there is none, or -1. */
static int find_data_range(int fd, off_t offset, struct data_range *ret)
{
    ret->start = lseek(fd, offset, SEEK_DATA);
    if (ret->start < 0)
        return errno == ENXIO ? 0 : -1;
    ret->end = lseek(fd, ret->start, SEEK_HOLE);
    return ret->end < 0 ? -1 : 1;
}

/* SEEK_DATA reports an allocated, unwritten block as data while its page is cached. */
static int find_first_data_range(int fd, struct data_range *ret)
{
    posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
    return find_data_range(fd, 0, ret);
}

int extents_count_data_bytes(int fd, int64_t *ret_bytes, struct error *err)
{
    struct data_range range;
    int status = find_first_data_range(fd, &range);
    for (*ret_bytes = 0; status > 0; status = find_data_range(fd, range.end, &range))
        *ret_bytes += range.end - range.start;
    return status < 0 ? error_errno(err, "list the extents of the image") : 0;
}

int extents_count_hole_bytes(int fd, int64_t size_bytes, int64_t *ret_bytes, struct error *err)
{
    struct statx status;
    if (statx(fd, "", AT_EMPTY_PATH | AT_STATX_FORCE_SYNC, STATX_BLOCKS, &status) < 0)
        return error_errno(err, "read the allocated size of the image");
    *ret_bytes = MAX(size_bytes - (int64_t)status.stx_blocks * S_BLKSIZE, 0);
    return 0;
}

static int count_shared_bytes(int fd, int64_t *ret_bytes, struct error *err)
{
    cleanup_free struct fiemap *map =
        xcalloc(1, sizeof *map + FIEMAP_BATCH_COUNT * sizeof *map->fm_extents);
    *ret_bytes = 0;
    do {
        map->fm_length = FIEMAP_MAX_OFFSET - map->fm_start;
        map->fm_extent_count = FIEMAP_BATCH_COUNT;
        if (ioctl(fd, FS_IOC_FIEMAP, map) < 0)
            return errno == EOPNOTSUPP ? 0 : error_errno(err, "list the extents of the image");
        for (uint32_t index = 0; index < map->fm_mapped_extents; index++) {
            const struct fiemap_extent *extent = &map->fm_extents[index];
            if (extent->fe_flags & FIEMAP_EXTENT_SHARED)
                *ret_bytes += (int64_t)extent->fe_length;
            map->fm_start = extent->fe_logical + extent->fe_length;
        }
    } while (map->fm_mapped_extents == FIEMAP_BATCH_COUNT);
    return 0;
}

int extents_count_unbacked_bytes(int fd, int64_t *ret_bytes, struct error *err)
{
    int64_t shared_bytes;
    if (count_shared_bytes(fd, &shared_bytes, err) < 0 ||
        extents_count_hole_bytes(fd, lseek(fd, 0, SEEK_END), ret_bytes, err) < 0)
        return -1;
    *ret_bytes += shared_bytes;
    return 0;
}

/* Uses copy_file_range, which may share blocks, if `buffer` is nullptr. */
static int copy_range(int source_fd, int target_fd, struct data_range range, char *buffer,
                      int64_t *unsynced_bytes)
{
    while (range.start < range.end) {
        size_t length = (size_t)(range.end - range.start);
        off_t source_offset = range.start, target_offset = range.start;
        ssize_t count =
            buffer
                ? pread(source_fd, buffer, MIN(length, COPY_BUFFER_BYTES), range.start)
                : copy_file_range(source_fd, &source_offset, target_fd, &target_offset, length, 0);
        if (count == 0)
            errno = EIO; /* the source was truncated */
        if (count <= 0 || (buffer && (lseek(target_fd, range.start, SEEK_SET) < 0 ||
                                      file_write_fd(target_fd, buffer, (size_t)count) < 0)))
            return -1;
        range.start += count;
        if (buffer && (*unsynced_bytes += count) >= COPY_SYNC_BYTES) {
            *unsynced_bytes = 0;
            if (fdatasync(target_fd) < 0)
                return -1;
        }
    }
    return 0;
}

int extents_copy_data(int source_fd, int target_fd, bool is_exclusive, struct error *err)
{
    cleanup_free char *buffer = is_exclusive ? xmalloc(COPY_BUFFER_BYTES) : nullptr;
    struct data_range next;
    int64_t unsynced_bytes = 0;
    int status = find_first_data_range(source_fd, &next);
    while (status > 0) {
        /* The next range is found before this one is read. Otherwise read-ahead would cache the
         * unwritten blocks after each range, and the whole of a reserved image would be copied. */
        struct data_range range = next;
        status = find_data_range(source_fd, range.end, &next);
        if (status >= 0 && copy_range(source_fd, target_fd, range, buffer, &unsynced_bytes) < 0)
            status = -1;
    }
    return status < 0 ? error_errno(err, "copy the image") : 0;
}

int extents_unshare_in_place(int fd, struct error *err)
{
    int64_t shared_bytes;
    if (count_shared_bytes(fd, &shared_bytes, err) < 0)
        return -1;
    if (!shared_bytes || fallocate(fd, FALLOC_FL_UNSHARE_RANGE, 0, lseek(fd, 0, SEEK_END)) == 0)
        return 0;
    if (errno != EOPNOTSUPP)
        return error_errno(err, "copy %s of shared blocks", size_format(shared_bytes).text);
    return error_set(err, ERROR_INVALID,
                     "the image shares %s with snapshots or clones; delete those, or reserve a "
                     "clone of it with `berth volume create NAME --clone VOLUME`",
                     size_format(shared_bytes).text);
}
