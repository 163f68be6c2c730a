/* Keeps a Watch stream open to every server, so that a leader change is detected immediately. */
#pragma once
#include "base/list.h"
#include "base/random.h"
#include "grpc/client.h"

/* One server. Outside this module it is read-only. */
struct server_endpoint {
    struct link link;
    struct leader_watcher *watcher;
    char *address;
    bool local; /* a socket on this host, which needs no certificate */
    struct grpc_client *client;
    struct grpc_stream *watch;
    bool responsive, leading;
    uint64_t epoch;
    uint32_t failure_count;
    struct event *timer;
};

struct leader_watcher_events {
    /* endpoint->client is about to be freed; the callback must cancel its calls on it. */
    void (*closing)(void *context, const struct server_endpoint *endpoint);
    /* A server reported its leadership state, or, if `reason` is set, is unreachable. */
    void (*status_changed)(void *context, const char *reason);
    /* The caller frees the result. */
    SSL_CTX *(*tls)(void *context);
};

struct leader_watcher {
    struct event_base *loop;
    const struct leader_watcher_events *events;
    void *context;
    struct random random;
    struct list endpoints;
    bool searching; /* set by the owner while it has no leader; enables periodic reconnects */
};

void leader_watcher_add_server(struct leader_watcher *watcher, const char *address);
/* Runs no callback. */
void leader_watcher_done(struct leader_watcher *watcher);

/* Returns the endpoint that reports leadership with the highest epoch, or nullptr. */
struct server_endpoint *leader_watcher_get_leader(const struct leader_watcher *watcher);
/* Disconnects, and reconnects after an exponential backoff. */
void server_endpoint_reconnect(struct server_endpoint *endpoint);
void server_endpoint_reset_backoff(struct server_endpoint *endpoint);
