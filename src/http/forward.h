/* Converts HTTP requests and responses to and from the link messages that carry them from an agent
 * or a follower to the leader. */
#pragma once
#include "http/request.h"
#include "proto/service.pb-c.h"

/* The caller owns the result. */
ForwardRequest *http_request_to_forward(const struct http_request *request);
/* A forward_done_fn that responds to `request`, a struct http_request. */
void http_reply_forwarded(void *request, const ForwardReply *reply, const struct error *err);

/* Runs on the leader. `host` is the name of the sending agent's node, or nullptr for a server. */
struct http_request *http_request_from_forward(const ForwardRequest *forward, const char *host,
                                               http_response_fn *on_response, void *context);
/* The caller owns the result. */
ForwardReply *http_response_to_forward(const struct http_response *response);
