#include "base/system/heap_trimmer.h"

#include "base/clock.h"
#include "base/memory.h"

#include <malloc.h>

/* CPU time detects a burst with one system call, without traversing the heap. */
static constexpr int CHECK_INTERVAL_MS = 1000;
static constexpr int IDLE_MAX_CPU_US = 50000;
static constexpr int BURST_MIN_CPU_US = 10000;
/* A trim's cost grows with the heap, so the next one waits for this multiple of its CPU time. */
static constexpr int TRIM_COST_FACTOR = 50;

struct heap_trimmer {
    struct event *timer;
    uint64_t cpu_time_us, next_trim_cpu_time_us;
};

static void on_check_timer(evutil_socket_t, short, void *context)
{
    struct heap_trimmer *trimmer = context;
    uint64_t cpu_time_us = clock_get_cpu_time_us();
    bool is_idle = cpu_time_us - trimmer->cpu_time_us < IDLE_MAX_CPU_US;
    trimmer->cpu_time_us = cpu_time_us;
    if (!is_idle || cpu_time_us < trimmer->next_trim_cpu_time_us)
        return;
    malloc_trim(0);
    trimmer->next_trim_cpu_time_us =
        cpu_time_us + BURST_MIN_CPU_US + TRIM_COST_FACTOR * (clock_get_cpu_time_us() - cpu_time_us);
}

struct heap_trimmer *heap_trimmer_new(struct event_base *loop)
{
    /* The threads are mostly idle, and per-thread arenas only cost memory. */
    mallopt(M_ARENA_MAX, 1);
    mallopt(M_MXFAST, 0); /* coalesces chunks when they are freed, not in one later pause */
    struct heap_trimmer *trimmer = xcalloc(1, sizeof *trimmer);
    trimmer->timer = event_new(loop, -1, EV_PERSIST, on_check_timer, trimmer);
    event_add(trimmer->timer, TIMEVAL_MS(CHECK_INTERVAL_MS));
    return trimmer;
}

void heap_trimmer_free(struct heap_trimmer *trimmer)
{
    event_free(trimmer->timer);
    free(trimmer);
}
