#include "spec_support.h"

#include "base/random.h"
#include "base/units.h"

static void test_size_parse_is_exact(void **)
{
    static const struct {
        const char *text;
        int64_t bytes;
    } cases[] = {
        { "0", 0 },
        { "4096", 4096 },
        { "7b", 7 },
        { "10GiB", 10737418240 },
        { "20G", 20000000000 },
        { "1.5 gb", 1500000000 },
        { "4.35GB", 4350000000 },
        { " 2Ki ", 2048 },
        { ".5MiB", 524288 },
        { "1EiB", INT64_C(1) << 60 },
        { "9223372036854775807", INT64_MAX },
    };
    each_row (row, cases) {
        int64_t bytes;
        assert_int_equal(size_parse(row->text, &bytes, &(struct error){}), 0);
        assert_int_equal(bytes, row->bytes);
    }
}

static void test_invalid_sizes_are_rejected(void **)
{
    static const char *const cases[][2] = {
        { "", "not a size" },
        { "GiB", "not a size" },
        { "-1G", "not a size" },
        { "1,5GiB", "not a size" },
        { "1.5", "not a size" },
        { "1 GiB more", "not a size" },
        { "1e3", "not a size" },
        { "8EiB", "too large" },
        { "9223372036854775808", "too large" },
        { "340282366920938463463374607431768211457EiB", "too large" },
    };
    each_row (row, cases) {
        struct error err;
        assert_int_equal(size_parse((*row)[0], &(int64_t){}, &err), -1);
        assert_contains(err.text, (*row)[1]);
    }
}

static void test_duration_parse_sums_components(void **)
{
    static const struct {
        const char *text;
        uint64_t ms;
    } cases[] = {
        { "0", 0 },       { "500ms", 500 },    { "1h30m", 5400000 },
        { "1.5s", 1500 }, { "7d", 604800000 }, { "1m 1s", 61000 },
        { "1ns", 1 },     { "1500us", 2 },     { "36500d", DURATION_MAX_MS },
    };
    uint64_t ms;
    struct error err;
    each_row (row, cases) {
        assert_int_equal(duration_parse(row->text, &ms, &err), 0);
        assert_int_equal(ms, row->ms);
    }
    static const char *const bad[] = { "",     "5",  "1h30",   "-1s",
                                       "1min", "1M", "36501d", "99999999999999999999999999d" };
    each_row (text, bad)
        assert_int_equal(duration_parse(*text, &ms, &err), -1);
}

static void test_formatted_values_are_rounded(void **)
{
    assert_string_equal(size_format(0).text, "0B");
    assert_string_equal(size_format(1536).text, "1.5KiB");
    assert_string_equal(size_format((1 << 30) - 1).text, "1GiB");
    assert_string_equal(size_format(20000000000).text, "18.6GiB");
    assert_string_equal(size_format(INT64_MAX).text, "8EiB");
    assert_string_equal(duration_format(0).text, "0s");
    assert_string_equal(duration_format(999).text, "999ms");
    assert_string_equal(duration_format(1550).text, "1.5s");
    assert_string_equal(duration_format(5400000).text, "1h30m");
    assert_string_equal(duration_format(172800001).text, "2d");
}

static void test_formatted_values_round_trip_within_ten_percent(void **)
{
    struct random random = { { 1, 2 } };
    struct error err;
    for (int i = 0; i < 20000; i++) {
        int64_t bytes = (int64_t)(random_get_u64(&random) >> (2 + random_get_below(&random, 62))),
                size;
        assert_int_equal(size_parse(size_format(bytes).text, &size, &err), 0);
        assert_in_range(size, bytes - bytes / 10, bytes + bytes / 10);
        uint64_t ms = random_get_u64(&random) >> (23 + random_get_below(&random, 41)), duration;
        assert_int_equal(duration_parse(duration_format(ms).text, &duration, &err), 0);
        assert_in_range(duration, ms - ms / 10, ms);
    }
}

int main()
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_size_parse_is_exact),
        cmocka_unit_test(test_invalid_sizes_are_rejected),
        cmocka_unit_test(test_duration_parse_sums_components),
        cmocka_unit_test(test_formatted_values_are_rounded),
        cmocka_unit_test(test_formatted_values_round_trip_within_ten_percent),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
