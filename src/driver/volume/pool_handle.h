/* Opens and reopens the pool, whose drive may be mounted late, unmounted or mounted over. */
#pragma once
#include "driver/pool/pool.h"

struct pool_handle;

/* Copies `config`, and opens nothing. */
struct pool_handle *pool_handle_new(const struct driver_config *config);
/* Accepts nullptr. */
void pool_handle_free(struct pool_handle *handle);

/* Returns the pool, which is valid until pool_handle_free, and opens it if it is not open at its
 * path. Returns nullptr on failure, with ERROR_UNAVAILABLE if the pool is absent. Blocks; for any
 * thread that has the process's descriptor table. */
const struct pool *pool_handle_get_pool(struct pool_handle *handle, struct error *err);
