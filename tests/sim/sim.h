/* A simulated I/O layer for the leader's and the agent's state machines: one leader, several hosts
 * and a cloud driver, in virtual time. A run is determined by its seed. */
#pragma once
#include "agent/core/agent_core.h"
#include "base/string_util.h"
#include "core/state/state.h"

constexpr int HOSTS_MAX = 5;
constexpr int NODE_TIMEOUT_MS = 6000;
constexpr int CALL_TIMEOUT_MS = 10000;
#define NEVER UINT64_MAX
#define PLUGIN_ID "cloud"
#define SECRET "hunter2-never-shown"

/* Parameters drawn from the seed. Rates are in percent. */
struct scenario {
    size_t host_count, zone_count;
    int64_t slot_count;
    bool attach, stage, offline_expand, can_fence, has_rollbacks, external_detach_enabled;
    unsigned call_fault_rate;
    uint64_t call_ms, fault_every_ms, request_every_ms;
};

struct sim_packet {
    struct link link;
    uint64_t due_ms;
    void *message; /* nullptr ends the connection */
};

/* A holder's processes or binds, which outlive the agent and not the boot. */
struct sim_process {
    struct link link;
    Claim *claim;
    uint64_t healthy_ms, exit_ms;
};

struct sim_host {
    size_t index;
    char name[8], node_id[16], zone[4], boot_id[24];
    bool on, driver_up, partitioned;
    struct map journal;            /* of ProtobufCBinaryData */
    struct map journal_copy;       /* an earlier state of the journal */
    struct map volume_directories; /* disk handles, by the id of the volume */
    char *journal_id;              /* the copy that the agent keeps beside the journal */
    bool is_journal_behind;        /* its revision file */
    struct list processes;
    uint64_t fence_ms;
    bool is_fence_pending; /* by the leader that runs now */

    struct agent_core *agent_core; /* nullptr while the agent is down */
    struct list uncommitted;       /* actions that wait for a commit */
    uint64_t commit_ms;

    uint64_t session, leader_session; /* connection ids on each side; 0 if none */
    uint64_t packet_session;          /* the session that the packets belong to */
    bool hello_received;              /* its first message has arrived */
    struct list up, down;
    uint64_t connect_ms, heard_ms, heartbeat_ms, sent_revision;
};

struct sim_disk {
    char *handle;
    size_t zone;
    int64_t bytes;
    bool detached_externally; /* by a call that berth did not send */
    bool attached[HOSTS_MAX], staged[HOSTS_MAX], published[HOSTS_MAX];
    bool has_late_attach[HOSTS_MAX]; /* from a lost history, and after its deadline */
};

enum rpc { RPC_CONTROLLER, RPC_STAGE, RPC_PUBLISH, RPC_EXPAND, RPC_UNPUBLISH, RPC_UNSTAGE };

struct cloud_call {
    struct link link;
    enum rpc rpc;
    Operation *operation;
    struct sim_host *host; /* that it concerns, or nullptr */
    uint64_t step_id;
    uint64_t end_ms, response_ms;    /* response_ms < end_ms on a timeout */
    bool takes_effect, is_untracked; /* is_untracked: its sender no longer counts it as in flight */
    bool queued;
    bool is_orphan; /* its sender has crashed */
    bool is_lost;   /* sent in a history that the store has lost */
    uint64_t deadline_ms;
    OperationResult *result; /* once it has ended */
    OperationResult__Status status;
    uint32_t code;
};

struct sim {
    uint64_t seed, now_ms, next_id;
    struct random random;
    struct scenario scenario;
    bool trace, faults_disabled, restored;
    struct sim_host hosts[HOSTS_MAX];

    struct core *core; /* nullptr while the leader is down */
    struct map store, backup;
    struct map restored_store; /* the store just after the last rollback */
    struct list uncommitted;   /* of struct pending_sim_effect */
    uint64_t commit_ms, resume_ms, epoch;
    bool restoring, controller_up;
    uint64_t revision, revision_file, lost_revision;
    uint64_t detection_deadline_ms; /* of a rollback that only the nodes know of; or NEVER */
    struct map operation_ids;       /* of the operations sent to agents since the last rollback */
    bool is_history_lost;           /* from a rollback until the operator has recovered */

    struct map disks, snapshots;
    struct list driver_calls;
    struct map deleted_volume_ids;      /* ids of the volumes that a user has asked to delete */
    struct map used_disks;              /* by volume id, since an adopted disk has had two */
    struct map acknowledged_volume_ids; /* ids of the volumes whose creation was acknowledged */
    size_t event_count;                 /* incremented on each simulated event */
    size_t call_count, start_count, fence_count, rollback_count;
};

uint64_t sim_draw_below(struct sim *sim, uint64_t bound);
bool sim_draw_chance(struct sim *sim, unsigned percent);
PRINTF_LIKE(2) void sim_trace(const struct sim *sim, const char *format, ...);
PRINTF_LIKE(3)
[[noreturn]] void sim_fail(const struct sim *sim, int invariant, const char *format, ...);
#define REQUIRE(sim, holds, invariant, ...)                                                        \
    ((holds) ? (void)0 : sim_fail(sim, invariant, __VA_ARGS__))

