/* A hash table from string keys, which it copies, to borrowed pointers. A zeroed map is empty.
 * Iteration is in insertion order. */
#pragma once
#include "base/list.h"

#include <stdint.h>

struct map_entry {
    struct map_entry *next_in_bucket;
    struct link link;
    void *value;
    uint64_t hash;
    char key[];
};

struct map {
    struct map_entry **buckets;
    size_t bucket_count;
    struct list entries;
};

void *map_get(const struct map *map, const char *key);
/* Inserts or replaces an entry. `value` must not be nullptr. */
void map_put(struct map *map, const char *key, void *value);
/* Returns the removed value, or nullptr if `key` is absent. */
void *map_remove(struct map *map, const char *key);
/* Frees the table, but not the values, and leaves the map empty. */
void map_done(struct map *map);

#define cleanup_map [[gnu::cleanup(map_done)]]

static inline size_t map_get_count(const struct map *map)
{
    return map->entries.count;
}

static inline void *map_get_link_value(const void *link)
{
    return link ? CONTAINER_OF(link, struct map_entry, link)->value : nullptr;
}

static inline void *map_get_next_link(const void *link)
{
    return ((const struct link *)link)->next;
}

/* The loop body may remove the current entry, but no other. */
#define map_each(type, item, map)                                                                  \
    for (type * item, *item##_at = (void *)(map)->entries.first;                                   \
         (item = map_get_link_value(item##_at)) && (item##_at = map_get_next_link(item##_at), 1);)
