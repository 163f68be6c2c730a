#include "store/committer.h"

#include "base/arena.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/map.h"
#include "store/keyring.h"
#include "store/revision.h"

#include <event2/event.h>
#include <protobuf-c/protobuf-c.h>
#include <string.h>

static constexpr int RETRY_MS = 250;
static constexpr int HANG_TIMEOUT_US = 3000000;

/* Allocated with arena_allocate, as are its records. */
struct commit_transaction {
    struct link link;
    struct list records;
    size_t bytes;
};

struct committer_waiter {
    struct link link;
    uint64_t transaction_number; /* the last transaction that it waits for */
    bool waits_through_failures;
    store_done_fn *done;
    void *context;
};

struct committer_rewrite_state {
    store_done_fn *done; /* nullptr unless a rewrite is in progress */
    void *context;
    struct map written_keys; /* keys written since it began, for which its load may be stale */
};

struct committer {
    struct store *store;
    const struct keyring *keyring;
    struct event *commit_timer;
    struct commit_transaction *open_transaction;
    struct list transactions; /* ended, and not yet in a batch */
    struct list batch;        /* sealed records, being committed or awaiting a retry */
    bool is_committing;
    uint64_t ended_count, batched_count, durable_count; /* of transactions */
    struct revision_file *revision_file;                /* nullptr if commits are not numbered */
    uint64_t durable_revision, next_revision;
    struct list waiters;
    struct committer_rewrite_state rewrite;
    struct error failure;
    uint64_t started_us;
    struct commit_counters counters;
};

static void free_transaction(struct commit_transaction *transaction)
{
    if (!transaction)
        return;
    records_each (record, &transaction->records)
        arena_free(record);
    arena_free(transaction);
}

static void finish_waiter(struct committer_waiter *waiter, const struct error *err)
{
    list_remove(&waiter->link);
    waiter->done(waiter->context, err);
    free(waiter);
}

static void fill_batch(struct committer *committer)
{
    struct map latest = {};
    size_t bytes = 0;
    size_t max_records = committer->store->batch_records - (committer->revision_file ? 1 : 0);
    list_each (struct commit_transaction, transaction, &committer->transactions, link) {
        bytes += transaction->bytes;
        if (map_get_count(&latest) &&
            (map_get_count(&latest) + transaction->records.count > max_records ||
             bytes > committer->store->batch_bytes))
            break;
        records_each (record, &transaction->records) {
            list_remove(&record->link);
            arena_free(map_get(&latest, record->key));
            map_put(&latest, record->key, record);
        }
        list_remove(&transaction->link);
        arena_free(transaction);
        committer->batched_count++;
    }
    if (committer->revision_file && map_get_count(&latest)) {
        arena_free(map_get(&latest, REVISION_KEY)); /* a rewrite adds the stored one */
        map_put(&latest, REVISION_KEY, revision_pack(arena_allocate, committer->next_revision));
    }
    map_each (struct record, record, &latest) {
        struct record *stored = committer->keyring ? keyring_seal_record(committer->keyring, record)
                                                   : record_copy(record);
        list_append(&committer->batch, &stored->link);
        arena_free(record);
    }
    map_done(&latest);
}

static void on_commit_done(void *context, const struct error *err);

static void start_commit(struct committer *committer)
{
    if (committer->is_committing)
        return;
    if (!committer->batch.count)
        fill_batch(committer);
    if (!committer->batch.count)
        return;
    committer->is_committing = true;
    committer->started_us = clock_get_uptime_us();
    committer->store->methods->commit(committer->store, &committer->batch, on_commit_done,
                                      committer);
}

static void on_commit_timer(evutil_socket_t, short, void *context)
{
    start_commit(context);
}

static void handle_commit_failure(struct committer *committer, const struct error *err)
{
    if (!committer->failure.code)
        log_error("cannot save changes: %s", err->text);
    committer->failure = *err;
    committer->counters.failures++;
    evtimer_add(committer->commit_timer, TIMEVAL_MS(RETRY_MS));

    struct error waiter_error = *err;
    if (err->code != ERROR_TOO_LARGE) /* after which the store restarts its election */
        error_fill(&waiter_error, err->code,
                   "%s; berth keeps trying, so unsaved changes may still take effect", err->text);
    list_each (struct committer_waiter, waiter, &committer->waiters, link)
        if (!waiter->waits_through_failures)
            finish_waiter(waiter, &waiter_error);
}

static void on_commit_done(void *context, const struct error *err)
{
    struct committer *committer = context;
    committer->is_committing = false;
    if (err) {
        handle_commit_failure(committer, err);
        return;
    }
    if (committer->failure.code)
        log_info("changes are being saved again");
    committer->failure.code = ERROR_NONE;
    committer->counters.commits++;
    committer->counters.records += committer->batch.count;
    committer->counters.duration_us += clock_get_uptime_us() - committer->started_us;
    records_each (record, &committer->batch)
        committer->counters.bytes += record->size;
    records_done(&committer->batch);
    committer->durable_count = committer->batched_count;
    if (committer->revision_file) {
        committer->durable_revision = committer->next_revision++;
        revision_file_set(committer->revision_file, committer->durable_revision);
    }

    start_commit(committer); /* first, so that the write overlaps the callbacks */
    struct committer_waiter *waiter;
    while ((waiter = list_first(&committer->waiters, struct committer_waiter, link)) &&
           waiter->transaction_number <= committer->durable_count)
        finish_waiter(waiter, nullptr);
}

