/* An arena allocator for many short-lived objects that are freed in roughly FIFO order. With
 * malloc, they would be interleaved with long-lived objects and fragment the heap. Only the
 * allocating thread may free an allocation. */
#pragma once
#include <stddef.h>

/* Returns `size` bytes, pointer-aligned and uninitialized. */
[[gnu::returns_nonnull]] void *arena_allocate(size_t size);
/* Accepts nullptr. */
void arena_free(void *memory);
