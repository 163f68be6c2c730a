/* Hints record what this host has set up for volume `id`, as the targets of symbolic links. They
 * are verified against the kernel, so they need not be durable. If the pool is full they go to
 * /run. */
#pragma once
#include "driver/pool/pool.h"

/* The values of `kind`. */
#define HINT_DEVICE ".device"         /* the path of the volume's loop device */
#define HINT_READ_ONLY_DEVICE ".view" /* the path of a read-only device stacked on a raw one */
#define HINT_TARGET ".target"         /* the target path of a single-writer volume */
#define HINT_FROZEN ".frozen"         /* exists while the file system may be frozen */

[[nodiscard]] int host_hint_write(const struct pool *pool, const char *id, const char *kind,
                                  const char *text, struct error *err);
/* `*ret` is empty if there is no such hint. */
[[nodiscard]] int host_hint_read(const struct pool *pool, const char *id, const char *kind,
                                 struct pool_path *ret, struct error *err);
void host_hint_remove(const struct pool *pool, const char *id, const char *kind);
