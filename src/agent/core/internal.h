/* Declarations shared by the agent core's files, from the lowest layer to the highest. Inputs only
 * update state and enqueue objects; mount_reconcile and holder_reconcile make the decisions. */
#pragma once
#include "agent/core/agent_core.h"
#include "base/map.h"
#include "base/string_util.h"
#include "model/access.h"
#include "model/arena_message.h"
#include "model/message.h"

/* Journal keys. */
#define KEY_AGENT "ledger"
#define KEY_MOUNT "mount/"
#define KEY_HOLDER "holder/"

#define NO_LEADER_REASON "this node cannot reach the leader"

/* An operation, from its arrival until its result is sent. */
struct pending_operation {
    struct link link;
    Operation *operation;
    uint64_t session_id; /* the session that gets the result; 0 for none */
    uint64_t deadline_ms;
    const enum action_kind *steps; /* the remaining steps; nullptr until the operation begins */
    OperationResult *result;       /* accumulated over the steps */
    bool is_record_missing;        /* an unmount of a volume that the journal lacked */
    bool erases_record;            /* the mount's record has been dropped, and is to be erased */
};

enum step_purpose {
    PURPOSE_OPERATION,
    PURPOSE_HOLDER_START,
    PURPOSE_HEALTH_CHECK,
    PURPOSE_ABANDONED
};

/* A volume that has a record, an operation or a granted holder on this node. */
struct agent_mount {
    MountRecord *record; /* nullptr while no part of the mount exists */
    struct vector holders;
    struct list operations; /* only the first may have begun */
    struct link run_link;
    uint64_t timer_ms; /* 0 for none */

    /* The one step in flight: of the first operation, or a probe. */
    struct {
        uint64_t id; /* 0 for none */
        enum action_kind kind;
        uint64_t start_ms;
        enum step_purpose purpose;
    } step;

    KernelMount *scanned;           /* the kernel's state at start-up, if `record` has no handle */
    Operation *uncertain_operation; /* arena message; its last driver call had no definite result */
    bool has_unknown_call; /* the previous agent process may have left a driver call running */

    uint64_t verified_step_id; /* of the last successful ACTION_VERIFY */
    bool needs_verification;   /* a holder waits for a later ACTION_VERIFY */
    uint64_t health_check_ms;  /* when the next health check is due; 0 for never */
    char *condition;           /* describes the mount's fault, or nullptr */
    Health *usage;             /* from ACTION_VERIFY, kept until ACTION_STATS completes */
    bool has_failed_teardown;
    bool is_recovered; /* ready before this process started; no mount operation has arrived since */
    bool is_prepared;  /* the expected record is in the journal, and the directories exist */
    char id[];
};

/* In ascending priority: a higher reason replaces a lower one. */
enum stop_reason { STOP_NONE, STOP_REPAIR, STOP_REQUESTED, STOP_REVOKED };

struct agent_holder {
    Holder *record;
    struct vector mounts; /* one for each use, once granted */
    struct link run_link;
    uint64_t wait_start_id; /* to start, each mount needs a greater verified_step_id */
    uint64_t stop_retry_ms; /* when a failed stop is retried; 0 for never */
    bool is_journaled;
    bool is_claim_sent;   /* a leader may have the claim */
    bool is_queued;       /* a leader has queued the claim, so the agent must not grant it */
    bool is_unverified;   /* not found in the kernel at start-up, and not granted since */
    bool has_runner_call; /* an ACTION_START or ACTION_STOP has not completed */
    enum stop_reason stop_reason;
};

struct agent_core {
    struct agent_core_config config;
    AgentRecord *record;
    Host *host;
    uint64_t now_ms, next_timer_ms;
    uint64_t last_id;          /* one counter for step ids, session ids and holder indexes */
    uint64_t session_id;       /* 0 while the link is down */
    bool is_session_accepted;  /* the HelloReply has arrived */
    uint64_t revision_save_ms; /* when record->store_revision is to be saved; 0 if it has been */

    struct map mounts, holders;   /* by id */
    struct map mounts_by_name;    /* by NAMESPACE/NAME */
    struct map holders_by_target; /* by holder_get_target_key */
    struct list runnable_mounts, runnable_holders, actions;
};

static inline bool mount_is_absent(const MountRecord *record)
{
    return record->staged == STEP_STATE__ABSENT && record->published == STEP_STATE__ABSENT;
}

static inline bool holder_is_started(const struct agent_holder *holder)
{
    return holder->record->state != HOLDER__STATE__WAITING &&
           holder->record->state != HOLDER__STATE__ENDED;
}

