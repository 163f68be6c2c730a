/* The agent's simulated I/O layer, and its host. */
#include "sim.h"

#include "model/pairs.h"

#include <inttypes.h>
#include <stdio.h>

struct pending_action {
    struct link link;
    struct agent_action *action;
    uint64_t session;
};

struct sim_host *host_find_by_name(struct sim *sim, const char *name)
{
    return &sim->hosts[name[1] - '0'];
}

bool agent_begin_input(struct sim *sim, struct sim_host *host)
{
    if (host->agent_core)
        agent_core_set_time(host->agent_core, sim->now_ms);
    return host->agent_core;
}

static struct sim_process *find_process(const struct sim_host *host, const char *id)
{
    list_each (struct sim_process, process, &host->processes, link)
        if (string_equal(process->claim->id, id))
            return process;
    return nullptr;
}

static void end_process(struct sim_process *process)
{
    list_remove(&process->link);
    message_free(process->claim);
    free(process);
}

void agent_describe_host(struct sim *sim, struct sim_host *host)
{
    cleanup_message Host *description = MESSAGE_NEW(host);
    field_set(&description->name, host->name);
    field_set(&description->datacenter, "dc1");
    repeated_add(description, plugins, cloud_describe_plugin(sim, host));
    agent_core_set_host(host->agent_core, description);
}

static void add_kernel_user(KernelState *state, const struct sim_host *host,
                            const struct sim_process *process)
{
    KernelUser *user = repeated_add(state, users, MESSAGE_NEW(kernel_user));
    user->kind = process->claim->kind;
    /* No path contains the id of a mount, so only the journal can supply it. */
    if (user->kind != CLAIM__KIND__MOUNT ||
        agent_core_get_holder(host->agent_core, process->claim->id))
        field_set(&user->holder_id, process->claim->id);
    repeated_each (const VolumeUse, use, process->claim, uses) {
        VolumeUse *found = repeated_add(user, uses, MESSAGE_NEW(volume_use));
        field_set(&found->volume_id, use->volume_id);
        field_set(&found->path, user->kind == CLAIM__KIND__MOUNT ? use->path : nullptr);
        found->read_only = use->read_only;
    }
}

static const struct sim_disk *find_disk(const struct sim *sim, const struct sim_host *host,
                                        const char *volume_id)
{
    const char *handle = map_get(&host->volume_directories, volume_id);
    return handle ? map_get(&sim->disks, handle) : nullptr;
}

static void recover_from_kernel(const struct sim *sim, struct sim_host *host)
{
    cleanup_message KernelState *state = MESSAGE_NEW(kernel_state);
    list_each (struct map_entry, entry, &host->volume_directories.entries, link) {
        const struct sim_disk *disk = find_disk(sim, host, entry->key);
        KernelMount *mount = repeated_add(state, mounts, MESSAGE_NEW(kernel_mount));
        field_set(&mount->volume_id, entry->key);
        field_set(&mount->plugin, PLUGIN_ID);
        field_set(&mount->handle, entry->value);
        mount->staged = disk && disk->staged[host->index];
        mount->published = disk && disk->published[host->index];
        mount->device = MESSAGE_NEW(device);
    }
    list_each (struct sim_process, process, &host->processes, link)
        add_kernel_user(state, host, process);
    agent_core_recover(host->agent_core, state);
    list_each (struct sim_process, process, &host->processes, link) {
        Claim *claim = process->claim;
        if (claim->kind == CLAIM__KIND__MOUNT)
            field_set(&claim->id,
                      agent_core_find_mount_holder(host->agent_core, "", "", claim->uses[0]->path)
                          ->claim->id);
    }
}

