/* An agent's connection: the identity check, and the dispatch of its messages. */
#include "base/units.h"
#include "core/input/input.h"
#include "core/node/node.h"
#include "core/object/object.h"
#include "core/recovery/recovery.h"
#include "core/runtime/runtime.h"
#include "core/volume/volume.h"
#include "model/link_protocol.h"

static constexpr size_t PLUGINS_MAX = 64;

static bool has_conflicting_value(const char *a, const char *b)
{
    return !string_is_empty(a) && !string_is_empty(b) && !string_equal(a, b);
}

/* A new boot id is stored before the drivers report the node ids that verify it. */
static bool is_unverified_boot(const struct node *node, const Host *host)
{
    list_each (struct attachment, attachment, &node->attachments, node_link)
        if (attachment_is_possibly_mounted(attachment) &&
            !string_equal(attachment->record->boot_id, host->boot_id))
            return true;
    return !string_equal(node->record->host->boot_id, host->boot_id);
}

static bool is_other_host(const struct node *node, const Host *host)
{
    const Host *known = node->record->host;
    if (has_conflicting_value(known->journal_id, host->journal_id) ||
        has_conflicting_value(known->machine_id, host->machine_id))
        return true;
    repeated_each (Plugin, plugin, host, plugins) {
        const Plugin *before = node_find_plugin(node, plugin->id);
        if (before && has_conflicting_value(before->node_id, plugin->node_id) &&
            is_unverified_boot(node, host))
            return true;
    }
    return false;
}

static int check_identity(struct core *core, struct node *node, const Host *host, struct error *err)
{
    const Host *known = node->record->host;
    bool other = is_other_host(node, host);
    if (node_is_online(node) && (other || !string_equal(known->boot_id, host->boot_id))) {
        failure_detector_probe_node(
            core, node); /* after a reboot, the old connection is dead but still open */
        return error_set(err, ERROR_UNAVAILABLE,
                         "another agent is connected as node %s; give each node its own --name",
                         host->name);
    }
    bool is_in_use = (node->attachments.count || node->claims.count) && !node->record->fenced;
    if (other && (is_in_use || node->record->unreported))
        return error_set(
            err, ERROR_CONFLICT,
            "the name %s belongs to another host or data directory, which may still hold volumes. "
            "Use another --name, or, if that one is off, run: berth node fence %s --is-off",
            host->name, host->name);
    return 0;
}

/* These are saved in the node's record. etcd refuses one that is too large, which would end the
 * term of each leader that the agent connects to. */
static int check_unknown_mounts(const struct core *core, const Hello *hello, struct error *err)
{
    size_t count = 0, bytes = 0;
    repeated_each (const MountReport, mount, hello, mounts) {
        if (map_get(&core->volumes, mount->volume_id))
            continue;
        count++;
        bytes += protobuf_c_message_get_packed_size(&mount->base);
    }
    if (bytes <= TRANSACTION_MAX_BYTES)
        return 0;
    return error_set(err, ERROR_TOO_LARGE,
                     "the node's %zu mounts of unknown volumes are over the limit of %s for its "
                     "record; restore a newer backup",
                     count, size_format(TRANSACTION_MAX_BYTES).text);
}

static int check_hello(const struct core *core, const Hello *hello, struct error *err)
{
    if (hello->protocol != LINK_PROTOCOL)
        return error_set(err, ERROR_INVALID,
                         "the agent speaks protocol %u and the server %d: upgrade the older one",
                         hello->protocol, LINK_PROTOCOL);
    if (!hello->host || string_is_empty(hello->host->boot_id) ||
        hello->host->n_plugins > PLUGINS_MAX)
        return error_set(err, ERROR_INVALID, "the agent's hello does not describe its host");
    if (hello->epoch > core->config.epoch)
        return error_set(err, ERROR_UNAVAILABLE,
                         "this server is older than the agent's last leader");
    if (check_unknown_mounts(core, hello, err) < 0)
        return -1;
    return name_check("host", hello->host->name, err);
}

/* A plugin that the agent no longer runs stays listed while volumes depend on it. */
static Host *merge_host(const struct node *node, const Host *now)
{
    Host *merged = message_copy(now);
    repeated_clear(merged, plugins);
    repeated_each (Plugin, plugin, now, plugins)
        repeated_add(merged, plugins, plugin_merge(node_find_plugin(node, plugin->id), plugin));
    repeated_each (Plugin, before, node->record->host, plugins) {
        bool listed = false;
        repeated_each (Plugin, plugin, now, plugins)
            listed |= string_equal(plugin->id, before->id);
        if (listed || !node_count_used_slots(node, before->id))
            continue;
        Plugin *retired = repeated_add(merged, plugins, message_copy(before));
        retired->ready = false;
        retired->retired = true;
        field_set(&retired->error, "the agent was started without it");
    }
    return merged;
}

static void apply_host_description(struct core *core, struct node *node, const Host *host)
{
    cleanup_message Host *merged = merge_host(node, host);
    if (message_equal(merged, node->record->host))
        return;
    if (has_conflicting_value(merged->boot_id, node->record->host->boot_id)) {
        emit_info_event(core, &node->object, node, "has rebooted");
        if (node->record->leaving)
            node->record->leaving = node->record->draining = node->record->drain_forced = false;
    }
    repeated_each (Plugin, plugin, merged, plugins) {
        const Plugin *before = node_find_plugin(node, plugin->id);
        if (before && before->ready && !plugin->ready)
            emit_warning_event(core, &node->object, node, "the plugin %s is not ready: %s",
                               plugin->id, plugin->error);
    }
    message_free(node->record->host);
    node->record->host = TAKE(merged);
    node_mark_changed(core, node);
}

