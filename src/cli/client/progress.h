/* Enforces a command's --timeout and prints its wait reason to stderr. A terminal shows every
 * reason; other outputs show only one that persists. */
#pragma once
#include "cli/client/client.h"
#include "cli/framework/verb.h"

struct progress {
    uint64_t started_ms;
    uint64_t deadline_ms; /* 0: none */
    bool detach;
    bool is_terminal;
    char reason[1024]; /* the current wait reason */
    uint64_t reason_since_ms;
    bool is_printed;
};

/* Reads --timeout and --detach. */
[[nodiscard]] int progress_start(struct progress *progress, const struct invocation *invocation,
                                 struct error *err);
/* Records `reason`, which may be empty or unchanged. After the deadline, fails with ERROR_TIMEOUT
 * and the last reason. */
[[nodiscard]] int progress_report(struct progress *progress, const char *reason, struct error *err);
/* Returns the maximum duration of the next long poll. */
uint64_t progress_get_wait_ms(const struct progress *progress);

/* Sends an idempotent long poll, and retries it across daemon restarts. */
[[nodiscard]] int progress_long_poll(struct progress *progress, struct client_request request,
                                     struct client_response *ret, struct error *err);
