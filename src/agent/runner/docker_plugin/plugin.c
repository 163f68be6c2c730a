#include "agent/runner/docker_plugin/catalog.h"
#include "agent/runner/docker_plugin/catalog_sync.h"
#include "agent/runner/docker_plugin/container_mount.h"
#include "agent/runner/docker_plugin/creation.h"
#include "agent/runner/docker_plugin/handlers.h"
#include "agent/runner/docker_plugin/name_conflict.h"
#include "agent/runner/docker_plugin/podman_prune.h"
#include "agent/runner/docker_plugin/removal.h"
#include "base/log.h"
#include "base/string_util.h"
#include "base/system/socket_activation.h"
#include "http/listener.h"
#include "http/route.h"

static void handle_activate(struct docker_request *request)
{
    docker_request_respond(request, json_pack("{s[s]}", "Implements", "VolumeDriver"));
}

static void handle_capabilities(struct docker_request *request)
{
    docker_request_respond(request, json_pack("{s{ss}}", "Capabilities", "Scope", "global"));
}

static void handle_path(struct docker_request *request)
{
    docker_request_respond(request,
                           json_pack("{ss}", "Mountpoint",
                                     container_mount_get_path(request->plugin, request->target)));
}

static const struct docker_route {
    const char *path;
    docker_request_fn *handler;
    bool has_name; /* the body has the Name of a volume */
} routes[] = {
    { "/VolumeDriver.Get", docker_plugin_handle_get, true },
    { "/VolumeDriver.Mount", docker_plugin_handle_mount, true },
    { "/VolumeDriver.Unmount", container_mount_handle_unmount, true },
    { "/VolumeDriver.Path", handle_path, true },
    { "/VolumeDriver.Create", creation_handle_request, true },
    { "/VolumeDriver.Remove", removal_handle_request, true },
    { "/VolumeDriver.List", docker_plugin_handle_list, false },
    { "/VolumeDriver.Capabilities", handle_capabilities, false },
    { "/Plugin.Activate", handle_activate, false },
};

static void on_http_request(void *context, struct http_request *http_request)
{
    for (const struct docker_route *route = routes; route < routes + ARRAY_SIZE(routes); route++) {
        if (!string_equal(http_request->target, route->path))
            continue;
        catalog_sync_start_polling(context);
        struct docker_request *request = docker_request_new(context, http_request, route->has_name);
        if (request)
            route->handler(request);
        return;
    }
    http_reply_no_route(http_request);
}

static void close_plugin(void *state)
{
    struct docker_plugin *plugin = state;
    http_listener_close(plugin->listener);
    http_listener_close(plugin->unused_listener);
    list_each (struct docker_request, request, &plugin->requests, link)
        docker_request_reject(request, "berth is stopping");
    podman_prune_done(plugin);
    container_mount_free_all(plugin);
    catalog_done(plugin);
    map_done(&plugin->shadowed_names);
    free(plugin);
}

static void on_unused_socket_request(void *, struct http_request *http_request)
{
    http_reply_no_route(http_request);
}

static int listen_for_engines(struct docker_plugin *plugin, struct error *err)
{
    const char *socket_path = agent_get_settings(plugin->agent)->docker_socket;
    struct event_base *loop = agent_get_loop(plugin->agent);
    int inherited_fd = socket_activation_take_fd();
    if (inherited_fd >= 0 && socket_activation_is_bound_to(inherited_fd, socket_path)) {
        plugin->listener = http_listen_inherited(loop, inherited_fd, on_http_request, plugin);
        return 0;
    }
    /* Docker waits without a timeout on a socket that nobody accepts from. */
    if (inherited_fd >= 0)
        plugin->unused_listener =
            http_listen_inherited(loop, inherited_fd, on_unused_socket_request, nullptr);
    if (!*socket_path ||
        http_listen_unix(loop, socket_path, on_http_request, plugin, &plugin->listener, err) == 0)
        return 0;
    if (err->code != ERROR_CONFLICT)
        return error_wrap(err, "the volume plugin (see --docker-socket)");
    log_warning("another daemon serves %s, so Docker and Podman will not use this one",
                socket_path);
    return 0;
}

static int open_plugin(struct agent *agent, const struct list *records, void **ret,
                       struct error *err)
{
    struct docker_plugin *plugin = xcalloc(1, sizeof *plugin);
    plugin->agent = agent;
    if (catalog_load(plugin, records, err) < 0 || listen_for_engines(plugin, err) < 0) {
        close_plugin(plugin);
        return -1;
    }
    /* Without a container engine on this host, the catalog is not needed. */
    if (plugin->listener &&
        (map_get_count(&plugin->catalog) || access("/run/docker.sock", F_OK) == 0))
        catalog_sync_start_polling(plugin);
    if (plugin->listener && map_get_count(&plugin->catalog))
        name_conflict_start_check(plugin);
    *ret = plugin;
    return 0;
}

const struct runner docker_plugin_runner = {
    .open = open_plugin,
    .close = close_plugin,
    .adopt = container_mount_adopt,
    .stop = container_mount_revoke,
    .changed = container_mount_handle_change,
};
