/* The volume names known to this host's container engines. The catalog is stored in the journal, so
 * that Get, List and Mount work while the servers are down. A returned entry is valid until the
 * catalog next changes. */
#pragma once
#include "agent/runner/docker_plugin/plugin.h"
#include "proto/api.pb-c.h"
#include "proto/engine.pb-c.h"

[[nodiscard]] int catalog_load(struct docker_plugin *plugin, const struct list *records,
                               struct error *err);
void catalog_done(struct docker_plugin *plugin);

/* Returns nullptr if there is no such entry. */
const EngineName *catalog_find(const struct docker_plugin *plugin, const char *name);
/* Copies `entry`, marks it as seen at plugin->catalog_clock, and increments that clock. */
void catalog_put(struct docker_plugin *plugin, const EngineName *entry);
void catalog_erase(struct docker_plugin *plugin, const char *name);
/* Returns a vector of borrowed EngineName. Release it with vector_done. */
struct vector catalog_get_entries(const struct docker_plugin *plugin);

/* Returns a copy of the entry for target->name, or of `target` if there is none. */
[[nodiscard]] EngineName *catalog_copy_current(const struct docker_plugin *plugin,
                                               const EngineName *target);
/* Copies the state of `volume` into `entry`, and stores `entry`. */
void catalog_record_status(struct docker_plugin *plugin, EngineName *entry,
                           const VolumeStatus *volume);
/* Records that Docker, or else Podman, created or mounted the volume `volume_id` as `target`. */
void catalog_record_use(struct docker_plugin *plugin, const EngineName *target, bool is_docker,
                        const char *volume_id);

/* Adds the names of `volumes`, the complete list of VolumeSummary. Returns the catalog names that
 * are missing from it and were last seen before `since_clock`; release with string_vector_done. */
[[nodiscard]] struct vector catalog_update(struct docker_plugin *plugin,
                                           const struct vector *volumes, uint64_t since_clock);
/* Erases `name` if it was last seen before `since_clock`. */
void catalog_erase_stale(struct docker_plugin *plugin, const char *name, uint64_t since_clock);
