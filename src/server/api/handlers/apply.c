/* POST /v1/apply: applies each object of a manifest independently, in batches. */
#include "base/string_util.h"
#include "core/request.h"
#include "server/api/change.h"
#include "server/api/routes.h"

static constexpr size_t BATCH_OBJECT_COUNT = 128;
/* Well below the store's reserve, which is checked again after each batch has been committed. */
static constexpr size_t BATCH_BYTES = 128 << 10;

static const char *const actions[] = {
    [APPLIED_CREATED] = "created",
    [APPLIED_ADOPTED] = "adopted",
    [APPLIED_UPDATED] = "updated",
    [APPLIED_UNCHANGED] = "unchanged",
};

static int apply_class(struct api_call *call, VolumeSpec *spec, const struct apply_options *options,
                       struct apply_result *ret, struct error *err)
{
    const struct api_caller *caller = &call->caller;
    if (!*spec->namespace_ &&
        caller_require_role(caller, TOKEN__ROLE__ADMIN, "a class for all namespaces", err) < 0)
        return -1;
    if (caller_require_role(caller, TOKEN__ROLE__WRITE, "a class", err) < 0 ||
        caller_check_namespace(caller, spec->namespace_, err) < 0 ||
        caller_check_spec(caller, call->core, spec, err) < 0)
        return -1;
    return class_apply(call_begin_input(call), spec, options, ret, err);
}

/* An agent may create a volume, idempotently, but may not change one. */
static int check_creation_only(struct api_call *call, const VolumeSpec *spec,
                               struct apply_options options, struct error *err)
{
    if (options.keep_existing || !volume_find(call->core, spec->namespace_, spec->name))
        return 0;
    struct apply_result dry_run_result;
    options.dry_run = true;
    if (volume_apply(call_begin_input(call), spec, &options, &dry_run_result, err) < 0)
        return -1;
    if (dry_run_result.applied == APPLIED_UNCHANGED)
        return 0;
    return caller_require_role(&call->caller, TOKEN__ROLE__WRITE, "changing a volume", err);
}

static int apply_volume(struct api_call *call, VolumeSpec *spec,
                        const struct apply_options *options, struct apply_result *ret,
                        struct error *err)
{
    if (caller_check_namespace(&call->caller, spec->namespace_, err) < 0 ||
        caller_check_spec(&call->caller, call->core, spec, err) < 0 ||
        (call->caller.is_agent && check_creation_only(call, spec, *options, err) < 0))
        return -1;
    return volume_apply(call_begin_input(call), spec, options, ret, err);
}

static int apply_job(struct api_call *call, JobSpec *spec, const struct apply_options *options,
                     struct apply_result *ret, struct error *err)
{
    if (caller_require_role(&call->caller, TOKEN__ROLE__ADMIN, "running a job", err) < 0)
        return -1;
    return job_apply(call_begin_input(call), spec, options, ret, err);
}

static const char *fill_namespace(const struct api_call *call, char **namespace)
{
    if (!**namespace)
        field_set(namespace, call->namespace);
    return *namespace;
}

/* `index` counts through the classes, then the volumes, then the jobs. */
static Change *apply_object(struct api_call *call, size_t index,
                            const struct apply_options *requested, size_t *batch_bytes)
{
    struct error reserve_error;
    bool is_read_only =
        !requested->dry_run && server_check_reserve(call->api->server, &reserve_error) < 0;
    struct apply_options effective = *requested, *options = &effective;
    effective.dry_run |= is_read_only;
    const Manifest *manifest = call->body;
    struct apply_result result = {};
    struct error err;
    Change *change;
    int status;
    if (index < manifest->n_classes) {
        VolumeSpec *spec = manifest->classes[index];
        change = change_new(&resource_types[RESOURCE_CLASS], spec->namespace_, spec->name);
        *batch_bytes += protobuf_c_message_get_packed_size(&spec->base);
        status = apply_class(call, spec, options, &result, &err);
    } else if ((index -= manifest->n_classes) < manifest->n_volumes) {
        VolumeSpec *spec = manifest->volumes[index];
        change = change_new(&resource_types[RESOURCE_VOLUME],
                            fill_namespace(call, &spec->namespace_), spec->name);
        change->goal = CHANGE__GOAL__READY;
        *batch_bytes += protobuf_c_message_get_packed_size(&spec->base);
        status = apply_volume(call, spec, options, &result, &err);
    } else {
        JobSpec *spec = manifest->jobs[index - manifest->n_volumes];
        change = change_new(&resource_types[RESOURCE_JOB], fill_namespace(call, &spec->namespace_),
                            spec->name);
        change->goal = CHANGE__GOAL__SETTLED;
        *batch_bytes += protobuf_c_message_get_packed_size(&spec->base);
        status = apply_job(call, spec, options, &result, &err);
    }

    if (status == 0 && is_read_only && result.applied != APPLIED_UNCHANGED)
        status = error_set(&err, reserve_error.code, "%s", reserve_error.text);
    if (status < 0) {
        change_fail(change, err.code, err.text);
        return change;
    }
    field_set(&change->action, actions[result.applied]);
    field_set(&change->detail, result.detail);
    if (requested->dry_run)
        change_set_wait_reason(change, nullptr);
    return change;
}

static size_t count_objects(const Manifest *manifest)
{
    return manifest->n_classes + manifest->n_volumes + manifest->n_jobs;
}

static int apply_batch(struct api_call *call, struct error *err)
{
    struct apply_options options = { .near = call->request->host };
    if (http_query_get_flag(call->request, "dry_run", &options.dry_run, err) < 0 ||
        http_query_get_flag(call->request, "keep_existing", &options.keep_existing, err) < 0)
        return -1;
    Changes *changes = call->context;
    size_t total = count_objects(call->body);
    for (size_t count = 0, bytes = 0;
         count < BATCH_OBJECT_COUNT && bytes < BATCH_BYTES && changes->n_changes < total; count++) {
        Change *change = apply_object(call, changes->n_changes, &options, &bytes);
        changes->changes[changes->n_changes++] = change;
    }
    if (changes->n_changes == total)
        return change_track_all(call);
    return call_await_commit(call, apply_batch);
}

int serve_apply(struct api_call *call, struct error *err)
{
    Changes *changes = call->context = MESSAGE_NEW(changes);
    call->free_context = message_free;
    changes->changes = xcalloc(count_objects(call->body) + 1, sizeof(Change *));
    return apply_batch(call, err);
}
