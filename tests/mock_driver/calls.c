/* Call processing: locking, fault injection, latency, execution and history. */
#include "mock_driver.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "model/json.h"

#include <stdarg.h>
#include <sys/time.h>

enum mock_rpc_flag { MUTATES = 1, ON_NODE = 2, NEEDS_VOLUME = 4 };

static const struct {
    handler_fn *handle;
    enum mock_feature feature;
    unsigned flags;
} handlers[CSI_RPC_COUNT] = {
    [CSI_GET_PLUGIN_INFO] = { handle_get_plugin_info, ALWAYS, 0 },
    [CSI_GET_PLUGIN_CAPABILITIES] = { handle_get_capabilities, ALWAYS, 0 },
    [CSI_PROBE] = { handle_probe, ALWAYS, 0 },
    [CSI_CONTROLLER_CAPABILITIES] = { handle_get_capabilities, CONTROLLER, 0 },
    [CSI_CREATE_VOLUME] = { handle_create_volume, CREATE, MUTATES },
    [CSI_DELETE_VOLUME] = { handle_delete_volume, CREATE, MUTATES },
    [CSI_ATTACH] = { handle_attach, ATTACH, MUTATES | NEEDS_VOLUME },
    [CSI_DETACH] = { handle_detach, ATTACH, MUTATES },
    [CSI_VALIDATE] = { handle_validate, CONTROLLER, NEEDS_VOLUME },
    [CSI_LIST_VOLUMES] = { handle_list_volumes, LIST, 0 },
    [CSI_GET_VOLUME] = { handle_get_volume, GET, NEEDS_VOLUME },
    [CSI_GET_CAPACITY] = { handle_get_capacity, CAPACITY, 0 },
    [CSI_EXPAND] = { handle_expand, EXPAND, MUTATES | NEEDS_VOLUME },
    [CSI_MODIFY] = { handle_modify, MODIFY, MUTATES | NEEDS_VOLUME },
    [CSI_CREATE_SNAPSHOT] = { handle_create_snapshot, SNAPSHOTS, MUTATES },
    [CSI_DELETE_SNAPSHOT] = { handle_delete_snapshot, SNAPSHOTS, MUTATES },
    [CSI_GROUP_CAPABILITIES] = { handle_get_capabilities, GROUP_SNAPSHOTS, 0 },
    [CSI_CREATE_GROUP_SNAPSHOT] = { handle_create_group_snapshot, GROUP_SNAPSHOTS, MUTATES },
    [CSI_DELETE_GROUP_SNAPSHOT] = { handle_delete_group_snapshot, GROUP_SNAPSHOTS, MUTATES },
    [CSI_NODE_CAPABILITIES] = { handle_get_capabilities, ALWAYS, ON_NODE },
    [CSI_NODE_GET_INFO] = { handle_get_node_info, ALWAYS, ON_NODE },
    [CSI_STAGE] = { handle_stage, STAGE, MUTATES | ON_NODE | NEEDS_VOLUME },
    [CSI_UNSTAGE] = { handle_unstage, STAGE, MUTATES | ON_NODE | NEEDS_VOLUME },
    [CSI_PUBLISH] = { handle_publish, ALWAYS, MUTATES | ON_NODE | NEEDS_VOLUME },
    [CSI_UNPUBLISH] = { handle_unpublish, ALWAYS, MUTATES | ON_NODE | NEEDS_VOLUME },
    [CSI_NODE_STATS] = { handle_node_stats, STATS, ON_NODE | NEEDS_VOLUME },
    [CSI_NODE_EXPAND] = { handle_node_expand, NODE_EXPAND, MUTATES | ON_NODE | NEEDS_VOLUME },
};

static bool has_rpc_flag(const struct mock_call *call, enum mock_rpc_flag flag)
{
    return handlers[call->rpc].flags & flag;
}

