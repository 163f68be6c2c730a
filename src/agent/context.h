/* The services that the agent provides to its runners and routes. Loop thread only. */
#pragma once
#include "agent/agent.h"
#include "agent/core/agent_core.h"
#include "store/committer.h"

/* Returns the core with its time set, and schedules a run in this event loop iteration. */
struct agent_core *agent_begin_core_input(struct agent *agent);
/* Calls `done` once all inputs to the core and all journal writes so far are durable, or with the
 * commit's error. It is called exactly once, and never from inside this function. */
void agent_await_commit(struct agent *agent, store_done_fn *done, void *context);
/* For a runner's records, whose keys start with "runner/". Call agent_await_commit afterwards. */
struct committer *agent_get_journal(struct agent *agent);

struct event_base *agent_get_loop(const struct agent *agent);
struct worker_pool *agent_get_worker_pool(const struct agent *agent);
const Config *agent_get_settings(const struct agent *agent);
/* Returns DATA_DIR/agent. */
const char *agent_get_state_directory(const struct agent *agent);
/* Sets a node attribute, such as "driver.docker". */
void agent_set_attribute(struct agent *agent, const char *key, const char *value);

/* Returns true if there is a session with the leader. */
bool agent_is_connected(const struct agent *agent);
/* Sends a message that bypasses the core, such as a relay. It is dropped without a session. */
void agent_send_message(struct agent *agent, const ToServer *message);
/* Forwards `request`, from http_request_new, to the leader with this node's permissions. */
void agent_forward_request(struct agent *agent, struct http_request *request);
