/* The pool's account of free space. A reserved volume has every block of its image allocated and
 * shares none, so nothing else that fills the file system can make its writes fail. Operations in
 * progress claim what they have yet to allocate, as locks that end with their process and that
 * every host of a shared pool sees.
 *
 * A shortage fails with ERROR_SYSTEM and errno ENOSPC. `operation` completes "OPERATION needs". */
#pragma once
#include "driver/pool/pool.h"

/* The free bytes, less the margin and all claims; never negative. */
[[nodiscard]] int space_get_available_bytes(const struct pool *pool, int64_t *ret_bytes,
                                            struct error *err);

/* Fails unless `bytes` are available now. */
[[nodiscard]] int space_check_available(const struct pool *pool, int64_t bytes,
                                        const char *operation, struct error *err);

/* The same for what a file system writes when a thin image is expanded by `added_bytes`. */
[[nodiscard]] int space_check_thin_expansion(const struct pool *pool, int64_t added_bytes,
                                             const char *operation, struct error *err);

/* Returns a descriptor that claims `bytes` until it is closed, or -1. If `operation` is nullptr,
 * the claim is made even if the bytes are not available. */
[[nodiscard]] int space_claim_bytes(const struct pool *pool, int64_t bytes, const char *operation,
                                    struct error *err);

/* Allocates every block of the image up to `size_bytes`, and extends it if it is shorter. A failure
 * restores its size. `operation` is nullptr if the space is already accounted for. Fails with
 * ERROR_INVALID if the pool's file system cannot allocate in advance. */
[[nodiscard]] int space_reserve_image(const struct pool *pool, int image_fd, int64_t size_bytes,
                                      const char *operation, struct error *err);

/* Whether `err`, just returned, reports a lack of space. */
bool space_is_exhausted(const struct error *err);

struct space_usage {
    int64_t free_bytes;
    int64_t unbacked_bytes; /* what overwriting every volume would still allocate */
    size_t unbacked_volume_count;
};

/* Reads the pool at `pool_path` without locking or changing it. */
[[nodiscard]] int space_measure_usage(const char *pool_path, struct space_usage *ret,
                                      struct error *err);
