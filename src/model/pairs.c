#include "model/pairs.h"

#include "base/string_util.h"

static Pair *find_pair(size_t count, Pair *const *pairs, const char *key)
{
    for (size_t i = 0; i < count; i++)
        if (string_equal(pairs[i]->key, key))
            return pairs[i];
    return nullptr;
}

const char *pairs_get(size_t count, Pair *const *pairs, const char *key)
{
    const Pair *pair = find_pair(count, pairs, key);
    return pair ? pair->value : nullptr;
}

bool pairs_equal(size_t count, Pair *const *pairs, size_t other_count, Pair *const *others)
{
    for (size_t i = 0; i < count; i++) {
        const char *value = pairs_get(other_count, others, pairs[i]->key);
        if (!value || !string_equal(value, pairs[i]->value))
            return false;
    }
    return count == other_count;
}

void pairs_put(size_t *count, Pair ***pairs, const char *key, const char *value)
{
    Pair *pair = find_pair(*count, *pairs, key);
    if (!pair) {
        pair = repeated_append(count, pairs, MESSAGE_NEW(pair));
        field_set(&pair->key, key);
    }
    field_set(&pair->value, value);
}
