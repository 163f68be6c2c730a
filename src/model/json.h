/* Converts any message to and from JSON by its descriptor. Keys are field names, a repeated Pair is
 * an object, an enum is its enum_get_name string, an integer is a number, and bytes are base64. */
#pragma once
#include "base/error.h"
#include "model/message.h"

enum json_flags {
    JSON_PLAIN = 0,
    /* Writing: */
    JSON_REVEAL = 1 << 0, /* include Sensitive fields; only for client requests */
    JSON_SPARSE = 1 << 1, /* omit fields that are empty, zero or false */
    JSON_PRETTY = 1 << 2, /* indent */
    /* Reading: */
    JSON_LENIENT = 1 << 3, /* ignore unknown fields and enum values; for clients */
};

/* Returns a heap string without a trailing newline. Invalid UTF-8 bytes are written as U+FFFD. */
[[gnu::returns_nonnull]] char *message_to_json(const void *message, unsigned flags);
/* Like message_to_json, for an array of `count` message pointers. */
[[gnu::returns_nonnull]] char *messages_to_json(size_t count, const void *messages, unsigned flags);

/* Returns an owned message, or nullptr with an ERROR_INVALID that names the field's path and quotes
 * only enum values. A JSON null is treated as an absent field. */
void *message_from_json(const ProtobufCMessageDescriptor *type, const char *text, size_t size,
                        unsigned flags, struct error *err);

/* Returns true if `field` is a repeated Pair. */
bool field_is_pairs(const ProtobufCFieldDescriptor *field);
/* Returns the size in bytes of one value of `field` in a message struct. */
size_t field_get_value_size(const ProtobufCFieldDescriptor *field);
