/* The daemon behind `berth up`, `berth server` and `berth agent`, which enable different
 * components. */
#pragma once
#include "server/server.h"
#include "spec/config.h"

/* The result borrows from `settings` and `directory`, which is DATA_DIR/server. */
struct server_config daemon_make_server_config(const Config *settings, const char *directory);

/* Runs until SIGTERM, SIGINT or a fatal error. For DAEMON_UP, adds the built-in plugin to
 * `settings`. */
int daemon_run(enum daemon components, Config *settings, struct error *err);
