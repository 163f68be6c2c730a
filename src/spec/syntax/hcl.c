/* HCL's grammar, for literals. The syntax of HCL 1 and HCL 2 is accepted anywhere:
 *
 *     body   = { member [","] }
 *     member = name ("=" | ":") value | name { name } "{" body "}"
 *     value  = string | number | true | false | null | "[" [value {"," value} [","]] "]"
 *            | "{" body "}"
 */
#include "spec/syntax/hcl_lexer.h"

#include "base/string_util.h"

#include <ctype.h>
#include <stdlib.h>

#define FAIL_AT_LINE(line, ...) document_fail(lexer->document, line, err, __VA_ARGS__)
#define LITERALS_ONLY "berth reads literals only, with no variables, functions or arithmetic"

static int parse_value(struct hcl_lexer *lexer, struct document_value *value, unsigned depth,
                       struct error *err);

static bool is_literal(const char *word)
{
    char *end;
    strtod(word, &end);
    bool number = !*end && isdigit((unsigned char)word[*word == '-']);
    return number || string_equal(word, "true") || string_equal(word, "false");
}

/* The next token is the member's name or, in a block's heading, one of its labels. */
static int parse_member(struct hcl_lexer *lexer, struct document_value *member, unsigned depth,
                        struct error *err)
{
    member->key = lexer->token.text;
    if (document_check_limits(lexer->document, depth, member->line, err) < 0 ||
        hcl_lexer_advance(lexer, err) < 0)
        return -1;
    if (lexer->token.text) {
        member->kind = VALUE_OBJECT;
        value_append(member, &member->first,
                     document_new_value(lexer->document, VALUE_NULL, member->line));
        member->first->is_label = true;
        return parse_member(lexer, member->first, depth + 1, err);
    }
    member->is_body = lexer->token.kind == '{';
    if (member->is_body)
        return parse_value(lexer, member, depth, err);
    if (member->is_label || (lexer->token.kind != '=' && lexer->token.kind != ':'))
        return FAIL_AT_LINE(member->line,
                            "expected NAME = VALUE or NAME { ... }; a name with / or a space "
                            "needs quotes, and " LITERALS_ONLY);
    return hcl_lexer_advance(lexer, err) < 0 ? -1 : parse_value(lexer, member, depth, err);
}

/* Stops at the closing token. */
static int parse_body(struct hcl_lexer *lexer, struct document_value *object, int closing,
                      unsigned depth, struct error *err)
{
    object->kind = VALUE_OBJECT;
    for (struct document_value **tail = &object->first; lexer->token.kind != closing;) {
        if (lexer->token.kind == TOKEN_END)
            return FAIL_AT_LINE(object->line, "the { here has no closing }");
        if (lexer->token.kind == '}')
            return FAIL_AT_LINE(lexer->token.line, "the } here has no opening {");
        if (!lexer->token.text)
            return FAIL_AT_LINE(lexer->token.line, "expected a field's name; " LITERALS_ONLY);
        struct document_value *member =
            document_new_value(lexer->document, VALUE_NULL, lexer->token.line);
        tail = value_append(object, tail, member);
        if (parse_member(lexer, member, depth + 1, err) < 0 ||
            (lexer->token.kind == ',' && hcl_lexer_advance(lexer, err) < 0))
            return -1;
    }
    return 0;
}

/* Stops at the closing bracket. */
static int parse_list(struct hcl_lexer *lexer, struct document_value *list, unsigned depth,
                      struct error *err)
{
    list->kind = VALUE_LIST;
    for (struct document_value **tail = &list->first; lexer->token.kind != ']';) {
        struct document_value *item =
            document_new_value(lexer->document, VALUE_NULL, lexer->token.line);
        tail = value_append(list, tail, item);
        if (document_check_limits(lexer->document, depth + 1, item->line, err) < 0 ||
            parse_value(lexer, item, depth + 1, err) < 0)
            return -1;
        if (lexer->token.kind != ',' && lexer->token.kind != ']')
            return FAIL_AT_LINE(item->line, "expected , or ] after this item of a list");
        if (lexer->token.kind == ',' && hcl_lexer_advance(lexer, err) < 0)
            return -1;
    }
    return 0;
}

static int parse_value(struct hcl_lexer *lexer, struct document_value *value, unsigned depth,
                       struct error *err)
{
    int kind = lexer->token.kind;
    char *text = lexer->token.text;
    if (kind == '{' || kind == '[') {
        if (hcl_lexer_advance(lexer, err) < 0 ||
            (kind == '{' ? parse_body(lexer, value, '}', depth, err)
                         : parse_list(lexer, value, depth, err)) < 0)
            return -1;
    } else if (kind == TOKEN_STRING || (kind == TOKEN_WORD && is_literal(text))) {
        value->kind = VALUE_TEXT;
        value->text = text;
    } else if (kind != TOKEN_WORD || !string_equal(text, "null")) {
        return FAIL_AT_LINE(value->line,
                            "expected a value: text needs double quotes, and " LITERALS_ONLY);
    }
    return hcl_lexer_advance(lexer, err);
}

int hcl_parse_document(struct document *document, struct error *err)
{
    if (document->end - document->text > DOCUMENT_MAX_OBJECT_BYTES)
        return error_set(err, ERROR_INVALID,
                         "%s is over the limit of 4MiB for an HCL file: split it", document->name);
    struct hcl_lexer lexer = hcl_lexer_create(document);
    if (hcl_lexer_advance(&lexer, err) < 0)
        return -1;
    if (lexer.token.kind == '{' || lexer.token.kind == '[')
        return document_fail(document, 1, err, "JSON cannot have comments");
    struct document_value *root = document_new_value(document, VALUE_OBJECT, lexer.token.line);
    if (parse_body(&lexer, root, TOKEN_END, 0, err) < 0)
        return -1;
    return document->visit(document->context, root, err);
}
