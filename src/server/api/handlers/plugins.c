/* Plugin status, aggregated from the controllers and nodes, and the drivers' disk lists. */
#include "base/string_util.h"
#include "base/units.h"
#include "core/query.h"
#include "model/name.h"
#include "model/pairs.h"
#include "server/api/read.h"
#include "server/api/routes.h"
#include "server/api/views.h"

#include <sys/param.h>

static constexpr size_t DISCOVER_MAX_PAGES = 10'000;

static char *describe_audit(const struct api_call *call, const struct controller *controller)
{
    const Features *features = controller ? controller->plugin->features : nullptr;
    if (!features)
        return xstrdup("not audited: the leader reaches no controller");
    if (!features->list || !features->list_attachments)
        return xstrdup("not audited: the driver does not list attachments, so each node checks its "
                       "own devices instead");
    if (!controller->config->audit_every_ms)
        return xstrdup("not audited: audit_every is 0");
    if (controller->audit_error)
        return xasprintf("the last audit failed: %s", caller_is_restricted(&call->caller)
                                                          ? "an admin can see why"
                                                          : controller->audit_error);
    return xasprintf("audited every %s", duration_format(controller->config->audit_every_ms).text);
}

static PluginStatus *get_or_add_status(const struct api_call *call, struct map *statuses,
                                       const Plugin *plugin, const char *id)
{
    PluginStatus *status = map_get(statuses, id);
    if (!status) {
        map_put(statuses, id, status = MESSAGE_NEW(plugin_status));
        field_set(&status->id, id);
        field_take(&status->audit, describe_audit(call, controller_find(call->core, id)));
    }
    if (!*status->driver) {
        field_set(&status->driver, plugin->driver);
        field_set(&status->version, plugin->version);
    }
    return status;
}

static void add_controller(const struct controller *controller, PluginStatus *status)
{
    const Features *features = controller->plugin->features;
    status->controller = message_copy(controller->plugin);
    status->auditable = features && features->list && features->list_attachments;
    status->audited_ms = controller->audited_ms;
    status->unknown_disks = controller->unknown_disks;
}

/* Returns owned PluginStatus messages by id. The one named in the path also lists its nodes. */
static struct map collect_statuses(const struct api_call *call)
{
    struct map statuses = {};
    map_each (const struct controller, controller, core_get_objects(call->core, KIND_CONTROLLER))
        add_controller(controller, get_or_add_status(call, &statuses, controller->plugin,
                                                     controller->config->id));
    map_each (const struct node, node, core_get_objects(call->core, KIND_NODE)) {
        repeated_each (const Plugin, plugin, node->record->host, plugins) {
            PluginStatus *status = get_or_add_status(call, &statuses, plugin, plugin->id);
            status->node_count++;
            status->nodes_ready += plugin->ready && node_is_online(node);
            if (call->request->name && string_equal(call->request->name, plugin->id))
                repeated_add(status, nodes, view_describe_node_plugin(node, plugin));
        }
    }
    return statuses;
}

static int compare_ids(const void *a, const void *b)
{
    return strcmp((*(PluginStatus *const *)a)->id, (*(PluginStatus *const *)b)->id);
}

static int show_plugins(struct api_call *call, struct error *err)
{
    const uint64_t *indexes = call->api->list_indexes;
    uint64_t index = MAX(indexes[RESOURCE_PLUGIN], indexes[RESOURCE_NODE]);
    bool is_unchanged;
    if (read_check_unchanged(call, index, &is_unchanged, err) < 0)
        return -1;
    if (is_unchanged)
        return call_sleep(call, show_plugins, 0);

    const char *name = call->request->name;
    const char *prefix = string_or_default(http_query_get(call->request, "prefix"), "");
    struct map statuses = collect_statuses(call);
    cleanup_vector struct vector items = {};
    map_each (PluginStatus, status, &statuses) {
        status->index = index;
        if (name ? string_equal(status->id, name)
                 : string_skip_prefix(status->id, prefix) != nullptr)
            vector_append(&items, status);
        else
            message_free(status);
    }
    map_done(&statuses);
    if (name && !items.count) {
        resource_set_not_found(call->route->resource, "", name, err);
        return -1;
    }
    if (name)
        return call_respond(call, items.items[0]);
    vector_sort(&items, compare_ids);
    void *page = read_create_page(call, items, "", index);
    items = (struct vector){};
    return call_respond(call, page);
}

int serve_plugins(struct api_call *call, struct error *err)
{
    call_watch_topic(call, resource_types[RESOURCE_PLUGIN].kind, nullptr);
    call_watch_topic(call, resource_types[RESOURCE_NODE].kind, nullptr);
    return show_plugins(call, err);
}

/* Parses the cursor PAGE_COUNT:TOKEN in `after`, and returns the driver's page token. */
static const char *read_cursor(struct api_call *call, unsigned long *ret_page_count)
{
    char *rest;
    *ret_page_count =
        strtoul(string_or_default(http_query_get(call->request, "after"), "0:"), &rest, 10);
    return rest + (*rest == ':');
}

