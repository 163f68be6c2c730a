/* The Remove request. It deletes a volume only if that has delete_with_engine, and the requesting
 * engine created or mounted it on this host. A volume that is kept stays reachable by its name. */
#pragma once
#include "agent/runner/docker_plugin/request.h"

/* Responds to `request`. */
void removal_handle_request(struct docker_request *request);
