/* The objects that the leader tracks. Each owns its stored record, and adds state that can be
 * rebuilt or lost. Outside the core they are read-only, and pointers are valid until the next
 * input. */
#pragma once
#include "base/map.h"
#include "base/vector.h"
#include "core/core.h"
#include "model/message.h"

/* In run queue priority order: a claim is granted before its volume is found to be unclaimed. */
enum object_kind {
    KIND_NODE,
    KIND_JOB,
    KIND_CLAIM,
    KIND_SNAPSHOT,
    KIND_VOLUME,
    KIND_CONTROLLER,
    KIND_FAILURE_DETECTOR,
    KIND_ALLOCATION,
    KIND_CLASS,
    KIND_RECOVERY,
    KIND_COUNT,
};

/* The first member of every object. */
struct object {
    enum object_kind kind;
    bool is_dirty;
    bool is_size_counted; /* in core->transaction_bytes */
    uint64_t index;       /* core->index at its last status change */
    struct link run_queue_link, transaction_link;
    uint64_t timer_ms;
    size_t timer_heap_index; /* 1-based; 0 if no timer is armed */
};

/* The retry state of one step. */
struct attempt {
    struct driver_call *call; /* in flight */
    Step step;
    bool is_repeat; /* the previous call may still be running */
    bool is_final;  /* not retried until a user changes something */
    uint32_t failure_count;
    uint64_t retry_ms;
    char *error;
};

/* What this leader may do with the name that the pool has for a volume's disk. */
enum disk_name_state {
    DISK_NAME_UNCHECKED, /* read it first: the records may be older than the pool */
    DISK_NAME_NEWER,     /* keep it, until `berth recover` renames the volume */
    DISK_NAME_WRITABLE,
    DISK_NAME_RELEASING, /* clear it, for a deregister */
    DISK_NAME_RELEASED,
};

/* See volume/disk_metadata.c. */
struct disk_metadata_state {
    enum disk_name_state name_state;
    uint64_t release_deadline_ms;
    char *sent_name; /* by the write in flight; nullptr if that keeps the name */
    uint64_t sent_hash;
    struct link queue_link;
};

struct volume {
    struct object object;
    Volume *record;
    struct vector attachments;
    struct vector claims;                  /* oldest first */
    struct vector snapshots;               /* of this volume, oldest first */
    struct attempt attempt;                /* of the steps that involve no node */
    struct snapshot *snapshot_in_progress; /* whose call occupies the volume's call slot */
    struct link pending_link;
    struct disk_metadata_state metadata;
    size_t source_reference_count;   /* clones in progress */
    uint64_t inherited_until_ms;     /* when record->inherited times out */
    struct vector bound_allocations; /* the allocations that used it last, once for each use */
    uint64_t last_step_index;        /* core->index when a step last ended */
    bool is_loaded_from_store;       /* so it may predate a rollback */
    uint64_t modified_index;         /* core->index when its mutable parameters were last set */
    int64_t
        auto_expanded_from_bytes; /* the file system size that last triggered an auto-expansion */
    bool is_described;            /* a lookup of the adopted disk has completed */
    bool drift_unconfirmed; /* a listing differed from the records, and a lookup must confirm it */
    bool was_listed;        /* by the audit in progress */
    bool is_unlisted;       /* the built-in driver's last listing omitted it */
    uint8_t required_listing_count; /* before an unverified volume that they omit is verified */
    char *location;                 /* see disk_identity_get_location; or nullptr */
    char *unexpected_node_id;       /* attached there without berth's request; or nullptr */
    char *condition;                /* from the controller; nullptr when normal */
    char *drift_text;               /* or nullptr */
};

struct attachment {
    Attachment *record; /* within the volume's */
    struct volume *volume;
    struct node *node;
    struct link node_link, call_limit_link;
    bool may_have_own_mount; /* under the volume's id, and not only under an alias */
    bool alias_is_next;      /* the next unmount is for the alias */
    bool is_reported_ready, has_unknown_call; /* as of the last hello; see Mounted */
    size_t holder_count;                      /* uses by granted claims */
    struct attempt attempt;
    StepState state_before_step; /* restored if the step is refused */
    Health *health;              /* the agent's last report, or nullptr */
};

