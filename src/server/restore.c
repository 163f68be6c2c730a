#include "server/restore.h"

#include "base/clock.h"
#include "base/event_loop.h"
#include "base/file.h"
#include "base/string_util.h"
#include "model/message.h"
#include "proto/cluster.pb-c.h"
#include "server/storage.h"
#include "store/backup.h"
#include "store/keyring.h"

#include <event2/event.h>
#include <libgen.h>

static constexpr size_t BACKUP_MAX_BYTES = 1 << 30;
static constexpr uint64_t ELECTION_TIMEOUT_MS = 10'000;

struct restore_job {
    struct event_base *loop;
    struct event *timer;
    struct store *store;
    struct keyring *keyring;
    struct committer *committer;
    struct list records;
    Cluster *cluster;
    bool replace, has_other_servers, is_finished;
    struct error err;
};

static void on_leadership_resigned(void *context, const struct error *)
{
    event_base_loopbreak(((struct restore_job *)context)->loop);
}

static void finish_restore(void *context, const struct error *err)
{
    struct restore_job *restore = context;
    if (restore->is_finished)
        return;
    restore->is_finished = true;
    if (err)
        restore->err = *err;
    event_active(restore->timer, 0, 0);
}

static void on_restore_timer(evutil_socket_t, short, void *context)
{
    struct restore_job *restore = context;
    if (!restore->is_finished)
        error_fill(
            &restore->err, ERROR_UNAVAILABLE, "%s",
            restore->has_other_servers
                ? "a server is running on this store: stop them all first"
                : string_or_default(restore->store->election_error.text, "cannot reach the store"));
    restore->is_finished = true;
    committer_free(TAKE(restore->committer));
    restore->store->methods->resign(restore->store, on_leadership_resigned, restore);
}

/* The cluster record is erased first and written last, because a server only starts if it
 * exists. */
static void replace_records(struct restore_job *restore, const struct list *existing)
{
    struct committer *committer = restore->committer =
        committer_new(restore->loop, restore->store, restore->keyring);
    committer_erase(committer, CLUSTER_KEY);
    records_each (record, existing) {
        committer_end_transaction(committer);
        committer_erase(committer, record->key);
    }
    records_each (record, &restore->records) {
        committer_end_transaction(committer);
        if (!string_equal(record->key, CLUSTER_KEY))
            committer_put(committer, record->key, record->data, record->size);
    }
    restore->cluster->restored = true;
    restore->cluster->key_id = keyring_get_primary_id(restore->keyring);
    committer_put_message(committer, CLUSTER_KEY, restore->cluster);
    committer_await_result(committer, finish_restore, restore);
}

static void on_store_loaded(void *context, struct list *existing, const struct error *failure)
{
    struct restore_job *restore = context;
    bool has_cluster = false;
    records_each (record, existing)
        has_cluster |= string_equal(record->key, CLUSTER_KEY);
    struct error err;
    error_fill(&err, ERROR_CONFLICT,
               "the store holds a cluster already: restore into an empty one, or add --replace to "
               "discard it");
    if (failure || (has_cluster && !restore->replace))
        finish_restore(restore, failure ? failure : &err);
    else
        replace_records(restore, existing);
}

static void on_leadership_acquired(void *context, bool)
{
    struct restore_job *restore = context;
    if (restore->has_other_servers || restore->is_finished)
        return;
    event_del(restore->timer);
    restore->store->methods->load(restore->store, "", on_store_loaded, restore);
}

static void on_servers_changed(void *context, size_t count, char *const *)
{
    ((struct restore_job *)context)->has_other_servers = count > 1;
}

static const struct store_events store_events = {
    .elected = on_leadership_acquired,
    .leadership_lost = finish_restore,
    .servers_changed = on_servers_changed,
    .failed = finish_restore,
};

static int read_backup(struct restore_job *restore, const char *path, struct error *err)
{
    cleanup_free char *data = nullptr;
    size_t size;
    if (file_read(path, BACKUP_MAX_BYTES, &data, &size, err) < 0 ||
        storage_read_keys(restore->keyring, err) < 0 ||
        backup_unpack(restore->keyring, STORE_FORMAT, path, data, size, &restore->records, err) < 0)
        return -1;
    restore->cluster = storage_find_cluster(&restore->records);
    return restore->cluster ? 0 : error_set(err, ERROR_INVALID, "%s holds no cluster", path);
}

int server_restore_backup(const struct server_config *config, const char *path, bool replace,
                          size_t *ret_count, struct error *err)
{
    struct event_base *loop = event_loop_new(err);
    if (!loop)
        return -1;
    cleanup_free char *key_file = storage_get_key_path(config),
                      *data_dir = xstrdup(config->directory);
    struct restore_job restore = {
        .loop = loop,
        .keyring = keyring_new(key_file),
        .replace = replace,
    };
    restore.timer = evtimer_new(restore.loop, on_restore_timer, &restore);
    /* The store would create the data directory with mode 0700, but mount paths are below it. */
    if (read_backup(&restore, path, err) == 0 &&
        (config->etcd_count || file_make_directories(dirname(data_dir), 0755, err) == 0) &&
        storage_open(restore.loop, config, &restore.store, err) == 0) {
        evtimer_add(restore.timer, TIMEVAL_MS(ELECTION_TIMEOUT_MS));
        restore.store->methods->campaign(restore.store, "", &store_events, &restore);
        event_base_loop(restore.loop, EVLOOP_NO_EXIT_ON_EMPTY);
        *err = restore.err;
    }
    *ret_count = restore.records.count;
    store_close(restore.store);
    records_done(&restore.records);
    message_free(restore.cluster);
    keyring_free(restore.keyring);
    event_free(restore.timer);
    event_base_free(restore.loop);
    return err->code ? -1 : 0;
}
