/* The mock driver's nodes, volumes and snapshots. */
#include "mock_driver.h"

static void free_node(struct mock_node *node)
{
    grpc_server_free(node->server);
    map_done(&node->paths);
    free(node->name);
    free(node->id);
    free(node->zone);
    free(node->namespace);
    free(node);
}

int mock_add_node(struct mock_driver *driver, const char *name, const char *zone,
                  struct mock_node **ret, struct error *err)
{
    struct mock_node *node = xmalloc(sizeof *node);
    *node = (struct mock_node){ .driver = driver,
                                .name = xstrdup(name),
                                .id = xasprintf("%s%s", *name ? "i-" : "", name),
                                .zone = xstrdup(zone) };
    cleanup_free char *path =
        xasprintf("%s/%s.sock", driver->directory, string_or_default(name, "controller"));
    struct grpc_server_config config = { .address = path, .context = node };
    config.routes = mock_get_routes(&config.route_count);
    if (grpc_server_open(driver->loop, &config, &node->server, err) != 0) {
        free_node(node);
        return -1;
    }
    map_put(&driver->nodes, node->id, node);
    *ret = node;
    return 0;
}

struct mock_node *mock_find_node(const struct mock_driver *driver, const char *name)
{
    cleanup_free char *id = xasprintf("i-%s", name);
    return map_get(&driver->nodes, id);
}

struct mock_volume *mock_add_volume(struct mock_driver *driver, const char *id, const char *zone,
                                    int64_t bytes)
{
    struct mock_volume *volume = xmalloc(sizeof *volume);
    *volume = (struct mock_volume){ .record = MESSAGE_NEW(csi__volume),
                                    .zone = xstrdup(zone),
                                    .file_system_bytes = bytes };
    field_set(&volume->record->volume_id, id);
    volume->record->capacity_bytes = bytes;
    if (driver->has[TOPOLOGY]) {
        Topology *topology;
        mock_set_topology(&topology, zone);
        repeated_add(volume->record, accessible_topology, topology);
    }
    map_put(&driver->volumes, id, volume);
    list_append(&driver->volume_list, &volume->link);
    return volume;
}

void mock_remove_volume(struct mock_driver *driver, struct mock_volume *volume)
{
    vector_each (struct mock_attachment, attachment, &volume->attachments) {
        mock_set_attached(attachment, false);
        mock_clear_mounts(attachment);
        free(attachment);
    }
    map_remove(&driver->volumes, volume->record->volume_id);
    list_remove(&volume->link);
    vector_done(&volume->attachments);
    message_free(volume->record);
    free(volume->zone);
    free(volume->condition);
    free(volume);
}

struct mock_attachment *mock_ensure_attachment(struct mock_volume *volume, struct mock_node *node)
{
    vector_each (struct mock_attachment, attachment, &volume->attachments)
        if (attachment->node == node)
            return attachment;
    struct mock_attachment *attachment = xcalloc(1, sizeof *attachment);
    attachment->node = node;
    vector_append(&volume->attachments, attachment);
    return attachment;
}

void mock_set_attached(struct mock_attachment *attachment, bool attached)
{
    if (attached && !attachment->attached) /* a unique name, to detect a stale publish context */
        snprintf(attachment->device, sizeof attachment->device, "/dev/cloud/%ju",
                 (uintmax_t)++attachment->node->driver->serial);
    attachment->node->attached += attached - attachment->attached;
    attachment->attached = attached;
}

bool mock_is_mounted(const struct mock_attachment *attachment)
{
    return attachment->staging || attachment->targets.count;
}

void mock_clear_mounts(struct mock_attachment *attachment)
{
    if (attachment->staging)
        map_remove(&attachment->node->paths, attachment->staging);
    free(TAKE(attachment->staging));
    vector_each (char, target, &attachment->targets) {
        map_remove(&attachment->node->paths, target);
        free(target);
    }
    vector_done(&attachment->targets);
}

bool mock_is_volume_in_use(const struct mock_volume *volume)
{
    vector_each (const struct mock_attachment, attachment, &volume->attachments)
        if (attachment->attached || mock_is_mounted(attachment))
            return true;
    return false;
}

void mock_remove_snapshot(struct mock_driver *driver, struct mock_snapshot *snapshot)
{
    map_remove(&driver->snapshots, snapshot->record->snapshot_id);
    message_free(snapshot->record);
    free(snapshot);
}

void mock_driver_done(struct mock_driver *driver)
{
    mock_abort_calls(driver);
    mock_clear_faults(driver);
    list_each (struct mock_volume, volume, &driver->volume_list, link)
        mock_remove_volume(driver, volume);
    map_each (struct mock_snapshot, snapshot, &driver->snapshots)
        mock_remove_snapshot(driver, snapshot);
    map_each (struct mock_node, node, &driver->nodes)
        free_node(node);
    map_done(&driver->volumes);
    map_done(&driver->snapshots);
    map_done(&driver->nodes);
    json_decref(driver->violations);
}

Csi__VolumeCondition *mock_get_volume_condition(const struct mock_driver *driver,
                                                const struct mock_volume *volume)
{
    if (!driver->has[CONDITION])
        return nullptr;
    Csi__VolumeCondition *condition = MESSAGE_NEW(csi__volume_condition);
    condition->abnormal = !string_is_empty(volume->condition);
    field_set(&condition->message, string_or_default(volume->condition, "fine"));
    return condition;
}
