/* The built-in CSI driver: each volume is an image file in the pool directory, attached to a
 * loop device. Volume state is not kept in memory, so mounts survive a restart. */
#pragma once
#include "base/error.h"
#include "model/local_driver.h"

/* The driver's plugin id under `berth up`. */
#define DRIVER_PLUGIN_ID "local"
/* Where `berth driver` keeps the ids of its pools. */
#define DRIVER_STATE_DIRECTORY "/var/lib/berth-driver"

struct event_base;
struct driver;

/* The strings are borrowed for the duration of the call. */
struct driver_config {
    const char *endpoint; /* socket path, with or without unix://; its directory is created */
    const char *pool;     /* created if it is missing and `id_path` names no pool */
    const char *id_path;  /* the file outside the pool that stores the pool's id */
    const char *node_id;
    const char *zone;    /* may be nullptr */
    bool shared;         /* other hosts use the same pool */
    bool has_run_before; /* a pool was created, even if `id_path` does not exist */
};

/* Returns true if the pool has a volume's image, or is absent or unreadable. Blocks. */
bool driver_may_have_volumes(const struct driver_config *config);

/* Listens on `config->endpoint` before it returns. RPCs that use the pool run on worker threads,
 * and fail while the pool is absent. */
[[nodiscard]] int driver_open(struct event_base *loop, const struct driver_config *config,
                              struct driver **ret, struct error *err);
/* Waits for the calls in progress, and unmounts nothing. Accepts nullptr. */
void driver_close(struct driver *driver);
