#include "spec_support.h"

static void assert_manifest(const char *file, const char *json)
{
    cleanup_spec struct spec spec = parse_file(file);
    assert_message(spec.manifest, json);
    assert_int_equal(spec.warnings.count, 0);
}

static void test_all_nomad_fields_are_decoded(void **)
{
    static const char expected[] =
        "{'volumes': [{'name': 'db[1]', 'namespace': 'poc', 'plugin': 'ebs', 'snapshot_id': 's-1',"
        " 'capacity_min': 10737418240, 'capacity_max': 20000000000, 'fs_type': 'ext4',"
        " 'capabilities': [{'access_mode': 'single-node-writer', 'attachment_mode': 'file-system'},"
        "  {'access_mode': 'multi-node-reader-only', 'attachment_mode': 'block-device'}],"
        " 'sensitive': {'secrets': {'key': 'hunter2'}, 'mount_flags': ['noatime']},"
        " 'required': [{'segments': {'a.io/zone': 'a'}}, {'segments': {'a.io/zone': 'b'}}],"
        " 'preferred': [{'segments': {'a.io/zone': 'b'}}],"
        " 'parameters': {'iops': '3000'}, 'context': {'share': '/x'}}]}";
    assert_manifest(
        "id = 'db[1]'\n name = 'db[1]'\n namespace = 'poc'\n type = 'csi'\n plugin_id = 'ebs'\n"
        "snapshot_id = 's-1'\n capacity_min = '10GiB'\n capacity_max = '20G'\n"
        "capability { access_mode = 'single-node-writer'\n attachment_mode = 'file-system' }\n"
        "capability { access_mode = 'multi-node-reader-only'\n attachment_mode = 'block-device' }\n"
        "mount_options { fs_type = 'ext4'\n mount_flags = ['noatime'] }\n"
        "topology_request {\n required {\n topology { segments { 'a.io/zone' = 'a' } }\n"
        " topology { segments = { 'a.io/zone' = 'b' } } }\n"
        " preferred { topology { segments { 'a.io/zone' = 'b' } } } }\n"
        "secrets { key = 'hunter2' }\n parameters { iops = 3000 }\n context { share = '/x' }",
        expected);
    assert_manifest(
        "{'id': 'db[1]', 'namespace': 'poc', 'type': 'csi', 'plugin_id': 'ebs', 'snapshot_id': "
        "'s-1',"
        " 'capacity_min': 10737418240, 'capacity_max': '20G', 'capability': ["
        "  {'access_mode': 'single-node-writer', 'attachment_mode': 'file-system'},"
        "  {'access_mode': 'multi-node-reader-only', 'attachment_mode': 'block-device'}],"
        " 'mount_options': [{'fs_type': 'ext4', 'mount_flags': ['noatime']}],"
        " 'topology_request': {'required': [{'topology': {'segments': {'a.io/zone': 'a'}}},"
        "  {'topology': [{'segments': [{'a.io/zone': 'b'}]}]}],"
        "  'preferred': {'topology': {'segments': {'a.io/zone': 'b'}}}},"
        " 'secrets': {'key': 'hunter2'}, 'parameters': {'iops': 3000}, 'context': {'share': '/x'}}",
        expected);
}

static void test_legacy_top_level_capability_is_decoded(void **)
{
    assert_manifest(
        "name = 'v'\n external_id = 'vol-1'\n access_mode = 'single-node-writer'\n attachment_mode "
        "= 'file-system'",
        "{'volumes': [{'name': 'v', 'external_id': 'vol-1', 'capabilities':"
        " [{'access_mode': 'single-node-writer', 'attachment_mode': 'file-system'}]}]}");
}

