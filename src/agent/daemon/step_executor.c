/* Executes mount steps: CSI node calls through their plugin, and the others on a worker thread. */
#include "agent/daemon/internal.h"
#include "agent/system/mount_steps.h"
#include "base/clock.h"
#include "base/system/worker.h"
#include "csi/plugin.h"

static const struct {
    enum csi_rpc rpc;
    mount_step_fn *worker_function;
} step_handlers[] = {
    [ACTION_STAGE] = { .rpc = CSI_STAGE },
    [ACTION_PUBLISH] = { .rpc = CSI_PUBLISH },
    [ACTION_EXPAND] = { .rpc = CSI_NODE_EXPAND },
    [ACTION_UNPUBLISH] = { .rpc = CSI_UNPUBLISH },
    [ACTION_UNSTAGE] = { .rpc = CSI_UNSTAGE },
    [ACTION_STATS] = { .rpc = CSI_NODE_STATS },
    [ACTION_PREPARE] = { .worker_function = mount_step_prepare },
    [ACTION_VERIFY] = { .worker_function = mount_step_verify },
    [ACTION_EVICT] = { .worker_function = mount_step_evict },
    [ACTION_VERIFY_UNUSED] = { .worker_function = mount_step_verify_unused },
};

struct step_execution {
    struct agent *agent;
    struct agent_action *action;
    struct mount_probe probe;
    struct error *failure; /* of a worker step, or nullptr */
};

static void complete_step(struct step_execution *execution, const struct step_result *step_result)
{
    const MountStep *step = execution->action->message;
    agent_core_complete_step(agent_begin_core_input(execution->agent), step->mount->volume_id,
                             execution->action->id, step_result);
    action_free(execution->action);
    free(execution->failure);
    free(execution);
}

static void run_worker_step(void *context)
{
    struct step_execution *execution = context;
    struct error err;
    if (step_handlers[execution->action->kind].worker_function(execution->action->message,
                                                               &execution->probe, &err) < 0) {
        execution->failure = xmalloc(sizeof err);
        *execution->failure = err;
    }
}

static void on_worker_step_done(void *context)
{
    struct step_execution *execution = context;
    OperationResult result = OPERATION_RESULT__INIT;
    result.status =
        execution->failure ? OPERATION_RESULT__STATUS__FAILED : OPERATION_RESULT__STATUS__OK;
    if (execution->failure) {
        result.message = execution->failure->text;
        result.code =
            execution->failure->code == ERROR_NOT_FOUND ? STEP_ERROR_NOT_MOUNTED : GRPC_INTERNAL;
    }
    complete_step(execution, &(struct step_result){ &result, &execution->probe.device,
                                                    &execution->probe.health });
}

static void on_stats_done(void *execution, const OperationResult *result, const Health *health)
{
    complete_step(execution, &(struct step_result){ .operation_result = result, .health = health });
}

static void on_call_done(void *execution, const OperationResult *result)
{
    on_stats_done(execution, result, nullptr);
}

static void fail_unsent(struct step_execution *execution, char *reason)
{
    OperationResult result = OPERATION_RESULT__INIT;
    result.status = OPERATION_RESULT__STATUS__UNSENT;
    result.message = reason;
    on_call_done(execution, &result);
}

static void call_driver(struct step_execution *execution)
{
    const struct agent_action *action = execution->action;
    const MountStep *step = action->message;
    struct csi_plugin *plugin = host_find_plugin(execution->agent, step->mount->plugin);
    uint64_t now_ms = clock_get_uptime_ms();
    if (!plugin)
        return fail_unsent(execution, "the plugin is not configured on this node");
    if (action->deadline_ms <= now_ms)
        return fail_unsent(execution, "the operation timed out while the node wrote its journal");
    struct csi_node_call call = { .rpc = step_handlers[action->kind].rpc,
                                  .staging_path = step->mount->staging_path,
                                  .target_path = step->mount->target_path,
                                  .timeout_ms = action->deadline_ms - now_ms };
    if (action->kind == ACTION_STATS)
        csi_node_get_stats(plugin, step->operation, &call, on_stats_done, execution);
    else
        csi_node_call(plugin, step->operation, &call, on_call_done, execution);
}

void step_executor_start(struct agent *agent, struct agent_action *action)
{
    struct step_execution *execution = xmalloc(sizeof *execution);
    *execution = (struct step_execution){ agent, action, .probe = { DEVICE__INIT, HEALTH__INIT } };
    if (step_handlers[action->kind].worker_function)
        worker_pool_submit(agent->workers, run_worker_step, on_worker_step_done, execution);
    else
        call_driver(execution);
}
