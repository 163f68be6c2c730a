/* The store's revisions, the ways in which it goes back in time, and the operator who recovers. */
#include "sim.h"

#include "core/request.h"
#include "model/lineage.h"

#define CLUSTER_KEY "server/cluster"
#define REVISION_KEY "server/revision"

static Cluster *load_cluster(const struct map *store)
{
    const ProtobufCBinaryData *record = map_get(store, CLUSTER_KEY);
    return record ? message_unpack(&cluster__descriptor, record->data, record->len)
                  : MESSAGE_NEW(cluster);
}

static void save_cluster(struct sim *sim, const Cluster *cluster)
{
    ProtobufCBinaryData record = message_pack(cluster);
    records_put(&sim->store, CLUSTER_KEY, record.data, record.len);
    free(record.data);
}

static uint64_t load_revision(const struct map *store)
{
    const ProtobufCBinaryData *record = map_get(store, REVISION_KEY);
    return record ? *(const uint64_t *)record->data : 0;
}

void store_commit_revision(struct sim *sim)
{
    sim->revision_file = ++sim->revision;
    records_put(&sim->store, REVISION_KEY, &sim->revision, sizeof sim->revision);
    /* A damaged log ends at any commit. */
    if (sim->scenario.has_rollbacks && sim_draw_below(sim, 200) == 0)
        records_copy(&sim->backup, &sim->store);
}

bool store_begin_term(struct sim *sim)
{
    cleanup_message Cluster *cluster = load_cluster(&sim->store);
    uint64_t loaded_revision = load_revision(&sim->store);
    cluster->epoch = sim->epoch;
    sim->revision = lineage_begin_term(cluster, loaded_revision, sim->revision_file) - 1;
    save_cluster(sim, cluster);
    store_commit_revision(sim);
    if (cluster->restored)
        sim->detection_deadline_ms = NEVER;
    return cluster->restored;
}

void store_end_start(struct sim *sim)
{
    cleanup_message Cluster *cluster = load_cluster(&sim->store);
    cluster->restored = false;
    save_cluster(sim, cluster);
}

static void restart_leader_with_revision(struct sim *sim, uint64_t revision)
{
    leader_crash(sim);
    sim->revision_file = revision;
    leader_start(sim);
}

bool store_check_hello(struct sim *sim, const Hello *hello)
{
    cleanup_message Cluster *cluster = load_cluster(&sim->store);
    if (!lineage_is_revision_lost(cluster, sim->revision, hello->store_revision))
        return true;
    sim_trace(sim, "%s knows a lost revision", hello->host->name);
    restart_leader_with_revision(sim, hello->store_revision);
    return false;
}

static uint64_t get_journal_revision(const struct sim_host *host)
{
    const ProtobufCBinaryData *data = map_get(&host->journal, "ledger");
    cleanup_message AgentRecord *record =
        data ? message_unpack(&agent_record__descriptor, data->data, data->len) : nullptr;
    return record ? record->store_revision : 0;
}

/* A rollback that neither the revision file nor the first node to connect knows of cannot be
 * detected by any means, so the file goes back only where the nodes know. */
static bool do_all_hosts_know_of_rollback(const struct sim *sim)
{
    cleanup_message Cluster *cluster = load_cluster(&sim->backup);
    for (size_t i = 0; i < sim->scenario.host_count; i++)
        if (!lineage_is_revision_lost(cluster, load_revision(&sim->backup),
                                      get_journal_revision(&sim->hosts[i])))
            return false;
    return true;
}

void rollback_poll(struct sim *sim, uint64_t *next_ms)
{
    if (!sim_is_due(sim, sim->detection_deadline_ms, next_ms))
        return;
    sim_trace(sim, "no node has connected, and a server with a revision file takes over");
    restart_leader_with_revision(sim, sim->lost_revision);
}

void rollback_inject(struct sim *sim, struct sim_host *)
{
    if (!sim->scenario.has_rollbacks || sim->detection_deadline_ms != NEVER)
        return;
    if (sim_draw_chance(sim, 50) || load_revision(&sim->backup) == sim->revision) {
        sim_trace(sim, "backup");
        records_copy(&sim->backup, &sim->store);
        return;
    }
    leader_crash(sim);
    cloud_mark_calls_lost(sim);
    sim->lost_revision = sim->revision;
    sim->restored = sim->is_history_lost = true;
    sim->rollback_count++;
    records_copy(&sim->store, &sim->backup);
    uint64_t cause = sim_draw_below(sim, 3);
    if (cause == 0) {
        sim_trace(sim, "rollback: berth restore on a new server");
        cleanup_message Cluster *cluster = load_cluster(&sim->store);
        cluster->restored = true;
        save_cluster(sim, cluster);
        sim->revision_file = 0;
    } else if (cause == 1 && do_all_hosts_know_of_rollback(sim)) {
        sim_trace(sim, "rollback: an older copy of the server's directory");
        sim->revision_file = load_revision(&sim->store);
        sim->detection_deadline_ms = sim->now_ms + FIND_LEADER_MS - 1;
    } else {
        sim_trace(sim, "rollback: a damaged or removed store");
        if (sim_draw_chance(sim, 10))
            records_clear(&sim->store);
    }
    records_copy(&sim->restored_store, &sim->store);
    leader_start(sim);
}

void rollback_recover(struct sim *sim, struct error *err)
{
    if (!core_is_recovering(sim->core))
        return;
    for (size_t i = 0; i < sim->scenario.host_count; i++)
        if (sim->hosts[i].on && !map_get(&sim->core->nodes, sim->hosts[i].name))
            return; /* the operator sees that the list of nodes is incomplete */
    if (recovery_finish(sim->core, err) < 0)
        return;
    sim_trace(sim, "the operator ends the recovery");
    sim->is_history_lost = false;
}
