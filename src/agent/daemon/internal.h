/* Declarations shared by the daemon's files, from the lowest layer to the highest. */
#pragma once
#include "agent/state.h"

/* runner_table.c */
/* Opens each runner, and passes it the holders that are running. `records` is the whole journal. */
[[nodiscard]] int runner_table_open(struct agent *agent, const struct list *records,
                                    struct error *err);
void runner_table_close(struct agent *agent);
/* Executes an action whose message is `holder`. */
void runner_table_execute_action(struct agent *agent, enum action_kind kind, const Holder *holder);
/* Returns true if `message` is for the task runner, and has been passed to it. */
bool runner_table_handle_message(struct agent *agent, const ToAgent *message);
void runner_table_notify_connect(struct agent *agent);
void runner_table_notify_disconnect(struct agent *agent);

/* uplink.c */
[[nodiscard]] int uplink_open(struct agent *agent, struct error *err);
/* Sends the hello once the link is connected and all plugins have been probed. */
void uplink_send_hello_if_ready(struct agent *agent);
/* Fails the requests that agent_forward_request received after the dialer was closed. */
void uplink_fail_unsent_requests(struct agent *agent);

/* host.c */
/* Sets agent->boot_id and agent->host. */
[[nodiscard]] int host_read_facts(struct agent *agent, struct error *err);
void host_open_plugins(struct agent *agent);
void host_close_plugins(struct agent *agent);
/* Returns nullptr for an unknown `id`. */
struct csi_plugin *host_find_plugin(const struct agent *agent, const char *id);

/* step_executor.c */
/* Takes ownership of `action`, which is a mount step. */
void step_executor_start(struct agent *agent, struct agent_action *action);

/* dispatch.c */
/* The callback of agent->dispatch_event. */
void dispatch_run_core(evutil_socket_t, short, void *context);
/* Fails all waiting requests and commit waiters, and frees the journal's committer. */
void dispatch_close(struct agent *agent);
