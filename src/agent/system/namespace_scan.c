#include "agent/system/namespace_scan.h"

#include "base/file.h"
#include "base/map.h"
#include "base/memory.h"
#include "base/string_util.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>

static constexpr size_t MOUNTINFO_MAX_BYTES = 256 << 20;

struct table_scan {
    table_visitor_fn *visit;
    void *context;
    struct map visited; /* by namespace name */
};

int namespace_get_name(pid_t pid, struct namespace_name *ret, struct error *err)
{
    cleanup_free char *path = xasprintf("/proc/%d/ns/mnt", pid);
    *ret = (struct namespace_name){};
    if (readlink(path, ret->text, sizeof ret->text - 1) >= 0 || errno == ENOENT || errno == ESRCH)
        return 0;
    if (errno != EACCES && errno != EPERM)
        return error_errno(err, "read %s", path);
    snprintf(ret->text, sizeof ret->text, "pid:%d", pid);
    return 0;
}

bool namespace_is_fully_visible(pid_t pid)
{
    cleanup_free char *path = xasprintf("/proc/%d/root", pid);
    char root[2];
    return readlink(path, root, sizeof root) == 1 && root[0] == '/';
}

int namespace_read_mountinfo(pid_t pid, char **ret, struct error *err)
{
    cleanup_free char *path = xasprintf("/proc/%d/mountinfo", pid);
    *ret = nullptr;
    if (file_read(path, MOUNTINFO_MAX_BYTES, ret, nullptr, err) == 0)
        return 0;
    /* EINVAL: the process is a zombie. */
    bool has_exited = errno == ENOENT || errno == ESRCH || errno == EINVAL;
    return has_exited && err->code != ERROR_TOO_LARGE ? 0 : -1;
}

int namespace_visit_processes(process_visitor_fn *visit, void *context, struct error *err)
{
    DIR *processes = opendir("/proc");
    if (!processes)
        return error_errno(err, "open /proc");
    int result = 0;
    for (const struct dirent *entry; result == 0 && (errno = 0, entry = readdir(processes));) {
        pid_t pid = (pid_t)strtol(entry->d_name, nullptr, 10);
        struct namespace_name name = {};
        if (pid > 0)
            result = namespace_get_name(pid, &name, err);
        if (name.text[0])
            result = visit(context, pid, name.text, err);
    }
    if (result == 0 && errno)
        result = error_errno(err, "list /proc");
    closedir(processes);
    return result < 0 ? -1 : 0;
}

static int parse_mountinfo(char *text, struct libmnt_table *table, struct error *err)
{
    FILE *stream = table ? fmemopen(text, strlen(text), "r") : nullptr;
    if (!stream)
        return error_errno(err, "parse a mount table");
    int result = mnt_table_parse_stream(table, stream, "mountinfo");
    fclose(stream);
    errno = -result;
    return result < 0 ? error_errno(err, "parse a mount table") : 0;
}

static int visit_table(void *context, pid_t pid, const char *namespace, struct error *err)
{
    struct table_scan *scan = context;
    if (map_get(&scan->visited, namespace))
        return 0;
    cleanup_free char *text = nullptr;
    if (namespace_read_mountinfo(pid, &text, err) < 0)
        return -1;
    if (string_is_empty(text))
        return 0;
    cleanup_mount_table struct libmnt_table *table = mnt_new_table();
    if (parse_mountinfo(text, table, err) < 0)
        return -1;
    if (namespace_is_fully_visible(pid))
        map_put(&scan->visited, namespace, scan);
    return scan->visit(scan->context, pid, table, err);
}

int namespace_visit_other_mount_tables(table_visitor_fn *visit, void *context, struct error *err)
{
    struct namespace_name own_namespace;
    if (namespace_get_name(getpid(), &own_namespace, err) < 0)
        return -1;
    struct table_scan scan = { .visit = visit, .context = context };
    map_put(&scan.visited, own_namespace.text, &scan);
    int result = namespace_visit_processes(visit_table, &scan, err);
    map_done(&scan.visited);
    return result;
}

struct mount_source mount_source_get(struct libmnt_fs *mount, const char *path)
{
    const char *rest = mount ? path_skip_prefix(path, mnt_fs_get_target(mount)) : nullptr;
    if (!rest)
        return (struct mount_source){};
    const char *root = mnt_fs_get_root(mount);
    bool is_below = strlen(rest) > 1;
    return (struct mount_source){
        mnt_fs_get_devno(mount),
        xasprintf("%s%s", is_below && string_equal(root, "/") ? "" : root, is_below ? rest : ""),
    };
}

struct mount_source mount_source_find(struct libmnt_table *table, const char *path)
{
    return mount_source_get(mount_table_find_containing(table, path), path);
}

const char *mount_source_match(const struct mount_source *source, struct libmnt_fs *mount)
{
    if (!source->root || mnt_fs_get_devno(mount) != source->device)
        return nullptr;
    return path_skip_prefix(mnt_fs_get_root(mount), source->root);
}

bool mount_source_is_root(const struct mount_source *root, struct libmnt_table *table)
{
    struct mount_source actual = mount_source_find(table, "/");
    cleanup_free char *path = actual.root;
    return path && actual.device == root->device && string_equal(path, root->root);
}
