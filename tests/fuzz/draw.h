/* Generates messages from the fuzzer's input, by their descriptors. Most values come from
 * dictionaries of values that are significant to the code under test, which random mutation would
 * rarely produce. */
#pragma once
#include "base/memory.h"
#include "model/json.h"

#include <string.h>

constexpr int DRAW_DEPTH_MAX = 8;

struct draw {
    const uint8_t *data;
    size_t size;
    struct vector words; /* borrowed strings; not empty */
    uint64_t numbers[16];
};

/* Returns 0 once the input is exhausted. */
static inline uint8_t draw_byte(struct draw *draw)
{
    return draw->size ? (draw->size--, *draw->data++) : 0;
}

static inline size_t draw_length(struct draw *draw)
{
    size_t length = draw_byte(draw);
    return length < draw->size ? length : draw->size;
}

static inline void draw_skip(struct draw *draw, size_t length)
{
    draw->data += length;
    draw->size -= length;
}

static inline char *draw_text(struct draw *draw)
{
    uint8_t choice = draw_byte(draw);
    if (choice < 240)
        return xstrdup(draw->words.items[choice % draw->words.count]);
    size_t length = draw_length(draw);
    char *text = xstrndup((const char *)draw->data, length);
    draw_skip(draw, length);
    return text;
}

static inline uint64_t draw_number(struct draw *draw)
{
    uint8_t choice = draw_byte(draw);
    return choice < 128 ? choice % 16 : draw->numbers[choice % ARRAY_SIZE(draw->numbers)];
}

/* NOLINTBEGIN(misc-no-recursion): bounded by DRAW_DEPTH_MAX */
static inline void draw_fields(struct draw *draw, void *message, int depth);

static inline void draw_value(struct draw *draw, const ProtobufCFieldDescriptor *field, void *value,
                              int depth)
{
    if (field->type == PROTOBUF_C_TYPE_STRING) {
        field_take(value, draw_text(draw));
    } else if (field->type == PROTOBUF_C_TYPE_MESSAGE) {
        if (!*(void **)value)
            *(void **)value = message_create(field->descriptor);
        draw_fields(draw, *(void **)value, depth + 1);
    } else if (field->type == PROTOBUF_C_TYPE_BOOL) {
        *(protobuf_c_boolean *)value = draw_byte(draw) % 2;
    } else if (field->type != PROTOBUF_C_TYPE_BYTES) {
        uint64_t number = draw_number(draw);
        memcpy(value, &number, field_get_value_size(field));
    }
}

/* Mutates some fields of an owned message whose repeated fields hold strings or messages. */
static inline void draw_fields(struct draw *draw, void *message, int depth)
{
    const ProtobufCMessageDescriptor *type = ((ProtobufCMessage *)message)->descriptor;
    for (uint8_t choice;
         type->n_fields && depth < DRAW_DEPTH_MAX && (choice = draw_byte(draw) % 64);) {
        const ProtobufCFieldDescriptor *field = &type->fields[(choice - 1) % type->n_fields];
        void *value = (char *)message + field->offset;
        void *quantifier = (char *)message + field->quantifier_offset;
        if (field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF) {
            uint32_t *member = quantifier;
            if (*member && *member != field->id)
                return;
            *member = field->id;
        } else if (field->label == PROTOBUF_C_LABEL_REPEATED) {
            size_t *count = quantifier, index = draw_byte(draw) % (*count + 1);
            if (index == *count)
                repeated_append(count, value, nullptr);
            value = &(*(void ***)value)[index];
        }
        draw_value(draw, field, value, depth);
    }
}
/* NOLINTEND(misc-no-recursion) */
