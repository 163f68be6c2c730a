/* The index from a volume's `berth.name` to its ids. An entry is durable before the volume record
 * that it refers to, and every lookup checks it against that record, so a stale one is harmless. */
#pragma once
#include "driver/pool/pool.h"

/* Adds `volume_id` under the non-empty `name`. Returns a descriptor that locks the name, to be
 * closed once the volume's record and image are durable, or -1. With `is_exclusive`, fails with
 * ERROR_CONFLICT if another volume has the name. */
[[nodiscard]] int name_index_add_volume(const struct pool *pool, const char *name,
                                        const char *volume_id, bool is_exclusive,
                                        struct error *err);

/* Removes the entries of volumes that no longer have `name`, which may be empty. Failures are
 * ignored. */
void name_index_prune_entries(const struct pool *pool, const char *name);
