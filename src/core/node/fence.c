/* A fence proves that an unresponsive node is off. It raises the node's generation, and each claim
 * and attachment of an earlier generation is then invalidated in its own transaction. */
#include "core/node/node.h"
#include "core/object/object.h"
#include "core/policy/policy.h"
#include "core/request.h"
#include "core/runtime/runtime.h"

#include <sys/param.h>

static constexpr uint64_t RETRY_FIRST_MS = 1000;
static constexpr uint64_t RETRY_CAP_MS = 8000;
static constexpr uint64_t RECONNECT_MS = 2000; /* an agent redials within 1 s */

static void complete_fence(struct core *core, struct node *node, const char *cause)
{
    Node *record = node->record;
    /* The epoch exceeds any generation that a rollback lost. */
    record->generation = MAX(record->generation + 1, core->config.epoch);
    core->is_roster_stale = true;
    record->fenced = true;
    node->is_declared_off = false;
    attempt_reset(&node->fence);
    emit_info_event(core, &node->object, node, "fenced: %s", cause);
    node_mark_changed(core, node);
    node_mark_reported(core, node);
    node_disconnect(core, node);
}

static void run_fence_command(struct core *core, struct node *node)
{
    node->record->fencing = true;
    emit_info_event(core, &node->object, node, "running the fence command");
    node_mark_changed(core, node);
    emit_effect(core, EFFECT_FENCE, node_get_name(node), node->record->host);
}

void core_handle_fence_result(struct core *core, const char *host, bool is_off, const char *message)
{
    struct node *node = node_find(core, host);
    transaction_split_if_full(core);
    node->record->fencing = node->record->fence_requested = false;
    if (is_off) {
        complete_fence(core, node, "the fence command succeeded");
        return;
    }
    node->fence.failure_count += node->fence.failure_count < UINT32_MAX;
    node->fence.retry_ms =
        core->now_ms + random_get_backoff_ms(&core->config.random, node->fence.failure_count,
                                             RETRY_FIRST_MS, RETRY_CAP_MS);
    replace_string(&node->fence.error,
                   xasprintf("the fence command failed: %s", string_or_default(message, "")));
    emit_warning_event(core, &node->object, node, "%s", node->fence.error);
    node_mark_changed(core, node);
    object_enqueue(core, &core->failure_detector);
}

void fence_resume(struct core *core, struct node *node)
{
    if (!node->record->fencing)
        return;
    node->record->fencing = false;
    node->record->fence_requested &= core->config.can_fence;
    node_mark_changed(core, node);
    if (node->record->fence_requested)
        run_fence_command(core, node);
}

int node_fence(struct core *core, struct node *node, bool is_off, struct error *err)
{
    const char *name = node_get_name(node);
    if (!is_off && !core->config.can_fence)
        return error_set(err, ERROR_INVALID,
                         "the server has no --fence-command. Turn %s off yourself, then run: "
                         "berth node fence %s --is-off",
                         name, name);
    attempt_reset(&node->fence);
    if (!is_off) {
        node->record->fence_requested = true;
        if (!node->record->fencing)
            run_fence_command(core, node);
        return 0;
    }
    /* A mistyped name must not detach the disks of a running node, so the node is probed first. */
    node->is_declared_off = true;
    if (node_is_online(node))
        failure_detector_probe_node(core, node);
    node_mark_status_changed(core, node);
    object_enqueue(core, &core->failure_detector);
    return 0;
}

/* `--is-off` takes effect once a running agent would have reconnected. */
static void confirm_declared_off(struct core *core, struct node *node)
{
    uint64_t due_ms = node->disconnected_ms + RECONNECT_MS;
    if (node->last_message_ms <= core->listening_since_ms &&
        due_ms < core->listening_since_ms + FIND_LEADER_MS)
        due_ms = core->listening_since_ms + FIND_LEADER_MS;
    if (core->now_ms < due_ms)
        object_arm_timer(core, &core->failure_detector, due_ms);
    else
        complete_fence(core, node, "an operator declared it off");
}

static bool has_waiter_elsewhere(const struct node *node, const struct volume *volume)
{
    vector_each (struct claim, claim, &volume->claims)
        if (claim->blocking_volume == volume && claim->node != node)
            return true;
    return false;
}

static bool is_blocking_claims(const struct core *core, const struct node *node)
{
    list_each (struct attachment, attachment, &node->attachments, node_link)
        if ((attachment->holder_count || attachment->record->mounted != STEP_STATE__ABSENT) &&
            has_waiter_elsewhere(node, attachment->volume))
            return true;
    if (node->record->unreported)
        map_each (const struct claim, claim, &core->claims)
            if (claim->blocking_volume &&
                volume_find_unreported_node(core, claim->blocking_volume) == node)
                return true;
    return false;
}

static bool is_expected_online(const struct node *node)
{
    return !node->record->stopped && !node->record->fenced;
}

/* Whether at least two nodes, and over half of those that were alive then, became unresponsive
 * within one node timeout of `node`. */
static bool is_in_unresponsive_majority(const struct core *core, const struct node *node)
{
    uint64_t timeout_ms = core->config.node_timeout_ms;
    size_t alive_count = 0, unresponsive_count = 0;
    map_each (const struct node, other, &core->nodes) {
        if (!is_expected_online(other) ||
            other->last_message_ms + timeout_ms < node->last_message_ms)
            continue;
        alive_count++;
        unresponsive_count +=
            !node_is_online(other) && other->last_message_ms <= node->last_message_ms + timeout_ms;
    }
    return unresponsive_count >= 2 && 2 * unresponsive_count > alive_count;
}

void fence_detect_majority_unresponsive(struct core *core)
{
    core->majority_unresponsive = false;
    map_each (const struct node, node, &core->nodes) {
        if (!node->is_unresponsive || !is_expected_online(node) ||
            !is_in_unresponsive_majority(core, node))
            continue;
        /* When it ends, the remaining nodes get a full timeout to reconnect. */
        core->majority_unresponsive = true;
        core->no_fence_until_ms = core->now_ms + core->config.node_timeout_ms;
        return;
    }
}

const char *fence_get_inhibit_reason(const struct core *core, const struct node *node)
{
    if (!core->config.can_fence)
        return "the server has no fence command";
    if (node->record->stopped)
        return "its agent stopped cleanly";
    if (!is_blocking_claims(core, node))
        return "no other node waits for its volumes";
    if (core->majority_unresponsive)
        return "most nodes stopped responding at once, so the fault may be the server's";
    if (core->now_ms < core->no_fence_until_ms)
        return "the server has not been listening for a whole node timeout";
    return nullptr;
}

void fence_start_if_due(struct core *core, struct node *node)
{
    if (node->is_declared_off && !node_is_online(node))
        confirm_declared_off(core, node);
    if (!node->is_lost || node->record->fencing)
        return;
    uint64_t due_ms = node->fence.retry_ms > core->no_fence_until_ms ? node->fence.retry_ms
                                                                     : core->no_fence_until_ms;
    if (core->now_ms < due_ms)
        object_arm_timer(core, &core->failure_detector, due_ms);
    else if (!fence_get_inhibit_reason(core, node))
        run_fence_command(core, node);
}
