/* Runs in the shim's child: sets up the cgroup, mounts, directory and user, then executes the
 * program. */
#pragma once
#include "base/error.h"

/* `arguments` is the shim's argv. Returns only on failure. */
int launch_program(char **arguments, struct error *err);