enum grpc_code mock_fail_call(struct mock_call *call, enum grpc_code code, const char *format, ...)
{
    char text[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    free(call->message);
    call->message = xstrdup(text);
    return code;
}

enum grpc_code mock_report_violation(struct mock_call *call, enum grpc_code code, const char *rule)
{
    const char *rpc = csi_get_rpc_name(call->rpc);
    log_error("%s: %s of %s on %s", rule, rpc, call->target_id,
              string_or_default(call->host, "no node"));
    json_array_append_new(call->driver->violations,
                          json_pack("{ss ss ss ss}", "rule", rule, "rpc", rpc, "volume",
                                    call->target_id, "node", call->host));
    return mock_fail_call(call, code, "the caller broke the rule %s", rule);
}

static uint64_t get_wall_time_us(void)
{
    struct timeval now;
    gettimeofday(&now, nullptr);
    return (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_usec;
}

static void free_call(struct mock_call *call)
{
    message_free(call->request);
    free(call->target_id);
    free(call->message);
    free(call);
}

/* A node call locks its volume on that node; a controller call locks it on all nodes. */
static struct mock_call *find_conflicting_call(const struct mock_call *call)
{
    struct mock_driver *driver = call->driver;
    struct mock_call *conflicting_call =
        map_get(&driver->locks, call->target_id) ?: map_get(&driver->locks, call->lock);
    struct mock_volume *volume = map_get(&driver->volumes, call->target_id);
    if (conflicting_call || !volume || has_rpc_flag(call, ON_NODE))
        return conflicting_call;
    vector_each (const struct mock_attachment, attachment, &volume->attachments) {
        cleanup_free char *lock = xasprintf("%s@%s", call->target_id, attachment->node->name);
        conflicting_call = conflicting_call ?: map_get(&driver->locks, lock);
    }
    return conflicting_call;
}

static enum grpc_code acquire_lock(struct mock_call *call)
{
    call->lock = has_rpc_flag(call, ON_NODE) ? xasprintf("%s@%s", call->target_id, call->host)
                                             : xstrdup(call->target_id);
    const struct mock_call *conflicting_call = find_conflicting_call(call);
    if (!conflicting_call) {
        map_put(&call->driver->locks, call->lock, call);
        return GRPC_OK;
    }
    free(TAKE(call->lock));
    /* A caller that crashed or timed out cannot know when the call ends. */
    return conflicting_call->abandoned
               ? mock_fail_call(call, GRPC_ABORTED, "an earlier call is still running")
               : mock_report_violation(call, GRPC_ABORTED, "concurrent-calls");
}

static enum grpc_code admit_call(struct mock_call *call)
{
    const bool *has = call->driver->has;
    bool for_controller = call->rpc > CSI_PROBE && !has_rpc_flag(call, ON_NODE);
    if (call->rpc == CSI_VALIDATE && !has[CONTROLLER])
        return mock_fail_call(call, GRPC_UNIMPLEMENTED, "there is no controller");
    if (!has[handlers[call->rpc].feature] || (for_controller && !has[CONTROLLER]) ||
        (has_rpc_flag(call, ON_NODE) && !*call->node->name))
        return mock_report_violation(call, GRPC_UNIMPLEMENTED, "call-without-capability");
    return has_rpc_flag(call, MUTATES) ? acquire_lock(call) : GRPC_OK;
}

static void execute_call(struct mock_call *call)
{
    call->executed = true;
    call->volume = map_get(&call->driver->volumes, call->target_id);
    call->code = mock_check_request(call);
    if (call->code == GRPC_OK && has_rpc_flag(call, NEEDS_VOLUME) && !call->volume)
        call->code = mock_fail_call(call, GRPC_NOT_FOUND, "there is no volume %s", call->target_id);
    if (call->code == GRPC_OK)
        call->code = handlers[call->rpc].handle(call);
}

static void send_response(struct mock_call *call)
{
    struct mock_driver *driver = call->driver;
    call->end_us = get_wall_time_us();
    if (call->code == GRPC_OK)
        grpc_reply(call->stream, call->reply);
    else
        grpc_finish(call->stream, call->code, "%s", call->message);
    if (call->lock)
        map_remove(&driver->locks, call->lock);
    if (call->timer)
        event_free(call->timer);
    list_remove(&call->link);
    free(call->lock);
    json_decref(call->fault.source);
    message_free(call->reply);
    if (!driver->quiet && (has_rpc_flag(call, MUTATES) || call->rpc == CSI_VALIDATE))
        vector_append(&driver->history, call);
    else
        free_call(call);
}

static void replace_reply(struct mock_call *call, const char *path)
{
    cleanup_free char *text = nullptr;
    size_t size;
    struct error err;
    void *reply =
        file_read(path, SIZE_MAX / 2, &text, &size, &err) == 0
            ? message_from_json(csi_methods[call->rpc].reply, text, size, JSON_PLAIN, &err)
            : nullptr;
    if (!reply) {
        call->code = mock_report_violation(call, GRPC_INTERNAL, err.text);
        return;
    }
    message_free(call->reply);
    call->reply = reply;
    call->code = GRPC_OK;
}

static void complete_call(evutil_socket_t, short, void *context)
{
    struct mock_call *call = context;
    const struct mock_fault *fault = &call->fault;
    if (!call->executed && !fault->code)
        execute_call(call);
    if (fault->code)
        call->code = mock_fail_call(call, fault->code, "%s",
                                    string_or_default(fault->message, "injected fault"));
    if (fault->empty_response) {
        message_free(call->reply);
        call->reply = message_create(csi_methods[call->rpc].reply);
    }
    if (fault->reply_file)
        replace_reply(call, fault->reply_file);
    send_response(call);
}

/* A delayed call continues after its caller disconnects, as in a real cloud. A hung call ends. */
static void on_call_abandoned(void *context, const struct grpc_status *)
{
    struct mock_call *call = context;
    call->abandoned = true;
    if (!call->fault.hang)
        return;
    call->code = mock_fail_call(call, GRPC_CANCELLED, "the caller gave up");
    send_response(call);
}

static bool is_matching_fault(const struct mock_fault *fault, const struct mock_call *call)
{
    if (!fault->times ||
        (fault->rpc ? !string_equal(fault->rpc, csi_get_rpc_name(call->rpc))
                    : !has_rpc_flag(call, MUTATES)) ||
        (fault->volume && !string_equal(fault->volume, call->target_id)) ||
        (fault->node && !string_equal(fault->node, call->host)))
        return false;
    if (!fault->match)
        return true;
    ProtobufCBinaryData packed = message_pack(call->request);
    cleanup_free void *data = packed.data;
    return memmem(data, packed.len, fault->match, strlen(fault->match)) != nullptr;
}

static void choose_fault(struct mock_call *call)
{
    list_each (struct mock_fault, fault, &call->driver->faults, link) {
        if (is_matching_fault(fault, call)) {
            fault->times -= fault->times > 0;
            call->fault = *fault;
            json_incref(fault->source);
            return;
        }
    }
}

/* Only an attach or detach that changes the attachment has latency. */
static int64_t get_latency_ms(const struct mock_call *call)
{
    struct mock_driver *driver = call->driver;
    struct mock_volume *volume = map_get(&driver->volumes, call->target_id);
    struct mock_node *node = map_get(&driver->nodes, mock_get_request_string(call, "node_id"));
    if (!volume || !node || !*node->name)
        return 0;
    bool attached = mock_ensure_attachment(volume, node)->attached;
    return call->rpc == CSI_ATTACH ? (attached ? 0 : driver->attach_ms)
                                   : (attached ? driver->detach_ms : 0);
}

static char *get_target_id(const struct mock_call *call)
{
    const char *name = mock_get_request_string(call, "name");
    switch (call->rpc) {
    case CSI_CREATE_VOLUME:
        return xasprintf("vol-%s", name);
    case CSI_CREATE_SNAPSHOT:
        return xasprintf("snap-%s", name);
    case CSI_CREATE_GROUP_SNAPSHOT:
        return xasprintf("group-%s", name);
    case CSI_DELETE_SNAPSHOT:
        return xstrdup(mock_get_request_string(call, "snapshot_id"));
    case CSI_DELETE_GROUP_SNAPSHOT:
        return xstrdup(mock_get_request_string(call, "group_snapshot_id"));
    default:
        return xstrdup(mock_get_request_string(call, "volume_id"));
    }
}

static struct mock_call *create_call(struct mock_node *node, struct grpc_stream *stream,
                                     const void *request)
{
    const struct grpc_method *method = grpc_stream_get_method(stream);
    struct mock_call *call = xmalloc(sizeof *call);
    *call = (struct mock_call){ .driver = node->driver,
                                .node = node,
                                .rpc = method - csi_methods,
                                .stream = stream,
                                .request = message_copy(request),
                                .reply = message_create(method->reply),
                                .start_us = get_wall_time_us() };
    call->target_id = get_target_id(call);
    const char *node_id = mock_get_request_string(call, "node_id");
    call->host = has_rpc_flag(call, ON_NODE) ? node->name : string_skip_prefix(node_id, "i-") ?: node_id;
    struct mock_volume *volume = map_get(&node->driver->volumes, call->target_id);
    if (volume && has_rpc_flag(call, ON_NODE))
        mock_ensure_attachment(volume, node); /* so that find_conflicting_call checks this node */
    return call;
}

static void on_request(void *context, struct grpc_stream *stream, const void *request)
{
    struct mock_call *call = create_call(context, stream, request);
    call->driver->counts[call->rpc]++;
    call->code = admit_call(call);
    if (call->code != GRPC_OK) {
        send_response(call);
        return;
    }
    choose_fault(call);
    int64_t delay_ms = call->fault.ms + get_latency_ms(call);
    if (call->fault.applied)
        execute_call(call);
    if (!delay_ms && !call->fault.hang) {
        complete_call(-1, 0, call);
        return;
    }
    list_append(&call->driver->calls, &call->link);
    grpc_set_callbacks(stream, nullptr, on_call_abandoned, call);
    call->timer = evtimer_new(call->driver->loop, complete_call, call);
    if (!call->fault.hang)
        evtimer_add(call->timer, TIMEVAL_MS(delay_ms));
}

const struct grpc_route *mock_get_routes(size_t *ret_count)
{
    static struct grpc_route table[CSI_RPC_COUNT];
    *ret_count = 0;
    for (size_t rpc = 0; rpc < CSI_RPC_COUNT; rpc++)
        if (handlers[rpc].handle)
            table[(*ret_count)++] = (struct grpc_route){ &csi_methods[rpc], on_request };
    return table;
}

void mock_resume_hung_calls(struct mock_driver *driver)
{
    list_each (struct mock_call, call, &driver->calls, link)
        if (call->fault.hang)
            complete_call(-1, 0, call);
}

void mock_clear_history(struct mock_driver *driver)
{
    vector_each (struct mock_call, call, &driver->history)
        free_call(call);
    vector_done(&driver->history);
}

void mock_abort_calls(struct mock_driver *driver)
{
    list_each (struct mock_call, call, &driver->calls, link) {
        call->code = mock_fail_call(call, GRPC_UNAVAILABLE, "the driver is stopping");
        send_response(call);
    }
    mock_clear_history(driver);
    map_done(&driver->locks);
}
