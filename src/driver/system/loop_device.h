/* Loop devices. Any thread may call these functions, and all of them block. */
#pragma once
#include "base/error.h"

#include <linux/loop.h>
#include <stdint.h>
#include <sys/types.h>

/* The same on every host and pool, since file systems and partition tables depend on it. */
constexpr int SECTOR_BYTES = 512;

struct loop_device {
    int fd; /* -1 if there is no device */
    char path[32];
    dev_t number;
    bool is_raw; /* published as a block device, not mounted */
    bool is_read_only;
};

#define NO_LOOP_DEVICE ((struct loop_device){ .fd = -1 })
void loop_device_close(struct loop_device *device);
#define cleanup_loop_device [[gnu::cleanup(loop_device_close)]]

/* Identifies the owner of a device. The kernel stores it as lo_file_name. */
struct loop_device_tag {
    char text[LO_NAME_SIZE];
};

enum discard_mode { DISCARD_UNCHANGED, DISCARD_ENABLED, DISCARD_DISABLED };

struct loop_device_request {
    int backing_fd; /* O_RDONLY gives a read-only device */
    bool is_raw, buffered;
    enum discard_mode discard;
};

/* Sets LO_FLAGS_AUTOCLEAR: the device detaches once it is neither open nor mounted, so a crash does
 * not leak it. The caller closes `*ret`. */
[[nodiscard]] int loop_device_attach(const struct loop_device_request *request,
                                     struct loop_device_tag tag, struct loop_device *ret,
                                     struct error *err);
/* Clears LO_FLAGS_AUTOCLEAR, so that `device` stays until loop_device_detach. */
[[nodiscard]] int loop_device_disable_autoclear(const struct loop_device *device,
                                                struct error *err);
/* Opens the device at `path` if its tag starts with `tag`; a longer tag marks a raw device.
 * Otherwise leaves `*ret` unchanged. */
[[nodiscard]] int loop_device_find(const char *path, struct loop_device_tag tag,
                                   struct loop_device *ret, struct error *err);
/* The kernel defers the detach until the last user closes `device`. */
[[nodiscard]] int loop_device_detach(const struct loop_device *device, struct error *err);

/* Disables discards, and with them the zeroing requests that free blocks. The kernel keeps the
 * setting after a detach. Changing it waits for an RCU grace period, so a device that has it
 * already is left alone. */
[[nodiscard]] int loop_device_disable_discard(const struct loop_device *device, struct error *err);
/* Queues the device at `path` for loop_device_restore_discards. */
void loop_device_mark_released(const char *path);
/* Re-enables discards on a batch of the devices that were released without them, unless they are in
 * use again. Returns whether more remain. Takes tens of milliseconds for each device. */
bool loop_device_restore_discards();

/* Sets the capacity of `device` to the current size of its backing file. */
[[nodiscard]] int loop_device_resize(const struct loop_device *device, struct error *err);
int64_t loop_device_get_size(const struct loop_device *device);
