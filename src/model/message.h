/* Ownership of protobuf messages. Every record, file and wire format is defined once, in proto/.
 *
 * An owned message holds heap copies of everything that it points to, and its strings are never
 * nullptr. A stack message with borrowed pointers may be packed or copied, but not modified through
 * this module. Parameters of type void * accept any message. */
#pragma once
#include "base/vector.h"

#include <protobuf-c/protobuf-c.h>

[[gnu::returns_nonnull]] void *message_create(const ProtobufCMessageDescriptor *type);
/* MESSAGE_NEW(volume_spec) is an owned, empty VolumeSpec. */
#define MESSAGE_NEW(name) message_create(&name##__descriptor)

/* Returns an owned deep copy, or nullptr if `message` is nullptr. */
void *message_copy(const void *message);
/* Returns a deep copy of `message` whose memory comes from `allocator`, the root message first. */
void *message_copy_with(ProtobufCAllocator *allocator, const void *message);
/* Accepts nullptr. */
void message_free(void *message);
/* Either may be nullptr. */
bool message_equal(const void *a, const void *b);
bool message_field_equal(const void *a, const void *b, const ProtobufCFieldDescriptor *field);
/* The caller frees the result's data. */
ProtobufCBinaryData message_pack(const void *message);
/* Returns an owned message, or nullptr if `data` is not a valid message of `type`. */
void *message_unpack(const ProtobufCMessageDescriptor *type, const void *data, size_t size);

/* Returns the values of `field` as an array, with one item unless the field is repeated. `field`
 * must not be in a oneof. */
const void *message_get_values(const void *message, const ProtobufCFieldDescriptor *field,
                               size_t *ret_count);

void message_free_indirect(void *variable);
#define cleanup_message [[gnu::cleanup(message_free_indirect)]]

/* Replaces a string field with a copy of value, which may be the field itself. nullptr means "". */
void field_set(char **field, const char *value);
/* Like field_set, but takes ownership of the heap string `value`. */
void field_take(char **field, char *value);
/* Replaces a message field with a copy of value, which may be nullptr. */
#define field_set_message(field, value)                                                            \
    do {                                                                                           \
        void *copy_ = message_copy(value);                                                         \
        message_free(*(field));                                                                    \
        *(field) = copy_;                                                                          \
    } while (0)

/* Repeated fields, named by their message and field: repeated_add(volume, attachments, item). */

/* Expands a repeated field to two arguments: count and array. */
#define REPEATED(message, field) (message)->n_##field, (message)->field
#define repeated_each(type, item, message, field)                                                  \
    pointers_each (type, item, (message)->field, (message)->n_##field)

/* Appends an owned message or heap string, takes ownership of it, and returns it. */
#define repeated_add(message, field, item)                                                         \
    ((typeof(*(message)->field))repeated_append(&(message)->n_##field, &(message)->field, item))
/* Removes and frees one message, keeping the order of the rest. */
#define repeated_remove(message, field, item)                                                      \
    repeated_erase(&(message)->n_##field, (message)->field, item)
/* Replaces a repeated message field with copies of another's items. */
#define repeated_set(message, field, source, source_field)                                         \
    repeated_replace(&(message)->n_##field, &(message)->field, REPEATED(source, source_field))
#define repeated_clear(message, field)                                                             \
    repeated_replace(&(message)->n_##field, &(message)->field, 0, nullptr)
/* Points a stack message's repeated field at another's items. */
#define repeated_borrow(message, field, source, source_field)                                      \
    ((message)->n_##field = (source)->n_##source_field, (message)->field = (source)->source_field)

void *repeated_append(size_t *count, void *array_field, void *item);
void repeated_erase(size_t *count, void *array, void *item);
void repeated_replace(size_t *count, void *array_field, size_t source_count, const void *source);

/* The external name of an enum value: SINGLE_NODE_WRITER is "single-node-writer". */
struct enum_name {
    char text[48];
};
struct enum_name enum_get_name(const ProtobufCEnumDescriptor *type, int value);
/* Valid until the end of the full expression: ENUM_NAME(access_mode, mode). */
#define ENUM_NAME(name, value) (enum_get_name(&name##__descriptor, value).text)
/* Returns the value whose external name is `name`, or -1. */
int enum_parse(const ProtobufCEnumDescriptor *type, const char *name);
