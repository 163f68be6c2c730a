/* Requests a holder from the local agent, for `volume mount` and `run`. */
#pragma once
#include "cli/framework/verb.h"
#include "proto/holder.pb-c.h"

/* Waits, within --timeout, until the holder is running, and prints the wait reason. With --detach,
 * the holder may still be waiting on return. The caller owns `*ret`. */
[[nodiscard]] int holder_acquire(const struct invocation *invocation, const HolderRequest *request,
                                 Holder **ret, struct error *err);

/* Like realpath, but `path` need not exist. The caller frees the result. */
char *holder_resolve_path(const char *path);
