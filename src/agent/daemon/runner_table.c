/* Maps each claim kind to its runner, and makes all calls to the runners. */
#include "agent/daemon/internal.h"
#include "agent/runner/docker_plugin/plugin.h"
#include "agent/runner/orphan_task.h"
#include "agent/runner/task/runner.h"
#include "model/message.h"

const struct runner *const runners[RUNNER_COUNT] = {
    [CLAIM__KIND__MOUNT] = &mount_runner,
    [CLAIM__KIND__COMMAND] = &command_runner,
    [CLAIM__KIND__CONTAINER] = &docker_plugin_runner,
    [CLAIM__KIND__TASK] = &task_runner,
};

static_assert(ARRAY_SIZE(((struct agent *)nullptr)->runner_states) == RUNNER_COUNT);

int runner_table_open(struct agent *agent, const struct list *records, struct error *err)
{
    for (size_t kind = 0; kind < RUNNER_COUNT; kind++) {
        const struct runner *runner = runners[kind];
        if (runner && runner->open &&
            runner->open(agent, records, &agent->runner_states[kind], err) < 0)
            return -1;
    }
    cleanup_vector struct vector holders = agent_core_list_holders(agent->core);
    vector_each (const Holder, holder, &holders) {
        const struct runner *runner = runners[holder->claim->kind];
        if (holder->state != HOLDER__STATE__RUNNING || !runner || !runner->adopt ||
            is_orphan_task(holder))
            continue;
        cleanup_message Holder *copy = message_copy(holder);
        runner->adopt(agent->runner_states[holder->claim->kind], copy);
    }
    return 0;
}

void runner_table_close(struct agent *agent)
{
    for (size_t kind = 0; kind < RUNNER_COUNT; kind++)
        if (agent->runner_states[kind] && runners[kind]->close)
            runners[kind]->close(agent->runner_states[kind]);
}

void runner_table_execute_action(struct agent *agent, enum action_kind kind, const Holder *holder)
{
    const struct runner *runner = runners[holder->claim->kind];
    void *self = agent->runner_states[holder->claim->kind];
    if (kind == ACTION_START && runner && runner->start)
        runner->start(self, holder);
    else if (kind == ACTION_START)
        agent_core_handle_holder_started(agent_begin_core_input(agent), holder->claim->id, nullptr);
    else if (kind == ACTION_ADOPT)
        runner->adopt(self, holder);
    else if (kind == ACTION_STOP && is_orphan_task(holder))
        orphan_task_stop(agent, holder);
    else if (kind == ACTION_STOP && runner && runner->stop)
        runner->stop(self, holder);
    else if (kind == ACTION_CHANGED && runner && runner->changed)
        runner->changed(self, holder);
}

bool runner_table_handle_message(struct agent *agent, const ToAgent *message)
{
    const struct runner *runner = runners[CLAIM__KIND__TASK];
    void *self = agent->runner_states[CLAIM__KIND__TASK];
    if (message->body_case == TO_AGENT__BODY_PREPARE)
        runner->prepare(self, message->prepare);
    else if (message->body_case == TO_AGENT__BODY_RELAY)
        runner->relay(self, message->relay);
    else if (message->body_case == TO_AGENT__BODY_DISCARD_ALLOCATION)
        runner->discard(self, message->discard_allocation);
    else
        return false;
    return true;
}

void runner_table_notify_connect(struct agent *agent)
{
    runners[CLAIM__KIND__TASK]->connected(agent->runner_states[CLAIM__KIND__TASK]);
}

void runner_table_notify_disconnect(struct agent *agent)
{
    for (size_t kind = 0; kind < RUNNER_COUNT; kind++)
        if (runners[kind] && runners[kind]->disconnected)
            runners[kind]->disconnected(agent->runner_states[kind]);
}
