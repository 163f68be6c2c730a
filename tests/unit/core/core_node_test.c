/* Nodes that are declared off, removed, or lost in a rollback. */
#include "core_fixture.h"

static constexpr uint64_t CALL_TIMEOUT_MS = 120'000;

static void finish_recovery(struct core_fixture *fixture)
{
    struct error err;
    assert_int_equal(recovery_finish(fixture->core, &err), 0);
    run_core(fixture);
}

static struct node *declare_off(struct core_fixture *fixture, const char *name)
{
    struct error err;
    struct node *node = map_get(&fixture->core->nodes, name);
    assert_int_equal(node_fence(fixture->core, node, true, &err), 0);
    run_core(fixture);
    return node;
}

static void test_reconnect_cancels_is_off(void **state)
{
    struct core_fixture *fixture = *state;
    advance_time(fixture, 10000);
    core_disconnect(fixture->core, "host");
    const struct node *node = declare_off(fixture, "host");
    advance_time(fixture, 1500);
    connect_node(fixture);
    advance_time(fixture, 10000);
    assert_false(node->record->fenced);
    assert_non_null(strstr(node->fence.error, "still responds"));

    core_disconnect(fixture->core, "host");
    declare_off(fixture, "host");
    advance_time(fixture, 2000);
    assert_true(node->record->fenced);
}

static void test_is_off_waits_for_node_to_find_new_leader(void **state)
{
    struct core_fixture *fixture = *state;
    load_server(fixture, true, false);
    const struct node *node = declare_off(fixture, "host");
    advance_time(fixture, 5500);
    assert_false(node->record->fenced);
    advance_time(fixture, 500);
    assert_true(node->record->fenced);
}

static void test_is_off_fences_lost_node_immediately(void **state)
{
    struct core_fixture *fixture = *state;
    cleanup_message Hello *hello = make_hello("unresponsive");
    send_hello(fixture, hello);
    advance_time(fixture, 30000); /* the node timeout */
    assert_true(declare_off(fixture, "unresponsive")->record->fenced);
}

static Hello *make_hello_with_holder(const char *name, const struct volume *volume)
{
    Hello *hello = make_hello(name);
    MountReport *mount = repeated_add(hello, mounts, MESSAGE_NEW(mount_report));
    field_set(&mount->volume_id, volume->record->id);
    field_set(&mount->boot_id, "boot");
    HolderReport *holder_report = repeated_add(hello, holder_reports, MESSAGE_NEW(holder_report));
    holder_report->claim = MESSAGE_NEW(claim);
    field_set(&holder_report->claim->id, "old");
    holder_report->claim->granted = true;
    VolumeUse *use = repeated_add(holder_report->claim, uses, MESSAGE_NEW(volume_use));
    field_set(&use->volume_id, volume->record->id);
    return hello;
}

static void test_removed_node_stays_fenced_after_rollback(void **state)
{
    struct core_fixture *fixture = *state;
    struct error err;
    cleanup_message VolumeSpec *spec = make_volume_spec("db", nullptr);
    cleanup_message Hello *hello = make_hello_with_holder("host", apply_and_create(fixture, spec));
    core_disconnect(fixture->core, "host");
    advance_time(fixture, 10000);
    assert_int_equal(node_remove(fixture->core, declare_off(fixture, "host"), &err), 0);
    run_core(fixture);

    load_server(fixture, true, true);
    assert_int_equal(map_get_count(&fixture->core->nodes), 0);
    send_hello(fixture, hello);
    assert_int_equal(volume_find(fixture->core, "default", "db")->claims.count, 0);
    assert_int_equal(fixture->revoke_count, 1);
    advance_time(fixture, CALL_TIMEOUT_MS);
    assert_int_equal(get_pending_step(fixture), STEP__UNMOUNT);
}

static void test_deferred_detach_is_repeated_before_attach(void **state)
{
    struct core_fixture *fixture = *state;
    struct error err;
    cleanup_message VolumeSpec *spec = make_volume_spec("db", nullptr);
    cleanup_message Hello *hello = make_hello_with_holder("host", apply_and_create(fixture, spec));
    request_claim(fixture, "db");
    complete_step(fixture, STEP__ATTACH, OPERATION_RESULT__STATUS__OK);
    complete_step(fixture, STEP__MOUNT, OPERATION_RESULT__STATUS__OK);
    core_disconnect(fixture->core, "host");
    advance_time(fixture, 10000);
    struct node *node = declare_off(fixture, "host");
    complete_step(fixture, STEP__DETACH, OPERATION_RESULT__STATUS__UNCERTAIN);

    send_hello(fixture, hello);
    assert_int_equal(node_undrain(fixture->core, node, &err), 0);
    request_claim(fixture, "db");
    complete_step(fixture, STEP__UNMOUNT, OPERATION_RESULT__STATUS__OK);
    complete_step(fixture, STEP__DETACH, OPERATION_RESULT__STATUS__UNSENT);
    advance_time(fixture, 1000);
    complete_step(fixture, STEP__DETACH, OPERATION_RESULT__STATUS__OK);
    assert_int_equal(get_pending_step(fixture), STEP__ATTACH);
}

