/* Re-encrypts all records with a new key. The old key stays in the key file, for older backups. */
#include "base/system/worker.h"
#include "server/internal.h"
#include "store/keyring.h"

#include <openssl/crypto.h>

struct key_rotation {
    struct server *server;
    store_done_fn *done; /* nullptr once the term has ended */
    void *context;

    /* Owned by the worker thread while it updates the key file. */
    struct keyring *keyring;
    uint32_t current_key_id;
    bool is_key_file_shared;
    int result;
    struct error err;
};

static int load_or_generate_key(const struct key_rotation *rotation, struct error *err)
{
    if (keyring_reread_file(rotation->keyring, rotation->current_key_id, err) < 0)
        return -1;
    /* The user wrote this key, or an attempt whose sync failed did. */
    if (keyring_get_primary_id(rotation->keyring) != rotation->current_key_id)
        return keyring_sync_file(rotation->keyring, err);
    if (rotation->is_key_file_shared)
        return error_set(
            err, ERROR_CONFLICT,
            "the other servers would not have a key generated here: put the same new first line "
            "(`openssl rand -hex 32`) in every server's key file, then run this again");
    return keyring_generate_key(rotation->keyring, err);
}

static void update_key_file(void *context)
{
    struct key_rotation *rotation = context;
    rotation->result = load_or_generate_key(rotation, &rotation->err);
    OPENSSL_thread_stop(); /* this detached thread may outlive OpenSSL's cleanup at exit */
}

static void on_records_rewritten(void *context, const struct error *err)
{
    cleanup_free struct key_rotation *rotation = context;
    struct server *server = rotation->server;
    if (err) {
        rotation->done(rotation->context, err);
        return;
    }
    server->term->cluster->key_id = keyring_get_primary_id(server->keyring);
    term_save_cluster(server->term);
    server_await_commit(server, rotation->done, rotation->context);
}

static void on_key_file_updated(void *context)
{
    struct key_rotation *rotation = context;
    struct server *server = rotation->server;
    server->key_file_update = nullptr;
    bool can_rewrite = rotation->done && rotation->result == 0;
    if (can_rewrite)
        keyring_swap(server->keyring, rotation->keyring);
    keyring_free(TAKE(rotation->keyring));
    if (can_rewrite) {
        committer_rewrite_records(server->term->committer, on_records_rewritten, rotation);
        return;
    }
    if (rotation->done)
        rotation->done(rotation->context, &rotation->err);
    free(rotation);
}

void server_rotate_key(struct server *server, store_done_fn *done, void *context)
{
    if (server->key_file_update || committer_is_rewriting(server->term->committer)) {
        done(context, &(struct error){ ERROR_CONFLICT, "a key rotation is already in progress" });
        return;
    }
    struct key_rotation *rotation = server->key_file_update = xmalloc(sizeof *rotation);
    *rotation = (struct key_rotation){
        .server = server,
        .done = done,
        .context = context,
        .keyring = keyring_copy(server->keyring),
        .current_key_id = server->term->cluster->key_id,
        .is_key_file_shared = server->config->etcd_count > 0,
    };
    worker_pool_submit(server->workers, update_key_file, on_key_file_updated, rotation);
}

void key_rotation_cancel(struct server *server)
{
    struct key_rotation *rotation = server->key_file_update;
    store_done_fn *done = rotation ? TAKE(rotation->done) : nullptr;
    if (done)
        done(rotation->context,
             &(struct error){ ERROR_UNAVAILABLE, "this server no longer leads" });
}
