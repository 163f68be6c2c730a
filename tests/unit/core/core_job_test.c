/* Jobs that wait for a node: what they cost, and what they protect. */
#include "core/state/state.h"
#include "core_job_fixture.h"

#define assert_refused(call, expected_text)                                                        \
    do {                                                                                           \
        struct error err;                                                                          \
        assert_int_equal(call, -1);                                                                \
        assert_int_equal(err.code, ERROR_CONFLICT);                                                \
        if (!strstr(err.text, expected_text))                                                      \
            fail_msg("unexpected error: %s", err.text);                                            \
    } while (0)

static JobSpec *make_pending_job(size_t group_count, uint32_t task_count)
{
    JobSpec *job = make_job("db", group_count, task_count);
    repeated_add(job, datacenters, xstrdup("elsewhere"));
    return job;
}

static struct volume *create_volume(struct core_fixture *fixture, const char *name,
                                    const char *group)
{
    cleanup_message VolumeSpec *spec = make_volume_spec(name, "");
    field_set(&spec->group, group);
    return apply_and_create(fixture, spec);
}

/* Returns the number of slices that it took. */
static size_t finish_job_pass(struct core_fixture *fixture)
{
    size_t slice_count = 0;
    for (const struct job *job;
         (job = job_find(fixture->core, "default", "db")) && job->pass.is_active; slice_count++) {
        size_t save_count = fixture->save_count;
        advance_time(fixture, 100);
        assert_in_range(fixture->save_count - save_count, 0, 1000);
    }
    return slice_count;
}

static void test_large_job_is_scheduled_and_stopped_in_slices(void **state)
{
    struct core_fixture *fixture = *state;
    cleanup_message JobSpec *spec = make_pending_job(1500, 4);
    struct job *job = apply_job(fixture, spec);
    assert_in_range(finish_job_pass(fixture), 10, 100);
    assert_int_equal(job->allocations.count, 6000);
    vector_each (const struct allocation, allocation, &job->allocations)
        assert_non_null(strstr(allocation->placement_failure, "datacenter"));

    job_stop(core_begin_input(fixture->core), job);
    run_core(fixture);
    assert_in_range(finish_job_pass(fixture), 10, 100);
    assert_null(job_find(fixture->core, "default", "db"));
    assert_int_equal(map_get_count(&fixture->core->allocations), 0);
}

static void test_change_during_a_pass_reaches_every_allocation(void **state)
{
    struct core_fixture *fixture = *state;
    struct node *node = map_get(&fixture->core->nodes, "host");
    node_drain(core_begin_input(fixture->core), node, false);
    cleanup_message JobSpec *spec = make_job("db", 3, 300);
    struct job *job = apply_job(fixture, spec);
    assert_true(job->pass.is_active);
    repeated_remove(spec, groups, spec->groups[0]);
    apply_job(fixture, spec);
    assert_true(job->pass.is_active);
    struct error err;
    assert_int_equal(node_undrain(core_begin_input(fixture->core), node, &err), 0);

    finish_job_pass(fixture);
    assert_int_equal(job->allocations.count, 600);
    assert_int_equal(node->tasks.count, 600);
}

static void test_unrelated_mount_does_not_retry_a_placement(void **state)
{
    struct core_fixture *fixture = *state;
    cleanup_message JobSpec *spec = make_pending_job(1, 2);
    add_volume_request(spec->groups[0], "data", "data")->per_alloc = true;
    const struct job *job = apply_job(fixture, spec);
    uint64_t placement_round = job->placement_round;

    create_volume(fixture, "other", "");
    request_claim(fixture, "other");
    complete_step(fixture, STEP__ATTACH, OPERATION_RESULT__STATUS__OK);
    complete_step(fixture, STEP__MOUNT, OPERATION_RESULT__STATUS__OK);
    assert_int_equal(job->placement_round, placement_round);

    create_volume(fixture, "data[0]", "");
    cleanup_free char *reason = job_get_wait_reason(fixture->core, job);
    assert_non_null(strstr(reason, "datacenter"));
}

