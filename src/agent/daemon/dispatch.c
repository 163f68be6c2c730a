/* Runs the core once for all inputs of an event loop iteration, and executes its actions. */
#include "agent/api/long_poll.h"
#include "agent/daemon/internal.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/string_util.h"
#include "store/commit_waiter.h"

static void publish_holder_change(struct agent *agent, const Holder *holder)
{
    if (!string_is_empty(holder->error) && !holder->settled)
        log_warning("%s: %s", holder->claim->holder, holder->error);
    long_poll_notify_change(agent, holder);
}

static void execute_action(struct agent *agent, struct agent_action *action)
{
    switch (action->kind) {
    case ACTION_SEND:
        if (action->id == agent->session_id)
            agent_send_message(agent, action->message);
        break;
    case ACTION_DISCONNECT:
        if (action->id == agent->session_id)
            dialer_disconnect(agent->dialer, "the server is a former leader");
        break;
    case ACTION_CHANGED:
        publish_holder_change(agent, action->message);
        [[fallthrough]];
    case ACTION_START:
    case ACTION_STOP:
    case ACTION_ADOPT:
        runner_table_execute_action(agent, action->kind, action->message);
        break;
    default:
        return step_executor_start(agent, action);
    }
    action_free(action);
}

static void on_action_committed(void *context, const struct error *err)
{
    struct agent *agent = context;
    struct agent_action *action = list_first(&agent->pending_actions, struct agent_action, link);
    list_remove(&action->link);
    if (err)
        action_free(action);
    else
        execute_action(agent, action);
}

/* After a failed commit, actions stay queued until a retry succeeds, but HTTP requests fail at
 * once. */
static void on_commit_done(void *context, const struct error *err)
{
    struct agent *agent = context;
    if (!err || agent->is_closing)
        return;
    struct error failure = *err;
    error_prefix(&failure, JOURNAL_FAILURE_PREFIX);
    long_poll_fail_all(agent, &failure);
}

/* Takes ownership of `action`. Returns true if it changed the journal. */
static bool queue_action(struct agent *agent, struct agent_action *action)
{
    enum action_kind kind = action->kind;
    if (kind == ACTION_SAVE || kind == ACTION_ERASE) {
        if (kind == ACTION_SAVE)
            committer_put_message(agent->journal, action->key, action->message);
        else
            committer_erase(agent->journal, action->key);
        committer_end_transaction(agent->journal);
        action_free(action);
        return true;
    }
    if (kind == ACTION_SEND || kind == ACTION_DISCONNECT)
        action->id = agent->session_id;
    list_append(&agent->pending_actions, &action->link);
    committer_await_commit(agent->journal, on_action_committed, agent);
    return false;
}

static void arm_core_timer(struct agent *agent)
{
    uint64_t timer_ms = agent_core_get_next_timer_ms(agent->core), now_ms = clock_get_uptime_ms();
    if (!agent->is_dispatch_scheduled && timer_ms != UINT64_MAX)
        evtimer_add(agent->dispatch_event, TIMEVAL_MS(timer_ms > now_ms ? timer_ms - now_ms : 1));
}

void dispatch_run_core(evutil_socket_t, short, void *context)
{
    struct agent *agent = context;
    agent->is_dispatch_scheduled = false;
    size_t waiter_count = agent->commit_waiters.count;
    agent_core_set_time(agent->core, clock_get_uptime_ms());
    agent_core_run(agent->core);
    bool has_changes = false;
    for (struct agent_action *action; (action = agent_core_pop_action(agent->core));)
        has_changes |= queue_action(agent, action);
    if (has_changes)
        committer_await_result(agent->journal, on_commit_done, agent);
    commit_waiters_confirm(&agent->commit_waiters, waiter_count, agent->journal);
    arm_core_timer(agent);
}

void dispatch_close(struct agent *agent)
{
    long_poll_fail_all(agent, &AGENT_STOPPING_ERROR);
    commit_waiters_fail(&agent->commit_waiters, &AGENT_STOPPING_ERROR);
    committer_free(agent->journal); /* its callbacks may still use agent->journal */
    agent->journal = nullptr;
}
