#include "agent/runner/docker_plugin/removal.h"

#include "agent/runner/docker_plugin/catalog.h"
#include "agent/runner/docker_plugin/container_mount.h"
#include "agent/runner/docker_plugin/name_encoding.h"
#include "agent/runner/docker_plugin/podman_prune.h"
#include "base/log.h"
#include "base/string_util.h"
#include "model/message.h"

#include <inttypes.h>

/* Engines time out on a Remove after 60 s. */
static constexpr uint64_t REMOVE_TIMEOUT_MS = 20'000;

static void erase_name(struct docker_request *request)
{
    catalog_erase(request->plugin, request->target->name);
    docker_request_respond_after_commit(request);
}

static void on_delete_response(struct docker_request *request, void *response,
                               const struct error *err)
{
    if (err && err->code != ERROR_NOT_FOUND)
        docker_request_fail(request, err);
    else if (err || !docker_request_fail_unless_done(request, response))
        erase_name(request);
}

static void delete_volume(struct docker_request *request)
{
    list_remove(&request->wait_link);
    cleanup_free char *path = docker_request_format_volume_path(request->target);
    cleanup_free char *target = xasprintf("%s&wait=%" PRIu64, path, REMOVE_TIMEOUT_MS);
    docker_request_query_leader(
        request,
        &(struct leader_query){ "DELETE", target, nullptr, &change__descriptor,
                                REMOVE_TIMEOUT_MS + LEADER_READ_TIMEOUT_MS },
        on_delete_response);
}

/* An alias is local to this node, and is erased when the last engine that used it removes it. */
static void remove_alias(struct docker_request *request, EngineName *entry)
{
    field_set(request->is_from_docker ? &entry->docker_volume_id : &entry->podman_volume_id, "");
    if (!*entry->docker_volume_id && !*entry->podman_volume_id) {
        erase_name(request);
        return;
    }
    catalog_put(request->plugin, entry);
    docker_request_respond_after_commit(request);
}

/* Docker finds a removed name again with Get. Podman would create an empty local volume without a
 * Get, and keeps the name only if Remove fails. */
static void keep_volume(struct docker_request *request, EngineName *entry)
{
    if (name_encoding_is_alias(entry) && (request->is_from_docker || *entry->podman_volume_id)) {
        remove_alias(request, entry);
    } else if (request->is_from_docker) {
        log_info("Docker removed volume %s; its data is kept until `berth volume delete`",
                 entry->name);
        entry->forgotten = true;
        catalog_put(request->plugin, entry);
        docker_request_respond_after_commit(request);
    } else {
        docker_request_reject(
            request,
            "berth keeps volume %s and its data; to delete both, run: berth volume delete "
            "'%s' --namespace %s",
            entry->name, entry->volume, entry->namespace_);
    }
}

static void on_volume_status(struct docker_request *request, void *response,
                             const struct error *err)
{
    const VolumeStatus *volume = response;
    cleanup_message EngineName *entry = catalog_copy_current(request->plugin, request->target);
    const char *used_id =
        request->is_from_docker ? entry->docker_volume_id : entry->podman_volume_id;
    if (volume && volume->spec->delete_with_engine && string_equal(used_id, volume->id)) {
        /* If the mount is not released in time, the leader's error names the volume's holder. */
        docker_request_set_timer(request, REMOVE_TIMEOUT_MS, delete_volume);
        container_mount_await_release(request, delete_volume);
    } else if (volume && volume->state == VOLUME__STATE__FAILED && *volume->spec->external_id) {
        /* Get stops confirming a failed volume after Remove, but this one's disk has data. */
        docker_request_reject(
            request,
            "volume %s could not adopt its disk: %s; apply it again, or run: berth volume "
            "deregister '%s' --namespace %s",
            entry->name, volume->error, entry->volume, entry->namespace_);
    } else if (entry->unverified || (err && err->code == ERROR_NOT_FOUND)) {
        erase_name(request);
    } else if (err && (entry->failed || (entry->delete_with_engine && *used_id))) {
        docker_request_fail(request, err);
    } else {
        keep_volume(request, entry);
    }
}

void removal_handle_request(struct docker_request *request)
{
    request->ignores_errors = !request->is_from_docker && podman_prune_record_removal(request);
    docker_request_get_volume_status(request, request->target, LEADER_READ_TIMEOUT_MS,
                                     on_volume_status);
}
