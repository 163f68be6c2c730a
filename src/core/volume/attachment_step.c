/* Attach, mount, unmount, detach and node expand. Each of the first four marks `attached` or
 * `mounted` as uncertain before its call is sent; only an OK result completes it. */
#include "base/units.h"
#include "core/policy/policy.h"
#include "core/recovery/recovery.h"
#include "core/runtime/runtime.h"
#include "core/volume/volume.h"
#include "model/access.h"
#include "model/grpc_code.h"

#include <assert.h>

struct attachment_transition {
    size_t state_offset; /* of the state in Attachment */
    StepState target_state;
};

static const struct attachment_transition transitions[] = {
    [STEP__ATTACH] = { offsetof(Attachment, attached), STEP_STATE__PRESENT },
    [STEP__DETACH] = { offsetof(Attachment, attached), STEP_STATE__ABSENT },
    [STEP__MOUNT] = { offsetof(Attachment, mounted), STEP_STATE__PRESENT },
    [STEP__UNMOUNT] = { offsetof(Attachment, mounted), STEP_STATE__ABSENT },
};

static StepState *get_step_state(Attachment *record, Step step)
{
    assert((size_t)step < ARRAY_SIZE(transitions) && transitions[step].state_offset);
    return (StepState *)((char *)record + transitions[step].state_offset);
}

static bool can_call_agent(const struct attachment *attachment, char **ret_reason)
{
    const struct node *node = attachment->node;
    const Attachment *record = attachment->record;
    const Plugin *plugin = node_find_plugin(node, attachment_get_plugin_id(attachment));
    if (!node_is_responsive(node, ret_reason))
        return false;
    if (!plugin || !plugin->ready)
        return FAIL_WITH_REASON(ret_reason, "waiting for the plugin %s on %s: %s",
                                attachment_get_plugin_id(attachment), node_get_name(node),
                                string_or_default(plugin ? plugin->error : nullptr, "not running"));
    if (record->mounted != STEP_STATE__ABSENT && !string_equal(plugin->node_id, record->node_id) &&
        !string_equal(record->boot_id, node->record->host->boot_id))
        return FAIL_WITH_REASON(ret_reason,
                                "the volume was mounted on the host %s, and %s is now %s; if the "
                                "first is off, run: berth node fence %s --is-off",
                                record->node_id, node_get_name(node), plugin->node_id,
                                node_get_name(node));
    return true;
}

static bool is_at_call_limit(const struct core *core, const struct attachment *attachment)
{
    const struct controller *controller =
        controller_find(core, attachment_get_plugin_id(attachment));
    const struct plugin_usage *usage =
        map_get(&attachment->node->plugin_usages, attachment_get_plugin_id(attachment));
    uint32_t cap = controller ? controller->config->max_calls_per_node : 0;
    return cap && usage->call_count >= cap;
}

static bool can_call_controller(const struct core *core, const struct attachment *attachment,
                                Step step, char **ret_reason)
{
    if (!controller_can_serve_volume(core, attachment->volume, ret_reason) ||
        !volume_can_undo_step(attachment->volume, step, attachment->node, ret_reason))
        return false;
    if (string_is_empty(attachment->record->node_id))
        return FAIL_WITH_REASON(ret_reason, "waiting for the plugin %s on %s to report its node id",
                                attachment_get_plugin_id(attachment),
                                node_get_name(attachment->node));
    if (is_at_call_limit(core, attachment))
        return FAIL_WITH_REASON(
            ret_reason, "waiting for other calls on %s: the plugin %s sets max_calls_per_node",
            node_get_name(attachment->node), attachment_get_plugin_id(attachment));
    return true;
}

/* A grant already ensures this. It is checked again for mounts that a node reports later: one that
 * outlived its fence, or one that a rollback lost. */
static bool can_acquire_disk(const struct attachment *attachment, char **ret_reason)
{
    const struct volume *volume = attachment->volume;
    if (attachment->node->record->fencing)
        return FAIL_WITH_REASON(ret_reason, "%s is being fenced", node_get_name(attachment->node));
    if (volume->record->pending_step == STEP__EXPAND && !attachment_has_disk(attachment))
        return FAIL_WITH_REASON(ret_reason,
                                "the disk is being expanded, which its driver only does offline");
    if (access_mode_is_multi_node(attachment->record->capability->access_mode))
        return true;
    vector_each (struct attachment, other, &volume->attachments)
        if (other != attachment && attachment_is_active(other))
            return FAIL_WITH_REASON(ret_reason, "waiting for %s to unmount and detach it",
                                    node_get_name(other->node));
    return true;
}

/* An attachment's first step adds its secrets and its publish context to the volume's record. etcd
 * refuses a record that is too large, and each new leader would repeat the step. */
