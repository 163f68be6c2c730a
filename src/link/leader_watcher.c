#include "link/leader_watcher.h"

#include "base/clock.h"
#include "base/string_util.h"
#include "link/service.h"
#include "proto/service.pb-c.h"

#include <openssl/ssl.h>

static constexpr int ENDPOINTS_MAX = 32;
static constexpr uint64_t FIRST_RETRY_MS = 10;
static constexpr uint64_t MAX_RETRY_MS = 1000;
static constexpr uint64_t RESPONSE_TIMEOUT_MS = 4000;

static void disconnect_endpoint(struct server_endpoint *endpoint)
{
    if (endpoint->watch)
        grpc_cancel(TAKE(endpoint->watch));
    grpc_client_free(TAKE(endpoint->client));
    endpoint->responsive = endpoint->leading = false;
}

void server_endpoint_reconnect(struct server_endpoint *endpoint)
{
    struct leader_watcher *watcher = endpoint->watcher;
    watcher->events->closing(watcher->context, endpoint);
    disconnect_endpoint(endpoint);
    uint64_t delay_ms = random_get_backoff_ms(&watcher->random, ++endpoint->failure_count,
                                              FIRST_RETRY_MS, MAX_RETRY_MS);
    evtimer_add(endpoint->timer, TIMEVAL_MS(delay_ms));
}

void server_endpoint_reset_backoff(struct server_endpoint *endpoint)
{
    endpoint->failure_count = 0;
}

static void on_leadership(void *context, const void *message)
{
    struct server_endpoint *endpoint = context;
    const Leadership *leadership = message;
    endpoint->responsive = true;
    endpoint->leading = leadership->leading;
    endpoint->epoch = leadership->epoch;
    for (size_t i = 0; i < leadership->n_servers; i++)
        if (*leadership->servers[i] && !strchr(leadership->servers[i], '/'))
            leader_watcher_add_server(endpoint->watcher, leadership->servers[i]);
    endpoint->watcher->events->status_changed(endpoint->watcher->context, nullptr);
}

static void handle_endpoint_failure(struct server_endpoint *endpoint, const char *reason)
{
    cleanup_free char *message = strstr(reason, endpoint->address)
                                     ? xstrdup(reason)
                                     : xasprintf("the server at %s: %s", endpoint->address, reason);
    server_endpoint_reconnect(endpoint);
    endpoint->watcher->events->status_changed(endpoint->watcher->context, message);
}

static void on_watch_ended(void *context, const struct grpc_status *status)
{
    struct server_endpoint *endpoint = context;
    endpoint->watch = nullptr;
    handle_endpoint_failure(endpoint,
                            string_or_default(status->message, "the connection was closed"));
}

static void connect_endpoint(struct server_endpoint *endpoint)
{
    struct leader_watcher *watcher = endpoint->watcher;
    SSL_CTX *tls = endpoint->local ? nullptr : watcher->events->tls(watcher->context);
    endpoint->client = grpc_client_new(
        watcher->loop, &(struct grpc_client_config){ .address = endpoint->address, .tls = tls });
    SSL_CTX_free(tls);
    endpoint->watch = grpc_open_stream(endpoint->client, &link_methods[LINK_WATCH], nullptr,
                                       on_leadership, on_watch_ended, endpoint);
}

/* A server that lost power leaves a half-open connection, so endpoints are reconnected periodically
 * while no leader is known. */
static void on_timer(evutil_socket_t, short, void *context)
{
    struct server_endpoint *endpoint = context;
    if (endpoint->client && endpoint->watcher->searching) {
        server_endpoint_reset_backoff(endpoint);
        if (endpoint->responsive)
            server_endpoint_reconnect(endpoint);
        else
            handle_endpoint_failure(endpoint, "no response");
        return;
    }
    if (!endpoint->client)
        connect_endpoint(endpoint);
    if (!endpoint->local)
        evtimer_add(endpoint->timer, TIMEVAL_MS(RESPONSE_TIMEOUT_MS));
}

void leader_watcher_add_server(struct leader_watcher *watcher, const char *address)
{
    list_each (struct server_endpoint, endpoint, &watcher->endpoints, link)
        if (string_equal(endpoint->address, address))
            return;
    if (watcher->endpoints.count == ENDPOINTS_MAX)
        return;
    struct server_endpoint *endpoint = xmalloc(sizeof *endpoint);
    *endpoint = (struct server_endpoint){
        .watcher = watcher,
        .address = xstrdup(address),
        .local = strchr(address, '/'),
        .timer = evtimer_new(watcher->loop, on_timer, endpoint),
    };
    list_append(&watcher->endpoints, &endpoint->link);
    event_active(endpoint->timer, 0, 0);
}

void leader_watcher_done(struct leader_watcher *watcher)
{
    list_each (struct server_endpoint, endpoint, &watcher->endpoints, link) {
        list_remove(&endpoint->link);
        disconnect_endpoint(endpoint);
        event_free(endpoint->timer);
        free(endpoint->address);
        free(endpoint);
    }
}

struct server_endpoint *leader_watcher_get_leader(const struct leader_watcher *watcher)
{
    struct server_endpoint *best = nullptr;
    list_each (struct server_endpoint, endpoint, &watcher->endpoints, link)
        if (endpoint->leading && (!best || endpoint->epoch > best->epoch))
            best = endpoint;
    return best;
}
