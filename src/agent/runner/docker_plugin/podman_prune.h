/* `podman system prune --volumes` repeats its pass until no unused volume is left, even if every
 * Remove fails. So a Remove that one process repeats must succeed. Podman then drops the name, and
 * would create an empty local volume under it, so its volumes are reloaded once that process
 * exits. */
#pragma once
#include "agent/runner/docker_plugin/request.h"

/* Records a Remove from Podman. Returns true if the same process has sent it before. */
[[nodiscard]] bool podman_prune_record_removal(const struct docker_request *request);
void podman_prune_done(struct docker_plugin *plugin);
