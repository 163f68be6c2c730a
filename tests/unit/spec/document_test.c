/* The HCL, JSON and YAML parsers, tested with volume files. */
#include "spec_support.h"

#include "base/random.h"

static void assert_parameter(const char *file, const char *value)
{
    cleanup_spec struct spec spec = parse_file(file);
    assert_int_equal(spec.manifest->volumes[0]->n_parameters, 1);
    assert_string_equal(spec.manifest->volumes[0]->parameters[0]->value, value);
}

static void test_all_syntaxes_decode_identically(void **)
{
    static const char *const files[] = {
        "id = 'v'\nparameters {\n  k = 1\n}\n",
        "\xef\xbb\xbfid\t=\t'v'\r\nparameters = {\r\n  'k' = '1',\r\n}",
        "# a: b\rid = 'v' // c\r/* d\r*/ 'parameters' { k : 1 }",
        "id = 'v', class = null, parameters = [{ k = 1 }, ]",
        "volume v { parameters { k = 1 } }",
        "{'id': 'v', 'parameters': {'k': 1}}",
        "\xef\xbb\xbf\r\n[{'id': 'v', 'parameters': [{'k': '1'}]}]",
        "{'volume': {'v': [{'parameters': {'k': 1}}]}}",
        "id: v\r\nparameters:\r\n  k: 1",
        "# a = b\n'id' : v\nclass: ~\nparameters: {k: 1}",
        "---\n---\n- id: v\n  parameters:\n    <<: [{k: 1}, {k: 2}]\n...\n",
        "id: v\nparameters:\n  <<: &p {k: 2}\n  k: 1",
    };
    each_row (file, files)
        assert_parameter(*file, "1");
}

static void test_hcl_strings_are_unescaped(void **)
{
    static const char *const cases[][2] = {
        { "'a\\tb\\\\ \\u00e9\\U0001F600 # //'", "a\tb\\ é😀 # //" },
        { "'${pvc.metadata.name}/$${x}'", "${pvc.metadata.name}/$${x}" },
        { "'${f('a')}'", "${f(\"a\")}" },
        { "<<EOF\r\n a\\n\r\n\r\n EOF2\r\n  EOF \r\n", " a\\n\n\n EOF2\n" },
        { "<<-EOF\n    a\n\n      b\n  EOF\n", "a\n\n  b\n" },
        { "-1.5e3", "-1.5e3" },
        { "true", "true" },
    };
    each_row (row, cases) {
        cleanup_free char *file = xasprintf("id = 'v'\nparameters { k = %s }", (*row)[0]);
        assert_parameter(file, (*row)[1]);
    }
}

/* JSON's string syntax is also valid in HCL and YAML. */
static void test_random_strings_round_trip_in_each_syntax(void **)
{
    static const char *const fragments[][2] = {
        { "a", "a" }, { " ", " " },     { "\\n", "\n" }, { "\\\"", "\"" },   { "\\\\", "\\" },
        { "#", "#" }, { "/*", "/*" },   { "é", "é" },    { "\\u20ac", "€" }, { "${x}", "${x}" },
        { "}", "}" }, { "<<E", "<<E" }, { ": ", ": " },
    };
    struct random random = { { 3, 4 } };
    for (int round = 0; round < 500; round++) {
        cleanup_free char *written = xstrdup(""), *expected = xstrdup("");
        for (uint64_t n = random_get_below(&random, 12); n > 0; n--) {
            uint64_t fragment = random_get_below(&random, ARRAY_SIZE(fragments));
            string_append(&written, "", "%s", fragments[fragment][0]);
            string_append(&expected, "", "%s", fragments[fragment][1]);
        }
        cleanup_free char *hcl = xasprintf("id = 'v'\nparameters { k = '%s' }", written);
        cleanup_free char *json = xasprintf("{'id': 'v', 'parameters': {'k': '%s'}}", written);
        cleanup_free char *yaml = xasprintf("id: v\nparameters:\n  k: '%s'", written);
        assert_parameter(hcl, expected);
        assert_parameter(json, expected);
        assert_parameter(yaml, expected);
    }
}

