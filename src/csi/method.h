/* CSI's calls as gRPC methods, for callers and drivers alike. */
#pragma once
#include "grpc/stream.h"
#include "proto/csi.pb-c.h"

enum csi_rpc {
    CSI_GET_PLUGIN_INFO,
    CSI_GET_PLUGIN_CAPABILITIES,
    CSI_PROBE,
    CSI_CONTROLLER_CAPABILITIES,
    CSI_CREATE_VOLUME,
    CSI_DELETE_VOLUME,
    CSI_ATTACH,
    CSI_DETACH,
    CSI_VALIDATE,
    CSI_LIST_VOLUMES,
    CSI_GET_VOLUME,
    CSI_GET_CAPACITY,
    CSI_EXPAND,
    CSI_MODIFY,
    CSI_CREATE_SNAPSHOT,
    CSI_DELETE_SNAPSHOT,
    CSI_LIST_SNAPSHOTS,
    CSI_GROUP_CAPABILITIES,
    CSI_CREATE_GROUP_SNAPSHOT,
    CSI_DELETE_GROUP_SNAPSHOT,
    CSI_GET_GROUP_SNAPSHOT,
    CSI_NODE_CAPABILITIES,
    CSI_NODE_GET_INFO,
    CSI_STAGE,
    CSI_UNSTAGE,
    CSI_PUBLISH,
    CSI_UNPUBLISH,
    CSI_NODE_STATS,
    CSI_NODE_EXPAND,
    CSI_RPC_COUNT,
};

extern const struct grpc_method csi_methods[CSI_RPC_COUNT];

/* Returns the name in the CSI specification: "ControllerPublishVolume" for CSI_ATTACH. */
const char *csi_get_rpc_name(enum csi_rpc rpc);

/* Appends a capability to `response`, an owned message. `kind` is a PluginService, ControllerRpc,
 * GroupRpc or NodeRpc value; if it is 0, the entry holds `expansion`, a VolumeExpansion. */
void csi_capabilities_add(Csi__CapabilitiesResponse *response, int kind, int expansion);

/* Converts `endpoint`, with or without unix://, to an address for src/grpc. The caller frees it. */
char *csi_endpoint_to_socket_path(const char *endpoint);
