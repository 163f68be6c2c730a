#include "cli/commands/volume/discover.h"

#include "base/memory.h"
#include "base/string_util.h"
#include "cli/client/change.h"
#include "cli/client/show.h"
#include "cli/commands/verbs.h"
#include "model/pairs.h"

/* Returns --plugin, or the id of the only plugin, or nullptr with `err` set. The caller frees
 * it. */
static char *select_plugin(const struct invocation *invocation, struct error *err)
{
    if (invocation_has_flag(invocation, "plugin"))
        return xstrdup(invocation_get_flag(invocation, "plugin"));
    cleanup_message PluginList *plugins = client_list("/v1/plugins", &plugin_list__descriptor, err);
    if (plugins && plugins->n_items == 1)
        return xstrdup(plugins->items[0]->id);
    if (plugins)
        error_fill(err, ERROR_INVALID,
                   "there are %zu plugins; choose one from \"berth plugin list\" with --plugin",
                   plugins->n_items);
    return nullptr;
}

static void print_disks(const UnknownDiskList *disks, const char *plugin)
{
    struct table table = table_new("HANDLE,>SIZE,NAME?,TOPOLOGY?,ATTACHED TO?");
    repeated_each (const UnknownDisk, disk, disks, items) {
        cleanup_free char *topology =
            disk->n_topology ? format_pairs(REPEATED(disk->topology[0], segments)) : nullptr;
        cleanup_free char *node_ids = format_names(REPEATED(disk, node_ids));
        table_add_cell(&table, STYLE_PLAIN, disk->handle);
        table_add_cell(&table, STYLE_PLAIN, format_known_size(disk->bytes).text);
        table_add_cell(&table, STYLE_PLAIN, disk->name);
        table_add_cell(&table, STYLE_PLAIN, topology);
        table_add_cell(&table, STYLE_WARNING, node_ids);
    }
    table_finish(&table, nullptr);
    if (disks->n_items)
        output_print_note("Register one with: berth volume discover --plugin %s NAME=HANDLE",
                          plugin);
    else
        output_print_note("berth knows every disk of plugin %s.", plugin);
}

VolumeSpec *discover_make_spec(const UnknownDisk *disk, const char *plugin, const char *name)
{
    VolumeSpec *spec = disk->spec ? message_copy(disk->spec) : MESSAGE_NEW(volume_spec);
    field_set(&spec->name, name);
    field_set(&spec->plugin, plugin);
    field_set(&spec->external_id, disk->handle);
    repeated_each (const Pair, pair, disk, context)
        pairs_set(spec, context, pair->key, pair->value);
    /* The stored preferred topology may not include the disk's actual topology. */
    repeated_set(spec, required, disk, topology);
    repeated_clear(spec, preferred);
    /* The attached node may be writing, so claims wait until the disk is known to be detached. */
    field_set(&spec->held_elsewhere, disk->n_node_ids ? disk->node_ids[0] : "");
    return spec;
}

static int add_selected_disk(Manifest *manifest, const Pair *selection,
                             const UnknownDiskList *disks, const char *plugin, struct error *err)
{
    repeated_each (const UnknownDisk, disk, disks, items) {
        if (!string_equal(disk->handle, selection->value))
            continue;
        repeated_add(manifest, volumes, discover_make_spec(disk, plugin, selection->key));
        return 0;
    }
    return error_set(err, ERROR_NOT_FOUND,
                     "plugin %s has no unregistered disk %s\n\"berth volume discover\" lists them",
                     plugin, selection->value);
}

static int register_disks(const struct invocation *invocation, const UnknownDiskList *disks,
                          const char *plugin, struct error *err)
{
    struct vector items = { .items = (void **)invocation->arguments,
                            .count = invocation->argument_count };
    cleanup_message Topology *selections = MESSAGE_NEW(topology);
    if (pairs_parse(&items, "NAME=HANDLE", PAIRS_OF(selections, segments), err) < 0)
        return -1;
    cleanup_message Manifest *manifest = MESSAGE_NEW(manifest);
    repeated_each (const Pair, selection, selections, segments)
        if (add_selected_disk(manifest, selection, disks, plugin, err) < 0)
            return -1;
    struct progress progress;
    cleanup_message Changes *changes = MESSAGE_NEW(changes);
    if (progress_start(&progress, invocation, err) < 0 ||
        changes_apply(invocation, &progress, manifest, false, changes, err) < 0)
        return -1;
    return changes_finish(invocation, &progress, changes, true, err);
}

static int run_discover(const struct invocation *invocation, struct error *err)
{
    cleanup_free char *plugin = select_plugin(invocation, err);
    if (!plugin)
        return -1;
    cleanup_free char *path = client_format_path("/v1/plugins/%s/disks", plugin);
    cleanup_message UnknownDiskList *disks = client_list(path, &unknown_disk_list__descriptor, err);
    if (!disks)
        return -1;
    if (invocation->argument_count)
        return register_disks(invocation, disks, plugin, err);
    if (invocation->json)
        show_json_array(REPEATED(disks, items));
    else
        print_disks(disks, plugin);
    return 0;
}

const struct verb volume_discover_verbs[] = {
    {
        .name = "volume discover",
        .arguments = "[NAME=HANDLE...]",
        .summary = "List a driver's disks that berth does not know, or register some",
        .details = "A registered disk keeps its data. One that is attached somewhere is not "
                   "claimed until the driver, or berth volume release, says that it is free.",
        .examples = "berth volume discover --plugin ebs\n"
                    "berth volume discover --plugin ebs old-db=vol-0a1b2c3d",
        .flags =
            (const struct flag[]){
                { .name = "plugin",
                  .value = "PLUGIN",
                  .help = "the plugin to use, if there are several" },
                {},
            },
        .waits = true,
        .run = run_discover,
    },
    {},
};
