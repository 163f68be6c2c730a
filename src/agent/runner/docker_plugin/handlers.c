#include "agent/runner/docker_plugin/handlers.h"

#include "agent/runner/docker_plugin/catalog.h"
#include "agent/runner/docker_plugin/catalog_sync.h"
#include "agent/runner/docker_plugin/container_mount.h"
#include "agent/runner/docker_plugin/skipped_create.h"
#include "base/string_util.h"
#include "model/message.h"

/* Docker sends a Get for every name to every plugin, so refreshing a cached entry must be quick. */
static constexpr uint64_t REFRESH_TIMEOUT_MS = 1000;
static constexpr size_t ANONYMOUS_NAME_LENGTH = 64;

static json_t *describe_volume(struct docker_plugin *plugin, const EngineName *entry)
{
    return json_pack("{ss ss s{ss ss}}", "Name", entry->name, "Mountpoint",
                     container_mount_get_path(plugin, entry), "Status", "namespace",
                     entry->namespace_, "volume", entry->volume);
}

/* If a Get succeeds, the engine uses the plugin and sends no Create. On any error it sends the
 * Create that the user requested or, if that named no driver, Docker creates an empty local volume.
 * Podman sends a Get only if the driver was named, so an error is always safe for it. */
static void respond_to_get(struct docker_request *request)
{
    const EngineName *entry = catalog_find(request->plugin, request->target->name);
    bool is_confirmed = entry && (request->is_from_docker ? !(entry->failed && entry->forgotten)
                                                          : !entry->failed && !entry->unverified);
    if (!is_confirmed) {
        docker_request_reject(request, "no such volume");
        return;
    }
    if (request->is_from_docker && entry->forgotten) {
        cleanup_message EngineName *listed = message_copy(entry);
        listed->forgotten = false;
        catalog_put(request->plugin, listed);
        entry = catalog_find(request->plugin, listed->name);
    }
    docker_request_respond(request,
                           json_pack("{so}", "Volume", describe_volume(request->plugin, entry)));
}

static bool is_anonymous_name(const char *name)
{
    return strlen(name) == ANONYMOUS_NAME_LENGTH && !name[strspn(name, "0123456789abcdef")];
}

/* Whether `legacy_name` is `name` with some of its '-' and '_' left out. Compose 1 looks for that
 * form first, and prefers it to `name` if it is confirmed. */
static bool is_legacy_compose_name(const char *legacy_name, const char *name)
{
    if (!strchr(legacy_name, '_')) /* it separates the project from the volume */
        return false;
    for (; *name; name++) {
        if (*name == *legacy_name)
            legacy_name++;
        else if (*name != '-' && *name != '_')
            return false;
    }
    return !*legacy_name;
}

static bool is_name_of_other_volume(const struct docker_request *request)
{
    vector_each (const char, name, &request->local_names)
        if (string_equal(request->target->name, name) ||
            is_legacy_compose_name(request->target->name, name))
            return true;
    cleanup_vector struct vector entries = catalog_get_entries(request->plugin);
    vector_each (const EngineName, entry, &entries)
        if (is_legacy_compose_name(request->target->name, entry->name))
            return true;
    return false;
}

/* Whether the volume exists is unknown. Confirms the name, and leaves the check to Mount. */
static void confirm_unverified_name(struct docker_request *request)
{
    if (!is_name_of_other_volume(request)) {
        request->target->unverified = request->target->create_pending = true;
        catalog_put(request->plugin, request->target);
    }
    respond_to_get(request);
}

