#include "base/error.h"

#include <assert.h>
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void error_fill(struct error *err, enum error_code code, const char *format, ...)
{
    assert(code != ERROR_NONE);
    struct error result = { .code = code }; /* an argument may alias err->text */
    va_list args;
    va_start(args, format);
    vsnprintf(result.text, sizeof result.text, format, args);
    va_end(args);
    *err = result;
}

static void prepend_context(struct error *err, const char *format, va_list args)
{
    char context[sizeof err->text / 2];
    vsnprintf(context, sizeof context, format, args);
    if (strlen(context) + strlen(": ") + strlen(err->text) < sizeof err->text)
        error_fill(err, err->code, "%s: %s", context, err->text);
}

void error_fill_errno(struct error *err, const char *format, ...)
{
    int cause = errno;
    error_fill(err, ERROR_SYSTEM, "%s", strerror(cause));
    va_list args;
    va_start(args, format);
    prepend_context(err, format, args);
    va_end(args);
    errno = cause;
}

void error_prefix(struct error *err, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    prepend_context(err, format, args);
    va_end(args);
}

bool errno_is_resource_shortage(int error_number)
{
    return error_number == EMFILE || error_number == ENFILE || error_number == ENOMEM ||
           error_number == ENOBUFS || error_number == EAGAIN;
}
