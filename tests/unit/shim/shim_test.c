#include "base/file.h"
#include "base/memory.h"
#include "base/system/process.h"
#include "shim/logs.h"
#include "shim/shim.h"
#include "unit.h"

#include <event2/event.h>
#include <signal.h>
#include <string.h>

static struct event_base *loop;
static char directory[32];
static char *log_path, *shim_directory;
static struct shim_exit last_exit;

static int set_up(UNUSED_STATE)
{
    strcpy(directory, "/tmp/berth-shim-XXXXXX");
    assert_non_null(mkdtemp(directory));
    log_path = xasprintf("%s/log", directory);
    shim_directory = xasprintf("%s/%0200d", directory, 0);
    loop = event_base_new();
    return 0;
}

static int tear_down(UNUSED_STATE)
{
    event_base_free(loop);
    free(log_path);
    free(shim_directory);
    struct error err;
    struct process_command remove = { .argv = (const char *[]){ "rm", "-r", directory, nullptr } };
    return process_run(&remove, nullptr, &err);
}

static void on_exit_status(void *, const struct shim_exit *result)
{
    last_exit = *result;
}

static struct shim *start_shim(const char *program, const char *script, struct error *err)
{
    struct shim_command command = {
        .argv = (const char *[]){ program, "-c", script, nullptr },
        .environment = (const char *[]){ "HOME=first", "HOME=second", nullptr },
        .inherit_environment = true,
        .stdout_log = log_path,
    };
    return shim_start(loop, shim_directory, &command, on_exit_status, nullptr, err);
}

static const char *read_log_from(int64_t offset)
{
    static char text[256];
    size_t size = 0;
    for (ssize_t count; (count = logs_read(log_path, &offset, text + size, 3)) > 0;)
        size += (size_t)count;
    text[size] = '\0';
    return text;
}

static void test_adopted_shim_keeps_output_and_status(UNUSED_STATE)
{
    struct error err;
    assert_null(shim_adopt(loop, shim_directory, on_exit_status, nullptr));
    shim_detach(start_shim("sh", "echo $HOME; echo two >&2; exit 3", &err));
    for (int daemon = 0; daemon < 2; daemon++) {
        last_exit.status = 0;
        assert_non_null(shim_adopt(loop, shim_directory, on_exit_status, nullptr));
        event_base_dispatch(loop);
        assert_int_equal(last_exit.status, 3);
    }
    assert_string_equal(read_log_from(0), "second\ntwo\n");
    shim_remove_directory(shim_directory);
    assert_int_equal(access(shim_directory, F_OK), -1);
}

static void test_start_failure_reports_reason(UNUSED_STATE)
{
    struct error err;
    assert_non_null(start_shim("/no/such", "", &err));
    event_base_dispatch(loop);
    assert_string_equal(last_exit.text, "could not start: run /no/such: No such file or directory");
}

static void test_second_start_conflicts_and_stop_timeout_kills(UNUSED_STATE)
{
    struct error err;
    struct shim *shim = start_shim("sh", "sleep 600", &err);
    assert_null(start_shim("sh", "true", &err));
    assert_int_equal(err.code, ERROR_CONFLICT);
    shim_stop(shim, SIGWINCH, 20);
    event_base_dispatch(loop);
    assert_int_equal(last_exit.status, 128 + SIGKILL);
}

static void test_log_rotates_and_reads_across_files(UNUSED_STATE)
{
    struct logs_writer writer = { .path = log_path, .file_count = 3, .file_bytes = 4 };
    assert_string_equal(read_log_from(-5), "");
    logs_write(&writer, "abcdef", 6);
    int64_t offset = -1;
    char byte;
    assert_int_equal(logs_read(log_path, &offset, &byte, 1), 1);
    assert_int_equal(byte, 'f');
    logs_write(&writer, "ghijklmnop", 10);
    assert_string_equal(read_log_from(offset), "ghijklmnop");
    assert_string_equal(read_log_from(0), "efghijklmnop");
    assert_string_equal(read_log_from(-6), "klmnop");
    assert_string_equal(read_log_from(INT64_MIN), "efghijklmnop");
    assert_string_equal(read_log_from(INT64_MAX), "efghijklmnop");
}

#define SHIM_TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        SHIM_TEST(test_adopted_shim_keeps_output_and_status),
        SHIM_TEST(test_start_failure_reports_reason),
        SHIM_TEST(test_second_start_conflicts_and_stop_timeout_kills),
        SHIM_TEST(test_log_rotates_and_reads_across_files),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
