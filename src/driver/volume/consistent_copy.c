#include "driver/volume/consistent_copy.h"

#include "base/log.h"
#include "base/memory.h"
#include "base/string_vector.h"
#include "driver/pool/image.h"
#include "driver/pool/space.h"
#include "driver/pool/volume_device.h"
#include "driver/system/extents.h"
#include "driver/system/filesystem.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/fs.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/wait.h>

struct copy_source {
    struct copy_request copy;
    int image_fd;
    int root_fd; /* the root directory of the file system to freeze, or -1 */
    bool is_frozen;
    bool has_live_writer; /* a writer that cannot be frozen */
};

struct copy_source_list {
    struct copy_source *items;
    size_t count, mounted_count, unfreezable_count;
    bool can_reflink;
    int claim_fd, extra_claim_fd; /* space claims for the copies, or -1 */
    int64_t claimed_bytes;
};

#define sources_each(source, sources)                                                              \
    for (struct copy_source *source = (sources)->items;                                            \
         source < (sources)->items + (sources)->count; source++)

static void close_sources(struct copy_source_list *sources)
{
    sources_each (source, sources) {
        close_indirect(&source->image_fd);
        close_indirect(&source->root_fd);
    }
    close_indirect(&sources->claim_fd);
    close_indirect(&sources->extra_claim_fd);
    free(sources->items);
}

static int open_root(const struct loop_device *device, struct error *err)
{
    const struct filesystem *filesystem = filesystem_probe(device->fd, err);
    return filesystem ? filesystem_open_root(filesystem, device, err) : -1;
}

static int open_source(const struct pool *pool, struct copy_source *source, struct error *err)
{
    const char *id = source->copy.volume_id;
    source->image_fd = pool_image_open(pool, POOL_VOLUMES, id, IMAGE_READER, err);
    if (source->image_fd >= 0)
        return 0;
    cleanup_loop_device struct loop_device device = NO_LOOP_DEVICE;
    if (err->code != ERROR_CONFLICT ||
        volume_device_find(pool, id, HINT_DEVICE, &device, err) < 0 ||
        (source->image_fd = pool_image_open(pool, POOL_VOLUMES, id, IMAGE_UNLOCKED, err)) < 0)
        return -1;
    source->has_live_writer = device.fd < 0 || device.is_raw;
    if (!source->has_live_writer)
        return (source->root_fd = open_root(&device, err)) < 0 ? -1 : 0;
    if (device.is_raw && fsync(device.fd) < 0)
        return error_errno(err, "flush %s", device.path);
    return 0;
}

/* The guard process waits for EOF on `parent_pipe`, which means that the driver has died, and
 * then thaws. It inherits the call's locks, so a new driver cannot freeze the same volumes
 * before it exits. */
static void run_thaw_guard(const struct copy_source_list *sources, const int parent_pipe[2])
{
    char byte;
    setsid();
    prctl(PR_SET_NAME, "thaw-guard");
    close(parent_pipe[1]);
    while (read(parent_pipe[0], &byte, 1) < 0)
        continue;
    sources_each (source, sources)
        if (source->root_fd >= 0)
            ioctl(source->root_fd, FITHAW, 0);
    _exit(0);
}

static int freeze_source(const struct pool *pool, struct copy_source *source, struct error *err)
{
    const char *id = source->copy.volume_id;
    if (host_hint_write(pool, id, HINT_FROZEN, "yes", err) < 0)
        return -1;
    source->is_frozen = ioctl(source->root_fd, FIFREEZE, 0) == 0;
    if (source->is_frozen)
        return 0;
    if (errno == EBUSY)
        return error_set(err, ERROR_CONFLICT, "another program has frozen volume %s; thaw it", id);
    return error_errno(err, "freeze volume %s", id);
}

static void thaw_volume(const struct pool *pool, const char *id, int root_fd)
{
    if (root_fd >= 0 && ioctl(root_fd, FITHAW, 0) < 0 && errno != EINVAL)
        log_error("thaw volume %s: %m", id);
    else
        host_hint_remove(pool, id, HINT_FROZEN);
}

static int copy_source(const struct copy_source *source, struct error *err)
{
    if (!source->has_live_writer)
        return image_copy(source->image_fd, source->copy.target_fd, err);
    if (image_reflink(source->image_fd, source->copy.target_fd, err) == 0)
        return 0;
    if (err->code != ERROR_CONFLICT)
        return -1;
    return error_set(err, ERROR_CONFLICT,
                     "volume %s is in use as a block device or on another host, and a consistent "
                     "copy of that needs a pool with reflinks; release the volume first",
                     source->copy.volume_id);
}

/* Claims the space that the copies need beyond `claimed_bytes`. It runs before the freeze, so that
 * a refusal pauses no writer, and again for the data that the freeze flushed to the images. */
