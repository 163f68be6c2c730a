/* Dispatches exported objects by kind. */
#include "spec/import/import.h"

#include "base/string_util.h"
#include "model/disk_identity.h"

const struct secret_kind secret_kinds[SECRET_USE_COUNT] = {
    [SECRET_PROVISION] = { nullptr, "provisioner", offsetof(Sensitive, n_provision_secrets) },
    [SECRET_ATTACH] = { "controllerPublishSecretRef", "controller-publish",
                        offsetof(Sensitive, n_attach_secrets) },
    [SECRET_STAGE] = { "nodeStageSecretRef", "node-stage", offsetof(Sensitive, n_stage_secrets) },
    [SECRET_PUBLISH] = { "nodePublishSecretRef", "node-publish",
                         offsetof(Sensitive, n_publish_secrets) },
    [SECRET_EXPAND] = { "controllerExpandSecretRef", "controller-expand",
                        offsetof(Sensitive, n_expand_secrets) },
    [SECRET_NODE_EXPAND] = { "nodeExpandSecretRef", "node-expand",
                             offsetof(Sensitive, n_node_expand_secrets) },
};

void import_set_secret_reference(struct imported_object *target, enum secret_use use,
                                 const char *namespace, const char *name)
{
    if (!*name)
        return;
    free(target->secrets[use]);
    target->secrets[use] =
        xasprintf("%.256s/%.256s", string_or_default(namespace, "default"), name);
}

int import_decode_field(decode_fn *decode, struct document_value *value, void *target,
                        struct error *err)
{
    return field_decode(&(struct spec_reader){}, &(struct spec_field){ .decode = decode }, value,
                        target, err);
}

int import_decode_mount_flags(struct document_value *list, VolumeSpec *spec, struct error *err)
{
    if (list && !spec->sensitive)
        spec->sensitive = MESSAGE_NEW(sensitive);
    return list ? import_decode_field(decode_strings, list, &spec->sensitive->n_mount_flags, err)
                : 0;
}

static void free_imported_object(struct imported_object *imported)
{
    if (!imported)
        return;
    message_free(imported->spec);
    for (int use = 0; use < SECRET_USE_COUNT; use++)
        free(imported->secrets[use]);
    free(imported->title);
    free(imported->location);
    free(imported->error_message);
    free(imported->pv_name);
    free(imported);
}

static void replace_in_map(struct map *map, const char *key, struct imported_object *imported)
{
    free_imported_object(map_get(map, key));
    map_put(map, key, imported);
}

char *import_make_claim_key(const char *namespace, const char *name)
{
    return xasprintf("claim %.256s/%.512s", string_or_default(namespace, "default"), name);
}

static void add_holder(struct import *import, const char *key, const struct document_value *object)
{
    if (!map_get(&import->attachments, key))
        map_put(&import->attachments, key,
                xstrndup(
                    string_or_default(value_get_string(object, "spec.nodeName"), "an unnamed node"),
                    253));
}

/* Kubernetes creates no VolumeAttachment for an in-tree plugin or a driver without an attach
 * step. */
static void add_pod(struct import *import, struct spec_reader *reader,
                    const struct document_value *pod)
{
    const char *phase = value_get_string(pod, "status.phase");
    if (string_equal(phase, "Succeeded") || string_equal(phase, "Failed"))
        return;
    value_each (volume, value_get_path(pod, "spec.volumes")) {
        cleanup_free char *ephemeral_claim =
            xasprintf("%.253s-%.253s", value_get_string(pod, "metadata.name"),
                      value_get_string(volume, "name"));
        const char *claim = value_get_member(volume, "ephemeral")
                                ? ephemeral_claim
                                : value_get_string(volume, "persistentVolumeClaim.claimName");
        if (!*claim)
            continue;
        cleanup_free char *key =
            import_make_claim_key(value_get_string(pod, "metadata.namespace"), claim);
        add_holder(import, key, pod);
        reader->allocated_bytes += strlen(key) + strlen(map_get(&import->attachments, key));
    }
}

/* Ignores the status: an attach that is in progress, or that failed, may still take effect. */
static void add_attachment(struct import *import, const struct document_value *object)
{
    const struct document_value *inline_source =
        value_get_path(object, "spec.source.inlineVolumeSpec.csi");
    cleanup_free char *key =
        inline_source ? disk_identity_get_key(value_get_string(inline_source, "driver"),
                                              value_get_string(inline_source, "volumeHandle"))
                      : xstrdup(value_get_string(object, "spec.source.persistentVolumeName"));
    add_holder(import, key, object);
}

