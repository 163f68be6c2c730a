#include "agent/runner/task/file_job.h"

#include "base/log.h"
#include "base/string_vector.h"
#include "base/system/worker.h"
#include "model/message.h"

struct file_job *file_job_new(struct task_directories *directories, const char *key,
                              const void *message, file_job_work_fn *work, file_job_done_fn *done,
                              void *context)
{
    struct file_job *job = xmalloc(sizeof *job);
    *job = (struct file_job){
        .directories.root = xstrdup(directories->root),
        .key = xstrdup(key),
        .message = message_copy(message),
        .tree_fd = -1,
        .owner = directories,
        .work = work,
        .done = done,
        .context = context,
    };
    return job;
}

static void free_job(struct file_job *job)
{
    free(job->directories.root);
    free(job->key);
    message_free(job->message);
    close_indirect(&job->tree_fd);
    string_vector_done(&job->names);
    free(job);
}

static void run_work(void *context)
{
    struct file_job *job = context;
    job->result = job->work(job, &job->err);
}

static void on_work_done(void *context);

/* Starts the first job, from `job` on, that is not cancelled. */
static void start_next_job(struct file_job *job)
{
    for (struct file_job *next; job->is_cancelled; job = next) {
        next = job->next;
        if (!next)
            map_remove(&job->owner->last_jobs, job->key);
        free_job(job);
        if (!next)
            return;
    }
    worker_pool_submit(job->owner->workers, run_work, on_work_done, job);
}

static void on_work_done(void *context)
{
    struct file_job *job = context;
    if (job->directories.has_new_trash)
        directories_schedule_empty_trash(job->owner);
    if (job->done && !job->is_cancelled)
        job->done(job->context, job, job->result < 0 ? &job->err : nullptr);
    else if (!job->done && job->result < 0)
        log_warning("%s", job->err.text);
    if (job->next)
        start_next_job(job->next);
    else
        map_remove(&job->owner->last_jobs, job->key);
    free_job(job);
}

struct file_job *file_job_submit(struct file_job *job)
{
    if (job->is_cancelled) {
        free_job(job);
        return nullptr;
    }
    struct file_job *last = map_remove(&job->owner->last_jobs, job->key);
    map_put(&job->owner->last_jobs, job->key, job);
    if (last)
        last->next = job;
    else
        start_next_job(job);
    return job;
}

void file_job_cancel(struct file_job *job)
{
    if (job)
        job->is_cancelled = true;
}
