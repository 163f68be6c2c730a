/* Tests of the agent core against a scripted leader and host. Each asserts a trace of its actions.
 */
#include "agent_core_fixture.h"
#include "model/grpc_code.h"

static void test_mount_holder_completes_life_cycle(UNUSED_STATE)
{
    open_holder(CLAIM__KIND__MOUNT, "");
    assert_trace(">claim");
    send_grant();
    send_operation(STEP__MOUNT);
    assert_trace(MOUNT_TRACE " save-holder start");
    assert_string_equal(fixture.changed->sources[0]->path, "/volumes/v1/mount");
    assert_string_equal(string_skip_prefix(fixture.changed->claim->uses[0]->path, "/mounts/"),
                        fixture.id);
    send_grant();
    assert_trace("");
    agent_core_close_holder(fixture.core, fixture.id);
    assert_trace("stop save-holder >release");
    assert_false(fixture.changed->settled);
    receive_message(RELEASED, released, make_claim_update(""));
    send_operation(STEP__UNMOUNT);
    assert_trace("erase-holder " UNMOUNT_TRACE);
    assert_true(fixture.changed->settled);
    assert_int_equal(map_get_count(&fixture.journal), 1);
    send_operation(STEP__UNMOUNT);
    assert_trace("unpublish unstage verify-unused >ok erase-mount");
}

static void announce_mount(void)
{
    open_holder(CLAIM__KIND__MOUNT, "/mnt/a");
    send_grant();
    cleanup_message Operation *attach =
        new_operation(STEP__ATTACH, ACCESS_MODE__SINGLE_NODE_WRITER);
    receive_message(EXPECT, expect, attach);
    assert_trace(">claim prepare save-mount");
    const MountRecord *saved = map_get(&fixture.journal, "mount/v1");
    assert_true(saved->staged == STEP_STATE__UNCERTAIN &&
                saved->published == STEP_STATE__UNCERTAIN);
}

static void test_expected_mount_needs_no_commit_before_calls(UNUSED_STATE)
{
    announce_mount();
    send_operation(STEP__MOUNT);
    assert_trace("stage publish verify save-mount >ok save-holder start");
}

static void test_mount_that_differs_from_expected_is_saved_again(UNUSED_STATE)
{
    announce_mount();
    cleanup_message Operation *other =
        new_operation(STEP__MOUNT, ACCESS_MODE__MULTI_NODE_MULTI_WRITER);
    receive_message(OPERATION, operation, other);
    assert_trace(MOUNT_TRACE " save-holder start");
}

static void test_abandoned_expected_mount_is_removed_without_calls(UNUSED_STATE)
{
    announce_mount();
    agent_core_close_holder(fixture.core, fixture.id);
    assert_trace(">release verify-unused erase-mount");
}

static void test_canceled_expected_mount_is_removed_after_restart(UNUSED_STATE)
{
    announce_mount();
    start_agent("first");
    connect_to_leader(5);
    assert_trace(">hello");
    assert_true(last_sent(HELLO, hello)->mounts[0]->expected);
    receive_message(CANCEL_EXPECT, cancel_expect, "v1");
    assert_trace("verify-unused erase-mount");
}

static void test_only_forget_ignores_not_found_from_driver(UNUSED_STATE)
{
    send_operation(STEP__MOUNT);
    assert_trace(MOUNT_TRACE);
    fixture.scripts[ACTION_UNPUBLISH] =
        (struct step_script){ OPERATION_RESULT__STATUS__REFUSED, .code = GRPC_NOT_FOUND };
    send_operation(STEP__UNMOUNT);
    assert_trace("save-mount unpublish save-mount >failed");
    fixture.scripts[ACTION_VERIFY_UNUSED].status = OPERATION_RESULT__STATUS__FAILED;
    receive_message(FORGET, forget, "v1");
    assert_trace("evict unpublish verify-unused save-mount");
    fixture.scripts[ACTION_VERIFY_UNUSED].status = OPERATION_RESULT__STATUS__OK;
    receive_message(FORGET, forget, "v1");
    assert_trace("evict unpublish verify-unused erase-mount");
}

