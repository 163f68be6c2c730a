#include "agent/system/block_device.h"

#include "agent/system/path_status.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/string_util.h"
#include "base/system/mount_table.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/btrfs.h>
#include <linux/magic.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>

static constexpr int64_t SECTOR_BYTES = 512;

/* Reads a file of `disk` in sysfs. Sets *ret to nullptr if the kernel has no such disk or file. The
 * caller frees it. */
static int read_attribute(dev_t disk, const char *name, char **ret, struct error *err)
{
    cleanup_free char *path = xasprintf("/sys/dev/block/%u:%u/%s", major(disk), minor(disk), name);
    *ret = nullptr;
    if (file_read(path, 4096, ret, nullptr, err) == 0)
        return 0;
    /* ENODEV: the disk was removed after the file was opened. */
    if (errno != ENOENT && errno != ENODEV)
        return -1;
    if (access("/sys/dev/block", F_OK) == 0)
        return 0;
    error_fill_errno(err, "berth needs sysfs to identify a volume's disk: /sys/dev/block");
    err->code = ERROR_SYSTEM;
    return -1;
}

/* Sets *ret to 0 if there is no such file. */
static int read_number(dev_t disk, const char *name, uint64_t *ret, struct error *err)
{
    cleanup_free char *text = nullptr;
    if (read_attribute(disk, name, &text, err) < 0)
        return -1;
    *ret = text ? strtoull(text, nullptr, 10) : 0;
    return 0;
}

/* A partition has the sequence number of its parent disk. */
static int read_sequence(dev_t disk, uint64_t *ret, struct error *err)
{
    if (read_number(disk, "diskseq", ret, err) < 0)
        return -1;
    return *ret ? 0 : read_number(disk, "../diskseq", ret, err);
}

/* btrfs reports an anonymous st_dev. It opens all its disks exclusively, so any one of them can be
 * tested. Sets *ret to 0 for another file system. */
static int find_btrfs_disk(int directory_fd, uint64_t *ret, struct error *err)
{
    struct statfs status;
    *ret = 0;
    if (fstatfs(directory_fd, &status) < 0)
        return error_errno(err, "read the type of its file system");
    if (status.f_type != BTRFS_SUPER_MAGIC)
        return 0;
    struct btrfs_ioctl_fs_info_args filesystem = {};
    if (ioctl(directory_fd, BTRFS_IOC_FS_INFO, &filesystem) < 0)
        return error_errno(err, "list the disks of its btrfs file system");
    /* max_id may be the id of a disk that has been removed or is missing. */
    for (uint64_t id = filesystem.max_id; id > 0 && !*ret; id--) {
        struct btrfs_ioctl_dev_info_args disk = { .devid = id };
        struct stat node_status;
        if (ioctl(directory_fd, BTRFS_IOC_DEV_INFO, &disk) == 0 &&
            stat((char *)disk.path, &node_status) == 0)
            *ret = node_status.st_rdev;
        else if (errno != ENODEV && errno != ENOENT)
            return error_errno(err, "read disk %" PRIu64 " of its btrfs file system", id);
    }
    return 0;
}

/* readdir returns the file system's own "..", regardless of the mount point. ext4 lists entries in
 * hash order, so "." and ".." need not come first. Returns false after an error, so that the caller
 * falls back to the mount table. */
static bool is_file_system_root(int directory_fd)
{
    DIR *directory = fdopendir(fcntl(directory_fd, F_DUPFD_CLOEXEC, 0));
    if (!directory)
        return false;
    ino_t inodes[2] = { 0, 1 };
    size_t found_count = 0;
    for (const struct dirent *entry;
         found_count < ARRAY_SIZE(inodes) && (entry = readdir(directory));)
        if (string_equal(entry->d_name, ".") || string_equal(entry->d_name, ".."))
            inodes[found_count++] = entry->d_ino;
    closedir(directory);
    return inodes[0] == inodes[1];
}

static bool is_on_device(const char *path, dev_t number)
{
    struct path_status status;
    return path_get_status(AT_FDCWD, path, &status) == 0 && status.device == number;
}

static bool is_mount_of(struct libmnt_fs *entry, dev_t disk)
{
    const char *source = mnt_fs_get_srcpath(entry);
    struct stat node_status;
    return mnt_fs_get_devno(entry) == disk ||
           (mnt_fs_match_fstype(entry, "btrfs") && source && stat(source, &node_status) == 0 &&
            node_status.st_rdev == disk);
}

