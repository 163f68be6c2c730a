/* For tests that run an event loop and real sockets. */
#pragma once
#include "base/clock.h"
#include "unit.h"

#include <event2/event.h>

enum { LOOP_TIMEOUT_MS = 30000 };

/* Turns the loop until the condition holds. */
#define run_until(loop, condition)                                                                 \
    do {                                                                                           \
        uint64_t end_ = clock_get_uptime_ms() + LOOP_TIMEOUT_MS;                                   \
        while (!(condition)) {                                                                     \
            if (clock_get_uptime_ms() > end_)                                                      \
                fail_msg("waited in vain for %s", #condition);                                     \
            loop_turn(loop);                                                                       \
        }                                                                                          \
    } while (0)

static inline void loop_ignore(evutil_socket_t fd, short events, void *context)
{
    (void)fd, (void)events, (void)context;
}

static inline void loop_turn(struct event_base *loop)
{
    struct event *limit = evtimer_new(loop, loop_ignore, NULL);
    evtimer_add(limit, TIMEVAL_MS(20));
    event_base_loop(loop, EVLOOP_ONCE);
    event_free(limit);
}
