/* The cloud's disks, and the rules that a caller must keep. A disk's handle is its create name. */
#include "sim.h"

#include "model/access.h"
#include "model/pairs.h"

struct sim_disk *disks_find_by_operation(const struct sim *sim, const Operation *operation)
{
    return map_get(&sim->disks, string_or_default(operation->handle, operation->name));
}

static bool is_mounted(const struct sim_disk *disk, size_t host)
{
    return disk->staged[host] || disk->published[host];
}

static bool is_on_any_host(const struct sim *sim, const struct sim_disk *disk,
                           const struct sim_host *except)
{
    /* A mount of a disk that was pulled writes nothing, and only its host can tell of it. */
    bool is_pulled_unseen = sim->restored && disk->detached_externally;
    for (size_t i = 0; i < sim->scenario.host_count; i++)
        if (&sim->hosts[i] != except && (disk->attached[i] || !is_pulled_unseen) &&
            ((disk->attached[i] && !disk->has_late_attach[i]) || is_mounted(disk, i)))
            return true;
    return false;
}

static void validate_setup_call(struct sim *sim, const struct sim_disk *disk,
                                const struct cloud_call *call)
{
    const Operation *operation = call->operation;
    const struct sim_host *host = call->host;
    REQUIRE(sim, disk->zone == (size_t)(host->zone[0] - 'a'), 7, "%s is not accessible from %s",
            operation->volume, host->name);
    REQUIRE(sim, operation->sensitive && pairs_get(REPEATED(operation->sensitive, secrets), "key"),
            5, "a call for %s lacks its secret", operation->volume);
    REQUIRE(sim, pairs_get(REPEATED(operation, context), "pool"), 5, "%s lost its context",
            operation->volume);
    REQUIRE(sim,
            access_mode_is_multi_node(operation->capabilities[0]->access_mode) ||
                !is_on_any_host(sim, disk, host),
            3, "%s goes to %s while another host has it", operation->volume, host->name);
    int64_t used_slot_count = 0;
    map_each (const struct sim_disk, other, &sim->disks)
        used_slot_count += other != disk && other->attached[host->index];
    REQUIRE(sim,
            !sim->scenario.slot_count || used_slot_count < sim->scenario.slot_count ||
                sim->restored,
            7, "%s has no slot for %s", host->name, operation->volume);
}

static bool has_holder(const struct sim_host *host, const char *volume_id)
{
    list_each (struct sim_process, process, &host->processes, link)
        repeated_each (VolumeUse, use, process->claim, uses)
            if (string_equal(use->volume_id, volume_id))
                return true;
    return false;
}

static bool validate_node_call(struct sim *sim, const struct sim_disk *disk,
                               const struct cloud_call *call)
{
    const Operation *operation = call->operation;
    const struct sim_host *host = call->host;
    size_t host_index = host->index;
    if (call->rpc >= RPC_UNPUBLISH) {
        REQUIRE(sim, !has_holder(host, operation->volume_id), 3,
                "%s is unmounted under a holder on %s", operation->volume, host->name);
        REQUIRE(sim, call->rpc == RPC_UNPUBLISH || !disk->published[host_index], 1,
                "%s is unstaged while published", operation->volume);
        return true;
    }
    if (sim->scenario.attach && !disk->attached[host_index]) {
        REQUIRE(sim, disk->detached_externally, 1, "%s is mounted on %s before its attach",
                operation->volume, host->name);
        return false;
    }
    if (call->rpc == RPC_EXPAND)
        return disk->published[host_index];
    validate_setup_call(sim, disk, call);
    REQUIRE(sim, !sim->scenario.attach || pairs_get(REPEATED(operation, publish_context), "device"),
            5, "%s lost its publish context", operation->volume);
    REQUIRE(sim, call->rpc == RPC_STAGE || !sim->scenario.stage || disk->staged[host_index], 9,
            "%s is published on %s with nothing staged", operation->volume, host->name);
    return true;
}

bool disks_validate_call(struct sim *sim, const struct cloud_call *call)
{
    const Operation *operation = call->operation;
    const struct sim_disk *disk = disks_find_by_operation(sim, operation);
    if (!disk) {
        bool needs_disk = call->rpc
                              ? call->rpc < RPC_UNPUBLISH
                              : operation->step == STEP__ATTACH || operation->step == STEP__EXPAND;
        REQUIRE(sim, !needs_disk || sim->restored, 9, "the disk of %s is gone", operation->volume);
        REQUIRE(sim,
                string_is_empty(operation->source_volume) ||
                    map_get(&sim->disks, operation->source_volume) || sim->restored,
                9, "the source of the clone %s is gone", operation->volume);
        return !needs_disk;
    }
    if (call->rpc)
        return validate_node_call(sim, disk, call);
    if (operation->step == STEP__ATTACH)
        validate_setup_call(sim, disk, call);
    if (operation->step == STEP__DETACH)
        REQUIRE(sim, !is_mounted(disk, call->host->index) || !disk->attached[call->host->index], 3,
                "%s is detached from %s, which has it mounted", operation->volume,
                call->host->name);
    if (operation->step == STEP__DELETE)
        REQUIRE(sim, map_get(&sim->deleted_volume_ids, operation->volume_id), 9,
                "no one asked to delete %s", operation->volume);
    if (operation->step == STEP__DELETE ||
        (operation->step == STEP__EXPAND && sim->scenario.offline_expand))
        REQUIRE(sim, !is_on_any_host(sim, disk, nullptr), 1, "%s is %s while a host has it",
                operation->volume,
                operation->step == STEP__DELETE ? "deleted" : "expanded offline");
    return true;
}

