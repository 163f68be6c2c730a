#include "base/system/worker.h"

#include "base/clock.h"
#include "base/list.h"
#include "base/log.h"

#include <errno.h>
#include <event2/event.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/param.h>

static constexpr int STACK_BYTES = 256 * 1024;
static constexpr int IDLE_TIMEOUT_S = 5;
/* Started immediately; more start only if the queue stalls. */
static constexpr int EAGER_THREAD_COUNT = 4;
static constexpr int SCALE_INTERVAL_MS = 5;

struct worker_pool_job {
    struct link link;
    worker_fn *work, *done;
    void *context;
};

struct worker_idle_thread {
    struct link link;
    pthread_cond_t wake;
};

struct worker_pool {
    struct event *event;       /* nullptr while there is no wake_fd: scale_timer then polls */
    size_t outstanding_count;  /* jobs whose `done` has not run; loop thread only */
    struct event *scale_timer; /* pending while jobs are queued or threads started recently */
    size_t eager_start_budget; /* threads that may start before scale_timer next fires */
    size_t last_start_count;   /* threads that scale_timer last started */
    bool is_starved;           /* no thread exists or can start, and that has been logged */

    pthread_mutex_t mutex; /* protects the following members */
    pthread_cond_t job_finished;
    int wake_fd;
    struct list queued, finished, idle_threads;
    size_t thread_count;
    size_t finished_count; /* jobs finished since scale_timer last fired */
    bool is_closed;
};

static void destroy_pool(struct worker_pool *pool)
{
    list_each (struct worker_pool_job, job, &pool->finished, link)
        free(job);
    list_each (struct worker_pool_job, job, &pool->queued, link)
        free(job);
    close_indirect(&pool->wake_fd);
    free(pool);
}

/* Returns false on timeout. */
static bool wait_for_job(struct worker_pool *pool)
{
    struct worker_idle_thread idle_thread = { .wake = PTHREAD_COND_INITIALIZER };
    struct timespec deadline;
    clock_gettime(CLOCK_MONOTONIC, &deadline);
    deadline.tv_sec += IDLE_TIMEOUT_S;
    list_append(&pool->idle_threads, &idle_thread.link);
    int status = 0;
    while (idle_thread.link.list && status != ETIMEDOUT)
        status =
            pthread_cond_clockwait(&idle_thread.wake, &pool->mutex, CLOCK_MONOTONIC, &deadline);
    bool was_woken = !idle_thread.link.list;
    list_remove(&idle_thread.link);
    return was_woken;
}

/* Wakes the most recently idle thread, so that the others can time out. */
static bool wake_idle_thread(struct worker_pool *pool)
{
    if (!pool->idle_threads.last)
        return false;
    struct worker_idle_thread *idle_thread =
        CONTAINER_OF(pool->idle_threads.last, struct worker_idle_thread, link);
    list_remove(&idle_thread->link);
    pthread_cond_signal(&idle_thread->wake);
    return true;
}

static void run_job(struct worker_pool *pool, struct worker_pool_job *job)
{
    list_remove(&job->link);
    pthread_mutex_unlock(&pool->mutex);
    job->work(job->context);
    pthread_mutex_lock(&pool->mutex);
    list_append(&pool->finished, &job->link);
    pool->finished_count++;
    if (pool->finished.count > 1)
        return; /* the loop has already been notified */
    pthread_cond_signal(&pool->job_finished);
    int wake_fd = pool->wake_fd;
    pthread_mutex_unlock(&pool->mutex);
    eventfd_write(wake_fd, 1);
    pthread_mutex_lock(&pool->mutex);
}

static void *run_worker_thread(void *context)
{
    struct worker_pool *pool = context;
    pthread_mutex_lock(&pool->mutex);
    do {
        while (pool->queued.first)
            run_job(pool, list_first(&pool->queued, struct worker_pool_job, link));
    } while (!pool->is_closed && (wait_for_job(pool) || pool->queued.first));
    bool is_last_user = --pool->thread_count == 0 && pool->is_closed;
    pthread_mutex_unlock(&pool->mutex);
    if (is_last_user)
        destroy_pool(pool);
    return nullptr;
}

static bool start_thread(struct worker_pool *pool)
{
    sigset_t all;
    sigfillset(&all);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_attr_setsigmask_np(&attributes, &all);
    pthread_t thread;
    int status = pthread_create(&thread, &attributes, run_worker_thread, pool);
    pthread_attr_destroy(&attributes);
    bool is_starved = status != 0 && !pool->thread_count;
    if (is_starved && !pool->is_starved)
        log_warning("cannot start a worker thread, retrying: %s", strerror(status));
    pool->is_starved = is_starved;
    return status == 0;
}

/* Starts up to `count` threads, but never more threads than jobs: under CPU load, the queue also
 * appears stalled while new threads wait to be scheduled. At the system's thread limit, jobs wait
 * for an idle thread or for scale_timer. */
static void add_threads(struct worker_pool *pool, size_t count)
{
    size_t limit =
        MIN(pool->thread_count + MIN(count, pool->queued.count), pool->outstanding_count);
    while (pool->thread_count < limit && start_thread(pool))
        pool->thread_count++;
}

static void on_jobs_finished(evutil_socket_t, short, void *context);

/* Short jobs do not benefit from more threads, whatever the queue length. Slow jobs get one more
 * thread. If no job has finished, the number of new threads doubles on each call. */
