/* Each server has a key with a lease, and the one with the oldest key is the leader. */
#include "store/etcd_election.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/string_util.h"
#include "base/string_vector.h"
#include "model/message.h"

#include <inttypes.h>
#include <sys/param.h>

static constexpr int LEASE_SECONDS = 2;    /* the shortest that etcd grants by default */
static constexpr int LEASE_VALID_MS = 950; /* per second, in case etcd's clock is faster */
static constexpr int KEEP_ALIVE_INTERVAL_MS = 250;
static constexpr int CAMPAIGN_RETRY_MS = 1000;
static constexpr int RESIGN_TIMEOUT_MS = 1000;
static constexpr int RETAINED_REVISION_COUNT = 10000;

static void end_campaign(struct etcd_store *store)
{
    etcd_client_cancel_all(store->client);
    etcd_store_cancel_loads(store);
    event_del(store->campaign_timer);
    event_del(store->keep_alive_timer);
    event_del(store->expiry_timer);
    free(store->campaign.key);
    store->campaign = (struct etcd_campaign){};
}

static void revoke_lease(struct etcd_store *store, int64_t id, etcd_done_fn *done)
{
    Etcd__LeaseId lease = ETCD__LEASE_ID__INIT;
    lease.id = id;
    etcd_client_call(store->client, ETCD_REVOKE, &lease, done, store);
}

void election_restart(struct etcd_store *store, const struct error *reason)
{
    struct etcd_campaign previous = store->campaign;
    end_campaign(store);
    if (previous.is_leader)
        store->events->leadership_lost(store->context, reason);
    else
        log_warning("cannot campaign for leadership: %s", reason->text);
    store->events->servers_changed(store->context, 0, nullptr);
    if (previous.lease)
        revoke_lease(store, previous.lease, nullptr);
    evtimer_add(store->campaign_timer,
                TIMEVAL_MS(previous.create_revision ? 0 : CAMPAIGN_RETRY_MS));
}

static void restart_with_reason(struct etcd_store *store, const char *reason)
{
    struct error err;
    error_fill(&err, ERROR_UNAVAILABLE, "%s", reason);
    election_restart(store, &err);
}

static bool restart_if_failed(struct etcd_store *store, const struct grpc_status *failure)
{
    if (!failure)
        return false;
    etcd_describe_failure(failure, &store->store.election_error);
    store->campaign.create_revision = 0; /* delays the next campaign */
    election_restart(store, &store->store.election_error);
    return true;
}

char *election_format_leader_value(const struct etcd_store *store, uint64_t count)
{
    return xasprintf("%" PRIx64 "/%" PRIu64, store->campaign.lease, count);
}

Etcd__Transaction *election_build_transaction(const struct etcd_store *store, uint64_t count)
{
    const struct etcd_campaign *campaign = &store->campaign;
    Etcd__Transaction *transaction = MESSAGE_NEW(etcd__transaction);
    cleanup_free char *leader_value = election_format_leader_value(store, count);
    repeated_add(transaction, guards,
                 etcd_build_revision_guard(campaign->key, ETCD__GUARD__TARGET__CREATED,
                                           campaign->create_revision));
    repeated_add(transaction, success, etcd_build_get(store->leader_key));
    repeated_add(transaction, success,
                 etcd_build_put(store->leader_key, leader_value, strlen(leader_value)));
    return transaction;
}

bool election_is_leader(const struct store *store)
{
    const struct etcd_campaign *campaign = &get_etcd_store(store)->campaign;
    return campaign->is_leader && clock_get_uptime_ms() < campaign->valid_until_ms;
}

static void on_expiry_timer(evutil_socket_t, short, void *context)
{
    struct etcd_store *store = context;
    uint64_t now_ms = clock_get_uptime_ms(), until_ms = store->campaign.valid_until_ms;
    if (now_ms < until_ms)
        evtimer_add(store->expiry_timer, TIMEVAL_MS(until_ms - now_ms));
    else
        restart_with_reason(store, "etcd did not renew its lease in time");
}

static void on_leadership_acquired(void *context, const void *response,
                                   const struct grpc_status *failure)
{
    struct etcd_store *store = context;
    const Etcd__Verdict *result = response;
    if (restart_if_failed(store, failure))
        return;
    if (!result->succeeded || !result->header) {
        restart_with_reason(store, "its lease expired");
        return;
    }
    struct etcd_campaign *campaign = &store->campaign;
    campaign->is_leader = true;
    campaign->leader_revision = campaign->compactable_revision = result->header->revision;
    event_active(store->expiry_timer, 0, 0);
    etcd_store_compact(store, campaign->leader_revision - RETAINED_REVISION_COUNT);
    store->events->elected(store->context, etcd_get_result_entry(result, 0) != nullptr);
}

