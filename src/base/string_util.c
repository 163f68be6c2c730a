#include "base/string_util.h"

#include "base/memory.h"

#include <stdarg.h>
#include <stdio.h>

void string_append(char **text, const char *separator, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    size_t item_size = (size_t)vsnprintf(nullptr, 0, format, args) + 1;
    va_end(args);

    size_t length = *text ? strlen(*text) : 0;
    *text = xrealloc(*text, length + strlen(separator) + item_size);
    char *end = stpcpy(*text + length, length ? separator : "");
    va_start(args, format);
    vsnprintf(end, item_size, format, args);
    va_end(args);
}

size_t string_decode_utf8(const unsigned char *text, unsigned *ret_code_point)
{
    static const unsigned min_code_point[] = { 0, 0, 0x80, 0x800, 0x10000 };
    *ret_code_point = *text;
    if (*text < 0x80)
        return 1;
    if (*text < 0xc0 || *text > 0xf4)
        return 0;
    size_t length = 2 + (*text >= 0xe0) + (*text >= 0xf0);
    *ret_code_point &= 0x7fU >> length;
    for (size_t i = 1; i < length; i++) {
        if ((text[i] & 0xc0) != 0x80)
            return 0;
        *ret_code_point = *ret_code_point << 6 | (text[i] & 0x3f);
    }
    bool is_surrogate = *ret_code_point >= 0xd800 && *ret_code_point <= 0xdfff;
    return *ret_code_point < min_code_point[length] || *ret_code_point > 0x10ffff || is_surrogate
               ? 0
               : length;
}

void string_make_printable(char *text)
{
    while (*text) {
        unsigned code_point;
        size_t length = string_decode_utf8((const unsigned char *)text, &code_point);
        if (length == 0)
            *text++ = '?';
        else if (code_point < 0x20 || (code_point >= 0x7f && code_point <= 0x9f))
            memset(text, ' ', length);
        text += length;
    }
}

bool string_is_utf8(const char *text)
{
    unsigned code_point;
    size_t length = 1;
    while (*text && (length = string_decode_utf8((const unsigned char *)text, &code_point)))
        text += length;
    return length > 0;
}

char *string_encode_hex(char *text, const void *bytes, size_t size)
{
    *text = '\0';
    for (size_t i = 0; i < size; i++)
        snprintf(text + 2 * i, 3, "%02x", ((const unsigned char *)bytes)[i]);
    return text;
}