struct committer *committer_new(struct event_base *loop, struct store *store,
                                const struct keyring *keyring)
{
    struct committer *committer = xcalloc(1, sizeof *committer);
    committer->store = store;
    committer->keyring = keyring;
    committer->commit_timer = evtimer_new(loop, on_commit_timer, committer);
    return committer;
}

void committer_enable_revisions(struct committer *committer, struct revision_file *file,
                                uint64_t first_revision)
{
    committer->revision_file = file;
    committer->next_revision = first_revision;
}

uint64_t committer_get_revision(const struct committer *committer)
{
    return committer->durable_revision;
}

static void finish_rewrite(void *context, const struct error *err)
{
    struct committer_rewrite_state *rewrite = &((struct committer *)context)->rewrite;
    map_done(&rewrite->written_keys);
    store_done_fn *done = TAKE(rewrite->done);
    if (done)
        done(rewrite->context, err);
}

void committer_free(struct committer *committer)
{
    if (!committer)
        return;
    struct error err;
    error_fill(&err, ERROR_UNAVAILABLE,
               "the daemon stopped or lost leadership before the change was known to be saved");
    while (committer->waiters.count)
        finish_waiter(list_first(&committer->waiters, struct committer_waiter, link), &err);
    finish_rewrite(committer, &err);
    list_each (struct commit_transaction, transaction, &committer->transactions, link)
        free_transaction(transaction);
    free_transaction(committer->open_transaction);
    records_done(&committer->batch);
    event_free(committer->commit_timer);
    free(committer);
}

static struct record *add_record(struct committer *committer, const char *key, const void *data,
                                 size_t size)
{
    if (!committer->open_transaction) {
        committer->open_transaction = arena_allocate(sizeof *committer->open_transaction);
        *committer->open_transaction = (struct commit_transaction){};
    }
    struct record *record = record_allocate(arena_allocate, key, data, size);
    list_append(&committer->open_transaction->records, &record->link);
    committer->open_transaction->bytes += size + strlen(key);
    if (committer->rewrite.done)
        map_put(&committer->rewrite.written_keys, key, committer);
    return record;
}

void committer_put(struct committer *committer, const char *key, const void *data, size_t size)
{
    add_record(committer, key, data, size);
}

void committer_put_message(struct committer *committer, const char *key, const void *message)
{
    size_t size = protobuf_c_message_get_packed_size(message);
    protobuf_c_message_pack(message, add_record(committer, key, nullptr, size)->data);
}

void committer_erase(struct committer *committer, const char *key)
{
    add_record(committer, key, nullptr, 0)->is_erased = true;
}

void committer_end_transaction(struct committer *committer)
{
    if (!committer->open_transaction)
        return;
    list_append(&committer->transactions, &TAKE(committer->open_transaction)->link);
    committer->ended_count++;
    if (!committer->batch.count)
        event_active(committer->commit_timer, 0, 0);
}

static void add_waiter(struct committer *committer, bool waits_through_failures,
                       store_done_fn *done, void *context)
{
    committer_end_transaction(committer);
    if (committer_is_idle(committer)) {
        done(context, nullptr);
        return;
    }
    struct committer_waiter *waiter = xmalloc(sizeof *waiter);
    *waiter = (struct committer_waiter){ .transaction_number = committer->ended_count,
                                         .waits_through_failures = waits_through_failures,
                                         .done = done,
                                         .context = context };
    list_append(&committer->waiters, &waiter->link);
}

void committer_await_commit(struct committer *committer, store_done_fn *done, void *context)
{
    add_waiter(committer, true, done, context);
}

void committer_await_result(struct committer *committer, store_done_fn *done, void *context)
{
    add_waiter(committer, false, done, context);
}

static void on_rewrite_loaded(void *context, struct list *records, const struct error *err)
{
    struct committer *committer = context;
    if (err) {
        finish_rewrite(committer, err);
        return;
    }
    records_each (sealed, records) {
        if (map_get(&committer->rewrite.written_keys, sealed->key))
            continue;
        struct error failure;
        cleanup_free struct record *plain =
            keyring_open_record(committer->keyring, sealed, &failure);
        if (!plain) {
            finish_rewrite(committer, &failure);
            return;
        }
        add_record(committer, plain->key, plain->data, plain->size);
        committer_end_transaction(committer);
    }
    committer_await_result(committer, finish_rewrite, committer);
}

static void on_rewrite_ready(void *context, const struct error *err)
{
    struct committer *committer = context;
    if (err)
        finish_rewrite(committer, err);
    else
        committer->store->methods->load(committer->store, "", on_rewrite_loaded, committer);
}

void committer_rewrite_records(struct committer *committer, store_done_fn *done, void *context)
{
    committer->rewrite = (struct committer_rewrite_state){ .done = done, .context = context };
    committer_await_result(committer, on_rewrite_ready, committer);
}

bool committer_is_rewriting(const struct committer *committer)
{
    return committer->rewrite.done;
}

bool committer_is_idle(const struct committer *committer)
{
    return !committer->open_transaction && committer->durable_count == committer->ended_count &&
           !committer->waiters.count;
}

const struct error *committer_get_failure(const struct committer *committer)
{
    return committer->failure.code ? &committer->failure : nullptr;
}

const char *committer_get_stall_reason(const struct committer *committer)
{
    if (committer->failure.code)
        return committer->failure.text;
    bool is_hung =
        committer->is_committing && clock_get_uptime_us() - committer->started_us > HANG_TIMEOUT_US;
    return is_hung ? "its store does not respond" : nullptr;
}

struct commit_counters committer_get_counters(const struct committer *committer)
{
    return committer->counters;
}