/* Rolls back to a store with one volume, which its one node then claims. */
static struct volume *restore_and_claim(struct core_fixture *fixture)
{
    cleanup_message VolumeSpec *spec = make_volume_spec("db", nullptr);
    apply_and_create(fixture, spec);
    load_server(fixture, true, true);
    connect_node(fixture);
    request_claim(fixture, "db");
    run_core(fixture);
    return volume_find(fixture->core, "default", "db");
}

static bool is_granted(const struct core_fixture *fixture)
{
    return ((const struct claim *)map_get(&fixture->core->claims, "holder"))->record->granted;
}

static void test_each_leader_waits_for_operator_and_lost_calls_after_rollback(void **state)
{
    struct core_fixture *fixture = *state;
    restore_and_claim(fixture);
    advance_time(fixture, 10 * CALL_TIMEOUT_MS);
    assert_false(is_granted(fixture));
    start_server(fixture, true);
    request_claim(fixture, "db");
    finish_recovery(fixture);
    advance_time(fixture, CALL_TIMEOUT_MS - 100);
    assert_false(is_granted(fixture));
    advance_time(fixture, 100);
    assert_true(is_granted(fixture));

    start_server(fixture, true);
    request_claim(fixture, "db");
    run_core(fixture);
    assert_true(is_granted(fixture));
}

static void test_node_lost_in_rollback_keeps_its_volume(void **state)
{
    struct core_fixture *fixture = *state;
    const struct volume *volume = restore_and_claim(fixture);
    advance_time(fixture, 20000);
    cleanup_message Hello *hello = make_hello_with_holder("late", volume);
    send_hello(fixture, hello);
    advance_time(fixture, 20000);
    assert_false(is_granted(fixture));
    assert_int_equal(fixture->revoke_count, 0);
}

static void test_unreported_grant_is_discarded_after_rollback(void **state)
{
    struct core_fixture *fixture = *state;
    cleanup_message VolumeSpec *spec = make_volume_spec("db", nullptr);
    cleanup_message Hello *hello = make_hello_with_holder("host", apply_and_create(fixture, spec));
    request_claim(fixture, "db");
    run_core(fixture);
    assert_true(is_granted(fixture));

    load_server(fixture, true, true);
    Claim *stale_claim = hello->holder_reports[0]->claim;
    field_set(&stale_claim->id, "holder");
    field_set(&stale_claim->uses[0]->volume, "db");
    stale_claim->granted = false;
    send_hello(fixture, hello);
    finish_recovery(fixture);
    assert_false(is_granted(fixture));
    advance_time(fixture, CALL_TIMEOUT_MS);
    assert_true(is_granted(fixture));
}

static void test_mount_report_overrides_record_after_rollback(void **state)
{
    struct core_fixture *fixture = *state;
    cleanup_message VolumeSpec *spec = make_volume_spec("db", nullptr);
    cleanup_message Hello *hello = make_hello_with_holder("host", apply_and_create(fixture, spec));
    request_claim(fixture, "db");
    complete_step(fixture, STEP__ATTACH, OPERATION_RESULT__STATUS__OK);
    complete_step(fixture, STEP__MOUNT, OPERATION_RESULT__STATUS__OK);

    load_server(fixture, true, true);
    field_set(&hello->host->boot_id, "later");
    field_set(&hello->mounts[0]->boot_id, "later");
    hello->host->plugins[0]->ready = false; /* so the reboot is not proven yet */
    hello->mounts[0]->ready = true;
    hello->mounts[0]->capability = MESSAGE_NEW(capability);
    hello->mounts[0]->capability->access_mode = ACCESS_MODE__SINGLE_NODE_SINGLE_WRITER;
    send_hello(fixture, hello);
    const Volume *volume = volume_find(fixture->core, "default", "db")->record;
    assert_true(message_equal(volume->attachments[0]->capability, hello->mounts[0]->capability));
    assert_string_equal(volume->attachments[0]->boot_id, "later");
}