/* Returns whether `at_ms` has been reached. Lowers `*next_ms` to `at_ms`. */
bool sim_is_due(const struct sim *sim, uint64_t at_ms, uint64_t *next_ms);

/* Stores of packed records. */
void records_put(struct map *records, const char *key, const void *data, size_t size);
void records_erase(struct map *records, const char *key);
void records_copy(struct map *to, const struct map *from);
void records_clear(struct map *records);

/* Each *_poll runs the events that are due, and lowers `*next_ms` to the time of its next one. */

void leader_start(struct sim *sim);
void leader_crash(struct sim *sim);
/* Returns whether the leader accepts input. Call leader_run after the input. */
bool leader_begin_input(struct sim *sim);
void leader_run(struct sim *sim);
/* Acknowledges the creation of `volume_id` after the pending transactions have committed. */
void leader_acknowledge_volume(struct sim *sim, const char *volume_id);
void leader_report_controller(struct sim *sim);
void leader_poll(struct sim *sim, uint64_t *next_ms);

/* Returns whether the new term starts on records that went back in time. */
bool store_begin_term(struct sim *sim);
/* Clears the rollback flag. Call when the term's initial transactions have committed. */
void store_end_start(struct sim *sim);
void store_commit_revision(struct sim *sim);
/* Returns false if the hello proved a rollback, which has restarted the leader. */
bool store_check_hello(struct sim *sim, const Hello *hello);
/* Takes a backup, or rolls the store back to the last one. */
void rollback_inject(struct sim *sim, struct sim_host *host);
void rollback_recover(struct sim *sim, struct error *err);
void rollback_poll(struct sim *sim, uint64_t *next_ms);

void host_boot(struct sim *sim, struct sim_host *host);
void host_power_off(struct sim *sim, struct sim_host *host);
void agent_start(struct sim *sim, struct sim_host *host);
void agent_crash(struct sim *sim, struct sim_host *host);
/* Saves a copy of the journal, or restarts the agent on the last copy or on an empty journal. */
void agent_roll_back_journal(struct sim *sim, struct sim_host *host);
void host_free(struct sim_host *host);
void agent_describe_host(struct sim *sim, struct sim_host *host);
/* Returns whether the agent accepts input. Call agent_run after the input. */
bool agent_begin_input(struct sim *sim, struct sim_host *host);
void agent_run(struct sim *sim, struct sim_host *host);
void host_poll(struct sim *sim, struct sim_host *host, uint64_t *next_ms);
struct sim_host *host_find_by_name(struct sim *sim, const char *name);

/* Each takes ownership of `message`. */
void network_send_to_leader(struct sim *sim, struct sim_host *host, ToServer *message);
void network_send_to_agent(struct sim *sim, struct sim_host *host, ToAgent *message);
void network_disconnect_agent(struct sim *sim, struct sim_host *host);
void network_clear(struct sim_host *host);
void network_poll(struct sim *sim, struct sim_host *host, uint64_t *next_ms);

/* An owned description of the driver, for a host or (nullptr) for the controller. */
Plugin *cloud_describe_plugin(const struct sim *sim, const struct sim_host *host);
/* Takes ownership of `operation`. `host` and `step_id` are set for node calls only. */
void cloud_start_call(struct sim *sim, enum rpc rpc, Operation *operation, struct sim_host *host,
                      uint64_t step_id);
/* The sender of these calls is gone (host nullptr: the leader). With killed, so is their driver. */
void cloud_orphan_calls(struct sim *sim, const struct sim_host *host, bool killed);
void cloud_untrack_calls(struct sim *sim, const struct sim_host *host);
/* Records an operation sent to an agent, whose calls count as lost after the next rollback. */
void cloud_record_operation(struct sim *sim, const Operation *operation);
bool cloud_has_node_call(const struct sim *sim, const struct sim_host *host);
void cloud_mark_calls_lost(struct sim *sim);
void cloud_poll(struct sim *sim, uint64_t *next_ms);
void cloud_free(struct sim *sim);

/* Preconditions and effects of driver calls on the disks. */
struct sim_disk *disks_find_by_operation(const struct sim *sim, const Operation *operation);
/* Returns false if the disk's state makes the driver refuse. */
bool disks_validate_call(struct sim *sim, const struct cloud_call *call);
void disks_apply_call(struct sim *sim, const struct cloud_call *call, OperationResult *result);

void users_send_request(struct sim *sim);
void users_delete_volume(struct sim *sim, struct volume *volume, struct error *err);
void faults_inject(struct sim *sim);
void faults_clear(struct sim *sim);

void check_call_is_durable(struct sim *sim, const Operation *operation);
void check_acknowledged_volumes(struct sim *sim);
void check_holder_start(struct sim *sim, const struct sim_host *host, const Claim *claim);
void check_no_secret(struct sim *sim, const void *data, size_t size);
/* Call when the core's run queue is empty. */
void check_idle_core(struct sim *sim);

/* Each sends user requests after the fault phase, and returns an owned description of what has
 * not converged, or nullptr. */
char *converge_workloads(struct sim *sim);
char *converge_to_empty(struct sim *sim);