static bool is_nomad_volume(const struct document_value *object)
{
    return value_get_member(object, "ID") && value_get_member(object, "PluginID");
}

bool import_is_export(const struct document_value *object)
{
    return value_get_member(object, "apiVersion") || value_get_member(object, "kind") ||
           value_get_member(object, "spec") || is_nomad_volume(object);
}

static struct imported_object *create_imported_object(const struct spec_reader *reader,
                                                      const struct document_value *object)
{
    struct imported_object *imported = xcalloc(1, sizeof *imported);
    imported->spec = MESSAGE_NEW(volume_spec);
    imported->location = xasprintf("%s:%u", reader->name, object->line);
    const char *namespace = value_get_string(object, "metadata.namespace");
    if (is_nomad_volume(object))
        imported->title = xasprintf("Nomad volume %.256s", value_get_string(object, "ID"));
    else
        imported->title =
            xasprintf("%.64s %.64s%s%.256s",
                      string_or_default(value_get_string(object, "kind"), "the object"), namespace,
                      *namespace ? "/" : "", value_get_string(object, "metadata.name"));
    return imported;
}

static int translate_claim(const struct document_value *object, struct imported_object *target,
                           struct error *err)
{
    field_set(&target->spec->name, value_get_string(object, "metadata.name"));
    field_set(&target->spec->namespace_, value_get_string(object, "metadata.namespace"));
    if (!*value_get_string(object, "spec.volumeName"))
        return error_set(err, ERROR_INVALID, "it is bound to no volume, so it has no disk yet");
    return 0;
}

static int translate_object(struct spec_reader *reader, const char *kind,
                            const struct document_value *object, struct imported_object *target,
                            struct error *err)
{
    if (is_nomad_volume(object))
        return import_translate_nomad_volume(reader, object, target, err);
    if (string_equal(kind, "PersistentVolume"))
        return import_translate_persistent_volume(object, target, err);
    if (string_equal(kind, "PersistentVolumeClaim"))
        return translate_claim(object, target, err);
    if (string_equal(kind, "StorageClass"))
        return import_translate_storage_class(reader, object, target, err);
    if (string_equal(kind, "Secret"))
        return import_translate_secret(object, target, err);
    return error_set(err, ERROR_INVALID,
                     "berth imports only the kinds PersistentVolume, PersistentVolumeClaim, "
                     "StorageClass, Secret, VolumeAttachment and Pod");
}

int import_add(struct import *import, struct spec_reader *reader, struct document_value *object,
               struct error *err)
{
    const char *kind = value_get_string(object, "kind");
    if (string_equal(kind, "VolumeAttachment")) {
        add_attachment(import, object);
        return 0;
    }
    if (string_equal(kind, "Pod")) {
        add_pod(import, reader, object);
        return reader_account_memory(reader, nullptr, err) < 0 ? reader_wrap(reader, object, err)
                                                               : 0;
    }
    struct imported_object *imported = create_imported_object(reader, object);
    struct error reason;
    if (translate_object(reader, kind, object, imported, &reason) < 0)
        imported->error_message = xstrdup(reason.text);
    if (string_equal(kind, "Secret")) {
        cleanup_free char *key = xasprintf(
            "%s/%s", string_or_default(value_get_string(object, "metadata.namespace"), "default"),
            value_get_string(object, "metadata.name"));
        replace_in_map(&import->secrets, key, imported);
    } else if (string_equal(kind, "PersistentVolumeClaim") && !imported->error_message) {
        replace_in_map(&import->claims, value_get_string(object, "spec.volumeName"), imported);
    } else {
        vector_append(&import->objects, imported);
    }
    reader->allocated_bytes += sizeof *imported + strlen(imported->location) +
                               strlen(imported->title) +
                               2 * strlen(string_or_default(imported->error_message, ""));
    return reader_account_memory(reader, imported->spec, err) < 0 ? reader_wrap(reader, object, err)
                                                                  : 0;
}

void import_done(struct import *import)
{
    vector_each (struct imported_object, imported, &import->objects)
        free_imported_object(imported);
    map_each (struct imported_object, secret, &import->secrets)
        free_imported_object(secret);
    map_each (struct imported_object, claim, &import->claims)
        free_imported_object(claim);
    map_each (char, node, &import->attachments)
        free(node);
    vector_done(&import->objects);
    map_done(&import->secrets);
    map_done(&import->claims);
    map_done(&import->attachments);
}
