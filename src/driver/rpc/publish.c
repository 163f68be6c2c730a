/* The node RPCs on staged volumes. */
#include "base/memory.h"
#include "base/string_util.h"
#include "base/system/filesystem_health.h"
#include "driver/rpc/handlers.h"
#include "driver/rpc/request.h"
#include "driver/volume/volume.h"
#include "model/message.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

/* A volume's devices on this host. */
struct staged_devices {
    struct loop_device main, reader;
};

static void close_staged_devices(struct staged_devices *devices)
{
    loop_device_close(&devices->reader);
    loop_device_close(&devices->main);
}

#define NOT_STAGED ((struct staged_devices){ NO_LOOP_DEVICE, NO_LOOP_DEVICE })
#define cleanup_staged [[gnu::cleanup(close_staged_devices)]]

static int find_staged_devices(const struct driver_volume *volume, struct staged_devices *devices,
                               struct error *err)
{
    if (volume_device_find(volume->pool, volume->id, HINT_DEVICE, &devices->main, err) < 0)
        return -1;
    if (!devices->main.is_raw)
        return 0;
    return volume_device_find(volume->pool, volume->id, HINT_READ_ONLY_DEVICE, &devices->reader,
                              err);
}

/* Returns 1 if one of `devices` is mounted at `path`, 0 if not, or -1. */
static int is_mounted_at(const struct staged_devices *devices, const char *path, struct error *err)
{
    dev_t mounted_device;
    if (mount_get_device(path, &mounted_device, err) < 0)
        return -1;
    return mounted_device &&
           (mounted_device == devices->main.number || mounted_device == devices->reader.number);
}

/* A read-only bind does not stop writes to a device, so readers get a device of their own. */
static int open_reader_device(const struct driver_volume *volume, struct staged_devices *devices,
                              struct error *err)
{
    cleanup_close int backing_fd = open(devices->main.path, O_RDONLY | O_CLOEXEC);
    if (backing_fd < 0)
        return error_errno(err, "open %s", devices->main.path);
    struct loop_device_request request = { .backing_fd = backing_fd, .is_raw = true };
    if (devices->reader.fd < 0 &&
        volume_device_attach(volume->pool, volume->id, HINT_READ_ONLY_DEVICE, &request,
                             &devices->reader, err) < 0)
        return -1;
    return loop_device_disable_autoclear(&devices->reader, err);
}

static int claim_single_writer_target(const struct driver_volume *volume,
                                      const struct staged_devices *devices, const char *target,
                                      struct error *err)
{
    struct pool_path other;
    if (host_hint_read(volume->pool, volume->id, HINT_TARGET, &other, err) < 0)
        return -1;
    int is_in_use = is_mounted_at(devices, other.text, err);
    if (is_in_use > 0)
        return error_set(err, ERROR_CONFLICT, "volume %s has a single writer, at %.512s",
                         volume->id, other.text);
    return is_in_use < 0 ? -1 : host_hint_write(volume->pool, volume->id, HINT_TARGET, target, err);
}

static int bind_target(const struct driver_volume *volume, struct staged_devices *devices,
                       const Csi__NodePublishVolumeRequest *request, bool is_read_only,
                       struct error *err)
{
    const char *target = request->target_path;
    bool is_raw = devices->main.is_raw;
    bool needs_reader_device = is_raw && is_read_only && !devices->main.is_read_only;
    if (needs_reader_device && open_reader_device(volume, devices, err) < 0)
        return -1;
    if ((is_raw ? mknod(target, S_IFREG | 0600, 0) : mkdir(target, 0750)) < 0 && errno != EEXIST)
        return error_errno(err, "create %s", target);
    const char *device = needs_reader_device ? devices->reader.path : devices->main.path;
    return mount_bind(is_raw ? device : request->staging_target_path, target, is_read_only, err);
}

