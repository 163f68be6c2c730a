/* `berth plugin check`: runs a driver through a volume's lifecycle with real data, then cleans up.
 * It needs no daemon. */
#pragma once
#include "base/error.h"
#include "proto/check.pb-c.h"
#include "proto/spec.pb-c.h"

/* All borrowed. */
struct check_config {
    const char *controller_socket, *node_socket;
    const char *directory;    /* parent of the mounts; the same absolute path for the driver */
    const VolumeSpec *volume; /* its size, capability, parameters and secrets are used */
    uint64_t timeout_ms;      /* of each call */
    void (*on_step_done)(const CheckStep *step); /* or nullptr */
};

/* Blocks. SIGINT and SIGTERM skip to the cleanup. Driver failures are steps of the report *ret,
 * which the caller owns; -1 means that no step could run. */
[[nodiscard]] int check_driver(const struct check_config *config, CheckReport **ret,
                               struct error *err);
