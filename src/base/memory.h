/* Allocation that aborts when memory runs out, and scoped ownership. */
#pragma once
#include <stdarg.h>
#include <stddef.h>
#include <stdlib.h>
#include <unistd.h>

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define CONTAINER_OF(pointer, type, member) ((type *)((char *)(pointer) - offsetof(type, member)))

/* Moves ownership of a pointer out of `variable`, which is set to nullptr. */
#define TAKE(variable)                                                                             \
    ({                                                                                             \
        typeof(variable) taken_ = (variable);                                                      \
        (variable) = nullptr;                                                                      \
        taken_;                                                                                    \
    })

[[gnu::returns_nonnull, gnu::malloc]] void *xmalloc(size_t size);
[[gnu::returns_nonnull, gnu::malloc]] void *xcalloc(size_t count, size_t size);
[[gnu::returns_nonnull]] void *xrealloc(void *memory, size_t size);
[[gnu::returns_nonnull]] char *xstrdup(const char *text);
[[gnu::returns_nonnull]] char *xstrndup(const char *text, size_t length);
[[gnu::returns_nonnull, gnu::format(printf, 1, 2)]] char *xasprintf(const char *format, ...);
[[gnu::returns_nonnull, gnu::format(printf, 1, 0)]] char *xvasprintf(const char *format,
                                                                     va_list args);

static inline void free_indirect(void *variable)
{
    free(*(void **)variable);
}

static inline void close_indirect(const int *fd)
{
    if (*fd >= 0)
        close(*fd);
}

#define cleanup_free [[gnu::cleanup(free_indirect)]]
#define cleanup_close [[gnu::cleanup(close_indirect)]]
