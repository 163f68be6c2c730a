/* Requests that modify or remove an existing volume. */
#include "core/object/object.h"
#include "core/policy/policy.h"
#include "core/request.h"
#include "core/runtime/runtime.h"
#include "core/volume/volume.h"
#include "model/pairs.h"
#include "model/validate.h"

int volume_modify(struct core *core, struct volume *volume, size_t count, Pair *const *parameters,
                  struct error *err)
{
    Volume *record = volume->record;
    cleanup_message VolumeSpec *spec = message_copy(record->spec);
    for (size_t i = 0; i < count; i++)
        pairs_set(spec, mutable_parameters, parameters[i]->key, parameters[i]->value);
    if (volume_check_ready(volume, err) < 0 || validate_volume(spec, err) < 0 ||
        spec_check_features(core, spec, err) < 0)
        return -1;
    repeated_set(record->spec, mutable_parameters, spec, mutable_parameters);
    field_set(&record->error, nullptr);
    volume_mark_changed(core, volume);
    volume->modified_index = core->index;
    volume_retry_all_steps(core, volume);
    return 0;
}

static int check_unclaimed(const struct core *core, const struct volume *volume, struct error *err)
{
    const struct claim *first = volume->claims.count
                                    ? volume->claims.items[0]
                                    : alias_find_holding_claim(core, volume, nullptr);
    if (!first)
        return 0;
    const Claim *claim = first->record;
    return error_set(err, ERROR_CONFLICT, "the volume %s is %s by %s on %s: stop that first",
                     volume_get_name(volume), claim->granted ? "in use" : "claimed", claim->holder,
                     claim->node);
}

int volume_rename(struct core *core, struct volume *volume, const char *name, struct error *err)
{
    VolumeSpec *spec = volume->record->spec;
    if (name_check("volume", name, err) < 0 || volume_check_ready(volume, err) < 0 ||
        check_unclaimed(core, volume, err) < 0 ||
        jobs_check_volume_unreferenced(core, volume, err) < 0)
        return -1;
    if (volume_find(core, spec->namespace_, name))
        return error_set(err, ERROR_CONFLICT, "there is a volume %s already", name);
    /* A disconnected node finds its mounts by name. */
    if (volume->attachments.count)
        return error_set(err, ERROR_UNAVAILABLE,
                         "a node is still unmounting or detaching it; try again");
    emit_info_event(core, &volume->object, nullptr, "renamed to %s", name);
    object_notify_watchers(core, &volume->object);
    map_remove(&core->volume_names, name_make_key(spec->namespace_, spec->name).text);
    field_set(&spec->name, name);
    map_put(&core->volume_names, name_make_key(spec->namespace_, spec->name).text, volume);
    disk_metadata_confirm_name(volume);
    volume_mark_changed(core, volume);
    volume_retry_all_steps(core, volume);
    jobs_retry_placement(core);
    return 0;
}

void volume_set_protection(struct core *core, struct volume *volume, bool protect)
{
    volume->record->spec->delete_protection = protect;
    volume_mark_changed(core, volume);
}

void volume_set_service(struct core *core, struct volume *volume, enum volume_service service)
{
    volume->record->paused = service != VOLUME_RESUME;
    volume->record->draining = service == VOLUME_DRAIN;
    volume_mark_changed(core, volume);
    jobs_retry_for_volume(core, volume);
}

static int check_removable(const struct core *core, const struct volume *volume, struct error *err)
{
    if (volume->record->spec->delete_protection)
        return error_set(err, ERROR_CONFLICT,
                         "the volume %s is protected; first run: berth volume unprotect %s",
                         volume_get_name(volume), volume_format_argument(volume).text);
    if (check_unclaimed(core, volume, err) < 0 ||
        jobs_check_volume_unreferenced(core, volume, err) < 0)
        return -1;
    if (volume->source_reference_count)
        return error_set(err, ERROR_CONFLICT,
                         "a clone of it is being created: wait for that, or delete the clone");
    vector_each (struct snapshot, snapshot, &volume->snapshots)
        if (snapshot_needs_sources(snapshot))
            return error_set(
                err, ERROR_CONFLICT,
                "its snapshot %s is being taken: wait for that, or delete the snapshot",
                snapshot->record->name);
    vector_each (struct attachment, attachment, &volume->attachments) {
        cleanup_free char *reason = nullptr;
        if (attachment_is_possibly_mounted(attachment) &&
            !node_is_responsive(attachment->node, &reason))
            return error_set(err, ERROR_CONFLICT, "%s", reason);
    }
    return 0;
}

static int check_deletable(const struct core *core, const struct volume *volume, const char *handle,
                           struct error *err)
{
    const Volume *record = volume->record;
    const Features *features = controller_get_features(core, record->spec->plugin);
    if (core_is_recovering(core))
        return error_set(err, ERROR_CONFLICT,
                         "volume %s may have been renamed or protected before " RECOVERY_ADVICE,
                         record->spec->name);
    if (string_is_empty(record->handle))
        return 0;
    if (location_check_delete(core, volume, err) < 0)
        return -1;
    if (!string_is_empty(handle) && volume_find_by_handle(core, record->driver, handle) != volume)
        return error_set(err, ERROR_INVALID, "its disk is %s, not %s", record->handle, handle);
    if (string_is_empty(handle) && !volume_is_created_by_berth(record))
        return error_set(err, ERROR_CONFLICT,
                         "berth did not create the disk %s. To remove the volume and keep the "
                         "disk: berth volume deregister %s. To destroy it, name it with --handle",
                         record->handle, volume_format_argument(volume).text);
    if (!string_is_empty(record->spec->held_elsewhere) || volume->unexpected_node_id)
        return error_set(
            err, ERROR_CONFLICT, "it is still attached to %s",
            string_or_default(volume->unexpected_node_id, record->spec->held_elsewhere));
    if (record->state == VOLUME__STATE__VALIDATING)
        return volume_check_ready(volume, err); /* the disk's attachments are not known yet */
    cleanup_free char *reason = nullptr;
    if (volume_is_quarantined(core, volume, &reason))
        return error_set(err, ERROR_CONFLICT, "%s", reason);
    if (features && !features->create)
        return error_set(err, ERROR_INVALID, "the plugin %s cannot delete volumes: use deregister",
                         record->spec->plugin);
    return 0;
}

int volume_delete(struct core *core, struct volume *volume, const char *handle, struct error *err)
{
    if (check_removable(core, volume, err) < 0 || check_deletable(core, volume, handle, err) < 0)
        return -1;
    volume->record->state = VOLUME__STATE__DELETING;
    field_set(&volume->record->error, nullptr);
    volume_mark_changed(core, volume);
    volume_retry_all_steps(core, volume);
    return 0;
}

int volume_deregister(struct core *core, struct volume *volume, struct error *err)
{
    if (check_removable(core, volume, err) < 0)
        return -1;
    if (volume->attachments.count || volume_is_busy(volume) ||
        disk_metadata_release_name(core, volume))
        return error_set(err, ERROR_UNAVAILABLE,
                         "a call for it is in progress: see berth volume status %s",
                         volume_format_argument(volume).text);
    emit_info_event(core, &volume->object, nullptr, "deregistered; the disk %s is kept",
                    string_or_default(volume->record->handle, volume->record->create_name));
    volume_remove(core, volume);
    return 0;
}
