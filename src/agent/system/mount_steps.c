#include "agent/system/mount_steps.h"

#include "agent/system/block_device.h"
#include "agent/system/path_status.h"
#include "agent/system/spare_space.h"
#include "agent/system/volume_link.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/string_util.h"
#include "base/system/filesystem_health.h"
#include "model/access.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/vfs.h>

static int create_directory(const char *path, struct error *err)
{
    if (string_is_empty(path) || mkdir(path, 0750) == 0 || errno == EEXIST)
        return 0;
    return error_errno(err, "create %s", path);
}

int mount_step_prepare(const MountStep *step, struct mount_probe *, struct error *err)
{
    cleanup_free char *path = xstrdup(step->mount->directory); /* DATA_DIR/agent/volumes/ID */
    spare_space_adjust(dirname(dirname(path)));
    if (create_directory(step->mount->directory, err) < 0 ||
        volume_link_write_identity(step->mount, err) < 0)
        return -1;
    return create_directory(step->mount->staging_path, err);
}

static bool is_block(const MountRecord *mount)
{
    return mount->capability->attachment_mode == ATTACHMENT_MODE__BLOCK_DEVICE;
}

/* Converts the errno of a failed access to the target path into `err` and `probe`. */
static int fail_from_errno(struct mount_probe *probe, struct error *err)
{
    if (errno == ENOENT)
        return error_set(err, ERROR_NOT_FOUND, "the volume's target path does not exist");
    probe->health.filesystem_failed = errno == EIO; /* as from an XFS that was shut down */
    if (errno != ENOTCONN)
        return error_errno(err, "access the mount");
    probe->health.repair = REPAIR__DEAD;
    return error_set(err, ERROR_SYSTEM, "the mount is dead: its FUSE server process has exited");
}

static int read_usage(int fd, struct mount_probe *probe, struct error *err)
{
    struct statfs usage;
    if (fstatfs(fd, &usage) < 0)
        return fail_from_errno(probe, err);
    probe->health.total_bytes = (int64_t)usage.f_blocks * usage.f_frsize;
    probe->health.used_bytes = (int64_t)(usage.f_blocks - usage.f_bfree) * usage.f_frsize;
    probe->health.total_inodes = (int64_t)usage.f_files;
    probe->health.used_inodes = (int64_t)(usage.f_files - usage.f_ffree);
    return 0;
}

static int check_disk_present(const Device *device, struct mount_probe *probe, struct error *err)
{
    bool is_gone = false;
    if (device && device->disk && block_device_check_gone(device, &is_gone, err) < 0)
        return -1;
    if (!is_gone)
        return 0;
    probe->health.repair = REPAIR__VANISHED;
    return error_set(err, ERROR_SYSTEM, "the disk has vanished from the host");
}

static int probe_mount(const MountRecord *mount, struct mount_probe *probe, struct error *err)
{
    if (mount->ready && check_disk_present(mount->device, probe, err) < 0)
        return -1;
    /* Only the first probe needs a readable descriptor, for block_device_identify. */
    int flags = mount->ready || is_block(mount) ? O_PATH : O_RDONLY | O_DIRECTORY;
    cleanup_close int fd = open(mount->target_path, flags | O_CLOEXEC);
    struct path_status target;
    if (fd < 0 || path_get_status(fd, "", &target) < 0)
        return fail_from_errno(probe, err);
    if (is_block(mount) ? !S_ISBLK(target.mode) : !target.is_mount)
        return error_set(err, ERROR_NOT_FOUND, "the target path %s is not a %s", mount->target_path,
                         is_block(mount) ? "block device" : "mount");
    probe->device.number = target.device;
    if (mount->ready && mount->device && mount->device->number == target.device) {
        probe->device.disk = mount->device->disk;
        probe->device.sequence = mount->device->sequence;
    } else if (mount->ready) {
        return error_set(err, ERROR_NOT_FOUND, "something else is mounted at %s",
                         mount->target_path);
    } else if (block_device_identify(mount, fd, &probe->device, err) < 0 ||
               check_disk_present(&probe->device, probe, err) < 0 ||
               (probe->device.disk && volume_link_write_device(mount, &probe->device, err) < 0)) {
        return -1;
    }
    if (is_block(mount))
        return block_device_read_size(&probe->device, &probe->health.total_bytes, err);
    if (read_usage(fd, probe, err) < 0) /* first, since it detects a dead FUSE server */
        return -1;
    int status = filesystem_detect_failure(
        mount->target_path, access_mode_is_writable(mount->capability->access_mode), err);
    probe->health.filesystem_failed = status > 0;
    return status != 0 ? -1 : 0;
}

