/* The identity and capability RPCs. Probe and NodeGetInfo run only with an open pool. */
#include "base/memory.h"
#include "csi/method.h"
#include "driver/pool/topology.h"
#include "driver/rpc/handlers.h"
#include "model/message.h"

#define ADD_CAPABILITIES(response, ...) add_capabilities(response, (const int[]){ __VA_ARGS__, 0 })

static int add_capabilities(Csi__CapabilitiesResponse *response, const int *kinds)
{
    for (; *kinds; kinds++)
        csi_capabilities_add(response, *kinds, 0);
    return 0;
}

int rpc_get_plugin_info(const struct pool *, const void *, void *response_message, struct error *)
{
    Csi__GetPluginInfoResponse *response = response_message;
    field_set(&response->name, DRIVER_NAME);
    field_set(&response->vendor_version, BERTH_VERSION);
    return 0;
}

int rpc_probe(const struct pool *, const void *, void *response_message, struct error *)
{
    Csi__ProbeResponse *response = response_message;
    response->ready = MESSAGE_NEW(csi__bool_value);
    response->ready->value = true;
    return 0;
}

int rpc_get_plugin_capabilities(const struct pool *, const void *, void *response_message,
                                struct error *)
{
    csi_capabilities_add(response_message, 0, CSI__VOLUME_EXPANSION__ONLINE);
    return ADD_CAPABILITIES(response_message, CSI__PLUGIN_SERVICE__CONTROLLER_SERVICE,
                            CSI__PLUGIN_SERVICE__VOLUME_ACCESSIBILITY_CONSTRAINTS,
                            CSI__PLUGIN_SERVICE__GROUP_CONTROLLER_SERVICE);
}

int rpc_get_controller_capabilities(const struct pool *, const void *, void *response_message,
                                    struct error *)
{
    return ADD_CAPABILITIES(
        response_message, CSI__CONTROLLER_RPC__CREATE_DELETE_VOLUME,
        CSI__CONTROLLER_RPC__LIST_VOLUMES, CSI__CONTROLLER_RPC__GET_CAPACITY,
        CSI__CONTROLLER_RPC__CREATE_DELETE_SNAPSHOT, CSI__CONTROLLER_RPC__LIST_SNAPSHOTS,
        CSI__CONTROLLER_RPC__CLONE_VOLUME, CSI__CONTROLLER_RPC__EXPAND_VOLUME,
        CSI__CONTROLLER_RPC__VOLUME_CONDITION, CSI__CONTROLLER_RPC__GET_VOLUME,
        CSI__CONTROLLER_RPC__SINGLE_NODE_MULTI_WRITER, CSI__CONTROLLER_RPC__MODIFY_VOLUME);
}

int rpc_get_group_capabilities(const struct pool *, const void *, void *response_message,
                               struct error *)
{
    return ADD_CAPABILITIES(response_message,
                            CSI__GROUP_RPC__CREATE_DELETE_GET_VOLUME_GROUP_SNAPSHOT);
}

int rpc_get_node_capabilities(const struct pool *, const void *, void *response_message,
                              struct error *)
{
    return ADD_CAPABILITIES(response_message, CSI__NODE_RPC__STAGE_UNSTAGE_VOLUME,
                            CSI__NODE_RPC__GET_VOLUME_STATS, CSI__NODE_RPC__NODE_EXPAND_VOLUME,
                            CSI__NODE_RPC__NODE_VOLUME_CONDITION,
                            CSI__NODE_RPC__NODE_SINGLE_NODE_MULTI_WRITER);
}

int rpc_get_node_info(const struct pool *pool, const void *, void *response_message, struct error *)
{
    Csi__NodeGetInfoResponse *response = response_message;
    field_set(&response->node_id, pool->node_id);
    response->accessible_topology = topology_build(pool, pool->zone);
    return 0;
}
