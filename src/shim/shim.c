#include "shim/shim.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/string_util.h"
#include "base/string_vector.h"
#include "base/system/process.h"
#include "base/system/worker.h"
#include "shim/protocol.h"

#include <errno.h>
#include <event2/event.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>

static constexpr int DEFAULT_LOG_FILES = 10;
static constexpr int DEFAULT_LOG_FILE_MIB = 10;
static constexpr int BACKLOG = 128;

static constexpr uint64_t RETRY_MS = 500;

/* SHIM_PROGRAM is the path of the executable built from program/main.c. */
static const unsigned char shim_program[] = {
#embed SHIM_PROGRAM
};

/* The inputs and results of a start. It owns copies, because a blocked worker may outlive the
 * shim. */
struct shim_launch {
    struct shim *shim; /* nullptr once that is detached */
    char *directory;
    struct vector arguments; /* the first is empty until the image is loaded */
    struct vector variables;
    int fd; /* connected to the new shim, or -1 */
    pid_t pid;
    int result;
    struct error err;
};

struct shim {
    struct shim_launch *launch; /* in progress on a worker, or nullptr */
    char *directory;
    enum { SHIM_UNKNOWN, SHIM_CONNECTED, SHIM_ENDED } state;
    int fd;                 /* -1 unless it is connected */
    pid_t pid;              /* if it is our child */
    struct event *readable; /* nullptr unless it is connected */
    struct event *retry;    /* repeats the step that is due in this state */
    bool is_stop_pending;
    struct shim_stop_request stop_request;
    void (*started)(void *context);
    shim_exit_fn *exited;
    void *context;
};

/* The directory's own path may be too long for a socket's address. */
static struct sockaddr_un make_control_address(int directory_fd)
{
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/" SHIM_SOCKET,
             directory_fd);
    return address;
}

/* *ret is -1 if no shim runs, with errno ENOENT if none ever did. Any other failure says nothing
 * about that, and is an error. */
static int connect_control(const char *directory, int *ret, struct error *err)
{
    cleanup_close int directory_fd = open(directory, O_PATH | O_DIRECTORY | O_CLOEXEC);
    struct sockaddr_un address = make_control_address(directory_fd);
    *ret =
        directory_fd < 0 ? -1 : socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (*ret >= 0 && connect(*ret, (struct sockaddr *)&address, sizeof address) == 0)
        return 0;
    close_indirect(ret);
    *ret = -1;
    if (errno == ENOENT || errno == ENOTDIR || errno == ECONNREFUSED)
        return 0;
    return error_errno(err, "connect to the shim in %s", directory);
}

/* Fails only where a retry may succeed. */
static int read_exit_status(const char *directory, struct shim_exit *ret, struct error *err)
{
    *ret = (struct shim_exit){ -1, "ended without an exit status" };
    cleanup_free char *path = xasprintf("%s/" SHIM_STATUS_FILE, directory);
    cleanup_free char *line = nullptr;
    if (file_read(path, 4096, &line, nullptr, err) < 0) {
        if (err->code == ERROR_SYSTEM && errno_is_resource_shortage(errno))
            return -1;
        if (err->code != ERROR_NOT_FOUND)
            snprintf(ret->text, sizeof ret->text, "ended with an unknown status: %.400s",
                     err->text);
        return 0;
    }
    char *text;
    long status = strtol(line, &text, 10);
    if (*text == ' ') {
        ret->status = (int)status;
        snprintf(ret->text, sizeof ret->text, "%s", text + 1);
    }
    return 0;
}

static void schedule_retry(struct shim *shim, const struct error *err)
{
    log_warning("%s; retrying", err->text);
    evtimer_add(shim->retry, TIMEVAL_MS(RETRY_MS));
}

static void finish_shim(struct shim *shim, const struct shim_exit *result)
{
    struct shim last = *shim;
    shim_detach(shim);
    last.exited(last.context, result);
}

static void report_exit(struct shim *shim)
{
    struct shim_exit result;
    struct error err;
    if (read_exit_status(shim->directory, &result, &err) < 0) {
        schedule_retry(shim, &err);
        return;
    }
    finish_shim(shim, &result);
}

static void disconnect_shim(struct shim *shim)
{
    if (shim->readable)
        event_free(TAKE(shim->readable));
    close_indirect(&shim->fd);
    shim->fd = -1;
}

static void on_readable(evutil_socket_t fd, short, void *context)
{
    struct shim *shim = context;
    char byte;
    ssize_t count = read(fd, &byte, 1);
    if (count == 1 && shim->started)
        shim->started(shim->context);
    if (count == 1 || (count < 0 && errno != ECONNRESET))
        return;
    if (shim->pid)
        waitpid(shim->pid, nullptr, 0);
    disconnect_shim(shim);
    shim->state = SHIM_ENDED;
    report_exit(shim);
}

