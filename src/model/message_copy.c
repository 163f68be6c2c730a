/* A deep copy that follows the descriptor. It gives what packing and unpacking would, at a third
 * of the cost. */
#include "model/message.h"

#include <string.h>

static void *copy_bytes(ProtobufCAllocator *allocator, const void *data, size_t size)
{
    return size ? memcpy(allocator->alloc(allocator->allocator_data, size), data, size) : nullptr;
}

static size_t get_value_size(ProtobufCType type)
{
    switch (type) {
    case PROTOBUF_C_TYPE_STRING:
    case PROTOBUF_C_TYPE_MESSAGE:
        return sizeof(void *);
    case PROTOBUF_C_TYPE_BYTES:
        return sizeof(ProtobufCBinaryData);
    case PROTOBUF_C_TYPE_INT64:
    case PROTOBUF_C_TYPE_SINT64:
    case PROTOBUF_C_TYPE_SFIXED64:
    case PROTOBUF_C_TYPE_UINT64:
    case PROTOBUF_C_TYPE_FIXED64:
    case PROTOBUF_C_TYPE_DOUBLE:
        return sizeof(uint64_t);
    default:
        return sizeof(uint32_t);
    }
}

/* Replaces what `value` points to with a copy. */
static void copy_value(ProtobufCAllocator *allocator, const ProtobufCFieldDescriptor *field,
                       void *value)
{
    if (field->type == PROTOBUF_C_TYPE_STRING) {
        const char **string = value, *source = *string ?: "";
        bool is_default = !*source && field->label != PROTOBUF_C_LABEL_REPEATED;
        *string =
            is_default ? field->default_value : copy_bytes(allocator, source, strlen(source) + 1);
    } else if (field->type == PROTOBUF_C_TYPE_MESSAGE) {
        *(void **)value = message_copy_with(allocator, *(void **)value);
    } else if (field->type == PROTOBUF_C_TYPE_BYTES) {
        ProtobufCBinaryData *bytes = value;
        bytes->data = copy_bytes(allocator, bytes->data, bytes->len);
    }
}

static void copy_field(ProtobufCAllocator *allocator, const ProtobufCFieldDescriptor *field,
                       char *message)
{
    void *value = message + field->offset, *quantifier = message + field->quantifier_offset;
    if (field->label == PROTOBUF_C_LABEL_REPEATED) {
        size_t count = *(size_t *)quantifier, size = get_value_size(field->type);
        char *items = *(void **)value = copy_bytes(allocator, *(void **)value, count * size);
        for (size_t i = 0; i < count; i++)
            copy_value(allocator, field, items + i * size);
    } else if (!(field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF) ||
               *(uint32_t *)quantifier == field->id) {
        copy_value(allocator, field, value);
    }
}

void *message_copy_with(ProtobufCAllocator *allocator, const void *message)
{
    if (!message)
        return nullptr;
    const ProtobufCMessageDescriptor *type = ((const ProtobufCMessage *)message)->descriptor;
    ProtobufCMessage *copy = copy_bytes(allocator, message, type->sizeof_message);
    for (size_t i = 0; i < type->n_fields; i++)
        copy_field(allocator, &type->fields[i], (char *)copy);
    copy->unknown_fields = copy_bytes(allocator, copy->unknown_fields,
                                      copy->n_unknown_fields * sizeof *copy->unknown_fields);
    for (size_t i = 0; i < copy->n_unknown_fields; i++)
        copy->unknown_fields[i].data =
            copy_bytes(allocator, copy->unknown_fields[i].data, copy->unknown_fields[i].len);
    return copy;
}
