/* The protocol between a daemon and a shim. A shim may be older than its daemon, so the formats of
 * the stop request and the status file must not change. */
#pragma once
#include <stdint.h>

/* The daemon creates this socket and passes it to the shim, so it accepts connections from before
 * the shim starts until it exits. The shim sends one byte, when the program has been executed. */
#define SHIM_SOCKET "control"
static constexpr int SHIM_SOCKET_FD = 3;

/* "STATUS TEXT", as in struct shim_exit. */
#define SHIM_STATUS_FILE "status"

/* Prefixes each of the program's environment variables, so that none affects the shim. */
#define SHIM_ENVIRONMENT_PREFIX "_"

/* The shim's arguments. Then come MODE SOURCE TARGET for each bind, "--" and the program's. */
enum shim_argument {
    SHIM_STATE_DIRECTORY = 1,
    SHIM_STDOUT_LOG,
    SHIM_STDERR_LOG,
    SHIM_LOG_FILES,
    SHIM_LOG_FILE_MIB,
    SHIM_CGROUP,
    SHIM_USER,
    SHIM_WORKING_DIRECTORY,
    SHIM_BINDS,
};

struct shim_stop_request {
    uint64_t signal;
    uint64_t kill_timeout_ms;
};
