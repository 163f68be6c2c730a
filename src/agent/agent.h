/* The daemon of one node: the I/O layer around the agent core, with the journal, the link to the
 * leader, the drivers' node services and the holders' runners. Loop thread only. */
#pragma once
#include "http/request.h"
#include "link/dialer.h"
#include "proto/config.pb-c.h"

struct agent;

/* Borrowed until agent_close. */
struct agent_config {
    /* `data_dir` is absolute. `plugins` lists those with a node service here, each with its socket.
     */
    const Config *settings;
    struct dialer_config dialer; /* its `host` is the node name; its `failed` callback also reports
                                    the agent's failures */
    /* Optional. Called once, on the first HelloReply from a leader. */
    void (*on_first_session)(void *context);
    void *context;
};

/* Loads the mounts and holders from the journal. The agent serves requests from then on. */
[[nodiscard]] int agent_open(struct event_base *loop, const struct agent_config *config,
                             struct agent **ret, struct error *err);
/* Commits pending changes, sends the shutdown notice, and calls `done`. Mounts and holders remain.
 */
void agent_stop(struct agent *agent, void (*done)(void *context), void *context);
/* Accepts nullptr. First close the listeners that route requests to `agent`. */
void agent_close(struct agent *agent);

/* Returns true, and takes ownership of `request`, if it matches one of the agent's routes. */
bool agent_dispatch_request(struct agent *agent, struct http_request *request);
/* The HTTP handler of a node without a server; `context` is the agent. Serves the agent's routes,
 * and forwards all other requests to the leader. */
void agent_handle_request(void *context, struct http_request *request);
