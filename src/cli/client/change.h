/* Mutating requests. The daemon responds once the request is durable. The wait that follows is
 * idempotent, so it survives a daemon restart. */
#pragma once
#include "cli/client/progress.h"
#include "proto/api.pb-c.h"

/* Sends a request whose response is a Change, waits for it and prints it. Returns as verb.run. */
[[nodiscard]] int change_submit(const struct invocation *invocation, struct client_request request,
                                struct error *err);
/* change_submit for the object named by the first argument: a POST to `action`, or a DELETE if
 * `action` is nullptr. */
[[nodiscard]] int change_submit_action(const struct invocation *invocation, const char *collection,
                                       const char *action, const void *body, struct error *err);
/* Like change_submit_action, for a request that the daemon does not persist: the request itself
 * blocks until the teardown completes. */
[[nodiscard]] int change_submit_teardown(const struct invocation *invocation,
                                         const char *collection, const char *action,
                                         const void *body, struct error *err);

/* Applies `manifest` in batches and appends the results to `changes`. Does not wait. */
[[nodiscard]] int changes_apply(const struct invocation *invocation,
                                const struct progress *progress, const Manifest *manifest,
                                bool keep_existing, Changes *changes, struct error *err);
/* Waits for pending changes, except with --detach or --dry-run, and prints one line for each;
 * failures go to stderr. Returns as verb.run. */
[[nodiscard]] int changes_finish(const struct invocation *invocation, struct progress *progress,
                                 Changes *changes, bool as_array, struct error *err);

/* Parses KEY=VALUE `items` into a map field of an owned message. Errors name them `label`. */
[[nodiscard]] int pairs_parse(const struct vector *items, const char *label, size_t *count,
                              Pair ***pairs, struct error *err);
[[nodiscard]] int invocation_parse_pairs(const struct invocation *invocation, const char *flag,
                                         size_t *count, Pair ***pairs, struct error *err);
#define PAIRS_OF(message, field) &(message)->n_##field, &(message)->field
