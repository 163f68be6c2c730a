#include "server/api/token.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/string_util.h"
#include "pki/pin.h"
#include "server/api/change.h"
#include "server/api/routes.h"

#include <openssl/crypto.h>
#include <openssl/rand.h>
#include <openssl/sha.h>
#include <stdio.h>

#define KEY_PREFIX "api/token/"

static constexpr size_t ID_DIGITS = 12;
static constexpr size_t SECRET_DIGITS = 32;
static constexpr size_t ID_OFFSET = sizeof TOKEN_PREFIX - 1 + PIN_SIZE;
static constexpr size_t TOKEN_LENGTH = ID_OFFSET + ID_DIGITS + SECRET_DIGITS;
static constexpr int TOKENS_MAX = 10'000;
static constexpr int NAMESPACES_MAX = 64;
static constexpr uint64_t DAY_MS = 24 * 60 * 60 * 1000;
static constexpr int TTL_MAX_DAYS = 36'500;

int token_check_valid(const struct api *api, const char *id, struct error *err)
{
    const StoredToken *stored = map_get(&api->tokens, id);
    if (!stored)
        return error_set(err, ERROR_ANONYMOUS, "the token has been revoked");
    if (stored->token->suspended)
        return error_set(err, ERROR_ANONYMOUS,
                         "the token may have been revoked before a rollback of the store; if it "
                         "was not, run on a server: berth token resume %s",
                         id);
    if (stored->token->expires_ms && clock_get_unix_ms() >= stored->token->expires_ms)
        return error_set(err, ERROR_ANONYMOUS,
                         "the token has expired; create another with `berth token create`");
    return 0;
}

static const StoredToken *find_authentic_token(const struct api *api, const char *text)
{
    if (strnlen(text, TOKEN_LENGTH + 1) != TOKEN_LENGTH)
        return nullptr;
    char id[ID_DIGITS + 1] = {};
    memcpy(id, text + ID_OFFSET, ID_DIGITS);
    unsigned char hash[SHA256_DIGEST_LENGTH];
    SHA256((const unsigned char *)text, TOKEN_LENGTH, hash);
    const StoredToken *stored = map_get(&api->tokens, id);
    return stored && CRYPTO_memcmp(stored->hash.data, hash, sizeof hash) == 0 ? stored : nullptr;
}

const Token *token_verify(const struct api *api, const char *text, struct error *err)
{
    const StoredToken *stored = find_authentic_token(api, text);
    if (stored)
        return token_check_valid(api, stored->token->id, err) < 0 ? nullptr : stored->token;
    error_fill(err, ERROR_ANONYMOUS, "%s; create one on a server with `berth token create`",
               *text ? "the token is not this cluster's, or has been revoked"
                     : "this request needs a token");
    return nullptr;
}

static void notify_token_changed(struct api *api, const char *id)
{
    api_notify_change(api, topic_format(&resource_types[RESOURCE_TOKEN], "", id).text);
}

void token_load(struct api *api, const char *key, const void *data, size_t size)
{
    if (!string_skip_prefix(key, KEY_PREFIX))
        return;
    cleanup_message StoredToken *stored = message_unpack(&stored_token__descriptor, data, size);
    if (!stored || !stored->token || stored->hash.len != SHA256_DIGEST_LENGTH)
        return log_error("the record %s is corrupt, so its token is invalid", key);
    const char *id = stored->token->id;
    map_put(&api->tokens, id, TAKE(stored));
    notify_token_changed(api, id);
}

void tokens_clear(struct api *api)
{
    map_each (StoredToken, stored, &api->tokens)
        message_free(stored);
    map_done(&api->tokens);
}

/* Queues a write of token `id`, or an erase if it is not in `api->tokens`. */
static void persist_token(struct api *api, const char *id)
{
    cleanup_free char *key = xasprintf(KEY_PREFIX "%s", id);
    const StoredToken *stored = map_get(&api->tokens, id);
    struct committer *committer = server_get_committer(api->server);
    if (stored)
        committer_put_message(committer, key, stored);
    else
        committer_erase(committer, key);
    committer_end_transaction(committer);
    notify_token_changed(api, id);
}

void tokens_suspend(struct api *api)
{
    map_each (StoredToken, stored, &api->tokens) {
        stored->token->suspended = true;
        persist_token(api, stored->token->id);
    }
}

static void erase_token(struct api *api, const char *id)
{
    cleanup_message StoredToken *stored = map_remove(&api->tokens, id);
    persist_token(api, stored->token->id);
}

/* An expired token is kept for a day, so that its user gets an "expired" error. */
static void erase_long_expired(struct api *api)
{
    uint64_t now_ms = clock_get_unix_ms();
    map_each (StoredToken, stored, &api->tokens)
        if (stored->token->expires_ms && stored->token->expires_ms + DAY_MS < now_ms)
            erase_token(api, stored->token->id);
}

