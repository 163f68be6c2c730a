#include "spec/import/in_tree.h"

#include "base/string_util.h"
#include "model/disk_identity.h"
#include "model/validate.h"

#include <openssl/evp.h>
#include <stdio.h>

const char *metadata_get_string(const struct document_value *map, const char *key)
{
    const struct document_value *value = value_get_member(map, key);
    return value && value->text ? value->text : "";
}

static const char *get_annotation(const struct document_value *object, const char *key)
{
    return metadata_get_string(value_get_path(object, "metadata.annotations"), key);
}

static void set_context_if_present(VolumeSpec *spec, const char *key, const char *value)
{
    if (*value)
        pairs_set(spec, context, key, value);
}

static int translate_ebs(const struct document_value *, const struct document_value *source,
                         struct imported_object *target, struct error *err)
{
    field_take(
        &target->spec->external_id,
        disk_identity_normalize_handle(target->spec->driver, value_get_string(source, "volumeID")));
    if (string_skip_prefix(target->spec->external_id, "aws://"))
        return error_set_invalid("its volumeID is not of the form aws://ZONE/vol-ID");
    pairs_set(target->spec, context, "partition",
              string_or_default(value_get_string(source, "partition"), "0"));
    return 0;
}

/* us-east1-b__us-east1-c is a regional disk in us-east1. */
static char *get_gce_location(const char *zones)
{
    if (!strstr(zones, ZONE_SEPARATOR))
        return xasprintf("zones/%s", string_or_default(zones, "UNSPECIFIED"));
    cleanup_free char *copy = xstrdup(zones);
    const char *region = nullptr;
    for (char *rest = copy, *zone; (zone = strsep(&rest, "_ "));) {
        char *first_dash = strchr(zone, '-'), *last_dash = strrchr(zone, '-');
        if (!*zone)
            continue;
        if (!first_dash || strchr(first_dash + 1, '-') != last_dash)
            return nullptr;
        *last_dash = '\0';
        if (region && !string_equal(region, zone))
            return nullptr;
        region = zone;
    }
    return region ? xasprintf("regions/%s", region) : nullptr;
}

static int translate_gce(const struct document_value *object, const struct document_value *source,
                         struct imported_object *target, struct error *err)
{
    const struct document_value *labels = value_get_path(object, "metadata.labels");
    cleanup_free char *location = get_gce_location(string_or_default(
        metadata_get_string(labels, BETA_ZONE_LABEL), metadata_get_string(labels, ZONE_LABEL)));
    const char *name = value_get_string(source, "pdName"),
               *partition = value_get_string(source, "partition");
    if (!location)
        return error_set_invalid("the zones in its label are not of one region");
    if (*name)
        field_take(&target->spec->external_id,
                   xasprintf("projects/UNSPECIFIED/%s/disks/%s", location, name));
    pairs_set(target->spec, context, "partition", string_equal(partition, "0") ? "" : partition);
    return 0;
}

static int translate_azure_disk(const struct document_value *, const struct document_value *source,
                                struct imported_object *target, struct error *err)
{
    if (strcasecmp(string_or_default(value_get_string(source, "kind"), "Managed"), "Managed") != 0)
        return error_set_invalid("its kind is not Managed, the only one that the CSI driver takes");
    field_set(&target->spec->external_id, value_get_string(source, "diskURI"));
    pairs_set(target->spec, context, "kind", "Managed");
    set_context_if_present(target->spec, "cachingmode", value_get_string(source, "cachingMode"));
    set_context_if_present(target->spec, "fstype", value_get_string(source, "fsType"));
    return 0;
}

static char *get_azure_account(const char *secret)
{
    const char *account = string_skip_prefix(secret, "azure-storage-account-");
    const char *dash = account ? strrchr(account, '-') : nullptr;
    return dash && string_equal(dash, "-secret") ? xstrndup(account, (size_t)(dash - account))
                                                 : xstrdup(secret);
}

static int translate_azure_file(const struct document_value *object,
                                const struct document_value *source, struct imported_object *target,
                                struct error *err)
{
    const char *secret = value_get_string(source, "secretName"),
               *share = value_get_string(source, "shareName");
    const char *namespace = string_or_default(value_get_string(source, "secretNamespace"),
                                              value_get_string(object, "spec.claimRef.namespace"));
    if (!*secret || !*share || !*namespace)
        return error_set_invalid(
            "it needs a secretName, a shareName, and a secretNamespace or a claim");
    cleanup_free char *account = get_azure_account(secret);
    field_take(&target->spec->external_id,
               xasprintf("%s#%s#%s#%s#%s",
                         get_annotation(object, "kubernetes.io/azure-file-resource-group"), account,
                         share, target->pv_name, namespace));
    pairs_set(target->spec, context, "sharename", share);
    import_set_secret_reference(target, SECRET_STAGE, namespace, secret);
    return 0;
}

static int translate_cinder(const struct document_value *, const struct document_value *source,
                            struct imported_object *target, struct error *)
{
    field_set(&target->spec->external_id, value_get_string(source, "volumeID"));
    return 0;
}

