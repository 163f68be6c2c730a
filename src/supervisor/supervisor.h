/* Runs the drivers of plugin blocks that have a command or an image, and restarts them when they
 * exit. They run under shims, so they outlive the daemon, and the next daemon adopts them. A
 * configured driver is not stopped at shutdown, since its volumes must be unmounted first. */
#pragma once
#include "base/error.h"
#include "proto/config.pb-c.h"

struct event_base;
struct supervisor;

/* Assigns a socket path next to the API socket to each supervised plugin that has none. */
[[nodiscard]] int supervisor_assign_sockets(Config *settings, struct error *err);

/* Borrows `settings`, whose paths are absolute. The caller must hold the data directory's lock. A
 * driver that cannot start is logged and retried, so this does not fail. */
struct supervisor *supervisor_open(struct event_base *loop, const Config *settings, bool controller,
                                   bool node);
/* Leaves the drivers running. Accepts nullptr. */
void supervisor_close(struct supervisor *supervisor);
