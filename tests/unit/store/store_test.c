/* The SQLite store, group commit, sealing and the backup format. */
#include "base/file.h"
#include "base/string_util.h"
#include "base/system/process.h"
#include "loop.h"
#include "store/backup.h"
#include "store/committer.h"
#include "store/keyring.h"
#include "store/sqlite.h"

#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>

static struct store_fixture {
    char directory[32];
    char *file, *key_file;
    struct event_base *loop;
    struct store *store;
    struct keyring *keyring;
    struct committer *committer;
    char *trace;
    struct error err;
} fixture;

static void open_store()
{
    assert_int_equal(
        sqlite_store_open(fixture.loop, fixture.directory, "s.db", 1, &fixture.store, &fixture.err),
        0);
    fixture.committer = committer_new(fixture.loop, fixture.store, fixture.keyring);
}

static void close_store()
{
    committer_free(TAKE(fixture.committer));
    store_close(TAKE(fixture.store));
}

static int set_up(UNUSED_STATE)
{
    fixture =
        (struct store_fixture){ .directory = "/tmp/berth-store-XXXXXX", .loop = event_base_new() };
    assert_non_null(mkdtemp(fixture.directory));
    fixture.file = xasprintf("%s/s.db", fixture.directory);
    fixture.key_file = xasprintf("%s/key", fixture.directory);
    fixture.keyring = keyring_new(fixture.key_file);
    assert_int_equal(keyring_generate_key(fixture.keyring, &fixture.err), 0);
    open_store();
    return 0;
}

static int tear_down(UNUSED_STATE)
{
    close_store();
    keyring_free(fixture.keyring);
    event_base_free(fixture.loop);
    free(fixture.file);
    free(fixture.key_file);
    free(fixture.trace);
    const char *remove[] = { "rm", "-r", fixture.directory, nullptr };
    return process_run(&(struct process_command){ .argv = remove }, nullptr, &fixture.err);
}

static void trace_callback(void *name, const struct error *err)
{
    string_append(&fixture.trace, " ", "%s%s", (const char *)name, err ? "!" : "");
    if (err)
        fixture.err = *err;
}

static void put_string(const char *key, const char *value)
{
    committer_put(fixture.committer, key, value, strlen(value));
}

static void run_until_idle()
{
    committer_end_transaction(fixture.committer);
    run_until(fixture.loop,
              committer_is_idle(fixture.committer) && !committer_is_rewriting(fixture.committer));
}

static void assert_stored(const char *expected)
{
    close_store();
    open_store();
    cleanup_records struct list records = {};
    assert_int_equal(sqlite_store_read_all(fixture.store, &records, &fixture.err), 0);
    cleanup_free char *found = nullptr;
    records_each (sealed, &records) {
        cleanup_free struct record *plain =
            keyring_open_record(fixture.keyring, sealed, &fixture.err);
        assert_non_null(plain);
        string_append(&found, " ", "%s=%.*s", plain->key, (int)plain->size, (char *)plain->data);
    }
    assert_string_equal(string_or_default(found, ""), expected);
}

static void test_transactions_of_one_iteration_share_a_commit(UNUSED_STATE)
{
    committer_await_commit(fixture.committer, trace_callback, "idle");
    assert_string_equal(fixture.trace, "idle");
    put_string("a", "1");
    put_string("gone", "1");
    committer_await_commit(fixture.committer, trace_callback, "first");
    put_string("a", "2");
    put_string("empty", "");
    committer_erase(fixture.committer, "gone");
    committer_await_result(fixture.committer, trace_callback, "second");
    assert_string_equal(fixture.trace, "idle");
    run_until_idle();
    assert_string_equal(fixture.trace, "idle first second");
    assert_int_equal(committer_get_counters(fixture.committer).commits, 1);
    assert_int_equal(committer_get_counters(fixture.committer).records, 3);
    assert_stored("a=2 empty=");
}

static void trace_record_count(void *, const struct error *)
{
    string_append(&fixture.trace, " ", "%d",
                  (int)committer_get_counters(fixture.committer).records);
}

static void test_batches_are_bounded_and_never_split_a_transaction(UNUSED_STATE)
{
    fixture.store->batch_records = 4;
    const char *transactions[] = { "ab", "cd", "efg", "hijkl", "m" };
    for (size_t i = 0; i < ARRAY_SIZE(transactions); i++) {
        for (const char *key = transactions[i]; *key; key++)
            put_string((char[]){ *key, '\0' }, "");
        committer_await_commit(fixture.committer, trace_record_count, nullptr);
    }
    run_until_idle();
    assert_string_equal(fixture.trace, "4 4 7 12 13");
}