static int check_request(const TokenRequest *request, struct error *err)
{
    bool can_be_restricted =
        request->role == TOKEN__ROLE__READ || request->role == TOKEN__ROLE__WRITE;
    if (request->role == TOKEN__ROLE__NONE)
        return error_set(err, ERROR_INVALID, "a token needs a role: node, read, write or admin");
    if (request->n_namespaces && !can_be_restricted)
        return error_set(err, ERROR_INVALID,
                         "only read and write tokens can be restricted to namespaces: a node "
                         "serves all namespaces, and an admin is root on every node");
    if (request->n_namespaces > NAMESPACES_MAX)
        return error_set(err, ERROR_TOO_LARGE, "a token may have at most %d namespaces",
                         NAMESPACES_MAX);
    if (request->ttl_ms / DAY_MS > TTL_MAX_DAYS)
        return error_set(err, ERROR_INVALID, "a token's ttl may be at most %d days", TTL_MAX_DAYS);
    repeated_each (const char, namespace, request, namespaces)
        if (name_check("namespace", namespace, err) < 0)
            return -1;
    return *request->name ? name_check("token", request->name, err) : 0;
}

static char *generate_token_text(const struct api *api, struct error *err)
{
    unsigned char bytes[(ID_DIGITS + SECRET_DIGITS) / 2];
    if (RAND_bytes(bytes, sizeof bytes) != 1) {
        error_fill(err, ERROR_SYSTEM, "generate a token: RAND_bytes failed");
        return nullptr;
    }
    char digits[2 * sizeof bytes + 1];
    return xasprintf(TOKEN_PREFIX "%s_%s", server_get_pin(api->server),
                     string_encode_hex(digits, bytes, sizeof bytes));
}

static StoredToken *create_stored_token(const struct api_call *call, const char *text)
{
    const TokenRequest *request = call->body;
    StoredToken *stored = MESSAGE_NEW(stored_token);
    stored->hash = (ProtobufCBinaryData){ SHA256_DIGEST_LENGTH, xmalloc(SHA256_DIGEST_LENGTH) };
    SHA256((const unsigned char *)text, TOKEN_LENGTH, stored->hash.data);

    Token *token = stored->token = MESSAGE_NEW(token);
    field_take(&token->id, xstrndup(text + ID_OFFSET, ID_DIGITS));
    field_set(&token->name, request->name);
    field_set(&token->created_by, call->caller.label);
    token->role = request->role;
    repeated_each (const char, namespace, request, namespaces)
        repeated_add(token, namespaces, xstrdup(namespace));
    token->created_ms = clock_get_unix_ms();
    if (request->ttl_ms || token->role == TOKEN__ROLE__NODE)
        token->expires_ms = token->created_ms + (request->ttl_ms ? request->ttl_ms : DAY_MS);
    return stored;
}

static int respond_with_token(struct api_call *call, struct error *)
{
    const Token *token = call->context;
    timeline_record_action(call, "token", "", token->id, "created");
    log_info("token %s (%s role) created by %s", token->id, ENUM_NAME(token__role, token->role),
             call->caller.label);
    return call_respond(call, TAKE(call->context));
}

int serve_token_create(struct api_call *call, struct error *err)
{
    struct api *api = call->api;
    if (check_request(call->body, err) < 0)
        return -1;
    erase_long_expired(api);
    if (map_get_count(&api->tokens) >= TOKENS_MAX)
        return error_set(
            err, ERROR_TOO_LARGE,
            "a cluster may have at most %d tokens; remove some with `berth token revoke`",
            TOKENS_MAX);
    char *text = generate_token_text(api, err);
    if (!text)
        return -1;
    StoredToken *stored = create_stored_token(call, text);
    map_put(&api->tokens, stored->token->id, stored);
    persist_token(api, stored->token->id);

    Token *reply = call->context = message_copy(stored->token);
    call->free_context = message_free;
    field_take(&reply->token, text);
    return call_await_commit(call, respond_with_token);
}

int serve_token_revoke(struct api_call *call, struct error *err)
{
    if (!call_find_object(call, err))
        return -1;
    erase_token(call->api, call->request->name);
    if (string_equal(call->caller.token->id, call->request->name))
        field_set(&call->caller.token->id,
                  ""); /* so that a self-revocation still gets its response */
    return change_track_one(call, call->request->name, "revoked", CHANGE__GOAL__RECORDED);
}

int serve_token_resume(struct api_call *call, struct error *err)
{
    StoredToken *stored = call_find_object(call, err);
    if (!stored)
        return -1;
    stored->token->suspended = false;
    persist_token(call->api, stored->token->id);
    return change_track_one(call, call->request->name, "resumed", CHANGE__GOAL__RECORDED);
}
