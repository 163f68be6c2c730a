#include "base/arena.h"

#include "base/memory.h"

#include <sys/param.h>

/* AddressSanitizer detects a use after free only if each allocation has its own block. */
#ifdef BERTH_SANITIZE
static constexpr int BLOCK_SLOTS = 0;
#else
static constexpr int BLOCK_SLOTS = 8192;
#endif

struct arena_block {
    size_t reference_count, used_slots;
    void *slots[]; /* each allocation is preceded by a pointer to its block */
};

static thread_local struct arena_block *current_block;

static struct arena_block *allocate_block(size_t slots, size_t reference_count)
{
    struct arena_block *block = xmalloc(sizeof *block + slots * sizeof(void *));
    *block = (struct arena_block){ .reference_count = reference_count };
    return block;
}

static void unref_block(struct arena_block *block)
{
    if (block && !--block->reference_count)
        free(block);
}

static struct arena_block *get_block_with_capacity(size_t slots)
{
    if (slots > BLOCK_SLOTS / 2)
        return allocate_block(slots, 0);
    if (current_block && current_block->reference_count == 1)
        current_block->used_slots = 0;
    if (!current_block || current_block->used_slots + slots > BLOCK_SLOTS) {
        unref_block(current_block);
        current_block = allocate_block(BLOCK_SLOTS, 1);
    }
    return current_block;
}

void *arena_allocate(size_t size)
{
    size_t slots = 1 + howmany(size, sizeof(void *));
    struct arena_block *block = get_block_with_capacity(slots);
    void **start = &block->slots[block->used_slots];
    *start = block;
    block->reference_count++;
    block->used_slots += slots;
    return start + 1;
}

void arena_free(void *memory)
{
    if (memory)
        unref_block(((void **)memory)[-1]);
}
