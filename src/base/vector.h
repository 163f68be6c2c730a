/* A dynamic array of borrowed, non-null pointers. A zeroed vector is empty. */
#pragma once
#include <stddef.h>

struct vector {
    void **items;
    size_t count, capacity;
};

void vector_append(struct vector *vector, void *item);
/* Removes the first occurrence of `item`, if any, and preserves the order of the rest. */
void vector_remove(struct vector *vector, const void *item);
/* Removes the last occurrence, in time proportional to its distance from the end. */
void vector_remove_last(struct vector *vector, const void *item);
/* compare receives pointers to two items, as with qsort. */
void vector_sort(struct vector *vector, int (*compare)(const void *, const void *));
/* Frees the array, but not the items, and leaves the vector empty. */
void vector_done(struct vector *vector);

#define cleanup_vector [[gnu::cleanup(vector_done)]]

/* Iterates over items[0] to items[count - 1]. The loop body must not add or remove items. */
#define pointers_each(type, item, items, count)                                                    \
    for (type * item, **item##_at = (type **)(items),                                              \
                      **item##_end = (count) ? item##_at + (count) : item##_at;                    \
         item##_at != item##_end && (item = *item##_at, 1); item##_at++)

#define vector_each(type, item, vector) pointers_each (type, item, (vector)->items, (vector)->count)
