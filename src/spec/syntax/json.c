/* jansson parses the values. The outermost object and array are parsed here, so that only one item
 * of a large export is in memory at a time. */
#include "spec/syntax/document.h"

#include "base/memory.h"
#include "base/string_util.h"

#include <jansson.h>
#include <sys/param.h>

struct json_cursor {
    struct document *document;
    const char *position;
    unsigned line;
};

#define FAIL_AT_CURSOR(...) document_fail(cursor->document, cursor->line, err, __VA_ARGS__)

static void advance_by(struct json_cursor *cursor, size_t size)
{
    const char *end = cursor->position + size;
    for (const char *c = cursor->position; (c = memchr(c, '\n', (size_t)(end - c))); c++)
        cursor->line++;
    cursor->position = end;
}

/* Skips whitespace, and returns the next character or 0 at the end. */
static char peek_character(struct json_cursor *cursor)
{
    while (cursor->position < cursor->document->end && strchr(" \t\r\n", *cursor->position))
        advance_by(cursor, 1);
    return cursor->position < cursor->document->end ? *cursor->position : '\0';
}

static bool consume_character(struct json_cursor *cursor, char expected)
{
    bool found = peek_character(cursor) == expected;
    cursor->position += found;
    return found;
}

static char *format_scalar(const json_t *json)
{
    if (json_is_string(json))
        return xstrdup(json_string_value(json));
    if (json_is_integer(json))
        return xasprintf("%" JSON_INTEGER_FORMAT, json_integer_value(json));
    if (json_is_real(json))
        return xasprintf("%.15g", json_real_value(json));
    return xstrdup(json_is_true(json) ? "true" : "false");
}

static struct document_value *convert_json(struct json_cursor *cursor, json_t *json, unsigned depth,
                                           struct error *err)
{
    struct document *document = cursor->document;
    if (document_check_limits(document, depth, cursor->line, err) < 0)
        return nullptr;
    struct document_value *value = document_new_value(document, VALUE_NULL, 0),
                          **tail = &value->first, *child;
    const char *key;
    size_t index;
    json_t *member;
    if (json_is_object(json)) {
        value->kind = VALUE_OBJECT;
        json_object_foreach (json, key, member) {
            if (!(child = convert_json(cursor, member, depth + 1, err)))
                return nullptr;
            child->key = document_take_memory(document, xstrdup(key));
            tail = value_append(value, tail, child);
        }
    } else if (json_is_array(json)) {
        value->kind = VALUE_LIST;
        json_array_foreach (json, index, member) {
            if (!(child = convert_json(cursor, member, depth + 1, err)))
                return nullptr;
            child->index = (unsigned)index;
            tail = value_append(value, tail, child);
        }
    } else if (!json_is_null(json)) {
        value->kind = VALUE_TEXT;
        value->text = document_take_memory(document, format_scalar(json));
    }
    return value;
}

static void report_parse_error(struct json_cursor *cursor, json_error_t *cause, bool is_truncated,
                               struct error *err)
{
    if (is_truncated && cause->position >= DOCUMENT_MAX_OBJECT_BYTES) {
        FAIL_AT_CURSOR("one object is over the limit of 4MiB");
        return;
    }
    if (json_error_code(cause) == json_error_stack_overflow) {
        (void)document_check_limits(cursor->document, DOCUMENT_MAX_DEPTH + 1, cursor->line, err);
        return;
    }
    /* The input that jansson quotes may be a secret. */
    const char *quote = strstr(cause->text, " near '");
    cursor->line += (unsigned)MAX(cause->line, 1) - 1;
    FAIL_AT_CURSOR("invalid JSON: %.*s",
                   quote ? (int)(quote - cause->text) : JSON_ERROR_TEXT_LENGTH, cause->text);
}

static struct document_value *read_value(struct json_cursor *cursor, unsigned depth,
                                         struct error *err)
{
    peek_character(cursor);
    size_t rest = (size_t)(cursor->document->end - cursor->position);
    json_error_t cause;
    json_t *json =
        json_loadb(cursor->position, MIN(rest, DOCUMENT_MAX_OBJECT_BYTES),
                   JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK | JSON_REJECT_DUPLICATES, &cause);
    if (!json) {
        report_parse_error(cursor, &cause, rest > DOCUMENT_MAX_OBJECT_BYTES, err);
        return nullptr;
    }
    struct document_value *value = convert_json(cursor, json, depth, err);
    json_decref(json);
    if (value)
        value->line = cursor->line;
    advance_by(cursor, (size_t)cause.position);
    return value;
}

/* After the opening bracket. */
static int visit_items(struct json_cursor *cursor, struct error *err)
{
    struct document *document = cursor->document;
    if (consume_character(cursor, ']'))
        return 0;
    do {
        size_t allocation_count = document->allocations.count;
        struct document_value *item = read_value(cursor, 0, err);
        if (!item || document->visit(document->context, item, err) < 0)
            return -1;
        document_release(document, allocation_count);
    } while (consume_character(cursor, ','));
    return consume_character(cursor, ']') ? 0 : FAIL_AT_CURSOR("invalid JSON: ',' or ']' expected");
}

static int read_member(struct json_cursor *cursor, struct document_value **ret, struct error *err)
{
    if (peek_character(cursor) != '"')
        return FAIL_AT_CURSOR("invalid JSON: a key in double quotes expected");
    const struct document_value *key = read_value(cursor, 1, err);
    if (!key)
        return -1;
    if (!consume_character(cursor, ':'))
        return FAIL_AT_CURSOR("invalid JSON: ':' expected");
    bool items = string_equal(key->text, "items") && consume_character(cursor, '[');
    *ret = items ? document_new_value(cursor->document, VALUE_LIST, key->line)
                 : read_value(cursor, 1, err);
    if (!*ret)
        return -1;
    (*ret)->key = key->text;
    return items ? visit_items(cursor, err) : 0;
}

/* After the opening brace. */
static int visit_object(struct json_cursor *cursor, struct error *err)
{
    struct document_value *root = document_new_value(cursor->document, VALUE_OBJECT, cursor->line),
                          *member;
    for (struct document_value **tail = &root->first; !consume_character(cursor, '}');) {
        if (root->first && !consume_character(cursor, ','))
            return FAIL_AT_CURSOR("invalid JSON: ',' or '}' expected");
        if (read_member(cursor, &member, err) < 0)
            return -1;
        tail = value_append(root, tail, member);
    }
    return document_finish(cursor->document, root, err);
}

/* Accepts concatenated values, as printed by a shell loop. */
int json_parse_document(struct document *document, struct error *err)
{
    struct json_cursor *cursor = &(struct json_cursor){ document, document->text, 1 };
    while (peek_character(cursor)) {
        int result = consume_character(cursor, '{') ? visit_object(cursor, err)
                     : consume_character(cursor, '[')
                         ? visit_items(cursor, err)
                         : FAIL_AT_CURSOR("invalid JSON: '{', '[' or the end expected");
        if (result < 0)
            return -1;
        document_release(document, 0);
    }
    return 0;
}
