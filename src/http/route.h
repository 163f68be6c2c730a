/* Matches a request against the rows of a route table. */
#pragma once
#include "http/request.h"

/* One segment of path may be {name}. Sets request->name on a match. */
bool http_route_matches(const char *method, const char *path, struct http_request *request);

/* Responds 404, naming the method and path. */
void http_reply_no_route(struct http_request *request);
