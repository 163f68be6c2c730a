/* Source locations for errors and warnings, and memory accounting for the decoded files. */
#include "spec/field.h"

#include "base/memory.h"
#include "base/string_util.h"

#include <stdarg.h>
#include <stdio.h>

static constexpr int READER_MAX_BYTES = 512 << 20;
static constexpr int ALLOCATION_BYTES = 32;

/* JSON values have line numbers only near the root, so a path is appended:
 * capability[1].access_mode. Returns the line. */
static unsigned write_path(const struct document_value *value, char **path)
{
    unsigned line = value->line || !value->parent ? value->line : write_path(value->parent, path);
    if (value->is_label)
        string_append(path, ".", "%.128s \"%.128s\"", value->parent->key, value->key);
    else if (value->key)
        string_append(path, ".", "%.128s", value->key);
    else if (value->line && value->parent && value->parent->key)
        string_append(path, ".", "%.128s", value->parent->key);
    else if (!value->line && value->parent)
        string_append(path, "", "[%u]", value->index);
    return line;
}

void reader_prefix_location(const struct spec_reader *reader, const struct document_value *value,
                            struct error *err)
{
    cleanup_free char *path = nullptr;
    unsigned line = write_path(value, &path);
    if (path)
        error_prefix(err, "%s", path);
    if (reader->name)
        error_prefix(err, "%s:%u", reader->name, line);
    string_make_printable(err->text);
}

void reader_warn(struct spec_reader *reader, const struct document_value *value, const char *format,
                 ...)
{
    struct error warning = { .code = ERROR_INVALID };
    va_list args;
    va_start(args, format);
    vsnprintf(warning.text, sizeof warning.text, format, args);
    va_end(args);
    reader_prefix_location(reader, value, &warning);
    reader->allocated_bytes += strlen(warning.text) + ALLOCATION_BYTES;
    if (reader->allocated_bytes <= READER_MAX_BYTES)
        vector_append(reader->warnings, xstrdup(warning.text));
}

const char *reader_get_scalar(struct spec_reader *reader, const struct document_value *value,
                              struct error *err)
{
    if (!value->text)
        reader_fail(reader, value, err, "expected a single value");
    return value->text;
}

static size_t estimate_memory_bytes(const ProtobufCMessage *message)
{
    size_t bytes = message->descriptor->sizeof_message + ALLOCATION_BYTES;
    for (unsigned i = 0; i < message->descriptor->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &message->descriptor->fields[i];
        bool text = field->type == PROTOBUF_C_TYPE_STRING;
        if (!text && field->type != PROTOBUF_C_TYPE_MESSAGE)
            continue;
        size_t count;
        void *const *items = message_get_values(message, field, &count);
        for (size_t index = 0; index < count; index++)
            if (items[index] && items[index] != protobuf_c_empty_string)
                bytes += text ? strlen(items[index]) + ALLOCATION_BYTES
                              : estimate_memory_bytes(items[index]);
    }
    return bytes;
}

int reader_account_memory(struct spec_reader *reader, const void *message, struct error *err)
{
    reader->allocated_bytes += message ? estimate_memory_bytes(message) : 0;
    if (reader->allocated_bytes > READER_MAX_BYTES)
        return error_set(err, ERROR_INVALID,
                         "the files expand past the limit of 512MiB: apply them in parts");
    return 0;
}