static void add_stored_volume(const struct core *core, const Disk *disk, UnknownDisk *unknown)
{
    field_set(&unknown->name, disk_metadata_get_name(disk));
    cleanup_message DiskMetadata *metadata = disk_metadata_parse(disk);
    if (!metadata || !metadata->spec)
        return;
    unknown->spec = TAKE(metadata->spec);
    /* The spec includes its class's settings, so a class that is gone is not needed. */
    cleanup_free char *namespace = xstrndup(unknown->name, strcspn(unknown->name, "/"));
    if (!class_find(core, namespace, unknown->spec->class_))
        field_set(&unknown->spec->class_, nullptr);
}

/* Returns true if the disk was protected after the record of `volume` was stored. */
static bool has_newer_protection(const struct core *core, const struct volume *volume,
                                 const Disk *disk)
{
    if (!core_is_recovering(core) || volume->record->spec->delete_protection)
        return false;
    cleanup_message DiskMetadata *metadata = disk_metadata_parse(disk);
    return metadata && metadata->spec && metadata->spec->delete_protection;
}

/* `volume` is nullptr unless the store has an older record of `disk`. */
static UnknownDisk *describe_unknown_disk(const struct core *core, const Disk *disk,
                                          const struct volume *volume)
{
    UnknownDisk *unknown = MESSAGE_NEW(unknown_disk);
    field_set(&unknown->handle, disk->handle);
    unknown->bytes = disk->bytes;
    repeated_each (const Pair, pair, disk, context)
        if (!disk_metadata_is_key(pair->key))
            pairs_set(unknown, context, pair->key, pair->value);
    add_stored_volume(core, disk, unknown);
    if (volume)
        field_set(&unknown->volume,
                  name_make_key(volume->record->spec->namespace_, volume->record->spec->name).text);
    if (volume && !disk_metadata_has_newer_name(volume, disk))
        field_set(&unknown->name, unknown->volume);
    if (volume && unknown->spec)
        unknown->spec->delete_protection = has_newer_protection(core, volume, disk);
    repeated_set(unknown, topology, disk, topology);
    repeated_each (const char, id, disk, node_ids)
        repeated_add(unknown, node_ids, xstrdup(id));
    return unknown;
}

static int show_disks(struct api_call *call, struct error *err)
{
    const OperationResult *result = call->context;
    const struct controller *controller = controller_find(call->core, call->request->name);
    unsigned long page_count;
    const char *token = read_cursor(call, &page_count);
    if (result->status != OPERATION_RESULT__STATUS__OK)
        return error_set(err, ERROR_UNAVAILABLE, "%s", result->message);
    if (*result->page_token &&
        (page_count >= DISCOVER_MAX_PAGES || string_equal(result->page_token, token)))
        return error_set(err, ERROR_SYSTEM, "the driver's list of disks does not end");

    bool includes_renamed = false;
    if (http_query_get_flag(call->request, "renamed", &includes_renamed, err) < 0)
        return -1;
    struct vector items = {};
    repeated_each (const Disk, disk, result, disks) {
        const struct volume *volume =
            volume_find_by_handle(call->core, controller->plugin->driver, disk->handle);
        if (!volume || (includes_renamed && (disk_metadata_has_newer_name(volume, disk) ||
                                             has_newer_protection(call->core, volume, disk))))
            vector_append(&items, describe_unknown_disk(call->core, disk, volume));
    }
    cleanup_free char *next =
        *result->page_token ? xasprintf("%lu:%s", page_count + 1, result->page_token) : nullptr;
    return call_respond(call, read_create_page(call, items, next, 0));
}

static void on_disks_listed(void *context, const OperationResult *result)
{
    struct api_call *call = context;
    call->context = message_copy(result);
    call->free_context = message_free;
    call_resume(call, nullptr);
}

int serve_plugin_disks(struct api_call *call, struct error *err)
{
    const char *name = call->request->name;
    const struct controller *controller = controller_find(call->core, name);
    if (!controller)
        return error_set(err, ERROR_NOT_FOUND,
                         "the leader has no controller for a plugin \"%.128s\"; see `berth plugin "
                         "list`",
                         name);
    if (!controller->plugin->ready)
        return error_set(err, ERROR_UNAVAILABLE, "plugin %s is not ready: %s", name,
                         controller->plugin->error);
    if (!controller->plugin->features || !controller->plugin->features->list)
        return error_set(err, ERROR_CONFLICT,
                         "the driver of %s cannot list its disks; register one by its external_id",
                         name);
    unsigned long page_count;
    Operation operation = OPERATION__INIT;
    operation.step = STEP__LIST;
    operation.plugin = controller->config->id;
    operation.timeout_ms = controller->config->timeout_ms;
    operation.page_token = (char *)read_cursor(call, &page_count);
    call_suspend(call, show_disks);
    server_call_controller(call->api->server, &operation, on_disks_listed, call);
    return 0;
}
