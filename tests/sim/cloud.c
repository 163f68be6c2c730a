/* Timing and faults of driver calls: a call may be slow, fail before or after its effect, or keep
 * running after its caller's timeout. The effects on disks are in disks.c. */
#include "sim.h"

#include "model/pairs.h"

static constexpr int DEADLINE_EXCEEDED = 4;
static constexpr int FAILED_PRECONDITION = 9;
static constexpr int ABORTED = 10;
static constexpr int INTERNAL = 13;
static constexpr int UNAVAILABLE = 14;

Plugin *cloud_describe_plugin(const struct sim *sim, const struct sim_host *host)
{
    Plugin *plugin = MESSAGE_NEW(plugin);
    field_set(&plugin->id, PLUGIN_ID);
    Features *features = plugin->features = MESSAGE_NEW(features);
    plugin->ready = host ? host->driver_up : sim->controller_up;
    if (!plugin->ready)
        return plugin;
    field_set(&plugin->driver, "cloud.test");
    features->controller = features->topology = features->create = features->list = true;
    features->get = features->snapshot = features->group_snapshot = features->clone = true;
    features->expand = features->modify = features->node_expand = features->capacity = true;
    features->attach = features->list_attachments = sim->scenario.attach;
    features->stage = sim->scenario.stage;
    features->expand_offline = sim->scenario.offline_expand;
    if (host) {
        field_set(&plugin->node_id, host->node_id);
        plugin->max_volumes = sim->scenario.slot_count;
        plugin->topology = MESSAGE_NEW(topology);
        pairs_set(plugin->topology, segments, "zone", host->zone);
    }
    return plugin;
}

static const char *get_call_name(const struct cloud_call *call)
{
    static const char *const names[] = { [RPC_STAGE] = "stage",
                                         [RPC_PUBLISH] = "publish",
                                         [RPC_EXPAND] = "node-expand",
                                         [RPC_UNPUBLISH] = "unpublish",
                                         [RPC_UNSTAGE] = "unstage" };
    return call->rpc
               ? names[call->rpc]
               : protobuf_c_enum_descriptor_get_value(&step__descriptor, call->operation->step)
                     ->name;
}

/* +1 sets a volume up on a host, -1 tears it down. */
static int get_call_direction(const struct cloud_call *call)
{
    Step step = call->operation->step;
    if (call->rpc)
        return call->rpc >= RPC_UNPUBLISH ? -1 : call->rpc != RPC_EXPAND;
    return (step == STEP__ATTACH || step == STEP__CREATE) -
           (step == STEP__DETACH || step == STEP__DELETE);
}

/* Reads, and polls of an existing snapshot, bypass the volume's operation queue. */
static bool is_queued(const struct sim *sim, const struct cloud_call *call)
{
    Step step = call->operation->step;
    if (!call->rpc && (step == STEP__SNAPSHOT || step == STEP__GROUP_SNAPSHOT))
        return !map_get(&sim->snapshots, call->operation->name);
    return call->rpc || (step < STEP__SNAPSHOT && step != STEP__VALIDATE);
}

static bool refers_to_disk(const Operation *operation, const char *handle)
{
    repeated_each (char, member, operation, members)
        if (string_equal(member, handle))
            return true;
    return string_equal(string_or_default(operation->handle, operation->name), handle);
}

static bool has_shared_disk(const struct sim *sim, const Operation *a, const Operation *b)
{
    repeated_each (char, member, a, members)
        if (map_get(&sim->disks, member) && refers_to_disk(b, member))
            return true;
    return refers_to_disk(b, string_or_default(a->handle, a->name));
}

