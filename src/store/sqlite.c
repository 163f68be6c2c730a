#include "store/sqlite.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/map.h"
#include "base/string_util.h"
#include "base/system/worker.h"
#include "base/units.h"
#include "store/sqlite_reserve.h"

#include <event2/event.h>
#include <fcntl.h>
#include <sqlite3.h>
#include <stdatomic.h>
#include <sys/statvfs.h>

/* A load yields to a waiting job after this many rows, and then pauses for further commits. */
static constexpr int YIELD_ROW_COUNT = 256;
static constexpr int LOAD_PAUSE_MS = 5;

enum statement {
    BEGIN,
    COMMIT,
    PUT,
    ERASE,
    SCAN,
    GET,
    PAGE_BYTES,
    PAGE_COUNT,
    FREE_PAGE_COUNT,
    STATEMENT_COUNT
};

static const char *const statement_texts[STATEMENT_COUNT] = {
    [BEGIN] = "BEGIN",
    [COMMIT] = "COMMIT",
    [PUT] = "INSERT INTO records VALUES (?1, ?2) ON CONFLICT (key) DO UPDATE SET data = ?2",
    [ERASE] = "DELETE FROM records WHERE key = ?1",
    [SCAN] = "SELECT key, data, rowid FROM records WHERE rowid > ?1 ORDER BY rowid",
    [GET] = "SELECT key, data FROM records WHERE rowid > ?1 AND key = ?2",
    [PAGE_BYTES] = "PRAGMA page_size",
    [PAGE_COUNT] = "PRAGMA page_count",
    [FREE_PAGE_COUNT] = "PRAGMA freelist_count",
};

struct sqlite_store {
    struct store store;
    char *path;
    sqlite3 *database;
    sqlite3_stmt *statements[STATEMENT_COUNT];
    struct sqlite_reserve reserve;
    int64_t missing_reserve_bytes; /* written by the running job */
    bool is_open;
    struct worker_pool *workers;
    struct list jobs;           /* the first is running */
    atomic_bool has_queued_job; /* a job is queued behind the running one */
    struct list paused_loads;   /* the loads that have yielded; changed only between jobs */
    useconds_t commit_delay_us;
    struct event *election, *resume_timer;
    const struct store_events *events;
    void *context;
    char *address;
};

/* A load if `prefix` is set, and otherwise a commit. */
struct sqlite_job {
    struct link link;
    struct sqlite_store *store;
    char *prefix;
    struct list records;
    store_loaded_fn *loaded;
    store_done_fn *done;
    void *context;
    bool is_cancelled;
    struct error err;

    struct link paused_link;
    bool has_more_rows;
    int64_t last_row;
    struct map overwritten_keys; /* keys that were written since the load began */
};

static struct sqlite_store *get_sqlite_store(struct store *store)
{
    return CONTAINER_OF(store, struct sqlite_store, store);
}

/* SQLite loses errno when it cannot create its WAL, since it then tries to open it read-only. */
static bool is_out_of_inodes(const struct sqlite_store *store)
{
    struct statvfs disk;
    return statvfs(store->path, &disk) == 0 && disk.f_files && !disk.f_favail;
}

static int report_full_disk(const struct sqlite_store *store, struct error *err)
{
    return error_set(err, ERROR_SYSTEM, "the disk that holds %s is full", store->path);
}

static int report_sqlite_error(const struct sqlite_store *store, struct error *err)
{
    int code = sqlite3_errcode(store->database);
    int system_errno = sqlite3_system_errno(store->database);
    if (code == SQLITE_BUSY)
        return error_set(err, ERROR_CONFLICT,
                         "%s is in use by another berth: stop it, or choose another --data-dir",
                         store->path);
    if (code == SQLITE_FULL || (code == SQLITE_CANTOPEN && is_out_of_inodes(store)))
        return report_full_disk(store, err);
    if (code == SQLITE_IOERR && system_errno)
        return error_set(err, ERROR_SYSTEM, "%s: %s", store->path, strerror(system_errno));
    return error_set(err, ERROR_SYSTEM, "%s: %s", store->path, sqlite3_errmsg(store->database));
}

static int execute_sql(struct sqlite_store *store, const char *text, struct error *err)
{
    return sqlite3_exec(store->database, text, nullptr, nullptr, nullptr)
               ? report_sqlite_error(store, err)
               : 0;
}

static int run_statement(struct sqlite_store *store, enum statement statement_id, struct error *err)
{
    int result = sqlite3_step(store->statements[statement_id]) == SQLITE_DONE
                     ? 0
                     : report_sqlite_error(store, err);
    sqlite3_reset(store->statements[statement_id]);
    return result;
}