static void test_failed_commit_is_reported_and_retried(UNUSED_STATE)
{
    struct rlimit limit;
    getrlimit(RLIMIT_FSIZE, &limit);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){ 1, limit.rlim_max });
    put_string("a", "1");
    committer_await_commit(fixture.committer, trace_callback, "effect");
    committer_await_result(fixture.committer, trace_callback, "user");
    run_until(fixture.loop, fixture.trace);
    setrlimit(RLIMIT_FSIZE, &limit);
    assert_string_equal(fixture.trace, "user!");
    assert_non_null(strstr(fixture.err.text, fixture.file));
    assert_non_null(committer_get_failure(fixture.committer));

    put_string("b", "2");
    run_until_idle();
    assert_string_equal(fixture.trace, "user! effect");
    assert_null(committer_get_failure(fixture.committer));
    assert_stored("a=1 b=2");
}

static void test_free_fails_pending_waiters(UNUSED_STATE)
{
    put_string("a", "1");
    committer_await_commit(fixture.committer, trace_callback, "effect");
    close_store();
    assert_string_equal(fixture.trace, "effect!");
}

static void test_second_open_fails_with_conflict(UNUSED_STATE)
{
    for (int round = 0; round < 2; round++) { /* of a new file, and of one that was only read */
        struct store *second;
        assert_int_equal(
            sqlite_store_open(fixture.loop, fixture.directory, "s.db", 1, &second, &fixture.err),
            -1);
        assert_int_equal(fixture.err.code, ERROR_CONFLICT);
        assert_stored("");
    }
}

static void test_newer_format_is_rejected_and_unmodified(UNUSED_STATE)
{
    put_string("a", "1");
    run_until_idle();
    close_store();
    cleanup_free char *before = nullptr, *after = nullptr;
    size_t size, size_after;
    assert_int_equal(file_read(fixture.file, 16 << 20, &before, &size, &fixture.err), 0);
    assert_int_equal(
        sqlite_store_open(fixture.loop, fixture.directory, "s.db", 0, &fixture.store, &fixture.err),
        -1);
    assert_non_null(strstr(fixture.err.text, "newer berth"));
    assert_int_equal(file_read(fixture.file, 16 << 20, &after, &size_after, &fixture.err), 0);
    assert_int_equal(size, size_after);
    assert_memory_equal(before, after, size);
}

static void test_files_are_private_and_encrypted(UNUSED_STATE)
{
    put_string("a", "hunter2hunter2");
    run_until_idle();
    cleanup_free char *log = xasprintf("%s-wal", fixture.file);
    const char *paths[] = { fixture.file, log, fixture.key_file };
    for (size_t i = 0; i < ARRAY_SIZE(paths); i++) {
        struct stat status;
        assert_int_equal(stat(paths[i], &status), 0);
        assert_int_equal(status.st_mode & 0777, 0600);
        cleanup_free char *data = nullptr;
        size_t size;
        assert_int_equal(file_read(paths[i], 16 << 20, &data, &size, &fixture.err), 0);
        assert_null(memmem(data, size, "hunter2", 7));
    }
}

static void test_seal_authenticates_data_and_record_key(UNUSED_STATE)
{
    cleanup_free struct record *plain = record_new("volume/1", "secret", 6);
    cleanup_free struct record *sealed = keyring_seal_record(fixture.keyring, plain);
    cleanup_free struct record *again = keyring_seal_record(fixture.keyring, plain);
    assert_memory_not_equal(sealed->data, again->data, sealed->size);
    for (size_t i = 0; i < sealed->size; i++) {
        cleanup_free struct record *truncated = record_new(sealed->key, sealed->data, i);
        assert_null(keyring_open_record(fixture.keyring, truncated, &fixture.err));
        sealed->data[i] ^= 1;
        assert_null(keyring_open_record(fixture.keyring, sealed, &fixture.err));
        sealed->data[i] ^= 1;
    }
    cleanup_free struct record *moved = record_new("volume/2", sealed->data, sealed->size);
    assert_null(keyring_open_record(fixture.keyring, moved, &fixture.err));
}

static void keep_only_the_first_key()
{
    assert_int_equal(truncate(fixture.key_file, 65), 0);
    assert_int_equal(keyring_read_file(fixture.keyring, &fixture.err), 0);
}

static void test_rewrite_uses_new_key_and_keeps_concurrent_writes(UNUSED_STATE)
{
    put_string("a", "old");
    put_string("b", "old");
    put_string("c", "old");
    run_until_idle();
    assert_int_equal(keyring_generate_key(fixture.keyring, &fixture.err), 0);
    committer_rewrite_records(fixture.committer, trace_callback, "rewritten");
    put_string("a", "new"); /* after the rewrite's load began */
    committer_erase(fixture.committer, "b");
    run_until_idle();
    assert_string_equal(fixture.trace, "rewritten");
    keep_only_the_first_key();
    assert_stored("a=new c=old");
}

