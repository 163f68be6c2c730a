#include "driver/pool/volume_device.h"

#include "base/file.h"
#include "base/memory.h"
#include "base/string_util.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>

static struct loop_device_tag make_tag(const struct pool *pool, const char *id, const char *kind,
                                       bool is_raw)
{
    struct loop_device_tag tag = {};
    snprintf(tag.text, sizeof tag.text, "berth:%.32s%s%s",
             pool_compute_digest(pool->owner, id).text, kind, is_raw ? ".raw" : "");
    return tag;
}

int volume_device_attach(const struct pool *pool, const char *id, const char *kind,
                         const struct loop_device_request *request, struct loop_device *ret,
                         struct error *err)
{
    if (loop_device_attach(request, make_tag(pool, id, kind, request->is_raw), ret, err) < 0)
        return -1;
    return host_hint_write(pool, id, kind, ret->path, err);
}

int volume_device_find(const struct pool *pool, const char *id, const char *kind,
                       struct loop_device *ret, struct error *err)
{
    struct pool_path hint;
    if (host_hint_read(pool, id, kind, &hint, err) < 0)
        return -1;
    if (!string_skip_prefix(hint.text, "/dev/loop"))
        return 0;
    return loop_device_find(hint.text, make_tag(pool, id, kind, false), ret, err);
}

int volume_device_release(const struct pool *pool, const char *id, const char *kind,
                          struct error *err)
{
    cleanup_loop_device struct loop_device device = NO_LOOP_DEVICE;
    if (volume_device_find(pool, id, kind, &device, err) < 0)
        return -1;
    if (device.fd >= 0) {
        if (loop_device_detach(&device, err) < 0)
            return -1;
        loop_device_close(&device);
        if (volume_device_find(pool, id, kind, &device, err) < 0)
            return -1;
    }
    struct pool_path hint;
    if (host_hint_read(pool, id, kind, &hint, err) < 0)
        return -1;
    if (string_skip_prefix(hint.text, "/dev/loop"))
        loop_device_mark_released(hint.text);
    /* A device that is still busy keeps its hint, so that a later stage can reuse it. */
    if (device.fd < 0)
        host_hint_remove(pool, id, kind);
    return 0;
}

static int check_backing_file(const char *device_name, const char *id, struct error *err)
{
    cleanup_free char *path = xasprintf("/sys/block/%s/loop/backing_file", device_name);
    cleanup_free char *suffix = xasprintf("/" POOL_VOLUMES "/%s" IMAGE_SUFFIX, id);
    cleanup_free char *backing_path = nullptr;
    if (file_read(path, PATH_MAX + 16, &backing_path, nullptr, err) < 0)
        return err->code == ERROR_NOT_FOUND || errno == ENODEV ? 0 : -1;
    if (!strstr(backing_path, suffix))
        return 0;
    return error_set(
        err, ERROR_CONFLICT,
        "/dev/%s still holds the image of volume %s, and the pool is not there; mount its drive",
        device_name, id);
}

int volume_device_check_none_attached(const char *id, struct error *err)
{
    DIR *directory = opendir("/sys/block");
    if (!directory)
        return error_errno(err, "list /sys/block");
    int status = 0;
    for (struct dirent *entry; status == 0 && (errno = 0, entry = readdir(directory));)
        if (string_skip_prefix(entry->d_name, "loop"))
            status = check_backing_file(entry->d_name, id, err);
    if (status == 0 && errno)
        status = error_errno(err, "list /sys/block");
    closedir(directory);
    return status;
}