static int check_dedicated_in_mount_table(const MountRecord *mount, dev_t disk, bool *ret,
                                          struct error *err)
{
    cleanup_free char *directory = realpath(mount->directory, nullptr);
    cleanup_free char *target = realpath(mount->target_path, nullptr);
    cleanup_mount_table struct libmnt_table *table = mount_table_read();
    if (!directory || !target || !table)
        return error_errno(err, "read the mount table");
    bool is_mounted_elsewhere = false;
    mount_table_each (entry, table)
        is_mounted_elsewhere =
            is_mounted_elsewhere ||
            (is_mount_of(entry, disk) && !path_skip_prefix(mnt_fs_get_target(entry), directory));
    *ret = !is_mounted_elsewhere ||
           string_equal(mnt_fs_get_root(mount_table_find_containing(table, target)), "/");
    return 0;
}

/* Sets *ret to true if the disk is dedicated to the volume. Two common cases need no mount table: a
 * directory on the root or data file system, and a whole file system. On btrfs, every subvolume's
 * listing looks like the root's. */
static int check_dedicated_disk(const MountRecord *mount, int directory_fd, const Device *device,
                                bool *ret, struct error *err)
{
    if (is_on_device(mount->directory, device->number) || is_on_device("/", device->number))
        *ret = false;
    else if (device->disk == device->number && is_file_system_root(directory_fd))
        *ret = true;
    else
        return check_dedicated_in_mount_table(mount, device->disk, ret, err);
    return 0;
}

int block_device_identify(const MountRecord *mount, int fd, Device *device, struct error *err)
{
    bool is_dedicated = true;
    device->disk = device->number;
    if (!major(device->number) && find_btrfs_disk(fd, &device->disk, err) < 0)
        return -1;
    /* Once holders have binds, the mount table is ambiguous, so the earlier result is kept. */
    bool is_known = mount->device && mount->device->disk == device->disk;
    if (device->disk && !is_known &&
        mount->capability->attachment_mode != ATTACHMENT_MODE__BLOCK_DEVICE &&
        check_dedicated_disk(mount, fd, device, &is_dedicated, err) < 0)
        return -1;
    if (!is_dedicated)
        device->disk = 0;
    return device->disk ? read_sequence(device->disk, &device->sequence, err) : 0;
}

int block_device_read_size(const Device *device, int64_t *ret_bytes, struct error *err)
{
    uint64_t sector_count;
    if (read_number(device->disk, "size", &sector_count, err) < 0)
        return -1;
    *ret_bytes = (int64_t)sector_count * SECTOR_BYTES;
    return 0;
}

int block_device_check_gone(const Device *device, bool *ret, struct error *err)
{
    uint64_t sequence;
    int64_t size_bytes;
    if (read_sequence(device->disk, &sequence, err) < 0 ||
        block_device_read_size(device, &size_bytes, err) < 0)
        return -1;
    *ret = sequence != device->sequence || size_bytes == 0;
    return 0;
}

static int open_exclusively(dev_t disk, struct error *err)
{
    cleanup_free char *uevent = nullptr;
    if (read_attribute(disk, "uevent", &uevent, err) < 0)
        return -1;
    const char *name = uevent ? strstr(uevent, "DEVNAME=") : nullptr;
    if (!name)
        return error_set(err, ERROR_SYSTEM, "sysfs has no name for the disk %u:%u", major(disk),
                         minor(disk));
    name += strlen("DEVNAME=");
    cleanup_free char *path = xasprintf("/dev/%.*s", (int)strcspn(name, "\n"), name);
    cleanup_close int fd = open(path, O_RDONLY | O_EXCL | O_NONBLOCK | O_CLOEXEC);
    if (fd >= 0)
        return 0;
    if (errno == EBUSY)
        return error_set(
            err, ERROR_CONFLICT,
            "%s is still in use on the host, for example by a container or a bind mount "
            "that berth did not create; stop or unmount that",
            path);
    return error_errno(err, "cannot verify that %s is unused", path);
}

int block_device_verify_unused(const Device *device, struct error *err)
{
    bool is_gone;
    if (block_device_check_gone(device, &is_gone, err) < 0)
        return -1;
    if (is_gone || open_exclusively(device->disk, err) == 0)
        return 0;
    /* The device number may have been reused since the first check. */
    struct error second_err;
    return block_device_check_gone(device, &is_gone, &second_err) == 0 && is_gone ? 0 : -1;
}
