/* Methods, statuses and streams, shared by the gRPC client and server. A unary call is a stream
 * with one message in each direction. All of src/grpc runs on the event loop thread.
 *
 * No callback runs inside the function that registered it, sent a message or finished a stream. A
 * callback may call any of those, and may free its client or server. Its arguments are borrowed
 * until it returns. A connection's output is written once, at the end of each loop iteration. */
#pragma once
#include "model/grpc_code.h"
#include <protobuf-c/protobuf-c.h>

/* Returns a name such as "NOT_FOUND", or "UNKNOWN" if `code` is out of range. */
const char *grpc_get_code_name(enum grpc_code code);

static constexpr int GRPC_MESSAGE_MAX_BYTES = 64 << 20;
/* A send ends the stream with RESOURCE_EXHAUSTED if the backlog exceeds this. */
static constexpr int GRPC_BACKLOG_MAX_BYTES = 64 << 20;

struct grpc_method {
    const char *path; /* "/csi.v1.Identity/Probe" */
    const ProtobufCMessageDescriptor *request, *reply;
    bool streaming; /* in both directions */
};

struct grpc_status {
    enum grpc_code code;
    const char *message; /* never nullptr; unsanitized if it is from the peer */
    bool sent;           /* the peer may have acted on it */
    bool is_from_peer;   /* the peer sent `code`; otherwise it is a local or transport error */
};

struct grpc_stream;

typedef void grpc_message_fn(void *context, const void *message);
typedef void grpc_ended_fn(void *context, const struct grpc_status *status);

/* Both copy the message, and do nothing on a stream that has ended. */
void grpc_send(struct grpc_stream *stream, const void *message);
void grpc_send_packed(struct grpc_stream *stream, const void *data, size_t size);
/* Returns the number of bytes queued on `stream` and not yet written. */
size_t grpc_get_backlog_bytes(const struct grpc_stream *stream);
