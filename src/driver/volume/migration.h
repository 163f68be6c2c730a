/* The upgrade of a pool from format 1. */
#pragma once
#include "driver/pool/pool.h"

/* Adds PoolContent to the record of each volume and snapshot. Idempotent. */
[[nodiscard]] int migration_upgrade_records(const struct pool *pool, struct error *err);
