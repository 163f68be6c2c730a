/* Decoders for the value types. In a message struct, a repeated field's array follows its count. */
#include "spec/field.h"

#include "base/map.h"
#include "base/string_util.h"
#include "base/units.h"

#include <ctype.h>

int decode_string(struct spec_reader *reader, const struct spec_field *,
                  struct document_value *value, void *target, struct error *err)
{
    if (!reader_get_scalar(reader, value, err))
        return -1;
    field_set(target, value->text);
    return 0;
}

int decode_boolean(struct spec_reader *reader, const struct spec_field *,
                   struct document_value *value, void *target, struct error *err)
{
    static const char *const words[] = { "false", "true", "no", "yes", "off", "on", "0", "1" };
    for (size_t i = 0; value->text && i < ARRAY_SIZE(words); i++)
        if (strcasecmp(value->text, words[i]) == 0) {
            *(protobuf_c_boolean *)target = i % 2;
            return 0;
        }
    return reader_fail(reader, value, err, "expected true or false");
}

int decode_number(struct spec_reader *reader, const struct spec_field *,
                  struct document_value *value, void *target, struct error *err)
{
    const char *text = string_or_default(value->text, "");
    char *end;
    unsigned long long number = strtoull(text, &end, 10);
    if (!isdigit((unsigned char)*text) || *end || number > UINT32_MAX)
        return reader_fail(reader, value, err, "expected a whole number from 0 to %u", UINT32_MAX);
    *(uint32_t *)target = (uint32_t)number;
    return 0;
}

int decode_size(struct spec_reader *reader, const struct spec_field *, struct document_value *value,
                void *target, struct error *err)
{
    if (!reader_get_scalar(reader, value, err))
        return -1;
    return size_parse(string_or_default(value->text, "0"), target, err) < 0
               ? reader_wrap(reader, value, err)
               : 0;
}

int decode_duration(struct spec_reader *reader, const struct spec_field *,
                    struct document_value *value, void *target, struct error *err)
{
    if (!reader_get_scalar(reader, value, err))
        return -1;
    return duration_parse(value->text, target, err) < 0 ? reader_wrap(reader, value, err) : 0;
}

int decode_enum(struct spec_reader *reader, const struct spec_field *field,
                struct document_value *value, void *target, struct error *err)
{
    if (!reader_get_scalar(reader, value, err))
        return -1;
    cleanup_free char *dashed = xstrdup(value->text), *known = nullptr;
    for (char *c = dashed; *c; c++)
        *c = (char)(*c == '_' ? '-' : *c);
    int number = *dashed ? enum_parse(field->names, dashed) : 0;
    if (number >= 0) {
        *(int *)target = number;
        return 0;
    }
    for (unsigned i = field->zero_is_unset; i < field->names->n_values; i++)
        string_append(&known, ", ", "%s",
                      enum_get_name(field->names, field->names->values[i].value).text);
    return reader_fail(reader, value, err, "\"%.64s\" is not one of %s", value->text, known);
}

int decode_strings(struct spec_reader *reader, const struct spec_field *,
                   struct document_value *value, void *target, struct error *err)
{
    if (value->kind != VALUE_LIST)
        return reader_fail(reader, value, err, "expected a list, such as [\"a\", \"b\"]");
    size_t *count = target;
    char ***texts = (char ***)(count + 1);
    while (*count > 0)
        free((*texts)[--*count]);
    value_each (item, value) {
        if (!reader_get_scalar(reader, item, err))
            return -1;
        repeated_append(count, texts, xstrdup(item->text));
    }
    return 0;
}

struct pair_target {
    size_t *count;
    struct map inherited, seen;
};

static int add_pair(struct spec_reader *reader, struct pair_target *target,
                    struct document_value *member, struct error *err)
{
    if (member->kind != VALUE_NULL && !reader_get_scalar(reader, member, err))
        return -1;
    if (map_get(&target->seen, member->key))
        return reader_fail(reader, member, err, "it is set twice: keep one");
    map_put(&target->seen, member->key, member);
    Pair *pair = map_get(&target->inherited, member->key);
    if (!pair) {
        pair = repeated_append(target->count, target->count + 1, MESSAGE_NEW(pair));
        field_set(&pair->key, member->key);
    }
    field_set(&pair->value, member->text);
    return 0;
}

int decode_pairs(struct spec_reader *reader, const struct spec_field *,
                 struct document_value *value, void *target, struct error *err)
{
    cleanup_vector struct vector bodies = {};
    int result = block_collect_bodies(reader, value, false, &bodies, err);
    struct pair_target pairs = { .count = target };
    pointers_each (Pair, pair, *(Pair ***)(pairs.count + 1), *pairs.count)
        map_put(&pairs.inherited, pair->key, pair);
    vector_each (struct document_value, body, &bodies)
        value_each (member, body)
            result = result < 0 ? -1 : add_pair(reader, &pairs, member, err);
    map_done(&pairs.inherited);
    map_done(&pairs.seen);
    return result;
}
