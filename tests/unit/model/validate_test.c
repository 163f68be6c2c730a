/* Validation of messages from the API, which bypass the file parsers. */
#include "spec_support.h"

#include "model/validate.h"

static void assert_rejected(int result, const struct error *err, const char *input,
                            const char *part)
{
    if (result == 0)
        fail_msg("accepted %.300s", input);
    assert_int_equal(err->code, ERROR_INVALID);
    assert_contains(err->text, part);
    assert_null(strstr(err->text, "hunter2"));
}

static void assert_volume_rejected(const char *fields, const char *part)
{
    cleanup_free char *json = xasprintf("{'name': 'v', %s}", fields);
    cleanup_message VolumeSpec *spec = parse_test_json(&volume_spec__descriptor, json);
    struct error err;
    assert_rejected(validate_volume(spec, &err), &err, json, part);
}

static void test_invalid_volumes_are_rejected(void **)
{
    static const char *const cases[][2] = {
        { "'namespace': '../x'", "not a valid namespace name" },
        { "'plugin': 'a b'", "not a valid plugin name" },
        { "'driver': 'rancher.io/local-path'", "not the name of a CSI driver" },
        { "'capacity_min': -1", "negative" },
        { "'capacity_min': 2048, 'capacity_max': 1024",
          "volume v: capacity_min (2KiB) is above capacity_max (1KiB)" },
        { "'external_id': 'x', 'clone': 'y'", "both external_id and clone" },
        { "'clone': 'v'", "clone of itself" },
        { "'from_snapshot': 's/'", "needs a name" },
        { "'imported': true", "needs an external_id" },
        { "'fs_type': '../sh'", "not the name of a file system" },
        { "'parameters': {'': 'x'}", "empty key" },
        { "'sensitive': {'secrets': {'key=hunter2': ''}}", "key of a secret" },
        { "'sensitive': {'secret_files': {'key': 'hunter2'}}", "absolute path" },
        { "'required': [{}]", "at least one segment" },
        { "'required': [{'segments': {'a/b/c': 'x'}}]", "not a topology key" },
        { "'required': [{'segments': {'zone': 'x y'}}]", "not a topology value" },
        { "'required': [{'segments': {'zone': 'a', 'Zone': 'a'}}]", "twice" },
        { "'required': [{'segments': {'zone': 'a'}}], 'preferred': [{'segments': {'zone': 'b'}}]",
          "outside" },
        { "'constraints': [{'operator': 'distinct_hosts'}]", "for jobs" },
        { "'ownership': {'uid': -2}", "uid and gid" },
        { "'ownership': {'mode': 4096}", "mode" },
        { "'auto_grow': {'at_percent': 80, 'by_percent': 10}", "max size" },
        { "'snapshots': {'keep': 1}", "every and keep" },
        { "'snapshots': {'keep': 1, 'every_ms': 9000000000000000000}", "100 years" },
    };
    each_row (row, cases)
        assert_volume_rejected((*row)[0], (*row)[1]);
    cleanup_free char *secret =
        repeat_fragment("'sensitive': {'stage_secrets': {'k': '", "hunter2", 600, "'}}");
    assert_volume_rejected(secret, "limit of 4KiB");
}

static void test_invalid_wire_values_are_rejected(void **)
{
    cleanup_message VolumeSpec *spec =
        parse_test_json(&volume_spec__descriptor,
                        "{'name': 'v', 'capabilities': [{}], 'context': {'a': '1', 'b': '2'}}");
    struct error err;
    assert_int_equal(validate_volume(spec, &err), 0);
    field_set(&spec->context[1]->key, "a");
    assert_rejected(validate_volume(spec, &err), &err, "a key twice", "twice");
    field_set(&spec->context[1]->key, "\xff");
    assert_rejected(validate_volume(spec, &err), &err, "a stray byte", "UTF-8");
    spec->capabilities[0]->access_mode = 99;
    assert_rejected(validate_volume(spec, &err), &err, "mode 99", "not a known access_mode");
}

static void test_class_with_disk_source_is_rejected(void **)
{
    cleanup_message VolumeSpec *spec =
        parse_test_json(&volume_spec__descriptor, "{'name': 'c', 'external_id': 'x'}");
    struct error err;
    assert_rejected(validate_class(spec, &err), &err, "a class", "cannot name a disk");
}

