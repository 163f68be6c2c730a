#include "spec_support.h"

#include "base/file.h"
#include "spec/config.h"

static int try_parse_config(const char *file, Config **ret, struct error *err)
{
    cleanup_free char *text = replace_single_quotes(file);
    return config_parse("f", text, strlen(text), ret, err) < 0 ? -1 : config_check(*ret, err);
}

static Config *parse_config(const char *file)
{
    Config *config = nullptr;
    struct error err;
    if (try_parse_config(file, &config, &err) < 0)
        fail_msg("%s", err.text);
    return config;
}

static void set_flag(Config *config, const char *flag, const char *value)
{
    assert_int_equal(config_set(config, flag, value, &(struct error){}), 0);
}

static void test_flags_and_file_keys_are_equivalent(void **)
{
    cleanup_message Config *file = parse_config(
        "data_dir = '/d'\n join = ['a:1', 'b:1']\n node_timeout = '5s'\n backup_keep = 3\n"
        "docker_socket = ''\n labels { rack = 'a=b' }\n plugin 'ebs' { socket = '/s' }");
    cleanup_message Config *flags = parse_config("");
    assert_string_equal(flags->data_dir, DEFAULT_DATA_DIR);
    assert_int_equal(flags->node_timeout_ms, 30000);
    static const char *const given[][2] = {
        { "data-dir", "/d" },   { "join", "a:1,b:1" },   { "node-timeout", "5s" },
        { "backup-keep", "3" }, { "docker-socket", "" }, { "label", "rack=a=b" },
        { "plugin", "ebs=/s" },
    };
    each_row (flag, given)
        set_flag(flags, (*flag)[0], (*flag)[1]);
    assert_true(message_equal(file, flags));
    assert_message(flags->plugins[0],
                   "{'id': 'ebs', 'socket': '/s', 'audit_every_ms': 60000, 'timeout_ms': 120000}");
}

static void test_flag_overrides_file(void **)
{
    cleanup_message Config *config =
        parse_config("join = ['a:1', 'b:1']\n labels { a = 1\n b = 1 }\n "
                     "plugin 'p' { socket = '/s'\n verify_mounts = false }");
    set_flag(config, "join", "c:1");
    set_flag(config, "label", "a=2");
    set_flag(config, "plugin", "p=/t");
    assert_int_equal(config->n_join, 1);
    assert_string_equal(config->join[0], "c:1");
    assert_int_equal(config->n_labels, 2);
    assert_string_equal(config->labels[0]->value, "2");
    assert_string_equal(config->plugins[0]->socket, "/t");
    assert_true(config->plugins[0]->trust_mounts);
}

static void test_supervised_plugin_block_is_decoded(void **)
{
    cleanup_message Config *config = parse_config(
        "plugin 'p' { role = 'node'\n image = 'i'\n args = ['-v']\n env { A = 1 }\n "
        "env_files = ['/e']\n"
        " devices = ['/dev/fuse']\n mounts = ['/m']\n audit_every = '0'\n timeout = '1s' }");
    assert_message(config->plugins[0],
                   "{'id': 'p', 'role': 'node', 'image': 'i', 'args': ['-v'], 'env': {'A': '1'}, "
                   "'env_files': ['/e'],"
                   " 'devices': ['/dev/fuse'], 'mounts': ['/m'], 'timeout_ms': 1000}");
}

static void test_invalid_settings_are_reported(void **)
{
    static const char *const cases[][2] = {
        { "\ndata-dir = '/d'", "f:2: data-dir: unknown field; did you mean data_dir?" },
        { "node_timeout = 30", "not a duration" },
        { "node_timeout = '0'", "above 0" },
        { "log_format = 'xml'", "text or json" },
        { "etcd = ['a']\netcd_cert = '/c'", "go together" },
        { "plugin 'p' { }", "plugin p: it needs a socket" },
        { "plugin 'p' { command = ['c']\n image = 'i' }", "both command and image" },
        { "plugin 'p' { socket = '/s' }\nplugin 'p' { socket = '/t' }", "appears twice" },
        { "plugin 'p' { role = 'both' }", "not one of all, controller, node" },
        { "[1]", "expected a block" },
    };
    struct error err;
    each_row (row, cases) {
        cleanup_message Config *config = nullptr;
        assert_int_equal(try_parse_config((*row)[0], &config, &err), -1);
        assert_contains(err.text, (*row)[1]);
    }
    cleanup_message Config *config = parse_config("");
    assert_int_equal(config_set(config, "plugin", "/s", &err), -1);
    assert_string_equal(err.text, "--plugin: expected ID=SOCKET");
}

static void test_docs_list_every_flag(void **)
{
    cleanup_free char *manual = nullptr;
    assert_int_equal(
        file_read("../docs/configuration.md", 1 << 20, &manual, nullptr, &(struct error){}), 0);
    for (size_t i = 0; config_get_setting(i); i++) {
        cleanup_free char *flag =
            xasprintf("`--%s %s`", config_get_setting(i)->flag, config_get_setting(i)->argument);
        if (!strstr(manual, flag))
            fail_msg("docs/configuration.md lacks %s", flag);
    }
}

int main()
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_flags_and_file_keys_are_equivalent),
        cmocka_unit_test(test_flag_overrides_file),
        cmocka_unit_test(test_supervised_plugin_block_is_decoded),
        cmocka_unit_test(test_invalid_settings_are_reported),
        cmocka_unit_test(test_docs_list_every_flag),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
