/* The server's HTTP API. The leader handles requests; a follower forwards them to the leader. */
#pragma once
#include "http/request.h"
#include "server/server.h"

/* A route that every authenticated API caller is authorized to GET. */
#define API_PROBE_TARGET "/v1/status"

struct api;

/* Borrows `config`, and registers as the server's observer. Call before the event loop runs. */
struct api *api_new(struct event_base *loop, struct server *server,
                    const struct server_config *config);
/* Call after server_close, and after closing the listeners that call api_handle_request. Accepts
 * nullptr. */
void api_free(struct api *api);

/* An http_handler_fn whose `context` is the api. On the socket of `berth up`, set `request->host`
 * first, so that new volumes are created in that node's topology. */
void api_handle_request(void *context, struct http_request *request);

/* Serves the API on `address` (--http) until api_free. Borrows `address` and `tls`. */
[[nodiscard]] int api_listen(struct api *api, const char *address, SSL_CTX *tls, struct error *err);
