/* Spawning programs, and watching for the exit of any process, child or not. */
#pragma once
#include "base/error.h"

#include <stdint.h>
#include <sys/types.h>

struct event_base;

/* A program starts in a new session, with default signal dispositions and /dev/null as standard
 * input. It inherits only the descriptors that are named here. */
struct process_command {
    const char *const *argv;        /* null-terminated; argv[0] is searched for in PATH */
    const char *const *environment; /* null-terminated KEY=VALUE overrides; may be nullptr */
    bool clean_environment;         /* do not inherit the environment */
    const char *directory;          /* working directory; nullptr inherits it */
    int pass_fd;                    /* if not 0, becomes the program's descriptor 3 */
};

/* Starts the program with standard output and error redirected to `output_fd`, or inherited if that
 * is -1. The caller reaps it, for example with a process watch. Fails with ERROR_NOT_FOUND if the
 * program does not exist. */
[[nodiscard]] int process_spawn(const struct process_command *command, int output_fd, pid_t *ret,
                                struct error *err);

/* Blocks until the program exits. A nonzero exit status is an error that quotes the end of the
 * output. Unless `ret_output` is nullptr, it receives at most the last MiB of the combined output,
 * which the caller frees. */
[[nodiscard]] int process_run(const struct process_command *command, char **ret_output,
                              struct error *err);

/* `err` is nullptr for exit status 0, ERROR_TIMEOUT after a timeout, and otherwise as for
 * process_run. `output` and `err` are borrowed. The process is freed when the callback returns. */
typedef void process_done_fn(void *context, const char *output, const struct error *err);
struct process;

/* Runs the program asynchronously on `loop`, and kills its process group after `timeout_ms` unless
 * that is 0. Returns nullptr on failure. Otherwise `done` runs exactly once, never inside this
 * call. */
struct process *process_start(struct event_base *loop, const struct process_command *command,
                              uint64_t timeout_ms, process_done_fn *done, void *context,
                              struct error *err);
/* Kills the process group and frees `process` without blocking or calling `done`. Accepts nullptr.
 */
void process_cancel(struct process *process);

/* Identifies a process within one boot, even if its pid is reused. */
struct process_identity {
    pid_t pid;
    uint64_t start_ticks;
};

/* Both fail with ERROR_NOT_FOUND if the process no longer exists. */
[[nodiscard]] int process_get_identity(pid_t pid, struct process_identity *ret, struct error *err);
/* Returns a pidfd, or -1. */
[[nodiscard]] int process_open_pidfd(struct process_identity identity, struct error *err);

/* `status` is a child's exit status, 128 plus the signal that killed it, or -1 if the process is
 * not a child of this one. The watch has already been freed. */
typedef void process_exit_fn(void *context, int status);
struct process_watch;

/* Calls `exited` once when the process exits, never inside this call, and reaps it if it is a
 * child. Returns nullptr on failure, with ERROR_NOT_FOUND if the process no longer exists. */
struct process_watch *process_watch_start(struct event_base *loop, struct process_identity identity,
                                          process_exit_fn *exited, void *context,
                                          struct error *err);
void process_watch_signal(const struct process_watch *watch, int signal);
/* Frees `watch` without signaling the process or calling `exited`. Accepts nullptr. */
void process_watch_cancel(struct process_watch *watch);
