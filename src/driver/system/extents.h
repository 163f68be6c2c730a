/* Which blocks of an image hold data, are allocated, or are shared with another file. */
#pragma once
#include "base/error.h"

#include <stdint.h>

/* The bytes that a sparse copy would write. */
[[nodiscard]] int extents_count_data_bytes(int fd, int64_t *ret_bytes, struct error *err);
/* The bytes that the file lacks to be fully allocated at `size_bytes`. Takes constant time. */
[[nodiscard]] int extents_count_hole_bytes(int fd, int64_t size_bytes, int64_t *ret_bytes,
                                           struct error *err);
/* The bytes that overwriting the whole file would allocate: its holes and its shared blocks. */
[[nodiscard]] int extents_count_unbacked_bytes(int fd, int64_t *ret_bytes, struct error *err);

/* Copies the data of `source_fd` to the same offsets of `target_fd`. With `is_exclusive`, the
 * target shares no block with the source. Both may be one file that nothing else writes to. */
[[nodiscard]] int extents_copy_data(int source_fd, int target_fd, bool is_exclusive,
                                    struct error *err);

/* Gives a file that may be in use its own copy of every shared block. Fails with ERROR_INVALID if
 * it has some and the file system cannot do that. */
[[nodiscard]] int extents_unshare_in_place(int fd, struct error *err);
