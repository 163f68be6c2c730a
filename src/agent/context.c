#include "agent/context.h"

#include "agent/state.h"
#include "base/clock.h"
#include "http/forward.h"
#include "model/message.h"
#include "model/pairs.h"
#include "store/commit_waiter.h"

struct agent_core *agent_begin_core_input(struct agent *agent)
{
    agent_core_set_time(agent->core, clock_get_uptime_ms());
    if (!agent->is_dispatch_scheduled)
        event_active(agent->dispatch_event, EV_TIMEOUT, 0);
    agent->is_dispatch_scheduled = true;
    return agent->core;
}

void agent_await_commit(struct agent *agent, store_done_fn *done, void *context)
{
    commit_waiters_add(&agent->commit_waiters, done, context);
    agent_begin_core_input(agent);
}

struct committer *agent_get_journal(struct agent *agent)
{
    return agent->journal;
}

struct event_base *agent_get_loop(const struct agent *agent)
{
    return agent->loop;
}

struct worker_pool *agent_get_worker_pool(const struct agent *agent)
{
    return agent->workers;
}

const Config *agent_get_settings(const struct agent *agent)
{
    return agent->config.settings;
}

const char *agent_get_state_directory(const struct agent *agent)
{
    return agent->directory;
}

void agent_set_attribute(struct agent *agent, const char *key, const char *value)
{
    pairs_set(agent->host, attributes, key, value);
    agent_core_set_host(agent_begin_core_input(agent), agent->host);
}

bool agent_is_connected(const struct agent *agent)
{
    return agent->is_connected;
}

void agent_send_message(struct agent *agent, const ToServer *message)
{
    if (agent->is_hello_sent && agent->dialer)
        dialer_send(agent->dialer, message);
}

static void on_client_disconnected(void *forwarded_request, struct http_request *request)
{
    forwarder_cancel_request(forwarded_request);
    http_reply_error(request, &CLIENT_DISCONNECTED_ERROR);
}

void agent_forward_request(struct agent *agent, struct http_request *request)
{
    if (!agent->dialer)
        return vector_append(&agent->unsent_requests, request);
    cleanup_message ForwardRequest *forward = http_request_to_forward(request);
    http_set_disconnect_callback(
        request, on_client_disconnected,
        dialer_forward(agent->dialer, forward, http_reply_forwarded, request));
}
