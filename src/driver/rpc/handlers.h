/* The handlers of the driver's CSI RPCs. Each fills the empty, owned `response_message` and
 * returns 0, or fills `err` and returns either -1, for the gRPC code that matches `err->code`,
 * or an explicit code through FAIL_WITH_STATUS. rpc_unpublish_volume and rpc_unstage_volume also
 * run while the pool is absent, with `pool` nullptr. */
#pragma once
#include "driver/pool/pool.h"
#include "grpc/stream.h"

#define FAIL_WITH_STATUS(status, err, ...)                                                         \
    (error_fill(err, ERROR_CONFLICT, __VA_ARGS__), (int)(status))

typedef int rpc_handler_fn(const struct pool *pool, const void *request_message,
                           void *response_message, struct error *err);

/* identity.c */
rpc_handler_fn rpc_get_plugin_info, rpc_get_plugin_capabilities, rpc_probe,
    rpc_get_controller_capabilities, rpc_get_group_capabilities, rpc_get_node_capabilities,
    rpc_get_node_info;
/* create_volume.c */
rpc_handler_fn rpc_create_volume;
/* controller.c */
rpc_handler_fn rpc_delete_volume, rpc_validate_capabilities, rpc_list_volumes, rpc_get_volume,
    rpc_get_capacity, rpc_expand_volume, rpc_modify_volume;
/* snapshot.c */
rpc_handler_fn rpc_create_snapshot, rpc_delete_snapshot, rpc_list_snapshots,
    rpc_create_group_snapshot, rpc_delete_group_snapshot, rpc_get_group_snapshot;
/* stage.c */
rpc_handler_fn rpc_stage_volume, rpc_unstage_volume;
/* publish.c */
rpc_handler_fn rpc_publish_volume, rpc_unpublish_volume, rpc_get_volume_stats,
    rpc_expand_node_volume;
