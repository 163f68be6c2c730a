#include "agent/runner/task/state.h"

#include "base/string_util.h"

void task_runner_send_relay(struct agent *agent, Relay *relay)
{
    ToServer message = TO_SERVER__INIT;
    message.body_case = TO_SERVER__BODY_RELAY;
    message.relay = relay;
    agent_send_message(agent, &message);
}

bool task_runner_has_allocation(const struct task_runner_state *runner, const char *allocation_id)
{
    map_each (struct allocation_runner, allocation, &runner->allocations)
        if (string_equal(allocation->spec->allocation_id, allocation_id))
            return true;
    return false;
}