static void try_acquire_leadership(struct etcd_store *store)
{
    struct etcd_campaign *campaign = &store->campaign;
    if (!campaign->is_oldest || campaign->is_acquiring ||
        clock_get_uptime_ms() >= campaign->valid_until_ms)
        return;
    campaign->is_acquiring = true;
    cleanup_message Etcd__Transaction *transaction = election_build_transaction(store, 0);
    repeated_add(transaction, guards, etcd_build_value_guard(store->format_key, store->format));
    etcd_client_call(store->client, ETCD_TRANSACT, transaction, on_leadership_acquired, store);
}

static int compare_create_revisions(const void *a, const void *b)
{
    int64_t first = (*(Etcd__Entry *const *)a)->create_revision;
    int64_t second = (*(Etcd__Entry *const *)b)->create_revision;
    return (first > second) - (first < second);
}

static void on_servers_listed(void *context, const void *response,
                              const struct grpc_status *failure)
{
    struct etcd_store *store = context;
    struct etcd_campaign *campaign = &store->campaign;
    const Etcd__Page *page = response;
    campaign->pending_listing_count--;
    if (restart_if_failed(store, failure) || !page->header)
        return;
    /* A snapshot has the leases and the keys, so nothing else ends this campaign. */
    if (page->header->revision < campaign->min_revision) {
        restart_with_reason(store, "etcd's revision decreased, as after a restore from a snapshot");
        return;
    }
    if (page->header->revision < campaign->list_revision)
        return;
    campaign->list_revision = page->header->revision;
    cleanup_vector struct vector entries = {}, addresses = {};
    bool is_registered = false;
    repeated_each (Etcd__Entry, entry, page, entries) {
        vector_append(&entries, entry);
        is_registered |= string_equal(entry->key, campaign->key) &&
                         entry->create_revision == campaign->create_revision;
    }
    if (!is_registered) {
        restart_with_reason(store, "its lease expired");
        return;
    }
    vector_sort(&entries, compare_create_revisions);
    vector_each (Etcd__Entry, entry, &entries)
        vector_append(&addresses, etcd_copy_value(entry));
    store->events->servers_changed(store->context, addresses.count, (char **)addresses.items);
    string_vector_done(&addresses);
    campaign->is_oldest = string_equal(((Etcd__Entry *)entries.items[0])->key, campaign->key);
    try_acquire_leadership(store);
}

static void list_servers(void *context)
{
    struct etcd_store *store = context;
    struct etcd_campaign *campaign = &store->campaign;
    if (!campaign->pending_listing_count++)
        campaign->min_revision = MAX(campaign->list_revision, campaign->leader_revision);
    cleanup_message Etcd__Range *range = etcd_build_prefix_range(store->servers_prefix);
    etcd_client_call(store->client, ETCD_RANGE, range, on_servers_listed, store);
}

static void on_server_registered(void *context, const void *response,
                                 const struct grpc_status *failure)
{
    struct etcd_store *store = context;
    if (restart_if_failed(store, failure))
        return;
    const Etcd__Entry *campaign = etcd_get_result_entry(response, 1);
    if (!campaign) {
        restart_with_reason(store, "its lease expired");
        return;
    }
    store->store.election_error = (struct error){};
    store->campaign.create_revision = campaign->create_revision;
    cleanup_message Etcd__Range *range = etcd_build_prefix_range(store->servers_prefix);
    etcd_client_watch(store->client, range, list_servers, store);
}

/* The lease is measured from the time of the request, which is no later than etcd starts it. */
static void extend_lease_deadline(struct etcd_store *store, const Etcd__Lease *lease)
{
    struct etcd_campaign *campaign = &store->campaign;
    campaign->valid_until_ms =
        campaign->renewal_sent_ms + (uint64_t)lease->seconds * LEASE_VALID_MS;
    bool is_renewal_due =
        clock_get_uptime_ms() >= campaign->renewal_sent_ms + KEEP_ALIVE_INTERVAL_MS;
    evtimer_add(store->keep_alive_timer, TIMEVAL_MS(is_renewal_due ? 0 : KEEP_ALIVE_INTERVAL_MS));
}

static void on_lease_renewed(void *context, const void *response, const struct grpc_status *failure)
{
    struct etcd_store *store = context;
    const Etcd__Lease *lease = response;
    if (restart_if_failed(store, failure))
        return;
    /* A leader whose lease deadline has passed has dropped work, so it must not continue. */
    if (lease->seconds <= 0 || (store->campaign.is_leader && !election_is_leader(&store->store))) {
        restart_with_reason(store, "its lease expired");
        return;
    }
    extend_lease_deadline(store, lease);
    try_acquire_leadership(store);
}

static void on_keep_alive_timer(evutil_socket_t, short, void *context)
{
    struct etcd_store *store = context;
    Etcd__LeaseId lease = ETCD__LEASE_ID__INIT;
    lease.id = store->campaign.lease;
    store->campaign.renewal_sent_ms = clock_get_uptime_ms();
    etcd_client_call(store->client, ETCD_KEEP_ALIVE, &lease, on_lease_renewed, store);
}

