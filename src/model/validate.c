/* Volumes and classes. Jobs are in validate_job.c. */
#include "model/validate.h"

#include "base/memory.h"
#include "base/string_util.h"
#include "base/units.h"
#include "model/constraint.h"
#include "model/disk_identity.h"
#include "model/name.h"
#include "model/pairs.h"

#include <ctype.h>
#include <strings.h>

static constexpr int VOLUME_MAX_BYTES = 64 * 1024; /* packed */
static constexpr int VOLUME_MAX_CAPABILITIES = 16;
static constexpr int HANDLE_MAX_BYTES = 4096; /* CSI specifies 128, which real drivers exceed */
static constexpr int CSI_STRING_MAX_BYTES = 128;
static constexpr int CSI_MAP_MAX_BYTES = 4096;
static constexpr int CSI_LABEL_MAX_BYTES = 63;

static int check_values(const ProtobufCMessage *message, struct error *err);

static int check_value(const ProtobufCFieldDescriptor *field, const void *values, size_t index,
                       struct error *err)
{
    if (field->type == PROTOBUF_C_TYPE_MESSAGE) {
        const ProtobufCMessage *child = ((const ProtobufCMessage *const *)values)[index];
        return child ? check_values(child, err) : 0;
    }
    if (field->type == PROTOBUF_C_TYPE_STRING &&
        !string_is_utf8(((const char *const *)values)[index]))
        return error_set_invalid("a %s is not valid UTF-8", field->name);
    if (field->type == PROTOBUF_C_TYPE_ENUM &&
        !protobuf_c_enum_descriptor_get_value(field->descriptor, ((const int *)values)[index]))
        return error_set_invalid("%d is not a known %s", ((const int *)values)[index], field->name);
    if (field->type == PROTOBUF_C_TYPE_UINT64 && strstr(field->name, "_ms") &&
        ((const uint64_t *)values)[index] > DURATION_MAX_MS)
        return error_set_invalid("%s is over the limit of 100 years", field->name);
    return 0;
}

static int check_values(const ProtobufCMessage *message, struct error *err)
{
    for (unsigned i = 0; i < message->descriptor->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &message->descriptor->fields[i];
        size_t count;
        const void *values = message_get_values(message, field, &count);
        for (size_t index = 0; index < count; index++)
            if (check_value(field, values, index, err) < 0)
                return -1;
    }
    return 0;
}

int validate_message(const void *message, size_t max_bytes, struct error *err)
{
    if (protobuf_c_message_get_packed_size(message) > max_bytes)
        return error_set_invalid("it is over the limit of %s",
                                 size_format((int64_t)max_bytes).text);
    return check_values(message, err);
}

static bool has_only_key_characters(const char *text, size_t length)
{
    for (size_t i = 0; i < length; i++)
        if (!isalnum((unsigned char)text[i]) && !strchr("-_.", text[i]))
            return false;
    return true;
}

/* CSI's syntax for a driver name, each part of a topology key, and a topology value. */
static bool is_csi_label(const char *text, size_t length)
{
    return length > 0 && length <= CSI_LABEL_MAX_BYTES && has_only_key_characters(text, length) &&
           isalnum((unsigned char)text[0]) && isalnum((unsigned char)text[length - 1]);
}

static int check_map(const char *kind, size_t count, Pair *const *pairs, struct error *err)
{
    size_t bytes = 0;
    pointers_each (Pair, pair, pairs, count) {
        if (!*pair->key)
            return error_set_invalid("%s has an empty key", kind);
        bytes += strlen(pair->key) + strlen(pair->value);
    }
    if (bytes > CSI_MAP_MAX_BYTES)
        return error_set_invalid("%s is over CSI's limit of 4KiB", kind);
    for (size_t i = 1; i < count; i++)
        if (pairs_get(i, pairs, pairs[i]->key))
            return error_set_invalid("%s has the key \"%.128s\" twice", kind, pairs[i]->key);
    return 0;
}

int validate_secrets(size_t count, Pair *const *secrets, struct error *err)
{
    /* A malformed key is not quoted, since it may be a misplaced secret value. */
    pointers_each (Pair, pair, secrets, count)
        if (!has_only_key_characters(pair->key, strlen(pair->key)))
            return error_set_invalid("the key of a secret may hold only letters, digits and - _ .");
    return check_map("secrets", count, secrets, err);
}

