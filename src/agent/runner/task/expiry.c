#include "agent/runner/task/expiry.h"

#include "agent/runner/task/file_job.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/string_util.h"
#include "base/string_vector.h"
#include "model/name.h"

#include <dirent.h>
#include <errno.h>
#include <sys/stat.h>

static constexpr uint64_t RETENTION_MS = 72 * 60 * 60 * 1000;

/* False if the age is unknown. */
static bool is_expired(const char *path)
{
    struct stat status;
    return lstat(path, &status) == 0 &&
           (uint64_t)status.st_mtime * 1000 + RETENTION_MS < clock_get_unix_ms();
}

/* The job's key is the directory to list, below the root. */
static int list_expired(struct file_job *job, struct error *err)
{
    cleanup_free char *parent = xasprintf("%s/%s", job->directories.root, job->key);
    cleanup_free struct dirent **entries = nullptr;
    int count = scandir(parent, &entries, nullptr, nullptr);
    if (count < 0)
        return errno == ENOENT ? 0 : error_errno(err, "list %s", parent);
    for (int i = 0; i < count; i++) {
        cleanup_free char *path = xasprintf("%s/%s", parent, entries[i]->d_name);
        if (entries[i]->d_name[0] != '.' && is_expired(path))
            string_vector_append(&job->names, entries[i]->d_name);
        free(entries[i]);
    }
    return 0;
}

/* The job's key is an allocation ID or a claim ID. It may have been used since it was listed. */
static int discard_expired(struct file_job *job, struct error *err)
{
    if (name_check("allocation", job->key, err) < 0)
        return -1;
    cleanup_free char *allocation_directory =
        directories_get_allocation_path(&job->directories, job->key, "");
    cleanup_free char *run_directory = directories_get_run_path(&job->directories, job->key);
    if (is_expired(allocation_directory) &&
        directories_move_to_trash(&job->directories, allocation_directory, err) < 0)
        return -1;
    return is_expired(run_directory)
               ? directories_move_to_trash(&job->directories, run_directory, err)
               : 0;
}

void expiry_discard_directory(struct task_runner_state *runner, const char *id)
{
    if (!map_get(&runner->allocations, id) && !task_runner_has_allocation(runner, id))
        file_job_submit(
            file_job_new(&runner->directories, id, nullptr, discard_expired, nullptr, nullptr));
}

static void report_expired_allocation(struct task_runner_state *runner, char *allocation_id)
{
    ToServer message = TO_SERVER__INIT;
    message.body_case = TO_SERVER__BODY_EXPIRED_ALLOCATION;
    message.expired_allocation = allocation_id;
    agent_send_message(runner->agent, &message);
}

static void on_expired_listed(void *context, const struct file_job *job, const struct error *err)
{
    struct task_runner_state *runner = context;
    if (err)
        log_warning("%s", err->text);
    vector_each (char, id, &job->names) {
        if (string_equal(job->key, "allocations"))
            report_expired_allocation(runner, id);
        else
            expiry_discard_directory(runner, id);
    }
}

static int touch_allocation(struct file_job *job, struct error *err)
{
    return directories_touch_allocation(&job->directories, job->key, err);
}

void expiry_report_allocations(struct task_runner_state *runner)
{
    file_job_submit(file_job_new(&runner->directories, "allocations", nullptr, list_expired,
                                 on_expired_listed, runner));
}

void expiry_start_pass(struct task_runner_state *runner)
{
    /* After a power failure, the modification time is the only record of the last use. */
    map_each (struct allocation_runner, allocation, &runner->allocations)
        file_job_submit(file_job_new(&runner->directories, allocation->spec->allocation_id, nullptr,
                                     touch_allocation, nullptr, nullptr));
    expiry_report_allocations(runner);
    file_job_submit(file_job_new(&runner->directories, "runs", nullptr, list_expired,
                                 on_expired_listed, runner));
}
