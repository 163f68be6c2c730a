#include "driver/system/filesystem.h"

#include "base/memory.h"
#include "base/string_util.h"
#include "base/system/process.h"
#include "base/units.h"
#include "driver/system/image_io.h"

#include <blkid/blkid.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/btrfs.h>
#include <linux/capability.h>
#include <sys/ioctl.h>
#include <sys/statfs.h>
#include <sys/syscall.h>

#define MIB (1024LL * 1024)
/* A tool gets the temporary image as descriptor 3. With a path, a tool that outlived the driver
 * could open a later temporary image. */
#define TOOL_ARGV(...) ((const char *const[]){ __VA_ARGS__, "/proc/self/fd/3", nullptr })

/* The kernel's resize ioctls, which its exported headers lack. */
struct xfs_geometry {
    uint32_t block_bytes, unused[6], inode_percent;
    uint64_t blocks, rest[9];
};
struct xfs_growfs_data {
    uint64_t blocks;
    uint32_t inode_percent;
};
#define XFS_IOC_FSGEOMETRY_V1 _IOR('X', 100, struct xfs_geometry)
#define XFS_IOC_FSGROWFSDATA _IOW('X', 110, struct xfs_growfs_data)
#define EXT4_IOC_RESIZE_FS _IOW('f', 16, uint64_t)

static int expand_xfs(int root_fd, int64_t bytes)
{
    static constexpr int SMALLEST_GROUP_BLOCKS = 64;
    struct xfs_geometry current;
    if (ioctl(root_fd, XFS_IOC_FSGEOMETRY_V1, &current) < 0)
        return -1;
    struct xfs_growfs_data request = { (uint64_t)bytes / current.block_bytes,
                                       current.inode_percent };
    if (request.blocks < current.blocks + SMALLEST_GROUP_BLOCKS)
        return 0;
    return ioctl(root_fd, XFS_IOC_FSGROWFSDATA, &request);
}

static int expand_ext4(int root_fd, int64_t bytes)
{
    struct statfs status;
    if (fstatfs(root_fd, &status) < 0)
        return -1;
    uint64_t blocks = (uint64_t)(bytes / status.f_bsize);
    return ioctl(root_fd, EXT4_IOC_RESIZE_FS, &blocks);
}

static int expand_btrfs(int root_fd, int64_t bytes)
{
    struct btrfs_ioctl_dev_info_args current = { .devid = 1 };
    if (ioctl(root_fd, BTRFS_IOC_DEV_INFO, &current) == 0 &&
        (int64_t)current.total_bytes + MIB > bytes)
        return 0;
    struct btrfs_ioctl_vol_args size = { .name = "max" };
    return ioctl(root_fd, BTRFS_IOC_RESIZE, &size);
}

static const struct filesystem filesystems[] = {
    {
        .name = "xfs",
        .minimum_bytes = 300 * MIB,
        .mkfs_argv = TOOL_ARGV("mkfs.xfs", "-q", "-s", "size=4096"),
        .required_flag =
            "nouuid", /* copies share a UUID; the image's lock prevents a double mount */
        .expand_online = expand_xfs,
    },
    {
        .name = "ext4",
        .minimum_bytes = 8 * MIB,
        .mkfs_argv =
            TOOL_ARGV("mkfs.ext4", "-q", "-T", "default", "-m", "0", "-E", "lazy_journal_init=1"),
        .clear_root_argv = TOOL_ARGV("debugfs", "-w", "-R", "rmdir lost+found"),
        .expand_offline_argv = TOOL_ARGV("resize2fs", "-f"),
        .expand_online = expand_ext4,
    },
    {
        .name = "btrfs",
        .minimum_bytes = 256 * MIB, /* the kernel's minimum for a resize */
        .mkfs_argv = TOOL_ARGV("mkfs.btrfs", "-q"),
        .new_uuid_argv = TOOL_ARGV("btrfstune", "-f", "-m"),
        .expand_online = expand_btrfs,
    },
};

const struct filesystem *filesystem_find(const char *name, struct error *err)
{
    for (size_t i = 0; i < ARRAY_SIZE(filesystems); i++)
        if (string_equal(filesystems[i].name, string_or_default(name, FILESYSTEM_DEFAULT)))
            return &filesystems[i];
    error_fill(err, ERROR_INVALID, "the file system \"%.64s\" is not one of xfs, ext4 and btrfs",
               name);
    return nullptr;
}

const struct filesystem *filesystem_probe(int fd, struct error *err)
{
    blkid_probe probe = blkid_new_probe();
    const char *type = "data of an unknown kind";
    const struct filesystem *found = nullptr;
    int status = probe ? blkid_probe_set_device(probe, fd, 0, 0) : -1;
    if (status == 0)
        status = blkid_do_safeprobe(probe);
    if (status == 0 && blkid_probe_lookup_value(probe, "TYPE", &type, nullptr) == 0)
        found = filesystem_find(type, err);
    if (status == -1)
        error_fill_errno(err, "read the image");
    else if (!found)
        error_fill(err, ERROR_CONFLICT,
                   "the image holds %s, which is neither mounted nor formatted over; use the "
                   "volume as a block device",
                   type);
    blkid_free_probe(probe);
    return found;
}

