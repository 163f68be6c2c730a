/* A Kubernetes PersistentVolume. */
#include "spec/import/in_tree.h"

#include "base/string_util.h"
#include "base/units.h"
#include "model/disk_identity.h"
#include "model/validate.h"

#include <ctype.h>

static int translate_csi(const struct document_value *object, const struct document_value *source,
                         struct imported_object *target, struct error *err)
{
    VolumeSpec *spec = target->spec;
    if (!*value_get_string(source, "driver"))
        return error_set_invalid("it names no driver");
    field_set(&spec->driver, disk_identity_get_driver(value_get_string(source, "driver")));
    field_take(&spec->external_id, disk_identity_normalize_handle(
                                       spec->driver, value_get_string(source, "volumeHandle")));
    for (int use = SECRET_ATTACH; use < SECRET_USE_COUNT; use++) {
        const struct document_value *reference =
            value_get_member(source, secret_kinds[use].reference);
        import_set_secret_reference(target, use, value_get_string(reference, "namespace"),
                                    value_get_string(reference, "name"));
    }
    const struct document_value *annotations = value_get_path(object, "metadata.annotations");
    import_set_secret_reference(
        target, SECRET_PROVISION,
        metadata_get_string(annotations,
                            "volume.kubernetes.io/provisioner-deletion-secret-namespace"),
        metadata_get_string(annotations, "volume.kubernetes.io/provisioner-deletion-secret-name"));
    return import_decode_field(decode_pairs, value_get_member(source, "volumeAttributes"),
                               &spec->n_context, err);
}

/* In addition to Nomad's syntax, Kubernetes accepts 5e9, and prints 1.2Gi as 1288490188800m. */
static int parse_quantity(const char *text, int64_t *ret_bytes, struct error *err)
{
    char *end;
    long double amount = strtold(text, &end);
    bool thousandths = string_equal(end, "m");
    if (!isdigit((unsigned char)*text) || (*end && !thousandths) || amount >= 0x1p62L)
        return size_parse(text, ret_bytes, err);
    *ret_bytes = (int64_t)(thousandths ? amount / 1000 : amount);
    return 0;
}

enum kubernetes_access_mode {
    READ_WRITE_ONCE = 1,
    READ_ONLY_MANY = 2,
    READ_WRITE_MANY = 4,
    READ_WRITE_ONCE_POD = 8
};

static int parse_access_modes(const struct document_value *list, unsigned *ret, struct error *err)
{
    static const char *const names[] = { "ReadWriteOnce", "ReadOnlyMany", "ReadWriteMany",
                                         "ReadWriteOncePod" };
    unsigned modes = 0;
    value_each (mode, list) {
        size_t i = 0;
        while (i < ARRAY_SIZE(names) && !string_equal(names[i], string_or_default(mode->text, "")))
            i++;
        if (i == ARRAY_SIZE(names))
            return error_set_invalid("\"%.64s\" is not an access mode",
                                     string_or_default(mode->text, ""));
        modes |= 1U << i;
    }
    *ret = modes;
    return modes ? 0 : error_set_invalid("it has no access mode");
}

/* Returns NO_MODE for a combination that Kubernetes cannot attach either. */
static AccessMode choose_access_mode(const char *source, unsigned modes, bool read_only)
{
    if (string_equal(source, "rbd"))
        modes = read_only ? READ_ONLY_MANY : READ_WRITE_ONCE;
    /* The in-tree plugin accepted these modes, although a disk has only one writer. */
    if (string_equal(source, "gcePersistentDisk") && modes & (READ_WRITE_ONCE | READ_WRITE_MANY))
        modes = READ_WRITE_ONCE;
    if (modes == READ_WRITE_ONCE || modes == READ_WRITE_ONCE_POD)
        return read_only                  ? ACCESS_MODE__SINGLE_NODE_READER_ONLY
               : modes == READ_WRITE_ONCE ? ACCESS_MODE__SINGLE_NODE_WRITER
                                          : ACCESS_MODE__SINGLE_NODE_SINGLE_WRITER;
    if (modes != READ_ONLY_MANY && (!(modes & READ_WRITE_MANY) || modes & READ_WRITE_ONCE_POD))
        return ACCESS_MODE__NO_MODE;
    return read_only || modes == READ_ONLY_MANY ? ACCESS_MODE__MULTI_NODE_READER_ONLY
                                                : ACCESS_MODE__MULTI_NODE_MULTI_WRITER;
}

