/* A holder's bind mount of a published volume. These functions may block, so never call them on an
 * event loop. None reads the mount table. */
#pragma once
#include "base/error.h"
#include "proto/holder.pb-c.h"

/* Returns a descriptor for a detached private bind of `source`, with the sub-path and read-only
 * flag of `use`; or -1. Creates a missing sub-path, unless `use` is read-only. */
[[nodiscard]] int bind_open(const HolderSource *source, const VolumeUse *use, struct error *err);
/* Attaches `bind_fd` at `path` in the caller's mount namespace, on top of any existing mount.
 * Creates `path` as a directory, or as a file for a raw device. */
[[nodiscard]] int bind_attach(int bind_fd, const char *path, struct error *err);
/* Calls bind_open and bind_attach. */
[[nodiscard]] int bind_create(const HolderSource *source, const VolumeUse *use, const char *path,
                              struct error *err);

/* Unmounts the bind of `use` at `path`, never lazily. Fails with ERROR_CONFLICT if it is busy or is
 * another mount, and succeeds if nothing is mounted. `path` remains; removing it also removes the
 * copies of the bind that other namespaces inherited. */
[[nodiscard]] int bind_remove(const HolderSource *source, const VolumeUse *use, const char *path,
                              struct error *err);
/* Returns true if `path` is a FUSE mount whose server process has exited. */
bool bind_is_dead(const char *path);
