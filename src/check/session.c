#include "check/session.h"

#include "base/clock.h"
#include "base/event_loop.h"
#include "base/memory.h"
#include "base/string_util.h"
#include "model/message.h"

#include <signal.h>

static constexpr uint64_t SNAPSHOT_POLL_MS = 1000;

static void on_signal(evutil_socket_t, short, void *context)
{
    ((struct check_session *)context)->interrupted = true;
}

static void on_plugin_changed(void *context, const Plugin *)
{
    ((struct check_session *)context)->plugin_change_count++;
}

static struct csi_plugin *connect_plugin(struct check_session *session, const char *socket,
                                         enum csi_role role, Plugin **ret, struct error *err)
{
    struct csi_plugin_config config = { "check", socket, role, on_plugin_changed,
                                        .context = session };
    struct csi_plugin *plugin = csi_plugin_new(session->loop, &config);
    for (unsigned before = session->plugin_change_count;
         session->plugin_change_count == before && !session->interrupted;)
        event_base_loop(session->loop, EVLOOP_ONCE);
    *ret = message_copy(csi_plugin_get_state(plugin));
    if ((*ret)->ready)
        return plugin;
    error_fill(err, ERROR_UNAVAILABLE, "the driver at %s is not ready: %s", socket,
               string_or_default((*ret)->error, "interrupted"));
    csi_plugin_free(plugin);
    return nullptr;
}

int check_session_open(struct check_session *session, const struct check_config *config,
                       struct error *err)
{
    *session =
        (struct check_session){ config, event_loop_new(err), .report = MESSAGE_NEW(check_report) };
    if (!session->loop)
        return -1;
    signal(SIGPIPE, SIG_IGN);
    for (size_t i = 0; i < ARRAY_SIZE(session->signals); i++) {
        session->signals[i] = evsignal_new(session->loop, i ? SIGINT : SIGTERM, on_signal, session);
        event_add(session->signals[i], nullptr);
    }
    session->controller = connect_plugin(session, config->controller_socket, CSI_ROLE_CONTROLLER,
                                         &session->report->controller, err);
    if (session->controller)
        session->node = connect_plugin(session, config->node_socket, CSI_ROLE_NODE,
                                       &session->report->node, err);
    return session->node ? 0 : -1;
}

void check_session_close(struct check_session *session)
{
    csi_plugin_free(session->controller);
    csi_plugin_free(session->node);
    if (session->loop) {
        for (size_t i = 0; i < ARRAY_SIZE(session->signals); i++)
            event_free(session->signals[i]);
        event_base_free(session->loop);
    }
    message_free(session->result);
    message_free(session->report);
}

bool check_record_step(struct check_session *session, const char *name, uint64_t duration_us,
                       const char *error)
{
    CheckStep *step = repeated_add(session->report, steps, MESSAGE_NEW(check_step));
    field_set(&step->name, name);
    field_set(&step->error, error);
    step->duration_us = duration_us;
    session->report->failures += error != nullptr;
    if (session->config->on_step_done)
        session->config->on_step_done(step);
    return !error;
}

static void on_call_done(void *context, const OperationResult *result)
{
    ((struct check_session *)context)->result = message_copy(result);
}

static void on_stats_done(void *context, const OperationResult *result, const Health *)
{
    on_call_done(context, result);
}

/* Returns what went wrong, or nullptr. */
static const char *wait_for_result(struct check_session *session)
{
    message_free(TAKE(session->result));
    while (!session->result)
        event_base_loop(session->loop, EVLOOP_ONCE);
    return session->result->status == OPERATION_RESULT__STATUS__OK ? nullptr
                                                                   : session->result->message;
}

bool check_call_controller(struct check_session *session, const char *name, Step step,
                           Operation *operation)
{
    operation->step = step;
    csi_controller_call(session->controller, operation, on_call_done, session);
    const char *error = wait_for_result(session);
    return check_record_step(session, name, session->result->duration_us, error);
}

bool check_call_node(struct check_session *session, const char *name, const Operation *operation,
                     struct csi_node_call call)
{
    if (call.rpc == CSI_NODE_STATS)
        csi_node_get_stats(session->node, operation, &call, on_stats_done, session);
    else
        csi_node_call(session->node, operation, &call, on_call_done, session);
    const char *error = wait_for_result(session);
    return check_record_step(session, name, session->result->duration_us, error);
}

bool check_create_snapshot(struct check_session *session, Operation *operation)
{
    uint64_t start_us = clock_get_uptime_us();
    const char *error;
    operation->step = STEP__SNAPSHOT;
    for (;;) {
        csi_controller_call(session->controller, operation, on_call_done, session);
        if ((error = wait_for_result(session)) || session->result->disks[0]->ready)
            break;
        error = "it did not become ready in time";
        if (session->interrupted || clock_get_uptime_us() - start_us > operation->timeout_ms * 1000)
            break;
        event_base_loopexit(session->loop, TIMEVAL_MS(SNAPSHOT_POLL_MS));
        event_base_dispatch(session->loop);
    }
    return check_record_step(session, "snapshot", clock_get_uptime_us() - start_us, error);
}

bool check_last_call_may_have_acted(const struct check_session *session)
{
    return session->result->status != OPERATION_RESULT__STATUS__REFUSED &&
           session->result->status != OPERATION_RESULT__STATUS__UNSENT;
}
