/* The client's connections, and the queue of calls that wait for one. */
#include "base/clock.h"
#include "base/string_util.h"
#include "base/system/worker.h"
#include "grpc/client_internal.h"

#include <errno.h>
#include <openssl/ssl.h>
#include <stdatomic.h>

struct grpc_client_connection {
    struct grpc_connection connection;
    struct grpc_client *client;
    bool was_ready;           /* it has accepted calls at some point */
    bool disconnect_reported; /* on_disconnected is scheduled, or not needed */
};

/* Reference-counted, because the resolver thread may outlive the client. */
struct grpc_name_lookup {
    atomic_int reference_count;
    struct grpc_client *client;
    struct socket_targets targets;
    struct error err;
    char address[];
};

static struct grpc_client_connection *to_client_connection(struct grpc_connection *connection)
{
    return CONTAINER_OF(connection, struct grpc_client_connection, connection);
}

void grpc_client_schedule_dispatch(struct grpc_client *client)
{
    event_active(&client->dispatch_event, EV_TIMEOUT, 0);
}

static void fail_queue(struct grpc_client *client, const char *message)
{
    list_each (struct grpc_stream, stream, &client->queue, link)
        grpc_call_fail(stream, GRPC_UNAVAILABLE, message);
}

static void handle_connect_failure(struct grpc_client *client, const char *reason)
{
    if (++client->next_target < client->targets.count) {
        grpc_client_schedule_dispatch(client);
        return;
    }
    cleanup_free char *message = xasprintf("cannot reach %s: %s", client->config.address, reason);
    fail_queue(client, message);
}

static SSL *create_tls(const struct grpc_client_config *config)
{
    SSL *tls = SSL_new(config->tls);
    if (!tls || SSL_set_alpn_protos(tls, (const uint8_t *)"\2h2", 3) != 0)
        abort();
    const char *name = config->server_name;
    if (name && !X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(tls), name)) {
        if (!*name || !SSL_set1_host(tls, name) || !SSL_set_tlsext_host_name(tls, name)) {
            SSL_free(tls);
            return nullptr;
        }
    }
    return tls;
}

static void connect_next_target(struct grpc_client *client)
{
    SSL *tls = client->config.tls ? create_tls(&client->config) : nullptr;
    if (client->config.tls && !tls) {
        handle_connect_failure(client, "the server name is not valid for TLS verification");
        return;
    }
    int fd = socket_connect(&client->targets.items[client->next_target]);
    if (fd < 0) {
        handle_connect_failure(client, strerror(errno));
        SSL_free(tls);
        return;
    }
    struct grpc_client_connection *client_connection = xcalloc(1, sizeof *client_connection);
    client_connection->client = client;
    grpc_connection_init(&client_connection->connection, &grpc_client_side, client->loop, fd, tls);
    list_append(&client->connections, &client_connection->connection.link);
    evtimer_add(&client_connection->connection.timer, TIMEVAL_MS(GRPC_QUEUE_TIMEOUT_MS));
    if (!tls)
        grpc_client_on_connected(&client_connection->connection);
}

static void unref_lookup(struct grpc_name_lookup *lookup)
{
    if (lookup && atomic_fetch_sub(&lookup->reference_count, 1) == 1)
        free(lookup);
}

static void resolve_address(void *context)
{
    struct grpc_name_lookup *lookup = context;
    socket_resolve(lookup->address, true, &lookup->targets, &lookup->err);
    unref_lookup(lookup);
}

static void on_lookup_done(void *context)
{
    struct grpc_name_lookup *lookup = context;
    struct grpc_client *client = lookup->client;
    client->targets = lookup->targets;
    if (client->targets.count)
        connect_next_target(client);
    else
        fail_queue(client, lookup->err.text);
    unref_lookup(TAKE(client->lookup));
}

static void start_lookup(struct grpc_client *client)
{
    size_t size = strlen(client->config.address) + 1;
    client->lookup = xcalloc(1, sizeof *client->lookup + size);
    atomic_init(&client->lookup->reference_count, 2);
    client->lookup->client = client;
    memcpy(client->lookup->address, client->config.address, size);
    if (!client->workers)
        client->workers = worker_pool_new(client->loop);
    worker_pool_submit(client->workers, resolve_address, on_lookup_done, client->lookup);
}

static void start_connect(struct grpc_client *client)
{
    struct error err;
    if (client->next_target < client->targets.count) {
        connect_next_target(client);
        return;
    }
    client->next_target = client->targets.count = 0;
    if (socket_resolve(client->config.address, false, &client->targets, &err) == 0)
        connect_next_target(client);
    else if (err.code == ERROR_NOT_FOUND)
        start_lookup(client);
    else
        fail_queue(client, err.text);
}

void grpc_client_on_connected(struct grpc_connection *connection)
{
    grpc_connection_start_session(connection, 0);
}

