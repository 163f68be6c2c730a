/* Creation, linking, mutation and removal of each kind of object. */
#pragma once
#include "core/state/state.h"

/* ---- volume.c ---- */
void volume_set_group(struct core *core, struct volume *volume, const char *group);
/* Takes ownership of `record`, as all *_add functions do. volume_link links its attachments. */
struct volume *volume_add(struct core *core, Volume *record);
/* Sets the disk's identity. Fails if another volume has that disk. */
[[nodiscard]] int volume_set_handle(struct core *core, struct volume *volume, const char *driver,
                                    const char *handle, struct error *err);
/* Removes the disk's identity from the volume and the index. */
void volume_clear_handle(struct core *core, struct volume *volume);
void volume_free(void *object);
/* Erases and frees a volume that has no claims and no attachments. */
void volume_remove(struct core *core, struct volume *volume);
void volume_mark_ready(struct core *core, struct volume *volume);
void volume_mark_failed(struct core *core, struct volume *volume, const char *error);
void volume_end_external_hold(struct core *core, struct volume *volume);
/* A snapshot or volume cannot be deleted while a volume that is created from it references it. */
void volume_reference_source(struct core *core, struct volume *volume);
void volume_unreference_source(struct core *core, struct volume *volume);

/* ---- attachment.c ---- */
/* Creates the object for `record`, which is already in the volume's record. */
struct attachment *attachment_load(struct volume *volume, struct node *node, Attachment *record);
/* Also adds a record to the volume's. */
struct attachment *attachment_add(struct core *core, struct volume *volume, struct node *node,
                                  const Capability *capability);
/* Does not free its record. */
void attachment_free(struct attachment *attachment);
/* Returns true if it had no holder, disk, mount or call, and was freed. */
bool attachment_remove_if_unused(struct core *core, struct attachment *attachment);
/* Unmounts and mounts again, keeping the claims. */
void attachment_start_repair(struct core *core, struct attachment *attachment, Repair repair);

/* ---- claim.c ---- */
/* Call claim_link once all records are loaded. */
struct claim *claim_add(struct core *core, Claim *record);
void claim_link(struct core *core, struct claim *claim);
/* Takes ownership of `record`, in which each use has its volume_id. The claim is not granted
 * yet. */
struct claim *claim_create(struct core *core, struct node *node, Claim *record);
/* Each use must have its capability, and an attachment on the claim's node. */
void claim_mark_granted(struct core *core, struct claim *claim);
void claim_free(void *object);
/* Erases and frees `claim`. */
void claim_remove(struct core *core, struct claim *claim);
/* Removes a claim that is not granted, and notifies the agent. */
void claim_withdraw(struct core *core, struct claim *claim, const char *reason);
/* Asks the agent to stop the holder. The claim lasts until the agent releases it. */
void claim_revoke(struct core *core, struct claim *claim, const char *reason);

/* ---- snapshot.c ---- */
struct snapshot *snapshot_add(struct core *core, Snapshot *record);
void snapshot_link(struct core *core, struct snapshot *snapshot);
void snapshot_free(void *object);
void snapshot_remove(struct core *core, struct snapshot *snapshot);
[[nodiscard]] int snapshot_create_record(struct core *core, const Snapshot *request, bool scheduled,
                                         struct error *err);

/* ---- job.c ---- */
void job_replace_spec(struct job *job, const JobSpec *spec);
struct job *job_add(struct core *core, Job *record);
void job_free(void *object);
struct allocation *allocation_add(struct core *core, Allocation *record);
/* Adds `allocation` to, or removes it from, the bound_allocations of the volumes that it used
 * last. */
void allocation_set_volumes_bound(struct core *core, struct allocation *allocation, bool keep);
void allocation_link(struct core *core, struct allocation *allocation);
void allocation_free(void *object);
void allocation_remove(struct core *core, struct allocation *allocation);
void job_remove(struct core *core, struct job *job);

/* ---- allocation_status.c ---- */
void allocation_handle_grant(struct core *core, struct claim *claim);
/* Does nothing if `claim` has no allocation. */
void allocation_handle_report(struct core *core, struct claim *claim, const Report *report);
void allocation_unlink_claim(struct core *core, struct allocation *allocation, struct claim *claim);

/* ---- disk_migration.c ---- */
/* Returns the name of the node that has the disk, or "" if the allocation was never granted. */
const char *disk_migration_get_source(const struct allocation *allocation);
/* Adds `claim` to the outgoing_disks of the node that it has yet to fetch from, if any. */
void disk_migration_link_claim(struct core *core, struct claim *claim);
void disk_migration_unlink_claim(struct core *core, struct claim *claim);
/* Updates previous_node of a claim that is not granted, after its predecessor has ended. */
void disk_migration_update_source(struct core *core, struct claim *claim);
/* Call before the allocation's node is set to the claim's. The caller saves the allocation. */
void disk_migration_handle_grant(struct claim *claim);
void disk_migration_handle_report(struct core *core, struct claim *claim, const Report *report);
/* Lets `node` discard its directory of `allocation_id`, unless a task still needs the disk in it.
 */
void disk_migration_handle_expiry(struct core *core, const struct node *node, char *allocation_id);

/* ---- node.c ---- */
void node_disconnect(struct core *core, struct node *node);
struct node *node_add(struct core *core, Node *record);
/* Adds a node that has no host description yet, and has not reported. */
struct node *node_create(struct core *core, const char *name);
void node_free(void *object);
void node_mark_reported(struct core *core, struct node *node);
void node_mark_unreported(struct core *core, struct node *node);
/* Replaces the record of a node that holds nothing with a tombstone, and frees `node`. */
void node_erase(struct core *core, struct node *node);
/* Makes a node that has just connected a witness, if more are needed. */
void roster_add_witness(struct core *core, struct node *node);

/* ---- controller.c ---- */
void zone_capacities_free(struct vector *zone_capacities);
void controller_free(void *object);
/* Returns an owned copy of `now`, or of `before` with the new error if `now` is not ready. */
Plugin *plugin_merge(const Plugin *before, const Plugin *now);

/* ---- class.c ---- */
struct class *class_add(struct core *core, VolumeSpec *record);
void class_free(void *object);
