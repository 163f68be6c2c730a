/* A job that is not stopped needs its volumes even while it has no claim on them. Each check fails
 * with ERROR_CONFLICT and names such a job. */
#include "core/policy/policy.h"

typedef bool reference_test_fn(const struct core *core, const GroupSpec *group,
                               const VolumeRequest *request, const void *object);

static const struct job *find_referring_job(const struct core *core, const char *namespace,
                                            reference_test_fn *is_reference, const void *object)
{
    map_each (const struct job, job, &core->jobs) {
        if (job->record->stopped || !string_equal(job->record->spec->namespace_, namespace))
            continue;
        repeated_each (const GroupSpec, group, job->record->spec, groups)
            repeated_each (const VolumeRequest, request, group, volumes)
                if (is_reference(core, group, request, object))
                    return job;
    }
    return nullptr;
}

static bool is_volume_reference(const struct core *, const GroupSpec *group,
                                const VolumeRequest *request, const void *object)
{
    const VolumeSpec *spec = object;
    const char *volume_group = string_skip_prefix(request->source, "group:");
    if (volume_group)
        return string_equal(volume_group, spec->group);
    const char *suffix = string_skip_prefix(spec->name, request->source);
    if (!suffix)
        return false;
    unsigned long index = *suffix == '[' ? strtoul(suffix + 1, nullptr, 10) : 0;
    if (request->per_alloc && index >= group->count)
        return false;
    cleanup_free char *name = volume_request_format_name(request, (uint32_t)index);
    return string_equal(name, spec->name);
}

static bool has_pending_create(const struct core *core, const char *namespace,
                               const GroupSpec *group, const VolumeRequest *request)
{
    uint32_t volume_count = request->per_alloc ? group->count : 1;
    for (uint32_t index = 0; index < volume_count; index++) {
        cleanup_free char *name = volume_request_format_name(request, index);
        const struct volume *volume = volume_find(core, namespace, name);
        if (!volume || volume->record->state != VOLUME__STATE__READY)
            return true;
    }
    return false;
}

static bool is_clone_reference(const struct core *core, const GroupSpec *group,
                               const VolumeRequest *request, const void *object)
{
    const VolumeSpec *spec = object;
    return request->create && string_equal(request->create->clone, spec->name) &&
           has_pending_create(core, spec->namespace_, group, request);
}

static bool is_snapshot_reference(const struct core *core, const GroupSpec *group,
                                  const VolumeRequest *request, const void *object)
{
    const Snapshot *record = object;
    const char *member = request->create
                             ? string_skip_prefix(request->create->from_snapshot, record->name)
                             : nullptr;
    return member && (!*member || *member == '/') &&
           has_pending_create(core, record->namespace_, group, request);
}

static int fail_if_referenced(const struct job *job, const char *relation, const char *name,
                              struct error *err)
{
    if (!job)
        return 0;
    const JobSpec *spec = job->record->spec;
    return error_set(
        err, ERROR_CONFLICT, "the job %s %s %s; change the job, or first run: berth job stop %s",
        spec->name, relation, name, format_name_argument(spec->namespace_, spec->name).text);
}

int jobs_check_volume_unreferenced(const struct core *core, const struct volume *volume,
                                   struct error *err)
{
    const VolumeSpec *spec = volume->record->spec;
    /* A failed volume has no data to lose, and a deleting one has passed this check. */
    if (volume->record->state == VOLUME__STATE__FAILED ||
        volume->record->state == VOLUME__STATE__DELETING)
        return 0;
    if (fail_if_referenced(find_referring_job(core, spec->namespace_, is_volume_reference, spec),
                           "uses the volume", spec->name, err) < 0)
        return -1;
    return fail_if_referenced(find_referring_job(core, spec->namespace_, is_clone_reference, spec),
                              "has yet to clone the volume", spec->name, err);
}

int jobs_check_snapshot_unreferenced(const struct core *core, const struct snapshot *snapshot,
                                     struct error *err)
{
    const Snapshot *record = snapshot->record;
    if (record->state == SNAPSHOT__STATE__FAILED || record->state == SNAPSHOT__STATE__DELETING)
        return 0;
    return fail_if_referenced(
        find_referring_job(core, record->namespace_, is_snapshot_reference, record),
        "has yet to create a volume from the snapshot", record->name, err);
}
