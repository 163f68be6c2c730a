#include "agent/system/spare_space.h"

#include "base/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

static constexpr int FILE_COUNT = 32;
static constexpr int64_t FILE_BYTES = 64 << 10;
/* What one mount needs. XFS reserves some hundred KiB for each mkdir, and returns most of it. */
static constexpr int MOUNT_FILE_COUNT = 8;
static constexpr int64_t MOUNT_BYTES = MOUNT_FILE_COUNT * FILE_BYTES;
/* Spare files are created only while this multiple of their total is free. */
static constexpr int AMPLE_FACTOR = 2;

static char *get_file_path(const char *directory, int index)
{
    return xasprintf("%s/%d", directory, index);
}

static bool has_free_inodes(const struct statvfs *status, int inode_count)
{
    return !status->f_files || status->f_favail >= (fsfilcnt_t)inode_count;
}

static int64_t get_free_bytes(const struct statvfs *status)
{
    return (int64_t)(status->f_bavail * status->f_frsize);
}

/* statvfs does not count the blocks that ext4 reserves for root, so a trial allocation decides. */
static bool is_full(const char *directory, const struct statvfs *status)
{
    if (!has_free_inodes(status, MOUNT_FILE_COUNT))
        return true;
    if (get_free_bytes(status) >= MOUNT_BYTES)
        return false;
    cleanup_close int fd = open(directory, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);
    if (fd < 0)
        return errno == ENOSPC;
    int code = posix_fallocate(fd, 0, MOUNT_BYTES);
    return ftruncate(fd, 0) < 0 || code == ENOSPC;
}

/* In ascending order, so that file 0 exists only if all do. XFS frees the blocks of an unlinked
 * file in the background, and those of a truncated one at once. */
static void release_files(const char *directory)
{
    for (int index = 0, count = 0; index < FILE_COUNT && count < MOUNT_FILE_COUNT; index++) {
        cleanup_free char *path = get_file_path(directory, index);
        if (truncate(path, 0) == 0 && unlink(path) == 0)
            count++;
    }
}

static void create_missing_files(const char *directory)
{
    cleanup_free char *first_path = get_file_path(directory, 0);
    if (access(first_path, F_OK) == 0 || (mkdir(directory, 0700) < 0 && errno != EEXIST))
        return;
    for (int index = FILE_COUNT - 1; index >= 0; index--) {
        cleanup_free char *path = get_file_path(directory, index);
        cleanup_close int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
        if (fd < 0 || posix_fallocate(fd, 0, FILE_BYTES) != 0)
            return;
    }
}

void spare_space_adjust(const char *agent_directory)
{
    struct statvfs status;
    if (statvfs(agent_directory, &status) < 0)
        return;
    cleanup_free char *directory = xasprintf("%s/spare", agent_directory);
    if (is_full(agent_directory, &status))
        release_files(directory);
    else if (get_free_bytes(&status) >= FILE_BYTES * FILE_COUNT * AMPLE_FACTOR &&
             has_free_inodes(&status, FILE_COUNT * AMPLE_FACTOR))
        create_missing_files(directory);
}
