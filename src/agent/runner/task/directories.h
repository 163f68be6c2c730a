/* The directories of tasks, below DIR/agent/tasks:
 *
 *     allocations/ID/disk/        what the tasks see: alloc/ and tasks/NAME/{local,secrets}/
 *     allocations/ID/incoming/    a disk being received from another node
 *     allocations/ID/owner        the claim that took over the disk after a change of node
 *     allocations/ID/logs/        NAME.stdout.N and NAME.stderr.N
 *     runs/CLAIM/                 shim directories and bind mounts of volumes
 *     trash/
 *
 * A tree is read or removed only through a non-recursive bind mount, so that no volume's files are
 * reachable from it. The caller frees returned paths. */
#pragma once
#include "base/map.h"
#include "base/system/process.h"

struct task_directories {
    struct event_base *loop;
    struct worker_pool *workers;
    char *root;
    struct map last_jobs; /* the newest unfinished struct file_job, by key */
    struct event *trash_timer;
    struct file_job *trash_job; /* opens trash/ for trash_process */
    struct process *trash_process;
    bool has_new_trash;
};

char *directories_get_allocation_path(const struct task_directories *directories,
                                      const char *allocation_id, const char *leaf);
char *directories_get_run_path(const struct task_directories *directories, const char *claim_id);
char *directories_get_log_path(const struct task_directories *directories,
                               const char *allocation_id, const char *task_name,
                               bool standard_error);

/* Like process_start, with `tree_fd`, from directories_open_tree, as the working directory. */
struct process *directories_start_process(const struct task_directories *directories, int tree_fd,
                                          struct process_command command, process_done_fn *done,
                                          void *context, struct error *err);
/* Starts trash_timer, unless it is pending. */
void directories_schedule_empty_trash(struct task_directories *directories);

/* The following functions block: call them from the work function of a file_job. */

/* Returns a descriptor of `directory` without its mounts, or -1. */
[[nodiscard]] int directories_open_tree(const char *directory, struct error *err);
/* Moves `path`, if it exists, to the trash. */
[[nodiscard]] int directories_move_to_trash(struct task_directories *directories, const char *path,
                                            struct error *err);
/* Postpones the expiry of the allocation's directory, if that exists. */
[[nodiscard]] int directories_touch_allocation(const struct task_directories *directories,
                                               const char *allocation_id, struct error *err);