static void test_late_grant_verifies_mount_again(UNUSED_STATE)
{
    open_holder(CLAIM__KIND__COMMAND, "/mnt/a");
    send_operation(STEP__MOUNT);
    assert_trace(">claim " MOUNT_TRACE);
    send_grant();
    assert_trace("verify save-holder start");
}

static void test_journal_omits_mount_flags(UNUSED_STATE)
{
    start_holder(CLAIM__KIND__MOUNT);
    map_each (ProtobufCMessage, record, &fixture.journal) {
        ProtobufCBinaryData packed = message_pack(record);
        assert_null(memmem(packed.data, packed.len, "hunter2", strlen("hunter2")));
        free(packed.data);
    }
}

static void test_unmount_is_refused_until_holder_stops(UNUSED_STATE)
{
    start_holder(CLAIM__KIND__MOUNT);
    fixture.stop_hangs = true;
    receive_message(REVOKE, revoke, make_claim_update("drained"));
    send_operation(STEP__UNMOUNT);
    assert_trace("stop >refused");
    assert_string_equal(last_sent(RESULT, result)->message,
                        "the volume is in use by mount at /mnt/a");
}

static void test_mount_waits_for_running_unstage(UNUSED_STATE)
{
    send_operation(STEP__MOUNT);
    run_until_idle();
    fixture.scripts[ACTION_UNSTAGE].hangs = true;
    send_operation(STEP__UNMOUNT);
    open_holder(CLAIM__KIND__MOUNT, "/mnt/a");
    send_grant();
    send_operation(STEP__MOUNT);
    assert_trace(">claim save-mount unpublish unstage");
    complete_hung_step();
    assert_trace("verify-unused >ok erase-mount " MOUNT_TRACE " save-holder start");
}

static void test_mount_is_refused_only_if_it_had_no_effect(UNUSED_STATE)
{
    fixture.scripts[ACTION_STAGE].status = OPERATION_RESULT__STATUS__REFUSED;
    send_operation(STEP__MOUNT);
    assert_trace("prepare save-mount stage verify-unused >refused erase-mount");
    fixture.scripts[ACTION_STAGE].status = OPERATION_RESULT__STATUS__UNCERTAIN;
    send_operation(STEP__MOUNT);
    assert_trace("prepare save-mount stage save-mount >uncertain");
    fixture.scripts[ACTION_STAGE].status = OPERATION_RESULT__STATUS__REFUSED;
    send_operation(STEP__MOUNT);
    assert_trace("prepare save-mount stage save-mount >failed");
    send_operation(STEP__UNMOUNT);
    assert_trace("unstage verify-unused >ok erase-mount");
}

static void test_confirmed_steps_are_not_repeated(UNUSED_STATE)
{
    fixture.scripts[ACTION_PUBLISH].status = OPERATION_RESULT__STATUS__REFUSED;
    send_operation(STEP__MOUNT);
    assert_trace("prepare save-mount stage publish save-mount >failed");
    fixture.scripts[ACTION_PUBLISH].status = OPERATION_RESULT__STATUS__OK;
    send_operation(STEP__MOUNT);
    assert_trace("prepare save-mount publish verify save-mount >ok");
    send_operation(STEP__MOUNT);
    assert_trace("verify save-mount >ok");
}

static void test_restart_during_stage_requires_full_unmount(UNUSED_STATE)
{
    fixture.scripts[ACTION_STAGE].hangs = true;
    send_operation(STEP__MOUNT);
    assert_trace("prepare save-mount stage");
    start_agent("first");
    connect_to_leader(5);
    send_operation(STEP__UNMOUNT);
    assert_trace(">hello unpublish unstage verify-unused >ok erase-mount");
    assert_false(last_sent(HELLO, hello)->mounts[0]->ready);
}

