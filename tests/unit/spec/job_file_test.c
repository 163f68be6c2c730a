#include "spec_support.h"

#include "base/file.h"
#include "spec/job.h"
#include "spec/volume.h"

#define TASK "task 't' { driver = 'raw_exec'\n config { command = 'c' } }\n"

static void test_defaults_are_applied(void **)
{
    cleanup_spec struct spec spec = parse_file("job 'j' { " TASK " }");
    assert_message(
        spec.manifest->jobs[0],
        "{'name': 'j', 'groups': [{'name': 't', 'count': 1, 'ephemeral_disk': {},"
        " 'update': {'max_parallel': 1, 'min_healthy_ms': 2000}, 'migrate': {'max_parallel': 1},"
        " 'tasks': [{'name': 't', 'command': 'c', 'kill_timeout_ms': 5000, 'cpu_mhz': 100, "
        "'memory_mib': 300,"
        "  'log_files': 10, 'log_file_mib': 10,"
        "  'restart': {'attempts': 2, 'interval_ms': 1800000, 'delay_ms': 15000, 'fail': "
        "true}}]}]}");
    cleanup_spec struct spec batch = parse_file("job 'j' { " TASK " type = 'batch' }");
    assert_true(batch.manifest->jobs[0]->batch);
    assert_message(batch.manifest->jobs[0]->groups[0]->tasks[0]->restart,
                   "{'attempts': 3, 'interval_ms': 86400000, 'delay_ms': 15000, 'fail': true}");
}

/* The outer settings come last here, since their order in a file does not matter. */
static const char full_job[] =
    "job 'db' {\n"
    " group 'g' {\n"
    "  task 'sql' {\n"
    "   driver = 'docker'\n user = '999'\n kill_timeout = '1m'\n kill_signal = 'SIGINT'\n"
    "   config { image = 'pg:16'\n command = 'run'\n args = ['-p', 5432, '%%{x}']\n entrypoint = "
    "['e']\n ports = ['sql']\n privileged = false }\n"
    "   env = { PGDATA = '/data/${NOMAD_ALLOC_INDEX}' }\n meta { a = 'task' }\n"
    "   volume_mount { volume = 'data'\n destination = '/data'\n sub_path = 'pg'\n "
    "propagation_mode = 'private' }\n"
    "   resources { cpu = 500\n memory = 256 }\n logs { max_files = 3 }\n restart { attempts = 9 "
    "}\n"
    "   constraint { attribute = '${attr.cpu.arch}'\n value = 'amd64' }\n"
    "  }\n"
    "  count = 2\n restart { mode = 'delay'\n delay = '1s' }\n update { max_parallel = 2 }\n"
    "  migrate { }\n ephemeral_disk { migrate = true }\n constraint { distinct_hosts = false }\n"
    "  network { mode = 'bridge'\n port 'sql' { static = 15432\n to = 5432 } }\n"
    "  volume 'data' { type = 'csi'\n source = 'pg'\n per_alloc = true\n access_mode = "
    "'single-node-writer'\n"
    "   attachment_mode = 'file-system'\n create { capacity_min = '1KiB' } }\n"
    " }\n"
    " namespace = 'poc'\n datacenters = ['dc*']\n update { min_healthy_time = '1s' }\n"
    " meta { a = 'job'\n b = 'job' }\n constraint { distinct_hosts = true }\n"
    "}\n";

static void test_tasks_inherit_settings(void **)
{
    cleanup_spec struct spec spec = parse_file(full_job);
    assert_int_equal(spec.warnings.count, 0);
    assert_message(
        spec.manifest->jobs[0],
        "{'name': 'db', 'namespace': 'poc', 'datacenters': ['dc*'], 'groups': [{'name': 'g', "
        "'count': 2,"
        " 'constraints': [{'operator': 'distinct_hosts', 'value': 'true'},"
        "  {'attribute': '${attr.cpu.arch}', 'operator': '=', 'value': 'amd64'}],"
        " 'update': {'max_parallel': 2, 'min_healthy_ms': 1000}, 'migrate': {'max_parallel': 1, "
        "'min_healthy_ms': 10000},"
        " 'ephemeral_disk': {'sticky': true, 'migrate': true}, 'network_mode': 'bridge',"
        " 'ports': [{'label': 'sql', 'static': 15432, 'to': 5432}],"
        " 'volumes': [{'label': 'data', 'source': 'pg', 'per_alloc': true, 'create': "
        "{'capacity_min': 1024},"
        "  'capability': {'access_mode': 'single-node-writer', 'attachment_mode': 'file-system'}}],"
        " 'tasks': [{'name': 'sql', 'driver': 'docker', 'image': 'pg:16', 'command': 'run',"
        "  'args': ['-p', '5432', '%{x}'], 'entrypoint': ['e'], 'ports': ['sql'], 'user': '999',"
        "  'env': {'PGDATA': '/data/${NOMAD_ALLOC_INDEX}'}, 'meta': {'a': 'task', 'b': 'job'},"
        "  'mounts': [{'volume': 'data', 'destination': '/data', 'sub_path': 'pg'}],"
        "  'restart': {'attempts': 9, 'interval_ms': 1800000, 'delay_ms': 1000},"
        "  'kill_timeout_ms': 60000, 'kill_signal': 'SIGINT', 'cpu_mhz': 500, 'memory_mib': 256,"
        "  'log_files': 3, 'log_file_mib': 10}]}]}");
}

