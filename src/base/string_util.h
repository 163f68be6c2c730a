/* String predicates and utilities. */
#pragma once
#include <string.h>

static inline bool string_equal(const char *a, const char *b)
{
    return strcmp(a, b) == 0;
}

static inline bool string_is_empty(const char *text)
{
    return !text || !*text;
}

static inline const char *string_or_default(const char *text, const char *default_value)
{
    return string_is_empty(text) ? default_value : text;
}

/* Returns the part of `text` after `prefix`, or nullptr if `text` does not start with `prefix`. */
static inline const char *string_skip_prefix(const char *text, const char *prefix)
{
    size_t length = strlen(prefix);
    return strncmp(text, prefix, length) == 0 ? text + length : nullptr;
}

/* Appends to the heap string *text, which may be nullptr. Inserts `separator` unless *text is
 * empty. */
[[gnu::format(printf, 3, 4)]] void string_append(char **text, const char *separator,
                                                 const char *format, ...);

/* Sanitizes untrusted text in place for logs, terminals and JSON: replaces control characters with
 * spaces, and invalid UTF-8 bytes with question marks. */
void string_make_printable(char *text);

/* Writes 2 * `size` lowercase hex digits and a NUL to `text`, and returns it. */
char *string_encode_hex(char *text, const void *bytes, size_t size);

bool string_is_utf8(const char *text);
/* Returns the length of the UTF-8 sequence at the start of `text`, or 0 if it is invalid. */
size_t string_decode_utf8(const unsigned char *text, unsigned *ret_code_point);
