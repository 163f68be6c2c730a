#include "spec_support.h"

#include "model/constraint.h"
#include "model/pairs.h"
#include "model/task_variables.h"

static const char host_json[] =
    "{'name': 'web-12', 'datacenter': 'dc1', 'labels': {'disks': '9', 'kinds': 'ssd, nvme',"
    " 'tool': '1.4.2'}, 'attributes': {'kernel.version': '6.1.0-18-amd64'}}";

static Constraint make_constraint(const char *const parts[3])
{
    Constraint constraint = CONSTRAINT__INIT;
    constraint.attribute = (char *)parts[0];
    constraint.operator_ = (char *)parts[1];
    constraint.value = (char *)parts[2];
    return constraint;
}

static void test_operators_match_nomad_semantics(void **)
{
    static const struct {
        const char *parts[3];
        bool is_satisfied;
    } cases[] = {
        { { "${node.datacenter}", "", "dc1" }, true },
        { { "${node.datacenter}", "!=", "dc1" }, false },
        { { "dc1", "=", "${node.datacenter}" }, true },
        { { "${meta.none}", "=", "" }, false },
        { { "${meta.none}", "!=", "x" }, true },
        { { "${meta.none}", "<", "x" }, false },
        { { "${meta.none}", "is_not_set", "" }, true },
        { { "${meta.none}", "is_set", "" }, false },
        { { "${meta.disks}", "is_set", "" }, true },
        { { "${meta.disks}", "<", "10" }, true },
        { { "${meta.disks}", ">=", "9.0" }, true },
        { { "${node.unique.name}", ">", "web-2" }, false },
        { { "${node.unique.name}", "regexp", "^(?:db|web)-\\d{2}$" }, true },
        { { "${node.unique.name}", "regexp", "(?i)^WEB[\\-\\d]+$" }, true },
        { { "${node.unique.name}", "regexp", "^[[:alpha:]]+\\W\\d$" }, false },
        /* It matches only after more than MATCH_MAX_STEPS backtracking steps. */
        { { "${attr.kernel.version}", "regexp", "^(?:.*|.*|.*){14}\\d!|amd" }, false },
        { { "${meta.kinds}", "set_contains", "nvme,ssd" }, true },
        { { "${meta.kinds}", "set_contains", "nvme,hdd" }, false },
        { { "${meta.kinds}", "set_contains_any", "hdd , nvme" }, true },
        { { "${meta.tool}", "version", ">= 1.2, < 1.10" }, true },
        { { "${meta.tool}", "version", "~> 1.3" }, true },
        { { "${meta.tool}", "version", "~> 1.3.0" }, false },
        { { "${meta.kinds}", "version", "> 0" }, false },
        { { "${attr.kernel.version}", "version", ">= 5" }, false },
        { { "${attr.kernel.version}", "semver", ">= 5" }, true },
        { { "${attr.kernel.version}", "semver", ">= 6.1.0" }, false },
        { { "", "distinct_hosts", "true" }, true },
    };
    cleanup_message Host *host = parse_test_json(&host__descriptor, host_json);
    each_row (row, cases) {
        Constraint constraint = make_constraint(row->parts);
        struct error err = {};
        if (constraint_check(&constraint, &err) < 0 ||
            constraint_is_satisfied(&constraint, host) != row->is_satisfied)
            fail_msg("%s %s %s %s", row->parts[0], row->parts[1], row->parts[2], err.text);
    }
}

static void test_invalid_constraints_are_rejected(void **)
{
    static const char *const cases[][4] = {
        { "${meta.a}", "like", "x", "not a constraint operator" },
        { "${node.colour}", "=", "x", "cannot use '${node.colour}'" },
        { "a-${meta.a}", "=", "x", "by itself" },
        { "node.datacenter", "=", "dc1", "needs an attribute" },
        { "${meta.a}", "is_set", "false", "takes no value" },
        { "${meta.a}", "version", "> one", "not a version range" },
        { "${meta.a}", "regexp", "(", "not a regular expression" },
        { "", "distinct_hosts", "false", "only the value true" },
    };
    each_row (row, cases) {
        Constraint constraint = make_constraint(*row);
        struct error err;
        assert_int_equal(constraint_check(&constraint, &err), -1);
        assert_contains(err.text, (*row)[3]);
    }
}

static int expand_task_json(const char *task_json, TaskSpec **ret, struct error *err)
{
    cleanup_message Host *host = parse_test_json(&host__descriptor, host_json);
    cleanup_message TaskSpec *task = parse_test_json(&task_spec__descriptor, task_json);
    cleanup_message AllocationSpec *work =
        parse_test_json(&allocation_spec__descriptor,
                        "{'allocation_id': '0123456789', 'job': 'db', 'index': 2, 'group':"
                        " {'name': 'g', 'ports': [{'label': 'my-sql', 'to': 3306}]}}");
    struct task_variable_inputs inputs = { .host = host,
                                           .namespace = "poc",
                                           .work = work,
                                           .task = task,
                                           .alloc_dir = "/alloc",
                                           .address = "10.0.0.1",
                                           .host_ports = (uint32_t[]){ 20001 } };
    return task_variables_expand(&inputs, ret, err);
}

static void test_variables_are_expanded(void **)
{
    cleanup_message TaskSpec *task = nullptr;
    struct error err;
    assert_int_equal(
        expand_task_json(
            "{'meta': {'tier': 'on ${node.unique.name}'}, 'env': {'A': '${NOMAD_META_TIER}'},"
            " 'mounts': [{'destination': '${NOMAD_ALLOC_DIR}/v'}],"
            " 'args': ['${A}', '${NOMAD_ALLOC_NAME}', '${NOMAD_ADDR_my-sql}', '$HOME $$ "
            "$${HOME:-x}',"
            " '$${NOMAD_ALLOC_INDEX}']}",
            &task, &err),
        0);
    static const char *const args[] = { "on web-12", "db.g[2]", "10.0.0.1:20001",
                                        "$HOME $$ ${HOME:-x}", "2" };
    for (size_t i = 0; i < ARRAY_SIZE(args); i++)
        assert_string_equal(task->args[i], args[i]);
    assert_string_equal(task->mounts[0]->destination, "/alloc/v");
    assert_string_equal(pairs_get(REPEATED(task, env), "NOMAD_PORT_my_sql"), "3306");
    assert_string_equal(pairs_get(REPEATED(task, env), "NOMAD_NAMESPACE"), "poc");
    assert_string_equal(pairs_get(REPEATED(task, env), "A"), "on web-12");
}

static void test_undefined_variable_is_an_error(void **)
{
    TaskSpec *task = nullptr;
    struct error err;
    assert_int_equal(expand_task_json("{'image': 'a:${meta.none}'}", &task, &err), -1);
    assert_contains(err.text, "${meta.none} has no value on host web-12");
    assert_null(task);
}

int main()
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_operators_match_nomad_semantics),
        cmocka_unit_test(test_invalid_constraints_are_rejected),
        cmocka_unit_test(test_variables_are_expanded),
        cmocka_unit_test(test_undefined_variable_is_an_error),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
