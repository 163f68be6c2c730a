#include "csi/method.h"

#include "base/memory.h"
#include "base/string_util.h"
#include "model/message.h"

#include <string.h>

#define METHOD(name, request, response)                                                            \
    { "/csi.v1." name, &csi__##request##__descriptor, &csi__##response##__descriptor, false }

const struct grpc_method csi_methods[CSI_RPC_COUNT] = {
    [CSI_GET_PLUGIN_INFO] = METHOD("Identity/GetPluginInfo", nothing, get_plugin_info_response),
    [CSI_GET_PLUGIN_CAPABILITIES] =
        METHOD("Identity/GetPluginCapabilities", nothing, capabilities_response),
    [CSI_PROBE] = METHOD("Identity/Probe", nothing, probe_response),
    [CSI_CONTROLLER_CAPABILITIES] =
        METHOD("Controller/ControllerGetCapabilities", nothing, capabilities_response),
    [CSI_CREATE_VOLUME] =
        METHOD("Controller/CreateVolume", create_volume_request, create_volume_response),
    [CSI_DELETE_VOLUME] = METHOD("Controller/DeleteVolume", delete_volume_request, nothing),
    [CSI_ATTACH] = METHOD("Controller/ControllerPublishVolume", controller_publish_volume_request,
                          controller_publish_volume_response),
    [CSI_DETACH] = METHOD("Controller/ControllerUnpublishVolume",
                          controller_unpublish_volume_request, nothing),
    [CSI_VALIDATE] =
        METHOD("Controller/ValidateVolumeCapabilities", validate_volume_capabilities_request,
               validate_volume_capabilities_response),
    [CSI_LIST_VOLUMES] =
        METHOD("Controller/ListVolumes", list_volumes_request, list_volumes_response),
    [CSI_GET_VOLUME] =
        METHOD("Controller/ControllerGetVolume", controller_get_volume_request, volume_entry),
    [CSI_GET_CAPACITY] =
        METHOD("Controller/GetCapacity", get_capacity_request, get_capacity_response),
    [CSI_EXPAND] = METHOD("Controller/ControllerExpandVolume", controller_expand_volume_request,
                          controller_expand_volume_response),
    [CSI_MODIFY] =
        METHOD("Controller/ControllerModifyVolume", controller_modify_volume_request, nothing),
    [CSI_CREATE_SNAPSHOT] =
        METHOD("Controller/CreateSnapshot", create_snapshot_request, snapshot_entry),
    [CSI_DELETE_SNAPSHOT] = METHOD("Controller/DeleteSnapshot", delete_snapshot_request, nothing),
    [CSI_LIST_SNAPSHOTS] =
        METHOD("Controller/ListSnapshots", list_snapshots_request, list_snapshots_response),
    [CSI_GROUP_CAPABILITIES] =
        METHOD("GroupController/GroupControllerGetCapabilities", nothing, capabilities_response),
    [CSI_CREATE_GROUP_SNAPSHOT] =
        METHOD("GroupController/CreateVolumeGroupSnapshot", create_volume_group_snapshot_request,
               volume_group_snapshot_response),
    [CSI_DELETE_GROUP_SNAPSHOT] =
        METHOD("GroupController/DeleteVolumeGroupSnapshot", volume_group_snapshot_request, nothing),
    [CSI_GET_GROUP_SNAPSHOT] =
        METHOD("GroupController/GetVolumeGroupSnapshot", volume_group_snapshot_request,
               volume_group_snapshot_response),
    [CSI_NODE_CAPABILITIES] = METHOD("Node/NodeGetCapabilities", nothing, capabilities_response),
    [CSI_NODE_GET_INFO] = METHOD("Node/NodeGetInfo", nothing, node_get_info_response),
    [CSI_STAGE] = METHOD("Node/NodeStageVolume", node_stage_volume_request, nothing),
    [CSI_UNSTAGE] = METHOD("Node/NodeUnstageVolume", node_unstage_volume_request, nothing),
    [CSI_PUBLISH] = METHOD("Node/NodePublishVolume", node_publish_volume_request, nothing),
    [CSI_UNPUBLISH] = METHOD("Node/NodeUnpublishVolume", node_unpublish_volume_request, nothing),
    [CSI_NODE_STATS] = METHOD("Node/NodeGetVolumeStats", node_get_volume_stats_request,
                              node_get_volume_stats_response),
    [CSI_NODE_EXPAND] =
        METHOD("Node/NodeExpandVolume", node_expand_volume_request, node_expand_volume_response),
};

const char *csi_get_rpc_name(enum csi_rpc rpc)
{
    return strrchr(csi_methods[rpc].path, '/') + 1;
}

void csi_capabilities_add(Csi__CapabilitiesResponse *response, int kind, int expansion)
{
    Csi__CapabilitiesResponse__Entry *entry = MESSAGE_NEW(csi__capabilities_response__entry);
    Csi__CapabilitiesResponse__Kind *value = MESSAGE_NEW(csi__capabilities_response__kind);
    value->type = kind ? kind : expansion;
    *(kind ? &entry->kind : &entry->expansion) = value;
    repeated_add(response, capabilities, entry);
}

char *csi_endpoint_to_socket_path(const char *endpoint)
{
    const char *path = string_or_default(string_skip_prefix(endpoint, "unix://"), endpoint);
    return xasprintf("%s%s", strchr(path, '/') ? "" : "./", path);
}
