/* The volume plugin for Docker and Podman, which is the runner of container holders. Every engine
 * command that it runs has a timeout, since the engine may itself be waiting for the plugin. */
#pragma once
#include "agent/runner/runner.h"
#include "base/map.h"

struct docker_plugin {
    struct agent *agent;
    struct http_listener *listener;
    struct http_listener *unused_listener; /* systemd's socket, if docker_socket is another path */
    struct list requests;
    struct list podman_clients; /* processes that have sent a Remove */
    struct map catalog;         /* by the volume's name in the engines */
    uint64_t catalog_clock;
    struct map shadowed_names;   /* a set: name conflicts already logged */
    bool is_polling;             /* catalog_sync_start_polling has run */
    struct map mounts_by_holder; /* until the leader acknowledges the holder's end */
    struct map mounts_by_volume; /* by name_key: the mount that a new Mount request uses */
};

extern const struct runner docker_plugin_runner;
