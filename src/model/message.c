#include "model/message.h"

#include "base/memory.h"
#include "base/string_util.h"

#include <assert.h>
#include <ctype.h>

void *message_create(const ProtobufCMessageDescriptor *type)
{
    void *message = xmalloc(type->sizeof_message);
    protobuf_c_message_init(type, message);
    return message;
}

ProtobufCBinaryData message_pack(const void *message)
{
    uint8_t *data = xmalloc(protobuf_c_message_get_packed_size(message));
    return (ProtobufCBinaryData){ .len = protobuf_c_message_pack(message, data), .data = data };
}

void *message_unpack(const ProtobufCMessageDescriptor *type, const void *data, size_t size)
{
    return protobuf_c_message_unpack(type, nullptr, size, data);
}

static void *allocate_on_heap(void *, size_t size)
{
    return xmalloc(size);
}

void *message_copy(const void *message)
{
    ProtobufCAllocator heap = { .alloc = allocate_on_heap };
    return message ? message_copy_with(&heap, message) : nullptr;
}

void message_free(void *message)
{
    protobuf_c_message_free_unpacked(message, nullptr);
}

void message_free_indirect(void *variable)
{
    message_free(*(void **)variable);
}

bool message_equal(const void *a, const void *b)
{
    if (!a || !b)
        return a == b;
    ProtobufCBinaryData first = message_pack(a), second = message_pack(b);
    bool equal = first.len == second.len && memcmp(first.data, second.data, first.len) == 0;
    free(first.data);
    free(second.data);
    return equal;
}

const void *message_get_values(const void *message, const ProtobufCFieldDescriptor *field,
                               size_t *ret_count)
{
    const char *base = message;
    bool repeated = field->label == PROTOBUF_C_LABEL_REPEATED;
    *ret_count = repeated ? *(const size_t *)(base + field->quantifier_offset) : 1;
    return repeated ? *(void *const *)(base + field->offset) : base + field->offset;
}

bool message_field_equal(const void *a, const void *b, const ProtobufCFieldDescriptor *field)
{
    /* Each is compared as a message of a type that has only this field. */
    ProtobufCMessageDescriptor type = *((const ProtobufCMessage *)a)->descriptor;
    type.n_fields = 1;
    type.fields = field;
    cleanup_free ProtobufCMessage *first =
        memcpy(xmalloc(type.sizeof_message), a, type.sizeof_message);
    cleanup_free ProtobufCMessage *second =
        memcpy(xmalloc(type.sizeof_message), b, type.sizeof_message);
    first->descriptor = second->descriptor = &type;
    return message_equal(first, second);
}

void field_take(char **field, char *value)
{
    if (*field != protobuf_c_empty_string)
        free(*field);
    *field = value ? value : (char *)protobuf_c_empty_string;
}

void field_set(char **field, const char *value)
{
    field_take(field, string_is_empty(value) ? nullptr : xstrdup(value));
}

void *repeated_append(size_t *count, void *array_field, void *item)
{
    void ***array = array_field;
    *array = xrealloc(*array, (*count + 1) * sizeof(void *));
    return (*array)[(*count)++] = item;
}

void repeated_erase(size_t *count, void *array, void *item)
{
    struct vector view = { .items = array, .count = *count };
    vector_remove(&view, item);
    assert(view.count == *count - 1);
    *count = view.count;
    message_free(item);
}

void repeated_replace(size_t *count, void *array_field, size_t source_count, const void *source)
{
    void **copies = source_count ? xcalloc(source_count, sizeof(void *)) : nullptr;
    for (size_t i = 0; i < source_count; i++)
        copies[i] = message_copy(((void *const *)source)[i]);
    void ***array = array_field;
    for (size_t i = 0; i < *count; i++)
        message_free((*array)[i]);
    free(*array);
    *array = copies;
    *count = source_count;
}

struct enum_name enum_get_name(const ProtobufCEnumDescriptor *type, int value)
{
    const ProtobufCEnumValue *known = protobuf_c_enum_descriptor_get_value(type, value);
    const char *source = known ? known->name : "UNKNOWN";
    struct enum_name name = {};
    for (size_t i = 0; source[i] && i < sizeof name.text - 1; i++)
        name.text[i] = (char)(source[i] == '_' ? '-' : tolower((unsigned char)source[i]));
    return name;
}

int enum_parse(const ProtobufCEnumDescriptor *type, const char *name)
{
    for (unsigned i = 0; i < type->n_values; i++)
        if (string_equal(enum_get_name(type, type->values[i].value).text, name))
            return type->values[i].value;
    return -1;
}
