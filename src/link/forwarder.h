/* Forwards API requests to the current leader. A request waits up to 5 s for a leader, and is
 * resent only if it is a GET or was not processed. */
#pragma once
#include "grpc/client.h"
#include "link/dialer.h"

struct forwarder;

struct forwarder *forwarder_new(struct event_base *loop);
/* Accepts nullptr. Fails all pending requests. */
void forwarder_free(struct forwarder *forwarder);

/* Borrows `leader` until the next call. If it is nullptr, requests fail with `last_error`: after
 * the wait for a leader, or immediately for ERROR_DENIED. */
void forwarder_set_leader(struct forwarder *forwarder, struct grpc_client *leader,
                          const struct error *last_error);

struct forwarder_request *forwarder_send(struct forwarder *forwarder, const ForwardRequest *request,
                                         forward_done_fn *done, void *context);
