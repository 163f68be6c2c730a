#include "base/sorted_set.h"

#include "base/memory.h"
#include "base/string_util.h"

/* The links of the higher levels precede this struct in the same allocation, highest level
 * first. */
struct sorted_set_entry {
    struct sorted_set_entry *next;
    unsigned char level_count;
    char key[];
};

static struct sorted_set_entry **get_link(struct sorted_set *set, struct sorted_set_entry *entry,
                                          int level)
{
    return entry ? (struct sorted_set_entry **)entry - level : &set->first[level];
}

static void free_entry(struct sorted_set_entry *entry)
{
    free(get_link(nullptr, entry, entry->level_count - 1));
}

/* Returns the first entry that is not less than `key`, and sets `links` to its predecessor's link
 * on each level. */
static struct sorted_set_entry *find_lower_bound(struct sorted_set *set, const char *key,
                                                 struct sorted_set_entry **links[SORTED_SET_LEVELS])
{
    struct sorted_set_entry *previous = nullptr, *next = nullptr;
    for (int level = SORTED_SET_LEVELS - 1; level >= 0; level--) {
        while ((next = *get_link(set, previous, level)) && strcmp(next->key, key) < 0)
            previous = next;
        links[level] = get_link(set, previous, level);
    }
    return next;
}

/* Each further level has probability 1/4. */
static int choose_level_count(struct sorted_set *set)
{
    set->random_state = set->random_state * 6364136223846793005U + 1442695040888963407U;
    int level_count = 1 + __builtin_clzll(set->random_state | 1) / 2;
    return level_count < SORTED_SET_LEVELS ? level_count : SORTED_SET_LEVELS;
}

void sorted_set_add(struct sorted_set *set, const char *key)
{
    struct sorted_set_entry **links[SORTED_SET_LEVELS];
    struct sorted_set_entry *entry = find_lower_bound(set, key, links);
    if (entry && string_equal(entry->key, key))
        return;
    int level_count = choose_level_count(set);
    size_t key_size = strlen(key) + 1, higher_link_count = (size_t)level_count - 1;
    void **memory = xmalloc(higher_link_count * sizeof(void *) + sizeof *entry + key_size);
    entry = (struct sorted_set_entry *)(memory + higher_link_count);
    entry->level_count = (unsigned char)level_count;
    memcpy(entry->key, key, key_size);
    for (int level = 0; level < level_count; level++) {
        *get_link(set, entry, level) = *links[level];
        *links[level] = entry;
    }
}

void sorted_set_remove(struct sorted_set *set, const char *key)
{
    struct sorted_set_entry **links[SORTED_SET_LEVELS];
    struct sorted_set_entry *entry = find_lower_bound(set, key, links);
    if (!entry || !string_equal(entry->key, key))
        return;
    for (int level = 0; level < entry->level_count; level++)
        *links[level] = *get_link(set, entry, level);
    free_entry(entry);
}

const char *sorted_set_seek(struct sorted_set *set, const char *key)
{
    struct sorted_set_entry **links[SORTED_SET_LEVELS];
    struct sorted_set_entry *entry = find_lower_bound(set, key, links);
    return entry ? entry->key : nullptr;
}

const char *sorted_set_get_next(const char *member)
{
    struct sorted_set_entry *next = CONTAINER_OF(member, struct sorted_set_entry, key)->next;
    return next ? next->key : nullptr;
}

void sorted_set_done(struct sorted_set *set)
{
    for (struct sorted_set_entry *entry = set->first[0], *next; entry; entry = next) {
        next = entry->next;
        free_entry(entry);
    }
    *set = (struct sorted_set){};
}
