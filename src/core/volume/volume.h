/* The volume reconciler, which serializes every call that changes a volume. */
#pragma once
#include "core/state/state.h"

/* An operation under construction, and the storage that it borrows from. */
struct operation_builder {
    Step step;
    void *target; /* the volume, attachment or snapshot */
    struct driver_call call;
    Operation operation;
    Sensitive sensitive;
    VolumeSpec *parameters; /* owned */
    struct vector handles;
    char *name; /* owned */
};

/* ---- operation.c ---- */
/* Fills `sensitive`. The result borrows from it and from the volume's record. */
Operation operation_init_for_volume(const struct core *core, const struct volume *volume, Step step,
                                    Sensitive *sensitive);
const struct operation_type *operation_get_type(Step step);
bool step_is_run_by_agent(Step step);
/* Tests the step's precondition. `target` is the volume, attachment or snapshot whose next step is
 * `step`. The back-off and the volume's call slot are not considered. */
bool operation_can_start(const struct core *core, const void *target, Step step, char **ret_reason);
/* Stores the intent, and sends the operation once that is durable. */
void operation_start(struct core *core, void *target, Step step);

/* ---- reconcile.c ---- */
/* Takes ownership of `new_record` (see volume_prepare_record), and starts the create or adoption.
 * `near` is a preferred node, or nullptr. */
struct volume *volume_create(struct core *core, Volume *new_record, const char *near);
void volume_reconcile(struct core *core, void *object);

/* ---- disk_step.c ---- */
bool disk_is_detached_everywhere(const struct volume *volume, Step step, char **ret_reason);
struct volume *disk_end_call(struct core *core, const struct driver_call *call);
/* Records the step's permanent failure in the volume's error, and keeps the volume usable. */
void disk_abandon_step(struct core *core, struct volume *volume, const char *description);
void on_modify_done(struct core *core, const struct driver_call *call,
                    const OperationResult *result);
void on_delete_done(struct core *core, const struct driver_call *call,
                    const OperationResult *result);
/* Applies the transitions that need no call. Returns false if it freed `volume`. */
bool disk_reconcile(struct core *core, struct volume *volume);
bool disk_can_start_step(const struct core *core, const void *volume, Step, char **ret_reason);
bool disk_can_delete(const struct core *core, const void *volume, Step step, char **ret_reason);
/* Fills the fields that all disk steps share. */
void disk_build_operation(struct core *core, struct operation_builder *builder);
void disk_record_intent(struct core *core, struct volume *volume, Step step);
void disk_build_modify(struct core *core, struct operation_builder *builder);
void disk_build_delete(struct core *core, struct operation_builder *builder);

/* ---- create.c ---- */
void on_create_done(struct core *core, const struct driver_call *call,
                    const OperationResult *result);
bool disk_can_create(const struct core *core, const void *volume, Step, char **ret_reason);
void disk_build_create(struct core *core, struct operation_builder *builder);

/* ---- create_topology.c ---- */
bool node_can_use_new_volume(const struct core *core, const VolumeSpec *spec,
                             const struct node *node);
void volume_select_topologies(const struct core *core, struct volume *volume);

/* ---- adopt.c ---- */
void on_describe_done(struct core *core, const struct driver_call *call,
                      const OperationResult *result);
void on_validate_done(struct core *core, const struct driver_call *call,
                      const OperationResult *result);
/* An adopted disk gets its identity as soon as its driver's name is known. */
void disk_reconcile_adoption(struct core *core, struct volume *volume);
void disk_build_validate(struct core *core, struct operation_builder *builder);

/* ---- expand.c ---- */
void disk_record_expansion(struct core *core, struct volume *volume, int64_t requested_bytes,
                           int64_t bytes, bool node_expand);
void on_expand_done(struct core *core, const struct driver_call *call,
                    const OperationResult *result);
bool disk_is_expanded_by_nodes(const struct core *core, const struct volume *volume);
bool disk_can_expand(const struct core *core, const void *volume, Step step, char **ret_reason);
void disk_build_expand(struct core *core, struct operation_builder *builder);
[[nodiscard]] int volume_check_expandable(const struct core *core, const struct volume *volume,
                                          struct error *err);
void volume_expand_by_usage(struct core *core, struct volume *volume, const Health *health);

/* ---- disk_metadata.c ---- */
/* Adds the metadata to holder->parameters, for the volume's create call. */
void disk_metadata_add_to_create(const struct core *core, struct volume *volume,
                                 VolumeSpec *holder);
