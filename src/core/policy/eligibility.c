/* Which nodes can use a volume or run a group, regardless of current holders. */
#include "core/policy/policy.h"
#include "model/constraint.h"

#include <fnmatch.h>
#include <strings.h>

static bool satisfies_constraints(size_t count, Constraint *const *constraints,
                                  const struct node *node, char **ret_reason)
{
    for (size_t i = 0; i < count; i++)
        if (!constraint_is_satisfied(constraints[i], node->record->host))
            return FAIL_WITH_REASON(
                ret_reason, "it fails the constraint %s %s %s", constraints[i]->attribute,
                string_or_default(constraints[i]->operator_, "="), constraints[i]->value);
    return true;
}

bool node_is_eligible_for_group(const JobSpec *job, const GroupSpec *group, const struct node *node,
                                char **ret_reason)
{
    const Host *host = node->record->host;
    bool in_datacenter = !job->n_datacenters;
    repeated_each (char, pattern, job, datacenters)
        in_datacenter |= fnmatch(pattern, host->datacenter, 0) == 0;
    if (!in_datacenter)
        return FAIL_WITH_REASON(ret_reason, "it is in the datacenter %s", host->datacenter);
    return satisfies_constraints(REPEATED(group, constraints), node, ret_reason);
}

static bool has_segment(const Topology *topology, const Pair *required)
{
    repeated_each (Pair, segment, topology, segments)
        if (strcasecmp(segment->key, required->key) == 0)
            return string_equal(segment->value, required->value);
    return false;
}

bool topology_is_subset(const Topology *required, const Topology *offered)
{
    repeated_each (Pair, segment, required, segments)
        if (!offered || !has_segment(offered, segment))
            return false;
    return true;
}

bool topology_is_accessible(size_t count, Topology *const *topologies, const Topology *offered)
{
    for (size_t i = 0; i < count; i++)
        if (topology_is_subset(topologies[i], offered))
            return true;
    return count == 0;
}

static char *format_topologies(size_t count, Topology *const *topologies)
{
    char *text = nullptr;
    for (size_t i = 0; i < count && topologies[i]; i++)
        for (size_t j = 0; j < topologies[i]->n_segments; j++)
            string_append(&text, j ? "," : " or ", "%s=%s", topologies[i]->segments[j]->key,
                          topologies[i]->segments[j]->value);
    return text ? text : xstrdup("no zone");
}

static bool can_access_topology(const Plugin *plugin, size_t count, Topology *const *topologies,
                                char **ret_reason)
{
    if (topology_is_accessible(count, topologies, plugin->topology))
        return true;
    if (!ret_reason)
        return false;
    cleanup_free char *local = format_topologies(1, &plugin->topology);
    cleanup_free char *remote = format_topologies(count, topologies);
    return FAIL_WITH_REASON(ret_reason, "its topology is %s, and the volume's is %s", local,
                            remote);
}

bool node_is_schedulable(const struct node *node, char **ret_reason)
{
    const Node *record = node->record;
    if (record->fenced || record->draining)
        return FAIL_WITH_REASON(ret_reason,
                                "it is %s, and takes no new claim until: berth node undrain %s",
                                record->fenced ? "fenced" : "drained", node_get_name(node));
    if (record->fencing || node->is_declared_off)
        return FAIL_WITH_REASON(ret_reason, "it is being fenced");
    if (!node_is_online(node))
        return FAIL_WITH_REASON(ret_reason, "its agent %s",
                                record->stopped ? "is stopped" : "does not respond");
    return true;
}

static bool has_usable_plugin(const struct core *core, const VolumeSpec *spec,
                              const struct node *node, char **ret_reason)
{
    const Plugin *plugin = node_find_plugin(node, spec->plugin);
    if (!plugin)
        return FAIL_WITH_REASON(ret_reason, "it does not have the plugin %s", spec->plugin);
    if (!plugin->ready)
        return FAIL_WITH_REASON(ret_reason, "its plugin %s is not ready: %s", spec->plugin,
                                string_or_default(plugin->error, "starting"));
    if (plugin->features->controller && !controller_find(core, spec->plugin))
        return FAIL_WITH_REASON(
            ret_reason,
            "the plugin %s has a controller, and the server has no socket for it: "
            "start the server with --plugin %s=SOCKET",
            spec->plugin, spec->plugin);
    return satisfies_constraints(REPEATED(spec, constraints), node, ret_reason);
}

bool node_is_eligible_for_spec(const struct core *core, const VolumeSpec *spec,
                               const struct node *node, char **ret_reason)
{
    return has_usable_plugin(core, spec, node, ret_reason) &&
           can_access_topology(node_find_plugin(node, spec->plugin), REPEATED(spec, required),
                               ret_reason);
}

bool node_is_eligible_for_volume(const struct core *core, const struct volume *volume,
                                 const struct node *node, char **ret_reason)
{
    const Volume *record = volume->record;
    if (string_is_empty(record->handle))
        return node_is_eligible_for_spec(core, record->spec, node, ret_reason);
    const Plugin *plugin = node_find_plugin(node, record->spec->plugin);
    const struct attachment *local = attachment_find(volume, node);
    /* Another holder of an existing mount needs no call, so the driver may be down. */
    if (plugin && !plugin->ready && local && local->holder_count && attachment_is_ready(local))
        return satisfies_constraints(REPEATED(record->spec, constraints), node, ret_reason);
    if (!has_usable_plugin(core, record->spec, node, ret_reason))
        return false;
    if (!string_equal(plugin->driver, record->driver))
        return FAIL_WITH_REASON(ret_reason,
                                "its plugin %s is the driver %s, and the volume's is %s",
                                plugin->id, plugin->driver, record->driver);
    return can_access_topology(plugin, REPEATED(record, topology), ret_reason);
}

char *volume_get_rejection_reason(const struct core *core, const struct volume *volume,
                                  const struct node *node)
{
    char *reason = nullptr;
    if (!node_is_eligible_for_volume(core, volume, node, &reason) ||
        !node_is_schedulable(node, &reason))
        return reason;
    const Plugin *plugin = node_find_plugin(node, volume->record->spec->plugin);
    if (!attachment_find(volume, node) && !node_has_free_slots(node, plugin, 1))
        return xasprintf("all %zu of its attach slots are in use", (size_t)plugin->max_volumes);
    return nullptr;
}

bool node_has_free_slots(const struct node *node, const Plugin *plugin, size_t count)
{
    return plugin->max_volumes <= 0 ||
           node_count_used_slots(node, plugin->id) + count <= (size_t)plugin->max_volumes;
}