static void assert_group_rejected(const char *group, const char *task, const char *part)
{
    cleanup_free char *json = xasprintf(
        "{'name': 'j', 'groups': [{'name': 'g', %s 'tasks': [{%s 'name': 't', 'command': 'c'}]}]}",
        group, task);
    cleanup_message JobSpec *job = parse_test_json(&job_spec__descriptor, json);
    struct error err;
    assert_rejected(validate_job(job, &err), &err, json, part);
}

#define DATA "'volumes': [{'label': 'data', 'source': 'v'}],"

static void test_invalid_jobs_are_rejected(void **)
{
    static const char *const cases[][3] = {
        { "'count': 10001,", "", "job j: group g: its count is over the limit of 10000" },
        { "'volumes': [{'label': 'a', 'source': 'x'}, {'label': 'a', 'source': 'y'}],", "",
          "volume 'a' appears twice" },
        { "'volumes': [{'label': 'a'}],", "", "needs a source" },
        { "'volumes': [{'label': 'a', 'source': 'group:g', 'per_alloc': true}],", "",
          "neither per_alloc" },
        { "'volumes': [{'label': 'a', 'source': 'v', 'create': {'capacity_min': -1}}],", "",
          "negative" },
        { "'count': 2, 'volumes': [{'label': 'a', 'source': 'v', 'capability': {'access_mode': "
          "'single-node-single-writer'}}],",
          "", "allows one holder" },
        { "'volumes': [{'label': 'a', 'source': 'v', 'capability': {'access_mode': "
          "'multi-node-reader-only'}}],",
          "", "needs read_only" },
        { "'constraints': [{'attribute': '${meta.a}', 'operator': '~'}],", "",
          "not a constraint operator" },
        { "'network_mode': 'cni/x',", "", "host or bridge" },
        { "'ports': [{'label': 'p', 'to': 65536}],", "", "above 65535" },
        { "'ports': [{'label': 'p', 'static': 80}, {'label': 'q', 'static': 80}],", "",
          "appears twice" },
        { DATA, "'mounts': [{'volume': 'date', 'destination': '/d'}],", "no volume block" },
        { DATA, "'mounts': [{'volume': 'data', 'destination': '/'}],", "destination" },
        { DATA, "'mounts': [{'volume': 'data', 'destination': 'a/../../b'}],", "destination" },
        { DATA, "'mounts': [{'volume': 'data', 'destination': '/d', 'sub_path': 'a//..'}],",
          "leaves the volume" },
        { DATA, "'mounts': [{'volume': 'data', 'destination': '/d', 'sub_path': '/etc'}],",
          "leaves the volume" },
        { "", "'driver': 'docker',", "needs an image" },
        { "", "'driver': 'docker', 'image': '--privileged',", "cannot start with -" },
        { "", "'driver': 'docker', 'image': 'i', 'ports': ['p'],", "network block lacks" },
        { "", "'kill_signal': 'SIGNAL',", "not a signal" },
        { "", "'env': {'A=B': ''},", "key of env" },
        { "", "'args': ['${HOME}'],", "${HOME} is not a runtime variable" },
        { "", "'env': {'PASSWORD': 'x${hunter2'},", "env PASSWORD" },
        { "", "'env': {'PASSWORD': 'x${hunter2}'},", "env PASSWORD" },
    };
    each_row (row, cases)
        assert_group_rejected((*row)[0], (*row)[1], (*row)[2]);
}

static void test_job_over_limits_is_rejected(void **)
{
    cleanup_free char *volumes = repeat_fragment("'volumes': [", "{'label': 'v#', 'source': 'v#'},",
                                                 64, "{'label': 'w', 'source': 'w'}],");
    assert_group_rejected(volumes, "", "limit of 64 volumes");
    cleanup_free char *large = repeat_fragment("'args': ['", "x", JOB_MAX_BYTES, "'],");
    assert_group_rejected("", large, "limit of 256KiB");
    cleanup_free char *value = repeat_fragment("'env': {'A': '", "x", 10000, "'}, 'args': ['");
    cleanup_free char *uses = repeat_fragment(value, "${A}", 200, "'],");
    assert_group_rejected("", uses, "limit of 1MiB");
}

int main()
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_invalid_volumes_are_rejected),
        cmocka_unit_test(test_invalid_wire_values_are_rejected),
        cmocka_unit_test(test_class_with_disk_source_is_rejected),
        cmocka_unit_test(test_invalid_jobs_are_rejected),
        cmocka_unit_test(test_job_over_limits_is_rejected),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
