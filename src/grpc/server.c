/* The server's listener and connections, and the limits on them. */
#include "base/clock.h"
#include "base/log.h"
#include "base/string_util.h"
#include "base/system/socket.h"
#include "grpc/server_internal.h"

#include <arpa/inet.h>
#include <event2/listener.h>
#include <openssl/ssl.h>

static constexpr int AUTHENTICATED_MAX_STREAMS = 10000;
static constexpr int ANONYMOUS_MAX_STREAMS = 4;
static constexpr size_t ANONYMOUS_MAX_BYTES = 256 << 10;
static constexpr uint64_t ACCEPT_PAUSE_MS = 100;
static constexpr int HANDSHAKES_PER_ITERATION = 4;

void grpc_server_on_connected(struct grpc_connection *connection)
{
    struct grpc_server_connection *peer = to_server_connection(connection);
    if (connection->tls && SSL_get_verify_result(connection->tls) == X509_V_OK)
        peer->certificate = SSL_get0_peer_certificate(connection->tls);
    peer->authenticated = !connection->tls || peer->certificate;
    if (peer->authenticated) {
        list_remove(&connection->link);
        list_append(&peer->server->authenticated, &connection->link);
    } else {
        connection->read_budget_bytes = ANONYMOUS_MAX_BYTES;
    }
    grpc_connection_start_session(connection, peer->authenticated ? AUTHENTICATED_MAX_STREAMS
                                                                  : ANONYMOUS_MAX_STREAMS);
    grpc_server_on_connection_changed(connection);
}

void grpc_server_on_connection_changed(struct grpc_connection *connection)
{
    struct grpc_server_connection *peer = to_server_connection(connection);
    if (!peer->authenticated || !connection->tls)
        return;
    if (connection->streams.count)
        event_del(&connection->timer);
    else if (!evtimer_pending(&connection->timer, nullptr) || !connection->settings_received)
        evtimer_add(&connection->timer, TIMEVAL_MS(peer->server->config.idle_timeout_ms));
}

void grpc_server_on_connection_closed(struct grpc_connection *connection, const char *reason)
{
    struct grpc_server_connection *peer = to_server_connection(connection);
    log_debug("gRPC connection from %s closed: %s", peer->address, reason);
    list_remove(&connection->link);
    free(peer);
}

static void format_address(const struct sockaddr *address, char text[INET6_ADDRSTRLEN])
{
    const struct in6_addr *ipv6 = &((const struct sockaddr_in6 *)address)->sin6_addr;
    if (address->sa_family == AF_INET)
        inet_ntop(AF_INET, &((const struct sockaddr_in *)address)->sin_addr, text,
                  INET6_ADDRSTRLEN);
    else if (address->sa_family != AF_INET6)
        memcpy(text, "local", sizeof "local");
    else if (IN6_IS_ADDR_V4MAPPED(ipv6))
        inet_ntop(AF_INET, &ipv6->s6_addr32[3], text, INET6_ADDRSTRLEN);
    else
        inet_ntop(AF_INET6, ipv6, text, INET6_ADDRSTRLEN);
}

static bool evict_anonymous(struct grpc_server *server)
{
    struct grpc_connection *oldest = list_first(&server->anonymous, struct grpc_connection, link);
    if (oldest)
        grpc_connection_close(oldest, "the server is full");
    return oldest != nullptr;
}

static void pause_accepting(struct grpc_server *server, uint64_t pause_ms)
{
    evconnlistener_disable(server->listener);
    evtimer_add(&server->resume_accepting, TIMEVAL_MS(pause_ms));
}

