#include "spec/syntax/hcl_lexer.h"

#include "base/memory.h"
#include "base/string_util.h"

#include <ctype.h>
#include <stdint.h>
#include <sys/param.h>

#define FAIL_AT_TOKEN(...) document_fail(lexer->document, lexer->token.line, err, __VA_ARGS__)

struct hcl_lexer hcl_lexer_create(struct document *document)
{
    char *copy =
        document_take_memory(document, xmalloc((size_t)(document->end - document->text) + 1));
    char *out = copy;
    for (const char *c = document->text; c < document->end; c++)
        if (*c != '\r')
            *out++ = *c;
        else if (c + 1 == document->end || c[1] != '\n')
            *out++ = '\n';
    *out = '\0';
    return (struct hcl_lexer){ .document = document, .cursor = copy, .line = 1 };
}

static void advance_to(struct hcl_lexer *lexer, const char *position)
{
    for (; lexer->cursor < position; lexer->cursor++)
        lexer->line += *lexer->cursor == '\n';
}

/* Returns the start of the next line, or the end of the text. */
static const char *find_next_line(const char *text)
{
    const char *end = strchrnul(text, '\n');
    return *end ? end + 1 : end;
}

static const char *skip_indent(const char *text)
{
    while (*text == ' ' || *text == '\t')
        text++;
    return text;
}

static int skip_to_token(struct hcl_lexer *lexer, struct error *err)
{
    for (;;) {
        const char *c = lexer->cursor;
        lexer->token.line = lexer->line;
        if (isspace((unsigned char)*c)) {
            c++;
        } else if (*c == '#' || (c[0] == '/' && c[1] == '/')) {
            c = find_next_line(c);
        } else if (c[0] == '/' && c[1] == '*') {
            for (c += 2; c[0] != '*' || c[1] != '/'; c++)
                if (!*c)
                    return FAIL_AT_TOKEN("this comment has no closing */");
            c += 2;
        } else {
            return 0;
        }
        advance_to(lexer, c);
    }
}

static const char *find_word_end(const char *c)
{
    while (isalnum((unsigned char)*c) || (*c && strchr("_-.+", *c)))
        c++;
    return c;
}

/* Returns the closing quote, or nullptr. Quotes inside ${...} do not end the string. */
static const char *find_string_end(const char *c)
{
    for (unsigned braces = 0; *c && *c != '\n'; c++) {
        if (*c == '"' && braces == 0)
            return c;
        if (c[0] == '\\' && c[1])
            c++;
        else if (*c == '{' && (braces > 0 || (c[-1] == '$' && c[-2] != '$')))
            braces++;
        else if (*c == '}' && braces > 0)
            braces--;
    }
    return nullptr;
}

static char *write_utf8(char *out, uint32_t code)
{
    static const unsigned char lead_bytes[] = { 0, 0xc0, 0xe0, 0xf0 };
    int continuation_count = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    *out++ = (char)(lead_bytes[continuation_count] | code >> (6 * continuation_count));
    while (continuation_count-- > 0)
        *out++ = (char)(0x80 | ((code >> (6 * continuation_count)) & 0x3f));
    return out;
}

/* Returns the code point of the escape whose letter is at *cursor, or 0 if it is invalid. */
static uint32_t read_escape(const char **cursor)
{
    static const char letters[] = "nrtabfv\"\\", characters[] = "\n\r\t\a\b\f\v\"\\";
    char letter = *(*cursor)++, digits[9] = "";
    const char *simple = strchr(letters, letter);
    if (simple)
        return (uint32_t)characters[simple - letters];
    for (int i = 0; i < (letter == 'u' ? 4 : letter == 'U' ? 8 : 0); i++) {
        if (!isxdigit((unsigned char)**cursor))
            return 0;
        digits[i] = *(*cursor)++;
    }
    unsigned long code = strtoul(digits, nullptr, 16);
    return code <= 0x10ffff ? (uint32_t)code : 0;
}

static char *allocate_text(struct hcl_lexer *lexer, const char *start, const char *end)
{
    return lexer->token.text =
               document_take_memory(lexer->document, xcalloc((size_t)(end - start) + 1, 1));
}

static int read_string(struct hcl_lexer *lexer, struct error *err)
{
    const char *c = lexer->cursor + 1, *end = find_string_end(c);
    if (!end)
        return FAIL_AT_TOKEN("this string has no closing quote, or a ${ in it has no closing }");
    for (char *out = allocate_text(lexer, c, end); c < end;) {
        char plain = *c++;
        uint32_t escaped = plain == '\\' ? read_escape(&c) : 0;
        if (escaped)
            out = write_utf8(out, escaped);
        else if (plain != '\\')
            *out++ = plain;
        else
            return FAIL_AT_TOKEN("this string has an unknown escape: write \\\\ for a backslash");
    }
    advance_to(lexer, end + 1);
    return 0;
}

static bool is_heredoc_marker(const char *line, const char *marker, size_t length)
{
    line = skip_indent(line);
    return strncmp(line, marker, length) == 0 && strchr("\n", *skip_indent(line + length));
}

/* <<-MARKER removes the indentation that is common to all lines. */
static int read_heredoc(struct hcl_lexer *lexer, struct error *err)
{
    bool indented = lexer->cursor[2] == '-';
    const char *marker = lexer->cursor + 2 + indented;
    size_t length = (size_t)(find_word_end(marker) - marker), indent = indented ? SIZE_MAX : 0;
    if (length == 0 || *skip_indent(marker + length) != '\n')
        return FAIL_AT_TOKEN("a heredoc starts with a marker at the end of a line, such as <<EOF");
    const char *start = find_next_line(marker), *end = start;
    for (; !is_heredoc_marker(end, marker, length); end = find_next_line(end)) {
        if (!*end)
            return FAIL_AT_TOKEN("this heredoc has no line with its closing marker");
        if (*skip_indent(end) != '\n')
            indent = MIN(indent, (size_t)(skip_indent(end) - end));
    }
    char *out = allocate_text(lexer, start, end);
    for (const char *line = start; line < end; line = find_next_line(line)) {
        const char *kept = line + MIN(indent, (size_t)(skip_indent(line) - line));
        out = mempcpy(out, kept, (size_t)(find_next_line(line) - kept));
    }
    advance_to(lexer, find_next_line(end));
    return 0;
}

int hcl_lexer_advance(struct hcl_lexer *lexer, struct error *err)
{
    if (skip_to_token(lexer, err) < 0)
        return -1;
    const char *start = lexer->cursor, *end = find_word_end(start);
    lexer->token.text = nullptr;
    if (*start == '"' || (start[0] == '<' && start[1] == '<')) {
        lexer->token.kind = TOKEN_STRING;
        if ((*start == '"' ? read_string : read_heredoc)(lexer, err) < 0)
            return -1;
        return string_is_utf8(lexer->token.text) ? 0
                                                 : FAIL_AT_TOKEN("this string is not valid UTF-8");
    }
    if (end > start) {
        lexer->token.kind = TOKEN_WORD;
        memcpy(allocate_text(lexer, start, end), start, (size_t)(end - start));
        lexer->cursor = end;
        return 0;
    }
    if ((unsigned char)*start >= 0x80)
        return FAIL_AT_TOKEN(
            "a character outside ASCII, such as a curly quote or a no-break space, may "
            "stand only in a string or a comment");
    lexer->token.kind = *start ? *lexer->cursor++ : TOKEN_END;
    return 0;
}
