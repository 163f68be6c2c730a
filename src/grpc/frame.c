#include "grpc/frame.h"

#include "base/memory.h"
#include "base/string_util.h"
#include "model/arena_message.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>

struct [[gnu::packed]] grpc_frame_prefix {
    uint8_t compressed;
    uint32_t size;
};

static void append_frame(struct evbuffer *output, size_t size, const void *message,
                         const void *packed)
{
    struct grpc_frame_prefix prefix = { .size = htonl((uint32_t)size) };
    struct evbuffer_iovec space;
    if (evbuffer_reserve_space(output, (ssize_t)(sizeof prefix + size), &space, 1) != 1)
        abort();
    uint8_t *body = mempcpy(space.iov_base, &prefix, sizeof prefix);
    if (message)
        protobuf_c_message_pack(message, body);
    else if (size)
        memcpy(body, packed, size);
    space.iov_len = sizeof prefix + size;
    evbuffer_commit_space(output, &space, 1);
}

void grpc_frame_append(struct evbuffer *output, const void *message)
{
    append_frame(output, protobuf_c_message_get_packed_size(message), message, nullptr);
}

void grpc_frame_append_packed(struct evbuffer *output, const void *data, size_t size)
{
    append_frame(output, size, nullptr, data);
}

int grpc_frame_take(struct evbuffer *input, const ProtobufCMessageDescriptor *type,
                    size_t max_bytes, void **ret, struct error *err)
{
    *ret = nullptr;
    struct grpc_frame_prefix prefix;
    if (evbuffer_copyout(input, &prefix, sizeof prefix) < (ssize_t)sizeof prefix)
        return 0;
    size_t size = ntohl(prefix.size);
    if (prefix.compressed)
        return error_set(err, ERROR_INVALID,
                         "a message is compressed, but compression was not negotiated");
    if (size > max_bytes)
        return error_set(err, ERROR_TOO_LARGE, "a message of %zu bytes is over the limit of %zu",
                         size, max_bytes);
    if (evbuffer_get_length(input) < sizeof prefix + size)
        return 0;
    const uint8_t *frame = evbuffer_pullup(input, (ssize_t)(sizeof prefix + size));
    if (!frame)
        abort();
    *ret = arena_message_unpack(type, frame + sizeof prefix, size);
    evbuffer_drain(input, sizeof prefix + size);
    return *ret ? 0
                : error_set(err, ERROR_INVALID, "a message is not a valid %s", type->short_name);
}

char *grpc_percent_encode(const char *text)
{
    char *encoded = xmalloc(3 * strlen(text) + 1), *end = encoded;
    for (const char *at = text; *at; at++) {
        unsigned char byte = (unsigned char)*at;
        /* HTTP/2 forbids a space at either end of a value. */
        bool inner_space = byte == ' ' && at != text && at[1];
        if (inner_space || (byte > ' ' && byte <= '~' && byte != '%'))
            *end++ = *at;
        else
            end += sprintf(end, "%%%02X", byte);
    }
    *end = '\0';
    return encoded;
}

char *grpc_percent_decode(const char *text)
{
    char *decoded = xmalloc(strlen(text) + 1), *end = decoded;
    while (*text) {
        if (*text == '%' && isxdigit((unsigned char)text[1]) && isxdigit((unsigned char)text[2])) {
            long byte = strtol((char[]){ text[1], text[2], '\0' }, nullptr, 16);
            *end++ = (char)(byte ? byte : ' ');
            text += 3;
        } else {
            *end++ = *text++;
        }
    }
    *end = '\0';
    return decoded;
}

static constexpr int TIMEOUT_DIGITS = 8;
static constexpr int TIMEOUT_MAX = 99999999;

struct grpc_timeout grpc_timeout_format(uint64_t timeout_ms)
{
    struct grpc_timeout header;
    uint64_t seconds = timeout_ms / 1000 + 1;
    if (timeout_ms <= TIMEOUT_MAX)
        snprintf(header.text, sizeof header.text, "%" PRIu64 "m", timeout_ms);
    else
        snprintf(header.text, sizeof header.text, "%" PRIu64 "S",
                 seconds < TIMEOUT_MAX ? seconds : TIMEOUT_MAX);
    return header;
}

uint64_t grpc_timeout_parse(const char *text)
{
    static const struct {
        const char *name;
        uint64_t multiplier, divisor;
    } units[] = { { "H", 3600000, 1 }, { "M", 60000, 1 }, { "S", 1000, 1 },
                  { "m", 1, 1 },       { "u", 1, 1000 },  { "n", 1, 1000000 } };
    size_t digits = strspn(text, "0123456789");
    for (size_t i = 0; i < ARRAY_SIZE(units) && digits && digits <= TIMEOUT_DIGITS; i++) {
        if (!string_equal(text + digits, units[i].name))
            continue;
        uint64_t scaled = strtoull(text, nullptr, 10) * units[i].multiplier;
        return scaled ? (scaled - 1) / units[i].divisor + 1 : 1;
    }
    return 0;
}
