#include "agent/runner/docker_plugin/usage_scan.h"

#include "agent/system/namespace_scan.h"
#include "base/memory.h"
#include "base/string_util.h"
#include "base/system/filesystem_health.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

struct usage_scan {
    const char *volume_id;
    char *path; /* the publish path, with symlinks resolved */
    struct mount_source volume, host_root;
    struct process_identity container;
};

/* A namespace that has the host's root is not a container. A mount whose target contains the volume
 * ID is an inherited copy of berth's own. A container with a shared mount at the publish path is
 * the driver's. */
static bool is_container_using_volume(const struct usage_scan *scan, struct libmnt_table *table)
{
    bool is_used = false;
    mount_table_each (mount, table) {
        if (!mount_source_match(&scan->volume, mount))
            continue;
        const char *target = mnt_fs_get_target(mount);
        if (string_equal(target, scan->path) &&
            strstr(string_or_default(mnt_fs_get_optional_fields(mount), ""), "shared:"))
            return false;
        is_used |= !strstr(target, scan->volume_id);
    }
    return is_used && !mount_source_is_root(&scan->host_root, table);
}

static int check_namespace(void *context, pid_t pid, struct libmnt_table *table, struct error *err)
{
    struct usage_scan *scan = context;
    if (!is_container_using_volume(scan, table))
        return 0;
    if (process_get_identity(pid, &scan->container, err) < 0 && err->code != ERROR_NOT_FOUND)
        return -1;
    /* A process that has just exited still counts: the others in its namespace were skipped. */
    scan->container.pid = pid;
    return 1;
}

/* Resolves only the parent, as the mount itself may hang. Returns nullptr with errno set. */
static char *resolve_parent(const char *path)
{
    const char *name = basename(path);
    cleanup_free char *parent = xstrndup(path, (size_t)(name - path));
    cleanup_free char *resolved = realpath(parent, nullptr);
    if (resolved)
        return xasprintf("%s/%s", resolved, name);
    return errno == ENOENT ? xstrdup(path) : nullptr;
}

int usage_scan_find_container(const HolderSource *source, const char *volume_id,
                              struct process_identity *ret, struct error *err)
{
    cleanup_mount_table struct libmnt_table *own_table = mount_table_read();
    if (!own_table)
        return error_errno(err, "read the mount table");
    cleanup_free char *path = resolve_parent(source->path);
    if (!path)
        return error_errno(err, "resolve %s", source->path);
    struct usage_scan scan = { .volume_id = volume_id,
                               .path = path,
                               .volume = mount_source_find(own_table, path),
                               .host_root = mount_source_find(own_table, "/") };
    cleanup_free char *volume_root = scan.volume.root, *host_root = scan.host_root.root;
    if (!volume_root || !host_root)
        return error_set(err, ERROR_SYSTEM, "the mount table has no root");
    /* It was unmounted externally, which does not affect a container's bind mount. */
    if (!source->trusted && !mnt_table_find_target(own_table, path, MNT_ITER_BACKWARD))
        scan.volume = (struct mount_source){ source->device, "/" };
    if (namespace_visit_other_mount_tables(check_namespace, &scan, err) < 0)
        return -1;
    *ret = scan.container;
    return 0;
}

int usage_scan_verify_source(const HolderSource *source, struct error *err)
{
    struct statx status;
    if (source->trusted)
        return 0;
    if (statx(AT_FDCWD, source->path, AT_STATX_FORCE_SYNC, STATX_TYPE, &status) < 0)
        return error_errno(err, "its mount is broken");
    if (!(status.stx_attributes & STATX_ATTR_MOUNT_ROOT) ||
        makedev(status.stx_dev_major, status.stx_dev_minor) != source->device)
        return error_set(err, ERROR_SYSTEM, "it is no longer mounted at %s", source->path);
    return filesystem_detect_failure(source->path, true, err) == 0 ? 0 : -1;
}
