/* Applying and stopping a job. */
#include "core/object/object.h"
#include "core/request.h"
#include "core/runtime/runtime.h"
#include "model/validate.h"

#include <stdio.h>

/* An apply is an explicit retry, so failed allocations run again, and completed ones if
 * `changed`. */
static void restart_job(struct core *core, struct job *job, bool changed)
{
    field_set(&job->record->halted, nullptr);
    job->record->stopped = false;
    job->has_new_spec = true;
    job->pass = (struct job_pass){};
    object_mark_dirty(core, &job->object);
    job_retry_placement(core, job);
    jobs_retry_placement(core);
    vector_each (struct allocation, allocation, &job->allocations) {
        Allocation *record = allocation->record;
        allocation->retry_ms = 0;
        if (allocation->claims.count || record->state == ALLOCATION__STATE__PENDING ||
            (record->state == ALLOCATION__STATE__COMPLETE && !changed))
            continue;
        record->state = ALLOCATION__STATE__PENDING;
        object_mark_dirty(core, &allocation->object);
        transaction_split_if_full(core);
    }
}

static bool has_job_failed(const struct job *job)
{
    vector_each (struct allocation, allocation, &job->allocations)
        if (allocation->record->state == ALLOCATION__STATE__FAILED)
            return true;
    return !string_is_empty(job->record->halted);
}

static struct job *create_job(struct core *core, JobSpec *spec)
{
    char id[ID_SIZE];
    random_generate_id(&core->config.random, id);
    Job *record = MESSAGE_NEW(job);
    field_set(&record->id, id);
    record->spec = spec;
    record->version = 1;
    return job_add(core, record);
}

int job_apply(struct core *core, const JobSpec *request, const struct apply_options *options,
              struct apply_result *ret, struct error *err)
{
    if (validate_job(request, err) < 0)
        return -1;
    cleanup_message JobSpec *spec = message_copy(request);
    field_set(&spec->namespace_, string_or_default(spec->namespace_, DEFAULT_NAMESPACE));
    struct job *job = job_find(core, spec->namespace_, spec->name);
    bool changed = !job || !message_equal(job->record->spec, spec);
    bool resumes = !changed && (job->record->stopped || has_job_failed(job));
    ret->applied = !job                 ? APPLIED_CREATED
                   : changed || resumes ? APPLIED_UPDATED
                                        : APPLIED_UNCHANGED;
    snprintf(ret->detail, sizeof ret->detail, "%s", resumes ? "retried" : "");
    if (options->dry_run || ret->applied == APPLIED_UNCHANGED)
        return 0;

    if (!job) {
        job = create_job(core, TAKE(spec));
    } else if (changed) {
        job_replace_spec(job, spec);
        job->record->version++;
    }
    emit_info_event(core, &job->object, nullptr, "version %zu applied",
                    (size_t)job->record->version);
    restart_job(core, job, changed);
    return 0;
}

void job_stop(struct core *core, struct job *job)
{
    job->record->stopped = true;
    job->pass = (struct job_pass){};
    emit_info_event(core, &job->object, nullptr, "stopping");
    object_mark_dirty(core, &job->object);
    object_enqueue(core, &job->object);
}
