/* Snapshot records. */
#include "base/units.h"
#include "core/object/object.h"
#include "core/policy/policy.h"
#include "core/request.h"
#include "core/runtime/runtime.h"

struct snapshot *snapshot_add(struct core *core, Snapshot *record)
{
    struct snapshot *snapshot = xcalloc(1, sizeof *snapshot);
    snapshot->object = (struct object){ .kind = KIND_SNAPSHOT, .index = core->index };
    snapshot->record = record;
    map_put(&core->snapshots, record->id, snapshot);
    map_put(&core->snapshot_names, name_make_key(record->namespace_, record->name).text, snapshot);
    return snapshot;
}

void snapshot_link(struct core *core, struct snapshot *snapshot)
{
    repeated_each (SnapshotMember, member, snapshot->record, members) {
        struct volume *volume = map_get(&core->volumes, member->volume_id);
        if (volume)
            vector_append(&volume->snapshots, snapshot);
    }
    object_enqueue(core, &snapshot->object);
}

void snapshot_free(void *object)
{
    struct snapshot *snapshot = object;
    message_free(snapshot->record);
    free(snapshot->attempt.error);
    free(snapshot);
}

void snapshot_remove(struct core *core, struct snapshot *snapshot)
{
    const Snapshot *record = snapshot->record;
    repeated_each (SnapshotMember, member, record, members) {
        struct volume *volume = map_get(&core->volumes, member->volume_id);
        if (!volume)
            continue;
        vector_remove(&volume->snapshots, snapshot);
        object_mark_status_changed(core, &volume->object);
        object_enqueue(core, &volume->object);
    }
    object_erase(core, &snapshot->object);
    map_remove(&core->snapshots, record->id);
    map_remove(&core->snapshot_names, name_make_key(record->namespace_, record->name).text);
    snapshot_free(snapshot);
}

static int add_member(const struct core *core, Snapshot *record, const char *name,
                      struct error *err)
{
    const struct volume *volume = volume_find(core, record->namespace_, name);
    if (!volume)
        return error_set(err, ERROR_NOT_FOUND, "there is no volume %s: see berth volume list",
                         name);
    const Volume *source = volume->record;
    if (source->state != VOLUME__STATE__READY)
        return error_set(err, ERROR_CONFLICT, "the volume %s is %s, not ready", name,
                         ENUM_NAME(volume__state, source->state));
    repeated_each (SnapshotMember, other, record, members)
        if (string_equal(other->volume_id, source->id))
            return error_set(err, ERROR_INVALID, "the volume %s is named twice", name);
    if (record->n_members && (!string_equal(record->plugin, source->spec->plugin) ||
                              !string_equal(record->driver, source->driver)))
        return error_set(err, ERROR_INVALID, "the volumes of a group snapshot need one plugin");

    field_set(&record->plugin, source->spec->plugin);
    field_set(&record->driver, source->driver);
    SnapshotMember *member = repeated_add(record, members, MESSAGE_NEW(snapshot_member));
    field_set(&member->volume, name);
    field_set(&member->volume_id, source->id);
    field_set(&member->volume_handle, source->handle);
    member->size_bytes = source->capacity_bytes;
    member->used_as = source->used_as;
    member->spec = message_copy(source->spec);
    field_set(&member->secrets_class, source->secrets_class);
    repeated_set(member->spec, preferred, source, topology);
    return 0;
}

static int check_plugin_features(const struct core *core, const Snapshot *record, struct error *err)
{
    const Features *features = controller_get_features(core, record->plugin);
    bool group = record->n_members > 1;
    if (!features || (group ? features->group_snapshot : features->snapshot))
        return 0;
    return error_set(err, ERROR_INVALID, "the plugin %s cannot use %ssnapshots", record->plugin,
                     group ? "group " : "");
}

int snapshot_create_record(struct core *core, const Snapshot *request, bool scheduled,
                           struct error *err)
{
    cleanup_message Snapshot *record = MESSAGE_NEW(snapshot);
    field_set(&record->namespace_, string_or_default(request->namespace_, DEFAULT_NAMESPACE));
    field_set(&record->name, request->name);
    if (name_check("snapshot", record->name, err) < 0)
        return -1;
    if (snapshot_find(core, record->namespace_, record->name))
        return error_set(err, ERROR_CONFLICT, "there is a snapshot %s already", record->name);
    if (!request->n_members || request->n_members > CLAIM_USES_MAX)
        return error_set(err, ERROR_INVALID, "a snapshot is of 1 to %d volumes", CLAIM_USES_MAX);
    repeated_each (SnapshotMember, member, request, members)
        if (add_member(core, record, string_or_default(member->volume, ""), err) < 0)
            return -1;
    if (check_plugin_features(core, record, err) < 0)
        return -1;

    char id[ID_SIZE];
    random_generate_id(&core->config.random, id);
    field_set(&record->id, id);
    record->created_ms = core->wall_ms;
    record->scheduled = scheduled;
    record->sensitive = message_copy(request->sensitive);
    repeated_set(record, parameters, request, parameters);
    if (protobuf_c_message_get_packed_size(&record->base) > TRANSACTION_MAX_BYTES)
        return error_set(err, ERROR_TOO_LARGE,
                         "its parameters and its volumes' definitions are over the limit of %s",
                         size_format(TRANSACTION_MAX_BYTES).text);
    struct snapshot *snapshot = snapshot_add(core, TAKE(record));
    snapshot_link(core, snapshot);
    object_mark_dirty(core, &snapshot->object);
    return 0;
}

int snapshot_create(struct core *core, const Snapshot *request, struct error *err)
{
    return snapshot_create_record(core, request, false, err);
}

int snapshot_delete(struct core *core, struct snapshot *snapshot, struct error *err)
{
    Snapshot *record = snapshot->record;
    const Features *features = controller_get_features(core, record->plugin);
    if (features && !features->snapshot && !features->group_snapshot)
        return error_set(err, ERROR_CONFLICT, "the plugin %s cannot delete snapshots now",
                         record->plugin);
    if (jobs_check_snapshot_unreferenced(core, snapshot, err) < 0)
        return -1;
    record->state = SNAPSHOT__STATE__DELETING;
    field_set(&record->error, nullptr);
    snapshot->attempt.is_final = false;
    snapshot->attempt.retry_ms = 0;
    object_mark_dirty(core, &snapshot->object);
    object_enqueue(core, &snapshot->object);
    return 0;
}
