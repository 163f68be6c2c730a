/* A container mount is the one holder that all of a host's containers on a volume share. Engines do
 * not pair Mounts and Unmounts reliably, so those only schedule a usage scan. The holder is
 * released when the grace period has expired and no container's mount table has the volume.
 *
 * The grace period lasts from a Mount until the matching Unmount, the engine's exit, or
 * START_TIMEOUT_MS. Mount counts are therefore not journaled: a new agent waits and then scans. */
#pragma once
#include "agent/runner/docker_plugin/request.h"

/* Each responds to `request`. */
void container_mount_handle_mount(struct docker_request *request);
void container_mount_handle_unmount(struct docker_request *request);

/* Returns the path at which the volume of `target` is mounted for engines, or "". */
const char *container_mount_get_path(struct docker_plugin *plugin, const EngineName *target);
/* Ends the grace period of an unreferenced mount. Calls `next`, possibly inside this call, once the
 * leader knows that this node has no container mount of the request's volume. */
void container_mount_await_release(struct docker_request *request, docker_request_fn *next);

/* Members of struct runner; `state` is the struct docker_plugin. */
void container_mount_adopt(void *state, const Holder *holder);
void container_mount_handle_change(void *state, const Holder *holder);
/* Stops the containers of `holder`, whose claim is revoked or whose mount is broken. */
void container_mount_revoke(void *state, const Holder *holder);
/* Leaves the holders running. No request may be waiting. */
void container_mount_free_all(struct docker_plugin *plugin);
