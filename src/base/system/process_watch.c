/* The pidfd-based functions of process.h. */
#include "base/file.h"
#include "base/memory.h"
#include "base/system/process.h"

#include <errno.h>
#include <event2/event.h>
#include <string.h>
#include <sys/pidfd.h>
#include <sys/wait.h>

struct process_watch {
    struct event *event;
    process_exit_fn *exited;
    void *context;
};

static int fail_process_not_found(pid_t pid, struct error *err)
{
    return error_set(err, ERROR_NOT_FOUND, "process %d is gone", pid);
}

int process_get_identity(pid_t pid, struct process_identity *ret, struct error *err)
{
    constexpr int START_TIME_FIELD = 22;
    cleanup_free char *path = xasprintf("/proc/%d/stat", pid);
    cleanup_free char *line = nullptr;
    if (file_read(path, 4096, &line, nullptr, err) < 0)
        return errno == ENOENT || errno == ESRCH ? fail_process_not_found(pid, err) : -1;
    /* Field 2 is the command name, which may contain spaces and parentheses. */
    const char *cursor = strrchr(line, ')');
    for (int field = 2; cursor && field < START_TIME_FIELD; field++)
        cursor = strchr(cursor + 1, ' ');
    if (!cursor)
        return error_set(err, ERROR_SYSTEM, "%s holds no start time", path);
    *ret = (struct process_identity){ .pid = pid, .start_ticks = strtoull(cursor, nullptr, 10) };
    return 0;
}

int process_open_pidfd(struct process_identity identity, struct error *err)
{
    int fd = pidfd_open(identity.pid, 0);
    /* EINVAL or ENOENT, depending on the kernel version, means that a thread has reused the pid. */
    if (fd < 0 && (errno == ESRCH || errno == EINVAL || errno == ENOENT))
        return fail_process_not_found(identity.pid, err);
    if (fd < 0)
        return error_errno(err, "watch process %d", identity.pid);
    /* Checked after pidfd_open, so that the descriptor cannot refer to a process that reused the
     * pid. */
    struct process_identity current;
    int status = process_get_identity(identity.pid, &current, err);
    if (status == 0 && current.start_ticks == identity.start_ticks)
        return fd;
    close(fd);
    return status == 0 ? fail_process_not_found(identity.pid, err) : -1;
}

static void on_pidfd_readable(evutil_socket_t fd, short, void *context)
{
    struct process_watch watch = *(struct process_watch *)context;
    siginfo_t info;
    int status = -1;
    if (waitid(P_PIDFD, (id_t)fd, &info, WEXITED) == 0)
        status = info.si_status + (info.si_code == CLD_EXITED ? 0 : 128);
    process_watch_cancel(context);
    watch.exited(watch.context, status);
}

struct process_watch *process_watch_start(struct event_base *loop, struct process_identity identity,
                                          process_exit_fn *exited, void *context, struct error *err)
{
    int fd = process_open_pidfd(identity, err);
    if (fd < 0)
        return nullptr;
    struct process_watch *watch = xmalloc(sizeof *watch);
    *watch =
        (struct process_watch){ .event = event_new(loop, fd, EV_READ, on_pidfd_readable, watch),
                                .exited = exited,
                                .context = context };
    event_add(watch->event, nullptr);
    return watch;
}

void process_watch_signal(const struct process_watch *watch, int signal)
{
    pidfd_send_signal(event_get_fd(watch->event), signal, nullptr, 0);
}

void process_watch_cancel(struct process_watch *watch)
{
    if (!watch)
        return;
    int fd = event_get_fd(watch->event);
    event_free(watch->event);
    close(fd);
    free(watch);
}