/* state.c */
struct step_traits {
    bool is_step;
    bool is_mutating_call; /* a driver call that may change the volume's state */
    Step operation; /* STEP__MOUNT or STEP__UNMOUNT if the call advances one; else STEP__NO_STEP */
};

const struct step_traits *step_get_traits(enum action_kind kind);
/* Makes agent_core_run scan all timers no later than `time_ms`. */
void agent_core_arm_timer(struct agent_core *core, uint64_t time_ms);
/* For an unknown `id`, returns a plugin that is not ready. `features` is never nullptr. */
const Plugin *agent_core_get_plugin(const struct agent_core *core, const char *id);
void holder_enqueue(struct agent_core *core, struct agent_holder *holder);

/* mount.c */
/* Also enqueues the mount. mount_reconcile frees it unless it has a record, holder or operation. */
struct agent_mount *mount_get_or_add(struct agent_core *core, const char *volume_id);
/* Takes ownership of `record`. */
void mount_load(struct agent_core *core, MountRecord *record);
/* Returns an owned record with the id and the target path of `mount`. */
MountRecord *mount_new_record(const struct agent_core *core, const struct agent_mount *mount);
/* For a volume that the journal lacks. The record has no plugin, and the id as its name. */
void mount_add_unnamed_record(struct agent_core *core, struct agent_mount *mount, bool is_block);
void mount_free(struct agent_mount *mount);
void mount_enqueue(struct agent_core *core, struct agent_mount *mount);
void mount_enqueue_holders(struct agent_core *core, struct agent_mount *mount);
/* Enqueues `mount` no later than `time_ms`. Each mount_reconcile clears the timer. */
void mount_arm_timer(struct agent_core *core, struct agent_mount *mount, uint64_t time_ms);
void mount_rename(struct agent_core *core, struct agent_mount *mount, const char *namespace,
                  const char *name);
/* The caller erases the record from the journal. */
void mount_drop_record(struct agent_core *core, struct agent_mount *mount);
/* Clears `ready`, and changes each PRESENT step state to UNCERTAIN. */
void mount_invalidate(MountRecord *record);
/* Returns true if `mount` is ready and has no unmount queued. */
bool mount_is_usable(const struct agent_mount *mount);
/* Returns the display name of any started holder, or nullptr if there is none. */
const char *mount_get_started_holder_name(const struct agent_mount *mount);
void mount_set_staging_path(MountRecord *record);
/* Returns the first operation if it has begun, or nullptr. */
struct pending_operation *mount_get_active_operation(const struct agent_mount *mount);
void pending_operation_free(struct pending_operation *pending);

/* outbox.c */
/* Copies `message`, which may be nullptr. */
struct agent_action *outbox_add_action(struct agent_core *core, enum action_kind kind,
                                       const void *message);
void outbox_save_agent_record(struct agent_core *core);
/* Saves the agent record, and cancels its delayed save. */
void outbox_flush_revision(struct agent_core *core);
/* Saves `record` under the key `prefix` + `id`, or erases that key if `record` is nullptr. */
void outbox_save_record(struct agent_core *core, const char *prefix, const char *id,
                        const void *record);
