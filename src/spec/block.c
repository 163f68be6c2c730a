/* Matches an object's members against a block's field table. The scalar decoders are in field.c. */
#include "spec/field.h"

#include "base/memory.h"
#include "base/string_util.h"
#include "base/suggestion.h"

#include <assert.h>

int field_decode(struct spec_reader *reader, const struct spec_field *field,
                 struct document_value *value, void *message, struct error *err)
{
    if (!value || value->kind == VALUE_NULL || !field->decode)
        return 0;
    if (field->is_indirect) {
        void **submessage = (void **)((char *)message + field->pointer_offset);
        message =
            *submessage ? *submessage : (*submessage = message_create(field->submessage_type));
    }
    return field->decode(reader, field, value, (char *)message + field->offset, err);
}

void block_set_defaults(const struct spec_block *block, void *message)
{
    for (const struct spec_field *field = block->fields; field->name; field++) {
        struct document_value value = { .kind = VALUE_TEXT, .text = (char *)field->default_value };
        struct error err;
        int result =
            value.text ? field_decode(&(struct spec_reader){}, field, &value, message, &err) : 0;
        assert(result == 0);
        if (field->block && !field->block->type && field->decode == decode_block)
            block_set_defaults(field->block, message);
    }
}

void *block_create(const struct spec_block *block)
{
    void *message = message_create(block->type);
    block_set_defaults(block, message);
    return message;
}

static const struct spec_field *find_field(const struct spec_block *block, const char *name)
{
    for (const struct spec_field *field = block->fields; field->name; field++)
        if (string_equal(field->name, name))
            return field;
    return nullptr;
}

/* Returns true for a value that requests nothing, such as privileged = false. */
static bool is_value_disabled(const struct document_value *value)
{
    if (value->text)
        return !*value->text || string_equal(value->text, "false") ||
               string_equal(value->text, "0");
    return value->kind != VALUE_OBJECT && !value->first;
}

static int handle_unsupported_field(struct spec_reader *reader,
                                    const struct unsupported_field *unsupported,
                                    const struct document_value *member, struct error *err)
{
    if (is_value_disabled(member) ||
        (unsupported->allowed_value &&
         string_equal(string_or_default(member->text, ""), unsupported->allowed_value)))
        return 0;
    if (unsupported->action == UNSUPPORTED_REJECT)
        return reader_fail(reader, member, err, "not supported: %s", unsupported->reason);
    reader_warn(reader, member, "ignored: %s", unsupported->reason);
    return 0;
}

static int handle_unknown_field(struct spec_reader *reader, const struct spec_block *block,
                                const struct document_value *member, struct error *err)
{
    for (const struct unsupported_field *unsupported = block->unsupported;
         unsupported && unsupported->names; unsupported++)
        for (const char *const *name = unsupported->names; *name; name++)
            if (string_equal(*name, member->key))
                return handle_unsupported_field(reader, unsupported, member, err);

    struct suggestion suggestion = { .word = member->key };
    cleanup_free char *known = nullptr;
    for (const struct spec_field *field = block->fields; field->name; field++) {
        suggestion_add_candidate(&suggestion, field->name);
        string_append(&known, ", ", "%s", field->name);
    }
    for (const struct unsupported_field *unsupported = block->unsupported;
         unsupported && unsupported->names; unsupported++)
        for (const char *const *name = unsupported->names; *name; name++)
            suggestion_add_candidate(&suggestion, *name);
    if (suggestion.best)
        return reader_fail(reader, member, err, "unknown field; did you mean %s?", suggestion.best);
    return reader_fail(reader, member, err, "unknown field; here berth takes %s", known);
}

int block_decode(struct spec_reader *reader, const struct spec_block *block,
                 struct document_value *object, void *message, struct error *err)
{
    uint64_t seen = 0;
    value_each (member, object) {
        const struct spec_field *field = find_field(block, member->key);
        if (!field && handle_unknown_field(reader, block, member, err) < 0)
            return -1;
        if (!field)
            continue;
        uint64_t bit = UINT64_C(1) << (field - block->fields);
        if (seen & bit && !field->is_repeatable)
            return reader_fail(reader, member, err, "it is set twice: keep one");
        seen |= bit;
        if (!field->is_decoded_last && field_decode(reader, field, member, message, err) < 0)
            return -1;
    }
    value_each (member, object) {
        const struct spec_field *field = find_field(block, member->key);
        if (field && field->is_decoded_last &&
            field_decode(reader, field, member, message, err) < 0)
            return -1;
    }
    return 0;
}

int block_collect_bodies(struct spec_reader *reader, struct document_value *value, bool is_labeled,
                         struct vector *bodies, struct error *err)
{
    if (value->kind == VALUE_LIST && value->key) {
        value_each (item, value)
            if (block_collect_bodies(reader, item, is_labeled, bodies, err) < 0)
                return -1;
        return 0;
    }
    if (value->kind != VALUE_OBJECT)
        return reader_fail(reader, value, err, "expected a block in braces");
    if (is_labeled && value->is_body)
        return reader_fail(reader, value, err, "it needs a name: %s \"NAME\" { ... }",
                           block_get_label(value));
    if (!is_labeled && value->first && value->first->is_label)
        return reader_fail(reader, value, err, "expected { here, without a further name");
    if (!is_labeled)
        vector_append(bodies, value);
    value_each (named, is_labeled ? value : nullptr)
        if (block_collect_bodies(reader, named, false, bodies, err) < 0)
            return -1;
    return 0;
}

int decode_block(struct spec_reader *reader, const struct spec_field *field,
                 struct document_value *value, void *target, struct error *err)
{
    cleanup_vector struct vector bodies = {};
    if (block_collect_bodies(reader, value, false, &bodies, err) < 0)
        return -1;
    if (bodies.count > 1 && !field->is_repeatable)
        return reader_fail(reader, value, err, "expected one block, not several");
    vector_each (struct document_value, body, &bodies) {
        void **child = target;
        if (field->block->type && !*child)
            *child = block_create(field->block);
        if (block_decode(reader, field->block, body, field->block->type ? *child : target, err) < 0)
            return -1;
    }
    return 0;
}

int decode_blocks(struct spec_reader *reader, const struct spec_field *field,
                  struct document_value *value, void *target, struct error *err)
{
    const struct spec_block *block = field->block;
    size_t *count = target;
    cleanup_vector struct vector bodies = {};
    if (block_collect_bodies(reader, value, block->label_offset != 0, &bodies, err) < 0)
        return -1;
    vector_each (struct document_value, body, &bodies) {
        char *message = repeated_append(count, count + 1, block_create(block));
        if (block->label_offset)
            field_set((char **)(message + block->label_offset), block_get_label(body));
        if (block_decode(reader, block, body, message, err) < 0)
            return -1;
    }
    return 0;
}