static int translate_vsphere(const struct document_value *, const struct document_value *source,
                             struct imported_object *target, struct error *)
{
    field_set(&target->spec->external_id, value_get_string(source, "volumePath"));
    set_context_if_present(target->spec, "storagepolicyname",
                           value_get_string(source, "storagePolicyName"));
    return 0;
}

static int translate_portworx(const struct document_value *object,
                              const struct document_value *source, struct imported_object *target,
                              struct error *)
{
    field_set(&target->spec->external_id, value_get_string(source, "volumeID"));
    const char *namespace = get_annotation(object, "openstorage.io/auth-secret-namespace");
    for (int use = SECRET_ATTACH; *namespace && use < SECRET_USE_COUNT; use++)
        import_set_secret_reference(target, use, namespace,
                                    get_annotation(object, "openstorage.io/auth-secret-name"));
    return 0;
}

static char *encode_hex(const unsigned char *bytes, size_t size)
{
    return string_encode_hex(xmalloc(2 * size + 1), bytes, size);
}

/* The MD5 of the monitors, joined by commas. */
static char *compute_ceph_cluster_id(const struct document_value *monitors)
{
    unsigned char digest[EVP_MAX_MD_SIZE];
    unsigned size = 0;
    EVP_MD_CTX *hash = EVP_MD_CTX_new();
    EVP_DigestInit(hash, EVP_md5());
    value_each (monitor, monitors) {
        EVP_DigestUpdate(hash, monitor->text, strlen(string_or_default(monitor->text, "")));
        EVP_DigestUpdate(hash, ",", monitor->next != nullptr);
    }
    EVP_DigestFinal(hash, digest, &size);
    EVP_MD_CTX_free(hash);
    return encode_hex(digest, size);
}

static int translate_rbd(const struct document_value *object, const struct document_value *source,
                         struct imported_object *target, struct error *err)
{
    VolumeSpec *spec = target->spec;
    const char *image = value_get_string(source, "image"),
               *pool = string_or_default(value_get_string(source, "pool"), "rbd");
    const char *handle = get_annotation(object, "rbd.csi.ceph.com/volume-handle");
    if (!*image || !value_get_first_child(value_get_member(source, "monitors")))
        return error_set_invalid("it needs an image and monitors");
    cleanup_free char *cluster = compute_ceph_cluster_id(value_get_member(source, "monitors"));
    cleanup_free char *pool_hex = encode_hex((const unsigned char *)pool, strlen(pool));
    cleanup_free char *composed = xasprintf(
        "mig_mons-%s_image-%s_%s", cluster,
        string_or_default(string_skip_prefix(image, "kubernetes-dynamic-pvc-"), image), pool_hex);
    field_set(&spec->external_id, string_or_default(handle, composed));
    const char *const context[][2] = {
        { "clusterID",
          *handle ? string_or_default(get_annotation(object, "clusterID"), cluster) : cluster },
        { "pool", pool },
        { "imageName", image },
        { "imageFeatures", string_or_default(get_annotation(object, "imageFeatures"), "layering") },
        { "imageFormat", get_annotation(object, "imageFormat") },
        { "journalPool", get_annotation(object, "journalPool") },
        { "migration", "true" },
        { "tryOtherMounters", "true" },
        { "staticVolume", *handle ? "" : "true" },
    };
    for (size_t i = 0; i < ARRAY_SIZE(context); i++)
        set_context_if_present(spec, context[i][0], context[i][1]);
    const char *namespace = string_or_default(value_get_string(source, "secretRef.namespace"),
                                              value_get_string(object, "spec.claimRef.namespace"));
    import_set_secret_reference(target, SECRET_STAGE, namespace,
                                value_get_string(source, "secretRef.name"));
    import_set_secret_reference(target, SECRET_EXPAND, namespace,
                                value_get_string(source, "secretRef.name"));
    return 0;
}

const struct in_tree_plugin in_tree_plugins[] = {
    { "awsElasticBlockStore", "kubernetes.io/aws-ebs", "topology.ebs.csi.aws.com/zone",
      .translate = translate_ebs },
    { "gcePersistentDisk", "kubernetes.io/gce-pd", "topology.gke.io/zone",
      .translate = translate_gce },
    { "azureDisk", "kubernetes.io/azure-disk", AZURE_ZONE_KEY, .translate = translate_azure_disk },
    { "azureFile", "kubernetes.io/azure-file", .translate = translate_azure_file },
    { "cinder", "kubernetes.io/cinder", "topology.cinder.csi.openstack.org/zone",
      .translate = translate_cinder },
    { "vsphereVolume", "kubernetes.io/vsphere-volume", "topology.csi.vmware.com/zone",
      "topology.csi.vmware.com/region", translate_vsphere },
    { "portworxVolume", "kubernetes.io/portworx-volume", .translate = translate_portworx },
    { "rbd", "kubernetes.io/rbd", .translate = translate_rbd },
    {},
};
