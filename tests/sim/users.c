/* Random user requests. Most may be rejected. */
#include "sim.h"

#include "core/request.h"
#include "model/pairs.h"

#include <stdio.h>

static constexpr int VOLUME_NAME_COUNT = 6;
static constexpr int JOB_NAME_COUNT = 2;
static const int64_t gib = 1 << 30;

static void *pick_random_value(struct sim *sim, const struct map *map)
{
    size_t skip = map_get_count(map) ? sim_draw_below(sim, map_get_count(map)) : 0;
    map_each (void, value, map)
        if (!skip--)
            return value;
    return nullptr;
}

static VolumeSpec *draw_spec(struct sim *sim)
{
    VolumeSpec *spec = MESSAGE_NEW(volume_spec);
    spec->sensitive = MESSAGE_NEW(sensitive);
    pairs_set(spec->sensitive, secrets, "key", SECRET);
    spec->capacity_min = gib * (1 + (int64_t)sim_draw_below(sim, 3));
    return spec;
}

static void apply_volume(struct sim *sim, struct error *err)
{
    cleanup_message VolumeSpec *spec = draw_spec(sim);
    field_take(&spec->name, xasprintf("v%d", (int)sim_draw_below(sim, VOLUME_NAME_COUNT)));
    Capability *capability = repeated_add(spec, capabilities, MESSAGE_NEW(capability));
    capability->access_mode = sim_draw_chance(sim, 50) ? ACCESS_MODE__SINGLE_NODE_WRITER
                                                       : (AccessMode)(1 + sim_draw_below(sim, 7));
    const struct volume *source = pick_random_value(sim, &sim->core->volumes);
    const struct snapshot *snapshot = pick_random_value(sim, &sim->core->snapshots);
    if (source && sim_draw_chance(sim, 10))
        field_set(&spec->clone, source->record->spec->name);
    else if (snapshot && sim_draw_chance(sim, 20))
        field_set(&spec->from_snapshot, snapshot->record->name);
    if (sim_draw_chance(sim, 20))
        pairs_set(spec, mutable_parameters, "iops", sim_draw_chance(sim, 50) ? "1" : "2");
    if (sim_draw_chance(sim, 5)) {
        spec->snapshots = MESSAGE_NEW(snapshot_schedule);
        spec->snapshots->every_ms = 60000;
        spec->snapshots->keep = 1;
    }
    struct apply_result result;
    if (volume_apply(sim->core, spec, &(struct apply_options){}, &result, err) < 0)
        return;
    leader_run(sim);
    leader_acknowledge_volume(sim, volume_find(sim->core, "default", spec->name)->record->id);
}

/* A disk that a restored backup lacks. It is refused if berth knows it. */
static void adopt_disk(struct sim *sim, struct error *err)
{
    const struct sim_disk *disk = sim->restored ? pick_random_value(sim, &sim->disks) : nullptr;
    if (!disk || map_get(&sim->core->volumes, string_skip_prefix(disk->handle, "berth-")))
        return;
    cleanup_message VolumeSpec *spec = draw_spec(sim);
    field_take(&spec->name, xasprintf("v%d", (int)sim_draw_below(sim, VOLUME_NAME_COUNT)));
    field_set(&spec->external_id, disk->handle);
    pairs_set(spec, context, "pool", "one");
    Topology *topology = repeated_add(spec, required, MESSAGE_NEW(topology));
    pairs_set(topology, segments, "zone", ((char[]){ (char)('a' + disk->zone), '\0' }));
    struct apply_result result;
    volume_apply(sim->core, spec, &(struct apply_options){}, &result, err);
}

void users_delete_volume(struct sim *sim, struct volume *volume, struct error *err)
{
    if (volume_delete(sim->core, volume, volume->record->handle, err) < 0)
        return;
    map_put(&sim->deleted_volume_ids, volume->record->id, sim);
    map_remove(&sim->acknowledged_volume_ids, volume->record->id);
}

static void change_volume(struct sim *sim, struct error *err)
{
    struct volume *volume = pick_random_value(sim, &sim->core->volumes);
    uint64_t choice = sim_draw_below(sim, 10);
    if (!volume)
        return;
    if (choice < 3)
        users_delete_volume(sim, volume, err);
    else if (choice < 6)
        volume_expand(sim->core, volume, volume->record->capacity_bytes + gib, err);
    else if (choice < 7 && map_get_count(&sim->core->nodes))
        volume_release(sim->core, volume, pick_random_value(sim, &sim->core->nodes), false, err);
    else
        volume_set_service(sim->core, volume,
                           sim_draw_chance(sim, 70) ? VOLUME_RESUME : 1 + sim_draw_below(sim, 2));
}

static void change_snapshot(struct sim *sim, struct error *err)
{
    struct snapshot *snapshot = pick_random_value(sim, &sim->core->snapshots);
    if (snapshot && sim_draw_chance(sim, 40)) {
        snapshot_delete(sim->core, snapshot, err);
        return;
    }
    cleanup_message Snapshot *request = MESSAGE_NEW(snapshot);
    field_take(&request->name, xasprintf("s%d", (int)sim_draw_below(sim, 3)));
    for (uint64_t i = 0, count = 1 + sim_draw_chance(sim, 30); i < count; i++)
        field_take(&repeated_add(request, members, MESSAGE_NEW(snapshot_member))->volume,
                   xasprintf("v%d", (int)sim_draw_below(sim, VOLUME_NAME_COUNT)));
    snapshot_create(sim->core, request, err);
}

