/* Volumes of the NFS driver never share a directory. */
#include "core_fixture.h"

static const char NFS_DRIVER[] = "nfs.csi.k8s.io";

static VolumeSpec *make_nfs_spec(const char *name, const char *directory)
{
    VolumeSpec *spec = make_volume_spec(name, "");
    pairs_set(spec, parameters, "server", "nas");
    pairs_set(spec, parameters, "share", "/export");
    pairs_set(spec, parameters, "subDir", directory);
    return spec;
}

static const char *get_requested_directory(struct core_fixture *fixture)
{
    assert_int_equal(get_pending_step(fixture), STEP__CREATE);
    return pairs_get(REPEATED(fixture->operation, parameters), "subDir");
}

/* Replies with the handle that the driver builds for a directory without variables. */
static void complete_create(struct core_fixture *fixture)
{
    const char *directory = get_requested_directory(fixture);
    const char *name = fixture->operation->name;
    field_take(&fixture->operation->name,
               xasprintf("nas#export#%s#%s#", directory ? directory : name, directory ? name : ""));
    complete_step(fixture, STEP__CREATE, OPERATION_RESULT__STATUS__OK);
}

static struct volume *create_nfs_volume(struct core_fixture *fixture, const char *name,
                                        const char *directory)
{
    cleanup_message VolumeSpec *spec = make_nfs_spec(name, directory);
    struct volume *volume = apply_volume(fixture, spec);
    complete_create(fixture);
    return volume;
}

static void assert_overlap_is_refused(struct core_fixture *fixture, const VolumeSpec *spec)
{
    struct apply_result result;
    struct error err;
    assert_int_equal(volume_apply(fixture->core, spec, &(struct apply_options){}, &result, &err),
                     -1);
    assert_non_null(strstr(err.text, "overlaps that of the volume db"));
}

static void test_copy_does_not_inherit_a_directory(void **state)
{
    struct core_fixture *fixture = *state;
    set_controller_driver(fixture, NFS_DRIVER);
    cleanup_message VolumeSpec *class = make_nfs_spec("fixed", "db");
    apply_class(fixture, class);
    create_nfs_volume(fixture, "db", "db");
    request_snapshot(fixture, "db");
    complete_step(fixture, STEP__SNAPSHOT, OPERATION_RESULT__STATUS__OK);

    cleanup_message VolumeSpec *clone = make_volume_spec("clone", ""),
                               *restored = make_volume_spec("restored", "");
    cleanup_message VolumeSpec *by_id = make_volume_spec("by-id", "fixed");
    field_set(&clone->clone, "db");
    field_set(&restored->from_snapshot, "monday");
    field_set(&by_id->snapshot_id, "snapshot-1");
    const VolumeSpec *copies[] = { clone, restored, by_id };
    for (size_t i = 0; i < ARRAY_SIZE(copies); i++) {
        const struct volume *volume = apply_volume(fixture, copies[i]);
        assert_null(get_requested_directory(fixture));
        assert_string_equal(pairs_get(REPEATED(fixture->operation, parameters), "server"), "nas");
        complete_create(fixture);
        assert_int_equal(volume->record->state, VOLUME__STATE__READY);
    }

    field_set(&clone->name, "explicit");
    pairs_set(clone, parameters, "subDir", "db");
    assert_overlap_is_refused(fixture, clone);
    pairs_set(clone, parameters, "subDir", "db2");
    apply_volume(fixture, clone);
    assert_string_equal(get_requested_directory(fixture), "db2");
}

static void test_overlapping_create_is_refused_before_any_call(void **state)
{
    struct core_fixture *fixture = *state;
    set_controller_driver(fixture, NFS_DRIVER);
    cleanup_message VolumeSpec *first = make_nfs_spec("db", "default/second");
    apply_volume(fixture, first);
    const char *directories[] = { "default/second", "/default//second/", "default",
                                  "default/second/inner",
                                  "${pvc.metadata.namespace}/${pvc.metadata.name}" };
    for (int is_created = 0; is_created <= 1; is_created++) {
        for (size_t i = 0; i < ARRAY_SIZE(directories); i++) {
            cleanup_message VolumeSpec *spec = make_nfs_spec("second", directories[i]);
            assert_overlap_is_refused(fixture, spec);
        }
        if (!is_created)
            complete_create(fixture);
    }
    create_nfs_volume(fixture, "second", "default/second2");
}

/* Stores two volumes in one directory, with the second in second_state, and loads them. */
static void load_duplicates(struct core_fixture *fixture, Volume__State second_state)
{
    set_controller_driver(fixture, NFS_DRIVER);
    create_nfs_volume(fixture, "db", "db");
    struct volume *second = create_nfs_volume(fixture, "second", "other");
    pairs_set(second->record->spec, parameters, "subDir", "db");
    field_set(&second->record->handle,
              second_state == VOLUME__STATE__CREATING ? "" : "nas#export#db#berth-2#");
    second->record->state = second_state;
    volume_set_protection(fixture->core, second, false);
    fixture->driver = NFS_DRIVER;
    list_remove(&second->object.run_queue_link);
    run_core(fixture);
    load_server(fixture, true, false);
}

static void test_neither_of_two_stored_volumes_deletes_their_directory(void **state)
{
    struct core_fixture *fixture = *state;
    load_duplicates(fixture, VOLUME__STATE__READY);
    struct volume *first = volume_find(fixture->core, "default", "db");
    struct volume *second = volume_find(fixture->core, "default", "second");
    struct error err;
    assert_int_equal(volume_delete(fixture->core, first, nullptr, &err), -1);
    assert_int_equal(volume_delete(fixture->core, second, nullptr, &err), -1);
    assert_non_null(strstr(err.text, "berth volume deregister second"));

    assert_int_equal(volume_deregister(fixture->core, second, &err), 0);
    assert_ptr_equal(volume_find_by_handle(fixture->core, NFS_DRIVER, "nas/export/db"), first);
    assert_int_equal(volume_delete(fixture->core, first, nullptr, &err), 0);
    assert_int_equal(get_pending_step(fixture), STEP__DELETE);
}

static void test_stored_delete_of_a_shared_directory_is_cancelled(void **state)
{
    struct core_fixture *fixture = *state;
    load_duplicates(fixture, VOLUME__STATE__DELETING);
    assert_int_equal(get_pending_step(fixture), STEP__NO_STEP);
    assert_int_equal(volume_find(fixture->core, "default", "second")->record->state,
                     VOLUME__STATE__READY);
}

static void test_stored_create_in_a_shared_directory_fails(void **state)
{
    struct core_fixture *fixture = *state;
    load_duplicates(fixture, VOLUME__STATE__CREATING);
    assert_int_equal(get_pending_step(fixture), STEP__NO_STEP);
    assert_int_equal(volume_find(fixture->core, "default", "second")->record->state,
                     VOLUME__STATE__FAILED);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(test_copy_does_not_inherit_a_directory),
        TEST(test_overlapping_create_is_refused_before_any_call),
        TEST(test_neither_of_two_stored_volumes_deletes_their_directory),
        TEST(test_stored_delete_of_a_shared_directory_is_cancelled),
        TEST(test_stored_create_in_a_shared_directory_fails),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
