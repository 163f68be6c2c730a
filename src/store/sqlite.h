/* The store in one SQLite file, accessed on a worker thread. The process that has it open is the
 * leader. */
#pragma once
#include "store/store.h"

struct event_base;

/* Creates `directory` (mode 0700) and the file `name` in it (0600) if necessary. Fails with
 * ERROR_CONFLICT if another process has the file open, or its format is newer than `version`. */
[[nodiscard]] int sqlite_store_open(struct event_base *loop, const char *directory,
                                    const char *name, int version, struct store **ret,
                                    struct error *err);

/* Appends every record to `records`. Blocks. For start-up, before any load or commit. */
[[nodiscard]] int sqlite_store_read_all(struct store *store, struct list *records,
                                        struct error *err);
