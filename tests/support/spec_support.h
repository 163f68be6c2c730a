/* Fixtures for parser and validation tests. In their JSON and HCL, ' is replaced by ". */
#pragma once
#include "unit.h"

#include "base/memory.h"
#include "base/string_util.h"
#include "model/json.h"
#include "spec/spec.h"

#include <stdio.h>

static inline char *replace_single_quotes(const char *text)
{
    char *copy = xstrdup(text);
    for (char *c = copy; (c = strchr(c, '\''));)
        *c = '"';
    return copy;
}

static inline void assert_contains(const char *text, const char *part)
{
    cleanup_free char *quoted = replace_single_quotes(part);
    if (!strstr(text, quoted))
        fail_msg("expected <%s> in <%s>", quoted, text);
}

static inline void *parse_test_json(const ProtobufCMessageDescriptor *type, const char *json)
{
    cleanup_free char *text = replace_single_quotes(json);
    struct error err;
    void *message = message_from_json(type, text, strlen(text), JSON_PLAIN, &err);
    if (!message)
        fail_msg("%s in %s", err.text, text);
    return message;
}

static inline void assert_message(const void *message, const char *json)
{
    cleanup_message void *expected =
        parse_test_json(((const ProtobufCMessage *)message)->descriptor, json);
    cleanup_free char *actual_json = message_to_json(message, JSON_REVEAL | JSON_SPARSE);
    cleanup_free char *expected_json = message_to_json(expected, JSON_REVEAL | JSON_SPARSE);
    assert_string_equal(actual_json, expected_json);
}

static inline int try_parse_file(struct spec *spec, const char *text, struct spec_options options,
                                 struct error *err)
{
    cleanup_free char *quoted = replace_single_quotes(text);
    if (spec_read(spec, "f", quoted, strlen(quoted), &options, err) < 0)
        return -1;
    return spec_finish(spec, &options, err);
}

static inline struct spec parse_file(const char *text)
{
    struct spec spec = {};
    struct error err;
    if (try_parse_file(&spec, text, (struct spec_options){}, &err) < 0)
        fail_msg("%s in <%.500s>", err.text, text);
    return spec;
}

/* Every secret in these tests is "hunter2". */
static inline void assert_file_rejected(const char *text, const char *part)
{
    cleanup_spec struct spec spec = {};
    struct error err;
    if (try_parse_file(&spec, text, (struct spec_options){}, &err) == 0)
        fail_msg("accepted <%.500s>", text);
    assert_contains(err.text, part);
    assert_null(strstr(err.text, "hunter2"));
}

/* Returns `prefix`, `count` copies of `fragment` with # replaced by the index, and `suffix`. */
static inline char *repeat_fragment(const char *prefix, const char *fragment, size_t count,
                                    const char *suffix)
{
    char *text;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    fputs(prefix, out);
    for (size_t i = 0; i < count; i++)
        for (const char *c = fragment; *c; c++)
            if (*c == '#')
                fprintf(out, "%zu", i);
            else
                fputc(*c, out);
    fputs(suffix, out);
    fclose(out);
    return text;
}

static inline void assert_repeated_file_rejected(const char *prefix, const char *fragment,
                                                 size_t count, const char *suffix, const char *part)
{
    cleanup_free char *text = repeat_fragment(prefix, fragment, count, suffix);
    assert_file_rejected(text, part);
}

#define each_row(row, table)                                                                       \
    for (typeof(&(table)[0]) row = (table); row < (table) + ARRAY_SIZE(table); row++)
