/* Prints aligned tables and the labeled fields of a status page to stdout. */
#pragma once
#include "base/vector.h"
#include "cli/framework/output.h"

struct table {
    size_t column_count;
    struct vector cells;
};

/* `headings` is comma-separated. A leading > right-aligns the column; a trailing ? omits the column
 * if all its cells are empty. */
struct table table_new(const char *headings);
/* Appends a cell, in row-major order. Copies `text`, which may be nullptr. */
void table_add_cell(struct table *table, enum text_style style, const char *text);
PRINTF_LIKE(2) void table_add_formatted(struct table *table, const char *format, ...);
/* Prints the table if it has rows, and frees it. A non-null `title` makes it an indented section of
 * a status page. */
void table_finish(struct table *table, const char *title);

/* Prints a field of a status page, unless `text` is empty. */
void page_print_field(const char *label, enum text_style style, const char *text);
/* Like page_print_field, but frees `text`, which may be nullptr. */
void page_print_owned_field(const char *label, char *text);
