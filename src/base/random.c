#include "base/random.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* One step of Steele, Lea and Flood's SplitMix64. */
static uint64_t step_splitmix64(uint64_t *state)
{
    uint64_t bits = *state += 0x9e3779b97f4a7c15;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
    return bits ^ (bits >> 31);
}

uint64_t random_get_u64(struct random *random)
{
    return step_splitmix64(&random->state[0]);
}

uint64_t random_get_below(struct random *random, uint64_t bound)
{
    return random_get_u64(random) % bound;
}

void random_generate_id(struct random *random, char id[ID_SIZE])
{
    unsigned suffix = step_splitmix64(&random->state[1]) & 0xffff;
    snprintf(id, ID_SIZE, "%016" PRIx64 "%04x", random_get_u64(random), suffix);
}

uint64_t random_get_backoff_ms(struct random *random, uint32_t failure_count, uint64_t initial_ms,
                               uint64_t max_ms)
{
    uint64_t delay_ms = initial_ms;
    for (uint32_t i = 1; i < failure_count && delay_ms < max_ms; i++)
        delay_ms *= 2;
    if (delay_ms > max_ms)
        delay_ms = max_ms;
    return delay_ms - random_get_below(random, delay_ms / 2 + 1);
}

struct random random_create_seeded()
{
    struct random random;
    arc4random_buf(&random, sizeof random);
    return random;
}
