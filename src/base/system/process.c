#include "base/system/process.h"

#include "base/clock.h"
#include "base/memory.h"
#include "base/vector.h"

#include <ctype.h>
#include <errno.h>
#include <event2/buffer.h>
#include <event2/event.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/pidfd.h>
#include <sys/wait.h>

static constexpr int OUTPUT_LIMIT_BYTES = 1024 * 1024;
static constexpr int QUOTED_OUTPUT_MAX_BYTES = 400;
static constexpr int PASSED_FD = 3;

/* A running program whose output is collected. */
struct child_process {
    char *name;
    pid_t pid;
    int pid_fd, output_fd;
    struct evbuffer *output;
};

struct process {
    struct child_process child;
    struct event *output_event, *exit_event;
    bool timed_out;
    process_done_fn *done;
    void *context;
};

static bool is_variable_overridden(const char *const *items, const char *item)
{
    size_t length = strcspn(item, "=") + 1;
    for (; items && *items; items++)
        if (strncmp(*items, item, length) == 0)
            return true;
    return false;
}

static char **build_environment(const struct process_command *command)
{
    cleanup_vector struct vector items = {};
    for (char **item = environ; *item && !command->clean_environment; item++)
        if (!is_variable_overridden(command->environment, *item))
            vector_append(&items, *item);
    for (const char *const *item = command->environment; item && *item; item++)
        vector_append(&items, (char *)*item);
    char **environment = xcalloc(items.count + 1, sizeof *environment);
    for (size_t i = 0; i < items.count; i++)
        environment[i] = items.items[i];
    return environment;
}

