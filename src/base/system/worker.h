/* A thread pool for blocking functions. A burst of short jobs shares a few threads. If jobs block,
 * more threads start within milliseconds, so that other jobs are not delayed. Call these functions
 * only on the event loop's thread. */
#pragma once

struct event_base;
struct worker_pool;

typedef void worker_fn(void *context);

/* Borrows `loop`. Threads start on demand. */
struct worker_pool *worker_pool_new(struct event_base *loop);

/* Calls `work` on a worker thread (256 KiB stack, all signals blocked), and then `done`, unless it
 * is nullptr, on the loop, never inside this call. If no thread can start, the job stays queued. */
void worker_pool_submit(struct worker_pool *pool, worker_fn *work, worker_fn *done, void *context);

/* Blocks until every job and its `done` have run. Must not be called from a `done`. */
void worker_pool_drain(struct worker_pool *pool);
/* Like worker_pool_drain, with a timeout of 1 s, for jobs that may block indefinitely. */
void worker_pool_drain_with_timeout(struct worker_pool *pool);

/* Accepts nullptr and never blocks. Unfinished jobs still run, so their contexts must stay valid,
 * but their `done` is not called. Must not be called from a `done`. */
void worker_pool_free(struct worker_pool *pool);
