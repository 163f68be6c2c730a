/* String maps, stored as a repeated Pair, which has the wire format of a protobuf map. */
#pragma once
#include "model/message.h"
#include "proto/spec.pb-c.h"

/* Returns the value of `key`, or nullptr: pairs_get(REPEATED(spec, parameters), "type"). */
const char *pairs_get(size_t count, Pair *const *pairs, const char *key);
/* Whether both hold the same keys and values, in any order. */
bool pairs_equal(size_t count, Pair *const *pairs, size_t other_count, Pair *const *others);

/* Adds or replaces a key in an owned message. */
#define pairs_set(message, field, key, value)                                                      \
    pairs_put(&(message)->n_##field, &(message)->field, key, value)
void pairs_put(size_t *count, Pair ***pairs, const char *key, const char *value);
