#include "base/memory.h"
#include "base/string_util.h"
#include "base/suggestion.h"
#include "model/json.h"
#include "proto/spec.pb-c.h"

#include <inttypes.h>
#include <jansson.h>
#include <openssl/evp.h>

/* The path of a value, linked from leaf to root. It is formatted only for an error. */
struct json_path {
    const struct json_path *parent;
    const char *key; /* nullptr for an item of an array */
    size_t index;
};

struct json_reader {
    bool is_lenient;
    struct error *err;
};

static void append_path(char **path, const struct json_path *location)
{
    if (!location)
        return;
    append_path(path, location->parent);
    if (location->key)
        string_append(path, ".", "%.64s", location->key);
    else
        string_append(path, "", "[%zu]", location->index);
}

static int wrap_error_with_path(const struct json_reader *reader, const struct json_path *location)
{
    cleanup_free char *path = nullptr;
    append_path(&path, location);
    return error_wrap(reader->err, "%s", string_or_default(path, "JSON"));
}

#define FAIL_AT(reader, location, ...)                                                             \
    (error_fill((reader)->err, ERROR_INVALID, __VA_ARGS__), wrap_error_with_path(reader, location))

static int read_integer(const struct json_reader *reader, const struct json_path *location,
                        ProtobufCType type, const json_t *json, void *value)
{
    int64_t min = 0, max = INT64_MAX, number = json_integer_value(json);
    if (type == PROTOBUF_C_TYPE_INT32)
        min = INT32_MIN, max = INT32_MAX;
    else if (type == PROTOBUF_C_TYPE_UINT32)
        max = UINT32_MAX;
    else if (type == PROTOBUF_C_TYPE_INT64)
        min = INT64_MIN;
    if (!json_is_integer(json))
        return FAIL_AT(reader, location, "must be a whole number");
    if (number < min || number > max)
        return FAIL_AT(reader, location, "must be from %" PRId64 " to %" PRId64, min, max);
    if (max == INT64_MAX)
        *(int64_t *)value = number;
    else
        *(uint32_t *)value = (uint32_t)number;
    return 0;
}

static int read_enum(const struct json_reader *reader, const struct json_path *location,
                     const ProtobufCEnumDescriptor *type, const char *name, int *value)
{
    int known = enum_parse(type, name);
    if (known >= 0)
        *value = known;
    if (known >= 0 || reader->is_lenient)
        return 0;
    cleanup_free char *names = nullptr;
    for (unsigned i = 0; i < type->n_values; i++)
        string_append(&names, ", ", "%s", enum_get_name(type, type->values[i].value).text);
    return FAIL_AT(reader, location, "\"%.64s\" is not one of %s", name, names);
}

static int read_base64(const struct json_reader *reader, const struct json_path *location,
                       const char *text, ProtobufCBinaryData *bytes)
{
    size_t length = strlen(text);
    bytes->data = xmalloc(length + 1);
    int size = EVP_DecodeBlock(bytes->data, (const unsigned char *)text, (int)length);
    if (size < 0)
        return FAIL_AT(reader, location, "must be base64");
    /* OpenSSL counts the padding as bytes. */
    bytes->len = size ? (size_t)size - (text[length - 1] == '=') - (text[length - 2] == '=') : 0;
    return 0;
}

static int read_message(const struct json_reader *reader, const struct json_path *location,
                        json_t *json, ProtobufCMessage *message);

static int read_string_value(const struct json_reader *reader, const struct json_path *location,
                             const ProtobufCFieldDescriptor *field, const char *text, void *value)
{
    if (!text)
        return FAIL_AT(reader, location, "must be a string");
    if (field->type == PROTOBUF_C_TYPE_ENUM)
        return read_enum(reader, location, field->descriptor, text, value);
    if (field->type == PROTOBUF_C_TYPE_BYTES)
        return read_base64(reader, location, text, value);
    field_take(value, xstrdup(text));
    return 0;
}

static int read_value(const struct json_reader *reader, const struct json_path *location,
                      const ProtobufCFieldDescriptor *field, json_t *json, void *value)
{
    switch (field->type) {
    case PROTOBUF_C_TYPE_MESSAGE:
        *(void **)value = message_create(field->descriptor);
        return read_message(reader, location, json, *(void **)value);
    case PROTOBUF_C_TYPE_BOOL:
        *(protobuf_c_boolean *)value = json_is_true(json);
        return json_is_boolean(json) ? 0 : FAIL_AT(reader, location, "must be true or false");
    case PROTOBUF_C_TYPE_STRING:
    case PROTOBUF_C_TYPE_ENUM:
    case PROTOBUF_C_TYPE_BYTES:
        return read_string_value(reader, location, field, json_string_value(json), value);
    default:
        return read_integer(reader, location, field->type, json, value);
    }
}

