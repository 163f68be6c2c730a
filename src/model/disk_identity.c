#include "model/disk_identity.h"

#include "base/memory.h"
#include "base/string_util.h"
#include "model/message.h"

#include <ctype.h>
#include <strings.h>

#define NFS_DRIVER "nfs.csi.k8s.io"
#define SMB_DRIVER "smb.csi.k8s.io"

static char *copy_lowercase(const char *handle)
{
    char *copy = xstrdup(handle);
    for (char *c = copy; *c; c++)
        *c = (char)tolower((unsigned char)*c);
    return copy;
}

/* aws://ZONE/vol-x and aws:///vol-x. */
static char *normalize_ebs_handle(const char *handle)
{
    const char *location = string_skip_prefix(handle, "aws://");
    const char *id = location ? strchr(location, '/') : nullptr;
    if (!id)
        return xstrdup(handle);
    id += strspn(id, "/");
    size_t length = strcspn(id, "/");
    bool is_last_component = !id[length + strspn(id + length, "/")];
    return string_skip_prefix(id, "vol-") && is_last_component ? xstrndup(id, length)
                                                               : xstrdup(handle);
}

/* A disk's self link is the API's base URL followed by its handle. */
static char *normalize_gce_handle(const char *handle)
{
    const char *path =
        string_skip_prefix(handle, "https://") ? strstr(handle, "/projects/") : nullptr;
    return xstrdup(path ? path + 1 : handle);
}

/* The project and the zone may each be UNSPECIFIED, so only the name is used. */
static char *get_gce_key(const char *handle)
{
    const char *name = strrchr(handle, '/');
    return xstrdup(name && strstr(handle, "/disks/") ? name + 1 : handle);
}

/* GROUP#ACCOUNT#SHARE#NAME#...: account names are globally unique. NAME is a Kubernetes object's
 * name, and is ignored unless it names a disk image on the share. */
static char *get_azure_file_key(const char *handle)
{
    cleanup_free char *copy = copy_lowercase(handle);
    char *rest = copy;
    strsep(&rest, "#");
    const char *account = strsep(&rest, "#"), *share = strsep(&rest, "#");
    const char *name = strsep(&rest, "#");
    if (string_is_empty(account) || string_is_empty(share))
        return xstrdup(handle);
    return xasprintf("%s#%s#%s", account, share, name && strstr(name, ".vhd") ? name : "");
}

/* mig_mons-HASH_image-NAME_POOL: HASH depends on the order and the form of the monitor
 * addresses. */
static char *get_rbd_key(const char *handle)
{
    const char *image =
        string_skip_prefix(handle, "mig_mons-") ? strstr(handle, "_image-") : nullptr;
    return xstrdup(image ? image : handle);
}

/* SERVER/SHARE/DIRECTORY/, with no empty or "." component. Only an NFS path is case-sensitive. */
static char *normalize_location(const char *path, size_t length, bool is_smb)
{
    cleanup_free char *copy = xstrndup(path, length);
    char *location = nullptr, *rest = copy;
    for (const char *component; (component = strsep(&rest, is_smb ? "#/\\" : "#/"));) {
        if (!*component || string_equal(component, "."))
            continue;
        cleanup_free char *folded = is_smb || !location ? copy_lowercase(component) : nullptr;
        string_append(&location, "", "%s/", folded ? folded : component);
    }
    return location;
}

/* An NFS handle is SERVER#SHARE#DIRECTORY#..., and an SMB handle SOURCE#DIRECTORY#... Returns the
 * DIRECTORY field with all that follows it, or nullptr for any other handle. */
static const char *find_directory_field(const char *driver, const char *handle)
{
    const char *separator = strchr(handle, '#');
    if (separator && string_equal(driver, NFS_DRIVER))
        separator = strchr(separator + 1, '#');
    else if (!string_equal(driver, SMB_DRIVER))
        return nullptr;
    return separator ? separator + 1 : nullptr;
}

char *disk_identity_get_location(const char *driver, const char *handle)
{
    const char *directory = find_directory_field(driver, handle);
    if (directory)
        return normalize_location(handle, (size_t)(directory - handle) + strcspn(directory, "#"),
                                  string_equal(driver, SMB_DRIVER));
    /* The NFS driver still accepts its first format, SERVER/SHARE/DIRECTORY. */
    if (string_equal(driver, NFS_DRIVER) && strchr(handle, '/') != strrchr(handle, '/'))
        return normalize_location(handle, strlen(handle), false);
    return nullptr;
}

