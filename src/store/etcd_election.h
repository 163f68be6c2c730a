/* The state that the etcd store's election and its record operations share. */
#pragma once
#include "store/etcd_client.h"

/* One campaign for leadership, with one lease. Zeroed between campaigns. */
struct etcd_campaign {
    int64_t lease;
    char *key;
    int64_t create_revision; /* of `key` */
    int64_t list_revision;   /* of the latest list of servers */
    int64_t min_revision;    /* which etcd had reached before the pending listings were sent */
    size_t pending_listing_count;
    uint64_t renewal_sent_ms; /* when the pending keep-alive was first sent */
    uint64_t valid_until_ms;  /* the earliest time at which the lease can expire */
    bool is_oldest, is_acquiring, is_leader;

    int64_t leader_revision; /* of the last write to the leader key */
    uint64_t commit_count;   /* commits known to have taken effect */
    int64_t compactable_revision;
    size_t uncompacted_bytes;
};

struct etcd_store {
    struct store store;
    struct etcd_client *client;
    char *format, *format_key, *leader_key, *servers_prefix, *records_prefix;
    int version;

    char *address;
    const struct store_events *events;
    void *context;
    struct etcd_campaign campaign;
    struct event *campaign_timer, *keep_alive_timer, *expiry_timer, *resign_timer;
    store_done_fn *resigned;
    void *resign_context;

    struct list loads;
    store_done_fn *committed;
    void *commit_context;
    bool is_commit_oversized;
};

static inline struct etcd_store *get_etcd_store(const struct store *store)
{
    return CONTAINER_OF(store, struct etcd_store, store);
}

void election_init(struct etcd_store *store, struct event_base *loop);
void election_done(struct etcd_store *store);
void election_start_campaign(struct store *base, const char *address,
                             const struct store_events *events, void *context);
bool election_is_leader(const struct store *store);
void election_resign(struct store *base, store_done_fn *done, void *context);
/* Ends the campaign because of `reason`, and schedules a new one. */
void election_restart(struct etcd_store *store, const struct error *reason);

/* Builds a transaction that succeeds only while this server is the leader, and then sets the
 * leader key to election_format_leader_value, which encodes the lease and `count`. The caller frees
 * both results. */
Etcd__Transaction *election_build_transaction(const struct etcd_store *store, uint64_t count);
char *election_format_leader_value(const struct etcd_store *store, uint64_t count);

/* In etcd.c. */
void etcd_store_cancel_loads(struct etcd_store *store);
void etcd_store_compact(struct etcd_store *store, int64_t revision);