/* Applies the metadata of a disk that is being adopted. */
void disk_metadata_adopt(struct volume *volume, const Disk *disk);
/* Call when a user chose the volume's name, which then replaces any name in the pool. */
void disk_metadata_confirm_name(struct volume *volume);
/* For a deregister: removes the name from the disk, if that is possible now. Returns whether the
 * caller must wait. The name is written again unless the volume is removed within 10 s. */
[[nodiscard]] bool disk_metadata_release_name(struct core *core, struct volume *volume);
/* Starts the next call if is_idle. Returns whether the pool's copy is out of date. */
bool disk_metadata_reconcile(struct core *core, struct volume *volume, bool is_idle);

/* ---- attachment_step.c ---- */
bool attachment_can_start_step(const struct core *core, const void *target, Step step,
                               char **ret_reason);
/* Tests the back-off and the precondition. If the step is delayed, arranges to be enqueued. */
bool attachment_is_step_due(struct core *core, struct attachment *attachment, Step step);
void on_attachment_step_done(struct core *core, const struct driver_call *call,
                             const OperationResult *result);
void on_node_expand_done(struct core *core, const struct driver_call *call,
                         const OperationResult *result);
/* Lets the agent journal the mount during the attach, which takes a commit off the critical
 * path. */
void on_attach_sent(struct core *core, const struct operation_builder *builder);
void attachment_build_operation(struct core *core, struct operation_builder *builder);

/* ---- attachment_reconcile.c ---- */
/* Applies a fence, a reboot, or the timeout of an agent's call. */
void attachment_reconcile(struct core *core, struct attachment *attachment);
void attachment_handle_health(struct core *core, struct attachment *attachment,
                              const Health *report);

/* ---- mount_report.c ---- */
/* `volume` is nullptr if the mount's volume is unknown. */
void mount_report_apply(struct core *core, struct node *node, struct volume *volume,
                        const MountReport *mount, bool fenced);
/* Applies the unknown mounts of a disk that has just been adopted. */
void mount_report_apply_aliases(struct core *core, struct volume *volume);

/* ---- unexpected_attachment.c ---- */
bool attachment_is_missing_from_disk(const struct attachment *attachment, const Disk *disk);
const struct attachment *volume_find_missing_attachment(const struct volume *volume,
                                                        const Disk *disk);
const char *volume_find_unexpected_node_id(const struct volume *volume, const Disk *disk);
void volume_report_drift(struct core *core, struct volume *volume, const Disk *disk);
/* Reports a disk that is attached during its adoption, without a confirming read. */
void volume_check_adopted_attachments(struct core *core, struct volume *volume, const Disk *disk);
/* Restores unexpected_node_id and drift_text from the volume's record. */
void volume_load_unexpected_attachment(const struct core *core, struct volume *volume);
void volume_clear_unexpected_attachment(struct volume *volume);

/* ---- inherited_call.c ---- */
/* Call once all records are loaded. */
void volume_link(struct core *core, struct volume *volume);
/* False while a previous leader's call could still take effect after `step`. `node` may be
 * nullptr. */
bool volume_can_undo_step(const struct volume *volume, Step step, const struct node *node,
                          char **ret_reason);
void volume_expire_inherited_calls(struct core *core, struct volume *volume);

/* ---- snapshot_step.c ---- */
bool snapshot_can_start_step(const struct core *core, const void *target, Step, char **ret_reason);
void on_snapshot_create_done(struct core *core, const struct driver_call *call,
                             const OperationResult *result);
void on_snapshot_delete_done(struct core *core, const struct driver_call *call,
                             const OperationResult *result);
void snapshot_build_operation(struct core *core, struct operation_builder *builder);
void snapshot_reconcile(struct core *core, void *object);

/* ---- snapshot_schedule.c ---- */
/* Creates the scheduled snapshot if it is due, and deletes those beyond the retention. */
void snapshot_schedule_reconcile(struct core *core, struct volume *volume);

/* ---- wait_reason.c ---- */
/* Takes ownership of `text`, and returns it with the attempt's last error for `step` appended. */
char *attempt_append_failure(char *text, const struct attempt *attempt, Step step);
/* Like volume_get_wait_reason, ignoring claims and attachments. */
char *disk_get_wait_reason(const struct core *core, const struct volume *volume);
