#pragma once
#include "agent/runner/task/state.h"

/* Responds to a FETCH_LOG relay with the chunk of a task's log at request->offset. */
void log_reader_handle_request(struct task_runner_state *runner, const Relay *request);
