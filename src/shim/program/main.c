/* The shim itself. It is a program of its own, built into berth as data, because it then needs
 * only libc: loading berth's libraries would cost each task over a megabyte. */
#include "base/clock.h"
#include "base/file.h"
#include "base/memory.h"
#include "shim/logs.h"
#include "shim/program/launch.h"
#include "shim/protocol.h"

#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/param.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

static constexpr int STATUS_NOT_STARTED = 127;
static constexpr size_t PIPE_BYTES = 64 * 1024;
enum { STDOUT, STDERR, FAILURE, PIPE_COUNT, CHILD = PIPE_COUNT, CONTROL, POLL_FD_COUNT };

struct shim_monitor {
    pid_t child;
    struct pollfd poll_fds[POLL_FD_COUNT];
    struct logs_writer logs[2];
    uint64_t kill_at_ms; /* UINT64_MAX: no stop was requested */
    char failure[1024];  /* the error text of launch_program, or empty */
};

static void start_child(struct shim_monitor *monitor, char **arguments)
{
    int pipes[PIPE_COUNT][2];
    for (int i = 0; i < PIPE_COUNT; i++)
        if (pipe2(pipes[i], O_CLOEXEC) < 0)
            err(1, "pipe");
    monitor->child = fork();
    if (monitor->child == 0) {
        close(SHIM_SOCKET_FD);
        setsid();
        dup2(pipes[STDOUT][1], STDOUT_FILENO);
        dup2(pipes[*arguments[SHIM_STDERR_LOG] ? STDERR : STDOUT][1], STDERR_FILENO);
        struct error failure;
        launch_program(arguments, &failure);
        file_write_fd(pipes[FAILURE][1], failure.text, strlen(failure.text));
        _exit(STATUS_NOT_STARTED);
    }
    if (monitor->child < 0)
        err(1, "start a process");
    if ((monitor->poll_fds[CHILD].fd = pidfd_open(monitor->child, 0)) < 0) {
        /* The shim's exit says that the program has ended. */
        kill(monitor->child, SIGKILL);
        kill(-monitor->child, SIGKILL);
        waitpid(monitor->child, nullptr, 0);
        errx(1, "watch process %d", monitor->child);
    }
    for (int i = 0; i < PIPE_COUNT; i++) {
        close(pipes[i][1]);
        fcntl(pipes[i][0], F_SETFL, O_NONBLOCK);
        monitor->poll_fds[i].fd = pipes[i][0];
    }
    monitor->poll_fds[CONTROL].fd = SHIM_SOCKET_FD;
    for (int i = 0; i < POLL_FD_COUNT; i++)
        monitor->poll_fds[i].events = POLLIN;
}

static void copy_output(struct shim_monitor *monitor, int stream)
{
    static char chunk[PIPE_BYTES];
    ssize_t count = read(monitor->poll_fds[stream].fd, chunk, sizeof chunk);
    if (count > 0)
        logs_write(&monitor->logs[stream], chunk, (size_t)count);
    else if (count == 0)
        monitor->poll_fds[stream].fd = -1;
}

static void announce_start(const struct shim_monitor *monitor)
{
    if (monitor->poll_fds[FAILURE].fd < 0 && !*monitor->failure)
        send(monitor->poll_fds[CONTROL].fd, "", 1, MSG_NOSIGNAL | MSG_DONTWAIT);
}

/* The pipe closes, with nothing in it, as the program is executed. */
static void read_failure(struct shim_monitor *monitor)
{
    if (read(monitor->poll_fds[FAILURE].fd, monitor->failure, sizeof monitor->failure - 1) < 0)
        return;
    monitor->poll_fds[FAILURE].fd = -1;
    announce_start(monitor);
}

