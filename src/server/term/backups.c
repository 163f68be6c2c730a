/* On-demand and scheduled backups of the store. */
#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/string_util.h"
#include "base/system/worker.h"
#include "base/units.h"
#include "server/internal.h"
#include "server/storage.h"
#include "store/backup.h"
#include "store/keyring.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <sys/param.h>
#include <time.h>

#define NAME_FORMAT "berth-%Y%m%dT%H%M%SZ.backup"
#define NAME_PATTERN "berth-????????T??????Z.backup"

static constexpr uint64_t RETRY_FIRST_MS = 1000;
static constexpr uint64_t RETRY_CAP_MS = 60'000;
static constexpr size_t BATCH_RECORD_COUNT = 250;
static constexpr uint64_t BUSY_DELAY_MS = 5;

struct backup_job {
    struct link link;
    struct server *server;
    server_backup_fn *done; /* nullptr after cancellation */
    void *context;

    struct event *batch_timer; /* set while records are being decrypted */
    struct list sealed, plain;
    struct keyring *keyring;
    bool is_packing; /* a worker thread owns `plain` and `keyring` */
    struct record *file;
};

/* Writes one backup file and prunes old ones, on a worker thread. */
struct backup_write_job {
    struct term *term; /* nullptr after the term has ended */
    char *directory;
    uint32_t keep_count;
    struct record *file;
    int status;
    struct error err;
};

static void finish_backup(struct backup_job *job, struct record *file, const struct error *err)
{
    list_remove(&job->link);
    server_backup_fn *done = TAKE(job->done);
    if (done)
        done(job->context, file, err);
    else
        free(file);
    if (job->is_packing)
        return;
    if (job->batch_timer)
        event_free(job->batch_timer);
    records_done(&job->sealed);
    records_done(&job->plain);
    keyring_free(job->keyring);
    free(job);
}

static void pack_records(void *context)
{
    struct backup_job *job = context;
    job->file = backup_pack(job->keyring, STORE_FORMAT, &job->plain);
    records_done(&job->plain);
}

static void on_records_packed(void *context)
{
    struct backup_job *job = context;
    job->is_packing = false;
    finish_backup(job, job->file, nullptr);
}

/* Decrypts in batches, and pauses while the core is busy, so that volume operations keep the
 * CPU. */
static void on_batch_timer(evutil_socket_t, short, void *context)
{
    struct backup_job *job = context;
    struct error err;
    if (storage_decrypt_batch(job->keyring, &job->sealed, BATCH_RECORD_COUNT, &job->plain, &err) <
        0)
        return finish_backup(job, nullptr, &err);
    job->is_packing = !job->sealed.count;
    uint64_t pause_ms = core_is_busy(server_get_core(job->server)) ? BUSY_DELAY_MS : 0;
    if (job->is_packing)
        worker_pool_submit(job->server->workers, pack_records, on_records_packed, job);
    else
        evtimer_add(job->batch_timer, TIMEVAL_MS(pause_ms));
}

static void on_records_loaded(void *context, struct list *records, const struct error *err)
{
    struct backup_job *job = context;
    if (err)
        return finish_backup(job, nullptr, err);
    job->keyring = keyring_copy(job->server->keyring);
    records_move(&job->sealed, *records);
    *records = (struct list){};
    job->batch_timer = evtimer_new(job->server->loop, on_batch_timer, job);
    event_active(job->batch_timer, EV_TIMEOUT, 0);
}

void server_create_backup(struct server *server, server_backup_fn *done, void *context)
{
    struct backup_job *job = xmalloc(sizeof *job);
    *job = (struct backup_job){ .server = server, .done = done, .context = context };
    list_append(&server->term->backups, &job->link);
    server->store->methods->load(server->store, "", on_records_loaded, job);
}

void backups_cancel(struct term *term)
{
    struct error err;
    error_fill(&err, ERROR_UNAVAILABLE, "this server no longer leads");
    list_each (struct backup_job, job, &term->backups, link)
        finish_backup(job, nullptr, &err);
    if (term->backup_timer)
        event_free(term->backup_timer);
    if (term->backup_write)
        term->backup_write->term = nullptr;
    free(term->backup_error);
}

static int is_backup_file(const struct dirent *entry)
{
    return fnmatch(NAME_PATTERN, entry->d_name, 0) == 0;
}

