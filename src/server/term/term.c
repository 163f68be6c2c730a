#include "base/clock.h"
#include "base/log.h"
#include "base/string_util.h"
#include "model/lineage.h"
#include "model/message.h"
#include "server/internal.h"
#include "server/storage.h"
#include "store/revision.h"

#include <inttypes.h>
#include <sys/param.h>

/* Greater than any clock-derived revision, and low enough that increments cannot overflow. */
static constexpr uint64_t REVISION_MAX = UINT64_C(1) << 59;

/* The epoch is at least the Unix time in milliseconds, so a restored or re-bootstrapped cluster has
 * a higher epoch than any that its agents have seen. */
static uint64_t get_next_epoch(const struct server *server, const Cluster *cluster)
{
    uint64_t epoch = clock_get_unix_ms();
    if (epoch <= cluster->epoch)
        epoch = cluster->epoch + 1;
    return epoch > server->minimum_epoch ? epoch : server->minimum_epoch;
}

static int load_records(struct term *term, struct list *records, struct error *err)
{
    const struct server *server = term->server;
    records_each (record, records) {
        int result = 0;
        if (string_skip_prefix(record->key, "api/"))
            server->observer->record(server->observer_context, record->key, record->data,
                                     record->size);
        else if (string_skip_prefix(record->key, NODE_KEY_PREFIX))
            result = node_keys_load(term, record, err);
        else
            result = core_load(term->core, record->key, record->data, record->size, err);
        if (result < 0)
            return error_wrap(err, "load %s", record->key);
        list_remove(&record->link);
        free(record);
    }
    return 0;
}

void term_save_cluster(struct term *term)
{
    committer_put_message(term->committer, CLUSTER_KEY, term->cluster);
    committer_end_transaction(term->committer);
}

bool term_is_revision_lost(const struct term *term, uint64_t revision)
{
    uint64_t latest_revision = MAX(term->first_revision, committer_get_revision(term->committer));
    return revision <= REVISION_MAX &&
           lineage_is_revision_lost(term->cluster, latest_revision, revision);
}

void term_restart_after_rollback(struct term *term, uint64_t revision, const char *reporter)
{
    log_error("the store has lost changes: it lacks revision %" PRIu64 ", which %s has seen. It "
              "was damaged, removed or replaced by an older copy",
              revision, reporter);
    term->server->reported_revision = revision; /* in case the commit fails */
    lineage_record_rollback(term->cluster, revision);
    term_save_cluster(term);
    server_step_down(term->server);
}

/* Returns the term's first revision, and sets `cluster->restored` after a rollback. */
static uint64_t check_lineage(struct server *server, Cluster *cluster, uint64_t loaded_revision)
{
    uint64_t witnessed_revision = server->reported_revision;
    if (!lineage_is_revision_lost(cluster, loaded_revision, witnessed_revision))
        witnessed_revision = revision_file_get(server->revision_file);
    bool was_restored = cluster->restored;
    uint64_t first_revision = lineage_begin_term(cluster, loaded_revision, witnessed_revision);
    if (cluster->restored && !was_restored)
        log_error("the store has lost changes: it is at revision %" PRIu64
                  " and lacks revision %" PRIu64 ". It was damaged, removed or replaced by an "
                  "older copy",
                  loaded_revision, witnessed_revision);
    return first_revision;
}

int term_begin(struct server *server, Cluster *cluster, struct list *records, struct error *err)
{
    cluster->epoch = get_next_epoch(server, cluster);
    struct term *term = server->term = xmalloc(sizeof *term);
    *term = (struct term){
        .server = server,
        .cluster = cluster,
        .first_revision = check_lineage(server, cluster, revision_find_in_records(records)),
        .committer = committer_new(server->loop, server->store, server->keyring),
        .core = core_new(&(struct core_config){
            .random = random_create_seeded(),
            .epoch = cluster->epoch,
            .node_timeout_ms = server->config->node_timeout_ms,
            .sweep_every_ms = server->config->sweep_every_ms,
            .can_fence = !string_is_empty(server->config->fence_command),
            .has_earlier_terms = revision_find_in_records(records) != 0,
            .previous_leader_may_run = server->rival_may_live,
        }),
    };
    committer_enable_revisions(term->committer, server->revision_file, term->first_revision);
    dispatch_init(term);
    controllers_open(term);
    if (load_records(term, records, err) < 0) {
        term_end(server);
        return -1;
    }
    term_save_cluster(term);
    server->observer->leading(server->observer_context, cluster->restored);
    core_start(term_begin_input(term), cluster->restored);
    term_run_core(term);
    if (cluster->restored) { /* cleared after core_start's changes, for crash safety */
        cluster->restored = false;
        term_save_cluster(term);
    }
    backups_schedule(term);
    listener_broadcast_leadership(server);
    return 0;
}

void term_end(struct server *server)
{
    struct term *term = TAKE(server->term);
    if (!term)
        return;
    committer_free(term->committer);
    backups_cancel(term);
    key_rotation_cancel(server);
    secret_files_cancel(term);
    controllers_close(term);
    fences_cancel(term);
    sessions_close(term);
    node_keys_done(term);
    dispatch_done(term);
    server->observer->leadership_lost(server->observer_context);
    core_free(term->core);
    message_free(term->cluster);
    free(term);
    listener_broadcast_leadership(server);
}
