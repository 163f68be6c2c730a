#include "agent/runner/docker_plugin/options.h"

#include "base/memory.h"
#include "base/string_util.h"
#include "base/suggestion.h"
#include "base/units.h"
#include "model/owner.h"
#include "model/pairs.h"
#include "model/validate.h"

#define PARAMETER_PREFIX "parameters."
/* Docker records options only for volumes that it created. On a second host, Compose 1 treats the
 * missing options as a configuration change and fails, unless they start with com.docker. */
#define COMPOSE_PREFIX "com.docker.berth."

static int set_size(VolumeSpec *spec, const char *value, struct error *err)
{
    return size_parse(value, &spec->capacity_min, err);
}

static int set_owner(VolumeSpec *spec, const char *value, struct error *err)
{
    spec->ownership = MESSAGE_NEW(ownership);
    return owner_parse(value, spec->ownership)
               ? 0
               : error_set_invalid("expected a numeric UID or UID:GID");
}

static int set_access_mode(VolumeSpec *spec, const char *value, struct error *err)
{
    int mode = enum_parse(&access_mode__descriptor, value);
    if (mode <= 0)
        return error_set(err, ERROR_INVALID, "expected a mode such as single-node-writer");
    Capability *capability = repeated_add(spec, capabilities, MESSAGE_NEW(capability));
    capability->access_mode = mode;
    capability->attachment_mode = ATTACHMENT_MODE__FILE_SYSTEM;
    return 0;
}

static int set_delete_with_engine(VolumeSpec *spec, const char *value, struct error *err)
{
    spec->delete_with_engine = string_equal(value, "true");
    if (!spec->delete_with_engine && !string_equal(value, "false"))
        return error_set(err, ERROR_INVALID, "expected true or false");
    return 0;
}

static const struct docker_option {
    const char *name;
    size_t string_offset; /* of the field that stores the value verbatim, if `set` is nullptr */
    int (*set)(VolumeSpec *spec, const char *value, struct error *err);
} known_options[] = {
    { "size", .set = set_size },
    { "class", .string_offset = offsetof(VolumeSpec, class_) },
    { "plugin", .string_offset = offsetof(VolumeSpec, plugin) },
    { "fs_type", .string_offset = offsetof(VolumeSpec, fs_type) },
    { "owner", .set = set_owner },
    { "snapshot", .string_offset = offsetof(VolumeSpec, from_snapshot) },
    { "access_mode", .set = set_access_mode },
    { "namespace", .string_offset = offsetof(VolumeSpec, namespace_) },
    { "volume", .string_offset = offsetof(VolumeSpec, name) },
    { "delete_with_engine", .set = set_delete_with_engine },
};

static char **get_string_field(const VolumeSpec *spec, const struct docker_option *option)
{
    return (char **)((char *)spec + option->string_offset);
}

static int reject_unknown_option(const char *key, struct error *err)
{
    struct suggestion suggestion = { .word = key };
    cleanup_free char *names = nullptr;
    for (size_t i = 0; i < ARRAY_SIZE(known_options); i++) {
        suggestion_add_candidate(&suggestion, known_options[i].name);
        string_append(&names, ", ", "%s", known_options[i].name);
    }
    if (suggestion.best)
        return error_set(err, ERROR_INVALID, "unknown option \"%.128s\"; did you mean \"%s\"?", key,
                         suggestion.best);
    return error_set(err, ERROR_INVALID,
                     "unknown option \"%.128s\"; use %s, or " PARAMETER_PREFIX "KEY for the driver",
                     key, names);
}

static int apply_option(VolumeSpec *spec, const char *key, const char *value, struct error *err)
{
    const char *parameter = string_skip_prefix(key, PARAMETER_PREFIX);
    if (parameter) {
        pairs_set(spec, parameters, parameter, value);
        return 0;
    }
    for (const struct docker_option *option = known_options;
         option < known_options + ARRAY_SIZE(known_options); option++) {
        if (!string_equal(option->name, key))
            continue;
        if (option->set)
            return option->set(spec, value, err) < 0 ? error_wrap(err, "option %s", key) : 0;
        if (!*value)
            return error_set(err, ERROR_INVALID, "option %s needs a value", key);
        field_set(get_string_field(spec, option), value);
        return 0;
    }
    return reject_unknown_option(key, err);
}

int options_apply(json_t *options, VolumeSpec *spec, struct error *err)
{
    const char *key;
    json_t *value;
    json_object_foreach (options, key, value) {
        if (!json_is_string(value))
            return error_set(err, ERROR_INVALID, "option %.128s is not a string", key);
        if (apply_option(spec, string_skip_prefix(key, COMPOSE_PREFIX) ?: key,
                         json_string_value(value), err) < 0)
            return -1;
    }
    return validate_volume(spec, err);
}

static void compare_option(char **differences, const char *name, const char *requested,
                           const char *actual)
{
    if (*requested && !string_equal(requested, string_or_default(actual, "")))
        string_append(differences, ", ", "%s is %s and not %s", name,
                      string_or_default(actual, "unset"), requested);
}

static bool has_access_mode(const VolumeSpec *spec, AccessMode mode)
{
    repeated_each (Capability, capability, spec, capabilities)
        if (capability->access_mode == mode)
            return true;
    return false;
}

static bool has_owner(const Ownership *actual, const Ownership *requested)
{
    return actual && actual->uid == requested->uid &&
           (requested->gid < 0 || actual->gid == requested->gid);
}

int options_compare(const VolumeSpec *requested, const VolumeStatus *volume, struct error *err)
{
    const VolumeSpec *actual = volume->spec;
    cleanup_free char *differences = nullptr;
    /* The size is a minimum, since the volume may have been expanded. */
    if (requested->capacity_min > volume->capacity_bytes &&
        requested->capacity_min > actual->capacity_min)
        compare_option(&differences, "size", size_format(requested->capacity_min).text,
                       size_format(volume->capacity_bytes).text);
    for (const struct docker_option *option = known_options;
         option < known_options + ARRAY_SIZE(known_options); option++)
        if (!option->set)
            compare_option(&differences, option->name, *get_string_field(requested, option),
                           *get_string_field(actual, option));
    repeated_each (Pair, pair, requested, parameters) {
        cleanup_free char *name = xasprintf(PARAMETER_PREFIX "%s", pair->key);
        compare_option(&differences, name, pair->value,
                       pairs_get(REPEATED(actual, parameters), pair->key));
    }
    if (requested->n_capabilities &&
        !has_access_mode(actual, requested->capabilities[0]->access_mode))
        string_append(&differences, ", ", "access_mode differs");
    if (requested->ownership && !has_owner(actual->ownership, requested->ownership))
        string_append(&differences, ", ", "owner differs");
    if (requested->delete_with_engine && !actual->delete_with_engine)
        compare_option(&differences, "delete_with_engine", "true", "false");
    if (!differences)
        return 0;
    return error_set(
        err, ERROR_CONFLICT,
        "volume %s already exists, and its %s; omit those options to use it unchanged, "
        "or change it with `berth apply`",
        volume->name, differences);
}
