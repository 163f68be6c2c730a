/* Blocking work for one holder, on a worker thread. A job has copies of its inputs, because it may
 * outlive its caller. Call these functions only on the event loop's thread. */
#pragma once
#include "agent/context.h"
#include "base/system/process.h"

/* Optional inputs of the work function. */
struct holder_job_options {
    const char *directory;
    int signal;
};

struct holder_job;

/* Runs on a worker thread. Returns 0, or -1 with `err` set. */
typedef int holder_job_work_fn(struct holder_job *job, struct error *err);
/* Runs on the loop. `err` is nullptr on success. `job` and `err` are borrowed until return. */
typedef void holder_job_done_fn(void *context, const struct holder_job *job,
                                const struct error *err);

struct holder_job {
    Holder *holder;
    char *directory;
    int signal;
    struct process_identity found_process; /* the output of a scan */

    /* Private. */
    holder_job_work_fn *work;
    holder_job_done_fn *done;
    void *context;
    int result;
    struct error err;
};

/* Copies `holder` and `options`. `done` may be nullptr, and never runs inside this call. The job is
 * freed when `done` returns. */
struct holder_job *holder_job_start(struct agent *agent, const Holder *holder,
                                    struct holder_job_options options, holder_job_work_fn *work,
                                    holder_job_done_fn *done, void *context);
/* The work function still runs, but the done function does not. Accepts nullptr. */
void holder_job_cancel(struct holder_job *job);
