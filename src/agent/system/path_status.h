/* Paths that are, or were, mount points. Each returns 0, or -1 with errno set. */
#pragma once
#include "base/vector.h"

#include <stdint.h>
#include <sys/types.h>

struct path_status {
    bool is_mount;
    mode_t mode;
    dev_t device; /* st_rdev for a block device node, and otherwise st_dev */
    uint64_t inode, size;
    uint64_t mount_id; /* as in mountinfo */
};

/* Reads the status of `path`, relative to `directory_fd`, or of `directory_fd` if `path` is "".
 * Uses AT_STATX_DONT_SYNC, so an unreachable NFS or FUSE server is not queried. */
[[nodiscard]] int path_get_status(int directory_fd, const char *path, struct path_status *ret);
/* Removes an empty directory, an empty file, a device node or a link. Fails with ENOTEMPTY if
 * `path` has data, and with EBUSY if it is a mount point in this namespace. Succeeds if it does not
 * exist. */
int path_remove_if_empty(const char *path);
/* Appends the names in the directory `path`, except "." and "..", to the string vector `names`. */
[[nodiscard]] int path_list_directory(const char *path, struct vector *names);
