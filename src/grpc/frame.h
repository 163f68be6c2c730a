/* gRPC's encodings on top of HTTP/2: length-prefixed messages, status texts and time-outs. */
#pragma once
#include "base/error.h"

#include <event2/buffer.h>
#include <protobuf-c/protobuf-c.h>

void grpc_frame_append(struct evbuffer *output, const void *message);
void grpc_frame_append_packed(struct evbuffer *output, const void *data, size_t size);
/* Sets *ret to the first message of `input`, an arena message that the caller owns, or to nullptr
 * if it is incomplete. Fails with ERROR_TOO_LARGE as soon as a prefix exceeds `max_bytes`. */
[[nodiscard]] int grpc_frame_take(struct evbuffer *input, const ProtobufCMessageDescriptor *type,
                                  size_t max_bytes, void **ret, struct error *err);

/* Encode and decode the grpc-message header. The caller frees the results. */
char *grpc_percent_encode(const char *text);
char *grpc_percent_decode(const char *text);

/* Format and parse the grpc-timeout header. Both round up; a malformed header parses as 0. */
struct grpc_timeout {
    char text[24];
};
struct grpc_timeout grpc_timeout_format(uint64_t timeout_ms);
uint64_t grpc_timeout_parse(const char *text);