static void test_restart_during_unmount_requires_full_mount(UNUSED_STATE)
{
    send_operation(STEP__MOUNT);
    fixture.scripts[ACTION_UNPUBLISH].hangs = true;
    send_operation(STEP__UNMOUNT);
    run_until_idle();
    start_agent("first");
    open_holder(CLAIM__KIND__COMMAND, "/mnt/a");
    assert_trace("");
    connect_to_leader(5);
    send_grant();
    send_operation(STEP__MOUNT);
    assert_trace(">hello " MOUNT_TRACE " save-holder start");
}

static void test_busy_device_evicts_bind_copies_before_failing(UNUSED_STATE)
{
    start_holder(CLAIM__KIND__MOUNT);
    agent_core_close_holder(fixture.core, fixture.id);
    run_until_idle();
    fixture.scripts[ACTION_VERIFY_UNUSED].status = OPERATION_RESULT__STATUS__FAILED;
    send_operation(STEP__UNMOUNT);
    assert_trace(
        "save-mount unpublish unstage verify-unused evict verify-unused save-mount >failed");
    assert_string_equal(agent_core_get_mount(fixture.core, "v1")->previous_paths[0], "/mnt/a");
    fixture.scripts[ACTION_VERIFY_UNUSED].status = OPERATION_RESULT__STATUS__OK;
    send_operation(STEP__UNMOUNT);
    assert_trace("evict verify-unused >ok erase-mount");
}

static void test_failed_expand_does_not_fail_mount(UNUSED_STATE)
{
    cleanup_message Operation *operation =
        new_operation(STEP__MOUNT, ACCESS_MODE__SINGLE_NODE_WRITER);
    operation->bytes = 4096;
    fixture.scripts[ACTION_EXPAND].status = OPERATION_RESULT__STATUS__FAILED;
    receive_message(OPERATION, operation, operation);
    assert_trace("prepare save-mount stage publish verify expand save-mount >ok");
    assert_int_equal(last_sent(RESULT, result)->bytes, 0);
    operation->step = STEP__NODE_EXPAND;
    fixture.scripts[ACTION_EXPAND].status = OPERATION_RESULT__STATUS__OK;
    receive_message(OPERATION, operation, operation);
    assert_trace("expand >ok");
    assert_int_equal(last_sent(RESULT, result)->bytes, 4096);
}

static void test_disconnect_drops_queued_operations_and_results(UNUSED_STATE)
{
    fixture.scripts[ACTION_PUBLISH].hangs = true;
    send_operation(STEP__MOUNT);
    send_operation(STEP__UNMOUNT);
    run_until_idle();
    agent_core_handle_disconnect(fixture.core);
    connect_to_leader(5);
    complete_hung_step();
    assert_trace(">hello verify save-mount");
}

static void test_stale_epoch_disconnects(UNUSED_STATE)
{
    start_agent("first");
    connect_to_leader(4);
    send_operation(STEP__MOUNT);
    assert_trace(">hello disconnect");
}

static void test_failed_claim_ends_holder_with_reason(UNUSED_STATE)
{
    open_holder(CLAIM__KIND__MOUNT, "/mnt/a");
    run_until_idle();
    ClaimUpdate *rejection = make_claim_update("no such volume");
    rejection->failed = true;
    rejection->code = ERROR_NOT_FOUND;
    receive_message(WAITING, waiting, rejection);
    assert_trace(">release");
    assert_string_equal(fixture.changed->error, "no such volume");
    assert_int_equal(fixture.changed->error_code, ERROR_NOT_FOUND);
    agent_core_handle_disconnect(fixture.core);
    connect_to_leader(5);
    run_until_idle();
    assert_true(last_sent(HELLO, hello)->holder_reports[0]->ended);
}

