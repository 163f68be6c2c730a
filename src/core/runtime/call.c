/* Driver calls in flight, and their retry back-off. */
#include "core/runtime/runtime.h"

#include <assert.h>
#include <inttypes.h>
#include <stdio.h>

static constexpr uint64_t RETRY_FIRST_MS = 100;
static constexpr uint64_t RETRY_CAP_MS = 15000;
/* An agent's timeout starts when the operation arrives, and its result takes time to return. */
static constexpr uint64_t AGENT_GRACE_MS = 5000;

struct call_key {
    char text[17];
};

static struct call_key format_call_key(uint64_t id)
{
    struct call_key key;
    snprintf(key.text, sizeof key.text, "%" PRIx64, id);
    return key;
}

/* A node gets no secret that only controller calls use. */
static Sensitive *omit_controller_secrets(const Sensitive *all, Sensitive *part)
{
    if (!all)
        return nullptr;
    *part = *all;
    part->n_provision_secrets = part->n_attach_secrets = part->n_expand_secrets = 0;
    return part;
}

static void send_to_agent(struct core *core, const struct node *node, Operation operation)
{
    Sensitive sensitive, given;
    operation.sensitive = omit_controller_secrets(operation.sensitive, &sensitive);
    operation.sent_secrets = omit_controller_secrets(operation.sent_secrets, &given);
    ToAgent message = TO_AGENT__INIT;
    message.body_case = TO_AGENT__BODY_OPERATION;
    message.operation = &operation;
    emit_agent_message(core, node, &message);
}

void call_start(struct core *core, const struct driver_call *template, Operation *operation)
{
    assert(!template->attempt->call);
    operation->id = core->next_call_id++;
    operation->timeout_ms = plugin_get_call_timeout_ms(core, operation->plugin);

    struct driver_call *call = arena_allocate(sizeof *call);
    *call = *template;
    call->id = operation->id;
    call->step = operation->step;
    call->bytes = operation->bytes;
    call->index = core->index;
    call->deadline_ms = core->now_ms + operation->timeout_ms + AGENT_GRACE_MS;
    call->attempt->call = call;
    map_put(&core->calls, format_call_key(call->id).text, call);

    if (call->type->executor == EXECUTOR_CONTROLLER) {
        emit_effect(core, EFFECT_CALL, operation->plugin, operation);
        return;
    }
    send_to_agent(core, call->node, *operation);
    object_arm_timer(core, call->owner, call->deadline_ms);
}

static void emit_result_event(struct core *core, const struct driver_call *call,
                              const OperationResult *result)
{
    const struct operation_type *type = call->type;
    Event event = EVENT__INIT;
    event.problem = result->status != OPERATION_RESULT__STATUS__OK;
    if (type->is_read && !event.problem)
        return;
    cleanup_free char *failure =
        event.problem ? xasprintf("%s failed: %s", type->progress_text, result->message) : nullptr;
    event.text = failure ? failure : (char *)type->done_text;
    event.node = call->node ? call->node->record->host->name : nullptr;
    event.step = call->step;
    event.duration_us = result->duration_us;
    event.code = result->code;
    event.plugin = object_get_identity(core, call->owner).plugin;
    emit_event(core, call->owner, &event);
    object_mark_status_changed(core, call->owner);
}

static void record_failure(struct core *core, struct attempt *attempt,
                           const OperationResult *result)
{
    if (attempt->failure_count < UINT32_MAX)
        attempt->failure_count++;
    attempt->retry_ms =
        core->now_ms + random_get_backoff_ms(&core->config.random, attempt->failure_count,
                                             RETRY_FIRST_MS, RETRY_CAP_MS);
    attempt->is_final = result->final && !result_is_indeterminate(attempt, result);
    replace_string(&attempt->error, xstrndup(result->message, 768));
}

static struct driver_call *take_call(struct core *core, struct attempt *attempt)
{
    if (attempt->call)
        map_remove(&core->calls, format_call_key(attempt->call->id).text);
    return TAKE(attempt->call);
}

void call_finish(struct core *core, struct driver_call *call, const OperationResult *result)
{
    struct driver_call *taken = take_call(core, call->attempt);
    if (result->status == OPERATION_RESULT__STATUS__OK)
        attempt_reset(taken->attempt);
    else
        record_failure(core, taken->attempt, result);
    emit_result_event(core, taken, result);
    object_enqueue(core, taken->owner);
    taken->done(core, taken, result);
    arena_free(taken);
}

void call_abandon(struct core *core, struct attempt *attempt)
{
    arena_free(take_call(core, attempt));
    attempt_reset(attempt);
}

void call_handle_result(struct core *core, const struct node *from, const OperationResult *result)
{
    struct driver_call *call = map_get(&core->calls, format_call_key(result->id).text);
    if (call && from == (call->type->executor == EXECUTOR_AGENT ? call->node : nullptr))
        call_finish(core, call, result);
}

void core_handle_result(struct core *core, const OperationResult *result)
{
    call_handle_result(core, nullptr, result);
}

void attempt_reset(struct attempt *attempt)
{
    attempt->failure_count = 0;
    attempt->retry_ms = 0;
    attempt->is_final = false;
    replace_string(&attempt->error, nullptr);
}

bool attempt_is_due(struct core *core, struct object *owner, struct attempt *attempt, Step step)
{
    if (attempt->call)
        return false;
    if (attempt->step != step)
        attempt_reset(attempt);
    attempt->step = step;
    if (attempt->is_final)
        return false;
    if (core->now_ms < attempt->retry_ms)
        object_arm_timer(core, owner, attempt->retry_ms);
    return core->now_ms >= attempt->retry_ms;
}

bool result_is_indeterminate(const struct attempt *attempt, const OperationResult *result)
{
    switch (result->status) {
    case OPERATION_RESULT__STATUS__OK:
    case OPERATION_RESULT__STATUS__FAILED:
    case OPERATION_RESULT__STATUS__REFUSED:
        return false;
    case OPERATION_RESULT__STATUS__UNSENT:
        return attempt->is_repeat;
    default:
        return true;
    }
}

bool result_had_no_effect(const struct attempt *attempt, const OperationResult *result)
{
    return !attempt->is_repeat && (result->status == OPERATION_RESULT__STATUS__REFUSED ||
                                   result->status == OPERATION_RESULT__STATUS__UNSENT);
}
