/* NodeStageVolume attaches a loop device and, unless the volume is raw, mounts it. */
#include "base/log.h"
#include "base/memory.h"
#include "base/string_util.h"
#include "driver/pool/image.h"
#include "driver/pool/space.h"
#include "driver/rpc/handlers.h"
#include "driver/rpc/request.h"
#include "driver/volume/content.h"
#include "driver/volume/volume.h"
#include "model/message.h"
#include "model/pairs.h"
#include "model/stage_context.h"

static int attach_device(const struct driver_volume *volume, const struct request_access *access,
                         struct loop_device *device, struct error *err)
{
    cleanup_close int image_fd =
        pool_image_open(volume->pool, POOL_VOLUMES, volume->id,
                        access->is_read_only ? IMAGE_READER : IMAGE_WRITER, err);
    if (image_fd < 0)
        return -1;
    struct loop_device_request request = { image_fd, access->is_raw, volume->record->buffered,
                                           volume->record->preallocate ? DISCARD_DISABLED
                                                                       : DISCARD_ENABLED };
    return volume_device_attach(volume->pool, volume->id, HINT_DEVICE, &request, device, err);
}

static const struct filesystem *find_filesystem(const struct driver_volume *volume,
                                                const struct request_access *access,
                                                struct error *err)
{
    cleanup_close int image_fd =
        pool_image_open(volume->pool, POOL_VOLUMES, volume->id, IMAGE_UNLOCKED, err);
    const struct filesystem *found = image_fd < 0 ? nullptr : filesystem_probe(image_fd, err);
    if (!found || string_equal(found->name, string_or_default(access->fs_type, found->name)))
        return found;
    error_fill(err, ERROR_CONFLICT, "volume %s holds %s, not %s; change its fs_type", volume->id,
               found->name, access->fs_type);
    return nullptr;
}

/* A log that a crashed writer left cannot be replayed through a read-only device. */
static int replay_log(const struct driver_volume *volume, const struct filesystem *filesystem,
                      struct error *err)
{
    cleanup_loop_device struct loop_device device = NO_LOOP_DEVICE;
    if (attach_device(volume, &(struct request_access){ .is_read_only = false }, &device, err) < 0)
        return -1;
    cleanup_close int root_fd = filesystem_open_root(filesystem, &device, err);
    return root_fd < 0 ? -1 : 0;
}

static int attach_and_mount(struct driver_volume *volume, const struct filesystem *filesystem,
                            const struct request_access *access, struct loop_device *device,
                            struct error *err)
{
    if (device->fd < 0 && attach_device(volume, access, device, err) < 0)
        return -1;
    int mount_fd = filesystem_mount(filesystem, device, access->flags, err);
    if (mount_fd >= 0 || !access->is_read_only || err->code != ERROR_SYSTEM)
        return mount_fd;
    loop_device_close(device);
    if (replay_log(volume, filesystem, &(struct error){}) < 0 ||
        attach_device(volume, access, device, err) < 0)
        return -1;
    return filesystem_mount(filesystem, device, access->flags, err);
}

/* Also checks the publish context, which detects damage from before the pool recorded content. */
static int check_image(struct driver_volume *volume, const Csi__NodeStageVolumeRequest *request,
                       struct error *err)
{
    if (driver_volume_check_image(volume, err) < 0)
        return -1;
    const char *size = pairs_get(REPEATED(request, publish_context), STAGE_CONTEXT_SIZE);
    PoolContent expected = POOL_CONTENT__INIT;
    expected.size_bytes = size ? strtoll(size, nullptr, 10) : 0;
    if (!volume->record->content->use &&
        pairs_get(REPEATED(request, publish_context), STAGE_CONTEXT_FORMATTED))
        expected.use = POOL_CONTENT__USE__FILE_SYSTEM;
    return content_check_image(volume->pool, POOL_VOLUMES, volume->id, &expected, false, err);
}

/* A full pool must not deny access to data. The next stage repeats the update. */
static int record_use(struct driver_volume *volume, PoolContent__Use use, struct error *err)
{
    if (driver_volume_record_content(volume, use, err) == 0)
        return 0;
    if (!space_is_exhausted(err))
        return -1;
    log_warning("volume %s: %s", volume->id, err->text);
    return 0;
}

static int stage_filesystem(struct driver_volume *volume, const struct request_access *access,
                            const char *path, struct loop_device *device, struct error *err)
{
    if (device->fd < 0 && driver_volume_format_if_blank(volume, access->fs_type, err) < 0) {
        driver_volume_restore_reservation(volume);
        return -1;
    }
    const struct filesystem *filesystem = find_filesystem(volume, access, err);
    if (!filesystem || record_use(volume, POOL_CONTENT__USE__FILE_SYSTEM, err) < 0)
        return -1;
    /* If the expansion fails, the volume is still mounted, at its old size. */
    bool needs_expansion = volume->record->needs_growth && !access->is_read_only;
    bool is_online = needs_expansion && filesystem_can_expand_online(filesystem);
    if (needs_expansion && !is_online && driver_volume_expand_offline(volume, filesystem, err) < 0)
        log_warning("expand volume %s: %s", volume->id, err->text);
    cleanup_close int mount_fd = attach_and_mount(volume, filesystem, access, device, err);
    if (mount_fd < 0)
        return -1;
    if (is_online && driver_volume_expand_online(volume, device, err) < 0)
        log_warning("expand volume %s: %s", volume->id, err->text);
    return mount_attach(mount_fd, path, err);
}

