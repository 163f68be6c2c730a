/* Decisions that are computed from the state and emit no effect. */
#pragma once
#include "core/state/state.h"

/* ---- next_step.c ---- */
bool attachment_needs_expansion(const struct attachment *attachment);
Step attachment_get_next_step(const struct core *core, const struct attachment *attachment);
/* Whether the driver expands a disk only while it is detached. */
bool disk_is_expanded_offline(const struct core *core, const struct volume *volume);
/* Returns the next of the steps that involve no node. */
Step disk_get_next_step(const struct core *core, const struct volume *volume);

/* ---- capability.c ---- */
/* Returns the widest capability with `mode`, or else with any mode. It points into the volume's
 * spec. */
Capability **volume_get_default_capability(const struct volume *volume, AttachmentMode mode);
/* Fills `ret` with the claim's use at `index` as it would be granted now: with the capability of an
 * existing mount, and read-only if that is. `ret` borrows from both. Returns false if the volume
 * lacks the requested capability. */
bool capability_resolve(const struct claim *claim, size_t index, VolumeUse *ret, char **ret_reason);

/* ---- eligibility.c ---- */
bool node_is_eligible_for_group(const JobSpec *job, const GroupSpec *group, const struct node *node,
                                char **ret_reason);
/* Whether `offered`, which may be nullptr, has every segment of `required`. Keys ignore case. */
bool topology_is_subset(const Topology *required, const Topology *offered);
/* Whether one of `topologies` is a subset of `offered`, or `count` is 0. */
bool topology_is_accessible(size_t count, Topology *const *topologies, const Topology *offered);
/* Whether the node is online, and neither drained nor fenced. */
bool node_is_schedulable(const struct node *node, char **ret_reason);
/* For a volume that has no disk yet. */
bool node_is_eligible_for_spec(const struct core *core, const VolumeSpec *spec,
                               const struct node *node, char **ret_reason);
bool node_is_eligible_for_volume(const struct core *core, const struct volume *volume,
                                 const struct node *node, char **ret_reason);
/* Whether `plugin` allows `count` more attachments on `node`. */
bool node_has_free_slots(const struct node *node, const Plugin *plugin, size_t count);

/* ---- quarantine.c ---- */
/* An agent repeats a call that a rollback lost before it reverses it. If it has restarted and
 * cannot, this returns when that call times out; otherwise 0. */
uint64_t attachment_get_lost_call_deadline_ms(const struct core *core,
                                              const struct attachment *attachment);
/* Returns a node that may hold `volume` and has not reported since a rollback, or nullptr. */
const struct node *volume_find_unreported_node(const struct core *core,
                                               const struct volume *volume);
/* Returns when the lost calls that matter have timed out, or 0 if none does: an attach or detach,
 * and a delete that a repeat of the volume's create would race. Each leader counts anew. */
uint64_t volume_get_lost_calls_deadline_ms(const struct core *core, const struct volume *volume);
/* Returns false while a controller call that the records lack may still be running. */
bool volume_is_free_of_lost_calls(const struct core *core, const struct volume *volume,
                                  char **ret_reason);
/* A node that a rollback lost may hold any volume. So each is unverified until its driver lists it
 * with no unexpected attachment, or else until the recovery ends. */
bool volume_is_verified(const struct core *core, const struct volume *volume, char **ret_reason);
/* Whether a node that has not reported since a rollback may hold the volume. */
bool volume_has_unreported_node(const struct core *core, const struct volume *volume,
                                char **ret_reason);
/* Whether a rollback may have lost a holder or a call of the volume. If so, it must not be granted,
 * deleted or expanded offline, whatever its access mode, since that too may be outdated. */
bool volume_is_quarantined(const struct core *core, const struct volume *volume, char **ret_reason);
/* Whether `step` could conflict with a holder or a call that a rollback lost. */
bool attachment_is_quarantined(const struct core *core, const struct attachment *attachment,
                               Step step, char **ret_reason);

/* ---- defaults.c ---- */
/* Copies the inheritable fields that `spec` lacks from `base`. */
void spec_inherit(VolumeSpec *spec, const VolumeSpec *base);
/* Inherits from the class that `spec` names, if any. */
[[nodiscard]] int spec_inherit_class(const struct core *core, VolumeSpec *spec, struct error *err);
/* Fails if the plugin is known to lack a feature that `spec` requires. */
[[nodiscard]] int spec_check_features(const struct core *core, const VolumeSpec *spec,
                                      struct error *err);
void spec_fill_capabilities(VolumeSpec *spec);
/* Sets `*ret` to an owned record with a complete spec and no id, for a create or an adoption. */
[[nodiscard]] int volume_prepare_record(const struct core *core, const VolumeSpec *request,
                                        Volume **ret, struct error *err);

/* ---- plugin_selection.c ---- */
/* Validates spec->plugin, or sets it to the only plugin that matches spec->driver. */
[[nodiscard]] int plugin_select(const struct core *core, VolumeSpec *spec, struct error *err);

/* ---- secrets.c ---- */
/* Both ignore mount flags, and accept nullptr. */
bool secrets_are_equal(const Sensitive *a, const Sensitive *b);
bool secrets_are_present(const Sensitive *sensitive);
/* Returns the secrets for a call, borrowed from `spec` and from the class `class_key` (may be
 * empty). */
Sensitive secrets_resolve(const struct core *core, const VolumeSpec *spec, const char *class_key);
/* Call before an attach or a mount. Returns whether the attachment's record changed. */
bool secrets_record_sent(const struct core *core, struct attachment *attachment);
/* Returns `condition` with secrets redacted, or nullptr if it is empty. A secret file is read only
 * during a call, so if the volume has one, the driver's text is withheld entirely. */
char *secrets_mask(const struct core *core, const struct volume *volume, const char *condition,
                   bool by_driver);
struct name_key class_format_key(const struct class *class);
/* Records the origin of record->spec's secrets, after `request` was applied. For a volume that
 * inherits its source's secrets, secrets_class must already be set. */
void secrets_record_origin(const struct core *core, Volume *record, const VolumeSpec *request);

/* ---- location.c ---- */
/* Removes from spec the parameters that name a disk's location, unless request has them. */
void location_remove_inherited_parameters(const struct core *core, VolumeSpec *spec,
                                          const VolumeSpec *request);
/* Fails with ERROR_CONFLICT if a create from spec would overlap another volume's directory. */
[[nodiscard]] int location_check_create(const struct core *core, const VolumeSpec *spec,
                                        struct error *err);
/* The same for a volume with no handle. On success, sets volume->location. */
[[nodiscard]] int location_reserve(const struct core *core, struct volume *volume,
                                   struct error *err);
/* Fails with ERROR_CONFLICT if the volume's directory holds another volume. */
[[nodiscard]] int location_check_delete(const struct core *core, const struct volume *volume,
                                        struct error *err);
/* Returns another volume with the same directory, which an older store may have; or nullptr. */
struct volume *location_find_duplicate(const struct core *core, const struct volume *volume);

/* ---- job_references.c ---- */
/* Call before a delete, deregister or rename. */
[[nodiscard]] int jobs_check_volume_unreferenced(const struct core *core,
                                                 const struct volume *volume, struct error *err);
[[nodiscard]] int jobs_check_snapshot_unreferenced(const struct core *core,
                                                   const struct snapshot *snapshot,
                                                   struct error *err);

/* ---- disk_metadata.c ---- */
struct name_key disk_metadata_format_name(const Volume *record);
/* Never returns 0. */
uint64_t disk_metadata_compute_hash(const Volume *record);
char *disk_metadata_format_json(const Volume *record);