static bool has_record_space(const struct attachment *attachment, char **ret_reason)
{
    const struct volume *volume = attachment->volume;
    if (volume->attachments.count == 1 || attachment_has_disk(attachment) ||
        protobuf_c_message_get_packed_size(&volume->record->base) <= TRANSACTION_MAX_BYTES)
        return true;
    return FAIL_WITH_REASON(
        ret_reason,
        "the record of its %zu attachments is over the limit of %s; release the "
        "volume on another node",
        volume->attachments.count, size_format(TRANSACTION_MAX_BYTES).text);
}

bool attachment_can_start_step(const struct core *core, const void *target, Step step,
                               char **ret_reason)
{
    const struct attachment *attachment = target;
    if (attachment_is_quarantined(core, attachment, step, ret_reason))
        return false;
    bool is_new_setup =
        (step == STEP__ATTACH || step == STEP__MOUNT) && attachment->record->pending_step != step;
    if (is_new_setup &&
        (!can_acquire_disk(attachment, ret_reason) || !has_record_space(attachment, ret_reason)))
        return false;
    return step_is_run_by_agent(step) ? can_call_agent(attachment, ret_reason)
                                      : can_call_controller(core, attachment, step, ret_reason);
}

bool attachment_is_step_due(struct core *core, struct attachment *attachment, Step step)
{
    struct volume *volume = attachment->volume;
    if (!attempt_is_due(core, &volume->object, &attachment->attempt, step))
        return false;
    if (attachment_can_start_step(core, attachment, step, nullptr))
        return true;
    if (step_is_run_by_agent(step) || !is_at_call_limit(core, attachment))
        return false;
    list_append(&node_get_plugin_usage(attachment->node, attachment_get_plugin_id(attachment))
                     ->waiting_attachments,
                &attachment->call_limit_link);
    return volume_is_busy(volume); /* blocks other steps until the call limit admits this one */
}

static void record_expansion(struct core *core, struct attachment *attachment, int64_t bytes)
{
    Volume *volume = attachment->volume->record;
    attachment->record->expanded_bytes = bytes;
    if (bytes >= volume->node_expand_bytes) {
        volume->node_expand_pending = false;
        field_set(&volume->error, nullptr);
    }
    object_mark_dirty(core, &attachment->volume->object);
}

/* Block use is recorded with the intent, which prevents mkfs. File system use is recorded after a
 * successful mount, so that a wrong fs_type on an adopted disk can still be corrected. */
static void record_attachment_mode(struct attachment *attachment)
{
    Volume *volume = attachment->volume->record;
    if (!volume->used_as)
        volume->used_as = attachment->record->capability->attachment_mode;
}

static void apply_step_success(struct core *core, struct attachment *attachment,
                               const struct driver_call *call, const OperationResult *result)
{
    Attachment *record = attachment->record;
    /* The disk may be mounted under either id, so both are unmounted, the newer first. */
    if (attachment->alias_is_next)
        alias_remove(core, attachment);
    attachment->alias_is_next =
        call->step == STEP__UNMOUNT && !string_is_empty(record->pre_restore_id);
    if (attachment->alias_is_next)
        return;
    *get_step_state(record, call->step) = transitions[call->step].target_state;
    if (call->type->executor == EXECUTOR_AGENT)
        record->has_lost_call = false;
    if (call->step == STEP__ATTACH)
        repeated_set(record, publish_context, result, publish_context);
    if (call->step == STEP__MOUNT)
        record_attachment_mode(attachment);
    if (call->step == STEP__MOUNT) /* a live mount serves a task even while its driver is down */
        jobs_retry_for_volume(core, attachment->volume);
    if (call->step == STEP__MOUNT && call->bytes && result->bytes)
        record_expansion(core, attachment, call->bytes);
    if (call->step == STEP__UNMOUNT) {
        record->repair = REPAIR__NO_REPAIR;
        message_free(TAKE(attachment->health));
    }
}

static void release_call_slot(struct core *core, struct attachment *attachment)
{
    struct plugin_usage *usage =
        node_get_plugin_usage(attachment->node, attachment_get_plugin_id(attachment));
    usage->call_count--;
    list_each (struct attachment, waiting, &usage->waiting_attachments, call_limit_link) {
        list_remove(&waiting->call_limit_link);
        object_enqueue(core, &waiting->volume->object);
    }
}

void on_attachment_step_done(struct core *core, const struct driver_call *call,
                             const OperationResult *result)
{
    struct attachment *attachment = CONTAINER_OF(call->attempt, struct attachment, attempt);
    Attachment *record = attachment->record;
    bool is_setup = transitions[call->step].target_state == STEP_STATE__PRESENT;
    if (call->type->executor != EXECUTOR_AGENT)
        release_call_slot(core, attachment);
    volume_notify_call_ended(core, attachment->volume);
    if (result_is_indeterminate(call->attempt, result))
        return;

    record->pending_step = STEP__NO_STEP;
    if (result->status == OPERATION_RESULT__STATUS__OK)
        apply_step_success(core, attachment, call, result);
    else if (is_setup && result_had_no_effect(call->attempt, result))
        *get_step_state(record, call->step) = attachment->state_before_step;
    /* Nothing else would finish a teardown, so it is retried indefinitely. */
    if (!is_setup && result->code != GRPC_UNIMPLEMENTED)
        call->attempt->is_final = false;
    object_mark_dirty(core, &attachment->volume->object);
}