void outbox_save_mount(struct agent_core *core, struct agent_mount *mount);
void outbox_save_holder(struct agent_core *core, struct agent_holder *holder);
void outbox_notify_holder_changed(struct agent_core *core, struct agent_holder *holder);
/* These send nothing without a session. outbox_send sends a ToServer with one field. */
#define outbox_send(core, NAME, field, value)                                                      \
    outbox_send_message(core,                                                                      \
                        &(ToServer){ PROTOBUF_C_MESSAGE_INIT(&to_server__descriptor),              \
                                     .body_case = TO_SERVER__BODY_##NAME, .field = (value) })
void outbox_send_message(struct agent_core *core, const ToServer *message);
void outbox_send_hello(struct agent_core *core);
void outbox_send_release(struct agent_core *core, const char *id, const Report *last_report);
/* Sets the step's purpose to PURPOSE_OPERATION; the caller of a probe changes it. */
void outbox_start_step(struct agent_core *core, struct agent_mount *mount, enum action_kind kind,
                       uint64_t deadline_ms);

/* witness.c */
void witness_set_revision(struct agent_core *core, uint64_t revision);
void witness_set_roster(struct agent_core *core, const Roster *roster);

/* holder.c */
/* Returns the key that identifies a repeated request for a mount or a command; nullptr for other
 * kinds. The caller frees it. */
char *holder_get_target_key(const Holder *record);
void holder_add_target(struct agent_core *core, struct agent_holder *holder);
void holder_remove_target(struct agent_core *core, struct agent_holder *holder);
/* Both take ownership of `record`. */
struct agent_holder *holder_add(struct agent_core *core, Holder *record);
void holder_load(struct agent_core *core, Holder *record);
void holder_free(struct agent_holder *holder);
void holder_set_wait_reason(struct agent_core *core, struct agent_holder *holder,
                            const char *reason);
/* Links a granted `holder` to the mounts of its uses. */
void holder_link_mounts(struct agent_core *core, struct agent_holder *holder);
/* Makes `holder` wait for a new grant. The journal is not changed. */
void holder_suspend_grant(struct agent_core *core, struct agent_holder *holder);
/* Frees `holder` without a release, for a caller that adds another holder with its id. */
void holder_remove(struct agent_core *core, struct agent_holder *holder);
/* Starts a running mount holder again, which recreates its bind if that is missing or dead. */
void holder_restart_mount(struct agent_core *core, struct agent_holder *holder);
/* In both, the error may be nullptr. */
void holder_set_error(struct agent_holder *holder, const struct error *err);
void holder_request_stop(struct agent_core *core, struct agent_holder *holder,
                         enum stop_reason stop_reason, const struct error *error);
/* Reports that an ended `holder` no longer waits for the leader. */
void holder_mark_settled(struct agent_core *core, struct agent_holder *holder);
/* Erases and frees an ended `holder` whose release no leader needs. */
void holder_drop(struct agent_core *core, struct agent_holder *holder);
void holder_end(struct agent_core *core, struct agent_holder *holder);
void holder_handle_stop_failure(struct agent_core *core, struct agent_holder *holder,
                                const struct error *err);
/* Sets the record's sources from the records of its mounts. */
void holder_set_sources(struct agent_holder *holder);

/* recovery.c */
/* Copies the name and the capability of `mount` to its recovered holders. */
void recovery_name_holders(struct agent_core *core, struct agent_mount *mount);
/* Replaces a recovered task's claim with the leader's `claim`, and emits ACTION_ADOPT. */
void recovery_adopt_task(struct agent_core *core, struct agent_holder *holder, const Claim *claim);

/* health_check.c */
void health_check_schedule_soon(struct agent_core *core, struct agent_mount *mount);
/* Requires that `mount` has no active operation. */
void health_check_reconcile(struct agent_core *core, struct agent_mount *mount);
void health_check_handle_result(struct agent_core *core, struct agent_mount *mount,
                                const struct step_result *step_result);
/* If the failed verification `step_result` requires a repair, reports it to the leader and returns
 * true. */
bool health_check_report_repair(struct agent_core *core, struct agent_mount *mount,
                                const struct step_result *step_result);
/* Returns true if an ACTION_VERIFY is hung. For one that is still running, arms the timer. */
bool health_check_poll_hung_probe(struct agent_core *core, struct agent_mount *mount);

/* grant.c */
void grant_handle_message(struct agent_core *core, const Claim *claim);
/* Grants `holder` without a leader and returns true, if the existing mounts allow its uses. */
bool grant_try_locally(struct agent_core *core, struct agent_holder *holder);

/* operation_steps.c */
[[gnu::format(printf, 3, 4)]] void pending_operation_fail(struct pending_operation *pending,
                                                          OperationResult__Status status,
                                                          const char *format, ...);
/* Sets pending->steps: empty if the result is already known, and nullptr if `pending` must wait. */
void operation_steps_begin(struct agent_core *core, struct agent_mount *mount,
                           struct pending_operation *pending);
/* Starts the next required step. Returns false if there is none. */
bool operation_steps_start_next(struct agent_core *core, struct agent_mount *mount,
                                struct pending_operation *pending);
void operation_steps_handle_result(struct agent_core *core, struct agent_mount *mount,
                                   struct pending_operation *pending,
                                   const struct step_result *step_result);
/* Updates the record and the journal before the result is sent. */
void operation_steps_finish(struct agent_core *core, struct agent_mount *mount,
                            struct pending_operation *pending);

/* operation_queue.c */
void operation_queue_add(struct agent_core *core, const Operation *operation, uint64_t session_id);
/* Queues an unmount whose result is not sent. */
void operation_queue_add_forget(struct agent_core *core, const char *volume_id);
void mount_reconcile(struct agent_core *core, struct agent_mount *mount);

/* holder_reconcile.c */
void holder_reconcile(struct agent_core *core, struct agent_holder *holder);
