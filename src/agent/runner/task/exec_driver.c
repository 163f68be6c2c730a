/* The raw_exec driver: runs a host program in its own mount namespace. Its cgroup contains every
 * descendant process, and is used to kill them and to detect that all have exited. */
#include "agent/runner/task/setup.h"
#include "agent/runner/task/task.h"
#include "base/file.h"
#include "base/string_util.h"
#include "base/string_vector.h"
#include "model/message.h"
#include "model/validate.h"

#include <errno.h>
#include <event2/event.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/param.h>

/* The disk's host path cannot be used, because only root can access the data directory. */
#define DISK_MOUNT_PATH "/run/berth-task"
#define DEFAULT_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

/* Returns nullptr on failure: a wrong path would be mistaken for a removed cgroup. */
static char *get_cgroup_path(const struct task *task, struct error *err)
{
    bool is_hybrid;
    if (file_check_exists("/sys/fs/cgroup/unified/cgroup.procs", &is_hybrid, err) < 0)
        return nullptr;
    return xasprintf("/sys/fs/cgroup%s/berth-tasks/%s", is_hybrid ? "/unified" : "", task->name);
}

static int write_cgroup_file(const char *cgroup, const char *setting, const char *value)
{
    cleanup_free char *path = xasprintf("%s/%s", cgroup, setting);
    cleanup_close int fd = open(path, O_WRONLY | O_CLOEXEC);
    return fd < 0 ? -1 : file_write_fd(fd, value, strlen(value));
}

/* Succeeds without setting the limit if cgroup v2 does not have `controller`. */
static int set_cgroup_limit(const char *cgroup, const char *controller, const char *setting,
                            uint64_t value, struct error *err)
{
    cleanup_free char *text = xasprintf("%llu", (unsigned long long)value);
    bool has_controller =
        write_cgroup_file(cgroup, "../../cgroup.subtree_control", controller) == 0 &&
        write_cgroup_file(cgroup, "../cgroup.subtree_control", controller) == 0;
    if (has_controller ? write_cgroup_file(cgroup, setting, text) < 0
                       : errno_is_resource_shortage(errno))
        return error_errno(err, "set %s of %s to %s", setting, cgroup, text);
    return 0;
}

static int create_cgroup(const char *cgroup, const TaskSpec *spec, struct error *err)
{
    if (file_make_directories(cgroup, 0755, err) < 0)
        return -1;
    if (spec->memory_mib && set_cgroup_limit(cgroup, "+memory", "memory.max",
                                             (uint64_t)spec->memory_mib << 20, err) < 0)
        return -1;
    /* Scales Docker's shares (default 1024; MHz here) to cpu.weight (default 100). */
    if (spec->cpu_mhz)
        return set_cgroup_limit(cgroup, "+cpu", "cpu.weight", MIN(spec->cpu_mhz / 10 + 1, 10000),
                                err);
    return 0;
}

/* Sorts a parent before the mounts below it. */
static int compare_targets(const void *a, const void *b)
{
    return strcmp(((const struct shim_bind *)a)->target, ((const struct shim_bind *)b)->target);
}

/* Returns the bind of the disk, followed by one per mount. `strings` owns their paths. */
static struct shim_bind *build_binds(const struct task *task, const char *directory,
                                     struct vector *strings)
{
    const TaskSpec *spec = task->spec;
    struct shim_bind *binds = xcalloc(spec->n_mounts + 1, sizeof *binds);
    binds[0] = (struct shim_bind){ .source = task_get_disk_path(task), .target = DISK_MOUNT_PATH };
    vector_append(strings, (char *)binds[0].source);
    for (size_t i = 0; i < spec->n_mounts; i++) {
        struct task_mount mount = setup_get_task_mount(&task->allocation->runner->directories,
                                                       task->allocation->holder, spec, i);
        const char *destination = spec->mounts[i]->destination;
        char *target =
            *destination == '/' ? xstrdup(destination) : xasprintf("%s/%s", directory, destination);
        vector_append(strings, mount.path);
        vector_append(strings, target);
        binds[i + 1] = (struct shim_bind){ mount.path, target, mount.read_only };
    }
    qsort(binds + 1, spec->n_mounts, sizeof *binds, compare_targets);
    return binds;
}

