/* Completes a volume's spec from its source, its class and berth's defaults. */
#include "base/units.h"
#include "core/policy/policy.h"
#include "model/pairs.h"
#include "model/validate.h"

#define INHERIT_LIST(spec, base, field)                                                            \
    ((spec)->n_##field ? (void)0 : repeated_set(spec, field, base, field))

#define INHERIT_MESSAGE(spec, base, field)                                                         \
    ((spec)->field = (spec)->field ? (spec)->field : message_copy((base)->field))

static void inherit_string(char **field, const char *base)
{
    if (string_is_empty(*field))
        field_set(field, base);
}

static void inherit_pairs(size_t *count, Pair ***pairs, size_t base_count, Pair *const *base)
{
    for (size_t i = 0; i < base_count; i++)
        if (!pairs_get(*count, *pairs, base[i]->key))
            pairs_put(count, pairs, base[i]->key, base[i]->value);
}

static void inherit_sensitive(Sensitive *sensitive, const Sensitive *base)
{
    if (!sensitive->n_secrets && !sensitive->n_secret_files) {
        INHERIT_LIST(sensitive, base, secrets);
        INHERIT_LIST(sensitive, base, secret_files);
        INHERIT_LIST(sensitive, base, provision_secrets);
        INHERIT_LIST(sensitive, base, attach_secrets);
        INHERIT_LIST(sensitive, base, stage_secrets);
        INHERIT_LIST(sensitive, base, publish_secrets);
        INHERIT_LIST(sensitive, base, expand_secrets);
        INHERIT_LIST(sensitive, base, node_expand_secrets);
    }
    if (!sensitive->n_mount_flags)
        repeated_each (char, flag, base, mount_flags)
            repeated_add(sensitive, mount_flags, xstrdup(flag));
}

#define INHERIT_PAIRS(spec, base, field)                                                           \
    inherit_pairs(&(spec)->n_##field, &(spec)->field, REPEATED(base, field))

void spec_inherit(VolumeSpec *spec, const VolumeSpec *base)
{
    if (string_is_empty(spec->plugin) && string_is_empty(spec->driver)) {
        field_set(&spec->plugin, base->plugin);
        field_set(&spec->driver, base->driver);
    }
    inherit_string(&spec->fs_type, base->fs_type);
    if (!spec->capacity_min && !spec->capacity_max)
        spec->capacity_min = base->capacity_min;
    INHERIT_LIST(spec, base, capabilities);
    INHERIT_LIST(spec, base, required);
    INHERIT_LIST(spec, base, preferred);
    INHERIT_PAIRS(spec, base, parameters);
    INHERIT_PAIRS(spec, base, mutable_parameters);
    INHERIT_MESSAGE(spec, base, ownership);
    if (spec->sensitive && base->sensitive)
        inherit_sensitive(spec->sensitive, base->sensitive);
    INHERIT_MESSAGE(spec, base, sensitive);
}

/* Inherited secrets must not reach another plugin. */
static int check_same_plugin(const struct core *core, const VolumeSpec *spec,
                             const VolumeSpec *base, const char *description, struct error *err)
{
    const char *driver = plugin_get_driver(core, spec->plugin);
    if (string_is_empty(spec->plugin))
        driver = string_or_default(spec->driver, nullptr);
    const char *base_driver =
        string_or_default(base->driver, plugin_get_driver(core, base->plugin));
    if ((string_is_empty(spec->plugin) || string_is_empty(base->plugin) ||
         string_equal(spec->plugin, base->plugin)) &&
        (!driver || !base_driver || string_equal(driver, base_driver)))
        return 0;
    return error_set(err, ERROR_INVALID, "%s belongs to the plugin %s, not to %s", description,
                     string_or_default(base->plugin, base->driver),
                     string_or_default(spec->plugin, spec->driver));
}

int spec_inherit_class(const struct core *core, VolumeSpec *spec, struct error *err)
{
    if (string_is_empty(spec->class_))
        return 0;
    const struct class *class = class_find(core, spec->namespace_, spec->class_);
    if (!class)
        return error_set(err, ERROR_INVALID, "there is no class %s: see berth class list",
                         spec->class_);
    const VolumeSpec *base = class->record;
    if (check_same_plugin(core, spec, base, "the class", err) < 0)
        return -1;
    spec_inherit(spec, base);
    inherit_string(&spec->group, base->group);
    if (!spec->capacity_max)
        spec->capacity_max = base->capacity_max;
    INHERIT_PAIRS(spec, base, context);
    INHERIT_LIST(spec, base, constraints);
    INHERIT_MESSAGE(spec, base, auto_grow);
    INHERIT_MESSAGE(spec, base, snapshots);
    spec->delete_protection |= base->delete_protection;
    return 0;
}

static int inherit_source(const struct core *core, Volume *new_record, const VolumeSpec *source,
                          int64_t bytes, struct error *err)
{
    VolumeSpec *spec = new_record->spec;
    if (check_same_plugin(core, spec, source, "the source", err) < 0)
        return -1;
    if (spec->capacity_min && spec->capacity_min < bytes)
        return error_set(err, ERROR_INVALID, "the source holds %s, so the volume needs that much",
                         size_format(bytes).text);
    if (!string_is_empty(spec->fs_type) && !string_is_empty(source->fs_type) &&
        !string_equal(spec->fs_type, source->fs_type))
        return error_set(err, ERROR_INVALID, "the source's file system is %s", source->fs_type);
    if (!spec->capacity_min)
        spec->capacity_min = bytes;
    spec_inherit(spec, source);
    return 0;
}

static int find_snapshot_member(const struct snapshot *snapshot, const char *volume,
                                const SnapshotMember **ret, struct error *err)
{
    const Snapshot *record = snapshot->record;
    repeated_each (const SnapshotMember, member, record, members) {
        if (volume ? string_equal(member->volume, volume) : record->n_members == 1) {
            *ret = member;
            return 0;
        }
    }
    return error_set(err, ERROR_INVALID, "name one of the snapshot's volumes, as in %s/%s",
                     record->name, record->members[0]->volume);
}

static int prepare_from_snapshot(const struct core *core, Volume *new_record, struct error *err)
{
    cleanup_free char *name = xstrdup(new_record->spec->from_snapshot);
    char *volume = strchr(name, '/');
    if (volume)
        *volume++ = '\0';
    const struct snapshot *snapshot = snapshot_find(core, new_record->spec->namespace_, name);
    if (!snapshot)
        return error_set(err, ERROR_NOT_FOUND, "there is no snapshot %s: see berth snapshot list",
                         name);
    if (snapshot->record->state != SNAPSHOT__STATE__READY)
        return error_set(err, ERROR_CONFLICT, "the snapshot %s is %s, not ready", name,
                         ENUM_NAME(snapshot__state, snapshot->record->state));
    const SnapshotMember *member;
    if (find_snapshot_member(snapshot, volume, &member, err) < 0)
        return -1;
    field_set(&new_record->source_id, snapshot->record->id);
    field_set(&new_record->source_handle, member->handle);
    new_record->used_as = member->used_as;
    if (!secrets_are_present(new_record->spec->sensitive))
        field_set(&new_record->secrets_class, member->secrets_class);
    return inherit_source(core, new_record, member->spec, member->size_bytes, err);
}

static int prepare_from_volume(const struct core *core, Volume *new_record, struct error *err)
{
    const struct volume *source =
        volume_find(core, new_record->spec->namespace_, new_record->spec->clone);
    if (!source)
        return error_set(err, ERROR_NOT_FOUND, "there is no volume %s to clone",
                         new_record->spec->clone);
    const Volume *record = source->record;
    if (record->state != VOLUME__STATE__READY)
        return error_set(err, ERROR_CONFLICT, "the volume %s is %s, not ready", record->spec->name,
                         ENUM_NAME(volume__state, record->state));
    field_set(&new_record->source_id, record->id);
    field_set(&new_record->source_handle, record->handle);
    new_record->used_as = record->used_as;
    if (!secrets_are_present(new_record->spec->sensitive))
        field_set(&new_record->secrets_class, record->secrets_class);
    if (!new_record->spec->n_preferred)
        repeated_set(new_record->spec, preferred, record, topology);
    return inherit_source(core, new_record, record->spec, record->capacity_bytes, err);
}

static int prepare_source(const struct core *core, Volume *new_record, struct error *err)
{
    const VolumeSpec *spec = new_record->spec;
    if (!string_is_empty(spec->from_snapshot))
        return prepare_from_snapshot(core, new_record, err);
    if (!string_is_empty(spec->clone))
        return prepare_from_volume(core, new_record, err);
    field_set(&new_record->source_handle, string_or_default(spec->snapshot_id, spec->clone_id));
    return 0;
}

static int check_reserved_keys(size_t count, Pair *const *parameters, struct error *err)
{
    pointers_each (const Pair, parameter, parameters, count)
        if (disk_metadata_is_key(parameter->key))
            return error_set(err, ERROR_INVALID,
                             "the parameter %s is reserved for berth: remove it", parameter->key);
    return 0;
}

int spec_check_features(const struct core *core, const VolumeSpec *spec, struct error *err)
{
    const Features *features = controller_get_features(core, spec->plugin);
    const char *missing_feature = nullptr;
    if (check_reserved_keys(REPEATED(spec, parameters), err) < 0 ||
        check_reserved_keys(REPEATED(spec, mutable_parameters), err) < 0)
        return -1;
    if (!features)
        return 0;
    if (spec->n_mutable_parameters && !features->modify)
        missing_feature = "take mutable parameters";
    if ((spec->snapshots || !string_is_empty(spec->snapshot_id)) && !features->snapshot)
        missing_feature = "take snapshots";
    if ((!string_is_empty(spec->clone) || !string_is_empty(spec->clone_id)) && !features->clone)
        missing_feature = "clone volumes";
    if (string_is_empty(spec->external_id) && !features->create)
        missing_feature = controller_find(core, spec->plugin)
                              ? "create volumes, only adopt them by external_id"
                              : "create volumes, since the server has no socket for its controller";
    return missing_feature ? error_set(err, ERROR_INVALID, "the plugin %s cannot %s", spec->plugin,
                                       missing_feature)
                           : 0;
}

void spec_fill_capabilities(VolumeSpec *spec)
{
    if (!spec->n_capabilities)
        repeated_add(spec, capabilities, MESSAGE_NEW(capability));
    repeated_each (Capability, capability, spec, capabilities) {
        if (!capability->access_mode)
            capability->access_mode = ACCESS_MODE__SINGLE_NODE_WRITER;
        if (!capability->attachment_mode)
            capability->attachment_mode = ATTACHMENT_MODE__FILE_SYSTEM;
    }
}

int volume_prepare_record(const struct core *core, const VolumeSpec *request, Volume **ret,
                          struct error *err)
{
    cleanup_message Volume *new_record = MESSAGE_NEW(volume);
    VolumeSpec *spec = new_record->spec = message_copy(request);
    inherit_string(&spec->namespace_, DEFAULT_NAMESPACE);
    if (string_is_empty(spec->external_id) &&
        volume_check_name_not_lost(core, spec->namespace_, spec->name, err) < 0)
        return -1;
    if (spec_inherit_class(core, spec, err) < 0)
        return -1;
    if (!string_is_empty(spec->from_snapshot) || !string_is_empty(spec->clone)) {
        /* The fields that describe the data come from the source, not from the class. */
        spec->capacity_min = request->capacity_min;
        field_set(&spec->fs_type, request->fs_type);
        repeated_set(spec, capabilities, request, capabilities);
    }
    if (prepare_source(core, new_record, err) < 0 || plugin_select(core, spec, err) < 0 ||
        spec_check_features(core, spec, err) < 0)
        return -1;
    field_set(&spec->driver, nullptr);
    spec_fill_capabilities(spec);
    if (!string_is_empty(new_record->source_handle))
        location_remove_inherited_parameters(core, spec, request);
    if (validate_volume(spec, err) < 0 || location_check_create(core, spec, err) < 0)
        return -1;

    secrets_record_origin(core, new_record, request);
    repeated_set(new_record, context, spec, context);
    if (!string_is_empty(spec->external_id)) {
        new_record->state = VOLUME__STATE__VALIDATING;
        new_record->capacity_bytes = spec->capacity_min;
        repeated_set(new_record, topology, spec, required);
        if (spec->imported)
            repeated_set(new_record, mutable_parameters, spec, mutable_parameters);
    }
    *ret = TAKE(new_record);
    return 0;
}