static void on_accept(struct evconnlistener *, evutil_socket_t fd, struct sockaddr *address, int,
                      void *context)
{
    struct grpc_server *server = context;
    const struct grpc_server_config *config = &server->config;
    if (server->authenticated.count + server->anonymous.count >= config->max_connections &&
        !evict_anonymous(server)) {
        log_warning("%s refused a connection: it has %zu already", config->address,
                    server->authenticated.count);
        close(fd);
        return;
    }
    SSL *tls = config->tls ? SSL_new(config->tls) : nullptr;
    if (config->tls && (!tls || !SSL_set_num_tickets(tls, 0)))
        abort();
    struct grpc_server_connection *peer = xcalloc(1, sizeof *peer);
    peer->server = server;
    format_address(address, peer->address);
    grpc_connection_init(&peer->connection, &grpc_server_side, server->loop, fd, tls);
    list_append(&server->anonymous, &peer->connection.link);
    if (tls)
        evtimer_add(&peer->connection.timer, TIMEVAL_MS(config->anonymous_timeout_ms));
    else
        grpc_server_on_connected(&peer->connection);
    /* All agents reconnect at once after a restart, so yield to other events between batches. */
    if (tls && ++server->handshake_count % HANDSHAKES_PER_ITERATION == 0)
        pause_accepting(server, 0);
}

/* With no free descriptors, the listener would stay readable and the loop would spin. */
static void on_accept_error(struct evconnlistener *, void *context)
{
    struct grpc_server *server = context;
    log_warning("%s cannot accept a connection: %m", server->config.address);
    if (!evict_anonymous(server))
        pause_accepting(server, ACCEPT_PAUSE_MS);
}

static void on_resume_accepting(evutil_socket_t, short, void *context)
{
    struct grpc_server *server = context;
    evconnlistener_enable(server->listener);
}

static int select_protocol(SSL *, const uint8_t **ret, uint8_t *ret_size,
                           const uint8_t *client_protocols, unsigned size, void *)
{
    return nghttp2_select_next_protocol((uint8_t **)ret, ret_size, client_protocols, size) == 1
               ? SSL_TLSEXT_ERR_OK
               : SSL_TLSEXT_ERR_ALERT_FATAL;
}

int grpc_server_open(struct event_base *loop, const struct grpc_server_config *config,
                     struct grpc_server **ret, struct error *err)
{
    if (!config->tls && !socket_is_path(config->address))
        return error_set(err, ERROR_INVALID, "%s is not a socket's path, and TCP needs TLS",
                         config->address);
    int fd = socket_listen(config->address, err);
    if (fd < 0)
        return -1;
    struct grpc_server *server = xcalloc(1, sizeof *server);
    server->loop = loop;
    server->config = *config;
    server->config.address = xstrdup(config->address);
    server->config.max_connections = config->max_connections ?: 4096;
    server->config.anonymous_timeout_ms = config->anonymous_timeout_ms ?: 10000;
    server->config.idle_timeout_ms = config->idle_timeout_ms ?: 60000;
    if (config->tls) {
        SSL_CTX_up_ref(config->tls);
        SSL_CTX_set_alpn_select_cb(config->tls, select_protocol, nullptr);
    }
    evtimer_assign(&server->resume_accepting, loop, on_resume_accepting, server);
    server->listener = evconnlistener_new(loop, on_accept, server,
                                          LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC, 0, fd);
    if (!server->listener)
        abort();
    evconnlistener_set_error_cb(server->listener, on_accept_error);
    *ret = server;
    return 0;
}

void grpc_server_free(struct grpc_server *server)
{
    if (!server)
        return;
    if (socket_is_path(server->config.address))
        unlink(server->config.address);
    evconnlistener_free(server->listener);
    event_del(&server->resume_accepting);
    list_each (struct grpc_connection, connection, &server->authenticated, link)
        grpc_connection_flush_and_close(connection, "the server shut down");
    list_each (struct grpc_connection, connection, &server->anonymous, link)
        grpc_connection_flush_and_close(connection, "the server shut down");
    while (server->streams.count)
        grpc_server_stream_abandon(list_first(&server->streams, struct grpc_stream, owner_link));
    SSL_CTX_free(server->config.tls);
    free((char *)server->config.address);
    free(server);
}
