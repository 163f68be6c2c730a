/* Tracks what an image contains, so that a zeroed or truncated one is not treated as new. */
#pragma once
#include "driver/pool/pool.h"
#include "proto/pool.pb-c.h"

/* Fails with ERROR_CONFLICT if the image is truncated or zeroed. The owner of a block device may
 * zero it, so its bytes are compared only if `is_idle`, which can take a scan of the image. */
[[nodiscard]] int content_check_image(const struct pool *pool, const char *collection,
                                      const char *id, const PoolContent *content, bool is_idle,
                                      struct error *err);

/* Changes ERROR_CONFLICT, which is retried, to ERROR_INVALID, which is final. Returns -1. */
[[nodiscard]] int content_make_error_final(struct error *err);

/* Updates `content` from `image_fd`. `size_bytes` never decreases and a set `use` is kept. */
[[nodiscard]] int content_inspect_image(int image_fd, PoolContent *content, struct error *err);
