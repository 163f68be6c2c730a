/* Job and allocation records. */
#include "core/object/object.h"
#include "core/runtime/runtime.h"

#include <assert.h>

static void index_groups(struct job *job)
{
    const JobSpec *spec = job->record->spec;
    job->groups = xcalloc(spec->n_groups + 1, sizeof *job->groups);
    for (size_t i = 0; i < spec->n_groups; i++) {
        const GroupSpec *group = job->groups[i].spec = spec->groups[i];
        job->groups[i].allocations = xcalloc(group->count + 1, sizeof(struct allocation *));
        map_put(&job->groups_by_name, group->name, &job->groups[i]);
        repeated_each (const VolumeRequest, request, group, volumes) {
            map_put(&job->volume_sources, request->source, job);
            if (request->create && !string_is_empty(request->create->clone))
                map_put(&job->volume_sources, request->create->clone, job);
        }
    }
}

static void free_group_index(struct job *job)
{
    for (size_t i = 0; i < job->record->spec->n_groups; i++) {
        message_free(job->groups[i].agent_spec);
        free(job->groups[i].allocations);
    }
    free(job->groups);
    map_done(&job->groups_by_name);
    map_done(&job->volume_sources);
}

static void index_allocation(struct allocation *allocation)
{
    const Allocation *record = allocation->record;
    struct job_group *group = map_get(&allocation->job->groups_by_name, record->group);
    allocation->group = group && record->index < group->spec->count ? group : nullptr;
    if (allocation->group)
        group->allocations[record->index] = allocation;
}

void job_replace_spec(struct job *job, const JobSpec *spec)
{
    free_group_index(job);
    field_set_message(&job->record->spec, spec);
    index_groups(job);
    vector_each (struct allocation, allocation, &job->allocations)
        index_allocation(allocation);
}

struct job *job_add(struct core *core, Job *record)
{
    struct job *job = xcalloc(1, sizeof *job);
    job->object = (struct object){ .kind = KIND_JOB, .index = core->index };
    job->record = record;
    job->has_new_spec = true;
    job->placement_round = 1;
    index_groups(job);
    map_put(&core->jobs, record->id, job);
    map_put(&core->job_names, name_make_key(record->spec->namespace_, record->spec->name).text,
            job);
    object_enqueue(core, &job->object);
    return job;
}

void job_free(void *object)
{
    struct job *job = object;
    free_group_index(job);
    vector_done(&job->allocations);
    message_free(job->record);
    free(job);
}

struct allocation *allocation_add(struct core *core, Allocation *record)
{
    struct allocation *allocation = xcalloc(1, sizeof *allocation);
    allocation->object = (struct object){ .kind = KIND_ALLOCATION, .index = core->index };
    allocation->record = record;
    map_put(&core->allocations, record->id, allocation);
    return allocation;
}

void allocation_set_volumes_bound(struct core *core, struct allocation *allocation, bool keep)
{
    repeated_each (VolumeUse, use, allocation->record, uses) {
        struct volume *volume = map_get(&core->volumes, use->volume_id);
        if (volume && keep)
            vector_append(&volume->bound_allocations, allocation);
        else if (volume)
            vector_remove(&volume->bound_allocations, allocation);
    }
}

void allocation_link(struct core *core, struct allocation *allocation)
{
    allocation->job = map_get(&core->jobs, allocation->record->job_id);
    assert(allocation->job);
    vector_append(&allocation->job->allocations, allocation);
    index_allocation(allocation);
    allocation_set_volumes_bound(core, allocation, true);
}

void allocation_free(void *object)
{
    struct allocation *allocation = object;
    vector_done(&allocation->claims);
    message_free(allocation->record);
    free(allocation->placement_failure);
    free(allocation);
}

void allocation_remove(struct core *core, struct allocation *allocation)
{
    assert(!allocation->claims.count);
    allocation_set_volumes_bound(core, allocation, false);
    vector_remove_last(&allocation->job->allocations, allocation);
    if (allocation->group)
        allocation->group->allocations[allocation->record->index] = nullptr;
    object_mark_status_changed(core, &allocation->job->object);
    object_erase(core, &allocation->object);
    map_remove(&core->allocations, allocation->record->id);
    allocation_free(allocation);
    jobs_retry_placement(core);
}

void job_remove(struct core *core, struct job *job)
{
    const Job *record = job->record;
    emit_info_event(core, &job->object, nullptr, "stopped");
    object_erase(core, &job->object);
    list_remove(&job->unplaced_link);
    map_remove(&core->jobs, record->id);
    map_remove(&core->job_names, name_make_key(record->spec->namespace_, record->spec->name).text);
    job_free(job);
}
