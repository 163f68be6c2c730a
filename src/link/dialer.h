/* An agent's connection to the leader. It joins the cluster, renews the node's certificate, watches
 * every server, and keeps one session open with the leader. Loop thread only. No callback runs
 * inside a call to this module. */
#pragma once
#include "base/error.h"
#include "proto/link.pb-c.h"
#include "proto/service.pb-c.h"

struct dialer;
struct event_base;
struct forwarder_request;

/* Borrowed until dialer_close. */
struct dialer_config {
    const char *host;
    /* Holds the node's key and certificates. */
    const char *directory;
    const char *token; /* needed only for the first join */
    size_t address_count;
    char *const *addresses; /* HOST:PORT, or the path of a server's link socket */
    /* The cluster has permanently rejected this node's join request. */
    void (*failed)(void *context, const struct error *err);
    void *context;
};

struct dialer_events {
    /* A session has begun: its first message must be a hello. */
    void (*connected)(void *context);
    /* Any message but `rejected`, which ends the session. */
    void (*received)(void *context, const ToAgent *message);
    /* Runs once per session, also after a heartbeat timeout. The dialer then reconnects. */
    void (*disconnected)(void *context, const struct error *reason);
};

[[nodiscard]] int dialer_open(struct event_base *loop, const struct dialer_config *config,
                              const struct dialer_events *events, void *context,
                              struct dialer **ret, struct error *err);
/* Accepts nullptr. Fails each forwarded request; runs no other callback. */
void dialer_close(struct dialer *dialer);

/* Encodes the message before returning. Without a session it is dropped. */
void dialer_send(struct dialer *dialer, const ToServer *message);
/* Ends the session, logs `reason`, and searches for the leader again. */
void dialer_disconnect(struct dialer *dialer, const char *reason);
/* Ends the session permanently. `done` runs when the leader has read all messages, or the
 * connection has failed. */
void dialer_finish(struct dialer *dialer, void (*done)(void *context), void *context);

/* One of reply and err is nullptr; the other is borrowed. */
typedef void forward_done_fn(void *context, const ForwardReply *reply, const struct error *err);

/* Forwards an API request to the leader, waiting up to 5 s for one to be known. Copies `request`.
 * The result is valid until `done` has run or the request is cancelled. */
struct forwarder_request *dialer_forward(struct dialer *dialer, const ForwardRequest *request,
                                         forward_done_fn *done, void *context);
/* Frees the request without running its `done` callback. */
void forwarder_cancel_request(struct forwarder_request *forwarded);
