/* A file outside the pool that stores the pool's id and path. It distinguishes a pool whose
 * drive is not mounted from one that was never created. */
#pragma once
#include "driver/pool/pool.h"

/* Sets `ret_id` to the id that the pool must have, or to "" if any is accepted. Fails with
 * ERROR_UNAVAILABLE if there is evidence of a pool that is not at its path now. */
[[nodiscard]] int pool_id_file_get_expected_id(const struct driver_config *config,
                                               char ret_id[ID_SIZE], struct error *err);

/* Fills `err` with ERROR_UNAVAILABLE for a pool that is absent because of `reason`. Returns -1. */
[[nodiscard]] int pool_id_file_report_absence(const struct driver_config *config,
                                              const char *reason, struct error *err);

[[nodiscard]] int pool_id_file_save(const struct driver_config *config, const struct pool *pool,
                                    struct error *err);

/* Returns the path of the pool that the file at `id_path` names, to be freed, or nullptr. */
char *pool_id_file_read_pool_path(const char *id_path);
