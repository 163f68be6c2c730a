/* Disk settings that an applied file omits are kept, so that a shorter file never removes a secret,
 * a context or a protection. */
#include "base/units.h"
#include "core/input/input.h"
#include "core/object/object.h"
#include "core/policy/policy.h"
#include "core/request.h"
#include "core/runtime/runtime.h"
#include "core/volume/volume.h"
#include "model/pairs.h"
#include "model/validate.h"

#include <stdio.h>

int apply_result_set(struct apply_result *ret, enum applied applied, const char *detail)
{
    ret->applied = applied;
    snprintf(ret->detail, sizeof ret->detail, "%s", string_or_default(detail, ""));
    return 0;
}

static int check_adoption(const struct core *core, const VolumeSpec *spec, struct error *err)
{
    const char *driver = plugin_get_driver(core, spec->plugin);
    if (!driver || string_is_empty(spec->external_id))
        return 0;
    return volume_check_disk_unregistered(core, driver, spec->external_id, err);
}

static bool is_replaceable(const struct volume *volume)
{
    return volume->record->state == VOLUME__STATE__FAILED && !volume->record->in_doubt &&
           !volume->attachments.count;
}

/* Its claims were never granted. Tasks are placed again; other holders already have the error. */
static void remove_failed_volume(struct core *core, struct volume *volume)
{
    while (volume->claims.count)
        claim_withdraw(core, volume->claims.items[0], volume->record->error);
    volume_remove(core, volume);
}

/* `replaced` is nullptr, or a failed volume of this name that has no disk. */
static int apply_new_volume(struct core *core, const VolumeSpec *spec, struct volume *replaced,
                            const struct apply_options *options, struct apply_result *ret,
                            struct error *err)
{
    cleanup_message Volume *new_record = nullptr;
    if (volume_prepare_record(core, spec, &new_record, err) < 0 ||
        check_adoption(core, new_record->spec, err) < 0)
        return -1;
    bool is_adoption = new_record->state == VOLUME__STATE__VALIDATING;
    apply_result_set(ret, is_adoption ? APPLIED_ADOPTED : APPLIED_CREATED, nullptr);
    if (options->dry_run)
        return 0;
    if (replaced)
        remove_failed_volume(core, replaced);
    volume_create(core, TAKE(new_record), options->near);
    return 0;
}

static bool are_lists_equal(size_t count, void *items, size_t other_count, void *others)
{
    for (size_t i = 0; i < count && i < other_count; i++)
        if (!message_equal(((void **)items)[i], ((void **)others)[i]))
            return false;
    return count == other_count;
}

static bool is_same_disk(const struct core *core, const struct volume *volume, const char *handle)
{
    const Volume *record = volume->record;
    if (string_is_empty(record->handle))
        return string_equal(record->spec->external_id, handle);
    return string_equal(record->handle, handle) ||
           volume_find_by_handle(core, record->driver, handle) == volume;
}

#define SAME_LIST(a, b, field) are_lists_equal(REPEATED(a, field), REPEATED(b, field))

/* Describes the changes in `spec` that an existing disk does not allow; nullptr if there are
 * none. */
static char *describe_immutable_differences(const struct core *core, const struct volume *volume,
                                            const VolumeSpec *spec)
{
    const VolumeSpec *current = volume->record->spec;
    char *text = nullptr;
    if (!string_is_empty(spec->plugin) && !string_equal(spec->plugin, current->plugin))
        string_append(&text, "; ", "its plugin is %s", current->plugin);
    if (!string_is_empty(spec->external_id) && !is_same_disk(core, volume, spec->external_id))
        string_append(&text, "; ", "it is another disk, %.128s", volume->record->handle);
    if (!string_is_empty(spec->fs_type) && !string_equal(spec->fs_type, current->fs_type) &&
        (volume->record->used_as || string_is_empty(current->external_id)))
        string_append(&text, "; ", "its file system is %s",
                      string_or_default(current->fs_type, "the default"));
    repeated_each (Pair, pair, spec, parameters)
        if (!string_equal(
                pair->value,
                string_or_default(pairs_get(REPEATED(current, parameters), pair->key), "")))
            string_append(&text, "; ", "its parameter %s differs", pair->key);
    if (spec->n_required && !SAME_LIST(spec, current, required) &&
        string_is_empty(current->external_id))
        string_append(&text, "; ", "its required topology differs");
    return text;
}