/* Takes `fd`, which is -1 if the shim has ended. */
static void set_connection(struct shim *shim, int fd)
{
    shim->fd = fd;
    shim->state = fd < 0 ? SHIM_ENDED : SHIM_CONNECTED;
    if (fd < 0) {
        event_active(shim->retry, EV_TIMEOUT, 0);
        return;
    }
    shim->readable =
        event_new(event_get_base(shim->retry), fd, EV_READ | EV_PERSIST, on_readable, shim);
    event_add(shim->readable, nullptr);
}

static void send_pending_stop(struct shim *shim)
{
    if (!shim->is_stop_pending || shim->state != SHIM_CONNECTED)
        return;
    /* Any other failure means that the shim has ended. */
    shim->is_stop_pending =
        send(shim->fd, &shim->stop_request, sizeof shim->stop_request, MSG_NOSIGNAL) < 0 &&
        errno_is_resource_shortage(errno);
    if (shim->is_stop_pending)
        evtimer_add(shim->retry, TIMEVAL_MS(RETRY_MS));
}

static void on_retry_timer(evutil_socket_t, short, void *context)
{
    struct shim *shim = context;
    if (shim->state == SHIM_ENDED) {
        report_exit(shim);
        return;
    }
    if (shim->state == SHIM_UNKNOWN) {
        int fd;
        struct error err;
        if (connect_control(shim->directory, &fd, &err) < 0)
            schedule_retry(shim, &err);
        else
            set_connection(shim, fd);
    }
    send_pending_stop(shim);
}

static struct shim *create_shim(struct event_base *loop, const char *directory,
                                shim_exit_fn *exited, void *context)
{
    struct shim *shim = xmalloc(sizeof *shim);
    *shim = (struct shim){
        .directory = xstrdup(directory),
        .fd = -1,
        .retry = evtimer_new(loop, on_retry_timer, shim),
        .exited = exited,
        .context = context,
    };
    return shim;
}

static struct vector build_arguments(const char *directory, const struct shim_command *command)
{
    struct vector arguments = {};
    string_vector_append(&arguments, "");
    string_vector_append(&arguments, directory);
    string_vector_append(&arguments, command->stdout_log);
    string_vector_append(&arguments, command->stderr_log);
    string_vector_append_format(&arguments, "%u", command->log_files ?: DEFAULT_LOG_FILES);
    string_vector_append_format(&arguments, "%u", command->log_file_mib ?: DEFAULT_LOG_FILE_MIB);
    string_vector_append(&arguments, command->cgroup);
    string_vector_append(&arguments, command->user);
    string_vector_append(&arguments, string_or_default(command->directory, "/"));
    for (size_t i = 0; i < command->bind_count; i++) {
        string_vector_append(&arguments, command->binds[i].read_only ? "ro" : "rw");
        string_vector_append(&arguments, command->binds[i].source);
        string_vector_append(&arguments, command->binds[i].target);
    }
    string_vector_append(&arguments, "--");
    for (const char *const *word = command->argv; *word; word++)
        string_vector_append(&arguments, *word);
    return arguments;
}

static void append_prefixed_variables(struct vector *variables, const char *const *items)
{
    for (; items && *items; items++)
        string_vector_append_format(variables, SHIM_ENVIRONMENT_PREFIX "%s", *items);
}

static int spawn_shim(struct shim_launch *launch, int listener, struct error *err)
{
    cleanup_close int image = memfd_create("berth-shim", MFD_CLOEXEC);
    cleanup_close int null_fd = open("/dev/null", O_WRONLY | O_CLOEXEC);
    if (image < 0 || null_fd < 0 || file_write_fd(image, shim_program, sizeof shim_program))
        return error_errno(err, "load the shim");
    free(launch->arguments.items[0]);
    launch->arguments.items[0] = xasprintf("/proc/%d/fd/%d", getpid(), image);
    struct process_command shim = { .argv = string_vector_get_argv(&launch->arguments),
                                    .environment = string_vector_get_argv(&launch->variables),
                                    .clean_environment = true,
                                    .pass_fd = listener };
    return process_spawn(&shim, null_fd, &launch->pid, err);
}

/* Returns the listening socket of a shim that is about to start, or -1. */
static int listen_control(const char *directory, struct error *err)
{
    cleanup_close int running = -1;
    if (connect_control(directory, &running, err) < 0)
        return -1;
    if (running >= 0)
        return error_set(err, ERROR_CONFLICT, "the program in %s is still running", directory);
    cleanup_close int directory_fd = open(directory, O_PATH | O_CLOEXEC);
    /* The previous program's exit status must not be read as this one's. */
    if (directory_fd < 0 || (unlinkat(directory_fd, SHIM_STATUS_FILE, 0) < 0 && errno != ENOENT) ||
        (unlinkat(directory_fd, SHIM_SOCKET, 0) < 0 && errno != ENOENT))
        return error_errno(err, "clear %s", directory);
    struct sockaddr_un address = make_control_address(directory_fd);
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (fd >= 0 && bind(fd, (struct sockaddr *)&address, sizeof address) == 0 &&
        listen(fd, BACKLOG) == 0)
        return fd;
    error_fill_errno(err, "make a socket in %s", directory);
    close_indirect(&fd);
    return -1;
}

