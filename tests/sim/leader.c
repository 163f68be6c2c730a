/* The leader's simulated I/O layer: effects wait for commits, and a crash loses all that is not
 * committed. */
#include "sim.h"

#include "core/request.h"

#include <sys/param.h>

static const uint64_t wall_start_ms = 1800000000000;

struct pending_sim_effect {
    struct link link;
    struct effect *effect; /* nullptr for an acknowledgement */
    uint64_t session;
    char acknowledged_id[ID_SIZE];
};

void leader_report_controller(struct sim *sim)
{
    cleanup_message Plugin *plugin = cloud_describe_plugin(sim, nullptr);
    if (!leader_begin_input(sim))
        return;
    core_handle_controller_status(sim->core, plugin);
    leader_run(sim);
}

void leader_start(struct sim *sim)
{
    sim->epoch = MAX(sim->epoch + 1, wall_start_ms + sim->now_ms);
    sim->restoring = store_begin_term(sim);
    struct core_config config = { .random = { { random_get_u64(&sim->random), sim->now_ms } },
                                  .epoch = sim->epoch,
                                  .node_timeout_ms = NODE_TIMEOUT_MS,
                                  .sweep_every_ms = 15000,
                                  .has_earlier_terms = sim->now_ms > 0,
                                  .can_fence = sim->scenario.can_fence,
                                  .previous_leader_may_run = sim_draw_chance(sim, 30) };
    PluginConfig plugin = PLUGIN_CONFIG__INIT;
    plugin.id = PLUGIN_ID;
    plugin.audit_every_ms = 7000;
    plugin.timeout_ms = CALL_TIMEOUT_MS;
    plugin.max_calls_per_node = sim_draw_chance(sim, 20);
    sim_trace(sim, "leader starts");
    sim->core = core_new(&config);
    sim->resume_ms = 0;
    sim->commit_ms = NEVER;
    leader_begin_input(sim);
    core_add_controller(sim->core, &plugin);
    list_each (struct map_entry, entry, &sim->store.entries, link) {
        const ProtobufCBinaryData *record = entry->value;
        struct error err;
        REQUIRE(sim, core_load(sim->core, entry->key, record->data, record->len, &err) == 0, 2,
                "%s", err.text);
    }
    core_start(sim->core, sim->restoring);
    check_acknowledged_volumes(sim);
    leader_run(sim);
    leader_report_controller(sim);
}

void leader_crash(struct sim *sim)
{
    if (!sim->core)
        return;
    sim_trace(sim, "leader crashes");
    core_free(TAKE(sim->core));
    list_each (struct pending_sim_effect, pending, &sim->uncommitted, link) {
        list_remove(&pending->link);
        arena_free(pending->effect);
        free(pending);
    }
    cloud_orphan_calls(sim, nullptr, false);
    for (struct sim_host *host = sim->hosts; host < sim->hosts + sim->scenario.host_count; host++) {
        if (host->session)
            network_send_to_agent(sim, host, nullptr);
        host->leader_session = 0;
        host->is_fence_pending = false;
        cloud_untrack_calls(sim, host);
    }
}

bool leader_begin_input(struct sim *sim)
{
    if (!sim->core || sim->now_ms < sim->resume_ms)
        return false;
    core_set_time(core_begin_input(sim->core), sim->now_ms, wall_start_ms + sim->now_ms);
    return true;
}

static void trace_event(struct sim *sim, const struct effect *effect)
{
    check_no_secret(sim, effect->data, effect->size);
    if (!sim->trace)
        return;
    cleanup_message Event *event = message_unpack(&event__descriptor, effect->data, effect->size);
    sim_trace(sim, "  %s %s %s: %s", event->kind, event->name, event->node, event->text);
}

static void send_revision(struct sim *sim, struct sim_host *host)
{
    ToAgent *message = MESSAGE_NEW(to_agent);
    message->body_case = TO_AGENT__BODY_STORE_REVISION;
    message->store_revision = host->sent_revision = sim->revision;
    network_send_to_agent(sim, host, message);
}

static void send_to_agent(struct sim *sim, const struct pending_sim_effect *pending)
{
    const struct effect *effect = pending->effect;
    struct sim_host *host = host_find_by_name(sim, effect->target);
    if (!pending->session || pending->session != host->session)
        return;
    cleanup_message ToAgent *message =
        effect->kind == EFFECT_DISCONNECT
            ? nullptr
            : message_unpack(&to_agent__descriptor, effect->data, effect->size);
    if (message && message->body_case == TO_AGENT__BODY_OPERATION)
        cloud_record_operation(sim, message->operation);
    bool is_welcome = message && message->body_case == TO_AGENT__BODY_HELLO_REPLY;
    if (message && !is_welcome && host->sent_revision != sim->revision)
        send_revision(sim, host);
    network_send_to_agent(sim, host, TAKE(message));
    if (is_welcome)
        send_revision(sim, host);
}

