#include "base/system/mount_table.h"

#include "base/string_util.h"

struct libmnt_table *mount_table_read()
{
    return mnt_new_table_from_file("/proc/self/mountinfo");
}

const char *path_skip_prefix(const char *path, const char *directory)
{
    const char *rest = string_equal(directory, "/") ? path : string_skip_prefix(path, directory);
    return rest && (!*rest || *rest == '/') ? rest : nullptr;
}

struct libmnt_fs *mount_table_find_containing(struct libmnt_table *table, const char *path)
{
    struct libmnt_fs *best = nullptr;
    mount_table_each (mount, table)
        if (path_skip_prefix(path, mnt_fs_get_target(mount)) &&
            (!best || strlen(mnt_fs_get_target(mount)) >= strlen(mnt_fs_get_target(best))))
            best = mount;
    return best;
}
