/* Handles the store's election events: bootstraps the cluster, begins and ends terms, and follows
 * the leader. */
#include "base/clock.h"
#include "base/log.h"
#include "base/string_util.h"
#include "base/string_vector.h"
#include "model/message.h"
#include "server/internal.h"
#include "server/storage.h"
#include "store/keyring.h"

static constexpr uint64_t LOAD_RETRY_MS = 100;

static void on_fatal_error(void *context, const struct error *err)
{
    const struct server *server = context;
    server->config->started(server->config->context, err);
}

static void notify_started(struct server *server)
{
    if (!server->started)
        server->config->started(server->config->context, nullptr);
    server->started = true;
}

/* Loads the cluster's CA. The first call also opens the TCP listener, which requires the CA. */
static int load_authority(struct server *server, const Cluster *cluster, struct error *err)
{
    bool was_loaded = server->authority.key;
    char pin[PIN_SIZE];
    credentials_done(&server->authority);
    server->authority.key = key_from_pem(cluster->authority_key);
    server->authority.certificate = certificate_from_pem(cluster->authority);
    if (!server->authority.key || !server->authority.certificate)
        return error_set(err, ERROR_SYSTEM,
                         "the cluster's CA certificate or key is corrupt: restore a backup");
    pin_from_certificate(server->authority.certificate, pin);
    if (was_loaded && !string_equal(pin, server->pin))
        return error_set(err, ERROR_CONFLICT,
                         "the store now contains a different cluster: restart the server");
    memcpy(server->pin, pin, PIN_SIZE);
    return was_loaded ? 0 : listener_open_tcp(server, err);
}

static void load_store(struct server *server);

static void on_bootstrap_committed(void *context, const struct error *err)
{
    struct server *server = context;
    if (err)
        on_fatal_error(server, err);
    else
        load_store(server);
}

static int bootstrap_cluster(struct server *server, struct error *err)
{
    if (keyring_read_file(server->keyring, err) < 0 &&
        (err->code != ERROR_NOT_FOUND || keyring_generate_key(server->keyring, err) < 0))
        return -1;
    if (keyring_sync_file(server->keyring, err) < 0)
        return -1;
    struct credentials authority = authority_generate();
    cleanup_message Cluster *cluster = MESSAGE_NEW(cluster);
    field_take(&cluster->authority, certificate_to_pem(authority.certificate));
    field_take(&cluster->authority_key, key_to_pem(authority.key));
    cluster->key_id = keyring_get_primary_id(server->keyring);
    credentials_done(&authority);
    cluster->restored = server->config->may_have_volumes;
    if (cluster->restored)
        log_error("the store has lost changes: it is empty, and the pool has volumes or is absent");

    cleanup_free struct record *plain = record_pack(CLUSTER_KEY, cluster);
    cleanup_records struct list records = {};
    list_append(&records, &keyring_seal_record(server->keyring, plain)->link);
    server->store->methods->commit(server->store, &records, on_bootstrap_committed, server);
    return 0;
}

static int begin_leadership(struct server *server, struct list *records, struct error *err)
{
    if (!records->count && !server->authority.key)
        return bootstrap_cluster(server, err);
    if (storage_decrypt_records(server->keyring, records, err) < 0)
        return -1;
    cleanup_message Cluster *cluster = storage_find_cluster(records);
    if (!cluster)
        return error_set(err, ERROR_CONFLICT,
                         "the store has no cluster record: it was emptied, or a restore did not "
                         "finish; run `berth restore`");
    if (load_authority(server, cluster, err) < 0 ||
        term_begin(server, TAKE(cluster), records, err) < 0)
        return -1;
    if (server->config->etcd_count)
        log_info("this server leads");
    notify_started(server);
    return 0;
}

static void on_store_loaded(void *context, struct list *records, const struct error *failure)
{
    struct server *server = context;
    struct error err;
    if (failure && failure->code == ERROR_UNAVAILABLE)
        event_active(server->step_down_timer, 0, 0);
    else if (failure)
        on_fatal_error(server, failure);
    else if (begin_leadership(server, records, &err) < 0)
        on_fatal_error(server, &err);
}

static void load_store(struct server *server)
{
    server->store->methods->load(server->store, "", on_store_loaded, server);
}

