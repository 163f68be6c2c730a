/* Builds the command line and environment of a supervised driver from its plugin block. */
#pragma once
#include "base/digest.h"
#include "base/error.h"
#include "base/vector.h"
#include "proto/config.pb-c.h"

struct launch_context {
    const char *host;
    const char *directory;       /* the driver's state directory; its hash names the container */
    const char *mount_directory; /* parent of the agent's mounts; nullptr without an agent */
};

/* A zero-initialized struct is empty. */
struct launch_spec {
    struct vector argv, environment; /* owned strings */
    bool inherit_environment;
    struct digest digest; /* of the block's settings and credentials; stable across upgrades */
};

/* Fills `spec`, reading plugin->env_files. Call launch_spec_done even after a failure. */
[[nodiscard]] int launch_spec_build(struct launch_spec *spec, const PluginConfig *plugin,
                                    const struct launch_context *context, struct error *err);
void launch_spec_done(struct launch_spec *spec);
#define cleanup_launch_spec [[gnu::cleanup(launch_spec_done)]]