static void test_group_settings_do_not_affect_siblings(void **)
{
    cleanup_spec struct spec spec = parse_file(
        "job 'j' { group 'a' { count = 0\n meta { k = 1 }\n restart { attempts = 0 }\n" TASK
        "}\n group 'b' { " TASK " } }");
    GroupSpec **groups = spec.manifest->jobs[0]->groups;
    assert_int_equal(groups[0]->count, 0);
    assert_int_equal(groups[0]->tasks[0]->restart->attempts, 0);
    assert_int_equal(groups[1]->count, 1);
    assert_int_equal(groups[1]->tasks[0]->restart->attempts, 2);
    assert_int_equal(groups[1]->tasks[0]->n_meta, 0);
}

static void test_ignored_fields_produce_warnings(void **)
{
    cleanup_spec struct spec spec =
        parse_file("job 'j' { region = 'global'\n group 'g' {\n service { }\n" TASK "} }");
    assert_int_equal(spec.warnings.count, 1);
    assert_contains(spec.warnings.items[0], "f:3: service: ignored");
}

static void test_errors_name_line_and_field(void **)
{
    static const char *const cases[][2] = {
        { "job { }", "job 'NAME'" },
        { "job 'j' { }", "f:1: job j: it needs a group" },
        { "job 'j' { group 'g' {\n cuont = 1 } }",
          "f:2: cuont: unknown field; did you mean count?" },
        { "job 'j' { group 'g' { count = -1 } }", "whole number" },
        { "job 'j' { type = 'system' }", "only 'service' or 'batch'" },
        { "job 'j' {\n task 't' { } }", "f:2: task 't': it needs a driver" },
        { "job 'j' { task 't' { driver = 'exec' } }", "only 'docker', 'podman' or 'raw_exec'" },
        { "job 'j' { task 't' {\n template { } } }", "f:2: template: not supported" },
        { "job 'j' { task 't' { config { privileged = true } } }", "privileged: not supported" },
        { "job 'j' { type = 'system'\n task 't' { csi_plugin { } } }", "from a plugin block" },
        { "job 'j' { update { canary = 1 } }", "canary: not supported" },
        { "job 'j' { task 't' { user = '%{ if a }b%{ endif }' } }", "literals only" },
        { "job 'j' { " TASK TASK " }", "group 't' appears twice" },
        { "job 'j' { group 'g' { " TASK TASK " } }", "task 't' appears twice" },
        { "job 'j' { group 'g' { volume 'v' { create { id = 'x' } } } }", "takes no id" },
        { "job 'j' {\n constraint { attribute = '${meta.a}'\n operator = 'near' } }",
          "f:2: constraint: 'near'" },
        { "variable 'a' { }\njob 'j' { }", "literals only" },
    };
    each_row (row, cases)
        assert_file_rejected((*row)[0], (*row)[1]);
}

static void test_inheritance_expansion_is_limited(void **)
{
    cleanup_free char *meta = repeat_fragment("job 'j' { meta { k = '", "x", 1 << 20, "' }\n");
    assert_repeated_file_rejected(meta, "group 'g#' { " TASK " }", 10000, "}",
                                  "over the limit of 256KiB");
}

static void append_block_table(const char *name, const struct spec_block *block,
                               struct vector *seen, char **table)
{
    vector_each (const struct spec_block, known, seen)
        if (known == block)
            return;
    vector_append(seen, (void *)block);
    string_append(table, "", "| `%s` | acts | ", name);
    for (const struct spec_field *field = block->fields; field->name; field++)
        string_append(table, "", "`%s`%s", field->name, field[1].name ? ", " : " | |\n");
    for (const struct unsupported_field *unsupported = block->unsupported;
         unsupported && unsupported->names; unsupported++) {
        string_append(table, "", "| | %s | ",
                      unsupported->action == UNSUPPORTED_REJECT ? "refused" : "warns");
        for (const char *const *field = unsupported->names; *field; field++)
            string_append(table, "", "`%s`%s", *field, field[1] ? ", " : "");
        string_append(table, "", " | %s |\n", unsupported->reason);
    }
    for (const struct spec_field *field = block->fields; field->name; field++)
        if (field->block)
            append_block_table(field->name, field->block, seen, table);
}

static void test_docs_match_field_tables(void **)
{
    cleanup_vector struct vector seen = {};
    cleanup_free char *table = xstrdup("--- |\n"), *manual = nullptr;
    append_block_table("job", &job_block, &seen, &table);
    append_block_table("group", &group_block, &seen, &table);
    append_block_table("task", &task_block, &seen, &table);
    append_block_table("constraint", &constraint_block, &seen, &table);
    string_append(&table, "", "\n");
    assert_int_equal(
        file_read("../docs/job-files.md", 1 << 20, &manual, nullptr, &(struct error){}), 0);
    if (!strstr(manual, table)) {
        fputs(table, stderr);
        fail_msg("docs/job-files.md lacks the table above");
    }
}

int main()
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_defaults_are_applied),
        cmocka_unit_test(test_tasks_inherit_settings),
        cmocka_unit_test(test_group_settings_do_not_affect_siblings),
        cmocka_unit_test(test_ignored_fields_produce_warnings),
        cmocka_unit_test(test_errors_name_line_and_field),
        cmocka_unit_test(test_inheritance_expansion_is_limited),
        cmocka_unit_test(test_docs_match_field_tables),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
