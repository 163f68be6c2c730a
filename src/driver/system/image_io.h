/* Operations on an open image file. All block. */
#pragma once
#include "base/error.h"

#include <stdint.h>

/* Returns 1 if the first `limit_bytes` are all zero, 0 if not, or -1. */
[[nodiscard]] int image_is_blank(int fd, int64_t limit_bytes, struct error *err);
/* Extends the file to `bytes` with a hole. Never shrinks it. */
[[nodiscard]] int image_extend(int fd, int64_t bytes, struct error *err);
/* Makes btrfs overwrite this empty file in place, without which a reservation covers only the first
 * write to each block. Does nothing on other file systems. */
void image_disable_copy_on_write(int fd);
/* If `fd` has no links left, frees its blocks synchronously. */
void image_free_if_unlinked(int fd);
/* Deallocates the blocks that are allocated but unwritten. */
void image_trim(int fd);

/* `empty_fd` is an empty file in the pool. */
[[nodiscard]] int image_detect_reflinks(int empty_fd, bool *ret, struct error *err);
/* The bytes that image_copy from `source_fd` to `empty_fd` would allocate. */
[[nodiscard]] int image_count_copy_bytes(int source_fd, int empty_fd, int64_t *ret_bytes,
                                         struct error *err);
/* Makes `target_fd` share the blocks of `source_fd`, atomically. Fails with ERROR_CONFLICT if
 * the file system has no reflinks. */
[[nodiscard]] int image_reflink(int source_fd, int target_fd, struct error *err);
/* Makes a reflink, or else a sparse copy. `source_fd` must have no writer. */
[[nodiscard]] int image_copy(int source_fd, int target_fd, struct error *err);
/* Copies the shared blocks of `temporary_fd`, which must have no other user. */
[[nodiscard]] int image_unshare_blocks(int temporary_fd, struct error *err);