static void on_leadership_acquired(void *context, bool rival_may_live)
{
    struct server *server = context;
    server->elected = true;
    server->rival_may_live = rival_may_live;
    load_store(server);
}

static void on_leadership_lost(void *context, const struct error *reason)
{
    struct server *server = context;
    log_warning("this server no longer leads: %s", reason->text);
    server->elected = false;
    term_end(server);
}

static int begin_following(struct server *server, struct list *records, struct error *err)
{
    if (storage_decrypt_records(server->keyring, records, err) < 0)
        return -1;
    cleanup_message Cluster *cluster = storage_find_cluster(records);
    if (!cluster) { /* the first leader has not bootstrapped it yet */
        evtimer_add(server->follow_timer, TIMEVAL_MS(LOAD_RETRY_MS));
        return 0;
    }
    if (load_authority(server, cluster, err) < 0)
        return -1;
    notify_started(server);
    return 0;
}

static void on_cluster_loaded(void *context, struct list *records, const struct error *failure)
{
    struct server *server = context;
    struct error err;
    if (failure)
        evtimer_add(server->follow_timer, TIMEVAL_MS(LOAD_RETRY_MS));
    else if (!server->elected && begin_following(server, records, &err) < 0)
        on_fatal_error(server, &err);
}

static void on_follow_timer(evutil_socket_t, short, void *context)
{
    struct server *server = context;
    if (!server->elected && !server->started && !server->stopped)
        server->store->methods->load(server->store, CLUSTER_KEY, on_cluster_loaded, server);
}

static void set_addresses(struct server *server, size_t count, char *const *addresses)
{
    string_vector_done(&server->addresses);
    for (size_t i = 0; i < count; i++)
        vector_append(&server->addresses, xstrdup(addresses[i]));
}

static void on_servers_changed(void *context, size_t count, char *const *addresses)
{
    struct server *server = context;
    bool is_same_leader =
        count &&
        string_equal(addresses[0], string_or_default(server_get_leader_address(server), ""));
    set_addresses(server, count, addresses);
    listener_broadcast_leadership(server);
    event_active(server->follow_timer, 0, 0);
    if (!is_same_leader)
        listener_connect_to_leader(server);
}

static const struct store_events store_events = {
    .elected = on_leadership_acquired,
    .leadership_lost = on_leadership_lost,
    .servers_changed = on_servers_changed,
    .failed = on_fatal_error,
};

/* An error is ignored: the lease then expires instead. */
static void on_leadership_resigned(void *context, const struct error *)
{
    struct server *server = context;
    if (server->stopped)
        server->stopped(server->stop_context);
    else
        server->store->methods->campaign(server->store, server->address, &store_events, server);
}

static void on_step_down_timer(evutil_socket_t, short, void *context)
{
    struct server *server = context;
    server->elected = false;
    term_end(server);
    server->store->methods->resign(server->store, on_leadership_resigned, server);
}

static void schedule_step_down(void *context, const struct error *)
{
    event_active(((struct server *)context)->step_down_timer, 0, 0);
}

void server_step_down(struct server *server)
{
    if (server->term)
        server_await_commit(server, schedule_step_down, server);
    else
        schedule_step_down(server, nullptr);
}

void server_raise_epoch(struct server *server, uint64_t epoch)
{
    if (epoch >= server->minimum_epoch)
        server->minimum_epoch = epoch + 1;
    schedule_step_down(server, nullptr);
}

void server_stop(struct server *server, void (*done)(void *context), void *context)
{
    server->stopped = done;
    server->stop_context = context;
    server_step_down(server);
}

bool server_is_leader(const struct server *server)
{
    return server->term && server->store->methods->is_leader(server->store);
}

void leadership_init(struct server *server)
{
    server->step_down_timer = evtimer_new(server->loop, on_step_down_timer, server);
    server->follow_timer = evtimer_new(server->loop, on_follow_timer, server);
    on_leadership_resigned(server, nullptr);
}

void leadership_done(struct server *server)
{
    term_end(server);
    event_free(server->step_down_timer);
    event_free(server->follow_timer);
    set_addresses(server, 0, nullptr);
    map_done(&server->election_triggers);
    credentials_done(&server->authority);
}
