/* The directories and volume bind mounts of an allocation. Creating and removing them blocks. */
#pragma once
#include "agent/runner/task/directories.h"
#include "proto/holder.pb-c.h"

[[nodiscard]] int setup_create(struct task_directories *directories, const Holder *holder,
                               struct error *err);
/* Fails while a bind mount is busy. Idempotent. After the last unmount it discards the files that
 * must not outlast the claim; errors in that are only logged. */
[[nodiscard]] int setup_remove(struct task_directories *directories, const Holder *holder,
                               struct error *err);

/* The host bind mount for one of a task's mounts, with its sub-path and read-only flag applied. */
struct task_mount {
    char *path;
    const HolderSource *source;
    bool read_only;
};

/* Describes task->mounts[index]. The caller frees the result's `path`. */
struct task_mount setup_get_task_mount(const struct task_directories *directories,
                                       const Holder *holder, const TaskSpec *task, size_t index);
