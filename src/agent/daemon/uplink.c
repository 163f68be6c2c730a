/* The agent's end of the link: the session's life cycle, heartbeats and message routing. */
#include "agent/daemon/internal.h"
#include "base/log.h"

void uplink_send_hello_if_ready(struct agent *agent)
{
    if (!agent->is_connected || agent->unprobed_plugin_count || agent->is_hello_sent)
        return;
    agent->is_hello_sent = true;
    agent_core_handle_connect(agent_begin_core_input(agent));
}

static void on_link_connected(void *context)
{
    struct agent *agent = context;
    agent->is_connected = true;
    agent->session_id++;
    uplink_send_hello_if_ready(agent);
}

static void end_session(struct agent *agent)
{
    agent->is_connected = false;
    agent->session_id++;
    agent_core_handle_disconnect(agent_begin_core_input(agent));
    runner_table_notify_disconnect(agent);
}

static void on_link_disconnected(void *context, const struct error *)
{
    struct agent *agent = context;
    agent->is_hello_sent = false;
    end_session(agent);
}

/* Does not wait for a commit: a node with a full disk must not be considered unresponsive. */
static void send_heartbeat(struct agent *agent)
{
    Empty heartbeat = EMPTY__INIT;
    ToServer message = TO_SERVER__INIT;
    message.body_case = TO_SERVER__BODY_HEARTBEAT;
    message.heartbeat = &heartbeat;
    agent_send_message(agent, &message);
}

/* Holders must not wait for a leader that cannot commit, so the session is treated as ended. The
 * connection stays open until the stall ends, since a disconnected node could be fenced. */
static void handle_leader_stall(struct agent *agent, const char *reason)
{
    send_heartbeat(agent);
    if (!agent->is_connected)
        return;
    log_warning("the leader cannot write to its store: %s; until it can, this node starts new "
                "holders only on volumes that it already has mounted",
                reason);
    end_session(agent);
}

static void on_message_received(void *context, const ToAgent *message)
{
    struct agent *agent = context;
    if (message->body_case == TO_AGENT__BODY_STALLED)
        handle_leader_stall(agent, message->stalled);
    else if (!agent->is_connected)
        dialer_disconnect(agent->dialer,
                          "reconnecting because the leader can write to its store again");
    else if (message->body_case == TO_AGENT__BODY_HEARTBEAT)
        send_heartbeat(agent);
    else if (!runner_table_handle_message(agent, message))
        agent_core_handle_message(agent_begin_core_input(agent), message);

    if (message->body_case != TO_AGENT__BODY_HELLO_REPLY)
        return;
    runner_table_notify_connect(agent);
    if (!agent->has_had_session) {
        agent->has_had_session = true;
        if (agent->config.on_first_session)
            agent->config.on_first_session(agent->config.context);
    }
}

int uplink_open(struct agent *agent, struct error *err)
{
    static const struct dialer_events events = { on_link_connected, on_message_received,
                                                 on_link_disconnected };
    return dialer_open(agent->loop, &agent->config.dialer, &events, agent, &agent->dialer, err);
}

void uplink_fail_unsent_requests(struct agent *agent)
{
    vector_each (struct http_request, request, &agent->unsent_requests)
        http_reply_error(request, &AGENT_STOPPING_ERROR);
    vector_done(&agent->unsent_requests);
}