static void report_disconnect(struct grpc_client_connection *client_connection)
{
    if (client_connection->was_ready && !client_connection->disconnect_reported &&
        client_connection->client->config.on_disconnected)
        event_active(&client_connection->client->disconnect_event, EV_TIMEOUT, 0);
    client_connection->disconnect_reported = true;
}

static uint32_t get_stream_limit(const struct grpc_connection *connection)
{
    return nghttp2_session_get_remote_settings(connection->session,
                                               NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS);
}

/* The peer has sent GOAWAY, or the stream ids are used up. */
static bool is_draining(const struct grpc_connection *connection)
{
    return !nghttp2_session_check_request_allowed(connection->session);
}

static bool can_open_stream(const struct grpc_connection *connection)
{
    return !is_draining(connection) && connection->streams.count < get_stream_limit(connection);
}

void grpc_client_on_connection_changed(struct grpc_connection *connection)
{
    struct grpc_client_connection *client_connection = to_client_connection(connection);
    struct grpc_client *client = client_connection->client;
    if (!connection->settings_received)
        return;
    if (!client_connection->was_ready && can_open_stream(connection)) {
        client_connection->was_ready = true;
        event_del(&connection->timer);
    }
    if (client->queue.count || client->connections.count > 1 || is_draining(connection))
        grpc_client_schedule_dispatch(client);
}

void grpc_client_on_connection_closed(struct grpc_connection *connection, const char *reason)
{
    struct grpc_client_connection *client_connection = to_client_connection(connection);
    struct grpc_client *client = client_connection->client;
    list_remove(&connection->link);
    report_disconnect(client_connection);
    if (client_connection->was_ready) {
        client->targets.count = 0; /* the DNS record may have changed */
        grpc_client_schedule_dispatch(client);
    } else {
        handle_connect_failure(client, reason);
    }
    free(client_connection);
}

/* Submits calls only while `connection` can write them immediately, so that status.sent stays
 * exact. Returns true if the connection accepts more calls, or is still connecting. */
static bool submit_queued_calls(struct grpc_client *client, struct grpc_connection *connection)
{
    if (!to_client_connection(connection)->was_ready)
        return true;
    while (client->queue.count && can_open_stream(connection) &&
           !grpc_connection_is_congested(connection))
        grpc_call_submit(list_first(&client->queue, struct grpc_stream, link), connection);
    return can_open_stream(connection);
}

static void on_dispatch_event(evutil_socket_t, short, void *context)
{
    struct grpc_client *client = context;
    bool has_capacity = false;
    list_each (struct grpc_connection, connection, &client->connections, link) {
        struct grpc_client_connection *client_connection = to_client_connection(connection);
        bool earlier_has_capacity = has_capacity;
        has_capacity |= submit_queued_calls(client, connection);
        if (client_connection->was_ready && is_draining(connection))
            report_disconnect(client_connection);
        if (client_connection->was_ready && !connection->streams.count &&
            (earlier_has_capacity || !can_open_stream(connection))) {
            client_connection->disconnect_reported = true;
            grpc_connection_flush_and_close(connection, "no longer needed");
        } else {
            grpc_connection_flush(connection);
        }
    }
    if (client->queue.count && !has_capacity && !client->lookup)
        start_connect(client);
}

static void on_disconnect_event(evutil_socket_t, short, void *context)
{
    struct grpc_client *client = context;
    client->config.on_disconnected(client->config.context);
}

struct grpc_client *grpc_client_new(struct event_base *loop,
                                    const struct grpc_client_config *config)
{
    struct grpc_client *client = xcalloc(1, sizeof *client);
    client->loop = loop;
    client->config = *config;
    client->config.address = xstrdup(config->address);
    client->config.server_name = config->server_name ? xstrdup(config->server_name) : nullptr;
    if (config->tls)
        SSL_CTX_up_ref(config->tls);
    evtimer_assign(&client->dispatch_event, loop, on_dispatch_event, client);
    evtimer_assign(&client->disconnect_event, loop, on_disconnect_event, client);
    return client;
}

void grpc_client_free(struct grpc_client *client)
{
    if (!client)
        return;
    list_each (struct grpc_stream, stream, &client->calls, owner_link)
        if (!stream->ended)
            grpc_stream_end(stream, GRPC_CANCELLED, "the client shut down");
    list_each (struct grpc_stream, stream, &client->queue, link)
        list_remove(&stream->link);
    list_each (struct grpc_connection, connection, &client->connections, link)
        grpc_connection_flush_and_close(connection, "the client shut down");
    while (client->calls.count)
        grpc_call_complete(list_first(&client->calls, struct grpc_stream, owner_link));
    event_del(&client->dispatch_event);
    event_del(&client->disconnect_event);
    worker_pool_free(client->workers);
    unref_lookup(client->lookup);
    SSL_CTX_free(client->config.tls);
    free((char *)client->config.address);
    free((char *)client->config.server_name);
    free(client);
}
