#include "base/clock.h"

#include <time.h>

static uint64_t read_clock_us(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
}

uint64_t clock_get_uptime_us()
{
    return read_clock_us(CLOCK_BOOTTIME);
}

uint64_t clock_get_uptime_ms()
{
    return clock_get_uptime_us() / 1000;
}

uint64_t clock_get_unix_ms()
{
    return read_clock_us(CLOCK_REALTIME) / 1000;
}

uint64_t clock_get_cpu_time_us()
{
    return read_clock_us(CLOCK_PROCESS_CPUTIME_ID);
}