static void test_invalid_key_file_leaves_keys_unchanged(UNUSED_STATE)
{
    uint32_t id = keyring_get_primary_id(fixture.keyring);
    const char *bad[] = { "", "abc\n", "not hex at all\n" };
    for (size_t i = 0; i < ARRAY_SIZE(bad); i++) {
        assert_int_equal(file_write(fixture.key_file, bad[i], strlen(bad[i]), 0600, &fixture.err),
                         0);
        assert_int_equal(keyring_read_file(fixture.keyring, &fixture.err), -1);
    }
    cleanup_free char *other = xasprintf("%064d\n", 7);
    assert_int_equal(file_write(fixture.key_file, other, strlen(other), 0600, &fixture.err), 0);
    assert_int_equal(keyring_reread_file(fixture.keyring, id, &fixture.err), -1);
    assert_int_equal(keyring_get_primary_id(fixture.keyring), id);
}

static void test_truncated_or_newer_backup_is_rejected(UNUSED_STATE)
{
    cleanup_records struct list records = {}, restored = {};
    list_append(&records, &record_new("a", "1", 1)->link);
    list_append(&records, &record_new("b", "", 0)->link);
    cleanup_free struct record *file = backup_pack(fixture.keyring, 2, &records);
    for (size_t size = 0; size < file->size; size++)
        assert_int_equal(
            backup_unpack(fixture.keyring, 2, "f", file->data, size, &restored, &fixture.err), -1);
    assert_int_equal(
        backup_unpack(fixture.keyring, 1, "f", file->data, file->size, &restored, &fixture.err),
        -1);
    assert_non_null(strstr(fixture.err.text, "newer berth"));
    assert_int_equal(restored.count, 0);
    assert_int_equal(
        backup_unpack(fixture.keyring, 2, "f", file->data, file->size, &restored, &fixture.err), 0);
    assert_int_equal(restored.count, 2);
    assert_memory_equal(list_first(&restored, struct record, link)->data, "1", 1);
}

static constexpr int LOADED_KEYS = 1000;

static void put_numbered(const char *prefix, size_t number, const char *value)
{
    cleanup_free char *key = xasprintf("%s%zu", prefix, number % LOADED_KEYS);
    if (value)
        put_string(key, value);
    else
        committer_erase(fixture.committer, key);
}

/* Writes, erases and recreates rows before and after a load's position, and adds new ones. */
static void write_during_loads(void *context, const struct error *err)
{
    size_t *loads = context;
    if (err || !*loads)
        return;
    size_t round = committer_get_counters(fixture.committer).commits;
    for (size_t i = 0; i < 20; i++) {
        put_numbered("k", round * 131 + i * 53, i % 3 ? "new" : nullptr);
        put_numbered("k", LOADED_KEYS - 1 - i, round % 2 ? "new" : nullptr);
        put_numbered("added", round * 20 + i, "new");
    }
    committer_await_commit(fixture.committer, write_during_loads, loads);
}

static void assert_all_old(void *context, struct list *records, const struct error *err)
{
    assert_null(err);
    assert_int_equal(records->count, LOADED_KEYS);
    bool seen[LOADED_KEYS] = {};
    records_each (sealed, records) {
        cleanup_free struct record *plain =
            keyring_open_record(fixture.keyring, sealed, &fixture.err);
        assert_memory_equal(plain->data, "old", 3);
        bool *key_seen = &seen[strtoul(string_skip_prefix(plain->key, "k"), nullptr, 10)];
        assert_false(*key_seen);
        *key_seen = true;
    }
    assert_true(committer_get_counters(fixture.committer).commits > 1);
    --*(size_t *)context;
}

static void test_load_returns_snapshot_despite_concurrent_commits(UNUSED_STATE)
{
    for (size_t i = 0; i < LOADED_KEYS; i++)
        put_numbered("k", i, "old");
    run_until_idle();
    assert_int_equal(committer_get_counters(fixture.committer).commits, 1);
    /* The store's queue holds the empty commit, both loads and the committer's second commit before
     * the loop sees any of them end. So both loads pause for that commit, at any thread timing. */
    size_t loads = 2;
    fixture.store->methods->commit(fixture.store, &(struct list){}, trace_callback, "empty");
    fixture.store->methods->load(fixture.store, "", assert_all_old, &loads);
    fixture.store->methods->load(fixture.store, "k", assert_all_old, &loads);
    write_during_loads(&loads, nullptr);
    run_until(fixture.loop, !loads);
    run_until_idle();
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main()
{
    const struct CMUnitTest tests[] = {
        TEST(test_transactions_of_one_iteration_share_a_commit),
        TEST(test_batches_are_bounded_and_never_split_a_transaction),
        TEST(test_failed_commit_is_reported_and_retried),
        TEST(test_free_fails_pending_waiters),
        TEST(test_second_open_fails_with_conflict),
        TEST(test_newer_format_is_rejected_and_unmodified),
        TEST(test_files_are_private_and_encrypted),
        TEST(test_seal_authenticates_data_and_record_key),
        TEST(test_rewrite_uses_new_key_and_keeps_concurrent_writes),
        TEST(test_invalid_key_file_leaves_keys_unchanged),
        TEST(test_truncated_or_newer_backup_is_rejected),
        TEST(test_load_returns_snapshot_despite_concurrent_commits),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
