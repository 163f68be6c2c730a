/* A Kubernetes StorageClass. */
#include "spec/import/in_tree.h"

#include "base/string_util.h"
#include "model/disk_identity.h"
#include "model/validate.h"

#define RESERVED_PREFIX "csi.storage.k8s.io/"

static constexpr int CLASS_MAX_PARAMETERS = 512;

static const char *get_secret_parameter(const struct document_value *parameters, const char *use,
                                        const char *part)
{
    cleanup_free char *key = xasprintf(RESERVED_PREFIX "%s-secret-%s", use, part);
    cleanup_free char *default_key = xasprintf(RESERVED_PREFIX "secret-%s", part);
    return string_or_default(metadata_get_string(parameters, key),
                             metadata_get_string(parameters, default_key));
}

static int add_secret_references(const struct document_value *parameters,
                                 struct imported_object *target, struct error *err)
{
    for (int use = 0; use < SECRET_USE_COUNT; use++) {
        const char *name = get_secret_parameter(parameters, secret_kinds[use].parameter, "name");
        const char *namespace =
            get_secret_parameter(parameters, secret_kinds[use].parameter, "namespace");
        if (strstr(name, "${") || strstr(namespace, "${"))
            return error_set_invalid(
                "it picks a secret for each claim, by ${...}: write a class block with "
                "the secrets");
        import_set_secret_reference(target, use, namespace, name);
    }
    return 0;
}

/* The vSphere driver takes the in-tree parameters under other names, and rejects unknown ones. */
static void add_vsphere_parameter(VolumeSpec *spec, const char *key, const char *value)
{
    static const char *const renamed[] = {
        "datastore",        "diskformat",  "hostfailurestotolerate", "forceprovisioning",
        "cachereservation", "diskstripes", "objectspacereservation", "iopslimit",
    };
    if (strcasecmp(key, "storagepolicyname") == 0)
        pairs_set(spec, parameters, "storagepolicyname", value);
    for (size_t i = 0; i < ARRAY_SIZE(renamed); i++)
        if (strcasecmp(key, renamed[i]) == 0) {
            cleanup_free char *name = xasprintf("%s-migrationparam", renamed[i]);
            pairs_set(spec, parameters, name, value);
        }
}

static int add_in_tree_parameter(VolumeSpec *spec, const struct in_tree_plugin *in_tree,
                                 const char *key, const char *value, struct error *err)
{
    bool zones = strcasecmp(key, "zone") == 0 || strcasecmp(key, "zones") == 0;
    if (strcasecmp(key, "fstype") == 0) {
        field_set(&spec->fs_type, value);
    } else if (string_equal(in_tree->field, "vsphereVolume")) {
        add_vsphere_parameter(spec, key, value);
    } else if (zones && in_tree->zone_key) {
        if (spec->n_required > 0)
            return error_set_invalid("it has more than one of zone, zones and allowedTopologies");
        return topology_add_list(spec, in_tree->zone_key, value, ",", err);
    } else {
        pairs_set(spec, parameters, key, value);
    }
    if (string_equal(in_tree->field, "awsElasticBlockStore") && strcasecmp(key, "iopspergb") == 0)
        pairs_set(spec, parameters, "allowautoiopspergbincrease", "true");
    return 0;
}

static int add_parameter(struct spec_reader *reader, VolumeSpec *spec,
                         const struct in_tree_plugin *in_tree,
                         const struct document_value *parameter, struct error *err)
{
    if (!parameter->key || parameter->first)
        return error_set_invalid("its parameters are not plain keys and values");
    if (spec->n_parameters == CLASS_MAX_PARAMETERS)
        return error_set_invalid("it is over the limit of %d parameters", CLASS_MAX_PARAMETERS);
    const char *key = parameter->key, *value = string_or_default(parameter->text, "");
    const char *reserved = string_skip_prefix(key, RESERVED_PREFIX);
    if (!reserved && in_tree)
        return add_in_tree_parameter(spec, in_tree, key, value, err);
    if (!reserved)
        pairs_set(spec, parameters, key, value);
    else if (string_equal(reserved, "fstype"))
        field_set(&spec->fs_type, value);
    else if (!strstr(reserved, "secret-name"))
        reader_warn(reader, parameter, "ignored: it is for Kubernetes, not for the driver");
    return 0;
}

int import_translate_storage_class(struct spec_reader *reader, const struct document_value *object,
                                   struct imported_object *target, struct error *err)
{
    VolumeSpec *spec = target->spec;
    const char *provisioner = value_get_string(object, "provisioner");
    const struct in_tree_plugin *in_tree = nullptr;
    for (const struct in_tree_plugin *row = in_tree_plugins; row->field; row++)
        in_tree = string_equal(row->plugin, provisioner) ? row : in_tree;
    target->is_class = true;
    field_set(&spec->name, value_get_string(object, "metadata.name"));
    field_set(&spec->driver, disk_identity_get_driver(provisioner));
    if (!*spec->driver || strchr(spec->driver, '/'))
        return error_set_invalid("its provisioner \"%.128s\" is not a CSI driver", provisioner);
    if (in_tree && string_equal(in_tree->field, "rbd"))
        return error_set_invalid("its parameters are not those of %s: write a class block",
                                 spec->driver);

    const struct document_value *topologies = value_get_member(object, "allowedTopologies");
    const struct document_value *parameters = value_get_member(object, "parameters");
    if (topologies && topology_add_terms(spec, in_tree, topologies, err) < 0)
        return -1;
    value_each (parameter, parameters)
        if (add_parameter(reader, spec, in_tree, parameter, err) < 0)
            return -1;
    if (in_tree && string_equal(in_tree->field, "vsphereVolume"))
        pairs_set(spec, parameters, "csimigration", "true");
    if (add_secret_references(parameters, target, err) < 0)
        return -1;
    return import_decode_mount_flags(value_get_member(object, "mountOptions"), spec, err);
}
