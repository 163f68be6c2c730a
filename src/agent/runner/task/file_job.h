/* Blocking file system work of the task runner, on a worker thread. Jobs with the same key, which
 * is an allocation ID for all work on that allocation's directory, run one at a time and in the
 * order of submission. A job has copies of its inputs, because a hung one outlives the agent. */
#pragma once
#include "agent/runner/task/directories.h"
#include "base/vector.h"

struct file_job;

typedef int file_job_work_fn(struct file_job *job, struct error *err);
/* Runs on the loop. `err` is nullptr on success. Both are borrowed until return. */
typedef void file_job_done_fn(void *context, const struct file_job *job, const struct error *err);

struct file_job {
    /* Inputs of the work function. */
    struct task_directories directories; /* only root is set */
    char *key;
    void *message;

    /* Outputs, released with the job. */
    int tree_fd;
    bool has_disk;
    struct vector names; /* of heap strings */

    /* Private. */
    struct task_directories *owner;
    struct file_job *next; /* with the same key */
    file_job_work_fn *work;
    file_job_done_fn *done;
    void *context;
    bool is_cancelled;
    int result;
    struct error err;
};

/* Copies `key` and the protobuf `message`, which may be nullptr. Without `done`, a failure is
 * logged. The job must be submitted, even after file_job_cancel. */
struct file_job *file_job_new(struct task_directories *directories, const char *key,
                              const void *message, file_job_work_fn *work, file_job_done_fn *done,
                              void *context);
/* Returns `job`, which is freed after its done function has run, never inside this call. */
struct file_job *file_job_submit(struct file_job *job);
/* The done function does not run, nor does work that has not started. Accepts nullptr. */
void file_job_cancel(struct file_job *job);