static void describe_disk(const struct sim *sim, const struct sim_disk *disk,
                          OperationResult *result)
{
    Disk *entry = repeated_add(result, disks, MESSAGE_NEW(disk));
    field_set(&entry->handle, disk->handle);
    entry->bytes = disk->bytes;
    pairs_set(entry, context, "pool", "one");
    Topology *topology = repeated_add(entry, topology, MESSAGE_NEW(topology));
    pairs_set(topology, segments, "zone", ((char[]){ (char)('a' + disk->zone), '\0' }));
    for (size_t i = 0; i < sim->scenario.host_count; i++)
        if (disk->attached[i])
            repeated_add(entry, node_ids, xstrdup(sim->hosts[i].node_id));
}

static struct sim_disk *create_disk(struct sim *sim, const Operation *operation)
{
    struct sim_disk *disk = xcalloc(1, sizeof *disk);
    disk->handle = xstrdup(operation->name);
    disk->bytes = operation->bytes;
    disk->zone = (size_t)(operation->preferred[0]->segments[0]->value[0] - 'a');
    map_put(&sim->disks, disk->handle, disk);
    return disk;
}

static void create_snapshot(struct sim *sim, const Operation *operation, OperationResult *result)
{
    map_put(&sim->snapshots, operation->name, sim);
    field_set(&result->group_handle, operation->n_members > 1 ? operation->name : nullptr);
    bool ready = sim_draw_chance(sim, 50);
    repeated_each (char, member, operation, members) {
        Disk *entry = repeated_add(result, disks, MESSAGE_NEW(disk));
        field_set(&entry->handle, operation->name);
        field_set(&entry->source, member);
        entry->ready = ready;
    }
}

static void apply_to_disk(struct sim *sim, const struct cloud_call *call, struct sim_disk *disk,
                          OperationResult *result)
{
    const Operation *operation = call->operation;
    if (operation->step == STEP__ATTACH || operation->step == STEP__DETACH) {
        disk->attached[call->host->index] = operation->step == STEP__ATTACH;
        disk->has_late_attach[call->host->index] =
            call->is_lost && sim->now_ms >= call->deadline_ms;
        pairs_set(result, publish_context, "device", "/dev/sdx");
    } else if (operation->step == STEP__EXPAND) {
        result->bytes = disk->bytes =
            operation->bytes > disk->bytes ? operation->bytes : disk->bytes;
        result->node_expand = true;
    } else if (operation->step == STEP__DELETE) {
        map_remove(&sim->disks, disk->handle);
        free(disk->handle);
        free(disk);
    } else {
        describe_disk(sim, disk, result);
    }
}

static void apply_on_host(const struct cloud_call *call, struct sim_disk *disk,
                          OperationResult *result)
{
    size_t host_index = call->host->index;
    if (call->rpc == RPC_STAGE || call->rpc == RPC_UNSTAGE)
        disk->staged[host_index] = call->rpc == RPC_STAGE;
    else if (call->rpc != RPC_EXPAND)
        disk->published[host_index] = call->rpc == RPC_PUBLISH;
    result->bytes = disk->bytes;
}

void disks_apply_call(struct sim *sim, const struct cloud_call *call, OperationResult *result)
{
    const Operation *operation = call->operation;
    struct sim_disk *disk = disks_find_by_operation(sim, operation);
    Step step = call->rpc ? STEP__NO_STEP : operation->step;
    if (step == STEP__SNAPSHOT || step == STEP__GROUP_SNAPSHOT)
        create_snapshot(sim, operation, result);
    else if (step == STEP__DELETE_SNAPSHOT || step == STEP__DELETE_GROUP_SNAPSHOT)
        map_remove(&sim->snapshots, operation->handle);
    else if (step == STEP__CAPACITY)
        result->bytes = (int64_t)sim_draw_below(sim, 4) << 30;
    else if (step == STEP__LIST)
        map_each (const struct sim_disk, listed, &sim->disks)
            describe_disk(sim, listed, result);
    else if (step == STEP__CREATE)
        describe_disk(sim, disk ? disk : create_disk(sim, operation), result);
    else if (disk && step)
        apply_to_disk(sim, call, disk, result);
    else if (disk)
        apply_on_host(call, disk, result);
}
