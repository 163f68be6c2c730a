/* Private to src/grpc: state shared by client.c (connections) and client_stream.c (calls). */
#pragma once
#include "base/system/socket.h"
#include "grpc/client.h"
#include "grpc/connection.h"

struct grpc_client {
    struct event_base *loop;
    struct grpc_client_config config; /* owns its strings */
    struct list calls;                /* all open calls */
    struct list queue;                /* calls waiting for a connection */
    struct list connections;
    struct event dispatch_event, disconnect_event;
    struct worker_pool *workers;
    struct grpc_name_lookup *lookup; /* DNS lookup in progress, or nullptr */
    struct socket_targets targets;   /* resolved addresses; resolved again after the last fails */
    size_t next_target;
};

extern const struct grpc_side grpc_client_side;

/* Schedules submission of the queued calls in the current event loop iteration. */
void grpc_client_schedule_dispatch(struct grpc_client *client);
void grpc_client_on_connected(struct grpc_connection *connection);
void grpc_client_on_connection_changed(struct grpc_connection *connection);
void grpc_client_on_connection_closed(struct grpc_connection *connection, const char *reason);

/* Both remove the call from the client's queue. */
void grpc_call_submit(struct grpc_stream *stream, struct grpc_connection *connection);
void grpc_call_fail(struct grpc_stream *stream, enum grpc_code code, const char *message);
/* Unregisters a call that has ended and runs its final callback. */
void grpc_call_complete(struct grpc_stream *stream);
