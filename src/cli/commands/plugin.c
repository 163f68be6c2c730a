#include "base/memory.h"
#include "base/string_util.h"
#include "cli/client/show.h"
#include "cli/commands/verbs.h"

static void add_plugin_row(struct table *table, const void *item)
{
    const PluginStatus *plugin = item;
    const Plugin *controller = plugin->controller;
    cleanup_free char *ready_nodes = xasprintf("%u/%u", plugin->nodes_ready, plugin->node_count);
    table_add_cell(table, STYLE_PLAIN, plugin->id);
    table_add_cell(table, STYLE_PLAIN, plugin->driver);
    table_add_cell(table, STYLE_PLAIN, plugin->version);
    table_add_cell(table, controller && controller->ready ? STYLE_OK : STYLE_ERROR,
                   !controller         ? ""
                   : controller->ready ? "ready"
                                       : "down");
    table_add_cell(table, plugin->nodes_ready < plugin->node_count ? STYLE_ERROR : STYLE_PLAIN,
                   ready_nodes);
    table_add_cell(table, STYLE_ERROR, controller ? controller->error : "");
}

static int run_list(const struct invocation *invocation, struct error *err)
{
    static const struct list_view view = {
        .path = "/v1/plugins",
        .type = &plugin_list__descriptor,
        .headings = "ID,DRIVER,VERSION,CONTROLLER,>HOSTS,NOTE?",
        .add_row = add_plugin_row,
        .empty_hint =
            "Give the daemons --plugin ID=SOCKET, or a plugin block in their config file.",
    };
    return show_list(invocation, &view, err);
}

/* Formats the union of the features of the controller and all node services. */
static char *format_plugin_features(const PluginStatus *plugin)
{
    cleanup_vector struct vector sets = {};
    if (plugin->controller && plugin->controller->features)
        vector_append(&sets, plugin->controller->features);
    repeated_each (const NodePlugin, entry, plugin, nodes)
        if (entry->plugin && entry->plugin->features)
            vector_append(&sets, entry->plugin->features);
    return format_features(&sets);
}

static void print_plugin(const void *object)
{
    const PluginStatus *plugin = object;
    const Plugin *controller = plugin->controller;
    page_print_field("Id", STYLE_BOLD, plugin->id);
    page_print_field("Driver", STYLE_PLAIN, plugin->driver);
    page_print_field("Version", STYLE_PLAIN, plugin->version);
    if (controller)
        page_print_field("Controller", controller->ready ? STYLE_OK : STYLE_ERROR,
                         controller->ready ? "ready"
                                           : string_or_default(controller->error, "down"));
    else
        page_print_field("Controller", STYLE_PLAIN, "the leader has none");
    page_print_owned_field("Supports", format_plugin_features(plugin));
    page_print_field("Audit", STYLE_PLAIN, plugin->audit);
    if (plugin->audited_ms)
        page_print_owned_field(plugin->auditable ? "Last audit" : "Last listed",
                               xasprintf("%s ago", format_age(plugin->audited_ms).text));
    if (plugin->unknown_disks)
        page_print_owned_field("Unknown",
                               xasprintf("%zu of its disks; see berth volume discover --plugin %s",
                                         (size_t)plugin->unknown_disks, plugin->id));
    show_node_plugins(REPEATED(plugin, nodes), true);
}

static int run_status(const struct invocation *invocation, struct error *err)
{
    return show_object(invocation, "plugins", &plugin_status__descriptor, print_plugin, err);
}

const struct verb plugin_verbs[] = {
    {
        .name = "plugin list",
        .summary = "List plugins and their readiness",
        .examples = "berth plugin list",
        .flags = GLOBAL_LIST_FLAGS,
        .run = run_list,
    },
    {
        .name = "plugin status",
        .arguments = "PLUGIN",
        .summary = "Show a plugin's features and its state on each node",
        .examples = "berth plugin status local",
        .run = run_status,
    },
    {},
};
