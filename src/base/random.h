/* A seeded PRNG for ids and jitter, so that simulations are reproducible. Not cryptographically
 * secure: never use it for keys or tokens. */
#pragma once
#include <stdint.h>

/* An id is 20 lower-case hex digits. */
constexpr int ID_SIZE = 21;

struct random {
    uint64_t state[2];
};

uint64_t random_get_u64(struct random *random);
/* Returns a value in [0, bound). */
uint64_t random_get_below(struct random *random, uint64_t bound);
void random_generate_id(struct random *random, char id[ID_SIZE]);
/* Returns the delay after `failure_count` consecutive failures: exponential from `initial_ms` up to
 * `max_ms`, minus up to 50% jitter. */
uint64_t random_get_backoff_ms(struct random *random, uint32_t failure_count, uint64_t initial_ms,
                               uint64_t max_ms);
/* Returns a generator that is seeded by the kernel. */
struct random random_create_seeded();