static void test_job_is_placed_when_its_snapshot_is_ready(void **state)
{
    struct core_fixture *fixture = *state;
    create_volume(fixture, "source", "");
    cleanup_message JobSpec *spec = make_job("db", 1, 1);
    VolumeRequest *request = add_volume_request(spec->groups[0], "data", "data");
    request->create = make_volume_spec("", "");
    field_set(&request->create->from_snapshot, "monday");
    apply_job(fixture, spec);
    request_snapshot(fixture, "source");
    complete_step(fixture, STEP__SNAPSHOT, OPERATION_RESULT__STATUS__OK);
    assert_non_null(volume_find(fixture->core, "default", "data"));
}

static void test_job_is_placed_when_a_group_member_is_resumed(void **state)
{
    struct core_fixture *fixture = *state;
    struct volume *volume = create_volume(fixture, "member", "disks");
    volume_set_service(fixture->core, volume, VOLUME_PAUSE);
    cleanup_message JobSpec *spec = make_job("db", 1, 1);
    add_volume_request(spec->groups[0], "data", "group:disks");
    apply_job(fixture, spec);
    assert_int_equal(volume->claims.count, 0);
    volume_set_service(fixture->core, volume, VOLUME_RESUME);
    run_core(fixture);
    assert_int_equal(volume->claims.count, 1);
}

static void test_volumes_of_a_pending_job_cannot_be_removed(void **state)
{
    struct core_fixture *fixture = *state;
    struct volume *used[] = { create_volume(fixture, "plain", ""),
                              create_volume(fixture, "data[1]", ""),
                              create_volume(fixture, "member", "disks"),
                              create_volume(fixture, "source", "") };
    struct volume *unused[] = { create_volume(fixture, "data[2]", ""),
                                create_volume(fixture, "data", ""),
                                create_volume(fixture, "data[01]", ""),
                                create_volume(fixture, "plain[0]", "others") };
    cleanup_message JobSpec *spec = make_pending_job(1, 2);
    add_volume_request(spec->groups[0], "a", "plain");
    add_volume_request(spec->groups[0], "b", "data")->per_alloc = true;
    add_volume_request(spec->groups[0], "c", "group:disks");
    VolumeRequest *request = add_volume_request(spec->groups[0], "d", "copy");
    request->create = make_volume_spec("", "");
    field_set(&request->create->clone, "source");
    struct job *job = apply_job(fixture, spec);

    for (size_t i = 0; i < ARRAY_SIZE(used); i++) {
        assert_refused(volume_delete(fixture->core, used[i], nullptr, &err), "berth job stop db");
        assert_refused(volume_deregister(fixture->core, used[i], &err), "berth job stop db");
        assert_refused(volume_rename(fixture->core, used[i], "new", &err), "berth job stop db");
    }
    struct error err;
    for (size_t i = 0; i < ARRAY_SIZE(unused); i++)
        assert_int_equal(volume_deregister(fixture->core, unused[i], &err), 0);
    job_stop(fixture->core, job);
    for (size_t i = 0; i < ARRAY_SIZE(used); i++)
        assert_int_equal(volume_delete(fixture->core, used[i], nullptr, &err), 0);
}

static void test_snapshot_is_kept_until_every_volume_is_created_from_it(void **state)
{
    struct core_fixture *fixture = *state;
    create_volume(fixture, "source", "");
    struct snapshot *snapshot = request_snapshot(fixture, "source");
    complete_step(fixture, STEP__SNAPSHOT, OPERATION_RESULT__STATUS__OK);
    cleanup_message JobSpec *spec = make_pending_job(1, 2);
    VolumeRequest *request = add_volume_request(spec->groups[0], "data", "data");
    request->per_alloc = true;
    request->create = make_volume_spec("", "");
    field_set(&request->create->from_snapshot, "monday");
    apply_job(fixture, spec);

    create_volume(fixture, "data[0]", "");
    assert_refused(snapshot_delete(fixture->core, snapshot, &err), "berth job stop db");
    create_volume(fixture, "data[1]", "");
    struct error err;
    assert_int_equal(snapshot_delete(fixture->core, snapshot, &err), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(test_large_job_is_scheduled_and_stopped_in_slices),
        TEST(test_change_during_a_pass_reaches_every_allocation),
        TEST(test_unrelated_mount_does_not_retry_a_placement),
        TEST(test_job_is_placed_when_its_snapshot_is_ready),
        TEST(test_job_is_placed_when_a_group_member_is_resumed),
        TEST(test_volumes_of_a_pending_job_cannot_be_removed),
        TEST(test_snapshot_is_kept_until_every_volume_is_created_from_it),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
