/* gRPC framing is independent of how the input is split, and header values round-trip. */
#include "fuzz.h"

#include "base/memory.h"
#include "base/string_util.h"
#include "csi/method.h"
#include "grpc/frame.h"
#include "model/arena_message.h"

/* Returns the messages before the first invalid one, framed again. */
static struct evbuffer *reframe_messages(const uint8_t *data, size_t size, size_t chunk_bytes)
{
    struct evbuffer *input = evbuffer_new(), *output = evbuffer_new();
    struct error err;
    int status = 0;
    for (size_t offset = 0; offset < size && status == 0; offset += chunk_bytes) {
        evbuffer_add(input, data + offset,
                     size - offset < chunk_bytes ? size - offset : chunk_bytes);
        void *message;
        while ((status = grpc_frame_take(input, csi_methods[CSI_LIST_VOLUMES].reply, 1024, &message,
                                         &err)) == 0 &&
               message) {
            grpc_frame_append(output, message);
            arena_message_free(message);
        }
    }
    evbuffer_free(input);
    return output;
}

static void check_frames(const uint8_t *data, size_t size)
{
    struct evbuffer *whole = reframe_messages(data, size, size),
                    *chunked = reframe_messages(data, size, 1 + size % 7);
    size_t length = evbuffer_get_length(whole);
    assert(length == evbuffer_get_length(chunked));
    assert(!length ||
           memcmp(evbuffer_pullup(whole, -1), evbuffer_pullup(chunked, -1), length) == 0);
    evbuffer_free(whole);
    evbuffer_free(chunked);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    check_frames(data, size);
    cleanup_free char *text = xstrndup((const char *)data, size);
    cleanup_free char *encoded = grpc_percent_encode(text);
    cleanup_free char *decoded = grpc_percent_decode(encoded);
    assert(string_equal(decoded, text));

    cleanup_free char *printable = grpc_percent_decode(text);
    string_make_printable(printable);
    assert(!strpbrk(printable, "\n\x1b\x7f\xff"));

    uint64_t timeout_ms = grpc_timeout_parse(text);
    assert(timeout_ms > 1e10 ||
           grpc_timeout_parse(grpc_timeout_format(timeout_ms).text) >= timeout_ms);
    return 0;
}
