/* Volumes that are directories on a file server. A parameter can put two in one directory, or one
 * inside the other, and the driver would then overwrite or delete the other's files. */
#include "core/policy/policy.h"
#include "model/disk_identity.h"
#include "model/pairs.h"

void location_remove_inherited_parameters(const struct core *core, VolumeSpec *spec,
                                          const VolumeSpec *request)
{
    const char *driver = plugin_get_driver(core, spec->plugin);
    for (size_t i = spec->n_parameters; i-- > 0;) {
        Pair *parameter = spec->parameters[i];
        if (disk_identity_is_location_parameter(driver, parameter->key) &&
            !pairs_get(REPEATED(request, parameters), parameter->key))
            repeated_remove(spec, parameters, parameter);
    }
}

static char *predict_location(const struct core *core, const VolumeSpec *spec)
{
    const char *driver = plugin_get_driver(core, spec->plugin);
    return driver && string_is_empty(spec->external_id)
               ? disk_identity_predict_location(driver, spec)
               : nullptr;
}

static int check_overlap(const struct core *core, const VolumeSpec *spec, const char *location,
                         struct error *err)
{
    if (!location)
        return 0;
    const struct volume *self = volume_find(core, spec->namespace_, spec->name);
    map_each (const struct volume, other, &core->volumes) {
        if (other == self || !other->location)
            continue;
        const Volume *record = other->record;
        if (string_skip_prefix(other->location, location) ||
            (string_skip_prefix(location, other->location) &&
             !disk_identity_is_share_root(record->driver, record->handle)))
            return error_set(err, ERROR_CONFLICT,
                             "its directory %.160s overlaps that of the volume %s in namespace %s: "
                             "give it another subDir, or none",
                             location, record->spec->name, record->spec->namespace_);
    }
    return 0;
}

int location_check_create(const struct core *core, const VolumeSpec *spec, struct error *err)
{
    cleanup_free char *location = predict_location(core, spec);
    return check_overlap(core, spec, location, err);
}

int location_reserve(const struct core *core, struct volume *volume, struct error *err)
{
    if (volume->location)
        return 0;
    cleanup_free char *location = predict_location(core, volume->record->spec);
    if (check_overlap(core, volume->record->spec, location, err) < 0)
        return -1;
    volume->location = TAKE(location);
    return 0;
}

int location_check_delete(const struct core *core, const struct volume *volume, struct error *err)
{
    if (!volume->location || string_is_empty(volume->record->handle))
        return 0;
    map_each (const struct volume, other, &core->volumes)
        if (other != volume && other->location &&
            string_skip_prefix(other->location, volume->location))
            return error_set(err, ERROR_CONFLICT,
                             "its directory %.160s holds the data of the volume %s in namespace "
                             "%s; to keep that, run: berth volume deregister %s",
                             volume->location, other->record->spec->name,
                             other->record->spec->namespace_, volume_format_argument(volume).text);
    return 0;
}

struct volume *location_find_duplicate(const struct core *core, const struct volume *volume)
{
    if (!volume->location)
        return nullptr;
    map_each (struct volume, other, &core->volumes)
        if (other != volume && other->location && string_equal(other->location, volume->location) &&
            string_equal(other->record->driver, volume->record->driver))
            return other;
    return nullptr;
}