static void execute_pending(struct sim *sim, const struct pending_sim_effect *pending)
{
    const struct effect *effect = pending->effect;
    if (!effect) {
        if (!map_get(&sim->deleted_volume_ids, pending->acknowledged_id))
            map_put(&sim->acknowledged_volume_ids, pending->acknowledged_id, sim);
    } else if (effect->kind == EFFECT_CALL) {
        Operation *operation = message_unpack(&operation__descriptor, effect->data, effect->size);
        check_call_is_durable(sim, operation);
        cloud_start_call(sim, RPC_CONTROLLER, operation, nullptr, 0);
    } else if (effect->kind == EFFECT_SEND || effect->kind == EFFECT_DISCONNECT) {
        send_to_agent(sim, pending);
    } else if (effect->kind == EFFECT_FENCE) {
        struct sim_host *host = host_find_by_name(sim, effect->target);
        host->fence_ms = sim->now_ms + sim_draw_below(sim, 3000);
        host->is_fence_pending = true;
    } else if (effect->kind == EFFECT_EVENT) {
        trace_event(sim, effect);
    }
}

/* Commits `changes` transactions, and executes the effects that precede the next one. */
static void release_committed(struct sim *sim, size_t changes)
{
    list_each (struct pending_sim_effect, pending, &sim->uncommitted, link) {
        const struct effect *effect = pending->effect;
        if (effect && effect->kind <= EFFECT_COMMIT && !changes)
            break;
        if (effect && effect->kind == EFFECT_SAVE)
            records_put(&sim->store, effect->target, effect->data, effect->size);
        else if (effect && effect->kind == EFFECT_ERASE)
            records_erase(&sim->store, effect->target);
        else if (effect && effect->kind == EFFECT_COMMIT)
            store_commit_revision(sim);
        else
            execute_pending(sim, pending);
        changes -= effect && effect->kind == EFFECT_COMMIT;
        list_remove(&pending->link);
        arena_free(pending->effect);
        free(pending);
    }
    if (!sim->uncommitted.count && sim->restoring) {
        sim->restoring = false;
        store_end_start(sim);
    }
    if (sim->uncommitted.count && sim->commit_ms == NEVER)
        sim->commit_ms = sim->now_ms + sim_draw_below(sim, sim_draw_chance(sim, 3) ? 400 : 4);
}

static struct pending_sim_effect *queue_effect(struct sim *sim, struct effect *effect)
{
    struct pending_sim_effect *pending = xcalloc(1, sizeof *pending);
    pending->effect = effect;
    list_append(&sim->uncommitted, &pending->link);
    return pending;
}

void leader_run(struct sim *sim)
{
    sim->event_count++;
    core_run(sim->core);
    for (struct effect *effect; (effect = core_take_effect(sim->core));) {
        struct pending_sim_effect *pending = queue_effect(sim, effect);
        if (effect->kind != EFFECT_SEND && effect->kind != EFFECT_DISCONNECT)
            continue;
        struct sim_host *host = host_find_by_name(sim, effect->target);
        pending->session = host->leader_session;
        if (effect->kind != EFFECT_DISCONNECT)
            continue;
        host->leader_session = 0;
        const struct node *node = map_get(&sim->core->nodes, host->name);
        if (node && node->record->unreported)
            cloud_untrack_calls(sim, host); /* the leader has learned of its fence */
    }
    check_idle_core(sim);
    release_committed(sim, 0);
}

void leader_acknowledge_volume(struct sim *sim, const char *volume_id)
{
    memcpy(queue_effect(sim, nullptr)->acknowledged_id, volume_id, ID_SIZE);
    release_committed(sim, 0);
}

static void complete_fence(struct sim *sim, struct sim_host *host)
{
    bool off = sim->faults_disabled || sim_draw_chance(sim, 75);
    host->fence_ms = NEVER;
    if (off || sim_draw_chance(sim, 20))
        host_power_off(sim, host);
    if (!host->is_fence_pending)
        return;
    sim->fence_count += off;
    host->is_fence_pending = false;
    core_handle_fence_result(sim->core, host->name, off, "injected fence failure");
    leader_run(sim);
}

void leader_poll(struct sim *sim, uint64_t *next_ms)
{
    if (sim->core && !leader_begin_input(sim)) {
        sim_is_due(sim, sim->resume_ms, next_ms);
        return;
    }
    for (struct sim_host *host = sim->hosts; host < sim->hosts + sim->scenario.host_count; host++)
        if (sim_is_due(sim, host->fence_ms, next_ms))
            complete_fence(sim, host);
    if (!sim->core)
        return;
    if (sim_is_due(sim, sim->commit_ms, next_ms)) {
        sim->commit_ms = NEVER;
        release_committed(sim, 1 + sim_draw_below(sim, 3));
    }
    if (sim_is_due(sim, core_get_next_timer_ms(sim->core), next_ms))
        leader_run(sim);
}
