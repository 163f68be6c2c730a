/* Enqueues the objects that depend on a change. */
#include "core/runtime/runtime.h"

void audit_schedule_within(struct core *core, const char *plugin, uint64_t delay_ms)
{
    struct controller *controller = controller_find(core, plugin);
    if (!controller || !controller->config->audit_every_ms)
        return;
    if (delay_ms > controller->config->audit_every_ms)
        delay_ms = controller->config->audit_every_ms;
    if (controller->audit->next_ms > core->now_ms + delay_ms)
        controller->audit->next_ms = core->now_ms + delay_ms;
    object_enqueue(core, &controller->object);
}

static void request_job_pass(struct core *core, struct job *job)
{
    job->pass.must_repeat = true;
    object_enqueue(core, &job->object);
}

void job_mark_changed(struct core *core, struct job *job)
{
    object_mark_status_changed(core, &job->object);
    request_job_pass(core, job);
}

void job_retry_placement(struct core *core, struct job *job)
{
    job->placement_round++;
    job->waits_for_release = false;
    list_remove(&job->unplaced_link);
    request_job_pass(core, job);
}

void jobs_retry_placement(struct core *core)
{
    list_each (struct job, job, &core->unplaced_jobs, unplaced_link)
        job_retry_placement(core, job);
}

void jobs_retry_for_volume(struct core *core, const struct volume *volume)
{
    if (!core->unplaced_jobs.count)
        return;
    const VolumeSpec *spec = volume->record->spec;
    const char *bracket = strrchr(spec->name, '[');
    cleanup_free char *base_name =
        xstrndup(spec->name, bracket ? (size_t)(bracket - spec->name) : 0);
    cleanup_free char *group_source = xasprintf("group:%s", spec->group);
    list_each (struct job, job, &core->unplaced_jobs, unplaced_link)
        if (string_equal(job->record->spec->namespace_, spec->namespace_) &&
            (map_get(&job->volume_sources, spec->name) ||
             map_get(&job->volume_sources, base_name) ||
             map_get(&job->volume_sources, group_source)))
            job_retry_placement(core, job);
    vector_each (const struct allocation, allocation, &volume->bound_allocations)
        if (allocation->job->unplaced_link.list)
            job_retry_placement(core, allocation->job);
}

void jobs_retry_for_claim(struct core *core, const struct claim *claim)
{
    if (claim->record->work || claim->record->n_unknown_uses)
        jobs_retry_placement(core);
    vector_each (const struct volume, volume, &claim->volumes)
        jobs_retry_for_volume(core, volume);
}

void jobs_retry_after_release(struct core *core)
{
    list_each (struct job, job, &core->unplaced_jobs, unplaced_link)
        if (job->waits_for_release)
            job_retry_placement(core, job);
}

void node_mark_status_changed(struct core *core, struct node *node)
{
    core->nodes_version++;
    object_mark_status_changed(core, &node->object);
    object_enqueue(core, &node->object);
}

void node_mark_changed(struct core *core, struct node *node)
{
    object_mark_dirty(core, &node->object);
    node_mark_status_changed(core, node);
}

void volume_enqueue_waiting_snapshots(struct core *core, const struct volume *volume)
{
    vector_each (struct snapshot, snapshot, &volume->snapshots)
        if (snapshot_needs_call_slots(snapshot))
            object_enqueue(core, &snapshot->object);
}

void volume_mark_changed(struct core *core, struct volume *volume)
{
    object_mark_dirty(core, &volume->object);
    object_enqueue(core, &volume->object);
}

void volume_notify_call_ended(struct core *core, struct volume *volume)
{
    volume->last_step_index = ++core->index;
    object_enqueue(core, &volume->object);
    volume_enqueue_waiting_snapshots(core, volume);
    vector_each (struct allocation, allocation, &volume->bound_allocations)
        if (!allocation->claims.count) /* its wait reason describes the teardown */
            object_mark_status_changed(core, &allocation->job->object);
}

void volume_clear_backoff(struct core *core, struct volume *volume)
{
    volume->attempt.retry_ms = 0;
    vector_each (struct attachment, attachment, &volume->attachments)
        attachment->attempt.retry_ms = 0;
    object_enqueue(core, &volume->object);
}

void volume_retry_all_steps(struct core *core, struct volume *volume)
{
    volume->attempt.is_final = false;
    vector_each (struct attachment, attachment, &volume->attachments)
        attachment->attempt.is_final = false;
    volume_clear_backoff(core, volume);
}
