#include "agent/runner/task/trash.h"

#include "agent/runner/task/file_job.h"
#include "base/log.h"

#include <event2/event.h>

static void on_find_exit(void *context, const char *, const struct error *err)
{
    struct task_directories *directories = context;
    directories->trash_process = nullptr;
    if (err)
        log_warning("cannot delete all files in %s/trash: %s", directories->root, err->text);
    if (directories->has_new_trash)
        directories_schedule_empty_trash(directories);
}

static int open_trash(struct file_job *job, struct error *err)
{
    cleanup_free char *trash = xasprintf("%s/trash", job->directories.root);
    job->tree_fd = directories_open_tree(trash, err);
    return job->tree_fd < 0 ? -1 : 0;
}

static void on_trash_opened(void *context, const struct file_job *job, const struct error *err)
{
    struct task_directories *directories = context;
    directories->trash_job = nullptr;
    struct process_command command = {
        .argv = (const char *[]){ "find", ".", "-xdev", "-mindepth", "1", "-delete", nullptr },
    };
    struct error failure;
    if (!err)
        directories->trash_process = directories_start_process(directories, job->tree_fd, command,
                                                               on_find_exit, directories, &failure);
    if (!directories->trash_process)
        on_find_exit(directories, "", err ?: &failure);
}

static void on_trash_timer(evutil_socket_t, short, void *context)
{
    struct task_directories *directories = context;
    directories->has_new_trash = directories->trash_process || directories->trash_job;
    if (!directories->has_new_trash)
        directories->trash_job = file_job_submit(
            file_job_new(directories, "trash", nullptr, open_trash, on_trash_opened, directories));
}

void trash_init(struct task_directories *directories)
{
    directories->trash_timer = evtimer_new(directories->loop, on_trash_timer, directories);
}

void trash_done(struct task_directories *directories)
{
    event_free(directories->trash_timer);
    process_cancel(directories->trash_process);
}
