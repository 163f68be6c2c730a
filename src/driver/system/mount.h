/* Mounts are configured while detached, and then attached atomically. No error quotes a mount
 * flag, since it may be a secret. */
#pragma once
#include "driver/system/loop_device.h"

struct mount_flags {
    size_t count;
    char *const *items; /* each is a comma-separated list of options */
};

bool mount_flags_are_read_only(struct mount_flags flags);

/* Returns the descriptor of a detached mount, which closing it unmounts, or -1. If `device` is
 * already mounted, the superblock is shared. `required_flag` may be nullptr. */
[[nodiscard]] int mount_create(const struct loop_device *device, const char *type,
                               const char *required_flag, struct mount_flags flags,
                               struct error *err);
[[nodiscard]] int mount_attach(int mount_fd, const char *path, struct error *err);
[[nodiscard]] int mount_bind(const char *source, const char *target, bool is_read_only,
                             struct error *err);
/* Unmounts, never lazily. Succeeds if `path` is not a mount point. */
[[nodiscard]] int mount_remove(const char *path, struct error *err);

/* Sets `*ret` to the device that is mounted, or whose node is bound, exactly at `path`; else 0. */
[[nodiscard]] int mount_get_device(const char *path, dev_t *ret, struct error *err);
[[nodiscard]] int mount_check_read_only(const char *path, bool *ret, struct error *err);
