/* Sends the CSI call for an operation and reports its result. */
#include "base/arena.h"
#include "base/clock.h"
#include "base/string_util.h"
#include "csi/internal.h"
#include "model/message.h"
#include "model/redact.h"

#include <assert.h>

struct csi_call {
    struct link link; /* in plugin->unsent_calls */
    struct csi_exchange exchange;
    struct csi_plugin *plugin;
    uint64_t operation_id, started_us;
    struct event *unsent_event; /* reports an unsent call's result */
    enum grpc_code unsent_code;
    char *unsent_reason;
    csi_done_fn *done;
    csi_stats_fn *stats_done;
    void *context;
};

static void on_call_done(void *context, const void *response, const struct grpc_status *status)
{
    struct csi_call *call = context;
    struct csi_exchange *exchange = &call->exchange;
    OperationResult *result = &exchange->result;
    csi_exchange_set_result(exchange, response, status);
    result->id = call->operation_id;
    result->duration_us = status->sent ? clock_get_uptime_us() - call->started_us : 0;
    if (call->done)
        call->done(call->context, result);
    else
        call->stats_done(call->context, result,
                         result->status == OPERATION_RESULT__STATUS__OK ? &exchange->health
                                                                        : nullptr);
    csi_allocations_free(&exchange->allocations);
    message_free(exchange->sensitive);
    free(exchange->target_id);
    free(call->unsent_reason);
    arena_free(call);
}

static bool can_send(void *context)
{
    const struct csi_plugin_config *config = &((struct csi_call *)context)->plugin->config;
    return !config->can_send || config->can_send(config->context);
}

static void on_unsent_event(evutil_socket_t, short, void *context)
{
    struct csi_call *call = context;
    list_remove(&call->link);
    event_free(call->unsent_event);
    on_call_done(
        call, nullptr,
        &(struct grpc_status){ .code = call->unsent_code, .message = call->unsent_reason });
}

void csi_complete_unsent_calls(struct csi_plugin *plugin)
{
    list_each (struct csi_call, call, &plugin->unsent_calls, link)
        on_unsent_event(-1, 0, call);
}

static void fail_unsent(struct csi_call *call, enum grpc_code code, const char *reason)
{
    call->unsent_code = code;
    call->unsent_reason = xasprintf("not sent: %s", reason);
    call->unsent_event = evtimer_new(call->plugin->loop, on_unsent_event, call);
    list_append(&call->plugin->unsent_calls, &call->link);
    event_active(call->unsent_event, EV_TIMEOUT, 0);
}

static struct csi_call *start_call(struct csi_plugin *plugin, enum csi_rpc rpc,
                                   const Operation *operation, const struct csi_node_call *node,
                                   void *context)
{
    const Plugin *state = plugin->state;
    const char *target_id = rpc == CSI_LIST_VOLUMES ? operation->page_token
                            : rpc == CSI_NODE_STATS ? operation->volume_id
                                                    : operation->handle;
    struct csi_call *call = arena_allocate(sizeof *call);
    *call =
        (struct csi_call){ .exchange = { .rpc = rpc,
                                         .sensitive = message_copy(operation->sensitive),
                                         .target_id = xstrdup(string_or_default(target_id, "")),
                                         .bytes = operation->bytes,
                                         .member_count = operation->n_members,
                                         .lists_attachments = state->features->list_attachments },
                           .plugin = plugin,
                           .operation_id = operation->id,
                           .started_us = clock_get_uptime_us(),
                           .context = context };
    redact_merge_sensitive(&call->exchange.sensitive, operation->sent_secrets);
    if (!state->ready) {
        fail_unsent(call, GRPC_UNAVAILABLE, state->error);
        return call;
    }
    struct csi_request request = {
        .operation = operation, .driver = state->driver, .features = state->features, .node = node
    };
    const char *reason = csi_request_build(&request, rpc);
    struct grpc_options options = {
        .timeout_ms = node && node->timeout_ms ? node->timeout_ms : operation->timeout_ms,
        .can_send = can_send,
    };
    if (reason)
        fail_unsent(call, GRPC_INVALID_ARGUMENT, reason);
    else
        grpc_call(plugin->client, &csi_methods[rpc], &request.base, &options, on_call_done, call);
    csi_allocations_free(&request.allocations);
    return call;
}

void csi_controller_call(struct csi_plugin *plugin, const Operation *operation, csi_done_fn *done,
                         void *context)
{
    static const enum csi_rpc rpcs[] = {
        [STEP__CREATE] = CSI_CREATE_VOLUME,
        [STEP__VALIDATE] = CSI_VALIDATE,
        [STEP__DELETE] = CSI_DELETE_VOLUME,
        [STEP__EXPAND] = CSI_EXPAND,
        [STEP__MODIFY] = CSI_MODIFY,
        [STEP__ATTACH] = CSI_ATTACH,
        [STEP__DETACH] = CSI_DETACH,
        [STEP__SNAPSHOT] = CSI_CREATE_SNAPSHOT,
        [STEP__DELETE_SNAPSHOT] = CSI_DELETE_SNAPSHOT,
        [STEP__GROUP_SNAPSHOT] = CSI_CREATE_GROUP_SNAPSHOT,
        [STEP__DELETE_GROUP_SNAPSHOT] = CSI_DELETE_GROUP_SNAPSHOT,
        [STEP__LIST] = CSI_LIST_VOLUMES,
        [STEP__GET] = CSI_GET_VOLUME,
        [STEP__CAPACITY] = CSI_GET_CAPACITY,
    };
    assert(operation->step < ARRAY_SIZE(rpcs) && rpcs[operation->step]);
    start_call(plugin, rpcs[operation->step], operation, nullptr, context)->done = done;
}

void csi_node_call(struct csi_plugin *plugin, const Operation *operation,
                   const struct csi_node_call *call, csi_done_fn *done, void *context)
{
    assert(call->rpc >= CSI_STAGE && call->rpc <= CSI_NODE_EXPAND);
    start_call(plugin, call->rpc, operation, call, context)->done = done;
}

void csi_node_get_stats(struct csi_plugin *plugin, const Operation *operation,
                        const struct csi_node_call *call, csi_stats_fn *done, void *context)
{
    start_call(plugin, CSI_NODE_STATS, operation, call, context)->stats_done = done;
}
