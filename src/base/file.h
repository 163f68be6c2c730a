/* Blocking operations on whole files and directories. After a failed system call, errno is set. */
#pragma once
#include "base/error.h"

#include <stddef.h>
#include <sys/types.h>

/* Reads a file into *ret, NUL-terminated, which the caller frees. `ret_size` may be nullptr. Fails
 * with ERROR_NOT_FOUND if `path` does not exist, and ERROR_TOO_LARGE if it exceeds
 * `limit_bytes`. */
int file_read(const char *path, size_t limit_bytes, char **ret, size_t *ret_size,
              struct error *err);
/* Like file_read, for an open descriptor such as a pipe. `name` is used in error messages. */
[[nodiscard]] int file_read_fd(int fd, const char *name, size_t limit_bytes, char **ret,
                               size_t *ret_size, struct error *err);

/* Atomically replaces the file at `path`. The new contents are durable on return. */
[[nodiscard]] int file_write(const char *path, const void *data, size_t size, mode_t mode,
                             struct error *err);
/* Writes all `size` bytes, retrying after short writes and EINTR. Returns 0, or -1 with errno
 * set. */
int file_write_fd(int fd, const void *data, size_t size);

/* Makes the creation, removal or renaming of path durable. */
[[nodiscard]] int file_sync_parent(const char *path, struct error *err);

/* Like mkdir -p, with `mode` for each directory that it creates. Does not sync. */
int file_make_directories(const char *path, mode_t mode, struct error *err);
/* Also syncs the parent of each directory that it creates. */
[[nodiscard]] int file_make_durable_directories(const char *path, mode_t mode, struct error *err);

/* Sets *ret to whether `path` exists, without following a final link. Any error but ENOENT and
 * ENOTDIR is a failure, not absence. */
[[nodiscard]] int file_check_exists(const char *path, bool *ret, struct error *err);
