/* The scheduler, transactions, effects and driver calls that all objects share. */
#pragma once
#include "core/state/state.h"

/* ---- scheduler.c ---- */
/* Has `object` reconciled during this core_run. */
void object_enqueue(struct core *core, struct object *object);
/* Returns the next object to reconcile, or nullptr. */
struct object *scheduler_dequeue_object(struct core *core);
/* Enqueues `object` at `at_ms`, or earlier. A timer fires once, so each reconcile must arm it
 * again. */
void object_arm_timer(struct core *core, struct object *object, uint64_t at_ms);
void object_cancel_timer(struct core *core, struct object *object);
/* Enqueues the objects whose timers are due. */
void scheduler_fire_timers(struct core *core);

/* ---- transaction.c ---- */
struct object_identity object_get_identity(const struct core *core, const struct object *object);
/* The effect is queued behind the open transaction. `message` may be nullptr. */
void emit_effect(struct core *core, enum effect_kind kind, const char *target, const void *message);
void emit_agent_message(struct core *core, const struct node *node, const ToAgent *message);
/* Emits EFFECT_CHANGED under the object's current name. */
void object_notify_watchers(struct core *core, const struct object *object);
void object_mark_status_changed(struct core *core, struct object *object);
/* Adds its record to the open transaction. */
void object_mark_dirty(struct core *core, struct object *object);
/* Erases its record in the open transaction. The caller then frees the object. */
void object_erase(struct core *core, struct object *object);
void transaction_end(struct core *core);
/* Marks a point at which the records are consistent, so the transaction may end here. Each input
 * and each reconcile begins at one. A loop that saves records needs one per iteration. */
void transaction_split_if_full(struct core *core);

/* ---- event.c ---- */
/* Fills in the event's time and subject. */
void emit_event(struct core *core, const struct object *subject, Event *event);
/* `node` may be nullptr. */
[[gnu::format(printf, 4, 5)]]
void emit_info_event(struct core *core, const struct object *subject, const struct node *node,
                     const char *format, ...);
[[gnu::format(printf, 4, 5)]]
void emit_warning_event(struct core *core, const struct object *subject, const struct node *node,
                        const char *format, ...);

/* ---- call.c ---- */
/* Assigns `operation` an id and a timeout, and sends it to its executor. Copies `template`. */
void call_start(struct core *core, const struct driver_call *template, Operation *operation);
void call_finish(struct core *core, struct driver_call *call, const OperationResult *result);
/* Drops the attempt's call, if any, so that its result is ignored. */
void call_abandon(struct core *core, struct attempt *attempt);
/* Finishes the call that `result` names, if it was sent to `from` (nullptr: a controller). */
void call_handle_result(struct core *core, const struct node *from, const OperationResult *result);
/* Clears the failures and the back-off. */
void attempt_reset(struct attempt *attempt);
/* Whether `step` may start now. During a back-off, arms the timer of `owner`. */
bool attempt_is_due(struct core *core, struct object *owner, struct attempt *attempt, Step step);
/* Whether the step may still be running, and so must be repeated. */
bool result_is_indeterminate(const struct attempt *attempt, const OperationResult *result);
/* Whether neither this call nor one that it repeats has changed anything. */
bool result_had_no_effect(const struct attempt *attempt, const OperationResult *result);

/* ---- notify.c ---- */
/* Starts the plugin's next audit within `delay_ms`. */
void audit_schedule_within(struct core *core, const char *plugin, uint64_t delay_ms);
/* Marks its status as changed, and enqueues it. */
void job_mark_changed(struct core *core, struct job *job);
void job_retry_placement(struct core *core, struct job *job);
/* Call when a node may have become eligible for an unplaced task. */
void jobs_retry_placement(struct core *core);
/* The next three are on the mount path, and enqueue only the jobs that the change can help. */
/* The volume's state, attachments or holders changed. */
void jobs_retry_for_volume(struct core *core, const struct volume *volume);
/* The claim was granted, or is ending. */
void jobs_retry_for_claim(struct core *core, const struct claim *claim);
/* An attach slot became free, or the reason why a create block failed may be gone. */
void jobs_retry_after_release(struct core *core);
/* Enqueues everything that depends on `node`. */
void node_mark_status_changed(struct core *core, struct node *node);
/* The same, and saves its record. */
void node_mark_changed(struct core *core, struct node *node);
/* Call when the volume's call slot may be free. */
void volume_enqueue_waiting_snapshots(struct core *core, const struct volume *volume);
/* Saves and enqueues it. */
void volume_mark_changed(struct core *core, struct volume *volume);
/* Must be called at the end of every call that occupied the volume's call slot. */
void volume_notify_call_ended(struct core *core, struct volume *volume);
/* Call when the cause of earlier failures is gone. */
void volume_clear_backoff(struct core *core, struct volume *volume);
/* Also clears final errors. Call when a user changed something. */
void volume_retry_all_steps(struct core *core, struct volume *volume);

/* ---- agent_message.c ---- */
void claim_send_update(struct core *core, const struct node *node, ToAgent__BodyCase kind,
                       const char *claim_id, const char *text, enum error_code failure);
void claim_send_record(struct core *core, const struct claim *claim, ToAgent__BodyCase kind);
void claim_send_grant(struct core *core, const struct claim *claim);
void node_send_empty_message(struct core *core, const struct node *node, ToAgent__BodyCase kind);
/* Asks the agent for a full report of its mounts and holders. */
void node_request_resync(struct core *core, const struct node *node);