static void mark_responsive(struct core *core, struct node *node)
{
    node->last_message_ms = core->now_ms;
    node->missed_heartbeat_count = 0;
    node->probe_deadline_ms = 0;
    if (node->is_declared_off) {
        node->is_declared_off = false;
        replace_string(&node->fence.error, xstrdup("its agent still responds, so it is not off"));
        node_mark_status_changed(core, node);
    }
    if (node->is_unresponsive) {
        node->is_unresponsive = node->is_lost = false;
        node_mark_status_changed(core, node);
    }
}

static void send_hello_reply(struct core *core, const struct node *node)
{
    HelloReply reply = HELLO_REPLY__INIT;
    reply.epoch = core->config.epoch;
    reply.generation = node->record->generation;
    reply.heartbeat_ms = core_get_heartbeat_interval_ms(core);
    ToAgent message = TO_AGENT__INIT;
    message.body_case = TO_AGENT__BODY_HELLO_REPLY;
    message.hello_reply = &reply;
    emit_agent_message(core, node, &message);
}

/* Messages on the old connection may be lost, so all of them are sent again. */
static void reset_session_state(struct core *core, struct node *node)
{
    list_each (struct attachment, attachment, &node->attachments, node_link)
        if (step_is_run_by_agent(attachment->attempt.step))
            call_abandon(core, &attachment->attempt);
    list_each (struct claim, claim, &node->claims, node_link) {
        claim->agent_notified = claim->prepare_sent = false;
        replace_string(&claim->last_wait_reason, nullptr);
    }
}

int core_connect(struct core *core, const Hello *hello, struct error *err)
{
    transaction_end(core);
    if (check_hello(core, hello, err) < 0)
        return -1;
    struct node *node = node_find(core, hello->host->name);
    if (node && check_identity(core, node, hello->host, err) < 0)
        return -1;
    if (!node)
        node = node_create(core, hello->host->name);

    node->is_connected = true;
    node->connected_ms = core->now_ms;
    mark_responsive(core, node);
    apply_host_description(core, node, hello->host);
    if (node->record->stopped || node->record->generation < hello->generation)
        object_mark_dirty(core, &node->object);
    node->record->stopped = false;
    if (node->record->generation < hello->generation) { /* fenced before a rollback */
        node->record->generation = hello->generation;
        core->is_roster_stale = true;
    }
    emit_info_event(core, &node->object, node, "connected");
    send_hello_reply(core, node);
    reset_session_state(core, node);
    roster_merge(core, node, hello->roster);
    roster_add_witness(core, node);
    recovery_confirm_store(core);
    inventory_apply(core, node, hello);
    node_mark_status_changed(core, node);
    return 0;
}

static void handle_health(struct core *core, struct node *node, const Health *health)
{
    const struct volume *volume = map_get(&core->volumes, health->volume_id);
    struct attachment *attachment = volume ? attachment_find(volume, node) : nullptr;
    if (attachment)
        attachment_handle_health(core, attachment, health);
}

static void handle_task_report(struct core *core, const struct node *node, const Report *report)
{
    struct claim *claim = map_get(&core->claims, report->claim_id);
    if (claim && claim->node == node)
        allocation_handle_report(core, claim, report);
}

static bool is_same_boot(const struct node *node, const Host *host)
{
    return host && string_equal(host->name, node_get_name(node)) &&
           host->n_plugins <= PLUGINS_MAX &&
           string_equal(host->boot_id, node->record->host->boot_id);
}

/* A cloned host's node id must not be stored: the fence command would power off the wrong host. */
static void handle_host_update(struct core *core, struct node *node, const Host *host)
{
    if (!is_same_boot(node, host))
        return;
    if (is_other_host(node, host))
        node_disconnect(core, node);
    else
        apply_host_description(core, node, host);
}

void core_handle_agent_message(struct core *core, const char *host, const ToServer *message)
{
    struct node *node = node_find(core, host);
    if (!node || !node->is_connected)
        return;
    transaction_split_if_full(core);
    mark_responsive(core, node);
    switch (message->body_case) {
    case TO_SERVER__BODY_HELLO:
        inventory_apply(core, node, message->hello);
        break;
    case TO_SERVER__BODY_HOST:
        handle_host_update(core, node, message->host);
        break;
    case TO_SERVER__BODY_CLAIM:
        claim_handle_request(core, node, message->claim);
        break;
    case TO_SERVER__BODY_RELEASE:
        claim_handle_release(core, node, message->release);
        break;
    case TO_SERVER__BODY_REPORT:
        handle_task_report(core, node, message->report);
        break;
    case TO_SERVER__BODY_RESULT:
        call_handle_result(core, node, message->result);
        break;
    case TO_SERVER__BODY_HEALTH:
        handle_health(core, node, message->health);
        break;
    case TO_SERVER__BODY_EXPIRED_ALLOCATION:
        disk_migration_handle_expiry(core, node, message->expired_allocation);
        break;
    case TO_SERVER__BODY_SHUTDOWN_NOTICE:
        node->record->stopped = true;
        node_mark_changed(core, node);
        break;
    default:
        break;
    }
}