static struct shim_launch *create_launch(const char *directory, const struct shim_command *command)
{
    struct shim_launch *launch = xmalloc(sizeof *launch);
    *launch = (struct shim_launch){ .directory = xstrdup(directory),
                                    .arguments = build_arguments(directory, command),
                                    .fd = -1 };
    if (command->inherit_environment)
        append_prefixed_variables(&launch->variables, (const char *const *)environ);
    append_prefixed_variables(&launch->variables, command->environment);
    return launch;
}

static void free_launch(struct shim_launch *launch)
{
    close_indirect(&launch->fd);
    string_vector_done(&launch->arguments);
    string_vector_done(&launch->variables);
    free(launch->directory);
    free(launch);
}

/* Blocks. */
static int execute_launch(struct shim_launch *launch, struct error *err)
{
    if (file_make_directories(launch->directory, 0700, err) < 0)
        return -1;
    cleanup_close int listener = listen_control(launch->directory, err);
    if (listener < 0)
        return -1;
    if (connect_control(launch->directory, &launch->fd, err) < 0 || launch->fd < 0)
        return error_errno(err, "connect to the socket in %s", launch->directory);
    return spawn_shim(launch, listener, err);
}

static void attach_launched(struct shim *shim, struct shim_launch *launch)
{
    shim->pid = launch->pid;
    set_connection(shim, launch->fd);
    launch->fd = -1;
    send_pending_stop(shim);
}

struct shim *shim_start(struct event_base *loop, const char *directory,
                        const struct shim_command *command, shim_exit_fn *exited, void *context,
                        struct error *err)
{
    struct shim_launch *launch = create_launch(directory, command);
    struct shim *shim = nullptr;
    if (execute_launch(launch, err) == 0) {
        shim = create_shim(loop, directory, exited, context);
        attach_launched(shim, launch);
    }
    free_launch(launch);
    return shim;
}

static void run_launch(void *context)
{
    struct shim_launch *launch = context;
    launch->result = execute_launch(launch, &launch->err);
}

static void on_launch_done(void *context)
{
    struct shim_launch *launch = context;
    struct shim *shim = launch->shim;
    if (shim)
        shim->launch = nullptr;
    if (shim && launch->result == 0) {
        attach_launched(shim, launch);
    } else if (shim) {
        struct shim_exit result = { .status = -1 };
        snprintf(result.text, sizeof result.text, "could not start: %.480s", launch->err.text);
        finish_shim(shim, &result);
    }
    free_launch(launch);
}

struct shim *shim_start_async(struct event_base *loop, struct worker_pool *workers,
                              const char *directory, const struct shim_command *command,
                              shim_exit_fn *exited, void *context)
{
    struct shim *shim = create_shim(loop, directory, exited, context);
    shim->launch = create_launch(directory, command);
    shim->launch->shim = shim;
    worker_pool_submit(workers, run_launch, on_launch_done, shim->launch);
    return shim;
}

struct shim *shim_adopt(struct event_base *loop, const char *directory, shim_exit_fn *exited,
                        void *context)
{
    int fd;
    struct error err;
    int result = connect_control(directory, &fd, &err);
    if (result == 0 && fd < 0 && errno != ECONNREFUSED)
        return nullptr;
    struct shim *shim = create_shim(loop, directory, exited, context);
    /* Assuming that it has exited could start the program twice. */
    if (result < 0)
        schedule_retry(shim, &err);
    else
        set_connection(shim, fd);
    return shim;
}

void shim_set_start_callback(struct shim *shim, void (*started)(void *context))
{
    shim->started = started;
}

void shim_stop(struct shim *shim, int signal, uint64_t kill_timeout_ms)
{
    shim->stop_request = (struct shim_stop_request){ (uint64_t)signal, kill_timeout_ms };
    shim->is_stop_pending = true;
    send_pending_stop(shim);
}

int shim_signal(const char *directory, int signal, uint64_t kill_timeout_ms, bool *ret_running,
                struct error *err)
{
    cleanup_close int fd = -1;
    if (connect_control(directory, &fd, err) < 0)
        return -1;
    *ret_running = fd >= 0;
    struct shim_stop_request request = { (uint64_t)signal, kill_timeout_ms };
    if (fd >= 0 && signal && send(fd, &request, sizeof request, MSG_NOSIGNAL) < 0)
        return error_errno(err, "send signal %d to the shim in %s", signal, directory);
    return 0;
}

void shim_detach(struct shim *shim)
{
    if (!shim)
        return;
    if (shim->launch)
        shim->launch->shim = nullptr;
    disconnect_shim(shim);
    event_free(shim->retry);
    free(shim->directory);
    free(shim);
}

void shim_remove_directory(const char *directory)
{
    cleanup_close int directory_fd = open(directory, O_PATH | O_CLOEXEC);
    unlinkat(directory_fd, SHIM_SOCKET, 0);
    unlinkat(directory_fd, SHIM_STATUS_FILE, 0);
    rmdir(directory);
}
