#include "agent/system/volume_link.h"

#include "base/memory.h"
#include "base/string_util.h"
#include "model/message.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>

#define IDENTITY_LINK "identity"
#define DEVICE_LINK "device"

/* `target` is zero-filled, and stays empty if there is no link. */
static int read_link(const char *directory, const char *name, char target[static PATH_MAX],
                     struct error *err)
{
    cleanup_free char *path = xasprintf("%s/%s", directory, name);
    if (readlink(path, target, PATH_MAX - 1) < 0 && errno != ENOENT && errno != ENOTDIR)
        return error_errno(err, "read %s", path);
    return 0;
}

static int remove_link(const char *directory, const char *name, struct error *err)
{
    cleanup_free char *path = xasprintf("%s/%s", directory, name);
    return unlink(path) < 0 && errno != ENOENT ? error_errno(err, "remove %s", path) : 0;
}

/* A handle that is too long for a link must not make its volume unusable. */
int volume_link_write_identity(const MountRecord *mount, struct error *err)
{
    cleanup_free char *path = xasprintf("%s/" IDENTITY_LINK, mount->directory);
    cleanup_free char *target = xasprintf("%s/%s", mount->plugin, mount->handle);
    if (symlink(target, path) < 0 && errno != EEXIST && errno != ENAMETOOLONG)
        return error_errno(err, "create %s", path);
    return 0;
}

int volume_link_read_identity(const char *directory, KernelMount *mount, struct error *err)
{
    char target[PATH_MAX] = "", *handle = target;
    if (read_link(directory, IDENTITY_LINK, target, err) < 0)
        return -1;
    if (!*target)
        return 0;
    field_set(&mount->plugin, strsep(&handle, "/"));
    field_set(&mount->handle, handle);
    return 0;
}

int volume_link_write_device(const MountRecord *mount, const Device *device, struct error *err)
{
    cleanup_free char *path = xasprintf("%s/" DEVICE_LINK, mount->directory);
    cleanup_free char *target =
        xasprintf("%s %" PRIu64 " %" PRIu64, mount->boot_id, device->disk, device->sequence);
    if (symlink(target, path) == 0)
        return 0;
    if (errno == EEXIST && unlink(path) == 0 && symlink(target, path) == 0)
        return 0;
    return error_errno(err, "create %s", path);
}

int volume_link_read_device(const MountRecord *mount, Device *device, struct error *err)
{
    char target[PATH_MAX] = "";
    if (read_link(mount->directory, DEVICE_LINK, target, err) < 0)
        return -1;
    const char *numbers = string_skip_prefix(target, mount->boot_id);
    if (!numbers || *numbers != ' ')
        return 0;
    char *rest;
    device->disk = strtoull(numbers, &rest, 10);
    device->sequence = strtoull(rest, nullptr, 10);
    return 0;
}

int volume_link_remove_all(const MountRecord *mount, struct error *err)
{
    if (remove_link(mount->directory, DEVICE_LINK, err) < 0)
        return -1;
    return remove_link(mount->directory, IDENTITY_LINK, err);
}
