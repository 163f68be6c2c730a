/* Paths and mounts. With --mounts a volume is the directory DIR/data/ID, bind-mounted at each path,
 * so all nodes see its data. A block volume is the file "device" in that directory. */
#include "mock_driver.h"

#include "base/file.h"
#include "base/system/process.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>

/* The process has one thread, which lets it change its mount namespace. */
static const struct mock_node *enter_namespace(const struct mock_node *node)
{
    if (!node->namespace)
        return node;
    cleanup_close int fd = open(node->namespace, O_RDONLY | O_CLOEXEC);
    return fd >= 0 && setns(fd, CLONE_NEWNS) == 0 ? node : nullptr;
}

static void leave_namespace(const struct mock_node **node)
{
    if (*node && (*node)->namespace && setns((*node)->driver->own_namespace_fd, CLONE_NEWNS) != 0)
        abort();
}

#define ON_HOST(call)                                                                              \
    [[gnu::cleanup(leave_namespace)]] const struct mock_node *entered =                            \
        enter_namespace((call)->node);                                                             \
    if (!entered)                                                                                  \
    return mock_fail_call(call, GRPC_UNAVAILABLE, "the host is off")

/* The caller frees the path. */
static char *create_data_directory(const struct mock_driver *driver, const char *id)
{
    char *path = xasprintf("%s/data/%s", driver->directory, id);
    for (char *at = path + strlen(path) - strlen(id); (at = strchr(at, '/'));)
        *at = '_';
    struct error err;
    file_make_directories(path, 0755, &err); /* whoever uses the path reports a failure */
    return path;
}

static int make_path(const char *path, bool file)
{
    int status = file ? mknod(path, S_IFREG | 0600, 0) : mkdir(path, 0755);
    return status == 0 || errno == EEXIST ? 0 : -1;
}

static enum grpc_code bind_data(struct mock_call *call, const char *path, bool block,
                                bool read_only)
{
    if (!call->driver->mounts)
        return GRPC_OK;
    cleanup_free char *data = create_data_directory(call->driver, call->target_id);
    cleanup_free char *source = xasprintf("%s%s", data, block ? "/device" : "");
    if (make_path(source, block) != 0 || mount(source, path, nullptr, MS_BIND, nullptr) != 0 ||
        (read_only &&
         mount(nullptr, path, nullptr, MS_BIND | MS_REMOUNT | MS_RDONLY, nullptr) != 0))
        return mock_fail_call(call, GRPC_INTERNAL, "cannot mount on %s: %m", path);
    return GRPC_OK;
}

enum grpc_code mock_stage_path(struct mock_call *call, const char *path, bool block)
{
    ON_HOST(call);
    struct stat status;
    if (stat(path, &status) != 0 || !S_ISDIR(status.st_mode))
        return mock_report_violation(call, GRPC_FAILED_PRECONDITION, "staging-path-not-created");
    return block ? GRPC_OK : bind_data(call, path, false, false);
}

enum grpc_code mock_publish_path(struct mock_call *call, const char *path, bool block,
                                 bool read_only)
{
    ON_HOST(call);
    if (make_path(path, block) == 0)
        return bind_data(call, path, block, read_only);
    return errno == ENOENT
               ? mock_report_violation(call, GRPC_FAILED_PRECONDITION, "target-parent-not-created")
               : mock_fail_call(call, GRPC_INTERNAL, "cannot create %s: %m", path);
}

enum grpc_code mock_unmount_path(struct mock_call *call, const char *path, bool remove_path)
{
    ON_HOST(call);
    if (call->driver->mounts && umount2(path, UMOUNT_NOFOLLOW) != 0 && errno != EINVAL &&
        errno != ENOENT)
        return mock_fail_call(call, GRPC_INTERNAL, "cannot unmount %s: %m", path);
    /* Without real mounts, a workload's files are in the directory itself. */
    if (remove_path && remove(path) != 0 && errno != ENOENT && call->driver->mounts)
        return mock_fail_call(call, GRPC_INTERNAL, "cannot remove %s: %m", path);
    return GRPC_OK;
}

enum grpc_code mock_copy_data(struct mock_call *call, const char *source_id, const char *id)
{
    if (!call->driver->mounts)
        return GRPC_OK;
    cleanup_free char *source = create_data_directory(call->driver, source_id);
    cleanup_free char *target = create_data_directory(call->driver, id);
    const char *argv[] = { "cp", "-aT", source, target, nullptr };
    struct error err;
    if (process_run(&(struct process_command){ .argv = argv }, nullptr, &err) != 0)
        return mock_fail_call(call, GRPC_INTERNAL, "%s", err.text);
    return GRPC_OK;
}