void agent_start(struct sim *sim, struct sim_host *host)
{
    static PluginConfig plugin = PLUGIN_CONFIG__INIT, *const plugins[] = { &plugin };
    plugin.id = PLUGIN_ID;
    struct agent_core_config config = { .random = { { random_get_u64(&sim->random), sim->now_ms } },
                                        .boot_id = host->boot_id,
                                        .journal_id = host->journal_id,
                                        .is_rolled_back = host->is_journal_behind,
                                        .volumes_directory = "/volumes",
                                        .mounts_directory = "/mounts",
                                        .plugin_count = 1,
                                        .plugins = plugins,
                                        .watch_every_ms = 9000 };
    sim_trace(sim, "%s starts its agent", host->name);
    host->agent_core = agent_core_new(&config);
    host->commit_ms = NEVER;
    agent_begin_input(sim, host);
    list_each (struct map_entry, entry, &host->journal.entries, link) {
        const ProtobufCBinaryData *record = entry->value;
        struct error err;
        REQUIRE(sim,
                agent_core_load_record(host->agent_core, entry->key, record->data, record->len,
                                       &err) == 0,
                2, "%s", err.text);
    }
    agent_core_start(host->agent_core);
    agent_describe_host(sim, host);
    if (!host->journal_id)
        host->journal_id = xstrdup(agent_core_get_host(host->agent_core)->journal_id);
    recover_from_kernel(sim, host);
    cleanup_vector struct vector holders = agent_core_list_holders(host->agent_core);
    vector_each (const Holder, holder, &holders) {
        struct sim_process *process = find_process(host, holder->claim->id);
        if (process && holder->claim->work)
            process->healthy_ms = sim->now_ms;
        if (!process && holder->claim->kind != CLAIM__KIND__MOUNT &&
            holder->state == HOLDER__STATE__RUNNING)
            agent_core_handle_holder_stopped(host->agent_core, holder->claim->id, nullptr);
    }
    agent_run(sim, host);
}

void agent_crash(struct sim *sim, struct sim_host *host)
{
    if (!host->agent_core)
        return;
    sim_trace(sim, "%s loses its agent", host->name);
    agent_core_free(TAKE(host->agent_core));
    list_each (struct pending_action, pending, &host->uncommitted, link) {
        list_remove(&pending->link);
        action_free(pending->action);
        free(pending);
    }
    cloud_orphan_calls(sim, host, false);
    if (host->on)
        network_disconnect_agent(sim, host);
    host->session = 0;
}

void agent_roll_back_journal(struct sim *sim, struct sim_host *host)
{
    if (!sim->scenario.has_rollbacks)
        return;
    if (sim_draw_chance(sim, 30)) {
        records_copy(&host->journal_copy, &host->journal);
        return;
    }
    agent_crash(sim, host);
    bool is_removed = sim_draw_chance(sim, 25);
    sim_trace(sim, "%s's journal is %s", host->name, is_removed ? "removed" : "rolled back");
    if (is_removed)
        records_clear(&host->journal);
    else
        records_copy(&host->journal, &host->journal_copy);
    /* If the revision file goes back as well, only the kernel tells, and it shows no open call. */
    host->is_journal_behind |= cloud_has_node_call(sim, host) || sim_draw_chance(sim, 50);
    if (sim->detection_deadline_ms != NEVER)
        sim->detection_deadline_ms = sim->now_ms; /* this host may have been the only witness */
    if (host->on)
        agent_start(sim, host);
}

void host_free(struct sim_host *host)
{
    records_clear(&host->journal_copy);
    map_each (char, handle, &host->volume_directories)
        free(handle);
    map_done(&host->volume_directories);
    free(host->journal_id);
}

void host_boot(struct sim *sim, struct sim_host *host)
{
    host->on = true;
    host->driver_up = sim->faults_disabled || sim_draw_chance(sim, 80);
    snprintf(host->boot_id, sizeof host->boot_id, "boot-%" PRIu64, ++sim->next_id);
    agent_start(sim, host);
}

void host_power_off(struct sim *sim, struct sim_host *host)
{
    sim_trace(sim, "%s loses power", host->name);
    host->on = false;
    agent_crash(sim, host);
    cloud_orphan_calls(sim, host, true);
    list_each (struct sim_process, process, &host->processes, link)
        end_process(process);
    map_each (struct sim_disk, disk, &sim->disks)
        disk->staged[host->index] = disk->published[host->index] = false;
}

