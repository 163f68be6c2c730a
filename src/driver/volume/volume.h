/* A volume's record and size, loaded for the duration of one RPC. */
#pragma once
#include "driver/pool/volume_device.h"
#include "driver/system/filesystem.h"
#include "proto/csi.pb-c.h"
#include "proto/pool.pb-c.h"

struct driver_volume {
    const struct pool *pool;
    const char *id; /* borrowed */
    int lock_fd;
    int64_t size_bytes;
    PoolVolume *record;
};

#define NO_DRIVER_VOLUME ((struct driver_volume){ .lock_fd = -1 })
void driver_volume_close(struct driver_volume *volume);
#define cleanup_driver_volume [[gnu::cleanup(driver_volume_close)]]

/* Each fails with ERROR_INVALID for an empty id and ERROR_NOT_FOUND for an unknown one. */
[[nodiscard]] int driver_volume_read(struct driver_volume *volume, const struct pool *pool,
                                     const char *id, struct error *err);
/* Also takes its pool_lock_object, and holds it until driver_volume_close even if the volume does
 * not exist. */
[[nodiscard]] int driver_volume_lock(struct driver_volume *volume, const struct pool *pool,
                                     const char *id, struct error *err);
[[nodiscard]] int driver_volume_save(const struct driver_volume *volume, struct error *err);
/* Like driver_volume_save, for a record whose name may differ from `previous_name`. */
[[nodiscard]] int driver_volume_save_with_name(const struct driver_volume *volume,
                                               const char *previous_name, struct error *err);

/* As content_check_image, where the image is idle unless a writer holds it. */
[[nodiscard]] int driver_volume_check_image(const struct driver_volume *volume, struct error *err);
/* Saves what the image holds now, if the record differs. `use` is 0 to keep or detect it. */
[[nodiscard]] int driver_volume_record_content(struct driver_volume *volume, PoolContent__Use use,
                                               struct error *err);
/* Allocates the blocks that a reserved volume lacks, if any. A failure is only logged. */
void driver_volume_restore_reservation(const struct driver_volume *volume);

/* Formats the image if, and only if, it was never used and every byte of it is zero. */
[[nodiscard]] int driver_volume_format_if_blank(const struct driver_volume *volume,
                                                const char *fs_type, struct error *err);
/* Expands the file system of an unmounted volume in a copy, since a crash would corrupt an
 * in-place expansion. */
[[nodiscard]] int driver_volume_expand_offline(struct driver_volume *volume,
                                               const struct filesystem *filesystem,
                                               struct error *err);
/* Expands `device`, and its file system if that is writable, to the size of the image. */
[[nodiscard]] int driver_volume_expand_online(struct driver_volume *volume,
                                              const struct loop_device *device, struct error *err);

/* Fills the owned message `description`. */
void driver_volume_describe(const struct driver_volume *volume, Csi__Volume *description);
/* Returns an owned message. */
Csi__VolumeCondition *driver_volume_get_condition(const struct driver_volume *volume);
