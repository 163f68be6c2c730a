#include "base/memory.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static void *abort_if_null(void *memory)
{
    if (!memory) {
        fputs("berth: out of memory\n", stderr);
        abort();
    }
    return memory;
}

void *xmalloc(size_t size)
{
    return abort_if_null(malloc(size ? size : 1));
}

void *xcalloc(size_t count, size_t size)
{
    return abort_if_null(calloc(count ? count : 1, size));
}

void *xrealloc(void *memory, size_t size)
{
    return abort_if_null(realloc(memory, size ? size : 1));
}

char *xstrdup(const char *text)
{
    return abort_if_null(strdup(text));
}

char *xstrndup(const char *text, size_t length)
{
    return abort_if_null(strndup(text, length));
}

char *xvasprintf(const char *format, va_list args)
{
    char *text;
    return abort_if_null(vasprintf(&text, format, args) < 0 ? nullptr : text);
}

char *xasprintf(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    char *text = xvasprintf(format, args);
    va_end(args);
    return text;
}
