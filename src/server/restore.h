/* Restores a backup into a store. All servers of that store must be stopped. */
#pragma once
#include "server/server.h"

/* Blocking. Fails if the store contains a cluster, unless `replace` is set. After an interrupted
 * restore, no server starts on the store until a restore completes. */
[[nodiscard]] int server_restore_backup(const struct server_config *config, const char *path,
                                        bool replace, size_t *ret_count, struct error *err);