/* Changes only the attributes that differ, since network shares often reject even a no-op change.
 */
static int set_ownership(const char *path, const Ownership *requested, struct error *err)
{
    struct stat current;
    if (stat(path, &current) < 0)
        return error_errno(err, "read the owner of the volume's root");
    uid_t uid = requested->uid < 0 ? current.st_uid : (uid_t)requested->uid;
    gid_t gid = requested->gid < 0 ? current.st_gid : (gid_t)requested->gid;
    if ((uid != current.st_uid || gid != current.st_gid) && chown(path, uid, gid) < 0 &&
        errno != EROFS)
        return error_errno(err, "set the owner of the volume's root");
    if (requested->mode && requested->mode != (current.st_mode & ALLPERMS) &&
        chmod(path, requested->mode) < 0 && errno != EROFS)
        return error_errno(err, "set the mode of the volume's root");
    return 0;
}

int mount_step_verify(const MountStep *step, struct mount_probe *probe, struct error *err)
{
    const MountRecord *mount = step->mount;
    if (!mount->trusted && probe_mount(mount, probe, err) < 0)
        return -1;
    if (step->operation->ownership && !is_block(mount))
        return set_ownership(mount->target_path, step->operation->ownership, err);
    return 0;
}

/* Needs no free space to remove `path`, but may find none to create it again. */
static void recreate_empty_directory(const char *path, const struct stat *original)
{
    if (rmdir(path) == 0 &&
        (mkdir(path, 0700) < 0 || lchown(path, original->st_uid, original->st_gid) < 0 ||
         fchmodat(AT_FDCWD, path, original->st_mode & ALLPERMS, AT_SYMLINK_NOFOLLOW) < 0))
        log_warning(
            "removed the empty mount point %s to release its volume, and cannot restore it: %m",
            path);
}

/* Removing a directory unmounts it in every other namespace. So if `path` is empty and not a mount
 * point in this namespace, it is replaced by a directory with the same owner and mode. */
static void replace_empty_directory(const char *path, bool can_remove)
{
    struct path_status status;
    if (path_get_status(AT_FDCWD, path, &status) < 0 || status.is_mount || !S_ISDIR(status.mode))
        return;
    struct stat original;
    cleanup_free char *replacement = xasprintf("%s.berth-XXXXXX", path);
    if (stat(path, &original) < 0)
        return;
    if (!mkdtemp(replacement)) {
        if (can_remove && (errno == ENOSPC || errno == EDQUOT))
            recreate_empty_directory(path, &original);
        return;
    }
    if (chown(replacement, original.st_uid, original.st_gid) < 0 ||
        chmod(replacement, original.st_mode & ALLPERMS) < 0 || rename(replacement, path) < 0)
        rmdir(replacement);
}

/* Never fails: mount_step_verify_unused detects a remaining mount. */
int mount_step_evict(const MountStep *step, struct mount_probe *, struct error *)
{
    const MountRecord *mount = step->mount;
    /* mount_step_verify_unused removes target_path, so if that is missing, this is a retry after it
     * failed. */
    bool is_retry = access(mount->target_path, F_OK) < 0 && errno == ENOENT;
    for (size_t i = 0; i < mount->n_previous_paths; i++)
        replace_empty_directory(mount->previous_paths[i], is_retry);
    replace_empty_directory(mount->target_path, false);
    replace_empty_directory(mount->staging_path, false);
    return 0;
}

static int remove_if_empty(const char *path, struct error *err)
{
    if (string_is_empty(path) || path_remove_if_empty(path) == 0)
        return 0;
    if (errno == EBUSY)
        return error_set(err, ERROR_CONFLICT,
                         "the driver has left a mount behind; to continue, run: umount %s", path);
    if (errno != ENOTEMPTY)
        return error_errno(err, "remove %s", path);
    log_warning("%s is not empty after its volume was unmounted, so it is not removed", path);
    return 0;
}

int mount_step_verify_unused(const MountStep *step, struct mount_probe *, struct error *err)
{
    const MountRecord *mount = step->mount;
    Device device = mount->device ? *mount->device : (Device)DEVICE__INIT;
    if (remove_if_empty(mount->target_path, err) < 0 ||
        remove_if_empty(mount->staging_path, err) < 0)
        return -1;
    /* Holders that keep running during the repair of a dead mount would fail the verification. */
    if (!device.disk && step->operation->repair != REPAIR__DEAD &&
        volume_link_read_device(mount, &device, err) < 0)
        return -1;
    if ((device.disk && block_device_verify_unused(&device, err) < 0) ||
        volume_link_remove_all(mount, err) < 0)
        return -1;
    return remove_if_empty(mount->directory, err);
}
