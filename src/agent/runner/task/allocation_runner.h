/* The lifecycle of one task claim on this node. Its volumes are released only after every process
 * and container of its tasks is known to be gone. */
#pragma once
#include "agent/runner/task/state.h"

#include <event2/util.h>

void allocation_runner_start(struct task_runner_state *runner, const Holder *holder);
void allocation_runner_adopt(struct task_runner_state *runner, const Holder *holder);
/* Stops all tasks. Only the first call's `final_state` applies. */
void allocation_runner_stop(struct allocation_runner *allocation, Allocation__State final_state);
/* Leaves the tasks running. */
void allocation_runner_free(struct allocation_runner *allocation);

/* The on_disk_ready, on_disk_wait and launch_timer callbacks of struct task_runner_state. */
void allocation_runner_handle_disk_ready(struct allocation_runner *allocation,
                                         const char *loss_reason);
void allocation_runner_report_disk_wait(struct allocation_runner *allocation, const char *reason);
void allocation_runner_launch_next(evutil_socket_t, short, void *context);
