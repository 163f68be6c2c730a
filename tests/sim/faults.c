/* Faults, and their repair. */
#include "sim.h"

#include "core/request.h"

static void set_driver_state(struct sim *sim, struct sim_host *host, bool up)
{
    if (!host->on || host->driver_up == up)
        return;
    sim_trace(sim, "%s's driver is %s", host->name, up ? "up" : "down");
    host->driver_up = up;
    if (!agent_begin_input(sim, host))
        return;
    agent_describe_host(sim, host);
    agent_run(sim, host);
}

static void set_controller_state(struct sim *sim, bool up)
{
    if (sim->controller_up == up || (sim->core && !leader_begin_input(sim)))
        return;
    sim->controller_up = up;
    leader_report_controller(sim);
}

static void repair_host(struct sim *sim, struct sim_host *host)
{
    host->partitioned = false;
    if (!host->on)
        host_boot(sim, host);
    else if (!host->agent_core)
        agent_start(sim, host);
    set_driver_state(sim, host, true);
}

static void repair_leader(struct sim *sim)
{
    if (!sim->core)
        leader_start(sim);
    set_controller_state(sim, true);
}

static void crash_leader(struct sim *sim, struct sim_host *)
{
    leader_crash(sim);
    if (sim_draw_chance(sim, 60))
        leader_start(sim);
}

static void pause_leader(struct sim *sim, struct sim_host *)
{
    sim->resume_ms = sim->now_ms + sim_draw_below(sim, 2 * NODE_TIMEOUT_MS);
    sim_trace(sim, "leader is paused until %zu", (size_t)sim->resume_ms);
}

static void crash_agent(struct sim *sim, struct sim_host *host)
{
    agent_crash(sim, host);
    if (host->on && sim_draw_chance(sim, 60))
        agent_start(sim, host);
}

static void power_off_host(struct sim *sim, struct sim_host *host)
{
    host_power_off(sim, host);
    if (sim_draw_chance(sim, 40))
        host_boot(sim, host);
}

static void partition_host(struct sim *sim, struct sim_host *host)
{
    sim_trace(sim, "%s is partitioned", host->name);
    host->partitioned = true;
}

static void stop_driver(struct sim *sim, struct sim_host *host)
{
    if (sim_draw_chance(sim, 50))
        set_driver_state(sim, host, false);
    else
        set_controller_state(sim, false);
}

static void detach_disks_externally(struct sim *sim, struct sim_host *host)
{
    map_each (struct sim_disk, disk, &sim->disks) {
        if (!sim->scenario.external_detach_enabled || !disk->attached[host->index] ||
            !sim_draw_chance(sim, 40))
            continue;
        sim_trace(sim, "%s is detached externally from %s", disk->handle, host->name);
        disk->attached[host->index] = false;
        disk->detached_externally = true;
    }
}

void faults_inject(struct sim *sim)
{
    static void (*const faults[])(struct sim *, struct sim_host *) = {
        crash_leader,    crash_leader,    pause_leader,
        crash_agent,     crash_agent,     power_off_host,
        partition_host,  stop_driver,     detach_disks_externally,
        rollback_inject, rollback_inject, agent_roll_back_journal,
    };
    if (sim_draw_chance(sim, 70))
        repair_leader(sim);
    for (size_t i = 0; i < sim->scenario.host_count; i++)
        if (sim_draw_chance(sim, 35))
            repair_host(sim, &sim->hosts[i]);
    faults[sim_draw_below(sim, ARRAY_SIZE(faults))](
        sim, &sim->hosts[sim_draw_below(sim, sim->scenario.host_count)]);
}

void faults_clear(struct sim *sim)
{
    repair_leader(sim);
    for (size_t i = 0; i < sim->scenario.host_count; i++)
        repair_host(sim, &sim->hosts[i]);
    if (!leader_begin_input(sim))
        return;
    struct error err;
    map_each (struct node, node, &sim->core->nodes)
        if (node->record->draining || node->record->fenced)
            node_undrain(sim->core, node, &err);
    map_each (struct volume, volume, &sim->core->volumes)
        if (volume->record->paused)
            volume_set_service(sim->core, volume, VOLUME_RESUME);
    rollback_recover(sim, &err);
    leader_run(sim);
}
