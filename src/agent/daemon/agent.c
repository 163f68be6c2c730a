/* The agent's start-up and shutdown sequences. */
#include "agent/daemon/kernel_scan.h"

#include "agent/daemon/internal.h"
#include "agent/system/spare_space.h"
#include "base/file.h"
#include "base/log.h"
#include "base/string_util.h"
#include "base/system/worker.h"
#include "model/message.h"
#include "store/commit_waiter.h"
#include "store/revision.h"
#include "store/sqlite.h"

#include <inttypes.h>
#include <sys/param.h>

static constexpr int JOURNAL_VERSION = 1;

static int create_directories(struct agent *agent, struct error *err)
{
    const char *data_directory = agent->config.settings->data_dir;
    agent->directory = xasprintf("%s/agent", data_directory);
    agent->volumes_directory = xasprintf("%s/volumes", agent->directory);
    agent->tag_directory = xasprintf("%s/marker", agent->directory);
    agent->mounts_directory = xasprintf("%s/mounts", data_directory);
    /* Users other than root can access only the mounts directory. */
    if (file_make_directories(agent->mounts_directory, 0755, err) < 0 ||
        file_make_directories(agent->volumes_directory, 0700, err) < 0)
        return -1;
    return file_make_directories(agent->tag_directory, 0700, err);
}

/* Returns true if the journal was rolled back. Mounts and holders are checked against the kernel in
 * any case, so the agent also runs without the revision file. */
static bool check_revision(struct agent *agent, const struct list *records)
{
    cleanup_free char *path = xasprintf("%s/revision", agent->directory);
    struct error err;
    if (revision_file_open(agent->loop, path, &agent->revision_file, &err) < 0) {
        log_warning("a rollback of the journal will not be logged: %s", err.text);
        return false;
    }
    uint64_t revision = revision_find_in_records(records),
             expected = revision_file_get(agent->revision_file);
    if (revision < expected)
        log_warning("%s/journal.db was rolled back from revision %" PRIu64 " to %" PRIu64
                    "; rebuilding its mounts and holders from the kernel",
                    agent->directory, expected, revision);
    committer_enable_revisions(agent->journal, agent->revision_file, MAX(revision, expected) + 1);
    return revision < expected;
}

/* The leader recognizes a node by its journal id, so a copy outlives the loss of journal.db. */
static int read_journal_id(struct agent *agent, const char *path, struct error *err)
{
    if (file_read(path, 4096, &agent->journal_id, nullptr, err) < 0 && err->code != ERROR_NOT_FOUND)
        return -1;
    return 0;
}

static void write_journal_id(const struct agent *agent, const char *path)
{
    const char *id = agent_core_get_host(agent->core)->journal_id;
    struct error err;
    if (!string_equal(string_or_default(agent->journal_id, ""), id) &&
        file_write(path, id, strlen(id), 0600, &err) < 0)
        log_warning("cannot save a copy of the journal id: %s", err.text);
}

static int open_core(struct agent *agent, const struct list *records, struct error *err)
{
    const Config *settings = agent->config.settings;
    bool is_rolled_back = check_revision(agent, records);
    cleanup_free char *id_path = xasprintf("%s/id", agent->directory);
    if (read_journal_id(agent, id_path, err) < 0)
        return -1;
    agent->core =
        agent_core_new(&(struct agent_core_config){ .random = random_create_seeded(),
                                                    .boot_id = agent->boot_id,
                                                    .journal_id = agent->journal_id,
                                                    .is_rolled_back = is_rolled_back,
                                                    .volumes_directory = agent->volumes_directory,
                                                    .mounts_directory = agent->mounts_directory,
                                                    .plugin_count = settings->n_plugins,
                                                    .plugins = settings->plugins,
                                                    .watch_every_ms = settings->watch_every_ms });
    struct agent_core *core = agent_begin_core_input(agent);
    records_each (record, records)
        if (agent_core_load_record(core, record->key, record->data, record->size, err) < 0)
            return -1;
    agent_core_start(core);
    agent_core_set_host(core, agent->host);
    write_journal_id(agent, id_path);
    cleanup_message KernelState *state = nullptr;
    if (kernel_scan_host(agent, &state, err) < 0)
        return -1;
    agent_core_recover(core, state);
    return 0;
}

static int open_components(struct agent *agent, struct error *err)
{
    cleanup_records struct list records = {};
    if (create_directories(agent, err) < 0 || host_read_facts(agent, err) < 0 ||
        sqlite_store_open(agent->loop, agent->directory, "journal.db", JOURNAL_VERSION,
                          &agent->store, err) < 0 ||
        sqlite_store_read_all(agent->store, &records, err) < 0)
        return -1;
    spare_space_adjust(agent->directory);
    agent->journal = committer_new(agent->loop, agent->store, nullptr);
    if (open_core(agent, &records, err) < 0 || uplink_open(agent, err) < 0)
        return -1;
    host_open_plugins(agent);
    return runner_table_open(agent, &records, err);
}

int agent_open(struct event_base *loop, const struct agent_config *config, struct agent **ret,
               struct error *err)
{
    struct agent *agent = xmalloc(sizeof *agent);
    *agent = (struct agent){ .loop = loop,
                             .config = *config,
                             .workers = worker_pool_new(loop),
                             .dispatch_event = evtimer_new(loop, dispatch_run_core, agent) };
    if (open_components(agent, err) < 0) {
        agent_close(agent);
        return -1;
    }
    *ret = agent;
    return 0;
}

/* After a failed commit the journal is at worst out of date, as after a crash. */
static void send_shutdown_notice(void *context, const struct error *)
{
    struct agent *agent = context;
    if (agent->is_closing)
        return;
    Empty empty = EMPTY__INIT;
    ToServer message = TO_SERVER__INIT;
    message.body_case = TO_SERVER__BODY_SHUTDOWN_NOTICE;
    message.shutdown_notice = &empty;
    agent_send_message(agent, &message);
    dialer_finish(agent->dialer, agent->on_stopped, agent->stopped_context);
}

void agent_stop(struct agent *agent, void (*done)(void *context), void *context)
{
    agent->on_stopped = done;
    agent->stopped_context = context;
    agent_await_commit(agent, send_shutdown_notice, agent);
}

void agent_close(struct agent *agent)
{
    if (!agent)
        return;
    agent->is_closing = true;
    /* Close the sources of callbacks while their targets still exist. The journal is the last
     * source, since a callback may write to it. */
    worker_pool_drain_with_timeout(agent->workers);
    dialer_close(TAKE(agent->dialer));
    host_close_plugins(agent);
    dispatch_close(agent);
    runner_table_close(agent);
    /* Fail the requests that those callbacks made. */
    commit_waiters_fail(&agent->commit_waiters, &AGENT_STOPPING_ERROR);
    uplink_fail_unsent_requests(agent);
    worker_pool_free(agent->workers);
    store_close(agent->store);
    revision_file_close(agent->revision_file);
    agent_core_free(agent->core);
    event_free(agent->dispatch_event);
    message_free(agent->host);
    free(agent->directory);
    free(agent->volumes_directory);
    free(agent->mounts_directory);
    free(agent->tag_directory);
    free(agent->boot_id);
    free(agent->journal_id);
    free(agent);
}
