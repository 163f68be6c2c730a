/* Logs each local Docker volume that has the name of a berth volume. Docker prefers the local one.
 */
#pragma once
#include "agent/runner/docker_plugin/plugin.h"

/* Starts a check in the background. Each name is logged once per agent process. */
void name_conflict_start_check(struct docker_plugin *plugin);
