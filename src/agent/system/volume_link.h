/* Symbolic links in a volume's directory that hold what the journal may lose in a rollback:
 *
 *     identity   PLUGIN/HANDLE, which matches a mount without a record to its disk
 *     device     BOOT_ID DISK SEQUENCE, since no mount leads to the disk after the driver's unmount
 *
 * `device` is valid only in its own boot, so it needs no fsync. These functions block. */
#pragma once
#include "base/error.h"
#include "proto/journal.pb-c.h"

[[nodiscard]] int volume_link_write_identity(const MountRecord *mount, struct error *err);
/* Sets `mount->plugin` and `mount->handle`, unless `directory` has no link. */
[[nodiscard]] int volume_link_read_identity(const char *directory, KernelMount *mount,
                                            struct error *err);
[[nodiscard]] int volume_link_write_device(const MountRecord *mount, const Device *device,
                                           struct error *err);
/* Leaves `device` unchanged unless there is a link from mount->boot_id. */
[[nodiscard]] int volume_link_read_device(const MountRecord *mount, Device *device,
                                          struct error *err);
[[nodiscard]] int volume_link_remove_all(const MountRecord *mount, struct error *err);