static int check_sensitive(const Sensitive *sensitive, struct error *err)
{
    size_t flag_bytes = 0;
    repeated_each (char, flag, sensitive, mount_flags)
        flag_bytes += strlen(flag);
    if (flag_bytes > CSI_MAP_MAX_BYTES)
        return error_set_invalid("mount_flags is over CSI's limit of 4KiB");
    if (validate_secrets(REPEATED(sensitive, secrets), err) < 0 ||
        validate_secrets(REPEATED(sensitive, secret_files), err) < 0 ||
        validate_secrets(REPEATED(sensitive, provision_secrets), err) < 0 ||
        validate_secrets(REPEATED(sensitive, attach_secrets), err) < 0 ||
        validate_secrets(REPEATED(sensitive, stage_secrets), err) < 0 ||
        validate_secrets(REPEATED(sensitive, publish_secrets), err) < 0 ||
        validate_secrets(REPEATED(sensitive, expand_secrets), err) < 0 ||
        validate_secrets(REPEATED(sensitive, node_expand_secrets), err) < 0)
        return -1;
    repeated_each (Pair, file, sensitive, secret_files) {
        if (*file->value != '/')
            return error_set_invalid("the secret file for \"%s\" needs an absolute path",
                                     file->key);
        if (pairs_get(REPEATED(sensitive, secrets), file->key))
            return error_set_invalid("\"%s\" is in both secrets and secret_files: keep one",
                                     file->key);
    }
    return 0;
}

static int check_segment(const Topology *topology, size_t index, struct error *err)
{
    const char *key = topology->segments[index]->key, *value = topology->segments[index]->value;
    const char *slash = strchr(key, '/'), *name = slash ? slash + 1 : key;
    if (!is_csi_label(name, strlen(name)) || (slash && !is_csi_label(key, (size_t)(slash - key))))
        return error_set_invalid("\"%.128s\" is not a topology key: write it like example.com/zone",
                                 key);
    /* CSI forbids an empty value, but Azure's hosts report one. */
    if (*value && !is_csi_label(value, strlen(value)))
        return error_set_invalid(
            "\"%.128s\" is not a topology value: use up to 63 letters, digits and - _ .", value);
    for (size_t i = 0; i < index; i++)
        if (strcasecmp(topology->segments[i]->key, key) == 0)
            return error_set_invalid("a topology has the key \"%s\" twice, if case is ignored",
                                     key);
    return 0;
}

static int check_topologies(size_t count, Topology *const *topologies, struct error *err)
{
    if (count > VOLUME_MAX_TOPOLOGIES)
        return error_set_invalid("it is over the limit of %d topologies", VOLUME_MAX_TOPOLOGIES);
    pointers_each (Topology, topology, topologies, count) {
        if (topology->n_segments == 0)
            return error_set_invalid("a topology needs at least one segment");
        if (check_map("a topology", REPEATED(topology, segments), err) < 0)
            return -1;
        for (size_t i = 0; i < topology->n_segments; i++)
            if (check_segment(topology, i, err) < 0)
                return -1;
    }
    return 0;
}

static bool can_topologies_overlap(const Topology *a, const Topology *b)
{
    repeated_each (Pair, segment, a, segments) {
        const char *value = pairs_get(REPEATED(b, segments), segment->key);
        if (value && !string_equal(value, segment->value))
            return false;
    }
    return true;
}

static int check_placement(const VolumeSpec *spec, struct error *err)
{
    if (check_topologies(REPEATED(spec, required), err) < 0 ||
        check_topologies(REPEATED(spec, preferred), err) < 0)
        return -1;
    repeated_each (Topology, preferred, spec, preferred) {
        bool allowed = spec->n_required == 0;
        repeated_each (Topology, required, spec, required)
            allowed = allowed || can_topologies_overlap(preferred, required);
        if (!allowed)
            return error_set_invalid("a preferred topology lies outside all the required ones");
    }
    repeated_each (Constraint, constraint, spec, constraints) {
        if (string_equal(constraint->operator_, DISTINCT_HOSTS))
            return error_set_invalid("distinct_hosts is for jobs, not for volumes");
        if (constraint_check(constraint, err) < 0)
            return -1;
    }
    return 0;
}

static int check_capacity(const VolumeSpec *spec, struct error *err)
{
    if (spec->capacity_min < 0 || spec->capacity_max < 0)
        return error_set_invalid("a capacity cannot be negative");
    if (spec->capacity_max && spec->capacity_min > spec->capacity_max)
        return error_set_invalid("capacity_min (%s) is above capacity_max (%s)",
                                 size_format(spec->capacity_min).text,
                                 size_format(spec->capacity_max).text);
    const AutoGrow *grow = spec->auto_grow;
    if (!grow)
        return 0;
    if (grow->at_percent < 1 || grow->at_percent > 99)
        return error_set_invalid("auto_grow needs an at_percent from 1 to 99");
    if (grow->by_percent < 1 || grow->by_percent > 1000)
        return error_set_invalid("auto_grow needs a by_percent from 1 to 1000");
    if (grow->max_bytes <= 0 || grow->max_bytes < spec->capacity_min)
        return error_set_invalid("auto_grow needs a max size, no smaller than capacity_min");
    if (spec->capacity_max && grow->max_bytes > spec->capacity_max)
        return error_set_invalid("auto_grow's max (%s) is above capacity_max (%s)",
                                 size_format(grow->max_bytes).text,
                                 size_format(spec->capacity_max).text);
    return 0;
}

