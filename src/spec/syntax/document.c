#include "spec/syntax/document.h"

#include "base/memory.h"
#include "base/string_util.h"

#include <stdarg.h>
#include <stdio.h>

/* A value takes up to three allocations: itself, its key and its text. */
static constexpr int MAX_VALUES = 500000;
static constexpr int MAX_ALLOCATIONS = 3 * MAX_VALUES;

static struct document_value *find_member(const struct document_value *object, const char *key,
                                          size_t length)
{
    value_each (member, object)
        if (member->key && strncmp(member->key, key, length) == 0 && !member->key[length])
            return member->kind == VALUE_NULL ? nullptr : member;
    return nullptr;
}

struct document_value *value_get_member(const struct document_value *object, const char *key)
{
    return find_member(object, key, strlen(key));
}

struct document_value *value_get_path(const struct document_value *object, const char *path)
{
    for (const char *dot; (dot = strchr(path, '.')); path = dot + 1)
        object = find_member(object, path, (size_t)(dot - path));
    return value_get_member(object, path);
}

const char *value_get_string(const struct document_value *object, const char *path)
{
    const struct document_value *value = value_get_path(object, path);
    return value && value->text ? value->text : "";
}

struct document_value **value_append(struct document_value *parent, struct document_value **tail,
                                     struct document_value *child)
{
    child->parent = parent;
    *tail = child;
    return &child->next;
}

void *document_take_memory(struct document *document, void *memory)
{
    vector_append(&document->allocations, memory);
    return memory;
}

struct document_value *document_new_value(struct document *document, enum value_kind kind,
                                          unsigned line)
{
    struct document_value *value = document_take_memory(document, xmalloc(sizeof *value));
    *value = (struct document_value){ .kind = kind, .line = line };
    return value;
}

void document_release(struct document *document, size_t count)
{
    while (document->allocations.count > count)
        free(document->allocations.items[--document->allocations.count]);
}

void document_set_error(const struct document *document, unsigned line, struct error *err,
                        const char *format, ...)
{
    char text[sizeof err->text];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    error_fill(err, ERROR_INVALID, "%s:%u: %s", document->name, line, text);
}

int document_check_limits(const struct document *document, unsigned depth, unsigned line,
                          struct error *err)
{
    if (depth > DOCUMENT_MAX_DEPTH)
        return document_fail(document, line, err, "nesting is over the limit of %d levels",
                             DOCUMENT_MAX_DEPTH);
    if (document->allocations.count > MAX_ALLOCATIONS)
        return document_fail(document, line, err, "one object is over the limit of %d values",
                             MAX_VALUES);
    return 0;
}

int document_finish(struct document *document, struct document_value *root, struct error *err)
{
    if (root->kind == VALUE_NULL || root->kind == VALUE_LIST)
        return 0;
    const struct document_value *items = value_get_member(root, "items");
    if (!items || items->kind != VALUE_LIST)
        return document->visit(document->context, root, err);
    /* kubectl prints the kind last. A truncated file may lack the VolumeAttachments. */
    if (!strstr(value_get_string(root, "kind"), "List"))
        return document_fail(document, root->line, err,
                             "the list has no \"kind: List\", so the export may be truncated: "
                             "export it again");
    return 0;
}

static const char *skip_characters(const char *text, const char *end, const char *set,
                                   bool is_in_set)
{
    while (text < end && (strchr(set, *text) != nullptr) == is_in_set)
        text++;
    return text;
}

typedef int read_fn(struct document *document, struct error *err);

/* Detects the format from the first line that is not blank or a comment. */
static read_fn *detect_parser(const char *text, const char *end)
{
    const char *blanks = " \t\r\n", *start = skip_characters(text, end, blanks, true), *c = start;
    while (c < end && *c == '#')
        c = skip_characters(skip_characters(c, end, "\r\n", false), end, blanks, true);
    if (c == end || *c == '/')
        return hcl_parse_document;
    if (*c == '{' || *c == '[')
        return c == start ? json_parse_document : yaml_parse_document;
    if (*c == '-' || *c == '%')
        return yaml_parse_document;
    if (*c == '"')
        c = skip_characters(c + 1, end, "\"", false);
    c = skip_characters(skip_characters(c + (c < end), end, ":=\"{ \t\r\n", false), end, " \t",
                        true);
    return c < end && *c == ':' ? yaml_parse_document : hcl_parse_document;
}

int document_read(const char *name, const char *text, size_t size, document_visit_fn *visit,
                  void *context, struct error *err)
{
    static const char byte_order_mark[] = { '\xef', '\xbb', '\xbf' };
    if (memchr(text, '\0', size))
        return error_set(err, ERROR_INVALID,
                         "%s is not UTF-8 text: if it is UTF-16, convert it with "
                         "iconv -f utf-16 -t utf-8",
                         name);
    struct document document = { name, text, text + size, visit, context, {} };
    if (size >= sizeof byte_order_mark && !memcmp(text, byte_order_mark, sizeof byte_order_mark))
        document.text += sizeof byte_order_mark;
    int result = detect_parser(document.text, document.end)(&document, err);
    document_release(&document, 0);
    vector_done(&document.allocations);
    return result;
}
