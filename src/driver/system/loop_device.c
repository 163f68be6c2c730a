#include "driver/system/loop_device.h"

#include "base/file.h"
#include "base/list.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/string_util.h"
#include "base/vector.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/loop.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

static constexpr int MAX_ATTACH_ATTEMPTS = 1000;

/* A device that a thread is configuring, which includes a flush of the image. LOOP_CTL_GET_FREE
 * keeps returning it meanwhile, so without reservations all threads would wait for it. */
struct loop_reservation {
    struct link link;
    int index;
};

static pthread_mutex_t reservations_mutex = PTHREAD_MUTEX_INITIALIZER;
static struct list reservations;

/* The devices that may have been left with discards disabled, as owned "/dev/loopN" strings. */
static pthread_mutex_t released_mutex = PTHREAD_MUTEX_INITIALIZER;
static struct vector released_paths;
static constexpr int RESTORE_BATCH_COUNT = 32;

void loop_device_close(struct loop_device *device)
{
    close_indirect(&device->fd);
    *device = NO_LOOP_DEVICE;
}

static int open_device(struct loop_device *device, int mode)
{
    struct stat status;
    device->fd = open(device->path, mode | O_CLOEXEC);
    if (device->fd < 0 || fstat(device->fd, &status) < 0)
        return -1;
    device->number = status.st_rdev;
    return 0;
}

static bool is_index_in_use(int index)
{
    list_each (struct loop_reservation, other, &reservations, link)
        if (other->index == index)
            return true;
    char path[48];
    snprintf(path, sizeof path, "/sys/block/loop%d/loop", index);
    return access(path, F_OK) == 0;
}

static int check_queue_limit_zero(const char *device_name, const char *limit_name, bool *ret,
                                  struct error *err)
{
    cleanup_free char *path = xasprintf("/sys/block/%s/queue/%s", device_name, limit_name);
    cleanup_free char *value = nullptr;
    if (file_read(path, 64, &value, nullptr, err) < 0)
        return -1;
    *ret = value[0] == '0';
    return 0;
}

/* The kernel may refuse to enable discards again, so the device is replaced. One that is in use
 * cannot be removed. */
static void restore_discard(int control_fd, int index)
{
    struct error err;
    bool is_disabled, is_unsupported;
    cleanup_free char *name = xasprintf("loop%d", index);
    if (check_queue_limit_zero(name, "discard_max_bytes", &is_disabled, &err) < 0 ||
        check_queue_limit_zero(name, "discard_max_hw_bytes", &is_unsupported, &err) < 0) {
        if (err.code != ERROR_NOT_FOUND)
            log_warning("discards on %s may stay disabled: %s", name, err.text);
        return;
    }
    if (is_disabled && !is_unsupported && ioctl(control_fd, LOOP_CTL_REMOVE, index) >= 0)
        ioctl(control_fd, LOOP_CTL_ADD, index);
}

void loop_device_mark_released(const char *path)
{
    pthread_mutex_lock(&released_mutex);
    bool is_known = false;
    vector_each (const char, other, &released_paths)
        is_known |= string_equal(other, path);
    if (!is_known)
        vector_append(&released_paths, xstrdup(path));
    pthread_mutex_unlock(&released_mutex);
}

/* The caller frees the result, which is nullptr if no device is left. */
static char *pop_released_device()
{
    pthread_mutex_lock(&released_mutex);
    char *path = released_paths.count ? released_paths.items[--released_paths.count] : nullptr;
    pthread_mutex_unlock(&released_mutex);
    return path;
}

bool loop_device_restore_discards()
{
    for (int count = 0; count < RESTORE_BATCH_COUNT; count++) {
        cleanup_free char *path = pop_released_device();
        if (!path)
            return false;
        cleanup_close int control_fd = open("/dev/loop-control", O_RDWR | O_CLOEXEC);
        if (control_fd < 0)
            log_warning("discards on %s may stay disabled: open /dev/loop-control: %m", path);
        else
            restore_discard(control_fd,
                            (int)strtol(string_skip_prefix(path, "/dev/loop"), nullptr, 10));
    }
    return true;
}

static int configure_free_device(int control_fd, const struct loop_config *config,
                                 enum discard_mode discard, struct loop_device *device)
{
    int first_free = ioctl(control_fd, LOOP_CTL_GET_FREE);
    if (first_free < 0)
        return -1;
    struct loop_reservation reservation = { .index = first_free };
    pthread_mutex_lock(&reservations_mutex);
    /* With concurrent attaches, the search continues from the latest reservation. */
    if (is_index_in_use(first_free) && reservations.last)
        reservation.index = CONTAINER_OF(reservations.last, struct loop_reservation, link)->index;
    while (is_index_in_use(reservation.index))
        reservation.index++;
    list_append(&reservations, &reservation.link);
    pthread_mutex_unlock(&reservations_mutex);