static void test_berth_extensions_are_decoded(void **)
{
    assert_manifest(
        "class 'fast' { driver = 'a.io'\n secret_files { key = '/etc/key' }\n mutable_parameters { "
        "iops = 1 } }\n"
        "volume 'v' { class = 'fast'\n group = 'g'\n from_snapshot = 's/w'\n"
        " delete_protection = true\n delete_with_engine = true\n ownership { gid = 999\n mode = "
        "'750' }\n"
        " auto_grow { max = '1KiB' }\n snapshots { every = '1d'\n keep = 7 }\n"
        " constraint { attribute = '${meta.rack}'\n regexp = 'a.*' } }",
        "{'classes': [{'name': 'fast', 'driver': 'a.io', 'mutable_parameters': {'iops': '1'},"
        "  'sensitive': {'secret_files': {'key': '/etc/key'}}}],"
        " 'volumes': [{'name': 'v', 'class': 'fast', 'group': 'g', 'from_snapshot': 's/w',"
        "  'delete_protection': true, 'delete_with_engine': true, 'ownership': {'uid': -1, 'gid': "
        "999, 'mode': 488},"
        "  'auto_grow': {'at_percent': 80, 'by_percent': 50, 'max_bytes': 1024},"
        "  'snapshots': {'every_ms': 86400000, 'keep': 7},"
        "  'constraints': [{'attribute': '${meta.rack}', 'operator': 'regexp', 'value': "
        "'a.*'}]}]}");
}

static void test_name_different_from_id_warns(void **)
{
    cleanup_spec struct spec spec = parse_file("id = 'v'\nname = 'other'");
    assert_string_equal(spec.manifest->volumes[0]->name, "v");
    assert_int_equal(spec.warnings.count, 1);
    assert_contains(spec.warnings.items[0], "f:2: name: ignored");
}

static void test_namespace_option_applies_only_when_unset(void **)
{
    cleanup_spec struct spec spec = {};
    assert_int_equal(try_parse_file(&spec,
                                    "class c {}\n volume a {}\n volume b { namespace = 'own' }",
                                    (struct spec_options){ .namespace = "poc" }, &(struct error){}),
                     0);
    assert_message(spec.manifest,
                   "{'classes': [{'name': 'c'}], 'volumes': [{'name': 'a', 'namespace': 'poc'},"
                   " {'name': 'b', 'namespace': 'own'}]}");
}

static void test_errors_name_line_and_field(void **)
{
    static const char *const cases[][2] = {
        { "id = 'v'\ncapacity_mni = '1G'",
          "f:2: capacity_mni: unknown field; did you mean capacity_min?" },
        { "id = 'v'\ncapability {\n zzz = 1 }",
          "f:3: zzz: unknown field; here berth takes access_mode, attachment_mode" },
        { "{'id': 'v',\n'capability': [{}, {'acess_mode': ''}]}",
          "f:2: capability[1].acess_mode: unknown field" },
        { "id = 'v'\ncapacity_min = '1 gallon'", "f:2: capacity_min: '1 gallon' is not a size" },
        { "id = 'v'\naccess_mode = 'rw'", "'rw' is not one of single-node-writer," },
        { "id = 'v'\ncapacity_min = 1\ncapacity_min = 2", "f:3: capacity_min: it is set twice" },
        { "id = 'v'\nsecrets { k = 'hunter2'\n k = 'hunter2' }", "f:3: k: it is set twice" },
        { "id = 'v'\nsecrets = 'hunter2'", "expected a block" },
        { "id = 'v'\nsecrets { k = ['hunter2'] }", "expected a single value" },
        { "id = 'v'\nmount_options { mount_flags = 'hunter2' }", "expected a list" },
        { "id = 'v'\nownership { mode = 999 }", "octal" },
        { "id = 'v'\ndelete_protection = 'maybe'", "true or false" },
        { "id = 'v'\ncapability 'x' { }", "without a further name" },
        { "id = 'v'\ntype = 'host'", "only 'csi'" },
        { "type = 'csi'", "f:1: the volume needs a name" },
        { "\nid = 'v'\ncapacity_min = 2\ncapacity_max = 1", "f:2: volume v: capacity_min" },
        { "class { plugin_id = 'p' }", "it needs a name" },
        { "volume a { id = 'b' }", "no other id" },
        { "volume a {}\nvolume a { namespace = 'default' }", "f:2: volume a is given twice" },
        { "volume a {}\nid = 'b'", "f:2: id: a file with job, volume or class blocks" },
    };
    each_row (row, cases)
        assert_file_rejected((*row)[0], (*row)[1]);
}

int main()
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_all_nomad_fields_are_decoded),
        cmocka_unit_test(test_legacy_top_level_capability_is_decoded),
        cmocka_unit_test(test_berth_extensions_are_decoded),
        cmocka_unit_test(test_name_different_from_id_warns),
        cmocka_unit_test(test_namespace_option_applies_only_when_unset),
        cmocka_unit_test(test_errors_name_line_and_field),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