static GroupSpec *draw_group(struct sim *sim, const char *job)
{
    GroupSpec *group = MESSAGE_NEW(group_spec);
    field_set(&group->name, "db");
    group->count = 1 + (uint32_t)sim_draw_below(sim, 3);
    group->update = MESSAGE_NEW(rollout);
    group->update->max_parallel = 1;
    group->update->min_healthy_ms = 500;
    group->migrate = message_copy(group->update);
    TaskSpec *task = repeated_add(group, tasks, MESSAGE_NEW(task_spec));
    field_set(&task->name, "main");
    field_set(&task->command, sim_draw_chance(sim, 10)   ? "crash"
                              : sim_draw_chance(sim, 50) ? "old"
                                                         : "new");
    VolumeRequest *request = repeated_add(group, volumes, MESSAGE_NEW(volume_request));
    field_set(&request->label, "data");
    field_set(&request->source, job);
    request->per_alloc = true;
    request->create = draw_spec(sim);
    return group;
}

static void change_job(struct sim *sim, struct error *err)
{
    struct job *job = pick_random_value(sim, &sim->core->jobs);
    if (job && sim_draw_chance(sim, 20)) {
        job_stop(sim->core, job);
        return;
    }
    cleanup_message JobSpec *spec = MESSAGE_NEW(job_spec);
    field_take(&spec->name, xasprintf("j%d", (int)sim_draw_below(sim, JOB_NAME_COUNT)));
    repeated_add(spec, groups, draw_group(sim, spec->name));
    struct apply_result result;
    REQUIRE(sim, job_apply(sim->core, spec, &(struct apply_options){}, &result, err) == 0, 4,
            "a job is refused: %s", err->text);
}

static void change_node(struct sim *sim, struct error *err)
{
    struct node *node = pick_random_value(sim, &sim->core->nodes);
    uint64_t choice = sim_draw_below(sim, 10);
    if (!node)
        return;
    if (!host_find_by_name(sim, node_get_name(node))->on && choice < 7)
        node_fence(sim->core, node, true, err);
    else if (choice < 3)
        node_drain(sim->core, node, sim_draw_chance(sim, 20));
    else if (choice < 4 && sim_draw_chance(sim, 30))
        node_fence(sim->core, node, false, err);
    else
        node_undrain(sim->core, node, err);
}

static void open_holder(struct sim *sim, struct sim_host *host)
{
    cleanup_message Holder *request = MESSAGE_NEW(holder);
    Claim *claim = request->claim = MESSAGE_NEW(claim);
    claim->kind = sim_draw_chance(sim, 40) ? CLAIM__KIND__MOUNT : CLAIM__KIND__COMMAND;
    request->detached = claim->kind == CLAIM__KIND__MOUNT;
    claim->yields = !request->detached && sim_draw_chance(sim, 20);
    field_set(&claim->namespace_, "default");
    field_take(&claim->holder, xasprintf("holder %zu", (size_t)++sim->next_id));
    for (uint64_t i = 0, count = 1 + (!request->detached && sim_draw_chance(sim, 25)); i < count;
         i++) {
        VolumeUse *use = repeated_add(claim, uses, MESSAGE_NEW(volume_use));
        field_take(&use->volume,
                   sim_draw_chance(sim, 10)
                       ? xstrdup("j0[0]")
                       : xasprintf("v%d", (int)sim_draw_below(sim, VOLUME_NAME_COUNT)));
        field_take(&use->path, xasprintf("/mnt/%zu", (size_t)++sim->next_id));
        use->read_only = sim_draw_chance(sim, 25);
    }
    struct error err;
    sim_trace(sim, "%s opens %s on %s", host->name, claim->holder, claim->uses[0]->volume);
    agent_core_open_holder(host->agent_core, request, &err);
}

static void open_or_close_holder(struct sim *sim, struct sim_host *host)
{
    cleanup_vector struct vector holders = agent_core_list_holders(host->agent_core);
    const Holder *holder =
        holders.count ? holders.items[sim_draw_below(sim, holders.count)] : nullptr;
    if (holder && !holder->claim->work && sim_draw_chance(sim, 60)) {
        sim_trace(sim, "%s closes %s", host->name, holder->claim->holder);
        agent_core_close_holder(host->agent_core, holder->claim->id);
    } else {
        open_holder(sim, host);
    }
    agent_run(sim, host);
}

void users_send_request(struct sim *sim)
{
    static void (*const requests[])(struct sim *, struct error *) = {
        apply_volume, apply_volume, change_volume, change_volume,    change_snapshot,
        change_job,   change_node,  adopt_disk,    rollback_recover,
    };
    struct sim_host *host = &sim->hosts[sim_draw_below(sim, sim->scenario.host_count)];
    if (sim_draw_chance(sim, 60)) {
        if (agent_begin_input(sim, host))
            open_or_close_holder(sim, host);
    } else if (leader_begin_input(sim)) {
        struct error err;
        requests[sim_draw_below(sim, ARRAY_SIZE(requests))](sim, &err);
        leader_run(sim);
    }
}