static int keep_existing_volume(const struct core *core, const struct volume *volume,
                                const VolumeSpec *spec, struct apply_result *ret)
{
    const Volume *record = volume->record;
    cleanup_free char *text = describe_immutable_differences(core, volume, spec);
    if (spec->capacity_min && spec->capacity_min != record->spec->capacity_min &&
        spec->capacity_min != record->capacity_bytes)
        string_append(&text, "; ", "its size is %s",
                      size_format(record->capacity_bytes ?: record->spec->capacity_min).text);
    if (!string_is_empty(spec->class_) && !string_equal(spec->class_, record->spec->class_))
        string_append(&text, "; ", "its class is %s",
                      string_or_default(record->spec->class_, "none"));
    if (spec->n_capabilities && !SAME_LIST(spec, record->spec, capabilities))
        string_append(&text, "; ", "its access mode is %s",
                      ENUM_NAME(access_mode, record->spec->capabilities[0]->access_mode));
    if (spec->ownership && !message_equal(spec->ownership, record->spec->ownership))
        string_append(&text, "; ", "its owner differs");
    if (spec->delete_with_engine && !record->spec->delete_with_engine)
        string_append(&text, "; ", "it is kept when an engine removes it");
    if (!string_equal(string_or_default(spec->from_snapshot, record->spec->from_snapshot),
                      record->spec->from_snapshot) ||
        !string_equal(string_or_default(spec->clone, record->spec->clone), record->spec->clone))
        string_append(&text, "; ", "it was not created from that source");
    return apply_result_set(ret, APPLIED_UNCHANGED, text);
}

/* Completes `spec`, a copy of the request, from the volume's `current` spec and its class. */
static int merge_spec(const struct core *core, const VolumeSpec *current, VolumeSpec *spec,
                      struct error *err)
{
    spec_inherit(spec, current);
    if (!spec->n_context)
        repeated_set(spec, context, current, context);
    /* The class may have changed, but the disk's file system and topology have not. */
    cleanup_message VolumeSpec *own = message_copy(spec);
    if (spec_inherit_class(core, spec, err) < 0)
        return -1;
    field_set(&spec->fs_type, own->fs_type);
    repeated_set(spec, required, own, required);
    field_set(&spec->plugin, current->plugin);
    field_set(&spec->driver, nullptr);
    field_set(&spec->external_id, current->external_id);
    field_set(&spec->from_snapshot, current->from_snapshot);
    field_set(&spec->snapshot_id, current->snapshot_id);
    field_set(&spec->clone, current->clone);
    field_set(&spec->clone_id, current->clone_id);
    if (string_is_empty(spec->held_elsewhere))
        field_set(&spec->held_elsewhere, current->held_elsewhere);
    repeated_set(spec, parameters, current, parameters);
    if (spec->capacity_min < current->capacity_min)
        spec->capacity_min = current->capacity_min;
    if (pairs_equal(REPEATED(spec, mutable_parameters), REPEATED(current, mutable_parameters)))
        repeated_set(spec, mutable_parameters, current, mutable_parameters);
    spec->imported = current->imported;
    spec->delete_protection |= current->delete_protection;
    return 0;
}

static char *describe_changes(const VolumeSpec *current, const VolumeSpec *spec)
{
    const ProtobufCMessageDescriptor *type = &volume_spec__descriptor;
    char *text = nullptr;
    for (const ProtobufCFieldDescriptor *field = type->fields;
         field < type->fields + type->n_fields; field++)
        if (!message_field_equal(current, spec, field))
            string_append(&text, ", ", "%s",
                          field->descriptor == &sensitive__descriptor ? "secrets or mount flags"
                                                                      : field->name);
    return text;
}

static int64_t get_expansion_bytes(const Volume *record, const VolumeSpec *spec)
{
    bool is_larger = spec->capacity_min > record->capacity_bytes &&
                     spec->capacity_min > record->expand_bytes && record->capacity_bytes;
    return is_larger && record->state == VOLUME__STATE__READY ? spec->capacity_min : 0;
}

