/* The agent's state machine, with no I/O, clock or globals. It tracks this node's mounts and their
 * holders, and divides operations into steps. An I/O layer supplies inputs and executes actions:
 *
 *     agent_core_set_time(core, ...);
 *     agent_core_handle_message(core, ...);     or any other inputs
 *     agent_core_run(core);
 *     while ((action = agent_core_pop_action(core))) ...
 *
 * Inputs borrow their arguments. An input that names an unknown holder or step is ignored. */
#pragma once
#include "base/error.h"
#include "base/list.h"
#include "base/random.h"
#include "base/vector.h"
#include "model/grpc_code.h"
#include "proto/holder.pb-c.h"
#include "proto/journal.pb-c.h"

struct agent_core;

/* The names of the two paths in a volume's directory. */
#define STAGING_NAME "staging"
#define TARGET_NAME "mount"

/* Borrowed until agent_core_free. */
struct agent_core_config {
    struct random random;
    const char *boot_id;
    const char *journal_id; /* for a journal that has none; nullptr or empty to generate one */
    bool is_rolled_back;    /* the journal has lost commits, so a ready mount may be in teardown */
    const char *volumes_directory; /* contains the staging and target paths */
    const char *mounts_directory;  /* contains the generated paths of mount holders */
    size_t plugin_count;
    PluginConfig *const *plugins; /* for trust_mounts */
    uint64_t watch_every_ms;      /* health check interval; with 0, only faults are reported */
};

/* Saves and erases become durable in order. Every other action waits until the preceding ones are
 * durable. */
enum action_kind {
    ACTION_SAVE,       /* key, message: a journal record */
    ACTION_ERASE,      /* key */
    ACTION_SEND,       /* message: a ToServer; dropped if the session has ended since */
    ACTION_DISCONNECT, /* likewise; the I/O layer closes the connection and reports the disconnect
                        */

    /* message: a Holder */
    ACTION_START, /* completed by agent_core_handle_holder_started; may repeat for a bound mount */
    ACTION_STOP,  /* completed by agent_core_handle_holder_stopped */
    ACTION_ADOPT, /* the spec of a recovered task has arrived */
    ACTION_CHANGED, /* its state or its wait reason has changed */

    /* Mount steps. message: a MountStep. Each is completed by one agent_core_complete_step. These
       are CSI node calls, which must complete by `deadline_ms`: */
    ACTION_STAGE,
    ACTION_PUBLISH,
    ACTION_EXPAND,
    ACTION_UNPUBLISH,
    ACTION_UNSTAGE,
    ACTION_STATS, /* returns health */
    /* These are system calls on a worker thread, which may hang: */
    ACTION_PREPARE, /* create the directory and the staging path */
    ACTION_VERIFY,  /* check that the target is a live mount, and apply the operation's ownership;
                       returns device and health, with health->repair if a failure needs one */
    ACTION_EVICT,   /* remove other namespaces' mounts at the previous, target and staging paths */
    ACTION_VERIFY_UNUSED, /* remove the empty directories; verify that the device is unused */
};

constexpr size_t ACTION_KIND_COUNT = ACTION_VERIFY_UNUSED + 1;

bool action_is_mount_step(enum action_kind kind);

struct agent_action {
    struct link link; /* for use by the action's owner */
    enum action_kind kind;
    uint64_t id, deadline_ms; /* of a mount step */
    void *message;            /* an owned arena message */
    char key[];
};

void action_free(struct agent_action *action);

/* The result of a mount step; for a worker step, OK or FAILED. `device` and `health` may be
 * nullptr. */
struct step_result {
    const OperationResult *operation_result;
    const Device *device;
    const Health *health;
};

/* The code of an ACTION_VERIFY that failed because the target is not a mount point. */
constexpr uint32_t STEP_ERROR_NOT_MOUNTED = GRPC_NOT_FOUND;

struct agent_core *agent_core_new(const struct agent_core_config *config);
/* Accepts nullptr. */
void agent_core_free(struct agent_core *core);

/* Start-up: set the time, load each record in any order, set the host, then start. An unknown `key`
 * is ignored. Commands, containers and tasks that may have started in this boot are RUNNING
 * afterwards; the I/O layer calls agent_core_handle_holder_stopped for those that have exited. */
[[nodiscard]] int agent_core_load_record(struct agent_core *core, const char *key, const void *data,
                                         size_t size, struct error *err);
void agent_core_start(struct agent_core *core);
/* Reconciles the records with `state`. Call it after agent_core_start and before the first run. A
 * user without a record becomes a running holder; if it is a task, its claim has no spec. */
void agent_core_recover(struct agent_core *core, const KernelState *state);
/* Returns true if `use` is of a recovered holder, and has the volume's id as its name. */
bool volume_use_is_unnamed(const VolumeUse *use);
/* Call it again whenever a plugin changes. The core sets the boot id and the journal id. */
void agent_core_set_host(struct agent_core *core, const Host *host);

/* `now_ms` must not decrease. */
void agent_core_set_time(struct agent_core *core, uint64_t now_ms);
void agent_core_run(struct agent_core *core);
/* Returns the oldest action, which the caller owns, or nullptr if there is none. */
struct agent_action *agent_core_pop_action(struct agent_core *core);
/* Returns the time at which agent_core_run has work without any input, or UINT64_MAX. */
uint64_t agent_core_get_next_timer_ms(const struct agent_core *core);

/* The link. The I/O layer handles heartbeats, `prepare` and relays, which need no journal. */
void agent_core_handle_connect(struct agent_core *core);
void agent_core_handle_message(struct agent_core *core, const ToAgent *message);
void agent_core_handle_disconnect(struct agent_core *core);

void agent_core_complete_step(struct agent_core *core, const char *volume_id, uint64_t id,
                              const struct step_result *step_result);

/* Holders. A returned pointer is valid until the next input or run. */

/* Creates a mount, command or container holder from `request`, whose claim has the kind, namespace,
 * holder and uses. An equal mount or command that exists is returned instead, and such a mount is
 * started again. */
const Holder *agent_core_open_holder(struct agent_core *core, const Holder *request,
                                     struct error *err);
/* Withdraws a waiting holder, or stops a started one. */
void agent_core_close_holder(struct agent_core *core, const char *id);
/* If `err` is set for a first start, the start had no effect and the holder ends. */
void agent_core_handle_holder_started(struct agent_core *core, const char *id,
                                      const struct error *err);
/* The holder has stopped, on request or by itself. If `err` is set, the stop failed and the holder
 * still uses its volumes. */
void agent_core_handle_holder_stopped(struct agent_core *core, const char *id,
                                      const struct error *err);
/* Sends a task's state to the leader. The last `report` is also sent with the release. */
void agent_core_report_task(struct agent_core *core, const Report *report);

const Holder *agent_core_get_holder(const struct agent_core *core, const char *id);
/* Returns the mount holder at `path` or, if that is nullptr, at the generated path of `volume`. */
const Holder *agent_core_find_mount_holder(const struct agent_core *core, const char *namespace,
                                           const char *volume, const char *path);
/* Returns every Holder, oldest first. Release the vector with vector_done. */
struct vector agent_core_list_holders(const struct agent_core *core);
/* Returns the record of a volume that may be staged or published on this node, or nullptr. */
const MountRecord *agent_core_get_mount(const struct agent_core *core, const char *volume_id);
const Host *agent_core_get_host(const struct agent_core *core);
