/* Tasks that run on this node but are missing from the journal. The task runner adopts one as soon
 * as the leader sends its spec; these functions need no spec. */
#pragma once
#include "agent/runner/runner.h"

/* Relative to the agent's directory. */
#define TASK_RUNS_PATH "tasks/runs"

static inline bool is_orphan_task(const Holder *holder)
{
    return holder->claim->kind == CLAIM__KIND__TASK && !holder->claim->work;
}

/* Sets *ret to whether a shim of the task `claim_id`, which has no binds, is running. Blocks. */
[[nodiscard]] int orphan_task_probe(const char *runs_directory, const char *claim_id, bool *ret,
                                    struct error *err);
/* Stops a task that the leader has no spec for either. Completes with
 * agent_core_handle_holder_stopped, with an error while a process of the task remains. */
void orphan_task_stop(struct agent *agent, const Holder *holder);
