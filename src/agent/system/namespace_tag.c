#include "agent/system/namespace_tag.h"

#include "agent/system/namespace_scan.h"
#include "base/map.h"
#include "base/string_util.h"

#include <errno.h>
#include <sys/mount.h>
#include <sys/pidfd.h>

#define TAG_PREFIX "berth-"
#define TAG_FORMAT TAG_PREFIX "%s"

struct tag_scan {
    char *needle;
    struct map tagged, untagged; /* namespaces, by name */
    int signal;
    struct process_identity found;
};

int namespace_tag_create(const char *directory, const char *holder_id, struct error *err)
{
    cleanup_free char *name = xasprintf(TAG_FORMAT, holder_id);
    if (mount(name, directory, "tmpfs", MS_RDONLY, "size=4k,mode=0") < 0)
        return error_errno(err, "tag the command's mount namespace at %s", directory);
    return 0;
}

const char *namespace_tag_get_holder_id(struct libmnt_fs *mount, const char *directory)
{
    if (!string_equal(mnt_fs_get_target(mount), directory))
        return nullptr;
    return string_skip_prefix(string_or_default(mnt_fs_get_source(mount), ""), TAG_PREFIX);
}

static int classify_namespace(void *context, pid_t pid, const char *namespace, struct error *err)
{
    struct tag_scan *scan = context;
    if (map_get(&scan->tagged, namespace) || map_get(&scan->untagged, namespace))
        return 0;
    cleanup_free char *mountinfo = nullptr;
    if (namespace_read_mountinfo(pid, &mountinfo, err) < 0)
        return -1;
    if (mountinfo && strstr(mountinfo, scan->needle))
        map_put(&scan->tagged, namespace, scan);
    else if (mountinfo && namespace_is_fully_visible(pid))
        map_put(&scan->untagged, namespace, scan);
    return 0;
}

static int signal_tagged_process(void *context, pid_t pid, const char *namespace, struct error *err)
{
    struct tag_scan *scan = context;
    struct process_identity identity;
    if (!map_get(&scan->tagged, namespace))
        return 0;
    if (process_get_identity(pid, &identity, err) < 0)
        return err->code == ERROR_NOT_FOUND ? 0 : -1;
    cleanup_close int fd = process_open_pidfd(identity, err);
    struct namespace_name current;
    if ((fd < 0 && err->code != ERROR_NOT_FOUND) || namespace_get_name(pid, &current, err) < 0)
        return -1;
    /* The pid may have been reused since its namespace was read. */
    if (!string_equal(current.text, namespace))
        return 0;
    if (scan->signal && fd >= 0 && pidfd_send_signal(fd, scan->signal, nullptr, 0) < 0 &&
        errno != ESRCH)
        return error_errno(err, "send signal %d to pid %d", scan->signal, pid);
    if (!scan->found.pid)
        scan->found = identity;
    return 0;
}

int namespace_tag_find_process(const char *holder_id, int signal, struct process_identity *ret,
                               struct error *err)
{
    struct namespace_name own_namespace;
    if (namespace_get_name(getpid(), &own_namespace, err) < 0)
        return -1;
    struct tag_scan scan = { .needle = xasprintf(" " TAG_FORMAT " ", holder_id), .signal = signal };
    map_put(&scan.untagged, own_namespace.text, &scan);
    int result = 0;
    /* One pass can miss a process that forks and exits. */
    for (int pass = 0; pass < 2 && result == 0 && !scan.found.pid; pass++) {
        result = namespace_visit_processes(classify_namespace, &scan, err);
        if (result == 0 && map_get_count(&scan.tagged))
            result = namespace_visit_processes(signal_tagged_process, &scan, err);
    }
    *ret = scan.found;
    map_done(&scan.tagged);
    map_done(&scan.untagged);
    free(scan.needle);
    return result;
}
