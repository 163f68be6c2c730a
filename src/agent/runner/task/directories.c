#include "agent/runner/task/directories.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/random.h"

#include <errno.h>
#include <event2/event.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>

static constexpr uint64_t TRASH_DELAY_MS = 500;

char *directories_get_allocation_path(const struct task_directories *directories,
                                      const char *allocation_id, const char *leaf)
{
    return xasprintf("%s/allocations/%s/%s", directories->root, allocation_id, leaf);
}

char *directories_get_run_path(const struct task_directories *directories, const char *claim_id)
{
    return xasprintf("%s/runs/%s", directories->root, claim_id);
}

char *directories_get_log_path(const struct task_directories *directories,
                               const char *allocation_id, const char *task_name,
                               bool standard_error)
{
    cleanup_free char *leaf =
        xasprintf("logs/%s.%s", task_name, standard_error ? "stderr" : "stdout");
    return directories_get_allocation_path(directories, allocation_id, leaf);
}

int directories_open_tree(const char *directory, struct error *err)
{
    struct mount_attr attributes = { .propagation = MS_PRIVATE };
    int tree_fd =
        open_tree(AT_FDCWD, directory, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_SYMLINK_NOFOLLOW);
    if (tree_fd >= 0 &&
        mount_setattr(tree_fd, "", AT_EMPTY_PATH, &attributes, sizeof attributes) == 0)
        return tree_fd;
    error_fill_errno(err, "open %s", directory);
    close_indirect(&tree_fd);
    return -1;
}

struct process *directories_start_process(const struct task_directories *directories, int tree_fd,
                                          struct process_command command, process_done_fn *done,
                                          void *context, struct error *err)
{
    cleanup_free char *directory = xasprintf("/proc/%d/fd/%d", getpid(), tree_fd);
    command.directory = directory;
    return process_start(directories->loop, &command, 0, done, context, err);
}

/* The delay gives priority to unmounting the volumes of the task that has just ended. */
void directories_schedule_empty_trash(struct task_directories *directories)
{
    if (!evtimer_pending(directories->trash_timer, nullptr))
        evtimer_add(directories->trash_timer, TIMEVAL_MS(TRASH_DELAY_MS));
}

int directories_move_to_trash(struct task_directories *directories, const char *path,
                              struct error *err)
{
    bool exists;
    if (file_check_exists(path, &exists, err) < 0)
        return -1;
    if (!exists)
        return 0;
    char id[ID_SIZE];
    struct random random = random_create_seeded();
    random_generate_id(&random, id);
    cleanup_free char *trash = xasprintf("%s/trash", directories->root);
    cleanup_free char *target = xasprintf("%s/%s", trash, id);
    if (file_make_directories(trash, 0700, err) < 0)
        return -1;
    if (rename(path, target) < 0)
        return error_errno(err, "move %s to the trash", path);
    directories->has_new_trash = true;
    return 0;
}

int directories_touch_allocation(const struct task_directories *directories,
                                 const char *allocation_id, struct error *err)
{
    cleanup_free char *path = directories_get_allocation_path(directories, allocation_id, "");
    if (utimensat(AT_FDCWD, path, nullptr, 0) < 0 && errno != ENOENT)
        return error_errno(err, "update the modification time of %s", path);
    return 0;
}
