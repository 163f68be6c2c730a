/* The store in etcd, for several servers. Under the prefix:
 *
 *     format          the format version
 *     servers/LEASE   a running server's address; the oldest key is the leader's
 *     leader          written by every commit; absent after a leader resigned
 *     records/KEY
 */
#pragma once
#include "store/store.h"

struct event_base;

/* The strings are borrowed for the duration of the call. */
struct etcd_config {
    size_t url_count;
    char *const *urls;
    const char *prefix;
    const char *ca_file, *certificate_file, *key_file; /* each may be empty */
    int version;
};

/* Does not wait for etcd: requests are retried until a member responds. */
[[nodiscard]] int etcd_store_open(struct event_base *loop, const struct etcd_config *config,
                                  struct store **ret, struct error *err);
