/* The loop devices of volume `id` on this host. The hint of `kind` gives a device's path without a
 * search, and the device's tag proves that it still belongs to the volume. */
#pragma once
#include "driver/pool/host_hint.h"
#include "driver/system/loop_device.h"

/* As loop_device_attach, and writes the hint. */
[[nodiscard]] int volume_device_attach(const struct pool *pool, const char *id, const char *kind,
                                       const struct loop_device_request *request,
                                       struct loop_device *ret, struct error *err);
/* Leaves `*ret` unchanged if this host has no such device. */
[[nodiscard]] int volume_device_find(const struct pool *pool, const char *id, const char *kind,
                                     struct loop_device *ret, struct error *err);
/* As loop_device_detach, and removes the hint unless the device is still busy. */
[[nodiscard]] int volume_device_release(const struct pool *pool, const char *id, const char *kind,
                                        struct error *err);

/* Fails with ERROR_CONFLICT if an image named for `id`, in any pool, backs a loop device. Scans
 * every loop device, so it is only for when the pool, and so its hints, are absent. */
[[nodiscard]] int volume_device_check_none_attached(const char *id, struct error *err);