int rpc_stage_volume(const struct pool *pool, const void *request_message, void *,
                     struct error *err)
{
    const Csi__NodeStageVolumeRequest *request = request_message;
    const char *path = request->staging_target_path;
    struct request_access access;
    dev_t mounted_device;
    cleanup_driver_volume struct driver_volume volume = NO_DRIVER_VOLUME;
    /* A device may exist: from an earlier attempt, or kept busy by a copy of its mount. */
    cleanup_loop_device struct loop_device device = NO_LOOP_DEVICE;
    if (request_require_path(path, "staging_target_path", err) < 0 ||
        request_parse_capability(request->volume_capability, &access, err) < 0 ||
        driver_volume_lock(&volume, pool, request->volume_id, err) < 0 ||
        volume_device_find(pool, volume.id, HINT_DEVICE, &device, err) < 0 ||
        mount_get_device(path, &mounted_device, err) < 0)
        return -1;
    if (device.fd >= 0 &&
        (device.is_raw != access.is_raw || device.is_read_only != access.is_read_only))
        return FAIL_WITH_STATUS(mounted_device ? GRPC_ALREADY_EXISTS : GRPC_FAILED_PRECONDITION,
                                err, "volume %s is in use here in another mode; release it first",
                                volume.id);
    if (check_image(&volume, request, err) < 0)
        return -1;
    driver_volume_restore_reservation(&volume);
    if (access.is_raw) {
        /* A reader cannot change what the image holds. */
        PoolContent__Use use = access.is_read_only ? 0 : POOL_CONTENT__USE__BLOCK_DEVICE;
        if (device.fd < 0 && (attach_device(&volume, &access, &device, err) < 0 ||
                              record_use(&volume, use, err) < 0))
            return -1;
        return loop_device_disable_autoclear(&device, err);
    }
    if (!mounted_device)
        return stage_filesystem(&volume, &access, path, &device, err);
    if (mounted_device != device.number)
        return FAIL_WITH_STATUS(GRPC_ALREADY_EXISTS, err, "another file system is mounted at %s",
                                path);
    if (!find_filesystem(&volume, &access, err))
        return err->code == ERROR_CONFLICT ? GRPC_ALREADY_EXISTS : -1;
    return 0;
}

/* The owner of a block device may have written its first data, or zeroed all of it. */
static void record_raw_content(const struct pool *pool, const char *id)
{
    struct error err;
    cleanup_loop_device struct loop_device device = NO_LOOP_DEVICE;
    cleanup_driver_volume struct driver_volume volume = NO_DRIVER_VOLUME;
    if (volume_device_find(pool, id, HINT_DEVICE, &device, &err) < 0 || !device.is_raw ||
        device.is_read_only)
        return;
    if (fsync(device.fd) < 0)
        log_warning("flush %s: %m", device.path);
    if (driver_volume_read(&volume, pool, id, &err) < 0 ||
        driver_volume_record_content(&volume, POOL_CONTENT__USE__BLOCK_DEVICE, &err) < 0)
        log_warning("volume %s: %s", id, err.text);
}

/* A file system's loop device detaches at its last unmount. A raw one can be found only through
 * its hint in the pool. */
static int unstage_without_pool(const char *id, const char *path, struct error *err)
{
    return mount_remove(path, err) < 0 ? -1 : volume_device_check_none_attached(id, err);
}

/* Does not need the image, so that a volume whose image is lost can still be unstaged. */
int rpc_unstage_volume(const struct pool *pool, const void *request_message, void *,
                       struct error *err)
{
    const Csi__NodeUnstageVolumeRequest *request = request_message;
    const char *id = request->volume_id;
    if (request_require_path(request->staging_target_path, "staging_target_path", err) < 0)
        return -1;
    if (!pool_id_is_valid(id))
        return request_require_field(id, "volume_id", err);
    if (!pool)
        return unstage_without_pool(id, request->staging_target_path, err);
    cleanup_close int lock_fd = pool_lock_object(pool, POOL_VOLUMES, id, err);
    if (lock_fd < 0 || mount_remove(request->staging_target_path, err) < 0 ||
        volume_device_release(pool, id, HINT_READ_ONLY_DEVICE, err) < 0)
        return -1;
    host_hint_remove(pool, id, HINT_TARGET);
    record_raw_content(pool, id);
    return volume_device_release(pool, id, HINT_DEVICE, err);
}
