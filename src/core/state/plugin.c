/* A plugin's driver, features and readiness. */
#include "core/state/state.h"

static constexpr uint64_t DEFAULT_TIMEOUT_MS = 120000;

struct zone_capacity *zone_capacities_find(const struct vector *zone_capacities,
                                           const Topology *topology)
{
    vector_each (struct zone_capacity, capacity, zone_capacities)
        if (message_equal(capacity->topology, topology))
            return capacity;
    return nullptr;
}

bool plugin_has_zone_capacity(const struct core *core, const char *plugin, const Topology *topology,
                              int64_t bytes)
{
    const struct controller *controller = controller_find(core, plugin);
    const struct zone_capacity *capacity =
        controller ? zone_capacities_find(&controller->audit->zone_capacities, topology) : nullptr;
    return !capacity || capacity->bytes < 0 || capacity->bytes >= (bytes ? bytes : 1);
}

bool controller_can_list_attachments(const struct core *core, const struct controller *controller)
{
    const Features *features = controller_get_features(core, controller->config->id);
    return controller->config->audit_every_ms &&
           (!features || (features->list && features->list_attachments && features->attach));
}

uint64_t plugin_get_call_timeout_ms(const struct core *core, const char *plugin)
{
    const struct controller *controller = controller_find(core, plugin);
    return controller && controller->config->timeout_ms ? controller->config->timeout_ms
                                                        : DEFAULT_TIMEOUT_MS;
}

const Features *controller_get_features(const struct core *core, const char *plugin)
{
    static const Features none = FEATURES__INIT;
    const struct controller *controller = controller_find(core, plugin);
    if (!controller)
        return &none;
    return string_is_empty(controller->plugin->driver) ? nullptr : controller->plugin->features;
}

bool controller_is_ready(const struct core *core, const char *plugin, char **ret_reason)
{
    const struct controller *controller = controller_find(core, plugin);
    if (!controller)
        return FAIL_WITH_REASON(ret_reason,
                                "the server has no socket for the plugin %s: start it with "
                                "--plugin %s=SOCKET",
                                plugin, plugin);
    if (!controller->plugin->ready)
        return FAIL_WITH_REASON(ret_reason, "waiting for the plugin %s: %s", plugin,
                                string_or_default(controller->plugin->error, "it is starting"));
    return true;
}

bool controller_is_running_driver(const struct core *core, const char *id, const char *driver,
                                  const char *owner, char **ret_reason)
{
    if (!controller_is_ready(core, id, ret_reason))
        return false;
    if (core->is_store_unconfirmed)
        return FAIL_WITH_REASON(ret_reason, "waiting for a node to connect to the new leader");
    const char *running = string_or_default(plugin_get_driver(core, id), "");
    if (string_is_empty(driver) || string_equal(running, driver))
        return true;
    return FAIL_WITH_REASON(ret_reason,
                            "the server's plugin %s is the driver %s, and the %s's is %s: give the "
                            "plugin that driver's socket",
                            id, running, owner, driver);
}

/* In another driver, the source's handle may identify something else. */
static const char *get_source_driver(const struct core *core, const Volume *record)
{
    const struct snapshot *snapshot = map_get(&core->snapshots, record->source_id);
    const struct volume *source = map_get(&core->volumes, record->source_id);
    return snapshot ? snapshot->record->driver : source ? source->record->driver : nullptr;
}

bool controller_can_serve_volume(const struct core *core, const struct volume *volume,
                                 char **ret_reason)
{
    const Volume *record = volume->record;
    if (string_is_empty(record->handle))
        return controller_is_running_driver(core, record->spec->plugin,
                                            get_source_driver(core, record), "source", ret_reason);
    return controller_is_running_driver(core, record->spec->plugin, record->driver, "volume",
                                        ret_reason);
}

const Plugin *plugin_find(const struct core *core, const char *id)
{
    const struct controller *controller = controller_find(core, id);
    if (controller)
        return controller->plugin;
    const Plugin *found = nullptr;
    map_each (const struct node, node, &core->nodes) {
        const Plugin *plugin = node_find_plugin(node, id);
        if (plugin && !string_is_empty(plugin->driver))
            return plugin;
        found = plugin ? plugin : found;
    }
    return found;
}

const char *plugin_get_driver(const struct core *core, const char *id)
{
    const Plugin *plugin = plugin_find(core, id);
    return plugin ? string_or_default(plugin->driver, nullptr) : nullptr;
}

bool controller_is_missing(const struct core *core, const char *id)
{
    if (controller_find(core, id))
        return false;
    const Plugin *plugin = plugin_find(core, id);
    return !plugin || plugin->features->controller;
}

const Features *volume_get_features(const struct core *core, const struct volume *volume)
{
    return controller_get_features(core, volume->record->spec->plugin);
}
