#include "driver/system/mount.h"

#include "base/memory.h"
#include "base/string_util.h"

#include <errno.h>
#include <fcntl.h>
#include <libmount/libmount.h>
#include <linux/btrfs.h>
#include <linux/magic.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <sys/sysmacros.h>

/* Per-mount options. Any other option goes to the file system. */
static const struct mount_option {
    const char *name;
    unsigned int clear, set;
} attributes[] = {
    { "defaults", 0, 0 },
    { "ro", 0, MOUNT_ATTR_RDONLY },
    { "rw", MOUNT_ATTR_RDONLY, 0 },
    { "nosuid", 0, MOUNT_ATTR_NOSUID },
    { "suid", MOUNT_ATTR_NOSUID, 0 },
    { "nodev", 0, MOUNT_ATTR_NODEV },
    { "dev", MOUNT_ATTR_NODEV, 0 },
    { "noexec", 0, MOUNT_ATTR_NOEXEC },
    { "exec", MOUNT_ATTR_NOEXEC, 0 },
    { "nosymfollow", 0, MOUNT_ATTR_NOSYMFOLLOW },
    { "nodiratime", 0, MOUNT_ATTR_NODIRATIME },
    { "diratime", MOUNT_ATTR_NODIRATIME, 0 },
    { "noatime", MOUNT_ATTR__ATIME, MOUNT_ATTR_NOATIME },
    { "strictatime", MOUNT_ATTR__ATIME, MOUNT_ATTR_STRICTATIME },
    { "relatime", MOUNT_ATTR__ATIME, MOUNT_ATTR_RELATIME },
    { "atime", MOUNT_ATTR__ATIME, MOUNT_ATTR_RELATIME },
};

/* Applies a per-mount option to `*bits`. Passes any other to fsconfig, unless `context_fd` is
 * -1. */
static int apply_option(int context_fd, const char *name, char *value, unsigned int *bits)
{
    for (size_t i = 0; i < ARRAY_SIZE(attributes) && !value; i++) {
        if (string_equal(name, attributes[i].name)) {
            *bits = (*bits & ~attributes[i].clear) | attributes[i].set;
            return 0;
        }
    }
    if (context_fd < 0)
        return 0;
    size_t length = value ? strlen(value) : 0;
    if (length >= 2 && value[0] == '"' && value[length - 1] == '"') {
        value[length - 1] = '\0';
        value++;
    }
    return fsconfig(context_fd, value ? FSCONFIG_SET_STRING : FSCONFIG_SET_FLAG, name, value, 0);
}

static int apply_flag(int context_fd, char *flag, unsigned int *bits)
{
    char *name, *value;
    size_t name_length, value_length;
    int status;
    while ((status = mnt_optstr_next_option(&flag, &name, &name_length, &value, &value_length)) ==
           0) {
        cleanup_free char *name_copy = xstrndup(name, name_length);
        cleanup_free char *value_copy = value ? xstrndup(value, value_length) : nullptr;
        if (apply_option(context_fd, name_copy, value_copy, bits) < 0)
            return -1;
    }
    return status < 0 ? -1 : 0;
}

bool mount_flags_are_read_only(struct mount_flags flags)
{
    unsigned int bits = 0;
    for (size_t i = 0; i < flags.count; i++)
        apply_flag(-1, flags.items[i], &bits);
    return bits & MOUNT_ATTR_RDONLY;
}