static void test_mount_request_is_idempotent_per_path(UNUSED_STATE)
{
    start_holder(CLAIM__KIND__MOUNT);
    struct error err;
    assert_string_equal(try_open_holder(CLAIM__KIND__MOUNT, "data", "/mnt/a", &err)->claim->id,
                        fixture.id);
    assert_trace("verify start");
    assert_null(try_open_holder(CLAIM__KIND__MOUNT, "other", "/mnt/a", &err));
    assert_int_equal(err.code, ERROR_CONFLICT);
}

static void test_failed_stop_is_retried_only_after_revoke(UNUSED_STATE)
{
    start_holder(CLAIM__KIND__MOUNT);
    fixture.stop_fails = true;
    agent_core_close_holder(fixture.core, fixture.id);
    assert_trace("stop");
    assert_int_equal(fixture.changed->state, HOLDER__STATE__RUNNING);
    advance_time(5000);
    assert_trace("verify >health");
    receive_message(REVOKE, revoke, make_claim_update("drained"));
    assert_trace("stop");
    fixture.stop_fails = false;
    advance_time(1000);
    assert_trace("stop save-mount save-holder >release");
}

static void test_restart_keeps_holders_without_driver_calls(UNUSED_STATE)
{
    start_holder(CLAIM__KIND__MOUNT);
    open_holder(CLAIM__KIND__COMMAND, "/mnt/b");
    send_grant();
    run_until_idle();
    start_agent("first");
    assert_trace("verify start");
    assert_int_equal(agent_core_get_holder(fixture.core, fixture.id)->state,
                     HOLDER__STATE__RUNNING);
}

static void test_reboot_requires_new_grant_and_mount(UNUSED_STATE)
{
    start_holder(CLAIM__KIND__COMMAND);
    start_holder(CLAIM__KIND__MOUNT);
    start_agent("second");
    assert_trace("erase-holder");
    connect_to_leader(5);
    assert_trace(">hello");
    assert_int_equal(last_sent(HELLO, hello)->n_holder_reports, 1);
    assert_false(last_sent(HELLO, hello)->holder_reports[0]->claim->granted);
    assert_string_equal(last_sent(HELLO, hello)->mounts[0]->boot_id, "first");
    send_operation(STEP__MOUNT);
    assert_trace(MOUNT_TRACE);
    send_grant();
    assert_trace("verify save-holder start");
}

static void test_fence_stops_granted_holders(UNUSED_STATE)
{
    start_holder(CLAIM__KIND__COMMAND);
    agent_core_handle_disconnect(fixture.core);
    fixture.generation++;
    connect_to_leader(5);
    assert_trace(">hello save-mount save-ledger stop save-holder >release");
    open_holder(CLAIM__KIND__COMMAND, "/mnt/b");
    send_grant();
    assert_trace(">claim");
}

static void test_fenced_mount_holder_ends_after_reboot(UNUSED_STATE)
{
    start_holder(CLAIM__KIND__MOUNT);
    start_agent("second");
    fixture.generation++;
    connect_to_leader(5);
    send_grant();
    assert_trace(">hello save-ledger save-holder >release");
}

static void test_disconnected_agent_grants_mounted_volume(UNUSED_STATE)
{
    cleanup_message Operation *operation =
        new_operation(STEP__MOUNT, ACCESS_MODE__SINGLE_NODE_SINGLE_WRITER);
    receive_message(OPERATION, operation, operation);
    run_until_idle();
    agent_core_handle_disconnect(fixture.core);
    open_holder(CLAIM__KIND__COMMAND, "/mnt/a");
    assert_trace("verify save-holder start");
    open_holder(CLAIM__KIND__COMMAND, "/mnt/b");
    assert_trace("");
    assert_string_equal(fixture.changed->waiting, "this node cannot reach the leader");
    connect_to_leader(5);
    run_until_idle();
    assert_true(last_sent(HELLO, hello)->holder_reports[0]->claim->granted);
    assert_false(last_sent(HELLO, hello)->holder_reports[1]->claim->granted);
}