static int check_update(const struct core *core, const struct volume *volume,
                        const VolumeSpec *spec, struct error *err)
{
    const Volume *record = volume->record;
    if (spec_check_features(core, spec, err) < 0)
        return -1;
    if (!SAME_LIST(spec, record->spec, capabilities) &&
        (volume->claims.count || volume->attachments.count))
        return error_set(err, ERROR_CONFLICT, "its capabilities cannot change while it is in use");
    /* Otherwise its task would get another member, without its data, at its next move. */
    const struct allocation *allocation =
        volume->bound_allocations.count ? volume->bound_allocations.items[0] : nullptr;
    if (allocation && !string_is_empty(record->spec->group) &&
        !string_equal(spec->group, record->spec->group))
        return error_set(err, ERROR_CONFLICT,
                         "it cannot leave the group %s while the job %s has it: keep its group, or "
                         "stop the job first",
                         record->spec->group, allocation->job->record->spec->name);
    if (spec->capacity_max && spec->capacity_max < record->capacity_bytes)
        return error_set(err, ERROR_INVALID, "it has %s, more than capacity_max, and cannot shrink",
                         size_format(record->capacity_bytes).text);
    if (get_expansion_bytes(record, spec) && volume_check_expandable(core, volume, err) < 0)
        return -1;
    if (record->state == VOLUME__STATE__READY)
        return 0;
    /* A retry of the create must be the same request, except for the secrets. */
    VolumeSpec same = *spec;
    same.sensitive = record->spec->sensitive;
    if (!message_equal(&same, record->spec))
        return error_set(err, ERROR_CONFLICT,
                         "it is %s, so only its secrets can change: see berth volume status %s",
                         ENUM_NAME(volume__state, record->state),
                         volume_format_argument(volume).text);
    return 0;
}

static void store_spec(struct core *core, struct volume *volume, const VolumeSpec *spec)
{
    Volume *record = volume->record;
    bool adopted = !string_is_empty(spec->external_id);
    if (get_expansion_bytes(record, spec))
        record->expand_bytes = spec->capacity_min;
    /* The driver owns the context of a disk that berth created. */
    repeated_each (Pair, pair, spec, context)
        if (adopted || !pairs_get(REPEATED(record, context), pair->key))
            pairs_set(record, context, pair->key, pair->value);
    if (!SAME_LIST(spec, record->spec, required))
        repeated_set(record, topology, spec, required);
    if (record->state == VOLUME__STATE__FAILED)
        record->state = adopted ? VOLUME__STATE__VALIDATING : VOLUME__STATE__CREATING;
    volume_set_group(core, volume, spec->group);
    field_set_message(&record->spec, spec);
    field_set(&record->error, nullptr);
    volume_mark_changed(core, volume);
    volume->modified_index = core->index;
    jobs_retry_placement(core);
}

static int update_volume(struct core *core, struct volume *volume, const VolumeSpec *request,
                         VolumeSpec *spec, const struct apply_options *options,
                         struct apply_result *ret, struct error *err)
{
    const Volume *record = volume->record;
    cleanup_free char *fixed = describe_immutable_differences(core, volume, spec);
    if (fixed)
        return error_set(err, ERROR_CONFLICT, "it exists, and this cannot change: %s", fixed);
    if (string_equal(spec->held_elsewhere, record->released_from))
        field_set(&spec->held_elsewhere, nullptr);
    if (merge_spec(core, record->spec, spec, err) < 0 || check_update(core, volume, spec, err) < 0)
        return -1;

    cleanup_free char *detail = describe_changes(record->spec, spec);
    if (!detail && secrets_are_present(request->sensitive) &&
        !string_is_empty(record->secrets_class))
        detail = xstrdup("its secrets are now its own");
    if (get_expansion_bytes(record, spec))
        replace_string(&detail,
                       xasprintf("expands from %s to %s", size_format(record->capacity_bytes).text,
                                 size_format(spec->capacity_min).text));
    bool retries = record->state == VOLUME__STATE__FAILED;
    apply_result_set(ret,
                     retries  ? APPLIED_CREATED
                     : detail ? APPLIED_UPDATED
                              : APPLIED_UNCHANGED,
                     detail);
    if (options->dry_run)
        return 0;
    if (detail || retries) {
        store_spec(core, volume, spec);
        secrets_record_origin(core, volume->record, request);
    }
    volume_retry_all_steps(core, volume);
    return 0;
}

int volume_apply(struct core *core, const VolumeSpec *request, const struct apply_options *options,
                 struct apply_result *ret, struct error *err)
{
    if (validate_volume(request, err) < 0)
        return -1;
    const char *namespace = string_or_default(request->namespace_, DEFAULT_NAMESPACE);
    struct volume *volume = volume_find(core, namespace, request->name);
    if (!volume || is_replaceable(volume))
        return apply_new_volume(core, request, volume, options, ret, err);
    if (volume->record->state == VOLUME__STATE__DELETING)
        return error_set(err, ERROR_CONFLICT, "it is being deleted");

    cleanup_message VolumeSpec *spec = message_copy(request);
    field_set(&spec->namespace_, namespace);
    if (spec->n_capabilities)
        spec_fill_capabilities(spec);
    if (options->keep_existing && volume->record->state != VOLUME__STATE__FAILED)
        return keep_existing_volume(core, volume, spec, ret);
    return update_volume(core, volume, request, spec, options, ret, err);
}
