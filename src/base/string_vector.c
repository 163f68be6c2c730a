#include "base/string_vector.h"

#include "base/memory.h"
#include "base/string_util.h"

#include <stdarg.h>

void string_vector_append(struct vector *strings, const char *text)
{
    vector_append(strings, xstrdup(string_or_default(text, "")));
}

void string_vector_append_format(struct vector *strings, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vector_append(strings, xvasprintf(format, args));
    va_end(args);
}

const char *const *string_vector_get_argv(struct vector *strings)
{
    vector_append(strings, strings); /* reserves the terminator's slot */
    strings->items[--strings->count] = nullptr;
    return (const char *const *)strings->items;
}

void string_vector_done(struct vector *strings)
{
    vector_each (char, string, strings)
        free(string);
    vector_done(strings);
}
