/* Imports the exports of another orchestrator. An object that cannot be imported is reported with
 * the reason, and does not stop the import. */
#pragma once
#include "base/map.h"
#include "spec/field.h"

/* The calls for which Kubernetes may name a secret. */
enum secret_use {
    SECRET_PROVISION,
    SECRET_ATTACH,
    SECRET_STAGE,
    SECRET_PUBLISH,
    SECRET_EXPAND,
    SECRET_NODE_EXPAND,
    SECRET_USE_COUNT
};

struct secret_kind {
    const char *reference; /* in a PersistentVolume's csi source */
    const char *parameter; /* in a StorageClass, between the prefix and -secret-name */
    size_t offset;         /* of its count in Sensitive */
};
extern const struct secret_kind secret_kinds[SECRET_USE_COUNT];

/* A volume or class, buffered until all objects that it refers to are read. It owns its
 * pointers. */
struct imported_object {
    VolumeSpec *spec;
    char *title;         /* "PersistentVolume pv-1" */
    char *location;      /* "FILE:LINE" */
    char *error_message; /* why it cannot be imported, or nullptr */
    bool is_class;
    char *pv_name;                   /* a PersistentVolume's name */
    bool is_claimed;                 /* spec has its claim's name */
    bool is_released;                /* its claim was deleted, and the name may have been reused */
    bool is_reclaimable;             /* its reclaim policy is not Retain */
    char *secrets[SECRET_USE_COUNT]; /* each NAMESPACE/NAME, or nullptr */
};

/* Zero-initialized. It owns all values. */
struct import {
    struct vector objects;
    struct map secrets;     /* by NAMESPACE/NAME; the data is in spec->sensitive */
    struct map claims;      /* by PersistentVolume name; spec has the claim's name */
    struct map attachments; /* node names, by PersistentVolume name, disk key or claim key */
};

/* Returns true if `object` is a Kubernetes or Nomad export, and not in berth's own format. */
bool import_is_export(const struct document_value *object);
/* Fails only if a limit is exceeded. */
[[nodiscard]] int import_add(struct import *import, struct spec_reader *reader,
                             struct document_value *object, struct error *err);
void import_done(struct import *import);
/* The caller frees the result. */
char *import_make_claim_key(const char *namespace, const char *name);

/* Sets each object's name, secrets and holder, or else its error. Fails only if a limit is
 * exceeded. */
[[nodiscard]] int import_resolve(struct import *import, struct spec_reader *reader,
                                 bool stateful_sets, struct error *err);

/* Each translates one object into target->spec, or fails with the reason. */
[[nodiscard]] int import_translate_persistent_volume(const struct document_value *object,
                                                     struct imported_object *target,
                                                     struct error *err);
[[nodiscard]] int import_translate_storage_class(struct spec_reader *reader,
                                                 const struct document_value *object,
                                                 struct imported_object *target, struct error *err);
[[nodiscard]] int import_translate_secret(const struct document_value *object,
                                          struct imported_object *target, struct error *err);
[[nodiscard]] int import_translate_nomad_volume(struct spec_reader *reader,
                                                const struct document_value *object,
                                                struct imported_object *target, struct error *err);

/* Records a reference to a Secret, unless `name` is empty. */
void import_set_secret_reference(struct imported_object *target, enum secret_use use,
                                 const char *namespace, const char *name);
/* Decodes one value of an export, which may be nullptr. An error names only the field. */
[[nodiscard]] int import_decode_field(decode_fn *decode, struct document_value *value, void *target,
                                      struct error *err);
/* Likewise for a list of mount flags. */
[[nodiscard]] int import_decode_mount_flags(struct document_value *list, VolumeSpec *spec,
                                            struct error *err);
