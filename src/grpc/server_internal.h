/* Private to src/grpc: state shared by server.c (connections) and server_stream.c (streams). */
#pragma once
#include "grpc/connection.h"
#include "grpc/server.h"

#include <netinet/in.h>

struct grpc_server {
    struct event_base *loop;
    struct grpc_server_config config; /* owns its strings */
    struct evconnlistener *listener;
    size_t handshake_count; /* TLS handshakes started since grpc_server_open */
    struct event resume_accepting;
    struct list authenticated, anonymous; /* connections, oldest first */
    struct list streams;
};

struct grpc_server_connection {
    struct grpc_connection connection;
    struct grpc_server *server;
    bool authenticated;
    X509 *certificate; /* borrowed from connection.tls */
    char address[INET6_ADDRSTRLEN];
};

static inline struct grpc_server_connection *
to_server_connection(struct grpc_connection *connection)
{
    return CONTAINER_OF(connection, struct grpc_server_connection, connection);
}

extern const struct grpc_side grpc_server_side;

void grpc_server_on_connected(struct grpc_connection *connection);
void grpc_server_on_connection_changed(struct grpc_connection *connection);
void grpc_server_on_connection_closed(struct grpc_connection *connection, const char *reason);

/* Unregisters `stream`, which has lost its connection, and runs its on_ended callback, if any. */
void grpc_server_stream_abandon(struct grpc_stream *stream);
