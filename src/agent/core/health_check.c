/* Probes of a ready mount: one before each new holder starts, and a periodic health check. */
#include "agent/core/internal.h"

static constexpr uint64_t HUNG_PROBE_MS = 5000;
static constexpr uint64_t SHORT_DELAY_MS = 1000;
static constexpr uint64_t STATS_TIMEOUT_MS = 4000;
/* Timers are rounded up to a multiple of this, so that many expire together. */
static constexpr uint64_t TIMER_GRANULARITY_MS = 250;

static uint64_t round_up_timer(uint64_t time_ms)
{
    return (time_ms / TIMER_GRANULARITY_MS + 1) * TIMER_GRANULARITY_MS;
}

static void schedule_check(struct agent_core *core, struct agent_mount *mount, uint64_t delay_ms)
{
    /* The jitter spreads the probes of mounts that became ready together. */
    uint64_t jitter_ms = random_get_below(&core->config.random, delay_ms / 2 + 1);
    mount->health_check_ms = round_up_timer(core->now_ms + delay_ms - jitter_ms);
}

void health_check_schedule_soon(struct agent_core *core, struct agent_mount *mount)
{
    if (!core->config.watch_every_ms)
        return;
    schedule_check(core, mount, SHORT_DELAY_MS);
    mount_enqueue(core, mount);
}

static void send_health(struct agent_core *core, struct agent_mount *mount, const Health *measured)
{
    Health health = measured ? *measured : (Health)HEALTH__INIT;
    health.volume_id = mount->id;
    health.by_agent = mount->condition != nullptr;
    if (mount->condition)
        health.condition = mount->condition;
    outbox_send(core, HEALTH, health, &health);
}

static void set_condition(struct agent_core *core, struct agent_mount *mount, const char *condition)
{
    free(mount->condition);
    mount->condition = condition ? xstrdup(condition) : nullptr;
    mount_enqueue_holders(core, mount);
}

bool health_check_poll_hung_probe(struct agent_core *core, struct agent_mount *mount)
{
    if (!mount->step.id || mount->step.kind != ACTION_VERIFY)
        return false;
    uint64_t hung_ms = mount->step.start_ms + HUNG_PROBE_MS;
    if (core->now_ms < hung_ms)
        mount_arm_timer(core, mount, round_up_timer(hung_ms));
    return core->now_ms >= hung_ms;
}

static bool has_stats(const struct agent_core *core, const struct agent_mount *mount)
{
    const Plugin *plugin = agent_core_get_plugin(core, mount->record->plugin);
    return plugin->ready && plugin->features->stats;
}

static void start_probe(struct agent_core *core, struct agent_mount *mount, enum action_kind kind,
                        bool is_periodic)
{
    outbox_start_step(core, mount, kind, core->now_ms + STATS_TIMEOUT_MS);
    mount->step.purpose = is_periodic ? PURPOSE_HEALTH_CHECK : PURPOSE_HOLDER_START;
    if (kind == ACTION_VERIFY)
        mount->needs_verification = false;
}

/* While the mount has a `condition`, a new holder waits for the next scheduled probe, which
 * rate-limits failing probes. */
void health_check_reconcile(struct agent_core *core, struct agent_mount *mount)
{
    if (!mount_is_usable(mount))
        return;
    bool is_due = mount->health_check_ms && mount->health_check_ms <= core->now_ms;
    if (is_due && core->config.watch_every_ms)
        schedule_check(core, mount, core->config.watch_every_ms);
    else if (is_due)
        mount->health_check_ms = 0;

    if (mount->needs_verification && mount->step.kind == ACTION_STATS)
        mount->step.id = 0; /* a holder does not wait for statistics */
    if (mount->step.id) {
        if (health_check_poll_hung_probe(core, mount) && (is_due || !mount->condition)) {
            set_condition(core, mount, "the mount does not respond");
            send_health(core, mount, nullptr);
        }
    } else if (!mount->record->trusted &&
               (is_due || (mount->needs_verification && !mount->condition))) {
        start_probe(core, mount, ACTION_VERIFY, is_due);
    } else if (is_due && has_stats(core, mount)) {
        start_probe(core, mount, ACTION_STATS, true);
    }
    if (mount->needs_verification && mount->condition &&
        (!mount->health_check_ms ||
         mount->health_check_ms > core->now_ms + SHORT_DELAY_MS + TIMER_GRANULARITY_MS))
        schedule_check(core, mount, SHORT_DELAY_MS);
    if (mount->health_check_ms)
        mount_arm_timer(core, mount, mount->health_check_ms);
    health_check_poll_hung_probe(core, mount);
}

bool health_check_report_repair(struct agent_core *core, struct agent_mount *mount,
                                const struct step_result *step_result)
{
    if (!step_result->health)
        return false;
    Health health = *step_result->health;
    /* A failed file system can be remounted only when no holder references its superblock. */
    if (health.filesystem_failed && !mount_get_started_holder_name(mount))
        health.repair = REPAIR__DEAD;
    if (health.repair == REPAIR__NO_REPAIR)
        return false;
    set_condition(core, mount, step_result->operation_result->message);
    send_health(core, mount, &health);
    return true;
}

static void handle_probe_failure(struct agent_core *core, struct agent_mount *mount,
                                 const struct step_result *step_result)
{
    bool is_unmounted = step_result->operation_result->code == STEP_ERROR_NOT_MOUNTED;
    if (!health_check_report_repair(core, mount, step_result) && !is_unmounted) {
        set_condition(core, mount, step_result->operation_result->message);
        send_health(core, mount, nullptr);
        return;
    }
    mount_invalidate(mount->record);
    outbox_save_mount(core, mount);
    if (is_unmounted)
        outbox_send_hello(core); /* the leader then requests a new mount */
}

void health_check_handle_result(struct agent_core *core, struct agent_mount *mount,
                                const struct step_result *step_result)
{
    bool is_verify_step = mount->step.kind == ACTION_VERIFY;
    if (!mount->record->ready)
        return;
    if (is_verify_step && step_result->operation_result->status != OPERATION_RESULT__STATUS__OK)
        return handle_probe_failure(core, mount, step_result);

    bool has_recovered = mount->condition;
    set_condition(core, mount, nullptr);
    if (mount->step.purpose == PURPOSE_HOLDER_START && !has_recovered)
        return;
    if (is_verify_step) {
        field_set_message(&mount->usage, step_result->health);
        if (!mount->operations.count && has_stats(core, mount))
            return start_probe(core, mount, ACTION_STATS, true);
    }
    /* If the driver returned no statistics, send those from statfs. */
    cleanup_message Health *usage = TAKE(mount->usage);
    if (step_result->health || usage)
        send_health(core, mount, step_result->health ? step_result->health : usage);
}
