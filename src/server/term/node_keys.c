/* Maps node names to public keys: join, certificate renewal and revocation. */
#include "base/clock.h"
#include "base/log.h"
#include "base/string_util.h"
#include "core/query.h"
#include "grpc/client.h"
#include "link/service.h"
#include "model/name.h"
#include "server/internal.h"

#include <openssl/x509.h>

struct certificate_response {
    struct grpc_stream *stream;
    Credentials *credentials;
};

int node_keys_load(struct term *term, const struct record *record, struct error *err)
{
    cleanup_message NodeKey *key =
        message_unpack(&node_key__descriptor, record->data, record->size);
    if (!key)
        return error_set(err, ERROR_SYSTEM, "the record is corrupt");
    uint64_t lifetime_ms = (uint64_t)NODE_CERTIFICATE_DAYS * 24 * 60 * 60 * 1000;
    if (key->removed_ms && key->removed_ms + lifetime_ms < clock_get_unix_ms()) {
        committer_erase(term->committer, record->key);
        committer_end_transaction(term->committer);
    } else {
        map_put(&term->node_keys, string_skip_prefix(record->key, NODE_KEY_PREFIX), TAKE(key));
    }
    return 0;
}

void node_keys_done(struct term *term)
{
    map_each (NodeKey, key, &term->node_keys)
        message_free(key);
    map_done(&term->node_keys);
}

static void save_key(struct term *term, const char *name, const char *pin, uint64_t removed_ms)
{
    NodeKey *key = MESSAGE_NEW(node_key);
    field_set(&key->pin, pin);
    key->removed_ms = removed_ms;
    message_free(map_get(&term->node_keys, name));
    map_put(&term->node_keys, name, key);
    cleanup_free char *store_key = xasprintf(NODE_KEY_PREFIX "%s", name);
    committer_put_message(term->committer, store_key, key);
    committer_end_transaction(term->committer);
}

void node_keys_revoke_if_removed(struct term *term, const char *name)
{
    const NodeKey *key = map_get(&term->node_keys, name);
    if (key && !key->removed_ms && !node_find(term->core, name))
        save_key(term, name, "", clock_get_unix_ms());
}

char *stream_authenticate_node(struct term *term, const struct grpc_stream *stream,
                               struct error *err)
{
    const X509 *certificate = grpc_get_peer_certificate(stream);
    cleanup_free char *name = certificate ? certificate_get_node_name(certificate) : nullptr;
    const char *reason = "the node's certificate is missing or has expired";
    if (name && !certificate_expires_within(certificate, 0)) {
        char pin[PIN_SIZE];
        pin_from_certificate(certificate, pin);
        /* The node joined, or was removed, before a rollback of the store. */
        const struct node *node = node_find(term->core, name);
        const NodeKey *key = map_get(&term->node_keys, name);
        bool is_removed = node ? node->record->removed_before_rollback
                               : !key && node_is_removed(term->core, name);
        if (!key || (is_removed && !key->removed_ms))
            save_key(term, name, is_removed ? "" : pin, is_removed ? clock_get_unix_ms() : 0);
        key = map_get(&term->node_keys, name);
        if (string_equal(key->pin, pin))
            return TAKE(name);
        reason = key->removed_ms ? "it was removed from the cluster"
                                 : "another node has joined under its name";
    }
    error_fill(err, ERROR_ANONYMOUS, "%s; to join again, start the agent with a new --token",
               reason);
    return nullptr;
}

char *stream_require_node(struct term *term, struct grpc_stream *stream)
{
    struct error err;
    char *name = stream_authenticate_node(term, stream, &err);
    if (!name)
        grpc_finish(stream, GRPC_UNAUTHENTICATED, "%s", err.text);
    return name;
}

static void on_key_durable(void *context, const struct error *err)
{
    cleanup_free struct certificate_response *response = context;
    if (err)
        grpc_finish(response->stream, GRPC_UNAVAILABLE, "%s", err->text);
    else
        grpc_reply(response->stream, response->credentials);
    message_free(response->credentials);
}

static void send_certificate(struct server *server, struct grpc_stream *stream,
                             const X509 *certificate)
{
    struct certificate_response *response = xmalloc(sizeof *response);
    *response = (struct certificate_response){ stream, MESSAGE_NEW(credentials) };
    field_take(&response->credentials->certificate, certificate_to_pem(certificate));
    field_take(&response->credentials->authority,
               certificate_to_pem(server->authority.certificate));
    server_await_commit(server, on_key_durable, response);
}

