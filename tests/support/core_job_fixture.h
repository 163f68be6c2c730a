/* Jobs for core_fixture.h. */
#pragma once
#include "core_fixture.h"

/* Has group_count groups, each with task_count allocations of one task. */
static inline JobSpec *make_job(const char *name, size_t group_count, uint32_t task_count)
{
    JobSpec *job = MESSAGE_NEW(job_spec);
    field_set(&job->name, name);
    for (size_t i = 0; i < group_count; i++) {
        GroupSpec *group = repeated_add(job, groups, MESSAGE_NEW(group_spec));
        field_take(&group->name, xasprintf("g%zu", i));
        group->count = task_count;
        TaskSpec *task = repeated_add(group, tasks, MESSAGE_NEW(task_spec));
        field_set(&task->name, "t");
        field_set(&task->command, "/x");
    }
    return job;
}

static inline VolumeRequest *add_volume_request(GroupSpec *group, const char *label,
                                                const char *source)
{
    VolumeRequest *request = repeated_add(group, volumes, MESSAGE_NEW(volume_request));
    field_set(&request->label, label);
    field_set(&request->source, source);
    return request;
}

static inline struct job *apply_job(struct core_fixture *fixture, const JobSpec *spec)
{
    struct apply_result result;
    struct error err;
    if (job_apply(core_begin_input(fixture->core), spec, &(struct apply_options){}, &result, &err) <
        0)
        fail_msg("%s", err.text);
    run_core(fixture);
    return job_find(fixture->core, "default", spec->name);
}
