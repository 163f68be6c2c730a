/* Selects the requisite topologies of a create. */
#include "core/policy/policy.h"
#include "core/volume/volume.h"

/* Drivers use the first topology that works, so a longer list adds nothing. */
static constexpr size_t TOPOLOGIES_MAX = 16;

bool node_can_use_new_volume(const struct core *core, const VolumeSpec *spec,
                             const struct node *node)
{
    return node_is_schedulable(node, nullptr) &&
           node_is_eligible_for_spec(core, spec, node, nullptr);
}

static void add_candidate(struct vector *candidates, Topology *topology)
{
    vector_each (Topology, known, candidates)
        if (topology_is_subset(known, topology) && topology_is_subset(topology, known))
            return;
    if (candidates->count < TOPOLOGIES_MAX && topology->n_segments)
        vector_append(candidates, topology);
}

/* Prefers the matching entries of spec->required to the node's own topology. */
static void add_node_candidates(const struct core *core, const VolumeSpec *spec,
                                const struct node *node, struct vector *candidates)
{
    if (!node_can_use_new_volume(core, spec, node))
        return;
    Topology *local = node_find_plugin(node, spec->plugin)->topology;
    repeated_each (Topology, required, spec, required)
        if (topology_is_subset(required, local))
            add_candidate(candidates, required);
    if (!spec->n_required && local)
        add_candidate(candidates, local);
}

/* The candidates of an unconstrained volume change only with the nodes, so they are cached. */
static void add_cluster_candidates(const struct core *core, const VolumeSpec *spec,
                                   struct vector *candidates)
{
    struct controller *controller = controller_find(core, spec->plugin);
    bool is_unconstrained = !spec->n_required && !spec->n_constraints;
    if (!is_unconstrained || controller->zones_version != core->nodes_version) {
        if (is_unconstrained) {
            vector_done(&controller->zones);
            controller->zones_version = core->nodes_version;
        }
        map_each (const struct node, node, &core->nodes)
            add_node_candidates(core, spec, node,
                                is_unconstrained ? &controller->zones : candidates);
    }
    if (is_unconstrained)
        vector_each (Topology, topology, &controller->zones)
            add_candidate(candidates, topology);
}

static void collect_candidates(const struct core *core, const struct volume *volume,
                               struct vector *candidates)
{
    const VolumeSpec *spec = volume->record->spec;
    if (volume->claims.count) {
        add_node_candidates(core, spec, ((struct claim *)volume->claims.items[0])->node,
                            candidates);
        if (candidates->count)
            return;
    }
    repeated_each (Topology, preferred, spec, preferred)
        map_each (const struct node, node, &core->nodes) {
            const Plugin *plugin = node_find_plugin(node, spec->plugin);
            if (plugin && topology_is_subset(preferred, plugin->topology))
                add_node_candidates(core, spec, node, candidates);
        }
    const struct node *near = node_find(core, volume->record->create_preferred_node);
    if (near)
        add_node_candidates(core, spec, near, candidates);
    add_cluster_candidates(core, spec, candidates);
    if (candidates->count)
        return;
    /* No node is eligible yet, so use the topologies in the spec. */
    repeated_each (Topology, preferred, spec, preferred)
        if (topology_is_accessible(REPEATED(spec, required), preferred))
            add_candidate(candidates, preferred);
    repeated_each (Topology, required, spec, required)
        add_candidate(candidates, required);
}

void volume_select_topologies(const struct core *core, struct volume *volume)
{
    Volume *record = volume->record;
    cleanup_vector struct vector candidates = {};
    collect_candidates(core, volume, &candidates);
    for (int has_capacity = 1; has_capacity >= 0; has_capacity--)
        vector_each (Topology, topology, &candidates)
            if (plugin_has_zone_capacity(core, record->spec->plugin, topology,
                                         record->spec->capacity_min) == has_capacity)
                repeated_add(record, create_requisite, message_copy(topology));
}
