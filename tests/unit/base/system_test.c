/* The worker pool, child processes, file operations and the arena. */
#include "unit.h"

#include "base/arena.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/system/process.h"
#include "base/system/worker.h"

#include <event2/event.h>
#include <glob.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

#define SHELL(script)                                                                              \
    (&(struct process_command){ .argv = (const char *[]){ "sh", "-c", script, nullptr } })

struct jobs {
    sem_t gate;
    int finished;
};

static void block_on_gate(void *context)
{
    sem_wait(&((struct jobs *)context)->gate);
}

static void run_empty_job(void *)
{
}

static void on_job_done(void *context)
{
    ((struct jobs *)context)->finished++;
}

static size_t count_threads()
{
    glob_t found;
    assert_int_equal(glob("/proc/self/task/*", GLOB_NOSORT, nullptr, &found), 0);
    size_t threads = found.gl_pathc;
    globfree(&found);
    return threads;
}

static void test_blocked_jobs_do_not_delay_other_jobs(void **)
{
    constexpr int HUNG = 200;
    struct event_base *loop = event_base_new();
    struct worker_pool *workers = worker_pool_new(loop);
    struct jobs jobs = {};
    sem_init(&jobs.gate, 0, 0);
    for (int i = 0; i < HUNG; i++)
        worker_pool_submit(workers, block_on_gate, on_job_done, &jobs);
    for (int i = 1; i <= 100; i++) {
        worker_pool_submit(workers, run_empty_job, on_job_done, &jobs);
        while (jobs.finished < i)
            event_base_loop(loop, EVLOOP_ONCE);
    }
    /* The main thread, one per blocked job, and one for the other jobs. */
    assert_in_range(count_threads(), HUNG, HUNG + 2);
    for (int i = 0; i < HUNG; i++)
        sem_post(&jobs.gate);
    worker_pool_drain(workers);
    assert_int_equal(jobs.finished, HUNG + 100);
    worker_pool_free(workers);
    event_base_free(loop);
}

static void test_run_reports_output_and_status(void **)
{
    struct error err;
    cleanup_free char *output = nullptr;
    struct process_command *command = SHELL("head -c 3000000 /dev/zero | tr '\\0' x; echo $HOME");
    command->environment = (const char *[]){ "HOME=there", nullptr };
    assert_int_equal(process_run(command, &output, &err), 0);
    assert_int_equal(strlen(output), 1 << 20);
    assert_string_equal(output + (1 << 20) - 7, "xthere\n");
    assert_int_equal(process_run(SHELL("echo no >&2; exit 3"), nullptr, &err), -1);
    assert_string_equal(err.text, "sh exited with status 3: no");
}

static void on_process_done(void *context, const char *, const struct error *err)
{
    *(int *)context = err ? (int)err->code : 0;
}

static void on_process_exit(void *context, int status)
{
    *(int *)context = status;
}

static void test_process_timeout_and_exit_are_reported(void **)
{
    struct event_base *loop = event_base_new();
    struct error err;
    int code = 0, status = 0;
    assert_non_null(process_start(loop, SHELL("sleep 1000"), 1, on_process_done, &code, &err));
    pid_t pid;
    struct process_identity identity;
    assert_int_equal(process_spawn(SHELL("exec sleep 1000"), -1, &pid, &err), 0);
    assert_int_equal(process_get_identity(pid, &identity, &err), 0);
    struct process_identity earlier = { pid, identity.start_ticks - 1 };
    assert_null(process_watch_start(loop, earlier, on_process_exit, &status, &err));
    assert_int_equal(err.code, ERROR_NOT_FOUND);
    process_watch_signal(process_watch_start(loop, identity, on_process_exit, &status, &err),
                         SIGKILL);
    event_base_dispatch(loop);
    assert_int_equal(code, ERROR_TIMEOUT);
    assert_int_equal(status, 128 + SIGKILL);
    event_base_free(loop);
}

static void test_written_file_reads_back_within_limit(void **)
{
    char root[] = "/tmp/berth-file-XXXXXX";
    assert_non_null(mkdtemp(root));
    cleanup_free char *directory = xasprintf("%s/a/b", root);
    cleanup_free char *path = xasprintf("%s/file", directory);
    cleanup_free char *text = nullptr;
    struct error err;
    assert_int_equal(file_make_directories(directory, 0700, &err), 0);
    assert_int_equal(file_write(path, "four", 4, 0600, &err), 0);
    assert_int_equal(file_make_directories(path, 0700, &err), -1);
    assert_int_equal(file_read(path, 3, &text, nullptr, &err), -1);
    assert_int_equal(err.code, ERROR_TOO_LARGE);
    assert_int_equal(file_read(path, 4, &text, nullptr, &err), 0);
    assert_string_equal(text, "four");
    struct process_command removal = { .argv = (const char *[]){ "rm", "-r", root, nullptr } };
    assert_int_equal(process_run(&removal, nullptr, &err), 0);
}

static void test_arena_allocation_is_intact_until_freed(void **)
{
    const size_t sizes[] = { 1, 30000, 30000, 30000, 200000, 0, 13, 32760, 32768, 9 };
    void *allocations[ARRAY_SIZE(sizes)];
    for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
        arena_free(memset(arena_allocate(sizes[i]), 0xff, sizes[i]));
        allocations[i] = memset(arena_allocate(sizes[i]), (int)i, sizes[i]);
    }
    for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
        for (size_t at = 0; at < sizes[i]; at++)
            assert_int_equal(((uint8_t *)allocations[i])[at], i);
        arena_free(allocations[i]);
    }
}

int main()
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_blocked_jobs_do_not_delay_other_jobs),
        cmocka_unit_test(test_run_reports_output_and_status),
        cmocka_unit_test(test_process_timeout_and_exit_are_reported),
        cmocka_unit_test(test_written_file_reads_back_within_limit),
        cmocka_unit_test(test_arena_allocation_is_intact_until_freed),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
