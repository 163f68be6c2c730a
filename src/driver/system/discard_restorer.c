#include "driver/system/discard_restorer.h"

#include "base/memory.h"
#include "base/system/worker.h"
#include "driver/system/loop_device.h"

#include <event2/event.h>

static constexpr int RESTORE_DELAY_S = 10;

struct discard_restorer {
    struct worker_pool *workers;
    struct event *timer;
    bool is_running;
    bool has_more; /* the worker's result */
};

static void restore_batch(void *context)
{
    struct discard_restorer *restorer = context;
    restorer->has_more = loop_device_restore_discards();
}

static void on_batch_done(void *context)
{
    struct discard_restorer *restorer = context;
    restorer->is_running = false;
    if (restorer->has_more && !evtimer_pending(restorer->timer, nullptr))
        evtimer_add(restorer->timer, &(struct timeval){});
}

static void on_restore_timer(evutil_socket_t, short, void *context)
{
    struct discard_restorer *restorer = context;
    if (restorer->is_running) {
        discard_restorer_schedule(restorer);
        return;
    }
    restorer->is_running = true;
    worker_pool_submit(restorer->workers, restore_batch, on_batch_done, restorer);
}

struct discard_restorer *discard_restorer_new(struct event_base *loop, struct worker_pool *workers)
{
    struct discard_restorer *restorer = xmalloc(sizeof *restorer);
    *restorer = (struct discard_restorer){ .workers = workers,
                                           .timer = evtimer_new(loop, on_restore_timer, restorer) };
    return restorer;
}

void discard_restorer_schedule(struct discard_restorer *restorer)
{
    evtimer_add(restorer->timer, &(struct timeval){ .tv_sec = RESTORE_DELAY_S });
}

void discard_restorer_free(struct discard_restorer *restorer)
{
    loop_device_restore_discards();
    event_free(restorer->timer);
    free(restorer);
}
