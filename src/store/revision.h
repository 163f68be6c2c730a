/* Detects a store that was rolled back. Each commit stores a revision number, which is also
 * written to a file beside the store once the commit is durable. A store that opens with a lower
 * revision than its file has lost commits. The file is not synced, so after a power failure it
 * may be behind the store, but never ahead of it. Loop thread only. */
#pragma once
#include "store/store.h"

#define REVISION_KEY "revision"

struct event_base;
struct revision_file;

/* Creates the file at `path` if there is none. Blocks. Borrows `loop`. */
[[nodiscard]] int revision_file_open(struct event_base *loop, const char *path,
                                     struct revision_file **ret, struct error *err);
/* Accepts nullptr. */
void revision_file_close(struct revision_file *file);
/* Returns the last revision that was set, by this process or an earlier one; 0 if none was. */
uint64_t revision_file_get(const struct revision_file *file);
/* Writes `revision` on a worker thread. */
void revision_file_set(struct revision_file *file, uint64_t revision);

/* Returns the revision in `records`, which are not sealed; 0 if they have none. */
uint64_t revision_find_in_records(const struct list *records);
/* Returns the record for `revision` in memory from `allocate`. */
struct record *revision_pack(void *(*allocate)(size_t), uint64_t revision);