/* Returns whether the driver is still running a call that this one has to wait for. */
static bool is_blocked_by_running_call(struct sim *sim, const struct cloud_call *call)
{
    bool busy = false;
    list_each (struct cloud_call, other, &sim->driver_calls, link) {
        if (other->end_ms == NEVER || !other->takes_effect ||
            !has_shared_disk(sim, call->operation, other->operation))
            continue;
        bool is_other_host = call->host && other->host && call->host != other->host;
        if (call->operation->name[0] && string_equal(call->operation->name, other->operation->name))
            busy = true;
        if (!is_queued(sim, call) || !other->queued || (is_other_host && call->rpc && other->rpc))
            continue;
        REQUIRE(sim, other->is_untracked || call->is_untracked, 1, "%s of %s during its %s",
                get_call_name(call), call->operation->volume, get_call_name(other));
        /* A call that neither a record nor a living sender knows of cannot be repeated. */
        bool is_waited_out =
            other->is_lost && other->is_orphan && sim->now_ms >= other->deadline_ms;
        REQUIRE(sim,
                is_waited_out || call->host != other->host ||
                    get_call_direction(call) * get_call_direction(other) >= 0,
                2, "%s of %s overtakes a %s that may still take effect", get_call_name(call),
                string_or_default(call->operation->volume, call->operation->handle),
                get_call_name(other));
        busy |= !is_other_host;
    }
    return busy;
}

static void reject_call(struct cloud_call *call, OperationResult__Status status, uint32_t code)
{
    call->takes_effect = false;
    call->status = status;
    call->code = code;
}

static void draw_fault(struct sim *sim, struct cloud_call *call)
{
    uint64_t fault_index = sim_draw_below(sim, 5);
    if (fault_index == 0) {
        reject_call(call, OPERATION_RESULT__STATUS__REFUSED, FAILED_PRECONDITION);
    } else if (fault_index <= 2) {
        reject_call(call, OPERATION_RESULT__STATUS__FAILED, INTERNAL);
        call->takes_effect = fault_index == 2;
    } else if (fault_index == 3) {
        call->end_ms += sim_draw_below(sim, 3 * CALL_TIMEOUT_MS);
    } else {
        call->response_ms = sim->now_ms + sim_draw_below(sim, 5);
        call->end_ms = call->response_ms + 1 + sim_draw_below(sim, 3000);
    }
}

void cloud_record_operation(struct sim *sim, const Operation *operation)
{
    cleanup_free char *id = xasprintf("%zx", (size_t)operation->id);
    map_put(&sim->operation_ids, id, sim);
}

static bool is_operation_lost(const struct sim *sim, const Operation *operation)
{
    cleanup_free char *id = xasprintf("%zx", (size_t)operation->id);
    return !map_get(&sim->operation_ids, id);
}

void cloud_start_call(struct sim *sim, enum rpc rpc, Operation *operation, struct sim_host *host,
                      uint64_t step_id)
{
    struct cloud_call *call = xcalloc(1, sizeof *call);
    *call = (struct cloud_call){ .rpc = rpc,
                                 .operation = operation,
                                 .host = host,
                                 .step_id = step_id,
                                 .end_ms = sim->now_ms + sim_draw_below(sim, sim->scenario.call_ms),
                                 .response_ms = sim->now_ms + operation->timeout_ms,
                                 .deadline_ms = sim->now_ms + operation->timeout_ms,
                                 .takes_effect = true,
                                 .status = OPERATION_RESULT__STATUS__OK };
    if (!rpc && !string_is_empty(operation->node_id))
        call->host = host_find_by_name(sim, operation->node_id + 1);
    /* Such an agent is finishing an operation that the leader no longer tracks. */
    call->is_untracked =
        rpc && (!host->session || host->session != host->leader_session || !operation->id);
    call->is_lost = rpc && sim->restored && is_operation_lost(sim, operation);
    call->is_untracked |= call->is_lost; /* an agent repeats it for an unknown volume */
    call->queued = is_queued(sim, call);
    sim->call_count++;
    sim->event_count++;
    if (!(rpc ? host->driver_up : sim->controller_up))
        reject_call(call, OPERATION_RESULT__STATUS__UNSENT, UNAVAILABLE);
    else if (is_blocked_by_running_call(sim, call))
        reject_call(call, OPERATION_RESULT__STATUS__UNCERTAIN, ABORTED);
    else if (!disks_validate_call(sim, call))
        reject_call(call, OPERATION_RESULT__STATUS__REFUSED, FAILED_PRECONDITION);
    else if (!sim->faults_disabled && sim_draw_chance(sim, sim->scenario.call_fault_rate))
        draw_fault(sim, call);
    sim_trace(sim, "cloud gets %s %s (%.12s) %s, which %s at %zu with code %u", get_call_name(call),
              operation->volume, string_or_default(operation->handle, operation->name),
              call->host ? call->host->name : "", call->takes_effect ? "takes effect" : "ends",
              (size_t)call->end_ms, call->code);
    list_append(&sim->driver_calls, &call->link);
}