static int translate_access(const struct document_value *object,
                            const struct document_value *source, VolumeSpec *spec,
                            struct error *err)
{
    unsigned modes;
    protobuf_c_boolean read_only = false;
    if (parse_access_modes(value_get_path(object, "spec.accessModes"), &modes, err) < 0 ||
        import_decode_field(decode_boolean, value_get_member(source, "readOnly"), &read_only, err) <
            0)
        return -1;
    Capability *capability = repeated_add(spec, capabilities, MESSAGE_NEW(capability));
    capability->access_mode = choose_access_mode(source->key, modes, read_only);
    if (!capability->access_mode)
        return error_set_invalid("its access modes contradict each other: keep one");
    const char *mode = string_or_default(value_get_string(object, "spec.volumeMode"), "Filesystem");
    bool block = string_equal(mode, "Block");
    if (!block && !string_equal(mode, "Filesystem"))
        return error_set_invalid("its volumeMode is neither Filesystem nor Block");
    capability->attachment_mode =
        block ? ATTACHMENT_MODE__BLOCK_DEVICE : ATTACHMENT_MODE__FILE_SYSTEM;
    if (block)
        return 0;
    field_set(&spec->fs_type, value_get_string(source, "fsType"));
    return import_decode_mount_flags(value_get_path(object, "spec.mountOptions"), spec, err);
}

static int translate_placement(const struct document_value *object,
                               const struct in_tree_plugin *in_tree, VolumeSpec *spec,
                               struct error *err)
{
    const struct document_value *affinity = value_get_path(object, "spec.nodeAffinity");
    if (value_get_first_child(affinity) &&
        topology_add_terms(spec, in_tree, value_get_path(affinity, "required.nodeSelectorTerms"),
                           err) < 0)
        return -1;
    return in_tree
               ? topology_add_labels(spec, in_tree, value_get_path(object, "metadata.labels"), err)
               : 0;
}

static void set_names(const struct document_value *object, struct imported_object *target)
{
    const char *phase = value_get_string(object, "status.phase");
    const char *claim = value_get_string(object, "spec.claimRef.name");
    target->pv_name = xstrdup(value_get_string(object, "metadata.name"));
    target->is_released = string_equal(phase, "Released") || string_equal(phase, "Failed");
    target->is_claimed = *claim && !target->is_released;
    field_set(&target->spec->name, target->is_claimed ? claim : target->pv_name);
    field_set(&target->spec->namespace_, value_get_string(object, "spec.claimRef.namespace"));
}

static const struct in_tree_plugin *find_in_tree(const struct document_value *object)
{
    for (const struct in_tree_plugin *in_tree = in_tree_plugins; in_tree->field; in_tree++)
        if (value_get_member(value_get_member(object, "spec"), in_tree->field))
            return in_tree;
    return nullptr;
}

int import_translate_persistent_volume(const struct document_value *object,
                                       struct imported_object *target, struct error *err)
{
    VolumeSpec *spec = target->spec;
    set_names(object, target);
    /* The name is quoted in a shell command that an error message tells the user to run. */
    if (!*target->pv_name ||
        target->pv_name[strspn(target->pv_name, "abcdefghijklmnopqrstuvwxyz0123456789.-")])
        return error_set_invalid("its name is not one that Kubernetes allows");
    spec->imported = true;
    target->is_reclaimable = !string_equal(
        string_or_default(value_get_string(object, "spec.persistentVolumeReclaimPolicy"), "Retain"),
        "Retain");
    const struct in_tree_plugin *in_tree = find_in_tree(object);
    const struct document_value *source =
        value_get_member(value_get_member(object, "spec"), in_tree ? in_tree->field : "csi");
    if (!source)
        return error_set_invalid(
            "its source is neither CSI nor an in-tree plugin that a CSI driver took over: "
            "write a volume file for it");
    if (in_tree)
        field_set(&spec->driver, disk_identity_get_driver(in_tree->plugin));
    if ((in_tree ? in_tree->translate : translate_csi)(object, source, target, err) < 0)
        return -1;
    if (!*spec->external_id)
        return error_set_invalid("its %s source names no disk", source->key);
    if (parse_quantity(string_or_default(value_get_string(object, "spec.capacity.storage"), "0"),
                       &spec->capacity_min, err) < 0 ||
        translate_access(object, source, spec, err) < 0)
        return -1;
    return translate_placement(object, in_tree, spec, err);
}
