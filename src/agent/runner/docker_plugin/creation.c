#include "agent/runner/docker_plugin/creation.h"

#include "agent/runner/docker_plugin/catalog.h"
#include "agent/runner/docker_plugin/name_encoding.h"
#include "agent/runner/docker_plugin/options.h"
#include "model/message.h"

#include <inttypes.h>

static void on_created_status(struct docker_request *request, void *response,
                              const struct error *err)
{
    const VolumeStatus *volume = response;
    struct error difference;
    if (err || options_compare(request->spec, volume, &difference) < 0) {
        docker_request_fail(request, err ? err : &difference);
        return;
    }
    catalog_record_status(request->plugin, request->target, volume);
    catalog_record_use(request->plugin, request->target, request->is_from_docker, volume->id);
    request->next(request);
}

static void on_apply_response(struct docker_request *request, void *response,
                              const struct error *err)
{
    const Changes *changes = response;
    if (err)
        docker_request_fail(request, err);
    else if (!docker_request_fail_unless_done(request, changes->changes[0]))
        docker_request_get_volume_status(request, request->target, LEADER_READ_TIMEOUT_MS,
                                         on_created_status);
}

static int build_spec(struct docker_request *request, struct error *err)
{
    /* Start from the decoded name: only the options may make it an alias. */
    cleanup_message EngineName *decoded = name_encoding_decode(request->target->name, err);
    if (!decoded)
        return -1;
    request->spec = MESSAGE_NEW(volume_spec);
    field_set(&request->spec->namespace_, decoded->namespace_);
    field_set(&request->spec->name, decoded->volume);
    if (options_apply(json_object_get(request->body, "Opts"), request->spec, err) < 0)
        return -1;
    field_set(&request->target->namespace_, request->spec->namespace_);
    field_set(&request->target->volume, request->spec->name);
    return 0;
}

void creation_create_volume(struct docker_request *request, docker_request_fn *next)
{
    request->next = next;
    struct error err;
    if (build_spec(request, &err) < 0) {
        docker_request_fail(request, &err);
        return;
    }
    Manifest manifest = MANIFEST__INIT;
    manifest.n_volumes = 1;
    manifest.volumes = &request->spec;
    uint64_t wait_ms = agent_get_settings(request->plugin->agent)->docker_timeout_ms;
    cleanup_free char *target = xasprintf("/v1/apply?keep_existing&wait=%" PRIu64, wait_ms);
    docker_request_query_leader(request,
                                &(struct leader_query){ "POST", target, &manifest,
                                                        &changes__descriptor,
                                                        wait_ms + LEADER_READ_TIMEOUT_MS },
                                on_apply_response);
}

void creation_handle_request(struct docker_request *request)
{
    creation_create_volume(request, docker_request_respond_after_commit);
}
