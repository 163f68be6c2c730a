/* The agent core's life cycle, the loading of journal records, and the run loop. */
#include "agent/core/internal.h"

#include <assert.h>

struct agent_core *agent_core_new(const struct agent_core_config *config)
{
    struct agent_core *core = xmalloc(sizeof *core);
    *core = (struct agent_core){ .config = *config,
                                 .record = MESSAGE_NEW(agent_record),
                                 .host = MESSAGE_NEW(host),
                                 .next_timer_ms = UINT64_MAX };
    return core;
}

void agent_core_free(struct agent_core *core)
{
    if (!core)
        return;
    map_each (struct agent_holder, holder, &core->holders)
        holder_free(holder);
    map_each (struct agent_mount, mount, &core->mounts)
        mount_free(mount);
    list_each (struct agent_action, action, &core->actions, link)
        action_free(action);
    map_done(&core->holders);
    map_done(&core->mounts);
    map_done(&core->mounts_by_name);
    map_done(&core->holders_by_target);
    message_free(core->record);
    message_free(core->host);
    free(core);
}

int agent_core_load_record(struct agent_core *core, const char *key, const void *data, size_t size,
                           struct error *err)
{
    if (string_equal(key, KEY_AGENT)) {
        AgentRecord *record = message_unpack(&agent_record__descriptor, data, size);
        if (record) {
            message_free(core->record);
            core->record = record;
            return 0;
        }
    } else if (string_skip_prefix(key, KEY_MOUNT)) {
        cleanup_message MountRecord *record = message_unpack(&mount_record__descriptor, data, size);
        if (record && record->capability) {
            mount_load(core, TAKE(record));
            return 0;
        }
    } else if (string_skip_prefix(key, KEY_HOLDER)) {
        cleanup_message Holder *record = message_unpack(&holder__descriptor, data, size);
        if (record && record->claim) {
            holder_load(core, TAKE(record));
            return 0;
        }
    } else {
        return 0;
    }
    return error_set(err, ERROR_SYSTEM, "the journal's record %s is damaged", key);
}

void agent_core_start(struct agent_core *core)
{
    if (!string_is_empty(core->record->journal_id))
        return;
    char id[ID_SIZE];
    random_generate_id(&core->config.random, id);
    field_set(&core->record->journal_id, string_or_default(core->config.journal_id, id));
    outbox_save_agent_record(core);
}

void agent_core_set_host(struct agent_core *core, const Host *host)
{
    field_set_message(&core->host, host);
    field_set(&core->host->boot_id, core->config.boot_id);
    field_set(&core->host->journal_id, core->record->journal_id);
    outbox_send(core, HOST, host, core->host);
}

const Host *agent_core_get_host(const struct agent_core *core)
{
    return core->host;
}

void agent_core_set_time(struct agent_core *core, uint64_t now_ms)
{
    assert(now_ms >= core->now_ms);
    core->now_ms = now_ms;
}

uint64_t agent_core_get_next_timer_ms(const struct agent_core *core)
{
    return core->next_timer_ms;
}

static bool poll_timer(struct agent_core *core, uint64_t timer_ms)
{
    if (timer_ms > core->now_ms)
        agent_core_arm_timer(core, timer_ms);
    return timer_ms && timer_ms <= core->now_ms;
}

/* A linear scan is cheaper than sorted timers: no request waits for a timer, and periodic timers
 * are rounded so that they expire together. */
static void enqueue_expired_timers(struct agent_core *core)
{
    core->next_timer_ms = UINT64_MAX;
    if (poll_timer(core, core->revision_save_ms))
        outbox_flush_revision(core);
    map_each (struct agent_mount, mount, &core->mounts)
        if (poll_timer(core, mount->timer_ms))
            mount_enqueue(core, mount);
    map_each (struct agent_holder, holder, &core->holders)
        if (poll_timer(core, holder->stop_retry_ms))
            holder_enqueue(core, holder);
}

void agent_core_run(struct agent_core *core)
{
    if (core->now_ms >= core->next_timer_ms)
        enqueue_expired_timers(core);
    for (;;) {
        struct agent_holder *holder =
            list_first(&core->runnable_holders, struct agent_holder, run_link);
        struct agent_mount *mount =
            list_first(&core->runnable_mounts, struct agent_mount, run_link);
        if (holder) {
            list_remove(&holder->run_link);
            holder_reconcile(core, holder);
        } else if (mount) {
            list_remove(&mount->run_link);
            mount_reconcile(core, mount);
        } else {
            return;
        }
    }
}
