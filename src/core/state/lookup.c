/* Lookups by name, and the accessors that keep struct core private. */
#include "core/state/state.h"
#include "model/disk_identity.h"

#include <assert.h>

struct volume *volume_find(const struct core *core, const char *namespace, const char *name)
{
    return map_get(&core->volume_names, name_make_key(namespace, name).text);
}

struct volume *volume_find_by_handle(const struct core *core, const char *driver,
                                     const char *handle)
{
    cleanup_free char *key = disk_identity_get_key(driver, handle);
    return map_get(&core->disks, key);
}

struct snapshot *snapshot_find(const struct core *core, const char *namespace, const char *name)
{
    return map_get(&core->snapshot_names, name_make_key(namespace, name).text);
}

struct job *job_find(const struct core *core, const char *namespace, const char *name)
{
    return map_get(&core->job_names, name_make_key(namespace, name).text);
}

struct class *class_find(const struct core *core, const char *namespace, const char *name)
{
    struct class *own = map_get(&core->classes, name_make_key(namespace, name).text);
    return own ? own : map_get(&core->classes, name_make_key("", name).text);
}

struct attachment *attachment_find(const struct volume *volume, const struct node *node)
{
    vector_each (struct attachment, attachment, &volume->attachments)
        if (attachment->node == node)
            return attachment;
    return nullptr;
}

const Plugin *node_find_plugin(const struct node *node, const char *id)
{
    repeated_each (Plugin, plugin, node->record->host, plugins)
        if (string_equal(plugin->id, id))
            return plugin;
    return nullptr;
}

bool core_is_recovering(const struct core *core)
{
    return core->recovery.record && !core->recovery.record->is_finished;
}

struct node *node_find(const struct core *core, const char *name)
{
    return map_get(&core->nodes, name);
}

struct controller *controller_find(const struct core *core, const char *plugin)
{
    return map_get(&core->controllers, plugin);
}

bool node_is_removed(const struct core *core, const char *name)
{
    return map_get(&core->removed_nodes, name);
}

const struct map *core_get_objects(const struct core *core, enum object_kind kind)
{
    const struct map *const maps[KIND_COUNT] = {
        [KIND_NODE] = &core->nodes,          [KIND_CONTROLLER] = &core->controllers,
        [KIND_VOLUME] = &core->volume_names, [KIND_SNAPSHOT] = &core->snapshot_names,
        [KIND_JOB] = &core->job_names,       [KIND_CLASS] = &core->classes,
    };
    assert(maps[kind]);
    return maps[kind];
}

uint64_t core_get_status_index(const struct core *core)
{
    return core->index;
}

uint64_t core_get_epoch(const struct core *core)
{
    return core->config.epoch;
}

uint64_t core_get_wall_ms(const struct core *core)
{
    return core->wall_ms;
}
