/* The identity and capability calls. */
#include "mock_driver.h"

#include "model/pairs.h"

static const struct {
    const char *name;
    int service, expansion, controller, node;
} feature_table[FEATURE_COUNT] = {
    [CONTROLLER] = { "controller", .service = CSI__PLUGIN_SERVICE__CONTROLLER_SERVICE },
    [TOPOLOGY] = { "topology", .service = CSI__PLUGIN_SERVICE__VOLUME_ACCESSIBILITY_CONSTRAINTS },
    [GROUP_SNAPSHOTS] = { "group-snapshots",
                          .service = CSI__PLUGIN_SERVICE__GROUP_CONTROLLER_SERVICE },
    [ONLINE] = { "online", .expansion = CSI__VOLUME_EXPANSION__ONLINE },
    [OFFLINE] = { "offline", .expansion = CSI__VOLUME_EXPANSION__OFFLINE },
    [CREATE] = { "create", .controller = CSI__CONTROLLER_RPC__CREATE_DELETE_VOLUME },
    [ATTACH] = { "attach", .controller = CSI__CONTROLLER_RPC__PUBLISH_UNPUBLISH_VOLUME },
    [LIST] = { "list", .controller = CSI__CONTROLLER_RPC__LIST_VOLUMES },
    [CAPACITY] = { "capacity", .controller = CSI__CONTROLLER_RPC__GET_CAPACITY },
    [SNAPSHOTS] = { "snapshots", .controller = CSI__CONTROLLER_RPC__CREATE_DELETE_SNAPSHOT },
    [CLONE] = { "clone", .controller = CSI__CONTROLLER_RPC__CLONE_VOLUME },
    [READ_ONLY] = { "read-only", .controller = CSI__CONTROLLER_RPC__PUBLISH_READONLY },
    [EXPAND] = { "expand", .controller = CSI__CONTROLLER_RPC__EXPAND_VOLUME },
    [LIST_ATTACHMENTS] = { "list-attachments",
                           .controller = CSI__CONTROLLER_RPC__LIST_VOLUMES_PUBLISHED_NODES },
    [CONDITION] = { "condition", .controller = CSI__CONTROLLER_RPC__VOLUME_CONDITION,
                    .node = CSI__NODE_RPC__NODE_VOLUME_CONDITION },
    [GET] = { "get", .controller = CSI__CONTROLLER_RPC__GET_VOLUME },
    [WRITER_MODES] = { "writer-modes", .controller = CSI__CONTROLLER_RPC__SINGLE_NODE_MULTI_WRITER,
                       .node = CSI__NODE_RPC__NODE_SINGLE_NODE_MULTI_WRITER },
    [MODIFY] = { "modify", .controller = CSI__CONTROLLER_RPC__MODIFY_VOLUME },
    [STAGE] = { "stage", .node = CSI__NODE_RPC__STAGE_UNSTAGE_VOLUME },
    [STATS] = { "stats", .node = CSI__NODE_RPC__GET_VOLUME_STATS },
    [NODE_EXPAND] = { "node-expand", .node = CSI__NODE_RPC__NODE_EXPAND_VOLUME },
    [MOUNT_GROUP] = { "mount-group", .node = CSI__NODE_RPC__VOLUME_MOUNT_GROUP },
};

int mock_set_features(struct mock_driver *driver, const char *names, bool value, struct error *err)
{
    cleanup_free char *copy = xstrdup(names);
    char *rest = copy;
    for (const char *name; (name = strsep(&rest, ","));) {
        size_t feature = CONTROLLER;
        while (feature < FEATURE_COUNT && !string_equal(feature_table[feature].name, name))
            feature++;
        if (feature == FEATURE_COUNT)
            return error_set(err, ERROR_INVALID, "unknown feature \"%s\"", name);
        driver->has[feature] = value;
    }
    return 0;
}

enum grpc_code handle_get_plugin_info(struct mock_call *call)
{
    Csi__GetPluginInfoResponse *reply = call->reply;
    field_set(&reply->name, call->driver->name);
    field_set(&reply->vendor_version, BERTH_VERSION);
    return GRPC_OK;
}

enum grpc_code handle_probe(struct mock_call *)
{
    return GRPC_OK;
}

enum grpc_code handle_get_capabilities(struct mock_call *call)
{
    if (call->rpc == CSI_GROUP_CAPABILITIES) {
        csi_capabilities_add(call->reply, CSI__GROUP_RPC__CREATE_DELETE_GET_VOLUME_GROUP_SNAPSHOT,
                             0);
        return GRPC_OK;
    }
    bool plugin = call->rpc == CSI_GET_PLUGIN_CAPABILITIES;
    for (size_t feature = 0; feature < FEATURE_COUNT; feature++) {
        int kind = plugin                               ? feature_table[feature].service
                   : call->rpc == CSI_NODE_CAPABILITIES ? feature_table[feature].node
                                                        : feature_table[feature].controller;
        int expansion = plugin ? feature_table[feature].expansion : 0;
        if (call->driver->has[feature] && (kind || expansion))
            csi_capabilities_add(call->reply, kind, expansion);
    }
    return GRPC_OK;
}

void mock_set_topology(Topology **field, const char *zone)
{
    *field = MESSAGE_NEW(topology);
    pairs_set(*field, segments, ZONE_KEY, zone);
}

enum grpc_code handle_get_node_info(struct mock_call *call)
{
    Csi__NodeGetInfoResponse *reply = call->reply;
    field_set(&reply->node_id, call->node->id);
    reply->max_volumes_per_node = call->driver->max_volumes;
    if (call->driver->has[TOPOLOGY])
        mock_set_topology(&reply->accessible_topology, call->node->zone);
    return GRPC_OK;
}
