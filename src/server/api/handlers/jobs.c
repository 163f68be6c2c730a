/* Job status and the stop route. */
#include "base/string_util.h"
#include "core/query.h"
#include "core/request.h"
#include "server/api/change.h"
#include "server/api/routes.h"
#include "server/api/views.h"

/* The last state that a lost node reported is stale. */
static Allocation__State get_allocation_state(const struct allocation *allocation)
{
    const struct claim *claim = allocation_get_claim(allocation);
    bool is_lost =
        claim && claim->record->granted && claim->node->is_lost && !claim->node->record->stopped;
    return is_lost ? ALLOCATION__STATE__LOST : allocation->record->state;
}

static uint32_t count_in_state(const struct job *job, Allocation__State state)
{
    uint32_t count = 0;
    vector_each (const struct allocation, allocation, &job->allocations)
        count += get_allocation_state(allocation) == state;
    return count;
}

/* Returns a permanently failed allocation of the job's current version, or nullptr. An apply resets
 * failed allocations, except while they still hold an older version's claim. */
static const struct allocation *find_failed_allocation(const struct job *job)
{
    vector_each (const struct allocation, allocation, &job->allocations) {
        const struct claim *claim =
            allocation->claims.count ? allocation->claims.items[0] : nullptr;
        if (allocation->record->state == ALLOCATION__STATE__FAILED &&
            (!claim || claim->record->work->version == job->record->version))
            return allocation;
    }
    return nullptr;
}

static const char *get_job_phase(const struct job *job, const JobStatus *status)
{
    if (job->record->stopped)
        return "stopping";
    if (*job->record->halted)
        return "halted";
    if (find_failed_allocation(job))
        return "failed";
    if (count_in_state(job, ALLOCATION__STATE__LOST))
        return "lost";
    uint32_t complete = count_in_state(job, ALLOCATION__STATE__COMPLETE);
    if (complete && complete >= status->wanted)
        return "complete";
    return status->running + complete >= status->wanted ? "running" : "pending";
}

void *view_summarize_job(const struct api_call *call, const void *object)
{
    const struct job *job = object;
    const Job *record = job->record;
    JobStatus *status = MESSAGE_NEW(job_status);
    field_set(&status->namespace_, record->spec->namespace_);
    field_set(&status->name, record->spec->name);
    field_set(&status->halted, record->halted);
    field_take(&status->waiting, job_get_wait_reason(call->core, job));
    status->version = record->version;
    status->index = job->object.index;
    repeated_each (const GroupSpec, group, record->spec, groups)
        status->wanted += group->count;
    status->running = count_in_state(job, ALLOCATION__STATE__RUNNING) +
                      count_in_state(job, ALLOCATION__STATE__HEALTHY);
    field_set(&status->phase, get_job_phase(job, status));
    return status;
}

static AllocationStatus *describe_allocation(const struct core *core,
                                             const struct allocation *allocation)
{
    const Allocation *record = allocation->record;
    AllocationStatus *status = MESSAGE_NEW(allocation_status);
    field_set(&status->id, record->id);
    field_set(&status->group, record->group);
    field_set(&status->node, record->node);
    field_take(&status->waiting, allocation_get_wait_reason(core, allocation));
    status->index = record->index;
    status->version = record->version;
    status->state = get_allocation_state(allocation);
    repeated_set(status, tasks, record, tasks);
    repeated_each (const VolumeUse, use, record, uses)
        repeated_add(status, volumes, xstrdup(use->volume));
    return status;
}

void *view_describe_job(const struct api_call *call, const void *object)
{
    const struct job *job = object;
    JobStatus *status = view_summarize_job(call, job);
    if (call->caller.token->role == TOKEN__ROLE__ADMIN)
        status->spec = message_copy(job->record->spec);
    vector_each (const struct allocation, allocation, &job->allocations)
        repeated_add(status, allocations, describe_allocation(call->core, allocation));
    timeline_get_history(call->api, "job", status->namespace_, status->name, &status->n_history,
                         &status->history);
    return status;
}

static void fail_with_tasks(const struct job *job, const Allocation *failed, Change *change)
{
    cleanup_free char *message =
        xasprintf("%s[%u] failed on %s", failed->group, failed->index, failed->node);
    repeated_each (const TaskStatus, task, failed, tasks)
        if (*task->message)
            string_append(&message, "; ", "%s: %s", task->name, task->message);
    string_append(&message, "; ", "see `berth job logs %s`", job->record->spec->name);
    change_fail(change, ERROR_CONFLICT, message);
}

void job_evaluate_change(const struct api_call *call, const void *object, Change *change)
{
    const struct job *job = object;
    bool is_stop = change->goal == CHANGE__GOAL__GONE;
    const struct allocation *failed = find_failed_allocation(job);
    cleanup_free char *waiting = job_get_wait_reason(call->core, job);
    if (is_stop != (bool)job->record->stopped)
        change_fail(change, ERROR_CONFLICT,
                    is_stop ? "the job was applied again" : "the job was stopped");
    else if (!is_stop && *job->record->halted)
        change_fail(change, ERROR_CONFLICT, waiting);
    else if (!is_stop && failed)
        fail_with_tasks(job, failed->record, change);
    else
        change_set_wait_reason(change, TAKE(waiting));
}

int serve_job_stop(struct api_call *call, struct error *err)
{
    struct job *job = call_find_object(call, err);
    if (!job)
        return -1;
    job_stop(call_begin_input(call), job);
    return change_track_one(call, call->request->name, "stopped", CHANGE__GOAL__GONE);
}