/* Serves one daemon at a time; the next waits in the listen backlog until it disconnects. */
static void serve_control(struct shim_monitor *monitor)
{
    int *fd = &monitor->poll_fds[CONTROL].fd;
    struct shim_stop_request request;
    errno = 0; /* ECONNRESET precedes the requests if the start byte was unread */
    if (*fd == SHIM_SOCKET_FD) {
        int client = accept(*fd, nullptr, nullptr);
        *fd = client < 0 ? *fd : client;
        announce_start(monitor);
    } else if (read(*fd, &request, sizeof request) == sizeof request) {
        kill(monitor->child, (int)request.signal);
        uint64_t kill_at_ms = clock_get_uptime_ms() + request.kill_timeout_ms;
        monitor->kill_at_ms = MIN(monitor->kill_at_ms, kill_at_ms);
    } else if (errno != ECONNRESET) {
        close(*fd);
        *fd = SHIM_SOCKET_FD;
    }
}

/* Kills the program if kill_at_ms has passed. Returns the poll timeout in milliseconds. */
static int enforce_timeout(struct shim_monitor *monitor)
{
    uint64_t now_ms = clock_get_uptime_ms();
    if (now_ms >= monitor->kill_at_ms) {
        kill(monitor->child, SIGKILL);
        kill(-monitor->child, SIGKILL);
        monitor->kill_at_ms = UINT64_MAX;
    }
    return (int)MIN(monitor->kill_at_ms - now_ms, INT_MAX);
}

static char *describe_exit(int status, const char *failure)
{
    if (*failure)
        return xasprintf("%d could not start: %s", STATUS_NOT_STARTED, failure);
    if (WIFEXITED(status))
        return xasprintf("%d exited with status %d", WEXITSTATUS(status), WEXITSTATUS(status));
    return xasprintf("%d was killed by signal %d", 128 + WTERMSIG(status), WTERMSIG(status));
}

static struct logs_writer make_log_writer(char **arguments, enum shim_argument path_index)
{
    return (struct logs_writer){
        .path = arguments[path_index],
        .file_count = (uint32_t)strtoul(arguments[SHIM_LOG_FILES], nullptr, 10),
        .file_bytes = strtoll(arguments[SHIM_LOG_FILE_MIB], nullptr, 10) << 20,
    };
}

/* Overwrites the status file in place, with the terminating NUL. */
static int write_status(char **arguments, const char *text)
{
    cleanup_free char *path = xasprintf("%s/" SHIM_STATUS_FILE, arguments[SHIM_STATE_DIRECTORY]);
    cleanup_close int fd = open(path, O_WRONLY | O_CREAT, 0600);
    return file_write_fd(fd, text, strlen(text) + 1);
}

int main(int count, char **arguments)
{
    if (count <= SHIM_BINDS)
        errx(2, "only berth runs this");
    prctl(PR_SET_NAME, "berth-shim");
    /* A shutdown signals every process; the shim must last until its program has gone. */
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, nullptr);

    struct shim_monitor monitor = {
        .logs = { make_log_writer(arguments, SHIM_STDOUT_LOG),
                  make_log_writer(arguments, SHIM_STDERR_LOG) },
        .kill_at_ms = UINT64_MAX,
    };
    write_status(arguments, ""); /* allocates its block, in case the disk is full at the exit */
    start_child(&monitor, arguments);
    while (!monitor.poll_fds[CHILD].revents) {
        poll(monitor.poll_fds, POLL_FD_COUNT, enforce_timeout(&monitor));
        for (int stream = STDOUT; stream <= STDERR; stream++)
            if (monitor.poll_fds[stream].revents || monitor.poll_fds[CHILD].revents)
                copy_output(&monitor, stream);
        if (monitor.poll_fds[FAILURE].revents || monitor.poll_fds[CHILD].revents)
            read_failure(&monitor);
        if (monitor.poll_fds[CONTROL].revents)
            serve_control(&monitor);
    }

    int status = 0;
    if (waitpid(monitor.child, &status, 0) < 0)
        err(1, "wait for process %d", monitor.child);
    cleanup_free char *text = describe_exit(status, monitor.failure);
    return write_status(arguments, text) < 0;
}
