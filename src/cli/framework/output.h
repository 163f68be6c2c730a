/* Terminal output. Every function replaces control characters, so that text from a driver or a user
 * cannot inject escape sequences. Color is used only on terminals, and never with NO_COLOR. */
#pragma once
#include "base/error.h"

#include <stdio.h>

enum text_style { STYLE_PLAIN, STYLE_OK, STYLE_WARNING, STYLE_ERROR, STYLE_DIM, STYLE_BOLD };

/* Writes `text` without a trailing newline. */
void output_print_text(FILE *stream, enum text_style style, const char *text);
/* Writes multi-line `text`, with `indent` after each newline. */
void output_print_indented(FILE *stream, const char *text, const char *indent);
/* Writes a blank line and then `heading`. */
void output_print_heading(FILE *stream, const char *heading);
/* Writes a line to stdout. */
PRINTF_LIKE(1) void output_print_line(const char *format, ...);
/* Flushes stdout and writes a line to stderr. */
PRINTF_LIKE(1) void output_print_note(const char *format, ...);
PRINTF_LIKE(1) void output_print_warning(const char *format, ...);
/* Writes `err` to stderr, with its continuation lines indented. */
void output_print_error(const struct error *err);
/* Returns the number of columns that output_print_text uses for `text`. */
size_t output_get_width(const char *text);
