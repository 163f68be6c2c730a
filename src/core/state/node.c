/* Predicates on nodes. */
#include "core/state/state.h"

static constexpr size_t HEARTBEATS_PER_TIMEOUT = 6;
static constexpr uint64_t HEARTBEAT_MAX_MS = 5000;

uint64_t core_get_heartbeat_interval_ms(const struct core *core)
{
    uint64_t interval_ms = core->config.node_timeout_ms / HEARTBEATS_PER_TIMEOUT + 1;
    return interval_ms < HEARTBEAT_MAX_MS ? interval_ms : HEARTBEAT_MAX_MS;
}

bool node_is_in_use(const struct node *node)
{
    list_each (struct claim, claim, &node->claims, node_link)
        if (claim->record->granted)
            return true;
    return node->attachments.count > 0 || node->outgoing_disks.count > 0;
}

struct plugin_usage *node_get_plugin_usage(struct node *node, const char *plugin)
{
    if (!map_get(&node->plugin_usages, plugin))
        map_put(&node->plugin_usages, plugin, xcalloc(1, sizeof(struct plugin_usage)));
    return map_get(&node->plugin_usages, plugin);
}

bool node_is_responsive(const struct node *node, char **ret_reason)
{
    const char *name = node_get_name(node);
    if (node_is_online(node))
        return true;
    if (node->record->fencing || node->is_declared_off)
        return FAIL_WITH_REASON(ret_reason, "%s is being fenced", name);
    return FAIL_WITH_REASON(
        ret_reason,
        "%s %s and may still be writing; if it is off, run: berth node fence %s "
        "--is-off",
        name, node->record->stopped ? "has its agent stopped" : "does not respond", name);
}

uint64_t node_get_call_deadline_ms(const struct core *core, const struct node *node,
                                   const char *plugin)
{
    return node->connected_ms + plugin_get_call_timeout_ms(core, plugin);
}

const char *node_get_name(const struct node *node)
{
    return node->record->host->name;
}

bool node_is_online(const struct node *node)
{
    return node->is_connected && !node->is_unresponsive;
}

size_t node_count_used_slots(const struct node *node, const char *plugin)
{
    const struct plugin_usage *usage = map_get(&node->plugin_usages, plugin);
    return usage ? usage->attachment_count : 0;
}
