#include "base/map.h"

#include "base/string_util.h"

#include <assert.h>

/* FNV-1a, with the high bits folded into the low bits that select the bucket. */
static uint64_t hash_string(const char *key)
{
    uint64_t hash = 0xcbf29ce484222325;
    for (; *key; key++)
        hash = (hash ^ (unsigned char)*key) * 0x100000001b3;
    return hash ^ (hash >> 32);
}

/* Returns the pointer to the entry for `key`, or the null pointer at the end of its bucket. */
static struct map_entry **find_slot(const struct map *map, const char *key, uint64_t hash)
{
    struct map_entry **slot = &map->buckets[hash & (map->bucket_count - 1)];
    while (*slot && !((*slot)->hash == hash && string_equal((*slot)->key, key)))
        slot = &(*slot)->next_in_bucket;
    return slot;
}

static void double_bucket_count(struct map *map)
{
    free(map->buckets);
    map->bucket_count = map->bucket_count ? 2 * map->bucket_count : 8;
    map->buckets = xcalloc(map->bucket_count, sizeof(struct map_entry *));
    list_each (struct map_entry, entry, &map->entries, link) {
        struct map_entry **bucket = &map->buckets[entry->hash & (map->bucket_count - 1)];
        entry->next_in_bucket = *bucket;
        *bucket = entry;
    }
}

void *map_get(const struct map *map, const char *key)
{
    struct map_entry *entry = map->buckets ? *find_slot(map, key, hash_string(key)) : nullptr;
    return entry ? entry->value : nullptr;
}

void map_put(struct map *map, const char *key, void *value)
{
    assert(value);
    if (map_get_count(map) == map->bucket_count)
        double_bucket_count(map);
    uint64_t hash = hash_string(key);
    struct map_entry **slot = find_slot(map, key, hash);
    if (!*slot) {
        size_t key_size = strlen(key) + 1;
        *slot = xcalloc(1, sizeof **slot + key_size);
        (*slot)->hash = hash;
        memcpy((*slot)->key, key, key_size);
        list_append(&map->entries, &(*slot)->link);
    }
    (*slot)->value = value;
}

void *map_remove(struct map *map, const char *key)
{
    struct map_entry **slot = map->buckets ? find_slot(map, key, hash_string(key)) : nullptr;
    if (!slot || !*slot)
        return nullptr;
    cleanup_free struct map_entry *entry = *slot;
    *slot = entry->next_in_bucket;
    list_remove(&entry->link);
    return entry->value;
}

void map_done(struct map *map)
{
    list_each (struct map_entry, entry, &map->entries, link)
        free(entry);
    free(map->buckets);
    *map = (struct map){};
}
