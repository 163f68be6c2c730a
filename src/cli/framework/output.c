#include "cli/framework/output.h"
#include "base/memory.h"
#include "base/string_util.h"

#include <stdarg.h>

static const char *const sgr_codes[] = {
    [STYLE_OK] = "32", [STYLE_WARNING] = "33", [STYLE_ERROR] = "31",
    [STYLE_DIM] = "2", [STYLE_BOLD] = "1",
};

static bool is_color_enabled(FILE *stream)
{
    static int cached_result[3];
    int fd = fileno(stream);
    if (fd != STDOUT_FILENO && fd != STDERR_FILENO)
        return false;
    if (!cached_result[fd]) {
        bool is_allowed = string_is_empty(getenv("NO_COLOR")) &&
                          !string_equal(string_or_default(getenv("TERM"), "dumb"), "dumb");
        cached_result[fd] = is_allowed && isatty(fd) ? 1 : -1;
    }
    return cached_result[fd] > 0;
}

/* Returns the byte length of the UTF-8 character at `text`, or 0 if it is invalid or a control. C1
 * controls (U+0080 to U+009F) also start escape sequences, whether encoded or as single bytes. */
static size_t get_printable_length(const char *text)
{
    const unsigned char *bytes = (const unsigned char *)text;
    if (bytes[0] < 0x80)
        return bytes[0] >= ' ' && bytes[0] != 0x7f;
    if (bytes[0] < 0xc2 || bytes[0] > 0xf4 || (bytes[0] == 0xc2 && bytes[1] < 0xa0))
        return 0;
    if ((bytes[0] == 0xe0 && bytes[1] < 0xa0) || (bytes[0] == 0xf0 && bytes[1] < 0x90))
        return 0;
    size_t length = 2 + (bytes[0] >= 0xe0) + (bytes[0] >= 0xf0);
    for (size_t i = 1; i < length; i++)
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
    return length;
}

size_t output_get_width(const char *text)
{
    size_t width = 0;
    for (; *text; width++)
        text += get_printable_length(text) ?: 1;
    return width;
}

void output_print_text(FILE *stream, enum text_style style, const char *text)
{
    bool is_colored = style != STYLE_PLAIN && is_color_enabled(stream);
    if (is_colored)
        fprintf(stream, "\033[%sm", sgr_codes[style]);
    while (*text) {
        size_t span = 0;
        for (size_t length; (length = get_printable_length(text + span));)
            span += length;
        fwrite(text, 1, span, stream);
        text += span;
        if (*text)
            fputc(strchr("\n\t", *text++) ? ' ' : '?', stream);
    }
    if (is_colored)
        fputs("\033[0m", stream);
}

[[gnu::format(printf, 2, 0)]] static void print_line(FILE *stream, const char *format,
                                                     va_list arguments)
{
    cleanup_free char *text = xvasprintf(format, arguments);
    output_print_text(stream, STYLE_PLAIN, text);
    fputc('\n', stream);
}

void output_print_line(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    print_line(stdout, format, arguments);
    va_end(arguments);
}

void output_print_note(const char *format, ...)
{
    fflush(stdout);
    va_list arguments;
    va_start(arguments, format);
    print_line(stderr, format, arguments);
    va_end(arguments);
}

void output_print_warning(const char *format, ...)
{
    fflush(stdout);
    output_print_text(stderr, STYLE_WARNING, "warning: ");
    va_list arguments;
    va_start(arguments, format);
    print_line(stderr, format, arguments);
    va_end(arguments);
}

void output_print_indented(FILE *stream, const char *text, const char *indent)
{
    cleanup_free char *copy = xstrdup(text);
    for (char *rest = copy, *line; (line = strsep(&rest, "\n"));) {
        output_print_text(stream, STYLE_PLAIN, line);
        if (rest)
            fprintf(stream, "\n%s", indent);
    }
}

void output_print_error(const struct error *err)
{
    fflush(stdout);
    output_print_text(stderr, STYLE_ERROR, "berth: ");
    output_print_indented(stderr, err->text, "  ");
    fputc('\n', stderr);
}

void output_print_heading(FILE *stream, const char *heading)
{
    fputc('\n', stream);
    output_print_text(stream, STYLE_BOLD, heading);
    fputc('\n', stream);
}