/* Binds `name` to the key `pin`. `is_trusted`: the request comes from root on a server's host. */
static int bind_node_name(struct term *term, const char *name, const char *pin, bool is_trusted,
                          struct error *err)
{
    term_run_core(term); /* a pending removal must revoke the old key, not the new one */
    const NodeKey *key = map_get(&term->node_keys, name);
    if (key && string_equal(key->pin, pin))
        return 0;
    const struct node *node = node_find(term->core, name);
    if (node && node->record->removed_before_rollback)
        return error_set(err, ERROR_CONFLICT,
                         "node %s was removed before a rollback of the store: run `berth node "
                         "fence %s --is-off` and `berth node remove %s` first",
                         name, name, name);
    if (node && !node->record->fenced && !(is_trusted && (!key || !node->is_connected)))
        return error_set(
            err, ERROR_CONFLICT,
            "another node is named %s: choose another --name; or, if this one replaces it, run "
            "`berth node remove %s` or `berth node fence %s --is-off` first",
            name, name, name);
    if (key) {
        struct agent_session *previous = session_acquire(term, name, false);
        session_end(previous, GRPC_UNAUTHENTICATED, "another node has joined under its name");
        session_release(previous);
    }
    save_key(term, name, pin, 0);
    return 0;
}

static int enroll_node(struct term *term, struct grpc_stream *stream, const Enrollment *enrollment,
                       struct error *err)
{
    struct server *server = term->server;
    bool is_trusted = stream_is_server(stream);
    if (!is_trusted &&
        server->observer->admit(server->observer_context, enrollment->token, err) < 0)
        return -1;
    if (name_check("host", enrollment->host, err) < 0 || server_check_writable(server, err) < 0)
        return -1;
    EVP_PKEY *key = signing_request_verify_pem(enrollment->request);
    if (!key)
        return error_set(err, ERROR_INVALID, "the signing request is not valid");
    X509 *certificate = authority_certify_node(&server->authority, key, enrollment->host);
    EVP_PKEY_free(key);
    char pin[PIN_SIZE];
    pin_from_certificate(certificate, pin);
    int result = bind_node_name(term, enrollment->host, pin, is_trusted, err);
    if (result == 0)
        send_certificate(server, stream, certificate);
    X509_free(certificate);
    return result;
}

static void on_leader_response(void *context, const void *reply, const struct grpc_status *status)
{
    if (reply)
        grpc_reply(context, reply);
    else
        grpc_finish(context, status->code, "%s", status->message);
}

void handle_join(void *context, struct grpc_stream *stream, const void *request)
{
    struct server *server = context;
    const Enrollment *enrollment = request;
    if (!server->term && server->leader && stream_is_local(stream)) {
        grpc_call(server->leader, &link_methods[LINK_JOIN], request,
                  &(struct grpc_options){ .timeout_ms = 5000 }, on_leader_response, stream);
        return;
    }
    struct term *term = stream_require_leader(server, stream);
    if (!term)
        return;
    const char *peer = grpc_get_peer_address(stream);
    struct error err;
    if (enroll_node(term, stream, enrollment, &err) < 0) {
        log_warning("refused a join from %s: %s", peer, err.text);
        grpc_finish(stream, err.code == ERROR_SYSTEM ? GRPC_UNAVAILABLE : GRPC_PERMISSION_DENIED,
                    "%s", err.text);
    } else if (!stream_is_local(stream)) {
        log_info("issued a certificate to node %s at %s", enrollment->host, peer);
    }
}

/* Certifies the same key again. The TLS handshake has proved possession of it. */
void handle_renew(void *context, struct grpc_stream *stream, const void *)
{
    struct server *server = context;
    struct term *term = stream_require_leader(server, stream);
    cleanup_free char *name = term ? stream_require_node(term, stream) : nullptr;
    if (!name)
        return;
    X509 *certificate = authority_certify_node(
        &server->authority, X509_get0_pubkey(grpc_get_peer_certificate(stream)), name);
    send_certificate(server, stream, certificate);
    X509_free(certificate);
}
