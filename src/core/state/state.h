/* The core's state, and read-only predicates on it. */
#pragma once
#include "base/string_util.h"
#include "core/query.h"
#include "model/name.h"

/* For predicates that report why they fail. `ret_reason` may be nullptr; the caller frees the
 * text. */
#define SET_REASON(ret_reason, ...)                                                                \
    ((ret_reason) ? (void)(*(ret_reason) = xasprintf(__VA_ARGS__)) : (void)0)
#define FAIL_WITH_REASON(ret_reason, ...) (SET_REASON(ret_reason, __VA_ARGS__), false)

static constexpr int CLAIM_USES_MAX = 64;
/* The most that one step or request may save. With the rest of its transaction, that stays within
 * etcd's 1.5 MiB; a transaction that cannot be saved would end the leader's term. */
static constexpr size_t TRANSACTION_MAX_BYTES = 1 << 20;
/* An agent redials within 1 s, and abandons an unanswered dial after 4 s. */
static constexpr uint64_t FIND_LEADER_MS = 6000;
/* The delay before an inconclusive listing is repeated. */
static constexpr uint64_t AUDIT_RELIST_MS = 1000;

struct driver_call {
    uint64_t id;
    Step step;
    const struct operation_type *type;
    struct object *owner; /* enqueued when the call ends */
    struct attempt *attempt;
    struct node *node; /* the attachment's node, or nullptr */
    int64_t bytes;     /* as requested */
    uint64_t index;    /* core->index when it was sent */
    uint64_t deadline_ms;
    /* Runs once, after `attempt` is updated. It may free the owner. */
    void (*done)(struct core *core, const struct driver_call *call, const OperationResult *result);
};

enum operation_executor { EXECUTOR_CONTROLLER, EXECUTOR_AGENT };

struct operation_builder;

/* One row of the table in volume/operation.c. */
struct operation_type {
    const char *progress_text, *done_text;
    bool (*precondition)(const struct core *core, const void *target, Step step, char **ret_reason);
    /* Stores the intent, and fills builder->operation and builder->call. */
    void (*build)(struct core *core, struct operation_builder *builder);
    void (*on_done)(struct core *core, const struct driver_call *call,
                    const OperationResult *result);
    void (*on_sent)(struct core *core, const struct operation_builder *builder); /* optional */
    enum operation_executor executor;
    bool is_read; /* success emits no event */
    Step undoes;  /* the step that it must not overtake */
};

/* `id` is nullptr if the name is the store key, and `name` if users cannot watch the object. */
struct object_identity {
    const void *record;
    char *id, *namespace, *name, *plugin;
};

/* One row of the table in core.c. A member that does not apply to the kind is nullptr. */
struct object_type {
    const char *name; /* the first component of its store keys, watch topics and events */
    struct object_identity (*get_identity)(const void *object);
    const ProtobufCMessageDescriptor *descriptor;
    void (*load)(struct core *core, void *record); /* takes ownership of record */
    void (*reconcile)(struct core *core, void *object);
    void (*free)(void *object);
    size_t map_offset; /* in struct core, of the map that owns the objects */
};

enum volume_call_state { CALLS_NONE, CALLS_AGENTS_ONLY, CALLS_EXCLUSIVE };

struct zone_capacity {
    Topology *topology;
    int64_t bytes; /* negative if unknown */
};

enum audit_phase { AUDIT_IDLE, AUDIT_READING_CAPACITY, AUDIT_LISTING, AUDIT_CONFIRMING };

struct audit {
    struct attempt attempt;
    enum audit_phase phase;
    uint64_t next_ms, next_page_ms;
    struct vector zone_capacities;
    size_t measured_count;
    char *page_token;
    size_t page_count, unknown_disks;
    struct vector lookup_queue; /* volume ids */
    char *lookup_id;            /* of the volume that is being looked up */
};

/* A name as a command-line argument, with --namespace if needed. */
struct name_argument {
    char text[2 * NAME_MAX_BYTES + 24];
};

