#include "agent/runner/docker_plugin/name_encoding.h"
#include "base/memory.h"
#include "model/message.h"
#include "unit.h"

static void test_encoded_name_decodes_to_same_volume(UNUSED_STATE)
{
    static const char *const cases[][3] = {
        { "default", "data", "data" },
        { "default", "db[10]", "db--10" },
        { "prod", "db[0]", "prod..db--0" },
        { "default", "a..b", "default..a..b" },
        { "default", "a--b", "a--b" },
        { "default", "a--1[2]", "a--1--2" },
        { "prod", "_private", "prod.._private" },
        { "default", "7", "7" },
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        cleanup_free char *name = name_encoding_encode(cases[i][0], cases[i][1]);
        assert_string_equal(name, cases[i][2]);
        struct error err;
        cleanup_message EngineName *parsed = name_encoding_decode(name, &err);
        assert_string_equal(parsed->namespace_, cases[i][0]);
        assert_string_equal(parsed->volume, cases[i][1]);
    }
}

static void test_ambiguous_and_invalid_names_are_rejected(UNUSED_STATE)
{
    static const char *const cases[][2] = {
        { "default", "db--0" }, { "default", "a[b]" }, { "default", "a[]" },
        { "default", "_a" },    { "a..b", "c" },       { "a.", "b" },
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
        assert_null(name_encoding_encode(cases[i][0], cases[i][1]));
    struct error err;
    static const char *const names[] = { "", "..", "..a", "a..", "a/b", "--1" };
    for (size_t i = 0; i < ARRAY_SIZE(names); i++)
        assert_null(name_encoding_decode(names[i], &err));
}

int main()
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_encoded_name_decodes_to_same_volume),
        cmocka_unit_test(test_ambiguous_and_invalid_names_are_rejected),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
