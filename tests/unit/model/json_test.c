#include "base/file.h"
#include "base/memory.h"
#include "base/random.h"
#include "base/string_util.h"
#include "model/json.h"
#include "model/pairs.h"
#include "proto/api.pb-c.h"
#include "proto/check.pb-c.h"
#include "proto/doctor.pb-c.h"
#include "proto/holder.pb-c.h"
#include "proto/link.pb-c.h"
#include "unit.h"

#include <jansson.h>
#include <string.h>

static void *parse_json(const ProtobufCMessageDescriptor *type, const char *text, unsigned flags,
                        struct error *err)
{
    return message_from_json(type, text, strlen(text), flags, err);
}

static void assert_round_trip(const ProtobufCMessageDescriptor *type, const char *text)
{
    struct error err;
    cleanup_message void *message = parse_json(type, text, JSON_PLAIN, &err);
    assert_non_null(message);
    cleanup_free char *sparse = message_to_json(message, JSON_SPARSE | JSON_REVEAL);
    assert_string_equal(sparse, text);
    cleanup_free char *full = message_to_json(message, JSON_PRETTY | JSON_REVEAL);
    cleanup_message void *reparsed = parse_json(type, full, JSON_PLAIN, &err);
    assert_true(message_equal(message, reparsed));
}

static void test_every_field_type_round_trips(void **)
{
    assert_round_trip(
        &volume_spec__descriptor,
        "{\"name\":\"d\\\"b\\\\é😀\\u000a\",\"capacity_min\":9223372036854775807,"
        "\"capabilities\":[{\"access_mode\":\"single-node-writer\"},{}],"
        "\"sensitive\":{\"secrets\":{\"k\":\"v\"},\"mount_flags\":[\"a\",\"\"]},"
        "\"ownership\":{\"uid\":-9223372036854775808,\"mode\":4294967295},\"imported\":true}");
    assert_round_trip(&task_status__descriptor, "{\"exit_status\":-1}");
    assert_round_trip(&to_agent__descriptor, "{\"forget\":\"x\"}");
    assert_round_trip(&log_piece__descriptor, "{\"data\":\"AA==\"}");
    assert_round_trip(&log_piece__descriptor, "{\"data\":\"AP8=\"}");
    assert_round_trip(&log_piece__descriptor, "{\"data\":\"AP8A\"}");
}

static void test_secrets_are_omitted_at_any_depth(void **)
{
    struct error err;
    cleanup_message Manifest *manifest =
        parse_json(&manifest__descriptor,
                   "{\"jobs\":[{\"groups\":[{\"volumes\":[{\"create\":{\"sensitive\":{"
                   "\"secrets\":{\"k\":\"hunter2\"}}}}]}]}]}",
                   JSON_PLAIN, &err);
    cleanup_free char *hidden = messages_to_json(REPEATED(manifest, jobs), JSON_PRETTY);
    cleanup_free char *shown = message_to_json(manifest, JSON_REVEAL);
    assert_null(strstr(hidden, "hunter2"));
    assert_non_null(strstr(shown, "hunter2"));
}

static void test_errors_name_path_without_quoting_value(void **)
{
    static const char *const cases[][2] = {
        { "{\"volumes\":[{},{\"capacty_min\":1}]}",
          "volumes[1].capacty_min: unknown field; did you mean \"capacity_min\"?" },
        { "{\"volumes\":[{\"capacity_min\":\"hunter2\"}]}",
          "capacity_min: must be a whole number" },
        { "{\"volumes\":[{\"capacity_min\":1.5}]}", "must be a whole number" },
        { "{\"volumes\":[{\"ownership\":{\"mode\":-1}}]}", "mode: must be from 0 to 4294967295" },
        { "{\"volumes\":[{\"parameters\":{\"a\":1}}]}", "parameters.a: must be a string" },
        { "{\"volumes\":[{\"capabilities\":[{\"access_mode\":\"rw\"}]}]}", "is not one of" },
        { "{\"volumes\":[{\"sensitive\":{\"mount_flags\":[null]}}]}", "[0]: must be a string" },
        { "{\"volumes\":[null]}", "volumes[0]: must be an object" },
        { "{\"volumes\":{}}", "volumes: must be an array" },
        { "{\"volumes\":[],\"volumes\":[]}", "duplicate" },
        { "{\"volumes\":[{\"name\":\"a\\u0000b\"}]}", "bad JSON" },
        { "{\"a\" \"hunter2\"}", "bad JSON at line 1" },
        { "[]", "must be an object" },
        { "", "bad JSON" },
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct error err;
        assert_null(parse_json(&manifest__descriptor, cases[i][0], JSON_PLAIN, &err));
        assert_int_equal(err.code, ERROR_INVALID);
        if (!strstr(err.text, cases[i][1]) || strstr(err.text, "hunter2"))
            fail_msg("%s gave: %s", cases[i][0], err.text);
    }
}