struct core {
    struct core_config config;
    const struct object_type *object_types; /* by kind */
    uint64_t now_ms, wall_ms;
    uint64_t index; /* increases with every status change, also across restarts */

    struct map volumes, claims, snapshots, jobs, allocations;    /* by id */
    struct map nodes, controllers;                               /* by name */
    struct map volume_names, snapshot_names, job_names, classes; /* by NAMESPACE/NAME */
    struct map disks;                                            /* volumes, by identity_key */
    struct map removed_nodes;                                    /* records, by name */
    struct map groups; /* maps of volumes by id, by NAMESPACE/GROUP */
    struct list pending_volumes, unplaced_jobs;
    struct list metadata_queue; /* volumes that wait for metadata_call_count to fall */
    size_t metadata_call_count;
    size_t unreported_node_count;
    struct list alias_claims; /* those with unknown uses */
    struct recovery recovery;
    bool has_unverified_volumes; /* in this term, now or earlier */
    bool has_lost_calls; /* calls that a rollback lost may have been running at the term's start */
    uint64_t started_ms; /* of this term */
    bool is_store_unconfirmed; /* no node has yet confirmed that the store is current */
    struct list witnesses;     /* the connected nodes that keep the roster */
    bool is_roster_stale;
    uint64_t verification_start_ms; /* when lost nodes have had time to report; or 0 */
    uint64_t nodes_version;         /* increases with every change to a node */

    struct object failure_detector;
    uint64_t next_heartbeat_ms;
    uint64_t listening_since_ms; /* since the leader's start, or its last pause */
    uint64_t no_fence_until_ms;
    bool majority_unresponsive;

    struct list run_queues[KIND_COUNT];
    bool claims_unsorted;
    struct vector timer_heap;
    struct map calls;
    uint64_t next_call_id, next_sequence;
    struct list changed_objects;                 /* in the open transaction */
    struct list pending_erases, pending_effects; /* the open transaction's effects */
    size_t transaction_bytes;                    /* the approximate size of its records */
    struct list effects;
    uint64_t busy_until_ms;
};

/* ---- text.c ---- */
/* Frees `*field` and stores `text`, taking ownership. nullptr equals "". Returns whether the value
 * changed. */
bool replace_string(char **field, char *text);
struct name_argument format_name_argument(const char *namespace, const char *name);
struct name_argument volume_format_argument(const struct volume *volume);

/* ---- volume.c ---- */
bool attachment_is_possibly_mounted(const struct attachment *attachment);
/* Whether the disk is, or may be, attached or mounted. */
bool attachment_has_disk(const struct attachment *attachment);
/* Whether it has the disk or a holder. */
bool attachment_is_active(const struct attachment *attachment);
bool attachment_is_ready(const struct attachment *attachment);
const char *attachment_get_plugin_id(const struct attachment *attachment);
const char *volume_get_name(const struct volume *volume);
bool volume_is_created_by_berth(const Volume *record);
[[nodiscard]] int volume_check_disk_unregistered(const struct core *core, const char *driver,
                                                 const char *handle, struct error *err);
[[nodiscard]] int volume_check_ready(const struct volume *volume, struct error *err);
enum volume_call_state volume_get_call_state(const struct volume *volume);
bool volume_is_busy(const struct volume *volume);

/* ---- snapshot.c ---- */
bool snapshot_has_driver_handle(const Snapshot *record);
bool step_is_snapshot_create(Step step);
Step snapshot_get_next_step(const struct snapshot *snapshot);
/* Whether a remaining call needs its volumes' disks. */
bool snapshot_needs_sources(const struct snapshot *snapshot);
bool snapshot_needs_call_slots(const struct snapshot *snapshot);

