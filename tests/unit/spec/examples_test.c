/* Every driver example under examples/ parses and validates unmodified. */
#include "unit.h"

#include "base/file.h"
#include "base/memory.h"
#include "model/message.h"
#include "spec/config.h"
#include "spec/spec.h"

#include <glob.h>
#include <libgen.h>

static void check_config(const char *path, const char *plugin)
{
    struct error err;
    cleanup_message Config *config = nullptr;
    if (config_load(path, &config, &err) < 0 || config_check(config, &err) < 0)
        fail_msg("%s: %s", path, err.text);
    assert_int_equal(config->n_plugins, 1);
    assert_string_equal(config->plugins[0]->id, plugin);
}

static void check_example(char *volume_path)
{
    struct error err;
    cleanup_free char *text = nullptr;
    size_t size;
    cleanup_spec struct spec spec = {};
    struct spec_options options = {};
    if (file_read(volume_path, SPEC_MAX_BYTES, &text, &size, &err) < 0 ||
        spec_read(&spec, volume_path, text, size, &options, &err) < 0 ||
        spec_finish(&spec, &options, &err) < 0)
        fail_msg("%s", err.text);
    assert_int_equal(spec.warnings.count, 0);
    assert_int_equal(spec.manifest->n_volumes, 1);

    cleanup_free char *pattern = xasprintf("%s/[!v]*.hcl", dirname(volume_path));
    [[gnu::cleanup(globfree)]] glob_t configs = {};
    assert_int_equal(glob(pattern, 0, nullptr, &configs), 0);
    for (size_t i = 0; i < configs.gl_pathc; i++)
        check_config(configs.gl_pathv[i], spec.manifest->volumes[0]->plugin);
}

static void test_driver_examples_are_valid(void **)
{
    [[gnu::cleanup(globfree)]] glob_t volumes = {};
    assert_int_equal(glob("../examples/drivers/*/volume.hcl", 0, nullptr, &volumes), 0);
    for (size_t i = 0; i < volumes.gl_pathc; i++)
        check_example(volumes.gl_pathv[i]);
}

int main()
{
    const struct CMUnitTest tests[] = { cmocka_unit_test(test_driver_examples_are_valid) };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
