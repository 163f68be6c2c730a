/* Selects the plugin of a new volume. */
#include "core/policy/policy.h"

static void collect_plugins(const struct core *core, const char *driver, bool includes_nodes,
                            struct map *found)
{
    map_each (const struct controller, controller, &core->controllers)
        if (!driver || string_equal(controller->plugin->driver, driver))
            map_put(found, controller->plugin->id, controller->plugin);
    if (map_get_count(found) && !includes_nodes)
        return;
    map_each (const struct node, node, &core->nodes)
        repeated_each (Plugin, plugin, node->record->host, plugins)
            if (!driver || string_equal(plugin->driver, driver))
                map_put(found, plugin->id, plugin);
}

static char *format_plugin_list(const struct core *core)
{
    struct map all = {};
    collect_plugins(core, nullptr, true, &all);
    char *text = nullptr;
    map_each (const Plugin, plugin, &all)
        string_append(&text, ", ", "%s", plugin->id);
    map_done(&all);
    return text ? text : xstrdup("none");
}

static int fail_selection(const struct core *core, const VolumeSpec *spec, size_t candidates,
                          struct error *err)
{
    cleanup_free char *known = format_plugin_list(core);
    if (!string_is_empty(spec->plugin))
        return error_set(err, ERROR_INVALID, "there is no plugin %s (plugins: %s)", spec->plugin,
                         known);
    if (candidates > 1)
        return error_set(err, ERROR_INVALID,
                         "there are several plugins (%s): choose one with --plugin or plugin_id, "
                         "or in Docker with -o plugin=",
                         known);
    if (!string_is_empty(spec->driver))
        return error_set(err, ERROR_INVALID,
                         "no plugin runs the driver %s (plugins: %s): add one, then try again",
                         spec->driver, known);
    return error_set(err, ERROR_INVALID,
                     "there is no plugin yet: start the server with --plugin ID=SOCKET");
}

int plugin_select(const struct core *core, VolumeSpec *spec, struct error *err)
{
    if (!string_is_empty(spec->plugin))
        return plugin_find(core, spec->plugin) ? 0 : fail_selection(core, spec, 0, err);

    /* Only a controller can create a disk, but any plugin can adopt one. */
    struct map found = {};
    const char *driver = string_or_default(spec->driver, nullptr);
    collect_plugins(core, driver, !driver && !string_is_empty(spec->external_id), &found);
    size_t count = map_get_count(&found);
    if (count == 1)
        field_set(&spec->plugin, ((const Plugin *)map_get_link_value(found.entries.first))->id);
    map_done(&found);
    return count == 1 ? 0 : fail_selection(core, spec, count, err);
}
