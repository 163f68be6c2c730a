#include "base/memory.h"
#include "base/string_util.h"
#include "model/json.h"
#include "proto/spec.pb-c.h"

#include <assert.h>
#include <openssl/evp.h>
#include <stdio.h>

struct json_writer {
    char *text;
    size_t length, capacity;
    unsigned flags, depth;
    bool is_first_item; /* nothing has been written since the last opening bracket */
};

bool field_is_pairs(const ProtobufCFieldDescriptor *field)
{
    return field->label == PROTOBUF_C_LABEL_REPEATED && field->descriptor == &pair__descriptor;
}

size_t field_get_value_size(const ProtobufCFieldDescriptor *field)
{
    switch (field->type) {
    case PROTOBUF_C_TYPE_INT64:
    case PROTOBUF_C_TYPE_UINT64:
        return sizeof(int64_t);
    case PROTOBUF_C_TYPE_STRING:
    case PROTOBUF_C_TYPE_MESSAGE:
        return sizeof(void *);
    case PROTOBUF_C_TYPE_BYTES:
        return sizeof(ProtobufCBinaryData);
    default:
        return sizeof(int32_t);
    }
}

/* Ensures capacity for `size` more bytes and a NUL, and returns the write position. */
static char *reserve_bytes(struct json_writer *out, size_t size)
{
    if (out->length + size >= out->capacity) {
        out->capacity = 2 * (out->length + size) + 512;
        out->text = xrealloc(out->text, out->capacity);
    }
    return out->text + out->length;
}

static void write_bytes(struct json_writer *out, const void *bytes, size_t size)
{
    memcpy(reserve_bytes(out, size), bytes, size);
    out->length += size;
}

static void write_literal(struct json_writer *out, const char *text)
{
    write_bytes(out, text, strlen(text));
}

static void write_line_break(struct json_writer *out)
{
    if (!(out->flags & JSON_PRETTY))
        return;
    write_literal(out, "\n");
    for (unsigned i = 0; i < out->depth; i++)
        write_literal(out, "  ");
}

static void begin_container(struct json_writer *out, const char *bracket)
{
    write_literal(out, bracket);
    out->depth++;
    out->is_first_item = true;
}

static void begin_item(struct json_writer *out)
{
    if (!out->is_first_item)
        write_literal(out, ",");
    out->is_first_item = false;
    write_line_break(out);
}

static void end_container(struct json_writer *out, const char *bracket)
{
    out->depth--;
    if (!out->is_first_item)
        write_line_break(out);
    out->is_first_item = false;
    write_literal(out, bracket);
}

/* Returns the length of the character at `cursor`, or 0 if it must be escaped. */
static size_t get_unescaped_length(const unsigned char *cursor)
{
    if (*cursor >= 0x80)
        return string_decode_utf8(cursor, &(unsigned){});
    return *cursor >= ' ' && *cursor != '"' && *cursor != '\\';
}

static void write_escape(struct json_writer *out, unsigned char byte)
{
    char text[8];
    if (byte == '"' || byte == '\\')
        snprintf(text, sizeof text, "\\%c", byte);
    else
        snprintf(text, sizeof text, "\\u%04x", byte < 0x80 ? byte : 0xfffd);
    write_literal(out, text);
}

static void write_string(struct json_writer *out, const char *text)
{
    write_literal(out, "\"");
    for (const unsigned char *cursor = (const unsigned char *)string_or_default(text, "");
         *cursor;) {
        const unsigned char *start = cursor;
        for (size_t length; (length = get_unescaped_length(cursor));)
            cursor += length;
        write_bytes(out, start, (size_t)(cursor - start));
        if (*cursor)
            write_escape(out, *cursor++);
    }
    write_literal(out, "\"");
}

static void write_key(struct json_writer *out, const char *key)
{
    begin_item(out);
    write_string(out, key);
    write_literal(out, out->flags & JSON_PRETTY ? ": " : ":");
}

static void write_unsigned(struct json_writer *out, uint64_t value)
{
    char digits[20];
    size_t cursor = sizeof digits;
    do
        digits[--cursor] = (char)('0' + value % 10);
    while (value /= 10);
    write_bytes(out, digits + cursor, sizeof digits - cursor);
}

static void write_signed(struct json_writer *out, int64_t value)
{
    if (value < 0)
        write_literal(out, "-");
    write_unsigned(out, value < 0 ? -(uint64_t)value : (uint64_t)value);
}

static void write_base64(struct json_writer *out, const ProtobufCBinaryData *bytes)
{
    write_literal(out, "\"");
    unsigned char *destination = (unsigned char *)reserve_bytes(out, (bytes->len + 2) / 3 * 4);
    out->length += (size_t)EVP_EncodeBlock(destination, bytes->data, (int)bytes->len);
    write_literal(out, "\"");
}

