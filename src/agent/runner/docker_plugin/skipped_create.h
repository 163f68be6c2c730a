/* Docker sends no Create for a name that Get has confirmed, and Get confirms a failed volume, and
 * every name while the leader is unreachable. Docker does record the options of `docker volume
 * create -d berth`, so they are read back and the volume is created later. */
#pragma once
#include "agent/runner/docker_plugin/request.h"

/* Requires request->creation_error, or a target with create_pending that the leader does not have.
 * If Docker recorded options for it, creates the volume and calls `next`. Otherwise fails
 * `request`, and erases a pending name that Docker only looked up. */
void skipped_create_resolve(struct docker_request *request, docker_request_fn *next);
/* Runs skipped_create_resolve in the background for each name that has create_pending. */
void skipped_create_resolve_all(struct docker_plugin *plugin);
