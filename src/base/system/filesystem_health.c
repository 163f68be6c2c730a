#include "base/system/filesystem_health.h"

#include "base/file.h"
#include "base/memory.h"
#include "base/system/mount_table.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/vfs.h>
#include <sys/xattr.h>

#define READ_ONLY "was made read-only"
#define SHUT_DOWN "was shut down"

static int report_failure(const char *state, struct error *err)
{
    error_fill(err, ERROR_SYSTEM,
               "its file system %s after an error (see dmesg); stop its holders, and it is mounted "
               "again",
               state);
    return 1;
}

/* From Linux 6.15, an error leaves ext4's superblock writable and shows only as an option. */
static int detect_ext4_failure(const char *path, const struct statx *status, struct error *err)
{
    if (getxattr(path, "user.berth", nullptr, 0) < 0 && errno == EIO)
        return report_failure(SHUT_DOWN, err);
    char device_path[PATH_MAX] = {};
    cleanup_free char *link_path =
        xasprintf("/sys/dev/block/%u:%u", status->stx_dev_major, status->stx_dev_minor);
    if (readlink(link_path, device_path, sizeof device_path - 1) < 0)
        return errno == ENOENT ? 0 : error_errno(err, "read %s", link_path);
    cleanup_free char *options_path = xasprintf("/proc/fs/ext4/%s/options", basename(device_path));
    cleanup_free char *options = nullptr;
    if (file_read(options_path, 1 << 16, &options, nullptr, err) < 0)
        return err->code == ERROR_NOT_FOUND ? 0 : -1; /* the ext2 driver has the same magic */
    return strstr(options, "\nemergency_ro\n") ? report_failure(READ_ONLY, err) : 0;
}

static bool has_read_only_option(const char *options)
{
    return options && mnt_optstr_get_option(options, "ro", nullptr, nullptr) == 0;
}

/* A read-only mount request sets the flag on the mount. An error sets it on the superblock only. */
static int detect_forced_read_only(const struct statx *status, struct error *err)
{
    cleanup_mount_table struct libmnt_table *table = mount_table_read();
    if (!table)
        return error_errno(err, "read the mount table");
    mount_table_each (mount, table)
        if ((uint64_t)mnt_fs_get_id(mount) == status->stx_mnt_id &&
            !has_read_only_option(mnt_fs_get_vfs_options(mount)) &&
            has_read_only_option(mnt_fs_get_fs_options(mount)))
            return report_failure(READ_ONLY, err);
    return 0;
}

int filesystem_detect_failure(const char *path, bool is_writable_expected, struct error *err)
{
    struct statfs usage;
    if (statfs(path, &usage) < 0)
        return error_errno(err, "read the file system type of %s", path);
    uint32_t magic = (uint32_t)usage.f_type;
    if (magic != EXT4_SUPER_MAGIC && magic != XFS_SUPER_MAGIC && magic != BTRFS_SUPER_MAGIC)
        return 0;
    struct statx status;
    if (statx(AT_FDCWD, path, 0, STATX_MNT_ID, &status) < 0)
        return errno == EIO ? report_failure(SHUT_DOWN, err) : error_errno(err, "stat %s", path);
    if (usage.f_flags & ST_RDONLY)
        return is_writable_expected ? detect_forced_read_only(&status, err) : 0;
    return magic == EXT4_SUPER_MAGIC ? detect_ext4_failure(path, &status, err) : 0;
}
