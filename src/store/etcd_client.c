#include "store/etcd_client.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/string_util.h"
#include "model/message.h"
#include "pki/certificate.h"

#include <event2/http.h>
#include <openssl/ssl.h>

/* During a campaign a keep-alive is always due soon, and its short timeout detects an
 * unresponsive member. Before that, each call needs a short timeout of its own. */
static constexpr int CALL_TIMEOUT_MS = 10000;
static constexpr int KEEP_ALIVE_TIMEOUT_MS = 600;
static constexpr int STARTUP_TIMEOUT_MS = 2000;
static constexpr int RETRY_MS = 50;
static constexpr int WARNING_INTERVAL_MS = 5000;

static const struct grpc_method methods[] = {
    [ETCD_RANGE] = { "/etcdserverpb.KV/Range", &etcd__range__descriptor, &etcd__page__descriptor },
    [ETCD_TRANSACT] = { "/etcdserverpb.KV/Txn", &etcd__transaction__descriptor,
                        &etcd__verdict__descriptor },
    [ETCD_COMPACT] = { "/etcdserverpb.KV/Compact", &etcd__compaction__descriptor,
                       &etcd__done__descriptor },
    [ETCD_GRANT] = { "/etcdserverpb.Lease/LeaseGrant", &etcd__grant__descriptor,
                     &etcd__lease__descriptor },
    [ETCD_KEEP_ALIVE] = { "/etcdserverpb.Lease/LeaseKeepAlive", &etcd__lease_id__descriptor,
                          &etcd__lease__descriptor },
    [ETCD_REVOKE] = { "/etcdserverpb.Lease/LeaseRevoke", &etcd__lease_id__descriptor,
                      &etcd__done__descriptor },
};
static const struct grpc_method watch_method = { "/etcdserverpb.Watch/Watch",
                                                 &etcd__watch__descriptor,
                                                 &etcd__watched__descriptor, true };

/* With this, a partitioned member rejects calls at once and ends its watches. */
static const char *const metadata[] = { "hasleader", "true", nullptr };

struct etcd_member {
    char *address, *host;
    bool is_https;
};

struct etcd_client {
    struct event_base *loop;
    SSL_CTX *tls;
    struct etcd_member *members;
    size_t member_count, current;
    struct grpc_client *grpc; /* nullptr while waiting to reconnect */
    struct event *reconnect_timer;
    struct list calls;
    uint64_t next_warning_ms;

    Etcd__Range *watched;
    struct grpc_stream *watch;
    void (*changed)(void *context);
    void *context;
};

struct etcd_call {
    struct link link;
    struct etcd_client *client;
    enum etcd_rpc rpc;
    void *request;
    struct grpc_stream *stream;
    etcd_done_fn *done;
    void *context;
};

static void free_call(struct etcd_call *call)
{
    list_remove(&call->link);
    message_free(call->request);
    free(call);
}

static void cancel_streams(struct etcd_client *client)
{
    list_each (struct etcd_call, call, &client->calls, link)
        if (call->stream)
            grpc_cancel(TAKE(call->stream));
    if (client->watch)
        grpc_cancel(TAKE(client->watch));
}

static void switch_to_next_member(struct etcd_client *client, const char *reason)
{
    if (clock_get_uptime_ms() >= client->next_warning_ms) {
        log_warning("etcd at %s: %s", client->members[client->current].address, reason);
        client->next_warning_ms = clock_get_uptime_ms() + WARNING_INTERVAL_MS;
    }
    cancel_streams(client);
    grpc_client_free(TAKE(client->grpc));
    client->current = (client->current + 1) % client->member_count;
    evtimer_add(client->reconnect_timer, TIMEVAL_MS(RETRY_MS));
}

static bool is_definitive(const struct grpc_status *status)
{
    return status->is_from_peer && status->code != GRPC_UNAVAILABLE &&
           status->code != GRPC_UNKNOWN && status->code != GRPC_DEADLINE_EXCEEDED &&
           status->code != GRPC_CANCELLED;
}

static void on_call_done(void *context, const void *response, const struct grpc_status *status)
{
    struct etcd_call *call = context;
    call->stream = nullptr;
    if (!response && !is_definitive(status)) {
        switch_to_next_member(call->client, status->message);
        return;
    }
    list_remove(&call->link);
    if (call->done)
        call->done(call->context, response, response ? nullptr : status);
    free_call(call);
}

static void send_call(struct etcd_call *call)
{
    uint64_t timeout_ms = call->client->watched ? CALL_TIMEOUT_MS : STARTUP_TIMEOUT_MS;
    struct grpc_options options = {
        .timeout_ms = call->rpc == ETCD_KEEP_ALIVE ? KEEP_ALIVE_TIMEOUT_MS : timeout_ms,
        .metadata = metadata,
    };
    call->stream = grpc_call(call->client->grpc, &methods[call->rpc], call->request, &options,
                             on_call_done, call);
}

static void on_watch_message(void *context, const void *message)
{
    struct etcd_client *client = context;
    if (((const Etcd__Watched *)message)->cancelled)
        switch_to_next_member(client, "it cancelled the watch");
    else
        client->changed(client->context);
}

static void on_watch_ended(void *context, const struct grpc_status *status)
{
    struct etcd_client *client = context;
    client->watch = nullptr;
    switch_to_next_member(client, status->message);
}

