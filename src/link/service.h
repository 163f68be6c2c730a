/* The calls of proto/service.proto as gRPC methods.
 *
 * FAILED_PRECONDITION always means that the server is not the leader and did nothing. */
#pragma once
#include "grpc/stream.h"

enum link_rpc {
    LINK_WATCH,
    LINK_SESSION,
    LINK_JOIN,
    LINK_RENEW,
    LINK_FORWARD,
    LINK_REPORT_REVISION,
    LINK_RPC_COUNT
};

extern const struct grpc_method link_methods[LINK_RPC_COUNT];
