/* Decodes a document into messages, using tables that define each field of a file once. */
#pragma once
#include "model/pairs.h"
#include "spec/syntax/document.h"

/* State shared while decoding one set of files. */
struct spec_reader {
    const char *name;        /* of the file; nullptr for a flag */
    struct vector *warnings; /* receives owned strings */
    size_t allocated_bytes;
};

struct spec_field;
/* Decodes a non-null `value` into `target`, the address of the field in its message. */
typedef int decode_fn(struct spec_reader *reader, const struct spec_field *field,
                      struct document_value *value, void *target, struct error *err);

struct spec_field {
    const char *name;
    decode_fn *decode; /* nullptr if the caller of block_decode reads it */
    size_t offset;     /* of the count, for a repeated field */
    bool is_indirect;  /* `offset` is in the submessage that `pointer_offset` points to */
    size_t pointer_offset;
    const ProtobufCMessageDescriptor *submessage_type; /* allocated on first use */
    const struct spec_block *block;
    const ProtobufCEnumDescriptor *names;
    bool zero_is_unset; /* omits the zero value from error messages */
    const char *const *keywords;
    const char *default_value;
    bool is_repeatable;
    bool is_decoded_last; /* decoded last, so that it inherits the block's other fields */
};

#define AT(type, member) .offset = offsetof(type, member)
#define WITHIN(type, member, descriptor)                                                           \
    .is_indirect = true, .pointer_offset = offsetof(type, member), .submessage_type = (descriptor)

/* Fields that berth recognizes but does not implement. They are rejected if ignoring them would
 * change what runs or how data is stored. */
struct unsupported_field {
    enum { UNSUPPORTED_WARN, UNSUPPORTED_REJECT } action;
    const char *const *names;
    const char *reason;
    const char *allowed_value; /* a value that matches berth's behavior */
};

#define NAMES(...) ((const char *const[]){ __VA_ARGS__, nullptr })

/* Both tables end with a zeroed row. */
struct spec_block {
    const struct spec_field *fields;
    const struct unsupported_field *unsupported; /* may be nullptr */
    const ProtobufCMessageDescriptor *type;      /* nullptr if it fills its parent's message */
    size_t label_offset;                         /* 0 if it takes no label */
};

/* Fills a message from an object's members. */
[[nodiscard]] int block_decode(struct spec_reader *reader, const struct spec_block *block,
                               struct document_value *object, void *message, struct error *err);
void block_set_defaults(const struct spec_block *block, void *message);
/* A new message of the block's type, with its defaults. */
void *block_create(const struct spec_block *block);
[[nodiscard]] int field_decode(struct spec_reader *reader, const struct spec_field *field,
                               struct document_value *value, void *message, struct error *err);

/* Appends to `bodies` each body of a block, which may be written as an object or a list of
 * objects. */
[[nodiscard]] int block_collect_bodies(struct spec_reader *reader, struct document_value *value,
                                       bool is_labeled, struct vector *bodies, struct error *err);

static inline const char *block_get_label(const struct document_value *body)
{
    return body->key ? body->key : body->parent->key;
}

decode_fn decode_string;   /* char * */
decode_fn decode_boolean;  /* protobuf_c_boolean */
decode_fn decode_number;   /* uint32_t */
decode_fn decode_size;     /* int64_t, in bytes */
decode_fn decode_duration; /* uint64_t, in milliseconds */
decode_fn decode_enum;     /* by field->names */
decode_fn decode_strings;  /* repeated string; replaces what is there */
decode_fn decode_pairs;    /* repeated Pair; a key replaces an inherited one */
decode_fn decode_block;    /* a message, or more fields of the same one */
decode_fn decode_blocks;   /* a repeated message */

/* Returns the text of a scalar, or nullptr with an error for a list or an object. */
const char *reader_get_scalar(struct spec_reader *reader, const struct document_value *value,
                              struct error *err);

/* Prepends the file name, line and field path of `value` to err->text. */
void reader_prefix_location(const struct spec_reader *reader, const struct document_value *value,
                            struct error *err);
#define reader_wrap(reader, value, err)                                                            \
    (reader_prefix_location(reader, value, err), error_failure())
#define reader_fail(reader, value, err, ...)                                                       \
    (error_fill(err, ERROR_INVALID, __VA_ARGS__), reader_wrap(reader, value, err))
PRINTF_LIKE(3)
void reader_warn(struct spec_reader *reader, const struct document_value *value, const char *format,
                 ...);

/* A small file can expand greatly, through inheritance or a secret that many volumes share. Adds
 * the memory usage of `message`, which may be nullptr, to the total of all files, and fails if that
 * exceeds the limit. */
[[nodiscard]] int reader_account_memory(struct spec_reader *reader, const void *message,
                                        struct error *err);
