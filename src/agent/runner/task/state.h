/* The state that the files of the task runner share. */
#pragma once
#include "agent/runner/runner.h"
#include "agent/runner/task/directories.h"

#include <netinet/in.h>

enum allocation_runner_phase {
    ALLOCATION_RUNNER_FETCHING,  /* receiving the ephemeral disk */
    ALLOCATION_RUNNER_BINDING,   /* creating directories and bind mounts */
    ALLOCATION_RUNNER_ACTIVE,    /* until all tasks are done */
    ALLOCATION_RUNNER_UNBINDING, /* retried until it succeeds */
};

struct allocation_runner {
    struct task_runner_state *runner;
    struct link launch_link;
    Holder *holder;             /* a copy from the start or adoption */
    const AllocationSpec *spec; /* points into `holder` */
    Report *report, *published_report;
    struct vector tasks;
    char address[INET_ADDRSTRLEN]; /* empty until it has been looked up */
    uint32_t *ports;               /* host ports, parallel to spec->group->ports */

    enum allocation_runner_phase phase;
    Allocation__State final_state; /* PENDING until allocation_runner_stop */
    uint64_t healthy_at_ms;        /* 0 until all tasks run, and after a task fails */
    struct event *reconcile_timer;
    struct file_job *file_job; /* creates or removes the setup */
};

struct task_runner_state {
    struct agent *agent;
    struct task_directories directories;
    struct map allocations;         /* struct allocation_runner, by claim ID */
    struct list senders, receivers; /* of ephemeral disks */
    struct list launch_queue;       /* allocations whose setup has finished */
    struct event *expiry_timer, *launch_timer;
    bool is_docker_pruned; /* Docker has no containers from earlier boots */

    /* Called by disk receivers. `loss_reason` says why the disk starts empty, or is nullptr. */
    void (*on_disk_ready)(struct allocation_runner *allocation, const char *loss_reason);
    void (*on_disk_wait)(struct allocation_runner *allocation, const char *reason);
};

/* Sends `relay`, whose kind, id and peer must be set. */
void task_runner_send_relay(struct agent *agent, Relay *relay);
/* Returns true if an allocation_runner exists for `allocation_id`. */
bool task_runner_has_allocation(const struct task_runner_state *runner, const char *allocation_id);
