/* A vector of owned strings, such as an argv. A zeroed vector is empty. */
#pragma once
#include "base/error.h"
#include "base/vector.h"

/* Appends a copy of `text`, or "" if it is nullptr. */
void string_vector_append(struct vector *strings, const char *text);
PRINTF_LIKE(2) void string_vector_append_format(struct vector *strings, const char *format, ...);
/* Returns the strings as a null-terminated array, valid until the vector is modified. */
const char *const *string_vector_get_argv(struct vector *strings);
void string_vector_done(struct vector *strings);

#define cleanup_string_vector [[gnu::cleanup(string_vector_done)]]
