/* A client of an etcd cluster. A call is retried on one member after another until one gives a
 * definitive response, so it must be idempotent and safe to apply late. */
#pragma once
#include "grpc/client.h"
#include "proto/etcd.pb-c.h"
#include "store/etcd.h"

enum etcd_rpc { ETCD_RANGE, ETCD_TRANSACT, ETCD_COMPACT, ETCD_GRANT, ETCD_KEEP_ALIVE, ETCD_REVOKE };

struct etcd_client;

/* Exactly one of `response` and `failure` is nullptr. Both are borrowed. */
typedef void etcd_done_fn(void *context, const void *response, const struct grpc_status *failure);

[[nodiscard]] int etcd_client_open(struct event_base *loop, const struct etcd_config *config,
                                   struct etcd_client **ret, struct error *err);
/* Runs no callback. */
void etcd_client_close(struct etcd_client *client);

/* Copies `request`. `done` may be nullptr. */
void etcd_client_call(struct etcd_client *client, enum etcd_rpc rpc, const void *request,
                      etcd_done_fn *done, void *context);
/* Calls `changed` once the watch is established, and then whenever a key in `range` may have
 * changed. */
void etcd_client_watch(struct etcd_client *client, const Etcd__Range *range,
                       void (*changed)(void *context), void *context);
/* Cancels every call and the watch, without running their callbacks. */
void etcd_client_cancel_all(struct etcd_client *client);

void etcd_describe_failure(const struct grpc_status *failure, struct error *err);

/* Builders of owned messages, for repeated_add. */

/* Selects the keys that start with the non-empty `prefix`. */
Etcd__Range *etcd_build_prefix_range(const char *prefix);
Etcd__Operation *etcd_build_get(const char *key);
Etcd__Operation *etcd_build_put(const char *key, const void *data, size_t size);
Etcd__Operation *etcd_build_erase(const char *key);
/* `target` is CREATED or MODIFIED. */
Etcd__Guard *etcd_build_revision_guard(const char *key, Etcd__Guard__Target target,
                                       int64_t revision);
Etcd__Guard *etcd_build_value_guard(const char *key, const char *value);

/* Returns the entry that the get operation at `index` found, or nullptr. */
const Etcd__Entry *etcd_get_result_entry(const Etcd__Verdict *result, size_t index);
/* Returns the value as a string that the caller frees; "" if `entry` is nullptr. */
char *etcd_copy_value(const Etcd__Entry *entry);
