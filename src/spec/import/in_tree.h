/* Translates Kubernetes in-tree volume sources for their CSI drivers, and node affinity to CSI
 * topologies. */
#pragma once
#include "spec/import/import.h"

#define ZONE_LABEL "topology.kubernetes.io/zone"
#define BETA_ZONE_LABEL "failure-domain.beta.kubernetes.io/zone"
#define AZURE_ZONE_KEY "topology.disk.csi.azure.com/zone"
/* Separates the zones in one label. */
#define ZONE_SEPARATOR "__"

struct in_tree_plugin {
    const char *field;      /* in a PersistentVolume's spec */
    const char *plugin;     /* a StorageClass's provisioner */
    const char *zone_key;   /* the driver's, or nullptr if it has no zones */
    const char *region_key; /* likewise */
    /* Sets the handle, the context and the secrets. */
    int (*translate)(const struct document_value *object, const struct document_value *source,
                     struct imported_object *target, struct error *err);
};

/* Ends in a zeroed row. */
extern const struct in_tree_plugin in_tree_plugins[];

/* Adds the topologies of `terms`, which are alternatives. `in_tree` may be nullptr. */
[[nodiscard]] int topology_add_terms(VolumeSpec *spec, const struct in_tree_plugin *in_tree,
                                     const struct document_value *terms, struct error *err);
/* Restricts the topologies to the values in `list` for `key`, unless they already have that key.
 * Does nothing if `key` is nullptr or `list` is empty. */
[[nodiscard]] int topology_add_list(VolumeSpec *spec, const char *key, const char *list,
                                    const char *separator, struct error *err);
/* Like topology_add_list, for the zone and region labels of a PersistentVolume. */
[[nodiscard]] int topology_add_labels(VolumeSpec *spec, const struct in_tree_plugin *in_tree,
                                      const struct document_value *labels, struct error *err);
/* Returns a label or annotation, whose `key` may contain dots, or "" if it is absent. */
const char *metadata_get_string(const struct document_value *map, const char *key);
