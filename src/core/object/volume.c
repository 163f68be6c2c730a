/* A volume's indexes and state changes. */
#include "core/object/object.h"
#include "core/policy/policy.h"
#include "core/runtime/runtime.h"
#include "model/disk_identity.h"

#include <assert.h>

static void add_to_group(struct core *core, struct volume *volume)
{
    const VolumeSpec *spec = volume->record->spec;
    if (string_is_empty(spec->group))
        return;
    struct name_key key = name_make_key(spec->namespace_, spec->group);
    if (!map_get(&core->groups, key.text))
        map_put(&core->groups, key.text, xcalloc(1, sizeof(struct map)));
    map_put(map_get(&core->groups, key.text), volume->record->id, volume);
}

static void remove_from_group(struct core *core, struct volume *volume)
{
    struct name_key key =
        name_make_key(volume->record->spec->namespace_, volume->record->spec->group);
    struct map *group = map_get(&core->groups, key.text);
    if (!group)
        return;
    map_remove(group, volume->record->id);
    if (map_get_count(group))
        return;
    map_done(group);
    free(map_remove(&core->groups, key.text));
}

void volume_set_group(struct core *core, struct volume *volume, const char *group)
{
    remove_from_group(core, volume);
    field_set(&volume->record->spec->group, group);
    add_to_group(core, volume);
}

static void index_disk(struct core *core, struct volume *volume)
{
    cleanup_free char *key = disk_identity_get_key(volume->record->driver, volume->record->handle);
    map_put(&core->disks, key, volume);
    replace_string(&volume->location,
                   disk_identity_get_location(volume->record->driver, volume->record->handle));
}

struct volume *volume_add(struct core *core, Volume *record)
{
    struct volume *volume = xcalloc(1, sizeof *volume);
    volume->object = (struct object){ .kind = KIND_VOLUME, .index = core->index };
    volume->record = record;
    map_put(&core->volumes, record->id, volume);
    map_put(&core->volume_names, name_make_key(record->spec->namespace_, record->spec->name).text,
            volume);
    if (!string_is_empty(record->handle))
        index_disk(core, volume);
    add_to_group(core, volume);
    return volume;
}

int volume_set_handle(struct core *core, struct volume *volume, const char *driver,
                      const char *handle, struct error *err)
{
    if (volume_check_disk_unregistered(core, driver, handle, err) < 0)
        return -1;
    field_set(&volume->record->driver, driver);
    field_set(&volume->record->handle, handle);
    index_disk(core, volume);
    object_mark_dirty(core, &volume->object);
    return 0;
}

void volume_clear_handle(struct core *core, struct volume *volume)
{
    if (string_is_empty(volume->record->handle))
        return;
    cleanup_free char *key = disk_identity_get_key(volume->record->driver, volume->record->handle);
    map_remove(&core->disks, key);
    struct volume *duplicate = location_find_duplicate(core, volume);
    if (duplicate)
        index_disk(core, duplicate);
    replace_string(&volume->location, nullptr);
    field_set(&volume->record->handle, nullptr);
}

void volume_free(void *object)
{
    struct volume *volume = object;
    vector_each (struct attachment, attachment, &volume->attachments)
        attachment_free(attachment);
    vector_done(&volume->attachments);
    vector_done(&volume->claims);
    vector_done(&volume->bound_allocations);
    vector_done(&volume->snapshots);
    message_free(volume->record);
    free(volume->attempt.error);
    free(volume->metadata.sent_name);
    free(volume->location);
    free(volume->unexpected_node_id);
    free(volume->condition);
    free(volume->drift_text);
    free(volume);
}

void volume_remove(struct core *core, struct volume *volume)
{
    const VolumeSpec *spec = volume->record->spec;
    assert(!volume->claims.count && !volume->attachments.count && !volume_is_busy(volume));
    volume_unreference_source(core, volume);
    object_erase(core, &volume->object);
    remove_from_group(core, volume);
    volume_clear_handle(core, volume);
    map_remove(&core->volume_names, name_make_key(spec->namespace_, spec->name).text);
    map_remove(&core->volumes, volume->record->id);
    list_remove(&volume->pending_link);
    list_remove(&volume->metadata.queue_link);
    jobs_retry_for_volume(core, volume);
    jobs_retry_after_release(core);
    volume_free(volume);
}

void volume_mark_ready(struct core *core, struct volume *volume)
{
    volume->record->state = VOLUME__STATE__READY;
    volume_mark_changed(core, volume);
    jobs_retry_for_volume(core, volume);
}

void volume_mark_failed(struct core *core, struct volume *volume, const char *error)
{
    volume->record->state = VOLUME__STATE__FAILED;
    field_set(&volume->record->error, error);
    if (string_is_empty(volume->record->handle))
        replace_string(&volume->location, nullptr);
    volume_unreference_source(core, volume);
    volume_mark_changed(core, volume);
}

void volume_end_external_hold(struct core *core, struct volume *volume)
{
    emit_info_event(core, &volume->object, nullptr, "no longer attached to %s",
                    volume->record->spec->held_elsewhere);
    field_set(&volume->record->released_from, volume->record->spec->held_elsewhere);
    field_set(&volume->record->spec->held_elsewhere, nullptr);
    volume_mark_changed(core, volume);
}

static size_t *find_source_reference_count(struct core *core, const Volume *record)
{
    struct volume *volume = map_get(&core->volumes, record->source_id);
    struct snapshot *snapshot = map_get(&core->snapshots, record->source_id);
    if (snapshot)
        object_enqueue(core, &snapshot->object);
    return volume     ? &volume->source_reference_count
           : snapshot ? &snapshot->source_reference_count
                      : nullptr;
}

void volume_reference_source(struct core *core, struct volume *volume)
{
    size_t *source_reference_count = find_source_reference_count(core, volume->record);
    if (source_reference_count)
        ++*source_reference_count;
}

void volume_unreference_source(struct core *core, struct volume *volume)
{
    size_t *source_reference_count = find_source_reference_count(core, volume->record);
    if (source_reference_count)
        --*source_reference_count;
    field_set(&volume->record->source_id, nullptr);
}