/* Returns 0 or an error number. The caller destroys `actions` either way. */
static int init_file_actions(posix_spawn_file_actions_t *actions,
                             const struct process_command *command, int output_fd)
{
    int status = posix_spawn_file_actions_init(actions);
    if (!status && output_fd >= 0)
        status = posix_spawn_file_actions_adddup2(actions, output_fd, STDOUT_FILENO)
                     ?: posix_spawn_file_actions_adddup2(actions, output_fd, STDERR_FILENO);
    if (!status && command->pass_fd)
        status = posix_spawn_file_actions_adddup2(actions, command->pass_fd, PASSED_FD);
    if (!status && command->directory)
        status = posix_spawn_file_actions_addchdir_np(actions, command->directory);
    if (status)
        return status;
    return posix_spawn_file_actions_addclosefrom_np(actions, PASSED_FD + (command->pass_fd != 0))
               ?: posix_spawn_file_actions_addopen(actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
}

static void init_spawn_attributes(posix_spawnattr_t *attributes)
{
    sigset_t signals;
    posix_spawnattr_init(attributes);
    sigemptyset(&signals);
    posix_spawnattr_setsigmask(attributes, &signals);
    sigfillset(&signals);
    posix_spawnattr_setsigdefault(attributes, &signals);
    posix_spawnattr_setflags(attributes,
                             POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
}

int process_spawn(const struct process_command *command, int output_fd, pid_t *ret,
                  struct error *err)
{
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    int status = init_file_actions(&actions, command, output_fd);
    init_spawn_attributes(&attributes);
    cleanup_free char **environment = build_environment(command);
    if (status == 0)
        status = posix_spawnp(ret, command->argv[0], &actions, &attributes,
                              (char *const *)command->argv, environment);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    if (status == 0)
        return 0;
    return error_set(err, status == ENOENT ? ERROR_NOT_FOUND : ERROR_SYSTEM, "run %s: %s",
                     command->argv[0], strerror(status));
}

static int start_child(struct child_process *child, const struct process_command *command,
                       struct error *err)
{
    int pipe_fds[2];
    if (pipe2(pipe_fds, O_CLOEXEC) < 0)
        return error_errno(err, "run %s", command->argv[0]);
    int status = process_spawn(command, pipe_fds[1], &child->pid, err);
    close(pipe_fds[1]);
    if (status == 0 && (child->pid_fd = pidfd_open(child->pid, 0)) < 0) {
        status = error_errno(err, "watch %s", command->argv[0]);
        kill(-child->pid, SIGKILL);
        waitpid(child->pid, nullptr, 0);
    }
    if (status < 0) {
        close(pipe_fds[0]);
        return -1;
    }
    fcntl(pipe_fds[0], F_SETFL, O_NONBLOCK);
    child->output_fd = pipe_fds[0];
    child->output = evbuffer_new();
    child->name = xstrdup(command->argv[0]);
    return 0;
}

/* Reads up to one pipe buffer. Returns false at end of file. */
static bool read_child_output(struct child_process *child)
{
    char chunk[64 * 1024];
    ssize_t count = read(child->output_fd, chunk, sizeof chunk);
    if (count <= 0)
        return count < 0;
    evbuffer_add(child->output, chunk, (size_t)count);
    size_t size = evbuffer_get_length(child->output);
    if (size > OUTPUT_LIMIT_BYTES)
        evbuffer_drain(child->output, size - OUTPUT_LIMIT_BYTES);
    return true;
}

static int check_exit_status(const char *name, int status, const char *output, struct error *err)
{
    if (status == 0)
        return 0;
    size_t end = strlen(output);
    while (end > 0 && isspace((unsigned char)output[end - 1]))
        end--;
    size_t start = end > QUOTED_OUTPUT_MAX_BYTES ? end - QUOTED_OUTPUT_MAX_BYTES : 0;
    return error_set(err, ERROR_SYSTEM, "%s %s %d%s%.*s", name,
                     WIFEXITED(status) ? "exited with status" : "was killed by signal",
                     WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status), end ? ": " : "",
                     (int)(end - start), output + start);
}

static void release_child(struct child_process *child)
{
    evbuffer_free(child->output);
    close(child->output_fd);
    close_indirect(&child->pid_fd);
    free(child->name);
}

/* Reaps and releases the child. Does not wait for end of file, because a descendant may keep the
 * pipe open. Sets *ret_output even on failure. */
static int reap_child(struct child_process *child, char **ret_output, struct error *err)
{
    int status = -1;
    TEMP_FAILURE_RETRY(waitpid(child->pid, &status, 0));
    read_child_output(child);
    evbuffer_add(child->output, "", 1);
    *ret_output = xstrdup((const char *)evbuffer_pullup(child->output, -1));
    int result = check_exit_status(child->name, status, *ret_output, err);
    release_child(child);
    return result;
}

int process_run(const struct process_command *command, char **ret_output, struct error *err)
{
    struct child_process child;
    if (start_child(&child, command, err) < 0)
        return -1;
    struct pollfd poll_fds[] = { { .fd = child.pid_fd, .events = POLLIN },
                                 { .fd = child.output_fd, .events = POLLIN } };
    while (!poll_fds[0].revents)
        if (poll(poll_fds, ARRAY_SIZE(poll_fds), -1) > 0 && poll_fds[1].revents &&
            !read_child_output(&child))
            poll_fds[1].fd = -1;
    cleanup_free char *output = nullptr;
    if (reap_child(&child, &output, err) < 0)
        return -1;
    if (ret_output)
        *ret_output = TAKE(output);
    return 0;
}

static void on_output_readable(evutil_socket_t, short, void *context)
{
    struct process *process = context;
    if (!read_child_output(&process->child))
        event_del(process->output_event);
}

static void finish_process(struct process *process)
{
    event_free(process->output_event);
    event_free(process->exit_event);
    struct error err;
    cleanup_free char *name = xstrdup(process->child.name);
    cleanup_free char *output = nullptr;
    int status = reap_child(&process->child, &output, &err);
    if (status < 0 && process->timed_out)
        error_fill(&err, ERROR_TIMEOUT, "%s did not finish in time and was killed", name);
    process->done(process->context, output, status < 0 ? &err : nullptr);
    free(process);
}

static void on_exit_or_timeout(evutil_socket_t, short events, void *context)
{
    struct process *process = context;
    if (events & EV_READ) {
        finish_process(process);
        return;
    }
    process->timed_out = true;
    kill(-process->child.pid, SIGKILL);
    event_add(process->exit_event, nullptr);
}

struct process *process_start(struct event_base *loop, const struct process_command *command,
                              uint64_t timeout_ms, process_done_fn *done, void *context,
                              struct error *err)
{
    struct child_process child;
    if (start_child(&child, command, err) < 0)
        return nullptr;
    struct process *process = xmalloc(sizeof *process);
    *process = (struct process){
        .child = child,
        .output_event =
            event_new(loop, child.output_fd, EV_READ | EV_PERSIST, on_output_readable, process),
        .exit_event = event_new(loop, child.pid_fd, EV_READ, on_exit_or_timeout, process),
        .done = done,
        .context = context,
    };

    event_add(process->output_event, nullptr);
    event_add(process->exit_event, timeout_ms ? TIMEVAL_MS(timeout_ms) : nullptr);
    return process;
}

static void on_cancelled_child_exit(evutil_socket_t pid_fd, short, void *)
{
    waitid(P_PIDFD, (id_t)pid_fd, &(siginfo_t){}, WEXITED);
    close(pid_fd);
}

/* Reaps later, because SIGKILL does not end a process in uninterruptible I/O. */
void process_cancel(struct process *process)
{
    if (!process)
        return;
    kill(-process->child.pid, SIGKILL);
    struct event_base *loop = event_get_base(process->exit_event);
    event_free(process->output_event);
    event_free(process->exit_event);
    struct child_process *child = &process->child;
    if (event_base_once(loop, child->pid_fd, EV_READ, on_cancelled_child_exit, nullptr, nullptr) ==
        0)
        child->pid_fd = -1;
    release_child(child);
    free(process);
}