void on_node_expand_done(struct core *core, const struct driver_call *call,
                         const OperationResult *result)
{
    struct attachment *attachment = CONTAINER_OF(call->attempt, struct attachment, attempt);
    volume_notify_call_ended(core, attachment->volume);
    if (result->status == OPERATION_RESULT__STATUS__OK) {
        record_expansion(core, attachment, call->bytes);
    } else if (call->attempt->is_final) {
        field_take(
            &attachment->volume->record->error,
            xasprintf(
                "the file system on %s was not expanded, which is retried at its next mount: %s",
                node_get_name(attachment->node), call->attempt->error));
        object_mark_dirty(core, &attachment->volume->object);
    }
}

static void record_intent(struct core *core, struct attachment *attachment, Step step)
{
    Attachment *record = attachment->record;
    StepState *state = get_step_state(record, step);
    attachment->state_before_step = *state;
    record->pending_step = step;
    if (step != STEP__UNMOUNT || *state != STEP_STATE__STALE)
        *state = STEP_STATE__UNCERTAIN;
    if (step == STEP__MOUNT) {
        record->repair = REPAIR__NO_REPAIR;
        field_set(&record->boot_id, attachment->node->record->host->boot_id);
        if (record->capability->attachment_mode == ATTACHMENT_MODE__BLOCK_DEVICE)
            record_attachment_mode(attachment);
    }
    object_mark_dirty(core, &attachment->volume->object);
}

void on_attach_sent(struct core *core, const struct operation_builder *builder)
{
    const struct attachment *attachment = builder->target;
    if (attachment->record->mounted != STEP_STATE__ABSENT)
        return;
    Operation operation = builder->operation;
    operation.sensitive = operation.sent_secrets = nullptr;
    operation.n_context = 0;
    ToAgent message = TO_AGENT__INIT;
    message.body_case = TO_AGENT__BODY_EXPECT;
    message.expect = &operation;
    emit_agent_message(core, attachment->node, &message);
}

static Operation init_attachment_operation(const struct core *core,
                                           const struct attachment *attachment, Step step,
                                           Sensitive *sensitive)
{
    Attachment *record = attachment->record;
    Operation operation = operation_init_for_volume(core, attachment->volume, step, sensitive);
    operation.node_id = record->node_id;
    operation.n_capabilities = 1;
    operation.capabilities = &record->capability;
    repeated_borrow(&operation, publish_context, record, publish_context);
    operation.sent_secrets = record->sent_secrets;
    const Volume *volume = attachment->volume->record;
    operation.was_formatted = volume->used_as == ATTACHMENT_MODE__FILE_SYSTEM;
    operation.recorded_bytes = volume->spec->imported ? 0 : volume->capacity_bytes;
    if (step == STEP__UNMOUNT)
        operation.repair = record->repair;
    return operation;
}

void attachment_build_operation(struct core *core, struct operation_builder *builder)
{
    struct attachment *attachment = builder->target;
    Step step = builder->step;
    Attachment *record = attachment->record;
    assert(step != STEP__DETACH || !attachment_is_possibly_mounted(attachment));
    if (step == STEP__DETACH && record->detach_deferred) {
        record->detach_deferred = false;
        record_intent(core, attachment, step); /* so that it counts as a repeat */
    }
    attachment->attempt.is_repeat = record->pending_step == step;
    if ((step == STEP__ATTACH || step == STEP__MOUNT) && secrets_record_sent(core, attachment))
        object_mark_dirty(core, &attachment->volume->object);
    if (step != STEP__NODE_EXPAND && !attachment->attempt.is_repeat)
        record_intent(core, attachment, step);
    if (!step_is_run_by_agent(step))
        node_get_plugin_usage(attachment->node, attachment_get_plugin_id(attachment))->call_count++;
    list_remove(&attachment->call_limit_link);

    builder->operation = init_attachment_operation(core, attachment, step, &builder->sensitive);
    if ((step == STEP__MOUNT || step == STEP__NODE_EXPAND) &&
        attachment_needs_expansion(attachment))
        builder->operation.bytes = attachment->volume->record->node_expand_bytes;
    attachment->may_have_own_mount |= step == STEP__MOUNT;
    attachment->alias_is_next |= !attachment->may_have_own_mount;
    attachment->alias_is_next &= step == STEP__UNMOUNT && !string_is_empty(record->pre_restore_id);
    if (attachment->alias_is_next)
        builder->operation.volume_id = record->pre_restore_id;
    builder->call.owner = &attachment->volume->object;
    builder->call.attempt = &attachment->attempt;
    builder->call.node = attachment->node;
}
