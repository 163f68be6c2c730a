/* Read-only messages, such as those received from a peer. A message is unpacked into arena blocks
 * instead of one allocation per field, which is faster and does not fragment the heap. Never modify
 * it, take its fields or pass it to message_free. */
#pragma once
#include <protobuf-c/protobuf-c.h>

/* Returns nullptr if `data` is not a valid message of `type`. */
void *arena_message_unpack(const ProtobufCMessageDescriptor *type, const void *data, size_t size);
/* Returns nullptr if `message` is nullptr. */
void *arena_message_copy(const void *message);
/* Accepts nullptr. */
void arena_message_free(void *message);

void arena_message_free_indirect(void *variable);
#define cleanup_arena_message [[gnu::cleanup(arena_message_free_indirect)]]
