#include "spec/volume.h"

#include "base/memory.h"
#include "base/string_util.h"
#include "model/constraint.h"

/* A field such as regexp = "..." is the operator and the value in one. */
static int decode_shorthand(struct spec_reader *reader, const struct spec_field *field,
                            struct document_value *value, void *target, struct error *err)
{
    Constraint *constraint = target;
    if (*constraint->operator_ || value_get_member(value->parent, "operator") ||
        value_get_member(value->parent, "value"))
        return reader_fail(reader, value, err, "it stands for both operator and value");
    field_set(&constraint->operator_, field->name);
    return decode_string(reader, field, value, &constraint->value, err);
}

static const struct spec_field constraint_fields[] = {
    { "attribute", decode_string, AT(Constraint, attribute) },
    { "operator", decode_string, AT(Constraint, operator_) },
    { "value", decode_string, AT(Constraint, value) },
    { DISTINCT_HOSTS, .decode = decode_shorthand },
    { "regexp", .decode = decode_shorthand },
    { "set_contains", .decode = decode_shorthand },
    { "set_contains_any", .decode = decode_shorthand },
    { "version", .decode = decode_shorthand },
    { "semver", .decode = decode_shorthand },
    {},
};

static const struct unsupported_field constraint_unsupported[] = {
    { UNSUPPORTED_REJECT, NAMES("distinct_property"), .reason = "use distinct_hosts" },
    {},
};

const struct spec_block constraint_block = { .type = &constraint__descriptor,
                                             .fields = constraint_fields,
                                             .unsupported = constraint_unsupported };

int decode_constraints(struct spec_reader *reader, const struct spec_field *,
                       struct document_value *value, void *target, struct error *err)
{
    size_t *count = target;
    cleanup_vector struct vector bodies = {};
    if (block_collect_bodies(reader, value, false, &bodies, err) < 0)
        return -1;
    vector_each (struct document_value, body, &bodies) {
        cleanup_message Constraint *constraint = block_create(&constraint_block);
        if (block_decode(reader, &constraint_block, body, constraint, err) < 0)
            return -1;
        if (string_equal(constraint->operator_, DISTINCT_HOSTS) &&
            string_equal(constraint->value, "false"))
            continue;
        field_set(&constraint->operator_, string_or_default(constraint->operator_, "="));
        if (constraint_check(constraint, err) < 0)
            return reader_wrap(reader, body, err);
        repeated_append(count, count + 1, TAKE(constraint));
    }
    return 0;
}

int decode_volume_type(struct spec_reader *reader, const struct spec_field *,
                       struct document_value *value, void *, struct error *err)
{
    if (string_equal(string_or_default(value->text, ""), "csi"))
        return 0;
    return reader_fail(reader, value, err,
                       "berth takes only \"csi\"; for a host's own disk, use the plugin \"local\"");
}

static int decode_owner_id(struct spec_reader *reader, const struct spec_field *field,
                           struct document_value *value, void *target, struct error *err)
{
    uint32_t id = 0;
    bool unset = string_equal(string_or_default(value->text, ""), "-1");
    if (!unset && decode_number(reader, field, value, &id, err) < 0)
        return -1;
    *(int64_t *)target = unset ? -1 : (int64_t)id;
    return 0;
}

/* Octal with or without a leading 0, as chmod reads it. */
static int decode_octal_mode(struct spec_reader *reader, const struct spec_field *,
                             struct document_value *value, void *target, struct error *err)
{
    const char *text = string_or_default(value->text, "");
    size_t digits = strspn(text, "01234567");
    if (digits < 3 || digits > 5 || text[digits])
        return reader_fail(reader, value, err, "expected an octal mode, such as \"0750\"");
    *(uint32_t *)target = (uint32_t)strtoul(text, nullptr, 8);
    return 0;
}

static const struct spec_field capability_fields[] = {
    { ACCESS_MODE_FIELD },
    { ATTACHMENT_MODE_FIELD },
    {},
};

static const struct spec_block capability_block = { .type = &capability__descriptor,
                                                    .fields = capability_fields };

static const struct spec_field mount_options_fields[] = {
    { "fs_type", decode_string, AT(VolumeSpec, fs_type) },
    { "mount_flags", decode_strings, SENSITIVE(n_mount_flags) },
    {},
};

static const struct spec_block mount_options_block = { .fields = mount_options_fields };

static const struct spec_field topology_fields[] = {
    { "segments", decode_pairs, AT(Topology, n_segments) },
    {},
};

static const struct spec_block topology_block = { .type = &topology__descriptor,
                                                  .fields = topology_fields };

/* Shared by `required` and `preferred`. Offsets are relative to that field's count. */
static const struct spec_field topologies_fields[] = {
    { "topology", decode_blocks, .block = &topology_block, .is_repeatable = true },
    {},
};

static const struct spec_block topologies_block = { .fields = topologies_fields };

static const struct spec_field topology_request_fields[] = {
    { "required", decode_block, AT(VolumeSpec, n_required), .block = &topologies_block,
      .is_repeatable = true },
    { "preferred", decode_block, AT(VolumeSpec, n_preferred), .block = &topologies_block,
      .is_repeatable = true },
    {},
};

static const struct spec_block topology_request_block = { .fields = topology_request_fields };

