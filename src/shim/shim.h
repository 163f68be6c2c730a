/* Programs that outlive their daemon. Each runs under a shim: a small process that writes its logs,
 * forwards signals and records its exit status. A shim is identified only by its directory, so a
 * daemon stores no pid, and no crash can lose a shim or start it twice. */
#pragma once
#include "base/error.h"

#include <stddef.h>
#include <stdint.h>

struct event_base;
struct shim;
struct worker_pool;

struct shim_bind {
    const char *source;
    const char *target; /* made if it is missing */
    bool read_only;
};

/* All borrowed for the call. Only argv and stdout_log are required. */
struct shim_command {
    const char *const *argv; /* ends with nullptr; argv[0] is looked up in the program's PATH */
    const char *const *environment; /* KEY=VALUE items, ending with nullptr */
    bool inherit_environment; /* true: `environment` extends the daemon's; false: replaces it */
    const char *directory;
    const char *user;              /* USER or USER:GROUP, by name or number */
    const char *cgroup;            /* the directory of a cgroup for the program */
    const struct shim_bind *binds; /* with any, the program has a mount namespace of its own */
    size_t bind_count;

    const char *stdout_log; /* see logs.h; its directory exists */
    const char *stderr_log; /* nullptr: the same log */
    uint32_t log_files;     /* how many to keep of each log; 0: 10 */
    uint32_t log_file_mib;  /* 0: 10 */
};

struct shim_exit {
    /* The exit status, 128 plus a signal number, or -1 if the shim was killed or the host went
     * down. Child processes of the program may still run. */
    int status;
    char text[512]; /* "exited with status 1", or why it could not start */
};

/* The shim is freed already. result is borrowed until return. */
typedef void shim_exit_fn(void *context, const struct shim_exit *result);

/* Creates `directory`, which only this shim may use. `exited` runs once, never inside this call.
 * Returns nullptr on failure, with ERROR_CONFLICT if a shim still runs there. */
struct shim *shim_start(struct event_base *loop, const char *directory,
                        const struct shim_command *command, shim_exit_fn *exited, void *context,
                        struct error *err);

/* The same without blocking: a failure to start is reported through `exited`, with status -1. */
struct shim *shim_start_async(struct event_base *loop, struct worker_pool *workers,
                              const char *directory, const struct shim_command *command,
                              shim_exit_fn *exited, void *context);

/* Adopts the shim last started in `directory`, or returns nullptr if there was none. If it has
 * already exited, `exited` runs in the next loop iteration. While an error prevents the check, the
 * shim counts as running and the check is retried. */
struct shim *shim_adopt(struct event_base *loop, const char *directory, shim_exit_fn *exited,
                        void *context);

/* `started` runs once, with the shim's context, when the program has been executed; for an adopted
 * shim, also if that happened earlier. It never runs inside this call. */
void shim_set_start_callback(struct shim *shim, void (*started)(void *context));

/* Sends the program a signal, and its process group SIGKILL if it still runs after the timeout. */
void shim_stop(struct shim *shim, int signal, uint64_t kill_timeout_ms);

/* shim_stop for the shim in `directory`, which nothing has adopted; `signal` 0 sends nothing. Sets
 * *ret_running to whether there is one. Blocks. */
[[nodiscard]] int shim_signal(const char *directory, int signal, uint64_t kill_timeout_ms,
                              bool *ret_running, struct error *err);

/* Leaves the program running; exited does not run. Accepts nullptr. */
void shim_detach(struct shim *shim);

/* Removes the directory of a shim that has ended. */
void shim_remove_directory(const char *directory);
