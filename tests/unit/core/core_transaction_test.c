/* No input exceeds the limits of one transaction. The core asserts the number of records, and the
 * fixture the number of bytes. */
#include "core_job_fixture.h"
#include "model/validate.h"

static constexpr size_t RECORD_COUNT = 300;
static constexpr size_t LARGE_ITEM_COUNT = 30; /* of make_large_string: more than etcd accepts */

static VolumeSpec *make_numbered_spec(size_t index)
{
    cleanup_free char *name = xasprintf("v%zu", index);
    return make_volume_spec(name, "");
}

static void test_requests_between_two_runs_are_split(void **state)
{
    struct core_fixture *fixture = *state;
    for (size_t i = 0; i < RECORD_COUNT; i++) {
        cleanup_message VolumeSpec *spec = make_numbered_spec(i);
        apply_and_create(fixture, spec);
    }
    map_each (struct volume, volume, &fixture->core->volumes)
        volume_set_protection(core_begin_input(fixture->core), volume, true);
    run_core(fixture);

    start_server(fixture, true);
    assert_int_equal(map_get_count(&fixture->core->volumes), RECORD_COUNT);
    map_each (struct volume, volume, &fixture->core->volumes)
        assert_true(volume->record->spec->delete_protection);
}

static void test_placement_that_creates_many_large_volumes_is_split(void **state)
{
    struct core_fixture *fixture = *state;
    cleanup_message VolumeSpec *class = make_volume_spec("large", "");
    class->sensitive = MESSAGE_NEW(sensitive);
    for (size_t i = 0; i < 20000; i++)
        repeated_add(class->sensitive, mount_flags, xstrdup(""));
    apply_class(fixture, class);

    cleanup_message JobSpec *job = make_job("db", 1, 1);
    for (size_t i = 0; i < GROUP_MAX_VOLUMES; i++) {
        cleanup_free char *name = xasprintf("v%zu", i);
        add_volume_request(job->groups[0], name, name)->create = make_volume_spec("", "large");
    }
    apply_job(fixture, job);
    assert_int_equal(map_get_count(&fixture->core->volumes), GROUP_MAX_VOLUMES);
}

/* The node has RECORD_COUNT holders on a mount of the disk "disk" that the store does not know. */
static Hello *connect_with_unknown_mount(struct core_fixture *fixture)
{
    load_server(fixture, true, true);
    Hello *hello = make_hello("host");
    MountReport *mount = repeated_add(hello, mounts, MESSAGE_NEW(mount_report));
    field_set(&mount->volume_id, "unknown");
    field_set(&mount->plugin, "cloud");
    field_set(&mount->handle, "disk");
    field_set(&mount->boot_id, "boot");
    for (size_t i = 0; i < RECORD_COUNT; i++) {
        Claim *record = repeated_add(hello, holder_reports, MESSAGE_NEW(holder_report))->claim =
            MESSAGE_NEW(claim);
        field_take(&record->id, xasprintf("holder-%zu", i));
        record->granted = true;
        VolumeUse *use = repeated_add(record, uses, MESSAGE_NEW(volume_use));
        field_set(&use->volume, "data");
        field_set(&use->volume_id, "unknown");
    }
    send_hello(fixture, hello);
    return hello;
}

static void test_revocation_of_claims_on_a_removed_mount_is_split(void **state)
{
    struct core_fixture *fixture = *state;
    cleanup_message Hello *hello = connect_with_unknown_mount(fixture);
    repeated_clear(hello, mounts);
    send_hello(fixture, hello);
    assert_int_equal(fixture->revoke_count, RECORD_COUNT);
}

static void test_release_of_an_adopted_mount_is_split(void **state)
{
    struct core_fixture *fixture = *state;
    message_free(connect_with_unknown_mount(fixture));
    cleanup_message VolumeSpec *spec = make_volume_spec("data", "");
    field_set(&spec->external_id, "disk");
    struct volume *volume = apply_and_create(fixture, spec);
    struct error err;
    struct node *node = map_get(&fixture->core->nodes, "host");
    assert_int_equal(volume_release(core_begin_input(fixture->core), volume, node, false, &err), 0);
    run_core(fixture);
    assert_int_equal(fixture->revoke_count, RECORD_COUNT);
}

static char *make_large_string()
{
    return xasprintf("%060000d", 0);
}

static void test_hello_with_too_many_unknown_mounts_is_rejected(void **state)
{
    struct core_fixture *fixture = *state;
    load_server(fixture, true, true);
    cleanup_message Hello *hello = make_hello("host");
    for (size_t i = 0; i < LARGE_ITEM_COUNT; i++) {
        MountReport *mount = repeated_add(hello, mounts, MESSAGE_NEW(mount_report));
        field_take(&mount->volume_id, xasprintf("unknown-%zu", i));
        field_take(&mount->handle, make_large_string());
    }
    struct error err;
    assert_int_equal(core_connect(fixture->core, hello, &err), -1);
    assert_int_equal(err.code, ERROR_TOO_LARGE);
    run_core(fixture);
    assert_true(((struct node *)map_get(&fixture->core->nodes, "host"))->record->unreported);
}

static void test_attaches_stop_before_the_volume_record_is_too_large(void **state)
{
    struct core_fixture *fixture = *state;
    cleanup_message VolumeSpec *spec = make_volume_spec("data", "");
    Capability *capability = repeated_add(spec, capabilities, MESSAGE_NEW(capability));
    capability->access_mode = ACCESS_MODE__MULTI_NODE_MULTI_WRITER;
    capability->attachment_mode = ATTACHMENT_MODE__FILE_SYSTEM;
    const struct volume *volume = apply_and_create(fixture, spec);
    for (size_t i = 0; i < LARGE_ITEM_COUNT; i++) {
        cleanup_free char *name = xasprintf("node-%zu", i);
        cleanup_message Hello *hello = make_hello(name);
        field_set(&hello->host->plugins[0]->node_id, name);
        Claim *record = repeated_add(hello, holder_reports, MESSAGE_NEW(holder_report))->claim =
            MESSAGE_NEW(claim);
        field_set(&record->id, name);
        field_set(&repeated_add(record, uses, MESSAGE_NEW(volume_use))->volume, "data");
        send_hello(fixture, hello);
        core_disconnect(fixture->core, name); /* so that all operations go to the controller */
    }
    assert_int_equal(volume->attachments.count, LARGE_ITEM_COUNT);

    size_t attach_count = 0;
    for (; get_pending_step(fixture) == STEP__ATTACH; attach_count++) {
        cleanup_message OperationResult *result = MESSAGE_NEW(operation_result);
        cleanup_free char *value = make_large_string();
        result->id = fixture->operation->id;
        result->status = OPERATION_RESULT__STATUS__OK;
        pairs_set(result, publish_context, "key", value);
        message_free(TAKE(fixture->operation));
        core_handle_result(fixture->core, result);
    }
    assert_in_range(attach_count, 16, LARGE_ITEM_COUNT - 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(test_requests_between_two_runs_are_split),
        TEST(test_placement_that_creates_many_large_volumes_is_split),
        TEST(test_revocation_of_claims_on_a_removed_mount_is_split),
        TEST(test_release_of_an_adopted_mount_is_split),
        TEST(test_hello_with_too_many_unknown_mounts_is_rejected),
        TEST(test_attaches_stop_before_the_volume_record_is_too_large),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