static void send_watch(struct etcd_client *client)
{
    client->watch = grpc_open_stream(client->grpc, &watch_method,
                                     &(struct grpc_options){ .metadata = metadata },
                                     on_watch_message, on_watch_ended, client);
    Etcd__Watch watch = ETCD__WATCH__INIT;
    watch.create = client->watched;
    grpc_send(client->watch, &watch);
}

static void on_reconnect_timer(evutil_socket_t, short, void *context)
{
    struct etcd_client *client = context;
    const struct etcd_member *member = &client->members[client->current];
    struct grpc_client_config config = {
        .address = member->address,
        .tls = member->is_https ? client->tls : nullptr,
        .server_name = member->is_https ? member->host : nullptr,
    };
    client->grpc = grpc_client_new(client->loop, &config);
    list_each (struct etcd_call, call, &client->calls, link)
        send_call(call);
    if (client->watched)
        send_watch(client);
}

void etcd_client_call(struct etcd_client *client, enum etcd_rpc rpc, const void *request,
                      etcd_done_fn *done, void *context)
{
    struct etcd_call *call = xmalloc(sizeof *call);
    *call = (struct etcd_call){
        .client = client,
        .rpc = rpc,
        .request = message_copy(request),
        .done = done,
        .context = context,
    };
    list_append(&client->calls, &call->link);
    if (client->grpc)
        send_call(call);
}

void etcd_client_watch(struct etcd_client *client, const Etcd__Range *range,
                       void (*changed)(void *context), void *context)
{
    client->watched = message_copy(range);
    client->changed = changed;
    client->context = context;
    if (client->grpc)
        send_watch(client);
}

void etcd_client_cancel_all(struct etcd_client *client)
{
    cancel_streams(client);
    list_each (struct etcd_call, call, &client->calls, link)
        free_call(call);
    message_free(TAKE(client->watched));
}

static int parse_url(const char *url, struct etcd_member *member, struct error *err)
{
    struct evhttp_uri *uri = evhttp_uri_parse(url);
    const char *scheme = string_or_default(uri ? evhttp_uri_get_scheme(uri) : nullptr, "");
    const char *host = uri ? evhttp_uri_get_host(uri) : nullptr;
    member->is_https = string_equal(scheme, "https");
    if (!string_is_empty(host) && (member->is_https || string_equal(scheme, "http"))) {
        int port = evhttp_uri_get_port(uri);
        member->address = xasprintf("%s:%d", host, port < 0 ? 2379 : port);
        member->host = *host == '[' ? xstrndup(host + 1, strlen(host) - 2) : xstrdup(host);
    }
    if (uri)
        evhttp_uri_free(uri);
    if (!member->address)
        return error_set(err, ERROR_INVALID,
                         "--etcd takes URLs such as https://10.0.0.1:2379, not \"%.200s\"", url);
    return 0;
}

static int load_tls(struct etcd_client *client, const struct etcd_config *config, struct error *err)
{
    SSL_CTX *tls = client->tls = SSL_CTX_new(TLS_client_method());
    SSL_CTX_set_min_proto_version(tls, TLS1_2_VERSION);
    SSL_CTX_set_verify(tls, SSL_VERIFY_PEER, nullptr);
    if (string_is_empty(config->ca_file))
        SSL_CTX_set_default_verify_paths(tls);
    else if (SSL_CTX_load_verify_file(tls, config->ca_file) != 1)
        return error_set(err, ERROR_INVALID, "cannot read a PEM certificate from %s",
                         config->ca_file);
    if (string_is_empty(config->certificate_file))
        return 0;
    return credentials_install_files(config->certificate_file, config->key_file, tls, err);
}

static int configure_members(struct etcd_client *client, const struct etcd_config *config,
                             struct error *err)
{
    bool requires_tls =
        !string_is_empty(config->ca_file) || !string_is_empty(config->certificate_file);
    for (size_t i = 0; i < config->url_count; i++) {
        if (parse_url(config->urls[i], &client->members[i], err) < 0)
            return -1;
        if (requires_tls && !client->members[i].is_https)
            return error_set(err, ERROR_INVALID, "--etcd-ca and --etcd-cert need https, not %s",
                             config->urls[i]);
        if (client->members[i].is_https && !client->tls && load_tls(client, config, err) < 0)
            return -1;
    }
    return 0;
}

int etcd_client_open(struct event_base *loop, const struct etcd_config *config,
                     struct etcd_client **ret, struct error *err)
{
    struct etcd_client *client = xmalloc(sizeof *client);
    *client = (struct etcd_client){
        .loop = loop,
        .members = xcalloc(config->url_count, sizeof(struct etcd_member)),
        .member_count = config->url_count,
        .reconnect_timer = evtimer_new(loop, on_reconnect_timer, client),
    };
    if (configure_members(client, config, err) < 0) {
        etcd_client_close(client);
        return -1;
    }
    on_reconnect_timer(-1, 0, client);
    *ret = client;
    return 0;
}

void etcd_client_close(struct etcd_client *client)
{
    etcd_client_cancel_all(client);
    grpc_client_free(client->grpc);
    event_free(client->reconnect_timer);
    SSL_CTX_free(client->tls);
    for (size_t i = 0; i < client->member_count; i++) {
        free(client->members[i].address);
        free(client->members[i].host);
    }
    free(client->members);
    free(client);
}
