#include "base/random.h"
#include "base/sorted_set.h"
#include "unit.h"

#include <stdio.h>

constexpr int KEY_COUNT = 3000;

struct key {
    char text[16];
};

static struct key format_key(size_t number)
{
    struct key key;
    snprintf(key.text, sizeof key.text, "%05zu", number);
    return key;
}

static void assert_suffix_matches(struct sorted_set *set, const bool *present, size_t start)
{
    const char *member = sorted_set_seek(set, format_key(start).text);
    for (size_t i = start; i < KEY_COUNT; i++) {
        if (!present[i])
            continue;
        assert_non_null(member);
        assert_string_equal(member, format_key(i).text);
        member = sorted_set_get_next(member);
    }
    assert_null(member);
}

static void test_random_operations_match_reference_bitmap(void **)
{
    struct random random = { { 3, 4 } };
    struct sorted_set set = {};
    bool present[KEY_COUNT] = { false };
    for (int round = 0; round < 30000; round++) {
        if (round % 500 == 0)
            assert_suffix_matches(&set, present, random_get_below(&random, KEY_COUNT));
        size_t number = random_get_below(&random, KEY_COUNT);
        present[number] = random_get_below(&random, 2);
        (present[number] ? sorted_set_add : sorted_set_remove)(&set, format_key(number).text);
    }
    sorted_set_done(&set);
    assert_null(sorted_set_seek(&set, ""));
}

int main()
{
    const struct CMUnitTest tests[] = { cmocka_unit_test(
        test_random_operations_match_reference_bitmap) };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
