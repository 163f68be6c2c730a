/* The supported file systems, and how each is formatted, mounted, expanded and copied. */
#pragma once
#include "driver/system/mount.h"

#define FILESYSTEM_DEFAULT "xfs"

struct filesystem {
    const char *name;
    int64_t minimum_bytes;
    const char *const
        *mkfs_argv; /* each argv operates on descriptor 3; the others may be nullptr */
    const char *const *clear_root_argv;     /* removes what mkfs creates in the root directory */
    const char *const *new_uuid_argv;       /* gives a copy a new UUID */
    const char *const *expand_offline_argv; /* set if an online expansion needs CAP_SYS_RESOURCE */
    const char *required_flag;
    int (*expand_online)(int root_fd, int64_t bytes);
};

/* Returns nullptr with ERROR_INVALID if `name` is unknown. "" selects FILESYSTEM_DEFAULT. */
const struct filesystem *filesystem_find(const char *name, struct error *err);
/* Returns nullptr with ERROR_CONFLICT if `fd` has no supported file system. That does not imply
 * that it is blank. */
const struct filesystem *filesystem_probe(int fd, struct error *err);

/* Formats the new image `temporary_fd`, with an empty root directory. */
[[nodiscard]] int filesystem_format(const struct filesystem *filesystem, int temporary_fd,
                                    struct error *err);
/* Replays the log of the copy `temporary_fd`, expands it to the file's size, and makes it
 * mountable together with its source. */
[[nodiscard]] int filesystem_prepare_copy(const struct filesystem *filesystem, int temporary_fd,
                                          struct error *err);

/* As mount_create. */
[[nodiscard]] int filesystem_mount(const struct filesystem *filesystem,
                                   const struct loop_device *device, struct mount_flags flags,
                                   struct error *err);
/* Returns a descriptor of the root directory, on a new detached mount, or -1. */
[[nodiscard]] int filesystem_open_root(const struct filesystem *filesystem,
                                       const struct loop_device *device, struct error *err);

bool filesystem_can_expand_online(const struct filesystem *filesystem);
/* Expands the file system online to the size of `device`. */
[[nodiscard]] int filesystem_expand(const struct filesystem *filesystem,
                                    const struct loop_device *device, struct error *err);