/* Keeps `new_name` even if it sorts first, as it does after the clock was set back. */
static void prune_backups(const char *directory, uint32_t keep_count, const char *new_name)
{
    cleanup_free struct dirent **entries = nullptr;
    int count = scandir(directory, &entries, is_backup_file, alphasort);
    if (count < 0)
        log_warning("old backups are not removed: list %s: %m", directory);
    int64_t excess_count = keep_count ? (int64_t)count - keep_count : 0;
    for (int i = 0; i < count; i++) {
        cleanup_free char *path = xasprintf("%s/%s", directory, entries[i]->d_name);
        if (!string_equal(entries[i]->d_name, new_name) && excess_count-- > 0 && unlink(path) < 0)
            log_warning("remove the old backup %s: %m", path);
        free(entries[i]);
    }
}

static int write_backup(const struct backup_write_job *write_job, struct error *err)
{
    char name[sizeof NAME_PATTERN];
    strftime(name, sizeof name, NAME_FORMAT, gmtime_r(&(time_t){ time(nullptr) }, &(struct tm){}));
    cleanup_free char *path = xasprintf("%s/%s", write_job->directory, name);
    bool existed;
    if (file_make_durable_directories(write_job->directory, 0700, err) < 0 ||
        file_check_exists(path, &existed, err) < 0)
        return -1;
    if (file_write(path, write_job->file->data, write_job->file->size, 0600, err) < 0) {
        /* It remains if only the directory's sync failed, and would count against `keep_count`. */
        if (!existed)
            unlink(path);
        return -1;
    }
    log_info("saved a backup in %s", path);
    prune_backups(write_job->directory, write_job->keep_count, name);
    return 0;
}

static void run_write_job(void *context)
{
    struct backup_write_job *write_job = context;
    write_job->status = write_backup(write_job, &write_job->err);
}

static void schedule_retry(struct term *term, const struct error *err)
{
    struct server *server = term->server;
    uint64_t delay_ms =
        random_get_backoff_ms(&server->random, ++term->backup_failure_count, RETRY_FIRST_MS,
                              MIN(RETRY_CAP_MS, server->config->backup_every_ms));
    log_error("the scheduled backup failed, and is retried in %s: %s",
              duration_format(delay_ms).text, err->text);
    free(term->backup_error);
    term->backup_error = xstrdup(err->text);
    string_make_printable(term->backup_error);
    evtimer_add(term->backup_timer, TIMEVAL_MS(delay_ms));
}

static void on_backup_written(void *context)
{
    cleanup_free struct backup_write_job *write_job = context;
    struct term *term = write_job->term;
    free(write_job->directory);
    free(write_job->file);
    if (!term)
        return;
    term->backup_write = nullptr;
    if (write_job->status < 0) {
        schedule_retry(term, &write_job->err);
        return;
    }
    term->backup_failure_count = 0;
    free(TAKE(term->backup_error));
    term->cluster->backed_up_ms = clock_get_unix_ms();
    term_save_cluster(term);
    evtimer_add(term->backup_timer, TIMEVAL_MS(term->server->config->backup_every_ms));
}

static void on_scheduled_backup_done(void *context, struct record *file, const struct error *err)
{
    struct term *term = context;
    struct server *server = term->server;
    if (err) {
        schedule_retry(term, err);
        return;
    }
    term->backup_write = xmalloc(sizeof *term->backup_write);
    *term->backup_write = (struct backup_write_job){
        .term = term,
        .directory = xstrdup(server->config->backup_directory),
        .keep_count = server->config->backup_keep,
        .file = file,
    };
    worker_pool_submit(server->workers, run_write_job, on_backup_written, term->backup_write);
}

struct backup_status server_get_backup_status(const struct server *server)
{
    const struct term *term = server->term;
    return (struct backup_status){ .is_scheduled = term->backup_timer != nullptr,
                                   .last_success_ms = term->cluster->backed_up_ms,
                                   .error = term->backup_error };
}

static void on_backup_due(evutil_socket_t, short, void *context)
{
    struct term *term = context;
    server_create_backup(term->server, on_scheduled_backup_done, term);
}

/* `backed_up_ms` is persisted, so a restart neither delays a backup nor causes an extra one. */
void backups_schedule(struct term *term)
{
    const struct server_config *config = term->server->config;
    if (string_is_empty(config->backup_directory) || !config->backup_every_ms)
        return;
    uint64_t age_ms = clock_get_unix_ms() - term->cluster->backed_up_ms;
    uint64_t wait_ms = age_ms < config->backup_every_ms ? config->backup_every_ms - age_ms : 0;
    term->backup_timer = evtimer_new(term->server->loop, on_backup_due, term);
    evtimer_add(term->backup_timer, TIMEVAL_MS(wait_ms));
}
