/* What the simulator does not model: classes, groups, adopted disks, changed plugins, new nodes. */
#include "core_fixture.h"
#include "model/grpc_code.h"

static void test_class_change_keeps_disk_settings(void **state)
{
    cleanup_message VolumeSpec *class = make_volume_spec("fast", nullptr);
    cleanup_message VolumeSpec *spec = make_volume_spec("db", "fast");
    apply_class(*state, class);
    field_set(&spec->external_id, "disk");
    pairs_set(spec, context, "share", "/db");
    const Volume *record = apply_and_create(*state, spec)->record;

    field_set(&class->fs_type, "ext4");
    pairs_set(class, context, "share", "/other");
    Topology *zone = repeated_add(class, required, MESSAGE_NEW(topology));
    pairs_set(zone, segments, "zone", "b");
    apply_class(*state, class);
    repeated_clear(spec, context);
    apply_volume(*state, spec);
    assert_string_equal(record->spec->fs_type, "");
    assert_int_equal(record->n_topology, 0);
    assert_string_equal(pairs_get(REPEATED(record, context), "share"), "/db");
}

static void test_clone_inherits_from_source_over_class(void **state)
{
    cleanup_message VolumeSpec *class = make_volume_spec("fast", nullptr);
    cleanup_message VolumeSpec *source = make_volume_spec("raw", nullptr);
    cleanup_message VolumeSpec *copy = make_volume_spec("copy", "fast");
    Capability *mounted = repeated_add(class, capabilities, MESSAGE_NEW(capability));
    mounted->access_mode = ACCESS_MODE__SINGLE_NODE_WRITER;
    mounted->attachment_mode = ATTACHMENT_MODE__FILE_SYSTEM;
    field_set(&class->fs_type, "ext4");
    apply_class(*state, class);
    repeated_set(source, capabilities, class, capabilities);
    source->capabilities[0]->attachment_mode = ATTACHMENT_MODE__BLOCK_DEVICE;
    apply_and_create(*state, source);

    field_set(&copy->clone, "raw");
    const VolumeSpec *made = apply_and_create(*state, copy)->record->spec;
    assert_int_equal(made->capabilities[0]->attachment_mode, ATTACHMENT_MODE__BLOCK_DEVICE);
    assert_string_equal(made->fs_type, "");
}

static void test_adopted_fs_type_can_change_until_first_mount(void **state)
{
    cleanup_message VolumeSpec *spec = make_volume_spec("db", nullptr);
    field_set(&spec->external_id, "disk");
    field_set(&spec->fs_type, "xfs");
    apply_and_create(*state, spec);
    request_claim(*state, "db");
    complete_step(*state, STEP__ATTACH, OPERATION_RESULT__STATUS__OK);
    complete_step(*state, STEP__MOUNT, OPERATION_RESULT__STATUS__FAILED);
    field_set(&spec->fs_type, "ext4");
    apply_volume(*state, spec);
    complete_step(*state, STEP__MOUNT, OPERATION_RESULT__STATUS__OK);

    struct core_fixture *fixture = *state;
    struct apply_result result;
    struct error err;
    field_set(&spec->fs_type, "xfs");
    assert_int_equal(volume_apply(fixture->core, spec, &(struct apply_options){}, &result, &err),
                     -1);
}

static void test_replaced_driver_gets_no_volume_call(void **state)
{
    struct core_fixture *fixture = *state;
    struct error err;
    cleanup_message VolumeSpec *first = make_volume_spec("old", nullptr);
    cleanup_message VolumeSpec *second = make_volume_spec("db", nullptr);
    struct volume *old = apply_and_create(fixture, first);
    apply_and_create(fixture, second);
    set_controller_driver(fixture, "other.example");
    assert_int_equal(volume_delete(fixture->core, old, nullptr, &err), 0);
    assert_int_equal(get_pending_step(fixture), STEP__NO_STEP);
    set_controller_driver(fixture, "disks.example");
    complete_step(fixture, STEP__DELETE, OPERATION_RESULT__STATUS__OK);

    set_controller_driver(fixture, "other.example");
    request_claim(fixture, "db");
    assert_int_equal(get_pending_step(fixture), STEP__NO_STEP);
    set_controller_driver(fixture, "disks.example");
    assert_int_equal(get_pending_step(fixture), STEP__ATTACH);
}

static void test_expand_stays_pending_without_controller_socket(void **state)
{
    struct core_fixture *fixture = *state;
    struct error err;
    cleanup_message VolumeSpec *spec = make_volume_spec("db", nullptr);
    struct volume *volume = apply_and_create(fixture, spec);
    assert_int_equal(volume_expand(fixture->core, volume, 2 * GIB, &err), 0);
    run_core(fixture);
    start_server(fixture, false);
    assert_int_equal(volume_find(fixture->core, "default", "db")->record->capacity_bytes, GIB);
    start_server(fixture, true);
    assert_int_equal(get_pending_step(fixture), STEP__EXPAND);
}

