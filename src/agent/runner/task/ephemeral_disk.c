#include "agent/runner/task/ephemeral_disk.h"

#include "base/file.h"
#include "base/random.h"
#include "base/string_util.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>

static bool is_from_other_node(const Claim *claim)
{
    return *claim->work->previous_node && !string_equal(claim->work->previous_node, claim->node);
}

bool ephemeral_disk_is_migrated(const Claim *claim)
{
    const EphemeralDisk *disk = claim->work->group->ephemeral_disk;
    return disk && disk->migrate && is_from_other_node(claim);
}

bool ephemeral_disk_is_kept(const AllocationSpec *spec)
{
    const EphemeralDisk *disk = spec->group->ephemeral_disk;
    return disk && (disk->sticky || disk->migrate);
}

static char *get_path(const struct task_directories *directories, const Claim *claim,
                      const char *leaf)
{
    return directories_get_allocation_path(directories, claim->work->allocation_id, leaf);
}

int ephemeral_disk_check_owner(const struct task_directories *directories, const Claim *claim,
                               bool *ret, struct error *err)
{
    cleanup_free char *path = get_path(directories, claim, "owner");
    char owner[ID_SIZE * 2] = "";
    if (readlink(path, owner, sizeof owner - 1) < 0 && errno != ENOENT)
        return error_errno(err, "read %s", path);
    *ret = string_equal(owner, claim->id);
    /* The attempt that created the symlink may have ended before its sync. */
    return *ret ? file_sync_parent(path, err) : 0;
}

/* The first sync keeps a crash from leaving the new owner on the previous disk. */
static int record_owner(const struct task_directories *directories, const Claim *claim,
                        struct error *err)
{
    cleanup_free char *path = get_path(directories, claim, "owner");
    if (unlink(path) < 0 && errno != ENOENT)
        return error_errno(err, "remove %s", path);
    if (file_sync_parent(path, err) < 0)
        return -1;
    if (symlink(claim->id, path) < 0)
        return error_errno(err, "create %s", path);
    return file_sync_parent(path, err);
}

int ephemeral_disk_install(struct task_directories *directories, const Claim *claim,
                           struct error *err)
{
    cleanup_free char *incoming = get_path(directories, claim, "incoming");
    cleanup_free char *disk = get_path(directories, claim, "disk");
    cleanup_close int fd = open(incoming, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0 || syncfs(fd) < 0)
        return error_errno(err, "sync %s", incoming);
    if (directories_move_to_trash(directories, disk, err) < 0)
        return -1;
    if (rename(incoming, disk) < 0)
        return error_errno(err, "rename %s to %s", incoming, disk);
    return record_owner(directories, claim, err);
}

int ephemeral_disk_discard_stale(struct task_directories *directories, const Claim *claim,
                                 struct error *err)
{
    cleanup_free char *disk = get_path(directories, claim, "disk");
    if (!ephemeral_disk_is_kept(claim->work))
        return directories_move_to_trash(directories, disk, err);
    bool is_owned = !is_from_other_node(claim);
    if (!is_owned && ephemeral_disk_check_owner(directories, claim, &is_owned, err) < 0)
        return -1;
    if (is_owned)
        return 0;
    /* With an owner, the new disk is kept if the same claim starts again. */
    return directories_move_to_trash(directories, disk, err) < 0
               ? -1
               : record_owner(directories, claim, err);
}
