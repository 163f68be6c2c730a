/* Imports the output of `nomad volume status -json ID`. */
#include "spec/import/import.h"

#include "base/string_util.h"
#include "model/disk_identity.h"
#include "model/validate.h"
#include "spec/volume.h"

#define REDACTED "[REDACTED]"

static const struct spec_field volume_fields[] = {
    { "ID", decode_string, AT(VolumeSpec, name) },
    { "Namespace", decode_string, AT(VolumeSpec, namespace_) },
    { "ExternalID", decode_string, AT(VolumeSpec, external_id) },
    { "Provider", decode_string, AT(VolumeSpec, driver) },
    { "Capacity", decode_size, AT(VolumeSpec, capacity_min) },
    { "RequestedCapacityMax", decode_size, AT(VolumeSpec, capacity_max) },
    { "MountOptions.FSType", decode_string, AT(VolumeSpec, fs_type) },
    { "MountOptions.MountFlags", decode_strings, SENSITIVE(n_mount_flags) },
    { "Secrets", decode_pairs, SENSITIVE(n_secrets) },
    { "Parameters", decode_pairs, AT(VolumeSpec, n_parameters) },
    { "Context", decode_pairs, AT(VolumeSpec, n_context) },
    {},
};

static const struct spec_field capability_fields[] = {
    { "AccessMode", decode_enum, AT(Capability, access_mode), .names = &access_mode__descriptor },
    { "AttachmentMode", decode_enum, AT(Capability, attachment_mode),
      .names = &attachment_mode__descriptor },
    {},
};

/* Decodes only `fields`. Unlike in a volume file, unknown fields are ignored. */
static int decode_listed_fields(const struct spec_field *fields,
                                const struct document_value *object, void *message,
                                struct error *err)
{
    for (; fields->name; fields++)
        if (field_decode(&(struct spec_reader){}, fields, value_get_path(object, fields->name),
                         message, err) < 0)
            return -1;
    return 0;
}

static int add_capability(const struct document_value *object, VolumeSpec *spec, struct error *err)
{
    return decode_listed_fields(capability_fields, object,
                                repeated_add(spec, capabilities, MESSAGE_NEW(capability)), err);
}

static int add_capabilities_and_topologies(const struct document_value *object, VolumeSpec *spec,
                                           struct error *err)
{
    value_each (capability, value_get_member(object, "RequestedCapabilities"))
        if (add_capability(capability, spec, err) < 0)
            return -1;
    if (spec->n_capabilities == 0 && *value_get_string(object, "AccessMode") &&
        add_capability(object, spec, err) < 0)
        return -1;
    value_each (topology, value_get_member(object, "Topologies")) {
        struct document_value *segments = value_get_member(topology, "Segments");
        if (value_get_first_child(segments) &&
            import_decode_field(decode_pairs, segments,
                                &repeated_add(spec, required, MESSAGE_NEW(topology))->n_segments,
                                err) < 0)
            return -1;
    }
    return 0;
}

static const char *get_holder_node(const struct document_value *object)
{
    const char *node = "";
    value_each (allocation, value_get_member(object, "Allocations"))
        if (!*node || string_equal(value_get_string(allocation, "ClientStatus"), "running"))
            node = value_get_string(allocation, "NodeName");
    bool is_claimed = value_get_first_child(value_get_member(object, "WriteAllocs")) ||
                      value_get_first_child(value_get_member(object, "ReadAllocs")) || *node;
    return is_claimed ? string_or_default(node, "a Nomad client") : "";
}

static bool is_redacted(const Sensitive *sensitive)
{
    bool redacted = false;
    repeated_each (char, flag, sensitive, mount_flags)
        redacted |= string_equal(flag, REDACTED);
    repeated_each (Pair, secret, sensitive, secrets)
        redacted |= string_equal(secret->value, REDACTED);
    return redacted;
}

static bool has_member(const struct document_value *object, const char *key)
{
    value_each (member, object)
        if (string_equal(string_or_default(member->key, ""), key))
            return true;
    return false;
}

int import_translate_nomad_volume(struct spec_reader *reader, const struct document_value *object,
                                  struct imported_object *target, struct error *err)
{
    VolumeSpec *spec = target->spec;
    if (!has_member(object, "Context"))
        return error_set_invalid("a listing lacks its context and claims: export it with "
                                 "nomad volume status -json ID");
    if (decode_listed_fields(volume_fields, object, spec, err) < 0 ||
        add_capabilities_and_topologies(object, spec, err) < 0)
        return -1;
    if (spec->sensitive && is_redacted(spec->sensitive))
        return error_set_invalid("Nomad hides its mount flags or secrets: replace " REDACTED
                                 " in the export with the values from its volume file");
    if (!spec->sensitive || spec->sensitive->n_secrets == 0)
        reader_warn(reader, object,
                    "Nomad exports no secrets: if %.128s has any, put them in Secrets", spec->name);
    if (!*spec->driver)
        field_set(&spec->plugin, value_get_string(object, "PluginID"));
    /* A driver may round the size up beyond the requested maximum. */
    if (spec->capacity_max < spec->capacity_min)
        spec->capacity_max = 0;
    field_take(&spec->external_id, disk_identity_normalize_handle(spec->driver, spec->external_id));
    field_set(&spec->held_elsewhere, get_holder_node(object));
    spec->imported = true;
    return 0;
}