static void test_offline_expand_waits_for_external_hold(void **state)
{
    struct core_fixture *fixture = *state;
    struct error err;
    cleanup_message VolumeSpec *spec = make_volume_spec("db", nullptr);
    field_set(&spec->external_id, "disk");
    field_set(&spec->held_elsewhere, "worker");
    struct volume *volume = apply_and_create(fixture, spec);
    assert_int_equal(volume_expand(fixture->core, volume, 2 * GIB, &err), 0);
    assert_int_equal(get_pending_step(fixture), STEP__NO_STEP);
    assert_int_equal(volume_release(fixture->core, volume, nullptr, false, &err), 0);
    assert_int_equal(get_pending_step(fixture), STEP__EXPAND);
}

static void test_later_import_sets_external_hold(void **state)
{
    struct core_fixture *fixture = *state;
    struct error err;
    struct apply_result result;
    const struct apply_options options = {};
    cleanup_message VolumeSpec *spec = make_volume_spec("db", nullptr);
    field_set(&spec->external_id, "disk");
    struct volume *volume = apply_and_create(fixture, spec);
    field_set(&spec->held_elsewhere, "worker");
    assert_int_equal(volume_apply(fixture->core, spec, &options, &result, &err), 0);
    request_claim(fixture, "db");
    assert_int_equal(get_pending_step(fixture), STEP__NO_STEP);

    assert_int_equal(volume_release(fixture->core, volume, nullptr, false, &err), 0);
    assert_int_equal(volume_apply(fixture->core, spec, &options, &result, &err), 0);
    assert_int_equal(result.applied, APPLIED_UNCHANGED);
    assert_int_equal(get_pending_step(fixture), STEP__ATTACH);
}

static void test_offline_expand_waits_for_unexpected_attachment(void **state)
{
    struct core_fixture *fixture = *state;
    struct error err;
    cleanup_message VolumeSpec *spec = make_volume_spec("db", nullptr);
    struct volume *volume = apply_and_create(fixture, spec);
    volume->unexpected_node_id = xstrdup("foreign");
    volume->drift_text = xstrdup("the driver has it attached to foreign");
    assert_int_equal(volume_expand(fixture->core, volume, 2 * GIB, &err), 0);
    assert_int_equal(get_pending_step(fixture), STEP__NO_STEP);
}

static void test_rejoining_node_does_not_add_second_writer(void **state)
{
    struct core_fixture *fixture = *state;
    struct error err;
    cleanup_message VolumeSpec *spec = make_volume_spec("db", nullptr);
    struct volume *volume = apply_and_create(fixture, spec);
    request_claim(fixture, "db");
    run_core(fixture);

    cleanup_message Hello *hello = make_hello("removed");
    MountReport *mount = repeated_add(hello, mounts, MESSAGE_NEW(mount_report));
    field_set(&mount->volume_id, volume->record->id);
    field_set(&mount->boot_id, "boot");
    HolderReport *holder_report = repeated_add(hello, holder_reports, MESSAGE_NEW(holder_report));
    holder_report->claim = message_copy(((struct claim *)volume->claims.items[0])->record);
    field_set(&holder_report->claim->id, "stale");
    assert_int_equal(core_connect(fixture->core, hello, &err), 0);
    run_core(fixture);
    assert_int_equal(volume->claims.count, 1);
    assert_int_equal(fixture->revoke_count, 1);
}

static void apply_job(struct core_fixture *fixture, const char *name, const char *label,
                      const char *source)
{
    cleanup_message JobSpec *job = MESSAGE_NEW(job_spec);
    field_set(&job->name, name);
    GroupSpec *group = repeated_add(job, groups, MESSAGE_NEW(group_spec));
    field_set(&group->name, "app");
    group->count = 1;
    VolumeRequest *request = repeated_add(group, volumes, MESSAGE_NEW(volume_request));
    field_set(&request->label, label);
    field_set(&request->source, source);
    TaskSpec *task = repeated_add(group, tasks, MESSAGE_NEW(task_spec));
    field_set(&task->name, "app");
    field_set(&task->command, "/bin/true");
    struct apply_result result;
    struct error err;
    if (job_apply(fixture->core, job, &(struct apply_options){}, &result, &err) < 0)
        fail_msg("%s", err.text);
    run_core(fixture);
}

static void test_task_keeps_its_group_member(void **state)
{
    struct core_fixture *fixture = *state;
    cleanup_message VolumeSpec *first = make_volume_spec("first", nullptr);
    cleanup_message VolumeSpec *spare = make_volume_spec("spare", nullptr);
    field_set(&first->group, "disks");
    field_set(&spare->group, "disks");
    struct volume *kept = apply_and_create(fixture, first);
    apply_job(fixture, "app", "data", "group:disks");
    complete_step(fixture, STEP__ATTACH, OPERATION_RESULT__STATUS__OK);
    complete_step(fixture, STEP__MOUNT, OPERATION_RESULT__STATUS__OK);
    apply_and_create(fixture, spare);
    apply_job(fixture, "app", "relabelled", "group:disks");
    assert_int_equal(kept->claims.count, 2); /* the old task's, and its successor's */

    struct apply_result result;
    struct error err;
    field_set(&first->group, nullptr);
    assert_int_equal(volume_apply(fixture->core, first, &(struct apply_options){}, &result, &err),
                     -1);
    assert_int_equal(err.code, ERROR_CONFLICT);
}

