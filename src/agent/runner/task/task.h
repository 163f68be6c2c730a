/* One task of an allocation: it is launched, runs under a shim, is reaped, and is restarted after a
 * delay if its restart policy allows. */
#pragma once
#include "agent/runner/task/state.h"
#include "shim/shim.h"

enum task_phase {
    TASK_NEW,
    TASK_LAUNCHING,
    TASK_RUNNING,         /* under a shim, or about to reattach; status->running is set later */
    TASK_REAPING,         /* until all of its processes are gone */
    TASK_RESTART_PENDING, /* waiting for the restart delay */
    TASK_DONE,
};

struct task_callbacks {
    /* The phase or the status of one of the allocation's tasks has changed. */
    void (*on_task_changed)(struct allocation_runner *allocation);
    /* A task has failed, and its restart policy allows no further attempt. */
    void (*on_task_failed)(struct allocation_runner *allocation);
};

struct task {
    struct allocation_runner *allocation;
    const TaskSpec *raw_spec; /* as in the job */
    TaskSpec *spec;           /* with variables expanded; set by the first launch */
    TaskStatus *status;       /* points into the allocation's report */
    const struct task_driver *driver;
    const struct task_callbacks *callbacks;
    char *name; /* of its container or cgroup; unique to the claim */

    enum task_phase phase;
    bool was_spawned;       /* this attempt started a shim, so reaping must succeed */
    bool has_failed;        /* this attempt failed */
    char *exit_description; /* for status messages */
    uint32_t attempt_count;
    uint64_t interval_end_ms;

    struct shim *shim;
    struct event *timer;

    /* Private to container_driver. */
    struct process *engine_process;    /* the running docker or podman command */
    struct process_identity container; /* its init process; pid is 0 until it is known */
    uint64_t sigkill_at_ms;            /* 0 until that process has been signalled */
    bool needs_removal;                /* the previous container may still have `name` */
    /* Private to exec_driver. */
    struct event *cgroup_event; /* on cgroup.events, while reaping */
};

struct task_driver {
    /* The ephemeral disk's path in the task, or nullptr for /alloc, /local and /secrets. */
    const char *disk_mount_path;
    /* Completes with task_spawn or task_abort. */
    void (*launch)(struct task *task);
    /* Called once the shim's child runs. Completes with task_mark_running. */
    void (*confirm)(struct task *task);
    /* Both or neither are set. If the task outlives the shim's child, `reattach` calls task_spawn
     * again. */
    bool (*is_running_without_shim)(const struct task *task);
    void (*reattach)(struct task *task);
    /* Sends the stop signal, and SIGKILL after the task's kill timeout. */
    void (*stop)(struct task *task);
    /* Kills and removes what remains. Completes with task_finish_reaping; retried on error. */
    void (*reap)(struct task *task);
    /* Cancels the operation in progress. */
    void (*cancel)(struct task *task);
};

extern const struct task_driver exec_driver, container_driver;

/* Borrows all arguments. */
struct task *task_new(struct allocation_runner *allocation, const TaskSpec *raw_spec,
                      TaskStatus *status, const struct task_driver *driver,
                      const struct task_callbacks *callbacks);
void task_launch(struct task *task);
/* Returns false if no previous agent started a shim for the task. */
bool task_adopt(struct task *task);
/* Reaps what a previous agent may have created, and then launches. */
void task_relaunch(struct task *task);
/* Moves the task toward TASK_DONE. The allocation's final_state must be set. */
void task_stop(struct task *task);
/* Leaves the task's processes running. */
void task_free(struct task *task);

/* For drivers. Each may be called inside the driver function that it completes. */

/* Starts a shim for `command`, after setting its log fields. */
void task_spawn(struct task *task, struct shim_command command);
void task_mark_running(struct task *task);
/* Calls the driver's confirm again after a delay. */
void task_retry_confirm(struct task *task, const struct error *err);
/* For a task that is stopping: kills the shim's child unless it exits within `timeout_ms`. */
void task_stop_shim(struct task *task, uint64_t timeout_ms);
void task_abort(struct task *task, const struct error *err);
void task_finish_reaping(struct task *task, const struct error *err);
const char *task_get_boot_id(const struct allocation_runner *allocation);
/* Returns the host path of the ephemeral disk. The caller frees it. */
char *task_get_disk_path(const struct task *task);
