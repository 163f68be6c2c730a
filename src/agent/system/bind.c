#include "agent/system/bind.h"

#include "agent/system/path_status.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/string_util.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <linux/openat2.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>

/* openat2 fails with EAGAIN on a ".." in a link while any mount or rename is in progress. */
static constexpr int RESOLVE_ATTEMPTS_MAX = 100;

static int open_beneath(int root_fd, const char *path)
{
    struct open_how how = { .flags = O_PATH | O_CLOEXEC,
                            .resolve = RESOLVE_BENEATH | RESOLVE_NO_MAGICLINKS | RESOLVE_NO_XDEV };
    long fd;
    int attempt_count = 0;
    do
        fd = syscall(SYS_openat2, root_fd, path, &how, sizeof how);
    while (fd < 0 && errno == EAGAIN && ++attempt_count < RESOLVE_ATTEMPTS_MAX);
    return (int)fd;
}

/* The directory gets its parent's owner and mode, so that the volume's writers can write to it. */
static int create_directory_like_parent(int parent_fd, const char *name)
{
    struct stat parent_status;
    if (fstat(parent_fd, &parent_status) < 0)
        return -1;
    if (mkdirat(parent_fd, name, 0700) < 0)
        return errno == EEXIST ? 0 : -1;
    cleanup_close int directory_fd =
        openat(parent_fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (directory_fd < 0 ||
        (fchown(directory_fd, parent_status.st_uid, parent_status.st_gid) < 0 && errno != EPERM))
        return -1;
    return fchmod(directory_fd, parent_status.st_mode & ALLPERMS) < 0 && errno != EPERM ? -1 : 0;
}

static int create_directories_beneath(int root_fd, const char *path)
{
    cleanup_free char *components = xstrdup(path);
    cleanup_free char *prefix = xstrdup(".");
    char *rest = nullptr;
    for (char *name = strtok_r(components, "/", &rest); name;
         name = strtok_r(nullptr, "/", &rest)) {
        cleanup_close int parent_fd = open_beneath(root_fd, prefix);
        if (parent_fd < 0 || create_directory_like_parent(parent_fd, name) < 0)
            return -1;
        string_append(&prefix, "/", "%s", name);
    }
    return 0;
}

static int open_sub_path(int root_fd, const VolumeUse *use, struct error *err)
{
    int fd = open_beneath(root_fd, use->sub_path);
    if (fd < 0 && errno == ENOENT && !use->read_only &&
        create_directories_beneath(root_fd, use->sub_path) == 0)
        fd = open_beneath(root_fd, use->sub_path);
    if (fd < 0 && errno == EXDEV)
        return error_set(err, ERROR_CONFLICT, "the sub-path %s leads out of volume %s",
                         use->sub_path, use->volume);
    return fd < 0 ? error_errno(err, "open %s in volume %s", use->sub_path, use->volume) : fd;
}

/* A read-only bind does not prevent writes to a device node. */
static int check_block_use(const HolderSource *source, const VolumeUse *use, struct error *err)
{
    if (!string_is_empty(use->sub_path))
        return error_set(err, ERROR_INVALID, "volume %s is a raw device, which has no sub-paths",
                         use->volume);
    if (!use->read_only || source->trusted)
        return 0;
    cleanup_close int fd = open(source->path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    int read_only = 0;
    if (fd < 0 || ioctl(fd, BLKROGET, &read_only) < 0)
        return error_errno(err, "check whether volume %s is read-only", use->volume);
    if (!read_only)
        return error_set(err, ERROR_CONFLICT,
                         "volume %s is a writable raw device, which no bind can make read-only; "
                         "give it a reader-only access mode",
                         use->volume);
    return 0;
}

static int clone_mount(int source_fd, const VolumeUse *use, struct error *err)
{
    int bind_fd = open_tree(source_fd, "", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH);
    if (bind_fd < 0)
        return error_errno(err, "bind volume %s", use->volume);
    /* Otherwise a mount that the holder creates inside would propagate to the driver's path. */
    struct mount_attr attributes = { .attr_set = use->read_only ? MOUNT_ATTR_RDONLY : 0,
                                     .propagation = MS_PRIVATE };
    if (mount_setattr(bind_fd, "", AT_EMPTY_PATH, &attributes, sizeof attributes) == 0)
        return bind_fd;
    error_fill_errno(err, "set up the bind of volume %s", use->volume);
    close(bind_fd);
    return -1;
}

int bind_open(const HolderSource *source, const VolumeUse *use, struct error *err)
{
    cleanup_close int root_fd = open(source->path, O_PATH | O_CLOEXEC);
    struct path_status status;
    if (root_fd < 0 || path_get_status(root_fd, "", &status) < 0)
        return error_errno(err, "open volume %s at %s", use->volume, source->path);
    if (!source->trusted &&
        (status.device != source->device || !(status.is_mount || source->block)))
        return error_set(err, ERROR_CONFLICT, "volume %s is not mounted at %s in this namespace",
                         use->volume, source->path);
    if (source->block && check_block_use(source, use, err) < 0)
        return -1;
    if (string_is_empty(use->sub_path))
        return clone_mount(root_fd, use, err);
    cleanup_close int sub_path_fd = open_sub_path(root_fd, use, err);
    return sub_path_fd < 0 ? -1 : clone_mount(sub_path_fd, use, err);
}

static int create_mount_point(const char *path, bool is_directory, struct error *err)
{
    if (is_directory)
        return file_make_directories(path, 0755, err);
    cleanup_free char *copy = xstrdup(path);
    if (file_make_directories(dirname(copy), 0755, err) < 0)
        return -1;
    if (mknod(path, S_IFREG | 0600, 0) < 0 && errno != EEXIST)
        return error_errno(err, "create %s", path);
    struct stat status;
    if (stat(path, &status) == 0 && S_ISDIR(status.st_mode))
        return error_set(err, ERROR_INVALID,
                         "%s is a directory, but a raw volume is a device file: specify a path "
                         "such as %s/disk",
                         path, path);
    return 0;
}

int bind_attach(int bind_fd, const char *path, struct error *err)
{
    struct path_status status;
    if (path_get_status(bind_fd, "", &status) < 0)
        return error_errno(err, "stat the bind for %s", path);
    if (create_mount_point(path, S_ISDIR(status.mode), err) < 0)
        return -1;
    if (move_mount(bind_fd, "", AT_FDCWD, path, MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_SYMLINKS) <
        0)
        return error_errno(err, "mount %s at %s", S_ISDIR(status.mode) ? "a directory" : "a file",
                           path);
    return 0;
}

int bind_create(const HolderSource *source, const VolumeUse *use, const char *path,
                struct error *err)
{
    cleanup_close int bind_fd = bind_open(source, use, err);
    return bind_fd < 0 ? -1 : bind_attach(bind_fd, path, err);
}

bool bind_is_dead(const char *path)
{
    struct statfs usage;
    return statfs(path, &usage) < 0 && errno == ENOTCONN;
}

int bind_remove(const HolderSource *source, const VolumeUse *use, const char *path,
                struct error *err)
{
    struct path_status status;
    /* A file system that has been shut down fails statx, but can still be unmounted. */
    bool has_status = path_get_status(AT_FDCWD, path, &status) == 0;
    if (has_status ? !status.is_mount : errno == ENOENT || errno == ENOTDIR)
        return 0;
    /* A sub-path may be a btrfs subvolume, which has its own device number. */
    if (has_status && source->device && status.device != source->device &&
        string_is_empty(use->sub_path) && !bind_is_dead(path))
        return error_set(err, ERROR_CONFLICT,
                         "something other than volume %s is mounted at %s; unmount that first",
                         use->volume, path);
    if (umount2(path, 0) == 0)
        return 0;
    if (errno == EBUSY)
        return error_set(err, ERROR_CONFLICT, "%s is busy; `fuser -vm %s` shows what uses it", path,
                         path);
    return error_errno(err, "unmount %s", path);
}
