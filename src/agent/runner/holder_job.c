#include "agent/runner/holder_job.h"

#include "base/system/worker.h"
#include "model/message.h"

static void run_work(void *context)
{
    struct holder_job *job = context;
    job->result = job->work(job, &job->err);
}

static void on_work_done(void *context)
{
    cleanup_free struct holder_job *job = context;
    if (job->done)
        job->done(job->context, job, job->result < 0 ? &job->err : nullptr);
    message_free(job->holder);
    free(job->directory);
}

struct holder_job *holder_job_start(struct agent *agent, const Holder *holder,
                                    struct holder_job_options options, holder_job_work_fn *work,
                                    holder_job_done_fn *done, void *context)
{
    struct holder_job *job = xmalloc(sizeof *job);
    *job = (struct holder_job){
        .holder = message_copy(holder),
        .directory = options.directory ? xstrdup(options.directory) : nullptr,
        .signal = options.signal,
        .work = work,
        .done = done,
        .context = context,
    };
    worker_pool_submit(agent_get_worker_pool(agent), run_work, on_work_done, job);
    return job;
}

void holder_job_cancel(struct holder_job *job)
{
    if (job)
        job->done = nullptr;
}