struct claim {
    struct object object;
    Claim *record;
    struct node *node;
    struct vector volumes;         /* one for each use */
    struct allocation *allocation; /* of a task, unless its job is unknown */
    struct link node_link, task_link, slot_wait_link, disk_source_link;
    struct vector slot_reservations;      /* the plugin_usages in which it has reserved a slot */
    const struct volume *blocking_volume; /* which is in use elsewhere */
    bool was_mounted; /* all its volumes were mounted once, so a later failure does not end it */
    bool is_node_ineligible;  /* for one of its volumes */
    bool is_outdated;         /* the task differs from its job's spec, */
    uint64_t checked_version; /* as of this version */
    bool agent_notified;      /* of the grant or revoke, on this connection */
    bool prepare_sent;        /* on this connection */
    uint64_t report_after_ms;
    char *last_wait_reason; /* sent to the agent */
    struct link alias_link;
};

/* One plugin's usage on one node. */
struct plugin_usage {
    size_t attachment_count;
    size_t reserved_count; /* slots, for tasks that are not granted yet */
    size_t call_count;     /* attaches and detaches in flight */
    struct list waiting_claims;
    struct list waiting_attachments;
};

struct node {
    struct object object;
    Node *record;
    struct list attachments, claims, tasks;
    struct list outgoing_disks; /* claims elsewhere that have yet to fetch an ephemeral disk */
    struct map plugin_usages;   /* by plugin */
    struct link witness_link;
    bool is_connected;
    bool is_unresponsive; /* it has missed heartbeats */
    bool is_lost;         /* unresponsive for longer than the node timeout */
    uint32_t missed_heartbeat_count;
    uint64_t probe_deadline_ms; /* unresponsive unless a message arrives by then; or 0 */
    uint64_t connected_ms, last_message_ms;
    uint64_t resync_ms;
    uint64_t disconnected_ms; /* not updated if it was already lost */
    bool is_declared_off;     /* fenced once it is confirmed unresponsive */
    struct attempt fence;
};

/* A plugin whose controller this leader can reach. */
struct controller {
    struct object object;
    PluginConfig *config;
    Plugin *plugin;
    struct audit *audit;
    struct vector zones; /* usable topologies, borrowed; valid as of zones_version */
    uint64_t zones_version;
    uint64_t audited_ms;      /* Unix time; 0 before the first audit */
    bool is_listing_required; /* unverified volumes wait for it */
    size_t unknown_disks;
    char *audit_error;
};

struct snapshot {
    struct object object;
    Snapshot *record;
    struct attempt attempt;
    size_t source_reference_count; /* volumes that are being restored from it */
    uint32_t poll_count;
};

/* The index of one group of a job's current spec. */
struct job_group {
    const GroupSpec *spec;
    GroupSpec *agent_spec;           /* owned; nullptr until it is first needed */
    struct allocation **allocations; /* spec->count entries, by index; nullptr where missing */
};

/* One reconciliation of all of a job's allocations. A large job's takes several slices. */
struct job_pass {
    bool is_active;
    bool must_repeat;    /* the job changed after the pass began */
    size_t retire_count; /* of job->allocations, which are checked from the last one down */
    size_t group_index;  /* with allocation_index: the next allocation to reconcile */
    size_t allocation_index;
    uint64_t resume_ms; /* when the next slice may run; 0 before the first ends */
    uint64_t retry_ms;  /* the earliest of the failed allocations so far; or 0 */
};

struct job {
    struct object object;
    Job *record;
    struct vector allocations;
    struct link unplaced_link;
    bool has_new_spec;        /* no pass has completed on its current spec */
    struct job_group *groups; /* one for each of the spec's */
    struct map groups_by_name;
    struct map volume_sources; /* the set of its volume blocks' sources and clone sources */
    struct job_pass pass;
    uint64_t placement_round; /* increases whenever a failed placement may now succeed */
    bool waits_for_release;   /* see jobs_retry_after_release */
};

struct allocation {
    struct object object;
    Allocation *record;
    struct job *job;
    struct job_group *group; /* nullptr if the job's spec has no such allocation */
    struct vector claims;    /* oldest first: the one that runs, then its successor */
    uint64_t retry_ms;
    uint64_t failed_round;   /* job->placement_round when no node was eligible */
    char *placement_failure; /* why no node, or no other node, is eligible */
};

struct class
{
    struct object object;
    VolumeSpec *record;
};

struct recovery {
    struct object object;
    Recovery *record; /* nullptr unless the cluster is recovering from a rollback */
};