static int query_integer(struct sqlite_store *store, enum statement statement_id, int64_t *ret,
                         struct error *err)
{
    sqlite3_stmt *statement = store->statements[statement_id];
    int result = sqlite3_step(statement) == SQLITE_ROW ? 0 : report_sqlite_error(store, err);
    *ret = sqlite3_column_int64(statement, 0);
    sqlite3_reset(statement);
    return result;
}

/* Sizes the reserve for the open transaction, if any. `*ret_fits` is whether the database file has
 * space for all its pages. */
static int extend_reserve(struct sqlite_store *store, bool *ret_fits, struct error *err)
{
    int64_t page_count, free_page_count;
    if (query_integer(store, PAGE_COUNT, &page_count, err) < 0 ||
        query_integer(store, FREE_PAGE_COUNT, &free_page_count, err) < 0)
        return -1;
    struct sqlite_reserve *reserve = &store->reserve;
    store->missing_reserve_bytes = sqlite_reserve_extend(reserve, page_count, free_page_count);
    *ret_fits = page_count * reserve->page_bytes <= reserve->database_bytes;
    return 0;
}

/* Updates `reserve_error`. Loop thread only, while no job runs. */
static void publish_reserve_state(struct sqlite_store *store)
{
    struct error *state = &store->store.reserve_error;
    bool was_short = state->code != ERROR_NONE;
    state->code = ERROR_NONE;
    if (store->missing_reserve_bytes)
        error_fill(state, ERROR_SYSTEM,
                   "the disk that holds %s is full, and the store's reserve is short of %s",
                   store->path, size_format(store->missing_reserve_bytes).text);
    if (state->code && !was_short)
        log_warning("%s", state->text);
}

static void append_row(struct sqlite_job *load, sqlite3_stmt *row)
{
    const char *key = (const char *)sqlite3_column_text(row, 0);
    if (!string_skip_prefix(key, load->prefix) || map_get(&load->overwritten_keys, key))
        return;
    const void *data = sqlite3_column_blob(row, 1);
    list_append(&load->records, &record_new(key, data, sqlite3_column_bytes(row, 1))->link);
}

static void read_rows(struct sqlite_job *load)
{
    struct sqlite_store *store = load->store;
    sqlite3_stmt *scan = store->statements[SCAN];
    sqlite3_bind_int64(scan, 1, load->last_row);
    int code;
    for (size_t rows = 1; (code = sqlite3_step(scan)) == SQLITE_ROW; rows++) {
        append_row(load, scan);
        load->last_row = sqlite3_column_int64(scan, 2);
        if (rows >= YIELD_ROW_COUNT && store->has_queued_job)
            break;
    }
    load->has_more_rows = code == SQLITE_ROW;
    if (code != SQLITE_ROW && code != SQLITE_DONE)
        report_sqlite_error(store, &load->err);
    sqlite3_reset(scan);
}

/* A load returns a snapshot from when it began. So before a commit writes a row that `load` has
 * not reached, the old row is added to `load`, which skips `key` from then on. */
static void preserve_row(struct sqlite_job *load, const char *key)
{
    sqlite3_stmt *get = load->store->statements[GET];
    sqlite3_bind_int64(get, 1, load->last_row);
    sqlite3_bind_text(get, 2, key, -1, SQLITE_STATIC);
    int code = sqlite3_step(get);
    if (code == SQLITE_ROW)
        append_row(load, get);
    else if (code != SQLITE_DONE)
        report_sqlite_error(load->store, &load->err);
    sqlite3_reset(get);
    map_put(&load->overwritten_keys, key, load);
}

static int write_records(struct sqlite_store *store, const struct list *records, struct error *err)
{
    if (run_statement(store, BEGIN, err) < 0)
        return -1;
    records_each (record, records) {
        list_each (struct sqlite_job, load, &store->paused_loads, paused_link)
            preserve_row(load, record->key);
        enum statement statement_id = record->is_erased ? ERASE : PUT;
        sqlite3_bind_text(store->statements[statement_id], 1, record->key, -1, SQLITE_STATIC);
        if (statement_id == PUT)
            sqlite3_bind_blob64(store->statements[PUT], 2, record->data, record->size,
                                SQLITE_STATIC);
        if (run_statement(store, statement_id, err) < 0)
            return -1;
    }
    /* A page that no checkpoint can write would prevent the reuse of the WAL. */
    bool fits;
    if (extend_reserve(store, &fits, err) < 0)
        return -1;
    if (!fits)
        return report_full_disk(store, err);
    if (store->commit_delay_us)
        usleep(store->commit_delay_us);
    return run_statement(store, COMMIT, err);
}

