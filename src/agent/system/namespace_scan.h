/* The mount namespaces of the host's processes, from /proc. A process that has exited is absent;
 * every other failure is an error. All of these may block. */
#pragma once
#include "base/error.h"
#include "base/system/mount_table.h"

#include <sys/types.h>

/* Empty if the process has exited. A process that may not be inspected gets a name of its own. */
struct namespace_name {
    char text[64];
};

[[nodiscard]] int namespace_get_name(pid_t pid, struct namespace_name *ret, struct error *err);
/* A chroot hides part of a namespace, so only such a process shows all of its mounts. */
bool namespace_is_fully_visible(pid_t pid);
/* Sets *ret to the text of mountinfo, or to nullptr if `pid` has exited. The caller frees it. */
[[nodiscard]] int namespace_read_mountinfo(pid_t pid, char **ret, struct error *err);

/* Each returns 0 to continue, 1 to stop, or -1 with `err` set. */
typedef int process_visitor_fn(void *context, pid_t pid, const char *namespace, struct error *err);
typedef int table_visitor_fn(void *context, pid_t pid, struct libmnt_table *table,
                             struct error *err);

[[nodiscard]] int namespace_visit_processes(process_visitor_fn *visit, void *context,
                                            struct error *err);
/* Visits the mount table of each namespace except the caller's, with one of its processes. */
[[nodiscard]] int namespace_visit_other_mount_tables(table_visitor_fn *visit, void *context,
                                                     struct error *err);

/* A path within a file system. Volumes may share the file system, as with NFS. */
struct mount_source {
    dev_t device;
    char *root; /* owned; nullptr if there is no such path */
};

/* Returns what `mount`, which may be nullptr, shows at `path`. */
struct mount_source mount_source_get(struct libmnt_fs *mount, const char *path);
/* Returns what `table` shows at `path`, which has no symbolic links. */
struct mount_source mount_source_find(struct libmnt_table *table, const char *path);
/* Returns the path below `source` that `mount` is a bind of, or nullptr if it is of no such path.
 */
const char *mount_source_match(const struct mount_source *source, struct libmnt_fs *mount);
/* Whether the root directory of `table` is `root`. */
bool mount_source_is_root(const struct mount_source *root, struct libmnt_table *table);