static void end_task(struct core_fixture *fixture, const struct claim *task,
                     Allocation__State state)
{
    cleanup_message ToServer *message = MESSAGE_NEW(to_server);
    message->body_case = TO_SERVER__BODY_RELEASE;
    message->release = MESSAGE_NEW(report);
    field_set(&message->release->claim_id, task->record->id);
    message->release->state = state;
    core_handle_agent_message(fixture->core, "host", message);
    run_core(fixture);
}

static void test_job_that_names_group_member_does_not_unbind_it(void **state)
{
    struct core_fixture *fixture = *state;
    cleanup_message VolumeSpec *spec = make_volume_spec("member", nullptr);
    field_set(&spec->group, "disks");
    struct volume *member = apply_and_create(fixture, spec);
    apply_job(fixture, "owner", "data", "group:disks");
    end_task(fixture, member->claims.items[0], ALLOCATION__STATE__FAILED);
    apply_job(fixture, "visitor", "data", "member");
    job_stop(fixture->core, job_find(fixture->core, "default", "visitor"));
    run_core(fixture);
    end_task(fixture, member->claims.items[0], ALLOCATION__STATE__STOPPED);
    complete_step(fixture, STEP__ATTACH, OPERATION_RESULT__STATUS__OK);
    complete_step(fixture, STEP__DETACH, OPERATION_RESULT__STATUS__OK);
    assert_null(job_find(fixture->core, "default", "visitor"));

    apply_job(fixture, "foreign", "data", "group:disks");
    assert_int_equal(member->claims.count, 0);
}

static void assert_step_requires_original_driver(struct core_fixture *fixture, Step step)
{
    set_controller_driver(fixture, "other.example");
    assert_int_equal(get_pending_step(fixture), STEP__NO_STEP);
    set_controller_driver(fixture, "disks.example");
    complete_step(fixture, step, OPERATION_RESULT__STATUS__OK);
}

static void test_replaced_driver_gets_no_snapshot_call(void **state)
{
    struct core_fixture *fixture = *state;
    struct error err;
    cleanup_message VolumeSpec *spec = make_volume_spec("db", nullptr);
    cleanup_message VolumeSpec *copy = make_volume_spec("copy", nullptr);
    struct volume *volume = apply_and_create(fixture, spec);
    struct snapshot *snapshot = request_snapshot(fixture, "db");
    assert_step_requires_original_driver(fixture, STEP__SNAPSHOT);
    assert_int_equal(volume_deregister(fixture->core, volume, &err), 0);

    field_set(&copy->from_snapshot, "monday");
    apply_volume(fixture, copy);
    assert_step_requires_original_driver(fixture, STEP__CREATE);
    assert_int_equal(snapshot_delete(fixture->core, snapshot, &err), 0);
    assert_step_requires_original_driver(fixture, STEP__DELETE_SNAPSHOT);
}

static void test_failed_adoption_names_external_id_and_plugin(void **state)
{
    struct core_fixture *fixture = *state;
    cleanup_message VolumeSpec *spec = make_volume_spec("db", nullptr);
    field_set(&spec->external_id, "vol-123");
    const struct volume *volume = apply_volume(fixture, spec);
    assert_int_equal(get_pending_step(fixture), STEP__VALIDATE);

    OperationResult result = OPERATION_RESULT__INIT;
    result.id = fixture->operation->id;
    result.status = OPERATION_RESULT__STATUS__REFUSED;
    result.code = GRPC_NOT_FOUND;
    result.final = true;
    core_handle_result(fixture->core, &result);

    assert_int_equal(volume->record->state, VOLUME__STATE__FAILED);
    assert_non_null(
        strstr(volume->record->error, "cloud has no disk with external_id \"vol-123\""));
    assert_non_null(strstr(volume->record->error, "berth volume discover"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(test_class_change_keeps_disk_settings),
        TEST(test_clone_inherits_from_source_over_class),
        TEST(test_adopted_fs_type_can_change_until_first_mount),
        TEST(test_replaced_driver_gets_no_volume_call),
        TEST(test_expand_stays_pending_without_controller_socket),
        TEST(test_offline_expand_waits_for_external_hold),
        TEST(test_later_import_sets_external_hold),
        TEST(test_offline_expand_waits_for_unexpected_attachment),
        TEST(test_rejoining_node_does_not_add_second_writer),
        TEST(test_task_keeps_its_group_member),
        TEST(test_job_that_names_group_member_does_not_unbind_it),
        TEST(test_replaced_driver_gets_no_snapshot_call),
        TEST(test_failed_adoption_names_external_id_and_plugin),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