static void write_message(struct json_writer *out, const ProtobufCMessage *message);

static void write_value(struct json_writer *out, const ProtobufCFieldDescriptor *field,
                        const void *value)
{
    switch (field->type) {
    case PROTOBUF_C_TYPE_INT32:
        return write_signed(out, *(const int32_t *)value);
    case PROTOBUF_C_TYPE_INT64:
        return write_signed(out, *(const int64_t *)value);
    case PROTOBUF_C_TYPE_UINT32:
        return write_unsigned(out, *(const uint32_t *)value);
    case PROTOBUF_C_TYPE_UINT64:
        return write_unsigned(out, *(const uint64_t *)value);
    case PROTOBUF_C_TYPE_BOOL:
        return write_literal(out, *(const protobuf_c_boolean *)value ? "true" : "false");
    case PROTOBUF_C_TYPE_ENUM:
        return write_string(out, enum_get_name(field->descriptor, *(const int *)value).text);
    case PROTOBUF_C_TYPE_STRING:
        return write_string(out, *(char *const *)value);
    case PROTOBUF_C_TYPE_BYTES:
        return write_base64(out, value);
    default:
        assert(field->type == PROTOBUF_C_TYPE_MESSAGE);
        return write_message(out, *(ProtobufCMessage *const *)value);
    }
}

static void write_pairs(struct json_writer *out, size_t count, const void *pairs)
{
    begin_container(out, "{");
    pointers_each (const Pair, pair, pairs, count) {
        write_key(out, pair->key);
        write_string(out, pair->value);
    }
    end_container(out, "}");
}

static void write_array(struct json_writer *out, const ProtobufCFieldDescriptor *field,
                        size_t count, const char *items)
{
    begin_container(out, "[");
    for (size_t i = 0; i < count; i++) {
        begin_item(out);
        write_value(out, field, items + i * field_get_value_size(field));
    }
    end_container(out, "]");
}

static bool is_field_empty(const ProtobufCFieldDescriptor *field, const char *base)
{
    static const uint64_t zero;
    const void *value = base + field->offset;
    if (field->label == PROTOBUF_C_LABEL_REPEATED)
        return *(const size_t *)(base + field->quantifier_offset) == 0;
    if (field->type == PROTOBUF_C_TYPE_STRING)
        return string_is_empty(*(char *const *)value);
    if (field->type == PROTOBUF_C_TYPE_BYTES)
        return ((const ProtobufCBinaryData *)value)->len == 0;
    return memcmp(value, &zero, field_get_value_size(field)) == 0;
}

static bool is_field_included(unsigned flags, const ProtobufCFieldDescriptor *field,
                              const char *base)
{
    if (field->descriptor == &sensitive__descriptor && !(flags & JSON_REVEAL))
        return false;
    if (field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF)
        return *(const uint32_t *)(base + field->quantifier_offset) == field->id;
    bool optional =
        field->type == PROTOBUF_C_TYPE_MESSAGE && field->label != PROTOBUF_C_LABEL_REPEATED;
    return !((optional || (flags & JSON_SPARSE)) && is_field_empty(field, base));
}

static void write_field(struct json_writer *out, const ProtobufCFieldDescriptor *field,
                        const char *base)
{
    write_key(out, field->name);
    if (field->label != PROTOBUF_C_LABEL_REPEATED)
        return write_value(out, field, base + field->offset);
    size_t count = *(const size_t *)(base + field->quantifier_offset);
    const char *items = *(char *const *)(base + field->offset);
    if (field_is_pairs(field))
        write_pairs(out, count, items);
    else
        write_array(out, field, count, items);
}

static void write_message(struct json_writer *out, const ProtobufCMessage *message)
{
    const ProtobufCMessageDescriptor *type = message->descriptor;
    begin_container(out, "{");
    for (unsigned i = 0; i < type->n_fields; i++)
        if (is_field_included(out->flags, &type->fields[i], (const char *)message))
            write_field(out, &type->fields[i], (const char *)message);
    end_container(out, "}");
}

char *message_to_json(const void *message, unsigned flags)
{
    struct json_writer out = { .flags = flags };
    write_message(&out, message);
    *reserve_bytes(&out, 0) = '\0';
    return out.text;
}

char *messages_to_json(size_t count, const void *messages, unsigned flags)
{
    static const ProtobufCFieldDescriptor item = { .type = PROTOBUF_C_TYPE_MESSAGE };
    struct json_writer out = { .flags = flags };
    write_array(&out, &item, count, messages);
    *reserve_bytes(&out, 0) = '\0';
    return out.text;
}
