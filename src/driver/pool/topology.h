/* A volume in a private pool is accessible from its own node, and one in a shared pool from
 * every node with that pool. A volume with a zone is accessible only from nodes in that zone. */
#pragma once
#include "driver/pool/pool.h"
#include "proto/csi.pb-c.h"

#define TOPOLOGY_NODE DRIVER_NAME "/node"
#define TOPOLOGY_POOL DRIVER_NAME "/pool"
#define TOPOLOGY_ZONE DRIVER_NAME "/zone"

bool topology_value_is_valid(const char *value);
/* Returns an owned message. `zone` may be empty. */
Topology *topology_build(const struct pool *pool, const char *zone);
/* Returns the zone, possibly "", of a volume accessible from `candidate`, or nullptr if none is. */
const char *topology_match_zone(const struct pool *pool, const Topology *candidate);
/* The same for the first usable topology of `requirement`, which may be nullptr. */
const char *topology_choose_zone(const struct pool *pool,
                                 const Csi__TopologyRequirement *requirement);