static void free_call(struct cloud_call *call)
{
    list_remove(&call->link);
    message_free(call->operation);
    message_free(call->result);
    free(call);
}

static bool is_sent_by(const struct cloud_call *call, const struct sim_host *host)
{
    return host ? call->rpc && call->host == host : !call->rpc;
}

void cloud_untrack_calls(struct sim *sim, const struct sim_host *host)
{
    list_each (struct cloud_call, call, &sim->driver_calls, link)
        call->is_untracked |= is_sent_by(call, host);
}

bool cloud_has_node_call(const struct sim *sim, const struct sim_host *host)
{
    list_each (const struct cloud_call, call, &sim->driver_calls, link)
        if (is_sent_by(call, host))
            return true;
    return false;
}

void cloud_mark_calls_lost(struct sim *sim)
{
    list_each (struct cloud_call, call, &sim->driver_calls, link)
        call->is_lost = true;
    map_done(&sim->operation_ids);
}

void cloud_orphan_calls(struct sim *sim, const struct sim_host *host, bool killed)
{
    list_each (struct cloud_call, call, &sim->driver_calls, link) {
        if (!is_sent_by(call, host))
            continue;
        call->is_untracked = call->is_orphan = true;
        call->response_ms = NEVER;
        if (killed)
            free_call(call);
    }
}

static void complete_call(struct sim *sim, struct cloud_call *call)
{
    OperationResult *result = call->result = MESSAGE_NEW(operation_result);
    if (call->takes_effect)
        disks_apply_call(sim, call, result);
    if (call->status != OPERATION_RESULT__STATUS__OK) {
        message_free(result);
        result = call->result = MESSAGE_NEW(operation_result);
    }
    result->status = call->status;
    result->code = call->code;
    result->final = call->status == OPERATION_RESULT__STATUS__REFUSED && sim->restored &&
                    !disks_find_by_operation(sim, call->operation) &&
                    call->operation->step != STEP__CREATE;
    call->end_ms = NEVER;
    if (call->response_ms != NEVER)
        call->response_ms = sim->now_ms;
}

static void send_response(struct sim *sim, struct cloud_call *call)
{
    OperationResult timeout_result = OPERATION_RESULT__INIT;
    timeout_result.code = DEADLINE_EXCEEDED;
    OperationResult result = call->result ? *call->result : timeout_result;
    result.id = call->operation->id;
    result.message = result.status == OPERATION_RESULT__STATUS__OK ? "" : "injected driver failure";
    call->response_ms = NEVER;
    call->is_untracked = true;
    if (!call->rpc) {
        core_handle_result(sim->core, &result);
        leader_run(sim);
    } else if (agent_begin_input(sim, call->host)) {
        agent_core_complete_step(call->host->agent_core, call->operation->volume_id, call->step_id,
                                 &(struct step_result){ .operation_result = &result });
        agent_run(sim, call->host);
    }
}

void cloud_poll(struct sim *sim, uint64_t *next_ms)
{
    list_each (struct cloud_call, call, &sim->driver_calls, link) {
        if (sim_is_due(sim, call->end_ms, next_ms))
            complete_call(sim, call);
        if ((call->rpc || leader_begin_input(sim)) && sim_is_due(sim, call->response_ms, next_ms))
            send_response(sim, call);
        if (call->end_ms == NEVER && call->response_ms == NEVER)
            free_call(call);
    }
}

void cloud_free(struct sim *sim)
{
    list_each (struct cloud_call, call, &sim->driver_calls, link)
        free_call(call);
    map_each (struct sim_disk, disk, &sim->disks) {
        free(disk->handle);
        free(disk);
    }
    map_done(&sim->disks);
    map_done(&sim->snapshots);
    map_done(&sim->operation_ids);
}
