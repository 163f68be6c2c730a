#include "base/vector.h"

#include "base/memory.h"

#include <string.h>

void vector_append(struct vector *vector, void *item)
{
    if (vector->count == vector->capacity) {
        vector->capacity = vector->capacity ? 2 * vector->capacity : 2;
        vector->items = xrealloc(vector->items, vector->capacity * sizeof(void *));
    }
    vector->items[vector->count++] = item;
}

static bool remove_if_at(struct vector *vector, size_t index, const void *item)
{
    if (vector->items[index] != item)
        return false;
    vector->count--;
    memmove(&vector->items[index], &vector->items[index + 1],
            (vector->count - index) * sizeof(void *));
    return true;
}

void vector_remove(struct vector *vector, const void *item)
{
    for (size_t i = 0; i < vector->count; i++)
        if (remove_if_at(vector, i, item))
            return;
}

void vector_remove_last(struct vector *vector, const void *item)
{
    for (size_t i = vector->count; i-- > 0;)
        if (remove_if_at(vector, i, item))
            return;
}

void vector_sort(struct vector *vector, int (*compare)(const void *, const void *))
{
    if (vector->count > 1)
        qsort(vector->items, vector->count, sizeof(void *), compare);
}

void vector_done(struct vector *vector)
{
    free(vector->items);
    *vector = (struct vector){};
}
