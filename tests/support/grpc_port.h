/* For tests whose gRPC server listens on TCP port 0. */
#pragma once
#include "base/system/socket.h"
#include "grpc/server_internal.h"

#include <event2/listener.h>

static inline uint16_t get_server_port(const struct grpc_server *server)
{
    return socket_get_port(evconnlistener_get_fd(server->listener));
}
