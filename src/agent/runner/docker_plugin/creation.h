/* The Create request. */
#pragma once
#include "agent/runner/docker_plugin/request.h"

/* Responds to `request`. */
void creation_handle_request(struct docker_request *request);
/* Creates the volume that request->target and the Opts of request->body describe, and then calls
 * `next`. On an error it fails `request` instead. */
void creation_create_volume(struct docker_request *request, docker_request_fn *next);
