/* The runner of `berth volume mount`: a bind mount in the host's mount namespace. */
#include "agent/runner/holder_job.h"
#include "agent/runner/runner.h"
#include "agent/system/bind.h"
#include "agent/system/path_status.h"
#include "base/string_util.h"
#include "base/string_vector.h"
#include "base/system/mount_table.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>

int mount_runner_check_path(const char *path, const char *data_directory, struct error *err)
{
    if (string_equal(path, "/") || path_skip_prefix(path, "/proc") ||
        path_skip_prefix(path, "/sys"))
        return error_set(err, ERROR_INVALID, "a volume cannot be mounted at %s", path);
    static const char *const reserved_names[] = { "agent", "server", "pool", "mounts" };
    for (size_t i = 0; i < ARRAY_SIZE(reserved_names); i++) {
        cleanup_free char *directory = xasprintf("%s/%s", data_directory, reserved_names[i]);
        if (path_skip_prefix(path, directory))
            return error_set(err, ERROR_INVALID,
                             "%s is in a directory that berth reserves; choose another path", path);
    }
    return 0;
}

static int check_mount_point(const struct holder_job *job, const char *path,
                             const struct path_status *status, struct error *err)
{
    if (status->is_mount)
        return error_set(err, ERROR_CONFLICT, "%s is already a mount point", path);
    cleanup_string_vector struct vector names = {};
    if (S_ISDIR(status->mode) && path_list_directory(path, &names) < 0)
        return error_errno(err, "list %s", path);
    if (S_ISDIR(status->mode) ? names.count > 0 : !S_ISREG(status->mode) || status->size)
        return error_set(
            err, ERROR_CONFLICT,
            "%s is not empty, and a mount would hide its contents; choose another path", path);
    if (job->holder->own_path)
        return 0;
    cleanup_free char *real_path = realpath(path, nullptr);
    return real_path ? mount_runner_check_path(real_path, job->directory, err)
                     : error_errno(err, "resolve %s", path);
}

static bool is_already_mounted(int bind_fd, const struct path_status *status)
{
    struct path_status root;
    return status->is_mount && path_get_status(bind_fd, "", &root) == 0 &&
           root.device == status->device && root.inode == status->inode;
}

static int mount_volume(struct holder_job *job, struct error *err)
{
    const Holder *holder = job->holder;
    const VolumeUse *use = holder->claim->uses[0];
    cleanup_close int bind_fd = bind_open(holder->sources[0], use, err);
    if (bind_fd < 0)
        return -1;
    if (holder->ran && bind_is_dead(use->path) &&
        bind_remove(holder->sources[0], use, use->path, err) < 0)
        return -1;
    struct path_status status;
    if (path_get_status(AT_FDCWD, use->path, &status) < 0)
        return errno == ENOENT ? bind_attach(bind_fd, use->path, err)
                               : error_errno(err, "cannot mount at %s", use->path);
    if (holder->ran && is_already_mounted(bind_fd, &status))
        return 0;
    return check_mount_point(job, use->path, &status, err) < 0
               ? -1
               : bind_attach(bind_fd, use->path, err);
}

/* Never fails: a leftover empty directory is harmless. */
static int remove_own_path(struct holder_job *job, struct error *)
{
    path_remove_if_empty(job->holder->claim->uses[0]->path);
    return 0;
}

static int unmount_volume(struct holder_job *job, struct error *err)
{
    const Holder *holder = job->holder;
    const VolumeUse *use = holder->claim->uses[0];
    if (bind_remove(holder->sources[0], use, use->path, err) < 0)
        return -1;
    return holder->own_path || holder->sources[0]->block ? remove_own_path(job, err) : 0;
}

static void on_mount_done(void *agent, const struct holder_job *job, const struct error *err)
{
    agent_core_handle_holder_started(agent_begin_core_input(agent), job->holder->claim->id, err);
}

static void on_unmount_done(void *agent, const struct holder_job *job, const struct error *err)
{
    agent_core_handle_holder_stopped(agent_begin_core_input(agent), job->holder->claim->id, err);
}

/* The job's directory is the data directory. */
static void start_job(struct agent *agent, const Holder *holder, holder_job_work_fn *work,
                      holder_job_done_fn *done)
{
    struct holder_job_options options = { .directory = agent_get_settings(agent)->data_dir };
    holder_job_start(agent, holder, options, work, done, agent);
}

static int open_runner(struct agent *agent, const struct list *, void **ret, struct error *)
{
    *ret = agent;
    return 0;
}

static void start_holder(void *agent, const Holder *holder)
{
    start_job(agent, holder, mount_volume, on_mount_done);
}

static void stop_holder(void *agent, const Holder *holder)
{
    start_job(agent, holder, unmount_volume, on_unmount_done);
}

/* A holder that ended in a reboot was never stopped, so its mount point still exists. */
static void on_holder_changed(void *agent, const Holder *holder)
{
    if (holder->state == HOLDER__STATE__ENDED && holder->own_path && holder->lapsed)
        start_job(agent, holder, remove_own_path, nullptr);
}

const struct runner mount_runner = {
    .open = open_runner, .start = start_holder, .stop = stop_holder, .changed = on_holder_changed
};
