/* The block device that backs a published volume. These functions may block. */
#pragma once
#include "base/error.h"
#include "proto/journal.pb-c.h"

/* Sets device->disk and device->sequence, given device->number and the target path open as `fd`. A
 * whole file system is dedicated to the volume, wherever else it is mounted. For a subdirectory of
 * a file system that is also mounted elsewhere, device->disk is 0. */
[[nodiscard]] int block_device_identify(const MountRecord *mount, int fd, Device *device,
                                        struct error *err);
/* Sets *ret to true if device->disk no longer exists, or now identifies another disk. */
[[nodiscard]] int block_device_check_gone(const Device *device, bool *ret, struct error *err);
[[nodiscard]] int block_device_read_size(const Device *device, int64_t *ret_bytes,
                                         struct error *err);
/* Fails with ERROR_CONFLICT while the disk is mounted in any namespace or opened exclusively. */
[[nodiscard]] int block_device_verify_unused(const Device *device, struct error *err);