/* The checkpoint makes the whole WAL available to the retry. */
static void roll_back_transaction(struct sqlite_store *store)
{
    sqlite3_exec(store->database, "ROLLBACK", nullptr, nullptr, nullptr);
    sqlite3_wal_checkpoint(store->database, "main");
}

static void run_job(void *context)
{
    struct sqlite_job *job = context;
    struct sqlite_store *store = job->store;
    if (job->prefix)
        read_rows(job);
    else if (write_records(store, &job->records, &job->err) < 0)
        roll_back_transaction(store);
}

static void finish_job(struct sqlite_job *job)
{
    const struct error *err = job->err.code ? &job->err : nullptr;
    if (err)
        records_done(&job->records);
    if (!job->is_cancelled && job->prefix)
        job->loaded(job->context, &job->records, err);
    else if (!job->is_cancelled)
        job->done(job->context, err);
    records_done(&job->records);
    map_done(&job->overwritten_keys);
    free(job->prefix);
    free(job);
}

static void on_job_done(void *context)
{
    struct sqlite_job *job = context;
    struct sqlite_store *store = job->store;
    bool is_paused = job->has_more_rows && !job->is_cancelled && !job->err.code;
    publish_reserve_state(store);
    list_remove(&job->link);
    list_remove(&job->paused_link);
    if (is_paused) {
        list_append(&store->paused_loads, &job->paused_link);
        evtimer_add(store->resume_timer, TIMEVAL_MS(LOAD_PAUSE_MS));
    }
    store->has_queued_job = store->jobs.count > 1;
    if (store->jobs.count)
        worker_pool_submit(store->workers, run_job, on_job_done,
                           list_first(&store->jobs, struct sqlite_job, link));
    if (!is_paused)
        finish_job(job);
}

static void start_job(struct store *base, struct sqlite_job *job)
{
    struct sqlite_store *store = job->store = get_sqlite_store(base);
    list_append(&store->jobs, &job->link);
    store->has_queued_job = store->jobs.count > 1;
    if (store->jobs.count == 1)
        worker_pool_submit(store->workers, run_job, on_job_done, job);
}

static void on_resume_timer(evutil_socket_t, short, void *context)
{
    struct sqlite_store *store = context;
    list_each (struct sqlite_job, load, &store->paused_loads, paused_link)
        if (!load->link.list)
            start_job(&store->store, load);
}

static void load_records(struct store *store, const char *prefix, store_loaded_fn *done,
                         void *context)
{
    struct sqlite_job *job = xmalloc(sizeof *job);
    *job = (struct sqlite_job){ .prefix = xstrdup(prefix), .loaded = done, .context = context };
    start_job(store, job);
}

static void commit_records(struct store *store, const struct list *records, store_done_fn *done,
                           void *context)
{
    struct sqlite_job *job = xmalloc(sizeof *job);
    *job = (struct sqlite_job){ .done = done, .context = context };
    records_each (record, records)
        list_append(&job->records, &record_copy(record)->link);
    start_job(store, job);
}

static void on_election_event(evutil_socket_t, short, void *context)
{
    struct sqlite_store *store = context;
    store->events->servers_changed(store->context, 1, &store->address);
    store->events->elected(store->context, false);
}

static void start_campaign(struct store *base, const char *address,
                           const struct store_events *events, void *context)
{
    struct sqlite_store *store = get_sqlite_store(base);
    free(store->address);
    store->address = xstrdup(address);
    store->events = events;
    store->context = context;
    event_active(store->election, 0, 0);
}

static bool is_always_leader(const struct store *)
{
    return true;
}

static void cancel_jobs(struct sqlite_store *store)
{
    on_resume_timer(-1, 0, store);
    list_each (struct sqlite_job, job, &store->jobs, link)
        job->is_cancelled = true;
}

static void resign_leadership(struct store *store, store_done_fn *done, void *context)
{
    event_del(get_sqlite_store(store)->election);
    cancel_jobs(get_sqlite_store(store));
    commit_records(store, &(struct list){}, done, context);
}

static void close_store(struct store *base)
{
    struct sqlite_store *store = get_sqlite_store(base);
    cancel_jobs(store);
    worker_pool_drain(store->workers);
    worker_pool_free(store->workers);
    event_free(store->election);
    event_free(store->resume_timer);
    for (size_t i = 0; i < STATEMENT_COUNT; i++)
        sqlite3_finalize(store->statements[i]);
    if (store->is_open)
        sqlite_reserve_clear_wal(&store->reserve, store->database);
    sqlite3_close(store->database);
    free(store->address);
    free(store->path);
    free(store);
}

