/* Group commit without a timer: the transactions that end during one commit form the next. Loop
 * thread only.
 *
 * The puts and erases up to committer_end_transaction are atomic. Transactions become durable in
 * order. A failed commit, as on a full disk, is retried until it succeeds. */
#pragma once
#include "store/store.h"

struct committer;
struct event_base;
struct keyring;
struct revision_file;

/* Borrows its arguments. If `keyring` is nullptr, records are stored unencrypted. */
struct committer *committer_new(struct event_base *loop, struct store *store,
                                const struct keyring *keyring);
/* Accepts nullptr. Pending callbacks get an error. Must not be called from one of them. */
void committer_free(struct committer *committer);

/* Adds a revision to each commit, counting from `first_revision`, and writes it to `file` once
 * the commit is durable: see revision.h. Borrows `file`. Call it before the first transaction. */
void committer_enable_revisions(struct committer *committer, struct revision_file *file,
                                uint64_t first_revision);
/* Returns the revision of this committer's last durable commit; 0 before the first. */
uint64_t committer_get_revision(const struct committer *committer);

/* Each copies its arguments. */
void committer_put(struct committer *committer, const char *key, const void *data, size_t size);
void committer_put_message(struct committer *committer, const char *key, const void *message);
void committer_erase(struct committer *committer, const char *key);
/* Ends the transaction. Its commit starts later in this event loop iteration. */
void committer_end_transaction(struct committer *committer);

/* Ends the transaction, and calls `done` once all transactions so far are durable: in the order
 * of the calls, and before returning if none is pending. It keeps waiting after a failed commit,
 * so only committer_free passes an error. */
void committer_await_commit(struct committer *committer, store_done_fn *done, void *context);
/* The same, but a failed commit ends the wait with its error. */
void committer_await_result(struct committer *committer, store_done_fn *done, void *context);

/* Rewrites every stored record, which seals it with the primary key. One rewrite at a time. */
void committer_rewrite_records(struct committer *committer, store_done_fn *done, void *context);
bool committer_is_rewriting(const struct committer *committer);

/* Returns true if all transactions are durable and no callback is pending. */
bool committer_is_idle(const struct committer *committer);
/* Returns the error of the last commit, or nullptr if it succeeded. */
const struct error *committer_get_failure(const struct committer *committer);
/* Returns the reason if commits are failing or hung, and otherwise nullptr. */
const char *committer_get_stall_reason(const struct committer *committer);

struct commit_counters {
    uint64_t commits, records, bytes, failures, duration_us;
};
struct commit_counters committer_get_counters(const struct committer *committer);
