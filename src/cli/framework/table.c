#include "cli/framework/table.h"
#include "base/memory.h"
#include "base/string_util.h"

#include <stdarg.h>
#include <sys/param.h>

static constexpr size_t COLUMN_GAP = 2;
static constexpr int LABEL_WIDTH = 13;

struct table_cell {
    enum text_style style;
    bool is_right_aligned, is_optional; /* in a heading cell; they apply to its column */
    size_t width;
    char text[];
};

static struct table_cell *add_cell(struct table *table, enum text_style style, const char *text,
                                   size_t length)
{
    struct table_cell *cell = xcalloc(1, sizeof *cell + length + 1);
    cell->style = style;
    memcpy(cell->text, text, length);
    cell->width = output_get_width(cell->text);
    vector_append(&table->cells, cell);
    return cell;
}

struct table table_new(const char *headings)
{
    struct table table = {};
    for (; *headings; headings += strspn(headings, ","), table.column_count++) {
        bool is_right_aligned = *headings == '>';
        size_t length = strcspn(headings, ",");
        bool is_optional = headings[length - 1] == '?';
        struct table_cell *cell = add_cell(&table, STYLE_DIM, headings + is_right_aligned,
                                           length - is_right_aligned - is_optional);
        cell->is_right_aligned = is_right_aligned;
        cell->is_optional = is_optional;
        headings += length;
    }
    return table;
}

void table_add_cell(struct table *table, enum text_style style, const char *text)
{
    add_cell(table, style, string_or_default(text, ""), text ? strlen(text) : 0);
}

void table_add_formatted(struct table *table, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    cleanup_free char *text = xvasprintf(format, arguments);
    va_end(arguments);
    table_add_cell(table, STYLE_PLAIN, text);
}

/* Returns 0 for an omitted column. */
static size_t get_column_width(const struct table *table, size_t column)
{
    const struct table_cell *heading = table->cells.items[column];
    size_t width = 0;
    for (size_t i = column + table->column_count; i < table->cells.count; i += table->column_count)
        width = MAX(width, ((struct table_cell *)table->cells.items[i])->width);
    return heading->is_optional && !width ? 0 : MAX(width, heading->width);
}

/* An empty cell prints as a dash, so that field numbers are stable for cut and awk. Empty optional
 * cells at the end of the row are omitted. */
static void print_row(const struct table *table, struct table_cell *const *row,
                      const size_t *widths, size_t indent)
{
    struct table_cell *const *headings = (struct table_cell *const *)table->cells.items;
    size_t end = table->column_count;
    while (end && headings[end - 1]->is_optional && !row[end - 1]->width)
        end--;
    size_t pending_spaces = indent;
    for (size_t column = 0; column < end; column++) {
        if (!widths[column])
            continue;
        const struct table_cell *cell = row[column];
        size_t padding = widths[column] - MAX(cell->width, 1);
        bool is_right_aligned = headings[column]->is_right_aligned;
        printf("%*s", (int)(pending_spaces + (is_right_aligned ? padding : 0)), "");
        output_print_text(stdout, cell->width ? cell->style : STYLE_DIM,
                          string_or_default(cell->text, "-"));
        pending_spaces = COLUMN_GAP + (is_right_aligned ? 0 : padding);
    }
    putchar('\n');
}

void table_finish(struct table *table, const char *title)
{
    if (table->cells.count > table->column_count) {
        cleanup_free size_t *widths = xcalloc(table->column_count, sizeof *widths);
        for (size_t column = 0; column < table->column_count; column++)
            widths[column] = get_column_width(table, column);
        if (title)
            output_print_heading(stdout, title);
        for (size_t i = 0; i < table->cells.count; i += table->column_count)
            print_row(table, (struct table_cell *const *)table->cells.items + i, widths,
                      title ? COLUMN_GAP : 0);
    }
    vector_each (struct table_cell, cell, &table->cells)
        free(cell);
    vector_done(&table->cells);
}

void page_print_field(const char *label, enum text_style style, const char *text)
{
    if (string_is_empty(text))
        return;
    output_print_text(stdout, STYLE_DIM, label);
    printf("%*s", LABEL_WIDTH - (int)strlen(label), "");
    output_print_text(stdout, style, text);
    putchar('\n');
}

void page_print_owned_field(const char *label, char *text)
{
    page_print_field(label, STYLE_PLAIN, text);
    free(text);
}
