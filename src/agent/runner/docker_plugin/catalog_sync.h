/* Synchronizes the catalog with the leader's volume list. For a name that no plugin confirms,
 * Docker creates an empty local volume, even if a plugin returned an error. So the catalog must
 * have every name before the servers go down. */
#pragma once
#include "agent/runner/docker_plugin/request.h"

/* Reads the list once. Calls `next` on success or failure, possibly inside this call. */
void catalog_sync_refresh(struct docker_request *request, docker_request_fn *next);
/* Starts long-polling the list in the background. Idempotent. */
void catalog_sync_start_polling(struct docker_plugin *plugin);