static int claim_space(const struct pool *pool, struct copy_source_list *sources, int *ret_claim_fd,
                       struct error *err)
{
    int64_t total_bytes = 0;
    sources_each (source, sources) {
        const struct copy_request *copy = &source->copy;
        int64_t data_bytes;
        if (copy->is_claimed || (sources->can_reflink && !copy->is_exclusive))
            continue;
        if (extents_count_data_bytes(source->image_fd, &data_bytes, err) < 0)
            return -1;
        total_bytes += data_bytes;
    }
    if (total_bytes <= sources->claimed_bytes)
        return 0;
    *ret_claim_fd =
        space_claim_bytes(pool, total_bytes - sources->claimed_bytes,
                          sources->claimed_bytes ? "the rest of the copy" : "the copy", err);
    sources->claimed_bytes = total_bytes;
    return *ret_claim_fd < 0 ? -1 : 0;
}

static int freeze_and_copy(const struct pool *pool, struct copy_source_list *sources,
                           struct error *err)
{
    sources_each (source, sources)
        if (source->root_fd >= 0 && freeze_source(pool, source, err) < 0)
            return -1;
    if (!sources->can_reflink && claim_space(pool, sources, &sources->extra_claim_fd, err) < 0)
        return -1;
    sources_each (source, sources)
        if (copy_source(source, err) < 0)
            return -1;
    return 0;
}

static int copy_with_thaw_guard(const struct pool *pool, struct copy_source_list *sources,
                                struct error *err)
{
    int parent_pipe[2];
    if (pipe2(parent_pipe, O_CLOEXEC) < 0)
        return error_errno(err, "start the thaw guard");
    pid_t pid = _Fork();
    if (pid == 0)
        run_thaw_guard(sources, parent_pipe);
    int status =
        pid < 0 ? error_errno(err, "start the thaw guard") : freeze_and_copy(pool, sources, err);
    int saved_errno = errno;
    sources_each (source, sources)
        thaw_volume(pool, source->copy.volume_id, source->is_frozen ? source->root_fd : -1);
    if (pid > 0 && kill(pid, SIGKILL) == 0)
        waitpid(pid, nullptr, 0);
    close(parent_pipe[0]);
    close(parent_pipe[1]);
    errno = saved_errno;
    return status;
}

int consistent_copy_create(const struct pool *pool, const struct copy_request *copies, size_t count,
                           struct error *err)
{
    [[gnu::cleanup(close_sources)]] struct copy_source_list sources = {
        .items = xcalloc(count, sizeof *sources.items), .claim_fd = -1, .extra_claim_fd = -1
    };
    for (size_t i = 0; i < count; i++) {
        struct copy_source *source = &sources.items[sources.count++];
        *source = (struct copy_source){ .copy = copies[i], .image_fd = -1, .root_fd = -1 };
        if (open_source(pool, source, err) < 0)
            return -1;
        sources.mounted_count += source->root_fd >= 0;
        sources.unfreezable_count += source->has_live_writer;
    }
    if (sources.unfreezable_count > 1)
        return error_set(err, ERROR_CONFLICT,
                         "%zu of these volumes are in use as block devices or on other hosts, so "
                         "they cannot be copied at one instant; release all but one",
                         sources.unfreezable_count);
    if (image_detect_reflinks(copies[0].target_fd, &sources.can_reflink, err) < 0 ||
        claim_space(pool, &sources, &sources.claim_fd, err) < 0)
        return -1;
    if ((sources.mounted_count ? copy_with_thaw_guard(pool, &sources, err)
                               : freeze_and_copy(pool, &sources, err)) < 0)
        return -1;
    if (!sources.can_reflink)
        return 0;
    /* After the thaw, so that writers wait only for the reflink. */
    if (claim_space(pool, &sources, &sources.extra_claim_fd, err) < 0)
        return -1;
    sources_each (source, &sources)
        if (source->copy.is_exclusive && image_unshare_blocks(source->copy.target_fd, err) < 0)
            return -1;
    return 0;
}

static int recover_frozen_volume(const struct pool *pool, const char *id, struct error *err)
{
    cleanup_loop_device struct loop_device device = NO_LOOP_DEVICE;
    if (volume_device_find(pool, id, HINT_DEVICE, &device, err) < 0)
        return -1;
    bool is_mounted = device.fd >= 0 && !device.is_raw;
    cleanup_close int root_fd = is_mounted ? open_root(&device, err) : -1;
    if (is_mounted && root_fd < 0)
        return -1;
    thaw_volume(pool, id, root_fd);
    return 0;
}

int consistent_copy_recover(const struct pool *pool, struct error *err)
{
    cleanup_string_vector struct vector ids = {};
    if (pool_list_ids(pool, pool->hints_directory, HINT_FROZEN, &ids, err) < 0)
        return -1;
    vector_each (const char, id, &ids)
        if (recover_frozen_volume(pool, id, err) < 0)
            log_error("thaw volume %s: %s", id, err->text);
    return 0;
}