static const struct spec_field ownership_fields[] = {
    { "uid", decode_owner_id, AT(Ownership, uid), .default_value = "-1" },
    { "gid", decode_owner_id, AT(Ownership, gid), .default_value = "-1" },
    { "mode", decode_octal_mode, AT(Ownership, mode) },
    {},
};

static const struct spec_block ownership_block = { .type = &ownership__descriptor,
                                                   .fields = ownership_fields };

static const struct spec_field auto_grow_fields[] = {
    { "at_percent", decode_number, AT(AutoGrow, at_percent), .default_value = "80" },
    { "by_percent", decode_number, AT(AutoGrow, by_percent), .default_value = "50" },
    { "max", decode_size, AT(AutoGrow, max_bytes) },
    {},
};

static const struct spec_block auto_grow_block = { .type = &auto_grow__descriptor,
                                                   .fields = auto_grow_fields };

static const struct spec_field snapshots_fields[] = {
    { "every", decode_duration, AT(SnapshotSchedule, every_ms) },
    { "keep", decode_number, AT(SnapshotSchedule, keep) },
    {},
};

static const struct spec_block snapshots_block = { .type = &snapshot_schedule__descriptor,
                                                   .fields = snapshots_fields };

static const struct spec_field volume_fields[] = {
    { "id", decode_string, AT(VolumeSpec, name) },
    { .name = "name" },
    { "namespace", decode_string, AT(VolumeSpec, namespace_) },
    { "type", .decode = decode_volume_type },
    { "plugin_id", decode_string, AT(VolumeSpec, plugin) },
    { "external_id", decode_string, AT(VolumeSpec, external_id) },
    { "snapshot_id", decode_string, AT(VolumeSpec, snapshot_id) },
    { "clone_id", decode_string, AT(VolumeSpec, clone_id) },
    { "capacity_min", decode_size, AT(VolumeSpec, capacity_min) },
    { "capacity_max", decode_size, AT(VolumeSpec, capacity_max) },
    { "capability", decode_blocks, AT(VolumeSpec, n_capabilities), .block = &capability_block,
      .is_repeatable = true },
    { .name = "access_mode" },
    { .name = "attachment_mode" },
    { "mount_options", decode_block, .block = &mount_options_block },
    { "topology_request", decode_block, .block = &topology_request_block },
    { "secrets", decode_pairs, SENSITIVE(n_secrets) },
    { "parameters", decode_pairs, AT(VolumeSpec, n_parameters) },
    { "context", decode_pairs, AT(VolumeSpec, n_context) },

    { "class", decode_string, AT(VolumeSpec, class_) },
    { "driver", decode_string, AT(VolumeSpec, driver) },
    { "from_snapshot", decode_string, AT(VolumeSpec, from_snapshot) },
    { "clone", decode_string, AT(VolumeSpec, clone) },
    { "group", decode_string, AT(VolumeSpec, group) },
    { "mutable_parameters", decode_pairs, AT(VolumeSpec, n_mutable_parameters) },
    { "secret_files", decode_pairs, SENSITIVE(n_secret_files) },
    { "constraint", decode_constraints, AT(VolumeSpec, n_constraints), .is_repeatable = true },
    { "ownership", decode_block, AT(VolumeSpec, ownership), .block = &ownership_block },
    { "auto_grow", decode_block, AT(VolumeSpec, auto_grow), .block = &auto_grow_block },
    { "snapshots", decode_block, AT(VolumeSpec, snapshots), .block = &snapshots_block },
    { "delete_protection", decode_boolean, AT(VolumeSpec, delete_protection) },
    { "delete_with_engine", decode_boolean, AT(VolumeSpec, delete_with_engine) },
    {},
};

static const struct unsupported_field volume_unsupported[] = {
    { UNSUPPORTED_REJECT, NAMES("variable", "variables", "locals"), .reason = NO_VARIABLES },
    { UNSUPPORTED_REJECT, NAMES("node_id", "node_pool"), .reason = "use a constraint block" },
    {},
};

const struct spec_block volume_block = { .fields = volume_fields,
                                         .unsupported = volume_unsupported };

/* Before Nomad 1.1, a volume's only capability was written as top-level fields. */
static int decode_legacy_capability(struct spec_reader *reader, const struct document_value *object,
                                    VolumeSpec *spec, struct error *err)
{
    cleanup_message Capability *legacy = block_create(&capability_block);
    for (const struct spec_field *field = capability_block.fields; field->name; field++)
        if (field_decode(reader, field, value_get_member(object, field->name), legacy, err) < 0)
            return -1;
    bool is_new = legacy->access_mode || legacy->attachment_mode;
    repeated_each (Capability, capability, spec, capabilities)
        is_new = is_new && !message_equal(capability, legacy);
    if (is_new)
        repeated_add(spec, capabilities, TAKE(legacy));
    return 0;
}

int volume_decode(struct spec_reader *reader, struct document_value *object, VolumeSpec *spec,
                  struct error *err)
{
    if (block_decode(reader, &volume_block, object, spec, err) < 0)
        return -1;
    const struct document_value *name = value_get_member(object, "name");
    if (name && !reader_get_scalar(reader, name, err))
        return -1;
    if (name && !*spec->name)
        field_set(&spec->name, name->text);
    if (name && !string_equal(name->text, spec->name))
        reader_warn(reader, name, "ignored: berth knows this volume by its id, \"%.128s\"",
                    spec->name);
    return decode_legacy_capability(reader, object, spec, err);
}