bool disk_identity_is_share_root(const char *driver, const char *handle)
{
    const char *directory = find_directory_field(driver, handle);
    return directory && strcspn(directory, "#") == 0;
}

/* Both drivers ignore the case of a parameter's key. */
static const char *get_parameter(const VolumeSpec *spec, const char *key)
{
    repeated_each (const Pair, parameter, spec, parameters)
        if (strcasecmp(parameter->key, key) == 0)
            return parameter->value;
    return "";
}

/* Replaces each occurrence of variable in the heap string *text. */
static void substitute_variable(char **text, const char *variable, const char *value)
{
    size_t offset = 0;
    for (const char *match; (match = strstr(*text + offset, variable));) {
        offset = (size_t)(match - *text);
        field_take(text,
                   xasprintf("%.*s%s%s", (int)offset, *text, value, match + strlen(variable)));
        offset += strlen(value);
    }
}

char *disk_identity_predict_location(const char *driver, const VolumeSpec *spec)
{
    bool is_smb = string_equal(driver, SMB_DRIVER);
    const char *directory = get_parameter(spec, "subdir");
    if ((!is_smb && !string_equal(driver, NFS_DRIVER)) || !*directory ||
        strstr(directory, "${pv.metadata.name}"))
        return nullptr;
    cleanup_free char *path = is_smb ? xasprintf("%s/%s", get_parameter(spec, "source"), directory)
                                     : xasprintf("%s/%s/%s", get_parameter(spec, "server"),
                                                 get_parameter(spec, "share"), directory);
    substitute_variable(&path, "${pvc.metadata.name}", spec->name);
    substitute_variable(&path, "${pvc.metadata.namespace}", spec->namespace_);
    return normalize_location(path, strlen(path), is_smb);
}

bool disk_identity_is_location_parameter(const char *driver, const char *key)
{
    /* subDir counts for every driver, since these two can be started under other names. */
    return strcasecmp(key, "subdir") == 0 ||
           (strcasecmp(key, "sharename") == 0 &&
            (!driver || string_equal(driver, "file.csi.azure.com")));
}

static const struct disk_driver_family {
    const char *in_tree, *driver;
    char *(*handle)(const char *handle);
    char *(*key)(const char *handle);
} families[] = {
    { "kubernetes.io/aws-ebs", "ebs.csi.aws.com", normalize_ebs_handle, normalize_ebs_handle },
    { "kubernetes.io/gce-pd", "pd.csi.storage.gke.io", normalize_gce_handle, get_gce_key },
    { "kubernetes.io/azure-disk", "disk.csi.azure.com", xstrdup, copy_lowercase },
    { "kubernetes.io/azure-file", "file.csi.azure.com", xstrdup, get_azure_file_key },
    { "kubernetes.io/cinder", "cinder.csi.openstack.org", xstrdup, copy_lowercase },
    { "kubernetes.io/vsphere-volume", "csi.vsphere.vmware.com", xstrdup, xstrdup },
    { "kubernetes.io/portworx-volume", "pxd.portworx.com", xstrdup, xstrdup },
    { "kubernetes.io/rbd", "rbd.csi.ceph.com", xstrdup, get_rbd_key },
};

static struct disk_driver_family find_driver_family(const char *driver)
{
    for (size_t i = 0; i < ARRAY_SIZE(families); i++)
        if (string_equal(driver, families[i].in_tree) || string_equal(driver, families[i].driver))
            return families[i];
    return (struct disk_driver_family){ .driver = driver, .handle = xstrdup, .key = xstrdup };
}

const char *disk_identity_get_driver(const char *driver)
{
    return find_driver_family(driver).driver;
}

char *disk_identity_normalize_handle(const char *driver, const char *handle)
{
    return find_driver_family(driver).handle(handle);
}

char *disk_identity_get_key(const char *driver, const char *handle)
{
    struct disk_driver_family family = find_driver_family(driver);
    cleanup_free char *key = disk_identity_get_location(driver, handle) ?: family.key(handle);
    return xasprintf("%s %s", family.driver, key);
}
