/* The gRPC listeners for agents and other servers, the Watch and Forward handlers, and a follower's
 * connection to the leader. */
#include "base/file.h"
#include "base/string_util.h"
#include "core/query.h"
#include "link/forwarder.h"
#include "link/service.h"
#include "server/internal.h"

#include <libgen.h>
#include <limits.h>
#include <openssl/ssl.h>

static constexpr size_t ANONYMOUS_WATCHERS_MAX = 4096;

struct leadership_watcher {
    struct link link;
    struct grpc_stream *stream;
};

struct forwarded_call {
    struct grpc_stream *stream;
    void (*on_cancel)(void *context);
    void *context;
};

bool stream_is_local(const struct grpc_stream *stream)
{
    return string_equal(grpc_get_peer_address(stream), "local");
}

bool stream_is_server(const struct grpc_stream *stream)
{
    const X509 *certificate = grpc_get_peer_certificate(stream);
    cleanup_free char *node = certificate ? certificate_get_node_name(certificate) : nullptr;
    return certificate ? !node : stream_is_local(stream);
}

struct term *stream_require_leader(struct server *server, struct grpc_stream *stream)
{
    if (server_is_leader(server) && !server->stopped)
        return server->term;
    grpc_finish(stream, GRPC_FAILED_PRECONDITION, "that server is not the leader");
    return nullptr;
}

static void send_leadership(const struct server *server, struct grpc_stream *stream)
{
    Leadership leadership = LEADERSHIP__INIT;
    leadership.leading = server->term != nullptr;
    leadership.epoch = server->term ? server->term->cluster->epoch : 0;
    if (server_get_leader_address(server)) {
        bool is_authenticated = stream_is_local(stream) || grpc_get_peer_certificate(stream);
        leadership.servers = (char **)server->addresses.items;
        leadership.n_servers = is_authenticated ? server->addresses.count : 1;
    }
    grpc_send(stream, &leadership);
}

void listener_broadcast_leadership(struct server *server)
{
    list_each (struct leadership_watcher, watcher, &server->watchers, link)
        send_leadership(server, watcher->stream);
}

static void on_watcher_disconnected(void *context, const struct grpc_status *)
{
    cleanup_free struct leadership_watcher *watcher = context;
    list_remove(&watcher->link);
    grpc_finish(watcher->stream, GRPC_UNAVAILABLE, "the watch has ended");
}

static void handle_watch(void *context, struct grpc_stream *stream, const void *)
{
    struct server *server = context;
    bool is_authenticated = stream_is_local(stream) || grpc_get_peer_certificate(stream);
    if (!is_authenticated && server->watchers.count >= ANONYMOUS_WATCHERS_MAX) {
        send_leadership(server, stream);
        grpc_finish(stream, GRPC_RESOURCE_EXHAUSTED,
                    "too many unauthenticated Watch streams are open");
        return;
    }
    struct leadership_watcher *watcher = xcalloc(1, sizeof *watcher);
    watcher->stream = stream;
    list_append(&server->watchers, &watcher->link);
    grpc_set_callbacks(stream, nullptr, on_watcher_disconnected, watcher);
    send_leadership(server, stream);
}

static void on_sender_disconnected(void *context, const struct grpc_status *)
{
    struct forwarded_call *call = context;
    if (!call->on_cancel)
        return;
    call->on_cancel(call->context);
    grpc_finish(call->stream, GRPC_CANCELLED, "the sender disconnected");
    free(call);
}

void server_set_cancel_callback(struct forwarded_call *call, void (*on_cancel)(void *context),
                                void *context)
{
    call->on_cancel = on_cancel;
    call->context = context;
}

void server_send_response(struct forwarded_call *call, const ForwardReply *reply)
{
    grpc_reply(call->stream, reply);
    free(call);
}