    if (reservation.index != first_free)
        ioctl(control_fd, LOOP_CTL_ADD, reservation.index); /* it usually exists */
    snprintf(device->path, sizeof device->path, "/dev/loop%d", reservation.index);
    if (discard == DISCARD_ENABLED)
        restore_discard(control_fd, reservation.index);
    int status = open_device(device, O_RDWR) < 0 ? -1 : ioctl(device->fd, LOOP_CONFIGURE, config);
    if (status < 0)
        loop_device_close(device);
    pthread_mutex_lock(&reservations_mutex);
    list_remove(&reservation.link);
    pthread_mutex_unlock(&reservations_mutex);
    return status;
}

int loop_device_disable_discard(const struct loop_device *device, struct error *err)
{
    const char *name = basename(device->path);
    bool is_disabled;
    if (check_queue_limit_zero(name, "discard_max_bytes", &is_disabled, err) < 0)
        return -1;
    if (is_disabled)
        return 0;
    cleanup_free char *path = xasprintf("/sys/block/%s/queue/discard_max_bytes", name);
    cleanup_close int fd = open(path, O_WRONLY | O_CLOEXEC);
    if (fd < 0 || file_write_fd(fd, "0", 1) < 0)
        return error_errno(err, "write 0 to %s", path);
    return 0;
}

int loop_device_attach(const struct loop_device_request *request, struct loop_device_tag tag,
                       struct loop_device *ret, struct error *err)
{
    cleanup_close int control_fd = open("/dev/loop-control", O_RDWR | O_CLOEXEC);
    if (control_fd < 0)
        return error_errno(err, "the built-in driver needs root and the loop module: open "
                                "/dev/loop-control");
    bool is_read_only = (fcntl(request->backing_fd, F_GETFL) & O_ACCMODE) == O_RDONLY;
    struct loop_config config = {
        .fd = (uint32_t)request->backing_fd,
        .block_size = SECTOR_BYTES,
        .info.lo_flags = LO_FLAGS_AUTOCLEAR | (request->buffered ? 0 : LO_FLAGS_DIRECT_IO) |
                         (is_read_only ? LO_FLAGS_READ_ONLY : 0),
    };
    memcpy(config.info.lo_file_name, tag.text, sizeof tag.text);
    int status;
    int attempt_count = 0;
    do /* another process may configure the device first */
        status = configure_free_device(control_fd, &config, request->discard, ret);
    while (status < 0 && (errno == EBUSY || errno == ENXIO || errno == ENOENT) &&
           ++attempt_count < MAX_ATTACH_ATTEMPTS);
    if (status < 0)
        return error_errno(err, "set up a loop device");
    ret->is_raw = request->is_raw;
    ret->is_read_only = is_read_only;
    /* If discards stay enabled, the next stage allocates the blocks that they free. */
    if (!is_read_only && request->discard == DISCARD_DISABLED &&
        loop_device_disable_discard(ret, err) < 0)
        log_warning("discards on %s can free reserved blocks: %s", ret->path, err->text);
    return 0;
}

int loop_device_disable_autoclear(const struct loop_device *device, struct error *err)
{
    struct loop_info64 info;
    if (ioctl(device->fd, LOOP_GET_STATUS64, &info) < 0)
        return error_errno(err, "read the status of %s", device->path);
    if (!(info.lo_flags & LO_FLAGS_AUTOCLEAR))
        return 0;
    info.lo_flags &= ~(uint32_t)LO_FLAGS_AUTOCLEAR;
    if (ioctl(device->fd, LOOP_SET_STATUS64, &info) < 0)
        return error_errno(err, "disable autoclear on %s", device->path);
    return 0;
}

int loop_device_find(const char *path, struct loop_device_tag tag, struct loop_device *ret,
                     struct error *err)
{
    cleanup_loop_device struct loop_device device = NO_LOOP_DEVICE;
    snprintf(device.path, sizeof device.path, "%.31s", path);
    struct loop_info64 info;
    if (open_device(&device, O_RDONLY) < 0 || ioctl(device.fd, LOOP_GET_STATUS64, &info) < 0)
        return errno == ENXIO || errno == ENOENT
                   ? 0
                   : error_errno(err, "read the status of %s", device.path);
    const char *tag_suffix = string_skip_prefix((const char *)info.lo_file_name, tag.text);
    if (!tag_suffix)
        return 0;
    device.is_raw = !string_is_empty(tag_suffix);
    device.is_read_only = info.lo_flags & LO_FLAGS_READ_ONLY;
    *ret = device;
    device.fd = -1;
    return 0;
}

int loop_device_detach(const struct loop_device *device, struct error *err)
{
    if (ioctl(device->fd, LOOP_CLR_FD) < 0 && errno != ENXIO)
        return error_errno(err, "detach %s", device->path);
    return 0;
}

int loop_device_resize(const struct loop_device *device, struct error *err)
{
    if (ioctl(device->fd, LOOP_SET_CAPACITY) < 0)
        return error_errno(err, "resize %s", device->path);
    return 0;
}

int64_t loop_device_get_size(const struct loop_device *device)
{
    return lseek(device->fd, 0, SEEK_END);
}