static void test_syntax_errors_name_line_without_secrets(void **)
{
    static const char *const cases[][2] = {
        { "", "f holds no volume" },
        { "\nsecrets { k = hunter2 }", "f:2: expected a value: text needs double quotes" },
        { "\nsecrets { k = 'hunter2 }\n", "f:2: this string has no closing quote" },
        { "secrets { k = 'a'hunter2'' }", "f:1: expected NAME = VALUE" },
        { "secrets { k = 'hunter2\\q' }", "unknown escape" },
        { "id = '\\u0000'", "unknown escape" },
        { "id = '\\ud800'", "not valid UTF-8" },
        { "id = '\xe9'", "not valid UTF-8" },
        { "id = “v”", "curly quote" },
        { "capacity_min = 10GiB", "text needs double quotes" },
        { "id = 1 + 2", "literals only" },
        { "\n\nsecrets {\n", "f:3: the { here has no closing }" },
        { "id = 'v'\n}", "f:2: the } here has no opening {" },
        { "id = <<E\nv", "f:1: this heredoc" },
        { "id = <<E\nv\nE\n/* x", "f:4: this comment" },
        { "a = [1 2]", "expected , or ]" },
        { "{'id': 'v',\n'secrets': {\n'k': hunter2}}", "f:3: invalid JSON" },
        { "{'id': 'v',}", "invalid JSON" },
        { "{'id': 'v'} x", "invalid JSON" },
        { "{'id': 'v', 'id': 'w'}", "set twice" },
        { "{'id': 'v', 'context': {'k': 1, 'k': 2}}", "duplicate object key" },
        { "id: v\nsecrets:\n\tk: hunter2", "f:3: invalid YAML" },
        { "id: v\n\nname: \xff", "f:3: invalid YAML" },
        { "id: v\nid: w", "f:2: the key 'id' appears twice" },
        { "id: &a [*a]", "no anchor" },
        { "id: '\\0'", "NUL" },
        { "// a\n{}", "JSON cannot have comments" },
        { "[1]", "expected an object" },
    };
    each_row (row, cases)
        assert_file_rejected((*row)[0], (*row)[1]);
}

static void test_utf16_input_is_reported(void **)
{
    cleanup_spec struct spec spec = {};
    struct error err;
    assert_int_equal(spec_read(&spec, "f", "\xff\xfe{\0}\0", 6, &(struct spec_options){}, &err),
                     -1);
    assert_contains(err.text, "iconv -f utf-16");
}

static void test_exceeded_limits_are_named(void **)
{
    assert_repeated_file_rejected("", "a {", 100000, "", "nesting is over the limit of 64");
    assert_repeated_file_rejected("", "a ", 100000, "", "nesting is over the limit of 64");
    assert_repeated_file_rejected("a = ", "[", 100000, "", "nesting is over the limit of 64");
    assert_repeated_file_rejected("{'a': ", "[", 100000, "", "nesting is over the limit of 64");
    assert_repeated_file_rejected("a: ", "[", 100000, "", "nesting is over the limit of 64");
    assert_repeated_file_rejected("id = 'v'", "\n\n\n\n", 1 << 20, "", "limit of 4MiB");
    assert_repeated_file_rejected("[{'a': '", "xxxx", 1 << 20, "'}]", "limit of 4MiB");
    assert_repeated_file_rejected("a = [", "1,", 800000, "]", "limit of 500000 values");
    assert_repeated_file_rejected("", "%TAG !t#! x\n", 100, "---\n", "%TAG");
    assert_repeated_file_rejected("a: &a [x]\n", "k#: &a [*a, *a, *a]\n", 40, "",
                                  "aliases expand past");
}

int main()
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_all_syntaxes_decode_identically),
        cmocka_unit_test(test_hcl_strings_are_unescaped),
        cmocka_unit_test(test_random_strings_round_trip_in_each_syntax),
        cmocka_unit_test(test_syntax_errors_name_line_without_secrets),
        cmocka_unit_test(test_utf16_input_is_reported),
        cmocka_unit_test(test_exceeded_limits_are_named),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