static void on_scale_timer(evutil_socket_t, short, void *context)
{
    struct worker_pool *pool = context;
    pthread_mutex_lock(&pool->mutex);
    if (!pool->queued.first) {
        pool->eager_start_budget = EAGER_THREAD_COUNT;
        pool->last_start_count = 0;
    } else {
        pool->last_start_count = pool->finished_count
                                     ? pool->finished_count * 2 < pool->thread_count
                                     : MIN(2 * pool->last_start_count + 1, pool->queued.count);
        add_threads(pool, pool->last_start_count);
        evtimer_add(pool->scale_timer, TIMEVAL_MS(SCALE_INTERVAL_MS));
    }
    pool->finished_count = 0;
    pthread_mutex_unlock(&pool->mutex);
    if (pool->event || !pool->outstanding_count)
        return;
    evtimer_add(pool->scale_timer, TIMEVAL_MS(SCALE_INTERVAL_MS));
    on_jobs_finished(-1, 0, pool);
}

static void on_jobs_finished(evutil_socket_t, short, void *context)
{
    struct worker_pool *pool = context;
    struct list batch = {};
    pthread_mutex_lock(&pool->mutex);
    list_each (struct worker_pool_job, job, &pool->finished, link) {
        list_remove(&job->link);
        list_append(&batch, &job->link);
    }
    pthread_mutex_unlock(&pool->mutex);
    list_each (struct worker_pool_job, job, &batch, link) {
        pool->outstanding_count--;
        if (job->done)
            job->done(job->context);
        free(job);
    }
}

/* Leaves workers->event nullptr on failure. */
static void open_wake_fd(struct worker_pool *pool)
{
    /* Initially readable if jobs finished before it existed. */
    int fd = eventfd(pool->finished.count > 0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (fd < 0)
        return;
    /* Edge-triggered, so the counter never has to be read. */
    pool->event = event_new(event_get_base(pool->scale_timer), fd, EV_READ | EV_PERSIST | EV_ET,
                            on_jobs_finished, pool);
    if (event_add(pool->event, nullptr) == 0) {
        pool->wake_fd = fd;
        return;
    }
    event_free(TAKE(pool->event));
    close(fd);
}

struct worker_pool *worker_pool_new(struct event_base *loop)
{
    struct worker_pool *pool = xmalloc(sizeof *pool);
    *pool = (struct worker_pool){ .wake_fd = -1,
                                  .scale_timer = evtimer_new(loop, on_scale_timer, pool),
                                  .eager_start_budget = EAGER_THREAD_COUNT,
                                  .mutex = PTHREAD_MUTEX_INITIALIZER,
                                  .job_finished = PTHREAD_COND_INITIALIZER };
    open_wake_fd(pool);
    return pool;
}

void worker_pool_submit(struct worker_pool *pool, worker_fn *work, worker_fn *done, void *context)
{
    struct worker_pool_job *job = xmalloc(sizeof *job);
    *job = (struct worker_pool_job){ .work = work, .done = done, .context = context };
    pool->outstanding_count++;
    pthread_mutex_lock(&pool->mutex);
    list_append(&pool->queued, &job->link);
    if (!pool->event)
        open_wake_fd(pool);
    bool was_woken = wake_idle_thread(pool);
    if (!was_woken) {
        if (pool->eager_start_budget || !pool->thread_count)
            add_threads(pool, 1);
        pool->eager_start_budget -= pool->eager_start_budget > 0;
    }
    if ((!was_woken || !pool->event) && !evtimer_pending(pool->scale_timer, nullptr)) {
        pool->finished_count = 0;
        evtimer_add(pool->scale_timer, TIMEVAL_MS(SCALE_INTERVAL_MS));
    }
    pthread_mutex_unlock(&pool->mutex);
}

/* A null `deadline` means no timeout. */
static void drain_until(struct worker_pool *pool, const struct timespec *deadline)
{
    for (int status = 0; pool->outstanding_count > 0 && status != ETIMEDOUT;) {
        pthread_mutex_lock(&pool->mutex);
        /* scale_timer cannot fire while this blocks the loop. */
        if (!pool->finished.first && pool->thread_count < pool->outstanding_count)
            add_threads(pool, pool->outstanding_count - pool->thread_count);
        if (!pool->thread_count && pool->queued.first && !deadline)
            run_job(pool, list_first(&pool->queued, struct worker_pool_job, link));
        while (!pool->finished.first && status != ETIMEDOUT)
            status = deadline ? pthread_cond_clockwait(&pool->job_finished, &pool->mutex,
                                                       CLOCK_MONOTONIC, deadline)
                              : pthread_cond_wait(&pool->job_finished, &pool->mutex);
        pthread_mutex_unlock(&pool->mutex);
        on_jobs_finished(-1, 0, pool);
    }
}

void worker_pool_drain(struct worker_pool *pool)
{
    drain_until(pool, nullptr);
}

void worker_pool_drain_with_timeout(struct worker_pool *pool)
{
    struct timespec deadline;
    clock_gettime(CLOCK_MONOTONIC, &deadline);
    deadline.tv_sec++;
    drain_until(pool, &deadline);
}

void worker_pool_free(struct worker_pool *pool)
{
    if (!pool)
        return;
    if (pool->event)
        event_free(pool->event);
    event_free(pool->scale_timer);
    pthread_mutex_lock(&pool->mutex);
    pool->is_closed = true;
    while (wake_idle_thread(pool))
        continue;
    bool is_last_user = pool->thread_count == 0;
    pthread_mutex_unlock(&pool->mutex);
    if (is_last_user)
        destroy_pool(pool);
}
