/* Selects and runs the verb that a command line names. */
#pragma once
#include "cli/framework/verb.h"

/* `groups` is a null-terminated array of verb arrays. Modifies `argv`, which starts with the
 * program name. Returns the exit status. */
int dispatch_command_line(const struct verb *const *groups, char **argv);