static void test_queued_holder_is_not_granted_locally(UNUSED_STATE)
{
    start_holder(CLAIM__KIND__COMMAND);
    open_holder(CLAIM__KIND__COMMAND, "/mnt/b");
    run_until_idle();
    receive_message(WAITING, waiting, make_claim_update("the volume is paused"));
    agent_core_handle_disconnect(fixture.core);
    assert_trace("");
}

static void test_vanished_disk_suspends_mounts_and_ends_commands(UNUSED_STATE)
{
    start_holder(CLAIM__KIND__COMMAND);
    start_holder(CLAIM__KIND__MOUNT);
    send_repair_operation(STEP__UNMOUNT, REPAIR__VANISHED);
    assert_trace("save-mount stop stop save-holder >release save-mount save-holder unpublish "
                 "unstage verify-unused "
                 ">ok erase-mount");
    send_operation(STEP__MOUNT);
    assert_trace(MOUNT_TRACE " save-holder start");
}

static void test_dead_fuse_mount_is_repaired_for_new_holder(UNUSED_STATE)
{
    start_holder(CLAIM__KIND__COMMAND);
    fixture.scripts[ACTION_VERIFY] =
        (struct step_script){ OPERATION_RESULT__STATUS__FAILED, .repair = REPAIR__DEAD };
    open_holder(CLAIM__KIND__COMMAND, "/mnt/b");
    send_grant();
    assert_trace(">claim verify >health save-mount");
    assert_int_equal(last_sent(HEALTH, health)->repair, REPAIR__DEAD);
    fixture.scripts[ACTION_VERIFY] = (struct step_script){ .status = OPERATION_RESULT__STATUS__OK };
    send_repair_operation(STEP__UNMOUNT, REPAIR__DEAD);
    send_operation(STEP__MOUNT);
    assert_trace("unpublish unstage verify-unused >ok erase-mount " MOUNT_TRACE
                 " save-holder start");
}

static void test_holder_does_not_start_on_missing_mount(UNUSED_STATE)
{
    send_operation(STEP__MOUNT);
    run_until_idle();
    fixture.scripts[ACTION_VERIFY] =
        (struct step_script){ OPERATION_RESULT__STATUS__FAILED, .code = STEP_ERROR_NOT_MOUNTED };
    open_holder(CLAIM__KIND__COMMAND, "/mnt/a");
    send_grant();
    assert_trace(">claim verify save-mount >hello");
    assert_false(last_sent(HELLO, hello)->mounts[0]->ready);
}

static void test_hung_probe_is_reported_and_allows_unmount(UNUSED_STATE)
{
    send_operation(STEP__MOUNT);
    run_until_idle();
    fixture.scripts[ACTION_VERIFY].hangs = true;
    advance_time(2000);
    assert_trace("verify");
    advance_time(6000);
    assert_trace(">health");
    assert_string_equal(last_sent(HEALTH, health)->condition, "the mount does not respond");
    advance_time(700000);
    assert_trace(">health");
    send_operation(STEP__UNMOUNT);
    assert_trace(UNMOUNT_TRACE);
    complete_hung_step();
    assert_trace("");
}

static void test_mount_retry_timeout_returns_uncertain(UNUSED_STATE)
{
    fixture.scripts[ACTION_STAGE] =
        (struct step_script){ OPERATION_RESULT__STATUS__UNCERTAIN, .hangs = true };
    send_operation(STEP__MOUNT);
    assert_trace("prepare save-mount stage");
    advance_time(500);
    send_operation(STEP__MOUNT);
    advance_time(TIMEOUT_MS - 500);
    fixture.scripts[ACTION_PREPARE].hangs = true;
    complete_hung_step();
    assert_trace("save-mount >uncertain prepare save-mount");
    advance_time(400);
    assert_trace("save-mount >uncertain");
    complete_hung_step();
}

static void test_unmount_waits_for_probe(UNUSED_STATE)
{
    send_operation(STEP__MOUNT);
    run_until_idle();
    fixture.scripts[ACTION_VERIFY].hangs = true;
    advance_time(2000);
    run_until_idle();
    send_operation(STEP__UNMOUNT);
    assert_trace("");
    complete_hung_step();
    assert_trace(">health " UNMOUNT_TRACE);
}

