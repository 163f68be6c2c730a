#include "agent/runner/docker_plugin/catalog.h"

#include "agent/runner/docker_plugin/name_encoding.h"
#include "base/string_util.h"
#include "base/string_vector.h"
#include "model/message.h"
#include "model/name.h"

#define KEY_PREFIX "runner/engine/"

struct catalog_item {
    EngineName *entry;
    uint64_t last_seen_clock;
};

static struct catalog_item *touch_item(struct docker_plugin *plugin, const char *name)
{
    struct catalog_item *item = map_get(&plugin->catalog, name);
    if (!item) {
        item = xcalloc(1, sizeof *item);
        map_put(&plugin->catalog, name, item);
    }
    item->last_seen_clock = plugin->catalog_clock++;
    return item;
}

static void free_item(struct catalog_item *item)
{
    message_free(item->entry);
    free(item);
}

int catalog_load(struct docker_plugin *plugin, const struct list *records, struct error *err)
{
    list_each (struct record, record, records, link) {
        if (!string_skip_prefix(record->key, KEY_PREFIX))
            continue;
        EngineName *entry = message_unpack(&engine_name__descriptor, record->data, record->size);
        if (!entry)
            return error_set(err, ERROR_SYSTEM, "journal record %s is corrupt", record->key);
        /* Earlier versions kept an alias that had been removed. */
        if (entry->forgotten && name_encoding_is_alias(entry))
            message_free(entry);
        else
            touch_item(plugin, entry->name)->entry = entry;
    }
    return 0;
}

void catalog_done(struct docker_plugin *plugin)
{
    map_each (struct catalog_item, item, &plugin->catalog)
        free_item(item);
    map_done(&plugin->catalog);
}

const EngineName *catalog_find(const struct docker_plugin *plugin, const char *name)
{
    const struct catalog_item *item = map_get(&plugin->catalog, name);
    return item ? item->entry : nullptr;
}

void catalog_put(struct docker_plugin *plugin, const EngineName *entry)
{
    struct catalog_item *item = touch_item(plugin, entry->name);
    if (message_equal(item->entry, entry))
        return;
    cleanup_free char *key = xasprintf(KEY_PREFIX "%s", entry->name);
    committer_put_message(agent_get_journal(plugin->agent), key, entry);
    committer_end_transaction(agent_get_journal(plugin->agent));
    field_set_message(&item->entry, entry);
}

void catalog_erase(struct docker_plugin *plugin, const char *name)
{
    struct catalog_item *item = map_remove(&plugin->catalog, name);
    if (!item)
        return;
    cleanup_free char *key = xasprintf(KEY_PREFIX "%s", name);
    committer_erase(agent_get_journal(plugin->agent), key);
    committer_end_transaction(agent_get_journal(plugin->agent));
    free_item(item);
}

struct vector catalog_get_entries(const struct docker_plugin *plugin)
{
    struct vector entries = {};
    map_each (struct catalog_item, item, &plugin->catalog)
        vector_append(&entries, item->entry);
    return entries;
}

EngineName *catalog_copy_current(const struct docker_plugin *plugin, const EngineName *target)
{
    return message_copy(catalog_find(plugin, target->name) ?: target);
}

void catalog_record_use(struct docker_plugin *plugin, const EngineName *target, bool is_docker,
                        const char *volume_id)
{
    cleanup_message EngineName *entry = catalog_copy_current(plugin, target);
    field_set(is_docker ? &entry->docker_volume_id : &entry->podman_volume_id, volume_id);
    entry->failed = entry->unverified = entry->create_pending = false;
    catalog_put(plugin, entry);
}

void catalog_record_status(struct docker_plugin *plugin, EngineName *entry,
                           const VolumeStatus *volume)
{
    const VolumeSpec *spec = volume->spec;
    entry->failed = volume->state == VOLUME__STATE__FAILED;
    entry->forgotten &= entry->failed && !*spec->external_id;
    entry->unverified = volume->state == VOLUME__STATE__DELETING;
    entry->create_pending = false;
    entry->delete_with_engine = spec->delete_with_engine;
    entry->read_only = spec->n_capabilities > 0;
    repeated_each (Capability, capability, spec, capabilities)
        entry->read_only &= capability->access_mode == ACCESS_MODE__SINGLE_NODE_READER_ONLY ||
                            capability->access_mode == ACCESS_MODE__MULTI_NODE_READER_ONLY;
    catalog_put(plugin, entry);
}

static void add_encoded_name(struct docker_plugin *plugin, const VolumeSummary *volume)
{
    cleanup_free char *name = name_encoding_encode(volume->namespace_, volume->name);
    if (!name || volume->state == VOLUME__STATE__DELETING)
        return;
    const EngineName *existing = catalog_find(plugin, name);
    bool is_failed = volume->state == VOLUME__STATE__FAILED;
    if (existing && ((!existing->unverified && existing->failed == is_failed) ||
                     name_encoding_is_alias(existing)))
        return;
    EngineName entry = existing ? *existing : (EngineName)ENGINE_NAME__INIT;
    entry.name = name;
    entry.namespace_ = volume->namespace_;
    entry.volume = volume->name;
    entry.failed = is_failed;
    entry.unverified = entry.create_pending = false;
    catalog_put(plugin, &entry);
}

struct vector catalog_update(struct docker_plugin *plugin, const struct vector *volumes,
                             uint64_t since_clock)
{
    cleanup_map struct map existing = {};
    vector_each (VolumeSummary, volume, volumes) {
        map_put(&existing, name_make_key(volume->namespace_, volume->name).text, volume);
        add_encoded_name(plugin, volume);
    }
    struct vector missing_names = {};
    map_each (struct catalog_item, item, &plugin->catalog) {
        const EngineName *entry = item->entry;
        if (item->last_seen_clock < since_clock && !entry->unverified &&
            !map_get(&existing, name_make_key(entry->namespace_, entry->volume).text))
            string_vector_append(&missing_names, entry->name);
    }
    return missing_names;
}

void catalog_erase_stale(struct docker_plugin *plugin, const char *name, uint64_t since_clock)
{
    const struct catalog_item *item = map_get(&plugin->catalog, name);
    if (item && item->last_seen_clock < since_clock)
        catalog_erase(plugin, name);
}
