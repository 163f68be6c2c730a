/* Registers the volumes in the built-in driver's pools under the names stored in the pools. */
#pragma once
#include "cli/client/progress.h"
#include "proto/api.pb-c.h"

/* Appends a change for each disk that is renamed, is registered, or needs the user's decision. Does
 * not wait for the changes. Honors --dry-run. */
[[nodiscard]] int recover_pool_volumes(const struct invocation *invocation,
                                       struct progress *progress, Changes *changes,
                                       struct error *err);
