#include "base/memory.h"
#include "base/string_util.h"
#include "model/arena_message.h"
#include "model/message.h"
#include "proto/link.pb-c.h"
#include "unit.h"

static void test_copy_equals_source_at_any_size(void **)
{
    cleanup_message OperationResult *result = MESSAGE_NEW(operation_result);
    for (size_t count = 0; count < 5000; count = 2 * count + 1) {
        while (result->n_disks < count)
            repeated_add(result, disks, MESSAGE_NEW(disk));
        field_take(&result->message, xasprintf("%*s", (int)count * 20, ""));
        cleanup_arena_message OperationResult *copy = arena_message_copy(result);
        assert_true(message_equal(copy, result));
    }
}

static void test_invalid_bytes_are_rejected(void **)
{
    assert_null(arena_message_unpack(&operation_result__descriptor,
                                     "\x22\x05"
                                     "abc",
                                     5));
}

/* Each repetition of a singular field is merged with the previous ones in a new allocation. */
static void test_excessively_repeated_singular_field_is_rejected(void **)
{
    static const uint8_t host_with_a_label[] = { 0x12, 2, 0x32, 0 };
    constexpr int REPEATS = 100000;
    cleanup_free uint8_t *bytes = xmalloc(REPEATS * sizeof host_with_a_label);
    for (size_t i = 0; i < REPEATS; i++)
        memcpy(bytes + i * sizeof host_with_a_label, host_with_a_label, sizeof host_with_a_label);
    cleanup_arena_message Hello *small_message =
        arena_message_unpack(&hello__descriptor, bytes, 3 * sizeof host_with_a_label);
    assert_int_equal(small_message->host->n_labels, 3);
    assert_null(
        arena_message_unpack(&hello__descriptor, bytes, REPEATS * sizeof host_with_a_label));
}

static void test_large_message_has_lower_expansion_limit(void **)
{
    static const uint8_t empty_mount[] = { 0x22, 0 };
    constexpr int REPEATS = 4 << 20;
    cleanup_free uint8_t *bytes = xmalloc(REPEATS * sizeof empty_mount);
    for (size_t i = 0; i < REPEATS; i++)
        memcpy(bytes + i * sizeof empty_mount, empty_mount, sizeof empty_mount);
    cleanup_arena_message Hello *small_message =
        arena_message_unpack(&hello__descriptor, bytes, 1000 * sizeof empty_mount);
    assert_int_equal(small_message->n_mounts, 1000);
    assert_null(arena_message_unpack(&hello__descriptor, bytes, REPEATS * sizeof empty_mount));
}

int main()
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_copy_equals_source_at_any_size),
        cmocka_unit_test(test_invalid_bytes_are_rejected),
        cmocka_unit_test(test_excessively_repeated_singular_field_is_rejected),
        cmocka_unit_test(test_large_message_has_lower_expansion_limit),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