static const struct store_methods sqlite_methods = {
    .campaign = start_campaign,
    .is_leader = is_always_leader,
    .load = load_records,
    .commit = commit_records,
    .resign = resign_leadership,
    .close = close_store,
};

/* SQLite would create the file world-readable, and gives the WAL the same mode. */
static int create_file(const char *directory, const char *path, struct error *err)
{
    if (access(path, F_OK) == 0)
        return 0;
    if (file_make_directories(directory, 0700, err) < 0 || file_sync_parent(directory, err) < 0)
        return -1;
    cleanup_close int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    return fd < 0 ? error_errno(err, "create %s", path) : file_sync_parent(path, err);
}

static int on_version_row(void *version, int, char **values, char **)
{
    *(long *)version = strtol(values[0], nullptr, 10);
    return 0;
}

static int check_version(struct sqlite_store *store, int version, struct error *err)
{
    long found = 0;
    /* An exclusive lock excludes other daemons, and avoids locking in each commit. */
    if (sqlite3_exec(store->database, "PRAGMA locking_mode = EXCLUSIVE; PRAGMA user_version",
                     on_version_row, &found, nullptr))
        return report_sqlite_error(store, err);
    if (found > version)
        return store_reject_version(store->path, found, version, err);
    if (execute_sql(
            store,
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA cache_size = -256;"
            "PRAGMA temp_store = MEMORY; BEGIN IMMEDIATE; COMMIT",
            err) < 0)
        return -1;
    sqlite3_wal_autocheckpoint(store->database, WAL_CHECKPOINT_FRAME_COUNT);
    cleanup_free char *create =
        xasprintf("BEGIN; CREATE TABLE records (key TEXT PRIMARY KEY NOT NULL, data BLOB NOT NULL);"
                  "PRAGMA user_version = %d; COMMIT",
                  version);
    return found ? 0 : execute_sql(store, create, err);
}

/* Succeeds even if the disk has no space for the reserve. */
static int open_reserve(struct sqlite_store *store, struct error *err)
{
    int64_t page_bytes;
    if (query_integer(store, PAGE_BYTES, &page_bytes, err) < 0)
        return -1;
    int code = sqlite_reserve_init(&store->reserve, store->database, page_bytes);
    if (code != SQLITE_OK)
        return error_set(err, ERROR_SYSTEM, "read the size of %s and its WAL: %s", store->path,
                         sqlite3_errstr(code));
    if (extend_reserve(store, &(bool){}, err) < 0)
        return -1;
    publish_reserve_state(store);
    store->is_open = true;
    return 0;
}

static int open_database(struct sqlite_store *store, int version, struct error *err)
{
    if (sqlite3_open_v2(store->path, &store->database, SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX,
                        nullptr))
        return report_sqlite_error(store, err);
    /* A checkpoint on close would delete the WAL, and modify a file that is being rejected. */
    sqlite3_db_config(store->database, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, nullptr);
    if (check_version(store, version, err) < 0)
        return -1;
    for (size_t i = 0; i < STATEMENT_COUNT; i++)
        if (sqlite3_prepare_v2(store->database, statement_texts[i], -1, &store->statements[i],
                               nullptr))
            return report_sqlite_error(store, err);
    return open_reserve(store, err);
}

int sqlite_store_open(struct event_base *loop, const char *directory, const char *name, int version,
                      struct store **ret, struct error *err)
{
    struct sqlite_store *store = xmalloc(sizeof *store);
    *store = (struct sqlite_store){
        .store = { .methods = &sqlite_methods, .batch_records = 1024, .batch_bytes = 1 << 20 },
        .path = xasprintf("%s/%s", directory, name),
        .workers = worker_pool_new(loop),
        .election = event_new(loop, -1, 0, on_election_event, store),
        .resume_timer = evtimer_new(loop, on_resume_timer, store),
        /* Simulates a slow disk in tests and benchmarks. */
        .commit_delay_us =
            strtoul(string_or_default(getenv("BERTH_COMMIT_DELAY_US"), "0"), nullptr, 10),
    };
    if (create_file(directory, store->path, err) < 0 || open_database(store, version, err) < 0) {
        close_store(&store->store);
        return -1;
    }
    *ret = &store->store;
    return 0;
}

int sqlite_store_read_all(struct store *store, struct list *records, struct error *err)
{
    struct sqlite_job load = { .store = get_sqlite_store(store), .prefix = "" };
    read_rows(&load);
    if (load.err.code) {
        records_done(&load.records);
        *err = load.err;
        return -1;
    }
    records_move(records, load.records);
    return 0;
}