static void launch_process(struct task *task)
{
    const TaskSpec *spec = task->spec;
    struct error err;
    cleanup_free char *cgroup = get_cgroup_path(task, &err);
    if (!cgroup || create_cgroup(cgroup, spec, &err) < 0) {
        task_abort(task, &err);
        return;
    }
    cleanup_string_vector struct vector arguments = {}, variables = {}, strings = {};
    string_vector_append(&arguments, spec->command);
    repeated_each (char, argument, spec, args)
        string_vector_append(&arguments, argument);
    string_vector_append(&variables, "PATH=" DEFAULT_PATH);
    repeated_each (Pair, variable, spec, env)
        string_vector_append_format(&variables, "%s=%s", variable->key, variable->value);
    cleanup_free char *directory = xasprintf(DISK_MOUNT_PATH "/tasks/%s", spec->name);
    cleanup_free struct shim_bind *binds = build_binds(task, directory, &strings);
    task_spawn(task, (struct shim_command){
                         .argv = string_vector_get_argv(&arguments),
                         .environment = string_vector_get_argv(&variables),
                         .directory = directory,
                         .user = string_or_default(spec->user, "root"),
                         .cgroup = cgroup,
                         .binds = binds,
                         .bind_count = spec->n_mounts + 1,
                     });
}

static void stop_process(struct task *task)
{
    const TaskSpec *spec = task->raw_spec;
    shim_stop(task->shim, *spec->kill_signal ? signal_parse_name(spec->kill_signal) : SIGINT,
              spec->kill_timeout_ms);
}

static void cancel_cgroup_watch(struct task *task)
{
    if (!task->cgroup_event)
        return;
    int fd = event_get_fd(task->cgroup_event);
    event_free(TAKE(task->cgroup_event));
    close(fd);
}

static void on_cgroup_event(evutil_socket_t fd, short, void *context)
{
    struct task *task = context;
    char text[256] = "";
    struct error err;
    if (pread(fd, text, sizeof text - 1, 0) < 0) {
        error_fill_errno(&err, "read cgroup.events of %s", task->name);
        cancel_cgroup_watch(task);
        task_finish_reaping(task, &err);
        return;
    }
    if (!strstr(text, "populated 0"))
        return;
    cancel_cgroup_watch(task);
    cleanup_free char *cgroup = get_cgroup_path(task, &err);
    if (cgroup)
        rmdir(cgroup);
    task_finish_reaping(task, nullptr);
}

static void kill_cgroup(struct task *task)
{
    struct error err;
    cleanup_free char *cgroup = get_cgroup_path(task, &err);
    if (!cgroup) {
        task_finish_reaping(task, &err);
        return;
    }
    cleanup_free char *events_path = xasprintf("%s/cgroup.events", cgroup);
    int fd = open(events_path, O_RDONLY | O_CLOEXEC);
    if (fd < 0 && errno == ENOENT) {
        task_finish_reaping(task, nullptr);
    } else if (fd < 0 || write_cgroup_file(cgroup, "cgroup.kill", "1") < 0) {
        error_fill_errno(&err, "kill the processes in %s", cgroup);
        close_indirect(&fd);
        task_finish_reaping(task, &err);
    } else {
        /* The file is always readable, and each change to it is an edge. */
        task->cgroup_event = event_new(task->allocation->runner->directories.loop, fd,
                                       EV_READ | EV_ET | EV_PERSIST, on_cgroup_event, task);
        event_add(task->cgroup_event, nullptr);
    }
}

const struct task_driver exec_driver = {
    .disk_mount_path = DISK_MOUNT_PATH,
    .launch = launch_process,
    .confirm = task_mark_running,
    .stop = stop_process,
    .reap = kill_cgroup,
    .cancel = cancel_cgroup_watch,
};
