/* Which secrets a call gets once a class has changed. */
#include "core_fixture.h"

static void set_password(VolumeSpec *spec, const char *password)
{
    if (!spec->sensitive)
        spec->sensitive = MESSAGE_NEW(sensitive);
    pairs_set(spec->sensitive, secrets, "password", password);
}

/* password may be nullptr. */
static void apply_class_with_password(struct core_fixture *fixture, const char *namespace,
                                      const char *plugin, const char *password)
{
    cleanup_message VolumeSpec *class = make_volume_spec("fast", nullptr);
    field_set(&class->namespace_, namespace);
    field_set(&class->plugin, plugin);
    if (password)
        set_password(class, password);
    apply_class(fixture, class);
}

static void assert_step_password(struct core_fixture *fixture, Step step, const char *password)
{
    assert_int_equal(get_pending_step(fixture), step);
    const Sensitive *sent = fixture->operation->sensitive;
    assert_string_equal(
        string_or_default(sent ? pairs_get(REPEATED(sent, secrets), "password") : nullptr, ""),
        password);
    complete_step(fixture, step, OPERATION_RESULT__STATUS__OK);
}

static void assert_delete_password(struct core_fixture *fixture, const char *name,
                                   const char *password)
{
    struct error err;
    struct volume *volume = volume_find(fixture->core, "default", name);
    assert_int_equal(volume_delete(fixture->core, volume, nullptr, &err), 0);
    assert_step_password(fixture, STEP__DELETE, password);
}

static struct volume *create_in_class(struct core_fixture *fixture, const char *name)
{
    cleanup_message VolumeSpec *spec = make_volume_spec(name, "fast");
    return apply_and_create(fixture, spec);
}

static void test_secret_rotation_applies_without_saving_volume(void **state)
{
    struct core_fixture *fixture = *state;
    apply_class_with_password(fixture, "", "cloud", "old");
    cleanup_message VolumeSpec *spec = make_volume_spec("db", "fast");
    spec->sensitive = MESSAGE_NEW(sensitive);
    repeated_add(spec->sensitive, mount_flags, xstrdup("noatime"));
    const struct volume *volume = apply_and_create(fixture, spec);
    uint64_t index = volume->object.index;
    apply_class_with_password(fixture, "", "cloud", "new");
    run_core(fixture);
    assert_int_equal(volume->object.index, index);

    start_server(fixture, true);
    apply_volume(fixture, spec);
    request_claim(fixture, "db");
    assert_step_password(fixture, STEP__ATTACH, "new");
    assert_string_equal(fixture->operation->sensitive->mount_flags[0], "noatime");
    assert_step_password(fixture, STEP__MOUNT, "new");
}

static void test_secret_rotation_retries_failed_call(void **state)
{
    struct core_fixture *fixture = *state;
    apply_class_with_password(fixture, "", "cloud", "old");
    create_in_class(fixture, "db");
    request_claim(fixture, "db");
    complete_step(fixture, STEP__ATTACH, OPERATION_RESULT__STATUS__REFUSED);
    apply_class_with_password(fixture, "", "cloud", "new");
    assert_step_password(fixture, STEP__ATTACH, "new");
}

static void test_secret_rotation_applies_to_snapshots_and_clones(void **state)
{
    struct core_fixture *fixture = *state;
    struct error err;
    apply_class_with_password(fixture, "", "cloud", "old");
    create_in_class(fixture, "db");
    apply_class_with_password(fixture, "", "cloud", "new");
    struct snapshot *snapshot = request_snapshot(fixture, "db");
    assert_step_password(fixture, STEP__SNAPSHOT, "new");
    cleanup_message VolumeSpec *clone = make_volume_spec("clone", nullptr);
    field_set(&clone->clone, "db");
    apply_volume(fixture, clone);
    assert_step_password(fixture, STEP__CREATE, "new");
    assert_delete_password(fixture, "db", "new");

    apply_class_with_password(fixture, "", "cloud", "newer");
    cleanup_message VolumeSpec *copy = make_volume_spec("copy", nullptr);
    field_set(&copy->from_snapshot, "monday");
    apply_volume(fixture, copy);
    assert_step_password(fixture, STEP__CREATE, "newer");
    assert_int_equal(snapshot_delete(fixture->core, snapshot, &err), 0);
    assert_step_password(fixture, STEP__DELETE_SNAPSHOT, "newer");
}

static void test_volume_keeps_its_own_secrets(void **state)
{
    struct core_fixture *fixture = *state;
    apply_class_with_password(fixture, "", "cloud", "old");
    cleanup_message VolumeSpec *spec = make_volume_spec("early", "fast");
    set_password(spec, "old");
    apply_and_create(fixture, spec);
    create_in_class(fixture, "late");
    field_set(&spec->name, "late");
    apply_volume(fixture, spec);
    run_core(fixture);
    start_server(fixture, true);
    apply_class_with_password(fixture, "", "cloud", "new");
    assert_delete_password(fixture, "early", "old");
    assert_delete_password(fixture, "late", "old");
}

static void test_secrets_apply_only_to_volumes_that_inherited_them(void **state)
{
    struct core_fixture *fixture = *state;
    apply_class_with_password(fixture, "", "cloud", nullptr);
    create_in_class(fixture, "bare");
    apply_class_with_password(fixture, "", "cloud", "old");
    create_in_class(fixture, "first");
    create_in_class(fixture, "second");
    assert_delete_password(fixture, "bare", "");
    apply_class_with_password(fixture, "default", "cloud", "shadow");
    apply_class_with_password(fixture, "", "cloud", "new");
    assert_delete_password(fixture, "first", "new");
    apply_class_with_password(fixture, "", "other", "foreign");
    assert_delete_password(fixture, "second", "new");
}

static void test_volume_keeps_last_secrets_of_deleted_class(void **state)
{
    struct core_fixture *fixture = *state;
    apply_class_with_password(fixture, "", "cloud", "old");
    create_in_class(fixture, "db");
    apply_class_with_password(fixture, "", "cloud", "new");
    class_delete(fixture->core, class_find(fixture->core, "", "fast"));
    run_core(fixture);
    start_server(fixture, true);
    assert_delete_password(fixture, "db", "new");
}

static void test_old_and_new_secrets_are_redacted(void **state)
{
    struct core_fixture *fixture = *state;
    apply_class_with_password(fixture, "", "cloud", "old-password");
    const struct volume *volume = create_in_class(fixture, "db");
    request_claim(fixture, "db");
    complete_step(fixture, STEP__ATTACH, OPERATION_RESULT__STATUS__OK);
    complete_step(fixture, STEP__MOUNT, OPERATION_RESULT__STATUS__OK);
    apply_class_with_password(fixture, "", "cloud", "new-password");

    cleanup_message ToServer *message = MESSAGE_NEW(to_server);
    message->body_case = TO_SERVER__BODY_HEALTH;
    message->health = MESSAGE_NEW(health);
    field_set(&message->health->volume_id, volume->record->id);
    field_set(&message->health->condition, "tried old-password and new-password");
    core_handle_agent_message(fixture->core, "host", message);
    const struct attachment *attachment = volume->attachments.items[0];
    assert_null(strstr(attachment->health->condition, "password"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(test_secret_rotation_applies_without_saving_volume),
        TEST(test_secret_rotation_retries_failed_call),
        TEST(test_secret_rotation_applies_to_snapshots_and_clones),
        TEST(test_volume_keeps_its_own_secrets),
        TEST(test_secrets_apply_only_to_volumes_that_inherited_them),
        TEST(test_volume_keeps_last_secrets_of_deleted_class),
        TEST(test_old_and_new_secrets_are_redacted),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