static void on_lease_granted(void *context, const void *response, const struct grpc_status *failure)
{
    struct etcd_store *store = context;
    struct etcd_campaign *campaign = &store->campaign;
    const Etcd__Lease *lease = response;
    if (restart_if_failed(store, failure))
        return;
    campaign->lease = lease->id;
    campaign->key = xasprintf("%s%" PRIx64, store->servers_prefix, lease->id);
    extend_lease_deadline(store, lease);

    cleanup_message Etcd__Transaction *transaction = MESSAGE_NEW(etcd__transaction);
    repeated_add(transaction, success,
                 etcd_build_put(campaign->key, store->address, strlen(store->address)))
        ->put->lease = lease->id;
    repeated_add(transaction, success, etcd_build_get(campaign->key));
    etcd_client_call(store->client, ETCD_TRANSACT, transaction, on_server_registered, store);
}

static void on_format_checked(void *context, const void *response,
                              const struct grpc_status *failure)
{
    struct etcd_store *store = context;
    const Etcd__Verdict *result = response;
    if (restart_if_failed(store, failure))
        return;
    cleanup_free char *found = etcd_copy_value(etcd_get_result_entry(result, 0));
    if (!result->succeeded && !string_equal(found, store->format)) {
        struct error err;
        (void)store_reject_version("the store in etcd", strtol(found, nullptr, 10), store->version,
                                   &err);
        store->events->failed(store->context, &err);
        return;
    }
    Etcd__Grant grant = ETCD__GRANT__INIT;
    grant.seconds = LEASE_SECONDS;
    store->campaign.renewal_sent_ms = clock_get_uptime_ms();
    etcd_client_call(store->client, ETCD_GRANT, &grant, on_lease_granted, store);
}

static void on_campaign_timer(evutil_socket_t, short, void *context)
{
    struct etcd_store *store = context;
    const char *key = store->format_key;
    cleanup_message Etcd__Transaction *transaction = MESSAGE_NEW(etcd__transaction);
    repeated_add(transaction, guards,
                 etcd_build_revision_guard(key, ETCD__GUARD__TARGET__CREATED, 0));
    repeated_add(transaction, success, etcd_build_put(key, store->format, strlen(store->format)));
    repeated_add(transaction, failure, etcd_build_get(key));
    etcd_client_call(store->client, ETCD_TRANSACT, transaction, on_format_checked, store);
}

void election_start_campaign(struct store *base, const char *address,
                             const struct store_events *events, void *context)
{
    struct etcd_store *store = get_etcd_store(base);
    free(store->address);
    store->address = xstrdup(address);
    store->events = events;
    store->context = context;
    event_active(store->campaign_timer, 0, 0);
}

static void on_resign_timer(evutil_socket_t, short, void *context)
{
    struct etcd_store *store = context;
    etcd_client_cancel_all(store->client);
    store->resigned(store->resign_context, nullptr);
}

static void on_resign_response(void *context, const void *, const struct grpc_status *)
{
    struct etcd_store *store = context;
    event_del(store->resign_timer);
    event_active(store->resign_timer, 0, 0);
}

void election_resign(struct store *base, store_done_fn *done, void *context)
{
    struct etcd_store *store = get_etcd_store(base);
    const struct etcd_campaign *campaign = &store->campaign;
    cleanup_message Etcd__Transaction *transaction = MESSAGE_NEW(etcd__transaction);
    /* The leader key tells the next leader that an earlier one may still run. It is removed only
     * after a commit has taken over that information. */
    if (campaign->commit_count) {
        repeated_add(transaction, guards,
                     etcd_build_revision_guard(campaign->key, ETCD__GUARD__TARGET__CREATED,
                                               campaign->create_revision));
        repeated_add(transaction, success, etcd_build_erase(store->leader_key));
    }
    if (campaign->key)
        repeated_add(transaction, success, etcd_build_erase(campaign->key));
    end_campaign(store);
    store->resigned = done;
    store->resign_context = context;
    evtimer_add(store->resign_timer, TIMEVAL_MS(transaction->n_success ? RESIGN_TIMEOUT_MS : 0));
    if (transaction->n_success)
        etcd_client_call(store->client, ETCD_TRANSACT, transaction, on_resign_response, store);
}

void election_init(struct etcd_store *store, struct event_base *loop)
{
    store->campaign_timer = evtimer_new(loop, on_campaign_timer, store);
    store->keep_alive_timer = evtimer_new(loop, on_keep_alive_timer, store);
    store->expiry_timer = evtimer_new(loop, on_expiry_timer, store);
    store->resign_timer = evtimer_new(loop, on_resign_timer, store);
}

void election_done(struct etcd_store *store)
{
    end_campaign(store);
    event_free(store->campaign_timer);
    event_free(store->keep_alive_timer);
    event_free(store->expiry_timer);
    event_free(store->resign_timer);
    free(store->address);
}