static void test_create_after_rollback_uses_same_disk_name(void **state)
{
    struct core_fixture *fixture = *state;
    cleanup_message VolumeSpec *spec = make_volume_spec("db", nullptr);
    struct volume *volume = apply_volume(fixture, spec);
    assert_int_equal(get_pending_step(fixture), STEP__CREATE);
    cleanup_free char *name = xstrdup(fixture->operation->name);
    field_set(&volume->record->create_name, nullptr);
    volume_set_protection(fixture->core, volume, true); /* which saves it */
    run_core(fixture);
    load_server(fixture, true, true);
    connect_node(fixture);
    advance_time(fixture, CALL_TIMEOUT_MS);
    assert_int_equal(get_pending_step(fixture), STEP__NO_STEP);
    finish_recovery(fixture);
    assert_int_equal(get_pending_step(fixture), STEP__CREATE);
    assert_string_equal(fixture->operation->name, name);
}

static void test_delete_after_rollback_requires_operator_override(void **state)
{
    struct core_fixture *fixture = *state;
    struct error err;
    cleanup_message VolumeSpec *spec = make_volume_spec("db", nullptr);
    apply_and_create(fixture, spec);
    load_server(fixture, true, true);
    connect_node(fixture);
    struct volume *volume = volume_find(fixture->core, "default", "db");
    assert_int_equal(volume_delete(fixture->core, volume, nullptr, &err), -1);
    assert_non_null(strstr(err.text, "berth recover"));
    finish_recovery(fixture);
    assert_int_equal(volume_delete(fixture->core, volume, nullptr, &err), -1);
    assert_non_null(strstr(err.text, "berth volume release db"));
    assert_int_equal(volume_release(fixture->core, volume, nullptr, false, &err), 0);
    assert_int_equal(volume_delete(fixture->core, volume, nullptr, &err), 0);
}

static void complete_listing(struct core_fixture *fixture, const struct volume *volume,
                             const char *node_id)
{
    assert_int_equal(get_pending_step(fixture), STEP__LIST);
    cleanup_message OperationResult *result = MESSAGE_NEW(operation_result);
    result->id = fixture->operation->id;
    result->status = OPERATION_RESULT__STATUS__OK;
    Disk *disk = repeated_add(result, disks, MESSAGE_NEW(disk));
    field_set(&disk->handle, volume->record->handle);
    if (node_id)
        repeated_add(disk, node_ids, xstrdup(node_id));
    message_free(TAKE(fixture->operation));
    core_handle_result(fixture->core, result);
    run_core(fixture);
}

static void test_unexpected_attachment_after_rollback_blocks_grant(void **state)
{
    struct core_fixture *fixture = *state;
    fixture->lists_attachments = true;
    const struct volume *volume = restore_and_claim(fixture);
    advance_time(fixture, CALL_TIMEOUT_MS);
    complete_step(fixture, STEP__LIST, OPERATION_RESULT__STATUS__FAILED);
    assert_false(is_granted(fixture));
    for (int round = 0; round < 2; round++) {
        complete_listing(fixture, volume, "foreign");
        advance_time(fixture, 60000);
        assert_false(is_granted(fixture));
    }
    complete_listing(fixture, volume, nullptr);
    advance_time(fixture, 1000);
    complete_listing(fixture, volume, nullptr);
    assert_true(is_granted(fixture));
}

static void test_disk_missing_from_one_listing_stays_unverified(void **state)
{
    struct core_fixture *fixture = *state;
    fixture->lists_attachments = true;
    restore_and_claim(fixture);
    advance_time(fixture, CALL_TIMEOUT_MS);
    complete_step(fixture, STEP__LIST, OPERATION_RESULT__STATUS__OK);
    assert_false(is_granted(fixture));
    advance_time(fixture, 1000);
    complete_step(fixture, STEP__LIST, OPERATION_RESULT__STATUS__OK);
    assert_true(is_granted(fixture));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(test_reconnect_cancels_is_off),
        TEST(test_is_off_waits_for_node_to_find_new_leader),
        TEST(test_is_off_fences_lost_node_immediately),
        TEST(test_removed_node_stays_fenced_after_rollback),
        TEST(test_deferred_detach_is_repeated_before_attach),
        TEST(test_each_leader_waits_for_operator_and_lost_calls_after_rollback),
        TEST(test_node_lost_in_rollback_keeps_its_volume),
        TEST(test_unreported_grant_is_discarded_after_rollback),
        TEST(test_mount_report_overrides_record_after_rollback),
        TEST(test_create_after_rollback_uses_same_disk_name),
        TEST(test_delete_after_rollback_requires_operator_override),
        TEST(test_unexpected_attachment_after_rollback_blocks_grant),
        TEST(test_disk_missing_from_one_listing_stays_unverified),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