static int run_tool(const char *const *argv, int temporary_fd, struct error *err)
{
    struct process_command command = { .argv = argv, .pass_fd = temporary_fd };
    if (!argv || process_run(&command, nullptr, err) == 0)
        return 0;
    if (err->code == ERROR_NOT_FOUND)
        return error_set(err, ERROR_CONFLICT, "%s is not in the driver's PATH; install it",
                         argv[0]);
    return -1;
}

int filesystem_format(const struct filesystem *filesystem, int temporary_fd, struct error *err)
{
    if (lseek(temporary_fd, 0, SEEK_END) < filesystem->minimum_bytes)
        return error_set(err, ERROR_CONFLICT, "%s needs at least %s; expand the volume first",
                         filesystem->name, size_format(filesystem->minimum_bytes).text);
    if (run_tool(filesystem->mkfs_argv, temporary_fd, err) < 0 ||
        run_tool(filesystem->clear_root_argv, temporary_fd, err) < 0)
        return -1;
    image_trim(temporary_fd); /* an empty XFS log alone would take 64 MiB */
    return 0;
}

int filesystem_mount(const struct filesystem *filesystem, const struct loop_device *device,
                     struct mount_flags flags, struct error *err)
{
    return mount_create(device, filesystem->name, filesystem->required_flag, flags, err);
}

int filesystem_open_root(const struct filesystem *filesystem, const struct loop_device *device,
                         struct error *err)
{
    cleanup_close int mount_fd = filesystem_mount(filesystem, device, (struct mount_flags){}, err);
    if (mount_fd < 0)
        return -1;
    int root_fd = openat(mount_fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return root_fd < 0 ? error_errno(err, "open the file system on %s", device->path) : root_fd;
}

bool filesystem_can_expand_online(const struct filesystem *filesystem)
{
    struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
    struct __user_cap_data_struct capabilities[_LINUX_CAPABILITY_U32S_3] = {};
    return !filesystem->expand_offline_argv ||
           (syscall(SYS_capget, &header, capabilities) == 0 &&
            (capabilities[0].effective & CAP_TO_MASK(CAP_SYS_RESOURCE)));
}

int filesystem_expand(const struct filesystem *filesystem, const struct loop_device *device,
                      struct error *err)
{
    if (!filesystem_can_expand_online(filesystem))
        return error_set(err, ERROR_CONFLICT,
                         "expanding a mounted %s needs CAP_SYS_RESOURCE, which the driver lacks; "
                         "it is expanded when it is next mounted",
                         filesystem->name);
    cleanup_close int root_fd = filesystem_open_root(filesystem, device, err);
    if (root_fd < 0)
        return -1;
    if (filesystem->expand_online(root_fd, loop_device_get_size(device)) < 0 || syncfs(root_fd) < 0)
        return error_errno(err, "expand the %s on %s", filesystem->name, device->path);
    return 0;
}

/* Mounts and unmounts `temporary_fd`, which replays its log. */
static int mount_once(const struct filesystem *filesystem, int temporary_fd, bool should_expand,
                      struct error *err)
{
    cleanup_loop_device struct loop_device device = NO_LOOP_DEVICE;
    struct loop_device_request request = { .backing_fd = temporary_fd };
    if (loop_device_attach(&request, (struct loop_device_tag){ "berth:draft" }, &device, err) < 0)
        return -1;
    if (should_expand)
        return filesystem_expand(filesystem, &device, err);
    cleanup_close int root_fd = filesystem_open_root(filesystem, &device, err);
    return root_fd < 0 ? -1 : 0;
}

/* btrfstune starts a transaction of its own, after which the kernel would refuse an older log. */
static bool has_btrfs_log(int fd)
{
    static constexpr int LOG_ROOT_OFFSET = 0x10060;
    uint64_t log_root;
    return pread(fd, &log_root, sizeof log_root, LOG_ROOT_OFFSET) != sizeof log_root || log_root;
}

int filesystem_prepare_copy(const struct filesystem *filesystem, int temporary_fd,
                            struct error *err)
{
    if (filesystem->new_uuid_argv && has_btrfs_log(temporary_fd) &&
        mount_once(filesystem, temporary_fd, false, err) < 0)
        return -1;
    bool is_online = filesystem_can_expand_online(filesystem);
    if (run_tool(filesystem->new_uuid_argv, temporary_fd, err) < 0 ||
        mount_once(filesystem, temporary_fd, is_online, err) < 0)
        return -1;
    return is_online ? 0 : run_tool(filesystem->expand_offline_argv, temporary_fd, err);
}