/* ---- node.c ---- */
uint64_t core_get_heartbeat_interval_ms(const struct core *core);
bool node_is_in_use(const struct node *node);
/* Created on first use, and freed with the node. */
struct plugin_usage *node_get_plugin_usage(struct node *node, const char *plugin);
/* On false, the reason warns that the node may still be writing, and gives the fence command. */
bool node_is_responsive(const struct node *node, char **ret_reason);
/* Returns when every call to `plugin` that `node` began before it last connected has timed out. */
uint64_t node_get_call_deadline_ms(const struct core *core, const struct node *node,
                                   const char *plugin);

/* ---- plugin.c ---- */
struct zone_capacity *zone_capacities_find(const struct vector *zone_capacities,
                                           const Topology *topology);
/* False if the driver has reported less than `bytes` of capacity in `topology`. */
bool plugin_has_zone_capacity(const struct core *core, const char *plugin, const Topology *topology,
                              int64_t bytes);
/* False once it is known that no audit will show where the driver's disks are attached. */
bool controller_can_list_attachments(const struct core *core, const struct controller *controller);
uint64_t plugin_get_call_timeout_ms(const struct core *core, const char *plugin);
/* Returns no features if this server has no socket for `plugin`, and nullptr until the driver's
 * first response. */
const Features *controller_get_features(const struct core *core, const char *plugin);
bool controller_is_ready(const struct core *core, const char *plugin, char **ret_reason);
/* Whether the controller is ready and runs `driver`, if that is not empty. Another driver would
 * return OK for a detach or a delete. `owner` is the noun for the object, in the reason. */
bool controller_is_running_driver(const struct core *core, const char *id, const char *driver,
                                  const char *owner, char **ret_reason);
/* The same for the volume's driver, or its source's until the disk is created. */
bool controller_can_serve_volume(const struct core *core, const struct volume *volume,
                                 char **ret_reason);
/* Returns the plugin's status from its controller or any node, preferring one with a driver
 * name. */
const Plugin *plugin_find(const struct core *core, const char *id);
/* Returns the driver's name, or nullptr if no socket has reported it. */
const char *plugin_get_driver(const struct core *core, const char *id);
/* Whether the server has no socket for the plugin, and no node reports that it has no
 * controller. */
bool controller_is_missing(const struct core *core, const char *id);
const Features *volume_get_features(const struct core *core, const struct volume *volume);

/* ---- job.c ---- */
/* Returns an attachment of a granted claim that is not mounted, preferring a failed one; or
 * nullptr. */
const struct attachment *claim_find_pending_attachment(const struct claim *claim);
/* The name of the volume that the allocation with this index uses. The caller frees it. */
char *volume_request_format_name(const VolumeRequest *request, uint32_t index);
/* Returns nullptr if the job no longer requires the allocation. */
const GroupSpec *allocation_get_group(const struct allocation *allocation);
/* Returns an attachment that the allocation used last and that has no holder, or nullptr. */
const struct attachment *allocation_find_unused_attachment(const struct core *core,
                                                           const struct allocation *allocation);

/* ---- alias.c ---- */
/* Returns the node's unknown mount with `volume_id`, or nullptr. */
MountReport *alias_find_mount(const struct node *node, const char *volume_id);
struct volume *alias_find_volume(const struct core *core, const MountReport *mount);
/* Returns the ready or deleting volume that has adopted the disk of `mount` (may be nullptr), or
 * nullptr. */
struct volume *alias_find_adopted_volume(const struct core *core, const MountReport *mount);
/* Whether the claim uses the volume's disk under an alias. */
bool alias_is_held_by(const struct core *core, const struct volume *volume,
                      const struct claim *claim);
/* Returns one such claim on `node`, or on any node if that is nullptr. */
const struct claim *alias_find_holding_claim(const struct core *core, const struct volume *volume,
                                             const struct node *node);
/* Fails if a holder still uses a disk under this name, which a new volume would replace with an
 * empty one. */
[[nodiscard]] int alias_check_name(const struct core *core, const char *namespace, const char *name,
                                   struct error *err);
