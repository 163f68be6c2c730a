/* Read-only queries. A find function returns nullptr if there is no such object. A wait reason is
 * one sentence that the caller frees, or nullptr if the object is in its requested state. */
#pragma once
#include "core/objects.h"

/* Ends a sentence that gives the reason: "it may have been created before " RECOVERY_ADVICE. */
#define RECOVERY_ADVICE "the store was restored or rolled back; run: berth recover"

struct volume *volume_find(const struct core *core, const char *namespace, const char *name);
struct volume *volume_find_by_handle(const struct core *core, const char *driver,
                                     const char *handle);
struct snapshot *snapshot_find(const struct core *core, const char *namespace, const char *name);
struct job *job_find(const struct core *core, const char *namespace, const char *name);
/* Returns the namespace's own class, or else the cluster-wide one. */
struct class *class_find(const struct core *core, const char *namespace, const char *name);
struct attachment *attachment_find(const struct volume *volume, const struct node *node);
const Plugin *node_find_plugin(const struct node *node, const char *id);
struct node *node_find(const struct core *core, const char *name);
struct controller *controller_find(const struct core *core, const char *plugin);
/* Whether a node of this name was removed, and has not joined again. */
bool node_is_removed(const struct core *core, const char *name);
/* Returns the objects of `kind`: nodes and controllers by name; volumes, snapshots, jobs and
 * classes by NAMESPACE/NAME. */
const struct map *core_get_objects(const struct core *core, enum object_kind kind);
/* Increases with every status change, also across restarts. */
uint64_t core_get_status_index(const struct core *core);
uint64_t core_get_epoch(const struct core *core);
uint64_t core_get_wall_ms(const struct core *core);
/* Returns true from a rollback of the store until an operator ends the recovery. */
bool core_is_recovering(const struct core *core);
const char *node_get_name(const struct node *node);
bool node_is_online(const struct node *node);
size_t node_count_used_slots(const struct node *node, const char *plugin);
/* Returns the claim that runs, or will run, its tasks; or nullptr. */
struct claim *allocation_get_claim(const struct allocation *allocation);
char *volume_get_wait_reason(const struct core *core, const struct volume *volume);
char *attachment_get_wait_reason(const struct core *core, const struct attachment *attachment);
char *claim_get_wait_reason(const struct core *core, const struct claim *claim);
char *snapshot_get_wait_reason(const struct core *core, const struct snapshot *snapshot);
char *allocation_get_wait_reason(const struct core *core, const struct allocation *allocation);
char *job_get_wait_reason(const struct core *core, const struct job *job);
/* Covers a drain, a fence, and how to release an unresponsive node's volumes. */
char *node_get_wait_reason(const struct core *core, const struct node *node);
/* Returns why `node` cannot use `volume`, regardless of its holders, or nullptr. The caller frees
 * it. */
char *volume_get_rejection_reason(const struct core *core, const struct volume *volume,
                                  const struct node *node);
/* Both return a static word. */
const char *attachment_get_phase(const struct attachment *attachment);
/* ready, draining, drained, silent, lost, stopped, fencing or fenced */
const char *node_get_phase(const struct node *node);
/* Fails if a disk that a rollback lost may have this name, so that no empty volume replaces it. */
[[nodiscard]] int volume_check_name_not_lost(const struct core *core, const char *namespace,
                                             const char *name, struct error *err);
bool disk_metadata_is_key(const char *key);
/* NAMESPACE/NAME, borrowed; empty if the disk has none. */
const char *disk_metadata_get_name(const Disk *disk);
/* An owned message, or nullptr if the disk has no readable one. */
DiskMetadata *disk_metadata_parse(const Disk *disk);
/* Whether the disk has a name that was given after the volume's record was stored. */
bool disk_metadata_has_newer_name(const struct volume *volume, const Disk *disk);
/* Whether an update of the pool is due and likely to succeed, and so worth waiting for. */
bool disk_metadata_is_updating(const struct core *core, const struct volume *volume);
