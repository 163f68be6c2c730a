/* Removes allocation and run directories that are unused for RETENTION_MS. An allocation directory
 * is removed only if the leader confirms that no task waits for its ephemeral disk. */
#pragma once
#include "agent/runner/task/state.h"

/* Discards expired run directories, and calls expiry_report_allocations. */
void expiry_start_pass(struct task_runner_state *runner);
/* Sends the IDs of expired allocation directories to the leader, for confirmation. */
void expiry_report_allocations(struct task_runner_state *runner);
/* Removes the directory of `id`, an allocation or claim ID, if it is still expired and unused. */
void expiry_discard_directory(struct task_runner_state *runner, const char *id);