static int check_access(const VolumeSpec *spec, struct error *err)
{
    if (spec->n_capabilities > VOLUME_MAX_CAPABILITIES)
        return error_set_invalid("it is over the limit of %d capabilities",
                                 VOLUME_MAX_CAPABILITIES);
    size_t length = strlen(spec->fs_type);
    if (length > CSI_STRING_MAX_BYTES || !has_only_key_characters(spec->fs_type, length) ||
        *spec->fs_type == '-')
        return error_set_invalid("\"%.64s\" is not the name of a file system, such as xfs",
                                 spec->fs_type);
    const Ownership *owner = spec->ownership;
    if (owner && (owner->uid < -1 || owner->uid >= UINT32_MAX || owner->gid < -1 ||
                  owner->gid >= UINT32_MAX))
        return error_set_invalid("the owner's uid and gid must be from 0 to %u", UINT32_MAX - 1);
    if (owner && owner->mode > 07777)
        return error_set_invalid("the owner's mode must be at most 7777 in octal");
    return 0;
}

static int check_source(const VolumeSpec *spec, struct error *err)
{
    const char *const sources[][2] = {
        { "external_id", spec->external_id }, { "from_snapshot", spec->from_snapshot },
        { "snapshot_id", spec->snapshot_id }, { "clone", spec->clone },
        { "clone_id", spec->clone_id },
    };
    const char *chosen = nullptr;
    for (size_t i = 0; i < ARRAY_SIZE(sources); i++) {
        if (strlen(sources[i][1]) > HANDLE_MAX_BYTES)
            return error_set_invalid("%s is over the limit of %d bytes", sources[i][0],
                                     HANDLE_MAX_BYTES);
        if (chosen && *sources[i][1])
            return error_set_invalid("it has both %s and %s: keep one", chosen, sources[i][0]);
        chosen = *sources[i][1] ? sources[i][0] : chosen;
    }
    if ((spec->imported || *spec->held_elsewhere) && !*spec->external_id)
        return error_set_invalid("an imported volume needs an external_id");
    return 0;
}

static int check_optional_name(const char *kind, const char *name, struct error *err)
{
    return *name ? name_check(kind, name, err) : 0;
}

static int check_references(const VolumeSpec *spec, struct error *err)
{
    if (*spec->driver && !is_csi_label(spec->driver, strlen(spec->driver)) &&
        disk_identity_get_driver(spec->driver) == spec->driver)
        return error_set_invalid("\"%.64s\" is not the name of a CSI driver", spec->driver);
    const char *member = strchr(spec->from_snapshot, '/');
    cleanup_free char *snapshot = xstrndup(spec->from_snapshot, strcspn(spec->from_snapshot, "/"));
    if ((*spec->from_snapshot && name_check("snapshot", snapshot, err) < 0) ||
        (member && name_check("volume", member + 1, err) < 0))
        return -1;
    if (check_optional_name("plugin", spec->plugin, err) < 0 ||
        check_optional_name("class", spec->class_, err) < 0 ||
        check_optional_name("volume", spec->clone, err) < 0)
        return -1;
    return check_optional_name("group", spec->group, err);
}

int validate_volume_fields(const VolumeSpec *spec, struct error *err)
{
    if (validate_message(spec, VOLUME_MAX_BYTES, err) < 0 || check_references(spec, err) < 0 ||
        check_source(spec, err) < 0 || check_capacity(spec, err) < 0 ||
        check_access(spec, err) < 0 || check_placement(spec, err) < 0 ||
        check_map("parameters", REPEATED(spec, parameters), err) < 0 ||
        check_map("mutable_parameters", REPEATED(spec, mutable_parameters), err) < 0 ||
        check_map("context", REPEATED(spec, context), err) < 0)
        return -1;
    if (spec->snapshots && (spec->snapshots->every_ms == 0 || spec->snapshots->keep == 0))
        return error_set_invalid("snapshots needs both every and keep, above 0");
    return spec->sensitive ? check_sensitive(spec->sensitive, err) : 0;
}

static int check_named_spec(const char *kind, const VolumeSpec *spec, struct error *err)
{
    if (name_check(kind, spec->name, err) < 0)
        return -1;
    if (check_optional_name("namespace", spec->namespace_, err) < 0 ||
        validate_volume_fields(spec, err) < 0)
        return error_wrap(err, "%s %s", kind, spec->name);
    return 0;
}

int validate_volume(const VolumeSpec *spec, struct error *err)
{
    if (check_named_spec("volume", spec, err) < 0)
        return -1;
    if (string_equal(spec->clone, spec->name))
        return error_set_invalid("volume %s cannot be a clone of itself", spec->name);
    return 0;
}

int validate_class(const VolumeSpec *spec, struct error *err)
{
    if (check_named_spec("class", spec, err) < 0)
        return -1;
    if (*spec->external_id || *spec->from_snapshot || *spec->snapshot_id || *spec->clone ||
        *spec->clone_id || *spec->class_)
        return error_set_invalid(
            "class %s cannot name a disk, a snapshot, a clone or another class: set "
            "that on each volume",
            spec->name);
    return 0;
}