static int check_staged(const struct driver_volume *volume, const struct staged_devices *devices,
                        const struct request_access *access, const char *path, struct error *err)
{
    int is_present = access->is_raw ? devices->main.is_raw : is_mounted_at(devices, path, err);
    if (is_present == 0)
        return error_set(err, ERROR_CONFLICT, "volume %s is not staged at %s in this mode",
                         volume->id, path);
    if (is_present > 0 && devices->main.is_read_only && !access->is_read_only)
        return error_set(err, ERROR_CONFLICT, "volume %s is staged read-only", volume->id);
    return is_present < 0 ? -1 : 0;
}

int rpc_publish_volume(const struct pool *pool, const void *request_message, void *,
                       struct error *err)
{
    const Csi__NodePublishVolumeRequest *request = request_message;
    const char *target = request->target_path;
    struct request_access access;
    cleanup_driver_volume struct driver_volume volume = NO_DRIVER_VOLUME;
    cleanup_staged struct staged_devices devices = NOT_STAGED;
    dev_t mounted_device;
    bool is_mounted_read_only = false;
    if (request_require_path(target, "target_path", err) < 0 ||
        request_parse_capability(request->volume_capability, &access, err) < 0)
        return -1;
    access.is_read_only |= request->readonly;
    if (driver_volume_lock(&volume, pool, request->volume_id, err) < 0 ||
        find_staged_devices(&volume, &devices, err) < 0 ||
        check_staged(&volume, &devices, &access, request->staging_target_path, err) < 0 ||
        mount_get_device(target, &mounted_device, err) < 0 ||
        (mounted_device && mount_check_read_only(target, &is_mounted_read_only, err) < 0))
        return -1;
    if (mounted_device &&
        ((mounted_device != devices.main.number && mounted_device != devices.reader.number) ||
         is_mounted_read_only != access.is_read_only))
        return FAIL_WITH_STATUS(GRPC_ALREADY_EXISTS, err, "%s has another volume or mode", target);
    if (mounted_device)
        return 0;
    if (!access.is_raw && !access.is_read_only &&
        filesystem_detect_failure(request->staging_target_path, true, err) != 0)
        return error_wrap(err, "volume %s", volume.id);
    if (access.is_single_writer && claim_single_writer_target(&volume, &devices, target, err) < 0)
        return -1;
    return bind_target(&volume, &devices, request, access.is_read_only, err);
}

int rpc_unpublish_volume(const struct pool *pool, const void *request_message, void *,
                         struct error *err)
{
    const Csi__NodeUnpublishVolumeRequest *request = request_message;
    const char *target = request->target_path;
    if (request_require_field(request->volume_id, "volume_id", err) < 0 ||
        request_require_path(target, "target_path", err) < 0)
        return -1;
    cleanup_close int lock_fd =
        pool ? pool_lock_object(pool, POOL_VOLUMES, request->volume_id, err) : -1;
    if ((pool && lock_fd < 0) || mount_remove(target, err) < 0)
        return -1;
    /* The driver creates only empty targets. A non-empty one is user data, and is kept. */
    struct stat status;
    if (lstat(target, &status) < 0)
        return errno == ENOENT || errno == ENOTDIR
                   ? 0
                   : error_errno(err, "read the status of %s", target);
    if (!S_ISDIR(status.st_mode) && status.st_size > 0)
        return 0;
    if (remove(target) < 0 && errno != ENOTEMPTY)
        return error_errno(err, "remove %s", target);
    return 0;
}

static int check_mounted(const struct driver_volume *volume, const struct staged_devices *devices,
                         const char *path, struct error *err)
{
    int is_present = is_mounted_at(devices, path, err);
    if (is_present == 0)
        return error_set(err, ERROR_NOT_FOUND, "volume %s is not mounted at %s", volume->id, path);
    return is_present < 0 ? -1 : 0;
}

static void add_usage(Csi__NodeGetVolumeStatsResponse *response, Csi__VolumeUsage__Unit unit,
                      uint64_t total, uint64_t used, uint64_t available)
{
    Csi__VolumeUsage *usage = repeated_add(response, usage, MESSAGE_NEW(csi__volume_usage));
    usage->unit = unit;
    usage->total = (int64_t)total;
    usage->used = (int64_t)used;
    usage->available = (int64_t)available;
}

