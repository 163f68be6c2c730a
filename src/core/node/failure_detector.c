/* Heartbeats, timeouts and periodic resyncs. An unresponsive node may still be running, so it only
 * gets no new claims, and may be fenced. */
#include "base/units.h"
#include "core/node/node.h"
#include "core/object/object.h"
#include "core/recovery/recovery.h"
#include "core/runtime/runtime.h"

static constexpr size_t MISSED_HEARTBEATS_MAX = 3;
static constexpr uint64_t PROBE_MS = 1000;

void failure_detector_start(struct core *core)
{
    core->next_heartbeat_ms = core->now_ms + core_get_heartbeat_interval_ms(core);
    core->listening_since_ms = core->now_ms;
    core->no_fence_until_ms = core->now_ms + core->config.node_timeout_ms;
    object_enqueue(core, &core->failure_detector);
}

void failure_detector_probe_node(struct core *core, struct node *node)
{
    if (node->probe_deadline_ms)
        return;
    node->probe_deadline_ms = core->now_ms + PROBE_MS;
    node_send_empty_message(core, node, TO_AGENT__BODY_HEARTBEAT);
    object_arm_timer(core, &core->failure_detector, node->probe_deadline_ms);
}

static void remove_retired_plugins(struct core *core, struct node *node)
{
    Host *host = node->record->host;
    for (size_t i = host->n_plugins; i-- > 0;) {
        Plugin *plugin = host->plugins[i];
        bool is_retired = plugin->retired || (node->record->fenced && !node->record->unreported &&
                                              !node->is_connected);
        if (!is_retired || node_count_used_slots(node, plugin->id))
            continue;
        emit_info_event(core, &node->object, node, "the plugin %s is gone", plugin->id);
        repeated_remove(host, plugins, plugin);
        node_mark_changed(core, node);
    }
}

/* Each node has a random phase, so that a large cluster does not respond all at once. */
static void resync_if_due(struct core *core, struct node *node)
{
    uint64_t every_ms = core->config.sweep_every_ms;
    if (!every_ms || core->now_ms < node->resync_ms)
        return;
    if (!node->resync_ms) {
        node->resync_ms = core->now_ms + 1 + random_get_below(&core->config.random, every_ms);
        return;
    }
    node->resync_ms = core->now_ms + every_ms;
    node_request_resync(core, node);
    remove_retired_plugins(core, node);
}

static void mark_unresponsive(struct core *core, struct node *node)
{
    node->probe_deadline_ms = 0;
    if (node->is_unresponsive)
        return;
    node->is_unresponsive = true;
    if (node->is_connected) {
        replace_string(&node->fence.error, nullptr);
        emit_warning_event(core, &node->object, node, "does not respond");
    }
    node_mark_status_changed(core, node);
}

static void send_heartbeat(struct core *core, struct node *node)
{
    if (!node->is_unresponsive && node->missed_heartbeat_count++ >= MISSED_HEARTBEATS_MAX)
        mark_unresponsive(core, node);
    node_send_empty_message(core, node, TO_AGENT__BODY_HEARTBEAT);
    resync_if_due(core, node);
}

static void check_node_timeouts(struct core *core, struct node *node)
{
    if (node->probe_deadline_ms && core->now_ms >= node->probe_deadline_ms)
        mark_unresponsive(core, node);
    else if (node->probe_deadline_ms)
        object_arm_timer(core, &core->failure_detector, node->probe_deadline_ms);
    if (!node->is_unresponsive || node->is_lost)
        return;
    uint64_t lost_ms = node->last_message_ms + core->config.node_timeout_ms;
    if (core->now_ms < lost_ms) {
        object_arm_timer(core, &core->failure_detector, lost_ms);
        return;
    }
    node->is_lost = true;
    if (!node->record->stopped && !node->record->fenced)
        emit_warning_event(core, &node->object, node, "lost: no response for %s",
                           duration_format(core->config.node_timeout_ms).text);
    node_disconnect(core, node);
    node_mark_status_changed(core, node);
}

/* After the leader was paused, missing heartbeats do not indicate a node failure. */
static void detect_leader_pause(struct core *core)
{
    if (core->now_ms <= core->next_heartbeat_ms + core_get_heartbeat_interval_ms(core))
        return;
    core->listening_since_ms = core->now_ms;
    core->no_fence_until_ms = core->now_ms + core->config.node_timeout_ms;
    if (core->verification_start_ms)
        verification_start_delay(core);
    map_each (struct node, node, &core->nodes)
        if (node->probe_deadline_ms)
            node->probe_deadline_ms = core->now_ms + PROBE_MS;
}

void failure_detector_reconcile(struct core *core, void *)
{
    detect_leader_pause(core);
    recovery_check_deadlines(core);
    bool is_heartbeat_due = core->now_ms >= core->next_heartbeat_ms;
    if (is_heartbeat_due)
        core->next_heartbeat_ms = core->now_ms + core_get_heartbeat_interval_ms(core);
    object_arm_timer(core, &core->failure_detector, core->next_heartbeat_ms);
    map_each (struct node, node, &core->nodes) {
        if (is_heartbeat_due)
            send_heartbeat(core, node);
        check_node_timeouts(core, node);
        transaction_split_if_full(core);
    }
    fence_detect_majority_unresponsive(core);
    map_each (struct node, node, &core->nodes) {
        fence_start_if_due(core, node);
        transaction_split_if_full(core);
    }
}