static void start_holder(struct sim *sim, struct sim_host *host, const Claim *claim)
{
    if (!find_process(host, claim->id)) {
        sim_trace(sim, "%s starts %s", host->name, claim->holder);
        check_holder_start(sim, host, claim);
        struct sim_process *process = xcalloc(1, sizeof *process);
        process->claim = message_copy(claim);
        process->healthy_ms = claim->work ? sim->now_ms + claim->work->min_healthy_ms : NEVER;
        process->exit_ms =
            claim->kind == CLAIM__KIND__COMMAND ? sim->now_ms + sim_draw_below(sim, 5000) : NEVER;
        list_append(&host->processes, &process->link);
        sim->start_count++;
    }
    agent_core_handle_holder_started(host->agent_core, claim->id, nullptr);
}

static void stop_holder(struct sim *sim, struct sim_host *host, const Claim *claim)
{
    struct sim_process *process = find_process(host, claim->id);
    if (process)
        process->exit_ms = sim->now_ms + sim_draw_below(sim, sim_draw_chance(sim, 20) ? 4000 : 5);
    else
        agent_core_handle_holder_stopped(host->agent_core, claim->id, nullptr);
}

static void run_local_step(struct sim *sim, struct sim_host *host,
                           const struct agent_action *action)
{
    const MountRecord *mount = ((const MountStep *)action->message)->mount;
    const struct sim_disk *disk = map_get(&sim->disks, mount->handle);
    OperationResult result = OPERATION_RESULT__INIT;
    Health health = HEALTH__INIT;
    Device device = DEVICE__INIT;
    health.volume_id = mount->volume_id;
    health.condition = sim_draw_chance(sim, 10) ? "cannot log in with " SECRET : "";
    result.status = OPERATION_RESULT__STATUS__OK;
    const struct sim_disk *mounted = find_disk(sim, host, mount->volume_id);
    bool is_mounted = mounted && (mounted->staged[host->index] || mounted->published[host->index]);
    if ((action->kind == ACTION_VERIFY_UNUSED && is_mounted) ||
        (action->kind == ACTION_VERIFY && !(disk && disk->published[host->index])) ||
        (action->kind == ACTION_VERIFY_UNUSED && !sim->faults_disabled &&
         sim_draw_chance(sim, 5))) {
        result.status = OPERATION_RESULT__STATUS__FAILED;
        result.message = "injected step failure";
    }
    if (action->kind == ACTION_PREPARE && !map_get(&host->volume_directories, mount->volume_id))
        map_put(&host->volume_directories, mount->volume_id, xstrdup(mount->handle));
    if (action->kind == ACTION_VERIFY_UNUSED && result.status == OPERATION_RESULT__STATUS__OK)
        free(map_remove(&host->volume_directories, mount->volume_id));
    agent_core_complete_step(host->agent_core, mount->volume_id, action->id,
                             &(struct step_result){ &result, &device, &health });
}

static void call_driver(struct sim *sim, struct sim_host *host, const struct agent_action *action)
{
    static const enum rpc rpcs[] = {
        [ACTION_STAGE] = RPC_STAGE,     [ACTION_PUBLISH] = RPC_PUBLISH,
        [ACTION_EXPAND] = RPC_EXPAND,   [ACTION_UNPUBLISH] = RPC_UNPUBLISH,
        [ACTION_UNSTAGE] = RPC_UNSTAGE,
    };
    const MountStep *step = action->message;
    Operation *operation = step->operation ? message_copy(step->operation) : MESSAGE_NEW(operation);
    field_set(&operation->volume_id, step->mount->volume_id);
    field_set(&operation->handle, step->mount->handle);
    operation->timeout_ms =
        action->deadline_ms > sim->now_ms ? action->deadline_ms - sim->now_ms : 0;
    cloud_start_call(sim, rpcs[action->kind], operation, host, action->id);
}