static int read_pairs(const struct json_reader *reader, const struct json_path *location,
                      json_t *json, size_t *count, Pair ***pairs)
{
    if (!json_is_object(json))
        return FAIL_AT(reader, location, "must be an object");
    *pairs = xcalloc(json_object_size(json) + 1, sizeof(Pair *));
    const char *key;
    json_t *value;
    json_object_foreach (json, key, value) {
        if (!json_is_string(value))
            return FAIL_AT(reader, (&(struct json_path){ location, key, 0 }), "must be a string");
        Pair *pair = (*pairs)[(*count)++] = MESSAGE_NEW(pair);
        field_set(&pair->key, key);
        field_set(&pair->value, json_string_value(value));
    }
    return 0;
}

static int read_array(const struct json_reader *reader, const struct json_path *location,
                      const ProtobufCFieldDescriptor *field, json_t *json, size_t *count,
                      char **items)
{
    if (!json_is_array(json))
        return FAIL_AT(reader, location, "must be an array");
    size_t size = field_get_value_size(field);
    *items = xcalloc(json_array_size(json) + 1, size);
    while (*count < json_array_size(json)) {
        struct json_path item = { .parent = location, .index = (*count)++ };
        if (read_value(reader, &item, field, json_array_get(json, item.index),
                       *items + item.index * size) < 0)
            return -1;
    }
    return 0;
}

static int read_field(const struct json_reader *reader, const struct json_path *location,
                      const ProtobufCFieldDescriptor *field, json_t *json, char *base)
{
    void *value = base + field->offset, *quantifier = base + field->quantifier_offset;
    if (field_is_pairs(field))
        return read_pairs(reader, location, json, quantifier, value);
    if (field->label == PROTOBUF_C_LABEL_REPEATED)
        return read_array(reader, location, field, json, quantifier, value);
    if (field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF) {
        if (*(uint32_t *)quantifier)
            return FAIL_AT(reader, location, "cannot be given together with the field before it");
        *(uint32_t *)quantifier = field->id;
    }
    return read_value(reader, location, field, json, value);
}

static int reject_unknown_field(const struct json_reader *reader, const struct json_path *location,
                                const ProtobufCMessageDescriptor *type)
{
    struct suggestion suggestion = { .word = location->key };
    cleanup_free char *names = nullptr;
    for (unsigned i = 0; i < type->n_fields; i++) {
        suggestion_add_candidate(&suggestion, type->fields[i].name);
        string_append(&names, ", ", "%s", type->fields[i].name);
    }
    if (suggestion.best)
        return FAIL_AT(reader, location, "unknown field; did you mean \"%s\"?", suggestion.best);
    return FAIL_AT(reader, location, "unknown field; a %s has %s", type->name,
                   string_or_default(names, "none"));
}

static int read_message(const struct json_reader *reader, const struct json_path *location,
                        json_t *json, ProtobufCMessage *message)
{
    if (!json_is_object(json))
        return FAIL_AT(reader, location, "must be an object");
    const char *key;
    json_t *value;
    json_object_foreach (json, key, value) {
        struct json_path inner = { .parent = location, .key = key };
        const ProtobufCFieldDescriptor *field =
            protobuf_c_message_descriptor_get_field_by_name(message->descriptor, key);
        if (!field && !reader->is_lenient)
            return reject_unknown_field(reader, &inner, message->descriptor);
        if (field && !json_is_null(value) &&
            read_field(reader, &inner, field, value, (char *)message) < 0)
            return -1;
    }
    return 0;
}

void *message_from_json(const ProtobufCMessageDescriptor *type, const char *text, size_t size,
                        unsigned flags, struct error *err)
{
    struct json_reader reader = { .is_lenient = flags & JSON_LENIENT, .err = err };
    json_error_t parse_error;
    json_auto_t *json = json_loadb(size ? text : "", size,
                                   reader.is_lenient ? 0 : JSON_REJECT_DUPLICATES, &parse_error);
    if (!json) {
        /* jansson ends by quoting the input, which may be a secret. */
        char *quote = strstr(parse_error.text, " near ");
        if (quote)
            *quote = '\0';
        error_fill(err, ERROR_INVALID, "bad JSON at line %d, column %d: %s", parse_error.line,
                   parse_error.column, parse_error.text);
        return nullptr;
    }
    cleanup_message ProtobufCMessage *message = message_create(type);
    return read_message(&reader, nullptr, json, message) < 0 ? nullptr : TAKE(message);
}
