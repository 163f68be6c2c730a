#include "model/arena_message.h"

#include "base/arena.h"
#include "base/memory.h"
#include "model/message.h"

#include <assert.h>
#include <string.h>
#include <sys/param.h>

static constexpr int BLOCK_MAX_BYTES = 32 << 10;
static constexpr int TYPICAL_EXPANSION = 4; /* ratio of unpacked to packed size */
/* Exceeds the ratio of any list of empty messages. Only a singular field that is repeated on
 * the wire, and merged each time, needs more. */
static constexpr int MAX_EXPANSION = 512;
/* The total that such a list may use. Beyond it, a message must stay near TYPICAL_EXPANSION. */
static constexpr int ATYPICAL_MAX_BYTES = 256 << 20;

/* The root message is at the start of the first block. */
struct message_arena_block {
    struct message_arena_block *next;
    uint64_t data[];
};

struct message_arena {
    struct message_arena_block *first;
    char *free_start;
    size_t free_bytes, block_bytes, budget_bytes;
};

static void *allocate_from_arena(void *context, size_t size)
{
    struct message_arena *arena = context;
    size = roundup(size, sizeof(uint64_t));
    if (size > arena->budget_bytes)
        return nullptr;
    arena->budget_bytes -= size;
    if (size > arena->free_bytes) {
        arena->free_bytes = MAX(size, arena->block_bytes);
        struct message_arena_block *block = arena_allocate(sizeof *block + arena->free_bytes);
        block->next = arena->first->next;
        arena->first->next = block;
        arena->free_start = (char *)block->data;
    }
    arena->free_bytes -= size;
    arena->free_start += size;
    return arena->free_start - size;
}

static void ignore_free(void *, void *)
{
}

void *arena_message_unpack(const ProtobufCMessageDescriptor *type, const void *data, size_t size)
{
    size_t root_bytes = roundup(type->sizeof_message, sizeof(uint64_t));
    size_t block_bytes = MIN(root_bytes + TYPICAL_EXPANSION * size, BLOCK_MAX_BYTES);
    size_t unpacked_max_bytes =
        MIN(MAX_EXPANSION * size, ATYPICAL_MAX_BYTES + size * 2 * TYPICAL_EXPANSION);
    struct message_arena_block *first = arena_allocate(sizeof *first + root_bytes + block_bytes);
    first->next = nullptr;
    struct message_arena arena = { .first = first,
                                   .free_start = (char *)first->data + root_bytes,
                                   .free_bytes = block_bytes,
                                   .block_bytes = block_bytes,
                                   .budget_bytes = root_bytes + unpacked_max_bytes };
    ProtobufCAllocator allocator = { allocate_from_arena, ignore_free, &arena };
    const void *message = protobuf_c_message_unpack(type, &allocator, size, data);
    if (message)
        return memcpy(first->data, message, type->sizeof_message);
    arena_message_free(first->data);
    return nullptr;
}

void *arena_message_copy(const void *message)
{
    if (!message)
        return nullptr;
    constexpr size_t FIRST_BLOCK_BYTES = 1000;
    struct message_arena_block *first = arena_allocate(sizeof *first + FIRST_BLOCK_BYTES);
    first->next = nullptr;
    struct message_arena arena = { .first = first,
                                   .free_start = (char *)first->data,
                                   .free_bytes = FIRST_BLOCK_BYTES,
                                   .block_bytes = 4 * FIRST_BLOCK_BYTES,
                                   .budget_bytes = SIZE_MAX };
    ProtobufCAllocator allocator = { allocate_from_arena, ignore_free, &arena };
    void *copy = message_copy_with(&allocator, message);
    assert(copy == first->data);
    return copy;
}

void arena_message_free(void *message)
{
    struct message_arena_block *block =
        message ? CONTAINER_OF(message, struct message_arena_block, data) : nullptr;
    while (block) {
        struct message_arena_block *next = block->next;
        arena_free(block);
        block = next;
    }
}

void arena_message_free_indirect(void *variable)
{
    arena_message_free(*(void **)variable);
}
