/* Point-in-time copies of volumes, which may be in use. */
#pragma once
#include "driver/pool/pool.h"

struct copy_request {
    const char *volume_id; /* the caller holds its pool_lock_object */
    int target_fd;         /* an empty temporary image */
    bool is_exclusive;     /* the copy may share no block, since it or its source is reserved */
    bool is_claimed;       /* the caller has claimed the space for the copy */
};

/* Copies `count` volumes at one instant, and freezes those that this host has mounted for the
 * duration. A volume whose writer cannot be frozen (a raw device, or on another host) needs
 * reflinks, and at most one is allowed; otherwise fails with ERROR_CONFLICT. A lack of space
 * fails as described in space.h. */
[[nodiscard]] int consistent_copy_create(const struct pool *pool, const struct copy_request *copies,
                                         size_t count, struct error *err);

/* Thaws the file systems that stayed frozen because a driver and its guard were both killed. */
[[nodiscard]] int consistent_copy_recover(const struct pool *pool, struct error *err);
