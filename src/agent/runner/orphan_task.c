#include "agent/runner/orphan_task.h"

#include "agent/runner/docker_plugin/usage_scan.h"
#include "agent/runner/holder_job.h"
#include "agent/system/path_status.h"
#include "base/file.h"
#include "base/string_util.h"
#include "base/string_vector.h"
#include "shim/shim.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/mount.h>
#include <sys/stat.h>

static constexpr uint64_t SIGKILL_DELAY_MS = 10'000;

/* Sends `signal`, unless it is 0, to each shim in `run_directory`. Adds the paths of its mount
 * points to `binds`. */
static int signal_shims(const char *run_directory, int signal, struct vector *binds,
                        bool *ret_running, struct error *err)
{
    cleanup_string_vector struct vector names = {};
    if (path_list_directory(run_directory, &names) < 0 && errno != ENOENT)
        return error_errno(err, "list %s", run_directory);
    *ret_running = false;
    vector_each (const char, name, &names) {
        cleanup_free char *path = xasprintf("%s/%s", run_directory, name);
        struct path_status status;
        bool is_running = false;
        if (path_get_status(AT_FDCWD, path, &status) < 0 || status.is_mount)
            string_vector_append(binds, path);
        else if (S_ISDIR(status.mode) &&
                 shim_signal(path, signal, SIGKILL_DELAY_MS, &is_running, err) < 0)
            return -1;
        *ret_running |= is_running;
    }
    return 0;
}

int orphan_task_probe(const char *runs_directory, const char *claim_id, bool *ret,
                      struct error *err)
{
    cleanup_free char *directory = xasprintf("%s/%s", runs_directory, claim_id);
    cleanup_string_vector struct vector binds = {};
    return signal_shims(directory, 0, &binds, ret, err);
}

/* The name of a raw_exec task's cgroup contains the claim id. */
static int remove_cgroups(const char *parent, const char *claim_id, struct error *err)
{
    cleanup_string_vector struct vector names = {};
    if (path_list_directory(parent, &names) < 0 && errno != ENOENT)
        return error_errno(err, "list %s", parent);
    vector_each (const char, name, &names) {
        if (!strstr(name, claim_id))
            continue;
        cleanup_free char *cgroup = xasprintf("%s/%s", parent, name);
        cleanup_free char *kill_path = xasprintf("%s/cgroup.kill", cgroup);
        cleanup_close int fd = open(kill_path, O_WRONLY | O_CLOEXEC);
        if (fd < 0 || file_write_fd(fd, "1", 1) < 0 || rmdir(cgroup) < 0)
            return error_errno(err, "remove the cgroup %s", cgroup);
    }
    return 0;
}

static int stop_task(struct holder_job *job, struct error *err)
{
    const Claim *claim = job->holder->claim;
    cleanup_string_vector struct vector binds = {};
    bool is_running;
    if (signal_shims(job->directory, SIGTERM, &binds, &is_running, err) < 0)
        return -1;
    if (is_running)
        return error_set(err, ERROR_CONFLICT, "the task has not exited yet after SIGTERM");
    if (remove_cgroups("/sys/fs/cgroup/berth-tasks", claim->id, err) < 0 ||
        remove_cgroups("/sys/fs/cgroup/unified/berth-tasks", claim->id, err) < 0)
        return -1;
    for (size_t i = 0; i < job->holder->n_sources; i++) {
        struct process_identity container;
        if (usage_scan_find_container(job->holder->sources[i], claim->uses[i]->volume_id,
                                      &container, err) < 0)
            return -1;
        if (container.pid)
            return error_set(err, ERROR_CONFLICT,
                             "the container of pid %d still uses volume %s; stop that container",
                             container.pid, claim->uses[i]->volume);
    }
    vector_each (const char, path, &binds)
        if (umount2(path, 0) < 0 || path_remove_if_empty(path) < 0)
            return error_errno(err, "unmount %s", path);
    return 0;
}

static void on_stop_done(void *agent, const struct holder_job *job, const struct error *err)
{
    agent_core_handle_holder_stopped(agent_begin_core_input(agent), job->holder->claim->id, err);
}

void orphan_task_stop(struct agent *agent, const Holder *holder)
{
    cleanup_free char *run_directory =
        xasprintf("%s/" TASK_RUNS_PATH "/%s", agent_get_state_directory(agent), holder->claim->id);
    holder_job_start(agent, holder, (struct holder_job_options){ .directory = run_directory },
                     stop_task, on_stop_done, agent);
}
