#include "driver/pool/topology.h"

#include "base/string_util.h"
#include "model/pairs.h"

#include <ctype.h>

static constexpr int VALUE_MAX_BYTES = 63;

bool topology_value_is_valid(const char *value)
{
    size_t length = strlen(value);
    return pool_id_is_valid(value) && length <= VALUE_MAX_BYTES &&
           isalnum((unsigned char)value[0]) && isalnum((unsigned char)value[length - 1]);
}

Topology *topology_build(const struct pool *pool, const char *zone)
{
    Topology *candidate = MESSAGE_NEW(topology);
    if (pool->shared)
        pairs_set(candidate, segments, TOPOLOGY_POOL, pool->id);
    else if (topology_value_is_valid(pool->node_id))
        pairs_set(candidate, segments, TOPOLOGY_NODE, pool->node_id);
    else
        pairs_set(candidate, segments, TOPOLOGY_NODE, pool_compute_digest(pool->node_id, "").text);
    if (!string_is_empty(zone))
        pairs_set(candidate, segments, TOPOLOGY_ZONE, zone);
    return candidate;
}

const char *topology_match_zone(const struct pool *pool, const Topology *candidate)
{
    const char *requested_zone =
        pool->shared ? pairs_get(REPEATED(candidate, segments), TOPOLOGY_ZONE) : nullptr;
    const char *zone = string_or_default(requested_zone, pool->zone);
    cleanup_message Topology *local = topology_build(pool, zone);
    repeated_each (const Pair, segment, candidate, segments) {
        const char *value = pairs_get(REPEATED(local, segments), segment->key);
        if (!value || !string_equal(value, segment->value))
            return nullptr;
    }
    return zone;
}

const char *topology_choose_zone(const struct pool *pool,
                                 const Csi__TopologyRequirement *requirement)
{
    if (!requirement)
        return pool->zone;
    const char *zone;
    repeated_each (const Topology, candidate, requirement, preferred)
        if ((zone = topology_match_zone(pool, candidate)))
            return zone;
    repeated_each (const Topology, candidate, requirement, requisite)
        if ((zone = topology_match_zone(pool, candidate)))
            return zone;
    return requirement->n_requisite ? nullptr : pool->zone;
}
