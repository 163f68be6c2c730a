/* Clocks for intervals, timestamps and CPU time. */
#pragma once
#include <stdint.h>

/* CLOCK_BOOTTIME: monotonic, and includes time in suspend. */
uint64_t clock_get_uptime_us();
uint64_t clock_get_uptime_ms();
/* Time since the Unix epoch. */
uint64_t clock_get_unix_ms();
/* CPU time of all threads of this process. */
uint64_t clock_get_cpu_time_us();

/* For event_add: evtimer_add(timer, TIMEVAL_MS(100)). */
#define TIMEVAL_MS(ms)                                                                             \
    (&(struct timeval){ .tv_sec = (time_t)((ms) / 1000),                                           \
                        .tv_usec = (suseconds_t)((ms) % 1000 * 1000) })
