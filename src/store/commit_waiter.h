/* A list of callbacks that wait for a state machine's next run and then for the commit of its
 * changes. Loop thread only. */
#pragma once
#include "base/list.h"
#include "store/committer.h"

void commit_waiters_add(struct list *waiters, store_done_fn *done, void *context);
/* Passes the oldest `waiter_count` waiters to committer_await_result. Read `waiters->count` before
 * the run, because a waiter that is added later needs another run. */
void commit_waiters_confirm(struct list *waiters, size_t waiter_count, struct committer *committer);
/* Calls every waiter with `err`, including those that the callbacks add. */
void commit_waiters_fail(struct list *waiters, const struct error *err);