int mount_create(const struct loop_device *device, const char *type, const char *required_flag,
                 struct mount_flags flags, struct error *err)
{
    cleanup_close int context_fd = fsopen(type, FSOPEN_CLOEXEC);
    if (context_fd < 0 ||
        fsconfig(context_fd, FSCONFIG_SET_STRING, "source", device->path, 0) < 0 ||
        (required_flag && fsconfig(context_fd, FSCONFIG_SET_FLAG, required_flag, nullptr, 0) < 0) ||
        (device->is_read_only && fsconfig(context_fd, FSCONFIG_SET_FLAG, "ro", nullptr, 0) < 0))
        return error_errno(err, "create a mount context for %s", type);
    unsigned int bits = 0;
    for (size_t i = 0; i < flags.count; i++)
        if (apply_flag(context_fd, flags.items[i], &bits) < 0)
            return error_set(err, ERROR_INVALID, "%s does not accept mount flag number %zu", type,
                             i + 1);
    int fd = -1;
    if (fsconfig(context_fd, FSCONFIG_CMD_CREATE, nullptr, nullptr, 0) == 0)
        fd = fsmount(context_fd, FSMOUNT_CLOEXEC,
                     bits | (device->is_read_only ? MOUNT_ATTR_RDONLY : 0));
    if (fd < 0)
        return error_errno(err, "mount the %s on %s (see dmesg)", type, device->path);
    return fd;
}

int mount_attach(int mount_fd, const char *path, struct error *err)
{
    if (move_mount(mount_fd, "", AT_FDCWD, path, MOVE_MOUNT_F_EMPTY_PATH) < 0)
        return error_errno(err, "mount at %s", path);
    return 0;
}

int mount_bind(const char *source, const char *target, bool is_read_only, struct error *err)
{
    cleanup_close int fd = open_tree(AT_FDCWD, source, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    struct mount_attr change = { .attr_set = MOUNT_ATTR_RDONLY };
    if (fd < 0 ||
        (is_read_only && mount_setattr(fd, "", AT_EMPTY_PATH, &change, sizeof change) < 0))
        return error_errno(err, "bind %s", source);
    return mount_attach(fd, target, err);
}

int mount_remove(const char *path, struct error *err)
{
    /* No stat first: it always fails on a file system that has shut down. */
    if (umount2(path, UMOUNT_NOFOLLOW) == 0 || errno == EINVAL || errno == ENOENT)
        return 0;
    if (errno == EBUSY)
        return error_set(err, ERROR_CONFLICT, "%s is busy: a process still uses it", path);
    return error_errno(err, "unmount %s", path);
}

/* btrfs reports an anonymous device number to stat. `*ret` is unchanged on other file systems. */
static int find_btrfs_device(const char *path, dev_t *ret, struct error *err)
{
    struct statfs filesystem;
    if (statfs(path, &filesystem) < 0)
        return error_errno(err, "read the status of %s", path);
    if ((uint32_t)filesystem.f_type != BTRFS_SUPER_MAGIC)
        return 0;
    cleanup_close int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct btrfs_ioctl_fs_info_args fs_info = {};
    if (fd < 0 || ioctl(fd, BTRFS_IOC_FS_INFO, &fs_info) < 0)
        return error_errno(err, "read the status of the btrfs at %s", path);
    struct btrfs_ioctl_dev_info_args device_info = { .devid = fs_info.max_id };
    struct stat status;
    if (ioctl(fd, BTRFS_IOC_DEV_INFO, &device_info) < 0 ||
        stat((const char *)device_info.path, &status) < 0)
        return error_errno(err, "find the device of the btrfs at %s", path);
    *ret = status.st_rdev;
    return 0;
}

int mount_get_device(const char *path, dev_t *ret, struct error *err)
{
    struct statx status;
    *ret = 0;
    if (statx(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT, STATX_TYPE, &status) < 0)
        return errno == ENOENT || errno == ENOTDIR
                   ? 0
                   : error_errno(err, "read the status of %s", path);
    if (!(status.stx_attributes & STATX_ATTR_MOUNT_ROOT))
        return 0;
    if (S_ISBLK(status.stx_mode)) {
        *ret = makedev(status.stx_rdev_major, status.stx_rdev_minor);
        return 0;
    }
    *ret = makedev(status.stx_dev_major, status.stx_dev_minor);
    return status.stx_dev_major == 0 && S_ISDIR(status.stx_mode) ? find_btrfs_device(path, ret, err)
                                                                 : 0;
}

int mount_check_read_only(const char *path, bool *ret, struct error *err)
{
    struct statvfs status;
    if (statvfs(path, &status) < 0)
        return error_errno(err, "read the mount flags of %s", path);
    *ret = status.f_flag & ST_RDONLY;
    return 0;
}
