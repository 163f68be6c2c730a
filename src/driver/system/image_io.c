#include "driver/system/image_io.h"

#include "base/units.h"
#include "driver/system/extents.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

int image_is_blank(int fd, int64_t limit_bytes, struct error *err)
{
    char chunk[32 * 1024];
    /* Read-ahead would make SEEK_DATA report a reserved image's unwritten blocks as data. */
    posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM);
    for (off_t offset = 0; (offset = lseek(fd, offset, SEEK_DATA)) >= 0;) {
        if (offset >= limit_bytes)
            return 1;
        ssize_t count = pread(fd, chunk, sizeof chunk, offset);
        if (count <= 0)
            return error_errno(err, "read the image");
        if (chunk[0] || memcmp(chunk, chunk + 1, (size_t)count - 1) != 0)
            return 0;
        offset += count;
    }
    return errno == ENXIO ? 1 : error_errno(err, "read the image");
}

int image_extend(int fd, int64_t bytes, struct error *err)
{
    if (lseek(fd, 0, SEEK_END) >= bytes || ftruncate(fd, bytes) == 0)
        return 0;
    if (errno == EFBIG)
        return error_set(err, ERROR_TOO_LARGE, "the pool's file system allows no file of %s",
                         size_format(bytes).text);
    return error_errno(err, "extend the image");
}

static void set_no_copy_on_write_flag(int fd, bool is_set)
{
    struct statfs status;
    int flags;
    if (fstatfs(fd, &status) < 0 || (uint32_t)status.f_type != BTRFS_SUPER_MAGIC ||
        ioctl(fd, FS_IOC_GETFLAGS, &flags) < 0)
        return;
    flags = is_set ? (flags | FS_NOCOW_FL) & ~FS_COMPR_FL : flags & ~FS_NOCOW_FL;
    ioctl(fd, FS_IOC_SETFLAGS, &flags);
}

void image_disable_copy_on_write(int fd)
{
    set_no_copy_on_write_flag(fd, true);
}

void image_free_if_unlinked(int fd)
{
    struct stat status;
    if (fstat(fd, &status) == 0 && status.st_nlink == 0 && ftruncate(fd, 0) == 0)
        fsync(fd);
}

void image_trim(int fd)
{
    off_t end = lseek(fd, 0, SEEK_END);
    for (off_t hole, data = 0; (hole = lseek(fd, data, SEEK_HOLE)) >= 0 && hole < end;) {
        data = lseek(fd, hole, SEEK_DATA);
        if (data < 0 && errno != ENXIO)
            return;
        data = data < 0 ? end : data;
        fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, hole, data - hole);
    }
}

static bool is_reflink_unsupported(int error_number)
{
    return error_number == EOPNOTSUPP || error_number == EXDEV || error_number == EINVAL ||
           error_number == ENOTTY;
}

int image_detect_reflinks(int empty_fd, bool *ret, struct error *err)
{
    *ret = ioctl(empty_fd, FICLONE, empty_fd) == 0;
    return *ret || is_reflink_unsupported(errno) ? 0
                                                 : error_errno(err, "test the pool for reflinks");
}

int image_count_copy_bytes(int source_fd, int empty_fd, int64_t *ret_bytes, struct error *err)
{
    bool can_reflink;
    *ret_bytes = 0;
    if (image_detect_reflinks(empty_fd, &can_reflink, err) < 0)
        return -1;
    return can_reflink ? 0 : extents_count_data_bytes(source_fd, ret_bytes, err);
}

int image_reflink(int source_fd, int target_fd, struct error *err)
{
    /* btrfs makes reflinks only between files that agree in this flag. */
    int flags;
    if (ioctl(source_fd, FS_IOC_GETFLAGS, &flags) == 0)
        set_no_copy_on_write_flag(target_fd, flags & FS_NOCOW_FL);
    if (ioctl(target_fd, FICLONE, source_fd) == 0)
        return 0;
    if (is_reflink_unsupported(errno))
        return error_set(err, ERROR_CONFLICT, "the pool's file system has no reflinks");
    return error_errno(err, "reflink the image");
}

int image_copy(int source_fd, int target_fd, struct error *err)
{
    if (image_reflink(source_fd, target_fd, err) == 0)
        return 0;
    if (err->code != ERROR_CONFLICT ||
        image_extend(target_fd, lseek(source_fd, 0, SEEK_END), err) < 0)
        return -1;
    return extents_copy_data(source_fd, target_fd, false, err);
}

int image_unshare_blocks(int temporary_fd, struct error *err)
{
    posix_fadvise(temporary_fd, 0, 0, POSIX_FADV_DONTNEED);
    image_trim(temporary_fd); /* btrfs also shares unwritten blocks */
    if (extents_copy_data(temporary_fd, temporary_fd, true, err) < 0)
        return -1;
    return fsync(temporary_fd) < 0 ? error_errno(err, "sync the copy of the image") : 0;
}