static void handle_forward(void *context, struct grpc_stream *stream, const void *request)
{
    struct server *server = context;
    struct term *term = stream_require_leader(server, stream);
    cleanup_free char *node = nullptr;
    if (!term || (!stream_is_server(stream) && !(node = stream_require_node(term, stream))))
        return;
    /* A certificate without a node record is not listed, and `node remove` cannot revoke it. */
    if (node && !node_find(term->core, node)) {
        grpc_finish(stream, GRPC_FAILED_PRECONDITION, "this node has not connected yet");
        return;
    }
    struct forwarded_call *call = xcalloc(1, sizeof *call);
    call->stream = stream;
    grpc_set_callbacks(stream, nullptr, on_sender_disconnected, call);
    server->observer->forwarded(server->observer_context, call, node, request);
}

static const struct grpc_route routes[] = {
    { &link_methods[LINK_WATCH], handle_watch },
    { &link_methods[LINK_SESSION], handle_session },
    { &link_methods[LINK_JOIN], handle_join },
    { &link_methods[LINK_RENEW], handle_renew },
    { &link_methods[LINK_FORWARD], handle_forward },
    { &link_methods[LINK_REPORT_REVISION], handle_revision_report },
};

static int open_listener(struct server *server, const char *address, SSL_CTX *tls,
                         struct grpc_server **ret, struct error *err)
{
    struct grpc_server_config config = {
        .address = address,
        .tls = tls,
        .routes = routes,
        .route_count = ARRAY_SIZE(routes),
        .context = server,
    };
    return grpc_server_open(server->loop, &config, ret, err);
}

/* Returns HOST from HOST:PORT or [HOST]:PORT. The caller frees it. */
static char *parse_address_host(const char *address)
{
    address = string_or_default(address, "");
    const char *colon = strrchr(address, ':');
    size_t length = colon ? (size_t)(colon - address) : strlen(address);
    bool bracketed = length >= 2 && *address == '[';
    return xstrndup(address + bracketed, length - 2 * (size_t)bracketed);
}

static void issue_server_certificate(struct server *server)
{
    char name[HOST_NAME_MAX + 1] = "";
    gethostname(name, sizeof name - 1);
    cleanup_free char *http = parse_address_host(server->config->http),
                      *advertised = parse_address_host(server->address);
    server->own_credentials = authority_certify_server(
        &server->authority,
        (const char *[]){ "localhost", "127.0.0.1", name, http, advertised, nullptr });
}

int listener_open_unix(struct server *server, struct error *err)
{
    const char *path = server->config->link_socket;
    if (string_is_empty(path))
        return 0;
    cleanup_free char *directory = xstrdup(path);
    if (file_make_directories(dirname(directory), 0755, err) < 0)
        return -1;
    return open_listener(server, path, nullptr, &server->socket, err);
}

int listener_open_tcp(struct server *server, struct error *err)
{
    const struct server_config *config = server->config;
    if (!string_is_empty(config->listen) || !string_is_empty(config->http))
        issue_server_certificate(server);
    if (string_is_empty(config->listen))
        return 0;
    listener_connect_to_leader(server);
    SSL_CTX *tls = credentials_create_server_context(&server->own_credentials,
                                                     server->authority.certificate, true);
    int result = open_listener(server, config->listen, tls, &server->port, err);
    SSL_CTX_free(tls);
    return result;
}

/* A newly elected leader connects to itself, to serve the requests that it queued as a follower. */
void listener_connect_to_leader(struct server *server)
{
    struct grpc_client *previous = TAKE(server->leader);
    if (server_get_leader_address(server) && server->own_credentials.key) {
        SSL_CTX *tls = pin_create_client_context(server->pin);
        credentials_install(&server->own_credentials, server->authority.certificate, tls);
        server->leader = grpc_client_new(
            server->loop, &(struct grpc_client_config){
                              .address = server_get_leader_address(server), .tls = tls });
        SSL_CTX_free(tls);
        event_active(server->revision_report_timer, 0, 0);
    }
    struct error reason;
    error_fill(
        &reason, ERROR_UNAVAILABLE, "no server leads: %s",
        string_or_default(server->store->election_error.text, "check that etcd is reachable"));
    forwarder_set_leader(server->forwarder, server->leader, &reason);
    grpc_client_free(previous);
}

void listener_close(struct server *server)
{
    grpc_client_free(server->leader);
    grpc_server_free(server->port);
    grpc_server_free(server->socket);
    SSL_CTX_free(server->https);
    credentials_done(&server->own_credentials);
}