static void execute_pending(struct sim *sim, struct sim_host *host,
                            const struct pending_action *pending)
{
    struct agent_action *action = pending->action;
    bool is_connected = pending->session && pending->session == host->session;
    if (action->kind == ACTION_SAVE) {
        ProtobufCBinaryData record = message_pack(action->message);
        check_no_secret(sim, record.data, record.len);
        records_put(&host->journal, action->key, record.data, record.len);
        free(record.data);
    } else if (action->kind == ACTION_ERASE) {
        records_erase(&host->journal, action->key);
    } else if (action->kind == ACTION_SEND && is_connected) {
        network_send_to_leader(sim, host, message_copy(action->message));
    } else if (action->kind == ACTION_DISCONNECT && is_connected) {
        host->heard_ms = 0;
    } else if (action->kind == ACTION_START) {
        start_holder(sim, host, ((const Holder *)action->message)->claim);
    } else if (action->kind == ACTION_ADOPT) {
        struct sim_process *process =
            find_process(host, ((const Holder *)action->message)->claim->id);
        if (process)
            process->healthy_ms = sim->now_ms;
    } else if (action->kind == ACTION_STOP) {
        stop_holder(sim, host, ((const Holder *)action->message)->claim);
    } else if (action->kind >= ACTION_STATS) {
        run_local_step(sim, host, action);
    } else if (action->kind >= ACTION_STAGE) {
        call_driver(sim, host, action);
    }
}

static void collect_actions(struct sim_host *host)
{
    agent_core_run(host->agent_core);
    for (struct agent_action *action; (action = agent_core_pop_action(host->agent_core));) {
        struct pending_action *pending = xcalloc(1, sizeof *pending);
        *pending = (struct pending_action){ .action = action, .session = host->session };
        list_append(&host->uncommitted, &pending->link);
    }
}

/* Executes the first `count` actions, and then those that precede the next journal write. */
static void release_committed(struct sim *sim, struct sim_host *host, size_t count)
{
    sim->event_count++;
    for (;; count -= count > 0) {
        collect_actions(host);
        struct pending_action *pending =
            list_first(&host->uncommitted, struct pending_action, link);
        if (!pending || (!count && pending->action->kind <= ACTION_ERASE))
            break;
        list_remove(&pending->link);
        execute_pending(sim, host, pending);
        action_free(pending->action);
        free(pending);
    }
    if (host->uncommitted.count && host->commit_ms == NEVER)
        host->commit_ms = sim->now_ms + sim_draw_below(sim, sim_draw_chance(sim, 3) ? 400 : 4);
}

void agent_run(struct sim *sim, struct sim_host *host)
{
    release_committed(sim, host, 0);
}

static void report_health(struct sim *sim, struct sim_host *host, struct sim_process *process)
{
    bool is_failing = string_equal(process->claim->work->group->tasks[0]->command, "crash");
    Report report = REPORT__INIT;
    report.claim_id = process->claim->id;
    report.state = is_failing ? ALLOCATION__STATE__RESTARTING : ALLOCATION__STATE__HEALTHY;
    process->healthy_ms = NEVER;
    if (!agent_begin_input(sim, host))
        return;
    agent_core_report_task(host->agent_core, &report);
    agent_run(sim, host);
}

static void exit_process(struct sim *sim, struct sim_host *host, struct sim_process *process)
{
    cleanup_free char *id = xstrdup(process->claim->id);
    sim_trace(sim, "%s has stopped %s", host->name, process->claim->holder);
    end_process(process);
    if (!agent_begin_input(sim, host))
        return;
    agent_core_handle_holder_stopped(host->agent_core, id, nullptr);
    agent_run(sim, host);
}

void host_poll(struct sim *sim, struct sim_host *host, uint64_t *next_ms)
{
    list_each (struct sim_process, process, &host->processes, link) {
        if (sim_is_due(sim, process->exit_ms, next_ms))
            exit_process(sim, host, process);
        else if (sim_is_due(sim, process->healthy_ms, next_ms))
            report_health(sim, host, process);
    }
    if (!agent_begin_input(sim, host))
        return;
    if (sim_is_due(sim, host->commit_ms, next_ms)) {
        host->commit_ms = NEVER;
        host->is_journal_behind = false;
        if (sim->scenario.has_rollbacks && sim_draw_chance(sim, 10))
            records_copy(&host->journal_copy, &host->journal);
        release_committed(sim, host, host->uncommitted.count);
    }
    if (sim_is_due(sim, agent_core_get_next_timer_ms(host->agent_core), next_ms))
        agent_run(sim, host);
}
