/* The cluster's recovery from a rollback of its store. */
#pragma once
#include "cli/framework/verb.h"

/* Prints a warning if the cluster is recovering, since a list may then lack objects. */
void recovery_print_warning(void);
/* Ends the recovery, if one is in progress. Without --force, fails while a driver may have
 * unregistered disks. */
[[nodiscard]] int recovery_end(const struct invocation *invocation, struct error *err);