static void test_lenient_mode_ignores_unknown_names(void **)
{
    struct error err;
    cleanup_message Change *change = parse_json(
        &change__descriptor, "{\"new\":[1],\"goal\":\"new\",\"name\":\"a\"}", JSON_LENIENT, &err);
    assert_string_equal(change->name, "a");
}

static void test_arbitrary_bytes_yield_valid_json(void **)
{
    static const char alphabet[] =
        "a\"\\\x01\x7f\x80\x8f\x90\x9f\xa0\xbf\xc0\xc2\xe0\xed\xf0\xf4\xff";
    struct random random = { { 1, 2 } };
    for (int round = 0; round < 20000; round++) {
        char text[7] = {};
        for (size_t i = 0; i < sizeof text - 1; i++)
            text[i] = alphabet[random_get_below(&random, sizeof alphabet - 1)];
        Failure failure = FAILURE__INIT;
        failure.message = text;
        cleanup_free char *written = message_to_json(&failure, JSON_PLAIN);
        json_auto_t *read = json_loads(written, 0, nullptr);
        json_auto_t *if_valid = json_string(text);
        assert_non_null(read);
        assert_true(!if_valid || json_equal(if_valid, json_object_get(read, "message")));
    }
}

/* Appends "PATH" for each field of `type`, and "PATH=VALUE" for each enum value. */
static void append_json_names(char **names, const char *prefix,
                              const ProtobufCMessageDescriptor *type)
{
    for (unsigned i = 0; i < type->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &type->fields[i];
        cleanup_free char *path = xasprintf("%s.%s", prefix, field->name);
        string_append(names, "", "%s\n", path);
        if (field->type == PROTOBUF_C_TYPE_MESSAGE && !field_is_pairs(field))
            append_json_names(names, path, field->descriptor);
        if (field->type != PROTOBUF_C_TYPE_ENUM)
            continue;
        const ProtobufCEnumDescriptor *values = field->descriptor;
        for (unsigned j = 0; j < values->n_values; j++)
            string_append(names, "", "%s=%s\n", path,
                          enum_get_name(values, values->values[j].value).text);
    }
}

/* These types are public JSON that the OpenAPI document does not describe. Names may be added. */
static void test_released_json_names_still_exist(void **)
{
    cleanup_free char *actual = xstrdup("\n"), *expected = nullptr;
    append_json_names(&actual, "holders", &holder_list__descriptor);
    append_json_names(&actual, "holder_request", &holder_request__descriptor);
    append_json_names(&actual, "doctor", &diagnoses__descriptor);
    append_json_names(&actual, "plugin_check", &check_report__descriptor);
    append_json_names(&actual, "disk_metadata", &disk_metadata__descriptor);
    struct error err;
    assert_int_equal(file_read("fixtures/json-names.txt", 1 << 20, &expected, nullptr, &err), 0);
    assert_false(string_is_empty(expected));
    for (char *rest = expected, *name; (name = strsep(&rest, "\n")) && *name;) {
        cleanup_free char *line = xasprintf("\n%s\n", name);
        if (!strstr(actual, line))
            fail_msg("%s was renamed or removed", name);
    }
}

int main()
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_field_type_round_trips),
        cmocka_unit_test(test_secrets_are_omitted_at_any_depth),
        cmocka_unit_test(test_errors_name_path_without_quoting_value),
        cmocka_unit_test(test_lenient_mode_ignores_unknown_names),
        cmocka_unit_test(test_arbitrary_bytes_yield_valid_json),
        cmocka_unit_test(test_released_json_names_still_exist),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
