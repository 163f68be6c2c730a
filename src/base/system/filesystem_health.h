/* Detects a mounted file system that the kernel has made read-only or shut down after an error. */
#pragma once
#include "base/error.h"

/* Returns 1 and fills `err` if the ext4, XFS or btrfs mounted at `path` has failed, 0 if it has not
 * or is of another type, and -1 if that cannot be determined. Writes nothing to it. The mount table
 * is read only if the mount is read-only although `is_writable_expected`. */
[[nodiscard]] int filesystem_detect_failure(const char *path, bool is_writable_expected,
                                            struct error *err);