static int measure_usage(const struct driver_volume *volume, const struct staged_devices *devices,
                         const char *path, Csi__NodeGetVolumeStatsResponse *response,
                         struct error *err)
{
    if (check_mounted(volume, devices, path, err) < 0)
        return -1;
    if (devices->main.is_raw) {
        add_usage(response, CSI__VOLUME_USAGE__UNIT__BYTES, loop_device_get_size(&devices->main), 0,
                  0);
        return 0;
    }
    struct statvfs status;
    if (statvfs(path, &status) < 0)
        return error_errno(err, "measure %s", path);
    add_usage(response, CSI__VOLUME_USAGE__UNIT__BYTES, status.f_blocks * status.f_frsize,
              (status.f_blocks - status.f_bfree) * status.f_frsize,
              status.f_bavail * status.f_frsize);
    if (status.f_files) /* btrfs has no inode limit */
        add_usage(response, CSI__VOLUME_USAGE__UNIT__INODES, status.f_files,
                  status.f_files - status.f_ffree, status.f_favail);
    return 0;
}

int rpc_get_volume_stats(const struct pool *pool, const void *request_message,
                         void *response_message, struct error *err)
{
    const Csi__NodeGetVolumeStatsRequest *request = request_message;
    Csi__NodeGetVolumeStatsResponse *response = response_message;
    cleanup_driver_volume struct driver_volume volume = NO_DRIVER_VOLUME;
    cleanup_staged struct staged_devices devices = NOT_STAGED;
    if (request_require_field(request->volume_path, "volume_path", err) < 0 ||
        driver_volume_read(&volume, pool, request->volume_id, err) < 0 ||
        find_staged_devices(&volume, &devices, err) < 0)
        return -1;
    response->volume_condition = driver_volume_get_condition(&volume);
    const char *path = request->volume_path;
    if (measure_usage(&volume, &devices, path, response, err) == 0) {
        int has_failed = devices.main.is_raw
                             ? 0
                             : filesystem_detect_failure(path, !devices.main.is_read_only, err);
        if (has_failed <= 0)
            return has_failed;
    } else if (err->code == ERROR_SYSTEM) {
        error_prefix(err, "the file system has failed, so mount it again");
    } else {
        return -1;
    }
    response->volume_condition->abnormal = true;
    field_set(&response->volume_condition->message, err->text);
    return 0;
}

int rpc_expand_node_volume(const struct pool *pool, const void *request_message,
                           void *response_message, struct error *err)
{
    const Csi__NodeExpandVolumeRequest *request = request_message;
    Csi__NodeExpandVolumeResponse *response = response_message;
    const char *staging_path = request->staging_target_path;
    cleanup_driver_volume struct driver_volume volume = NO_DRIVER_VOLUME;
    cleanup_staged struct staged_devices devices = NOT_STAGED;
    if (request_require_field(request->volume_path, "volume_path", err) < 0 ||
        driver_volume_lock(&volume, pool, request->volume_id, err) < 0 ||
        find_staged_devices(&volume, &devices, err) < 0)
        return -1;
    /* A raw volume has no mount at its staging path, which may be passed as `volume_path`. */
    if (!devices.main.is_raw &&
        (check_mounted(&volume, &devices, request->volume_path, err) < 0 ||
         (*staging_path && check_mounted(&volume, &devices, staging_path, err) < 0)))
        return -1;
    if (request->capacity_range && request->capacity_range->required_bytes > volume.size_bytes)
        return error_set(err, ERROR_TOO_LARGE, "the controller has not yet expanded volume %s",
                         volume.id);
    if (driver_volume_expand_online(&volume, &devices.main, err) < 0 ||
        (devices.reader.fd >= 0 && loop_device_resize(&devices.reader, err) < 0))
        return -1;
    response->capacity_bytes = loop_device_get_size(&devices.main);
    return 0;
}