static void test_hung_step_fails_operation_before_timeout(UNUSED_STATE)
{
    fixture.scripts[ACTION_VERIFY].hangs = true;
    send_operation(STEP__MOUNT);
    run_until_idle();
    assert_in_range(agent_core_get_next_timer_ms(fixture.core), fixture.now_ms + 1,
                    fixture.now_ms + TIMEOUT_MS - 1);
    advance_time(TIMEOUT_MS - 1);
    assert_trace("save-mount >failed");
    send_operation(STEP__MOUNT);
    assert_trace("");
    advance_time(TIMEOUT_MS - 1);
    assert_trace(">failed");
}

static void test_grant_creates_holder_only_for_task(UNUSED_STATE)
{
    Claim claim = CLAIM__INIT;
    claim.id = strcpy(fixture.id, "c1");
    claim.generation = fixture.generation;
    receive_message(GRANT, grant, &claim);
    assert_trace("");
    claim.kind = CLAIM__KIND__TASK;
    receive_message(GRANT, grant, &claim);
    assert_trace("save-holder start");
    Report report = REPORT__INIT;
    report.claim_id = claim.id;
    report.state = ALLOCATION__STATE__COMPLETE;
    agent_core_report_task(fixture.core, &report);
    agent_core_handle_holder_stopped(fixture.core, claim.id, nullptr);
    assert_trace("save-holder >report save-holder >release");
    assert_int_equal(last_sent(RELEASE, release)->state, ALLOCATION__STATE__COMPLETE);
    receive_message(GRANT, grant, &claim);
    assert_trace("");
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(test_mount_holder_completes_life_cycle),
        TEST(test_expected_mount_needs_no_commit_before_calls),
        TEST(test_mount_that_differs_from_expected_is_saved_again),
        TEST(test_abandoned_expected_mount_is_removed_without_calls),
        TEST(test_canceled_expected_mount_is_removed_after_restart),
        TEST(test_only_forget_ignores_not_found_from_driver),
        TEST(test_late_grant_verifies_mount_again),
        TEST(test_journal_omits_mount_flags),
        TEST(test_unmount_is_refused_until_holder_stops),
        TEST(test_mount_waits_for_running_unstage),
        TEST(test_mount_is_refused_only_if_it_had_no_effect),
        TEST(test_confirmed_steps_are_not_repeated),
        TEST(test_restart_during_stage_requires_full_unmount),
        TEST(test_restart_during_unmount_requires_full_mount),
        TEST(test_busy_device_evicts_bind_copies_before_failing),
        TEST(test_failed_expand_does_not_fail_mount),
        TEST(test_disconnect_drops_queued_operations_and_results),
        TEST(test_stale_epoch_disconnects),
        TEST(test_failed_claim_ends_holder_with_reason),
        TEST(test_mount_request_is_idempotent_per_path),
        TEST(test_failed_stop_is_retried_only_after_revoke),
        TEST(test_restart_keeps_holders_without_driver_calls),
        TEST(test_reboot_requires_new_grant_and_mount),
        TEST(test_fence_stops_granted_holders),
        TEST(test_fenced_mount_holder_ends_after_reboot),
        TEST(test_disconnected_agent_grants_mounted_volume),
        TEST(test_queued_holder_is_not_granted_locally),
        TEST(test_vanished_disk_suspends_mounts_and_ends_commands),
        TEST(test_dead_fuse_mount_is_repaired_for_new_holder),
        TEST(test_holder_does_not_start_on_missing_mount),
        TEST(test_hung_probe_is_reported_and_allows_unmount),
        TEST(test_mount_retry_timeout_returns_uncertain),
        TEST(test_unmount_waits_for_probe),
        TEST(test_hung_step_fails_operation_before_timeout),
        TEST(test_grant_creates_holder_only_for_task),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
