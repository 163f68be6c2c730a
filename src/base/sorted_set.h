/* A sorted set of strings, implemented as a skip list. It copies its keys. A zeroed set is
 * empty. */
#pragma once
#include <stdint.h>

constexpr int SORTED_SET_LEVELS = 12;

struct sorted_set {
    struct sorted_set_entry *first[SORTED_SET_LEVELS];
    uint64_t random_state; /* state of the PRNG that selects entry levels */
};

/* Both are idempotent. */
void sorted_set_add(struct sorted_set *set, const char *key);
void sorted_set_remove(struct sorted_set *set, const char *key);

/* These return a key that the set owns, valid until it is removed, or nullptr at the end. */
/* Returns the first key that is greater than or equal to `key`. */
const char *sorted_set_seek(struct sorted_set *set, const char *key);
/* Returns the successor of `member`, which must be a pointer that the set returned. */
const char *sorted_set_get_next(const char *member);

/* Frees all keys and leaves the set empty. */
void sorted_set_done(struct sorted_set *set);