static void on_get_status(struct docker_request *request, void *response, const struct error *err)
{
    const VolumeStatus *volume = response;
    const EngineName *entry = catalog_find(request->plugin, request->target->name);
    if (volume && volume->state == VOLUME__STATE__DELETING && !request->is_from_docker) {
        docker_request_reject(request, "volume %s is being deleted", volume->name);
        return;
    }
    if (volume) {
        cleanup_message EngineName *current =
            catalog_copy_current(request->plugin, request->target);
        catalog_record_status(request->plugin, current, volume);
    } else if (err->code == ERROR_NOT_FOUND) {
        if (entry && !entry->unverified)
            catalog_erase(request->plugin, request->target->name);
    } else if (!entry && request->is_from_docker && !is_anonymous_name(request->target->name)) {
        docker_request_read_local_names(request, confirm_unverified_name);
        return;
    } else if (!entry) {
        docker_request_fail(request, err);
        return;
    }
    respond_to_get(request);
}

void docker_plugin_handle_get(struct docker_request *request)
{
    bool is_known = catalog_find(request->plugin, request->target->name);
    /* A volume cannot be deleted while it is mounted here. */
    if (is_known && (*container_mount_get_path(request->plugin, request->target) ||
                     !agent_is_connected(request->plugin->agent)))
        respond_to_get(request);
    else
        docker_request_get_volume_status(request, request->target,
                                         is_known ? REFRESH_TIMEOUT_MS : LEADER_READ_TIMEOUT_MS,
                                         on_get_status);
}

/* Options that Docker recorded earlier must not replace such a volume with an empty one. */
static bool has_data_source(const VolumeSpec *spec)
{
    return *spec->external_id || *spec->from_snapshot || *spec->snapshot_id || *spec->clone;
}

static void on_mount_status(struct docker_request *request, void *response, const struct error *err)
{
    const VolumeStatus *volume = response;
    const char *name = request->target->name;
    if (volume && volume->state == VOLUME__STATE__FAILED) {
        catalog_record_status(request->plugin, request->target, volume);
        request->creation_error = xasprintf(
            "volume %s could not be created: %s; run `%s volume rm %s` and create it again", name,
            volume->error, request->is_from_docker ? "docker" : "podman", name);
        if (request->is_from_docker && !has_data_source(volume->spec))
            skipped_create_resolve(request, container_mount_handle_mount);
        else
            docker_request_reject(request, "%s", request->creation_error);
    } else if (volume) {
        catalog_record_status(request->plugin, request->target, volume);
        container_mount_handle_mount(request);
    } else if (err->code == ERROR_NOT_FOUND && request->target->create_pending) {
        skipped_create_resolve(request, container_mount_handle_mount);
    } else if (err->code == ERROR_NOT_FOUND) {
        docker_request_reject(
            request,
            "berth has no volume %s; remove the containers that use it, run `%s volume rm "
            "%s` and create it again",
            name, request->is_from_docker ? "docker" : "podman", name);
    } else {
        docker_request_reject(
            request,
            "cannot tell whether %s is a berth volume: %s; try again later, or, for a new "
            "local volume, run `docker volume rm %s; docker volume create %s`",
            name, err->text, name, name);
    }
}

void docker_plugin_handle_mount(struct docker_request *request)
{
    bool is_mounted = *container_mount_get_path(request->plugin, request->target);
    bool may_have_failed = request->target->failed && agent_is_connected(request->plugin->agent);
    if (!is_mounted && (request->target->unverified || may_have_failed))
        docker_request_get_volume_status(request, request->target, LEADER_READ_TIMEOUT_MS,
                                         on_mount_status);
    else
        container_mount_handle_mount(request);
}

/* Podman creates an empty local volume for any name that its last reload did not list. */
static void respond_to_list(struct docker_request *request)
{
    json_t *volumes = json_array();
    cleanup_vector struct vector entries = catalog_get_entries(request->plugin);
    vector_each (EngineName, entry, &entries)
        if (request->is_from_docker ? !entry->forgotten : !entry->unverified)
            json_array_append_new(volumes, describe_volume(request->plugin, entry));
    docker_request_respond(request, json_pack("{so}", "Volumes", volumes));
}

void docker_plugin_handle_list(struct docker_request *request)
{
    catalog_sync_refresh(request, respond_to_list);
}
