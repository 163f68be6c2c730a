/* Formats and expands the file system in a volume's image. */
#include "base/log.h"
#include "base/memory.h"
#include "base/string_util.h"
#include "driver/pool/image.h"
#include "driver/pool/space.h"
#include "driver/volume/volume.h"

#include <fcntl.h>

/* Commits `temporary`, and transfers the reservation of `old_fd` to it. */
static int replace_image(const struct driver_volume *volume, struct temporary_image *temporary,
                         int old_fd, struct error *err)
{
    if (temporary_image_commit(temporary, err) < 0)
        return -1;
    if (!volume->record->preallocate)
        return 0;
    cleanup_close int claim_fd = space_claim_bytes(volume->pool, volume->size_bytes, nullptr, err);
    image_free_if_unlinked(old_fd);
    if (space_reserve_image(volume->pool, temporary->fd, volume->size_bytes, nullptr, err) < 0)
        log_warning("volume %s: %s", volume->id, err->text);
    return 0;
}

/* If the pool has no space for what mkfs writes to the temporary image, frees that much of the
 * blank, reserved `image_fd`. Returns a descriptor that claims the freed bytes, or -1 if none
 * were freed. */
static int free_space_for_mkfs(const struct driver_volume *volume, int image_fd)
{
    struct error ignored;
    int64_t bytes = (128 << 20) + volume->size_bytes / 1024; /* mostly the XFS log */
    int64_t free_bytes;
    if (!volume->record->preallocate ||
        pool_get_free_bytes(volume->pool, &free_bytes, &ignored) < 0 || free_bytes >= 2 * bytes)
        return -1;
    int claim_fd = space_claim_bytes(volume->pool, bytes, nullptr, &ignored);
    if (fallocate(image_fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, bytes) == 0)
        fsync(image_fd);
    return claim_fd;
}

int driver_volume_format_if_blank(const struct driver_volume *volume, const char *fs_type,
                                  struct error *err)
{
    if (volume->record->content->use == POOL_CONTENT__USE__FILE_SYSTEM)
        return 0;
    /* Checked first without the lock, which readers on other hosts may hold. */
    cleanup_close int unlocked_fd =
        pool_image_open(volume->pool, POOL_VOLUMES, volume->id, IMAGE_UNLOCKED, err);
    int is_blank = unlocked_fd < 0 ? -1 : image_is_blank(unlocked_fd, INT64_MAX, err);
    if (is_blank <= 0)
        return is_blank;
    if (volume->record->content->use)
        return error_set(err, ERROR_CONFLICT,
                         "volume %s was used as a block device, so it is not formatted; run mkfs "
                         "on that device, or create another volume",
                         volume->id);
    close(unlocked_fd);
    unlocked_fd = -1;
    cleanup_close int image_fd =
        pool_image_open(volume->pool, POOL_VOLUMES, volume->id, IMAGE_WRITER, err);
    is_blank = image_fd < 0 ? -1 : image_is_blank(image_fd, INT64_MAX, err);
    if (is_blank <= 0)
        return is_blank;

    const struct filesystem *filesystem =
        filesystem_find(string_or_default(fs_type, volume->record->fs_type), err);
    if (!filesystem)
        return -1;
    cleanup_close int claim_fd = free_space_for_mkfs(volume, image_fd);
    cleanup_temporary_image struct temporary_image temporary = {};
    if (temporary_image_create(&temporary, volume->pool, POOL_VOLUMES, volume->id, err) < 0)
        return -1;
    if (volume->record->preallocate)
        image_disable_copy_on_write(temporary.fd);
    if (image_extend(temporary.fd, volume->size_bytes, err) < 0 ||
        filesystem_format(filesystem, temporary.fd, err) < 0)
        return -1;
    return replace_image(volume, &temporary, image_fd, err);
}

static int mark_expanded(struct driver_volume *volume, struct error *err)
{
    if (!volume->record->needs_growth)
        return 0;
    volume->record->needs_growth = false;
    return driver_volume_save(volume, err);
}

int driver_volume_expand_offline(struct driver_volume *volume, const struct filesystem *filesystem,
                                 struct error *err)
{
    cleanup_close int image_fd =
        pool_image_open(volume->pool, POOL_VOLUMES, volume->id, IMAGE_WRITER, err);
    cleanup_temporary_image struct temporary_image temporary = {};
    int64_t copy_bytes = 0;
    if (image_fd < 0 ||
        temporary_image_create(&temporary, volume->pool, POOL_VOLUMES, volume->id, err) < 0 ||
        image_count_copy_bytes(image_fd, temporary.fd, &copy_bytes, err) < 0)
        return -1;
    cleanup_close int claim_fd =
        space_claim_bytes(volume->pool, copy_bytes, "the copy in which it is expanded", err);
    if (claim_fd < 0 || image_copy(image_fd, temporary.fd, err) < 0 ||
        filesystem_prepare_copy(filesystem, temporary.fd, err) < 0 ||
        replace_image(volume, &temporary, image_fd, err) < 0)
        return -1;
    return mark_expanded(volume, err);
}

int driver_volume_expand_online(struct driver_volume *volume, const struct loop_device *device,
                                struct error *err)
{
    if (loop_device_resize(device, err) < 0)
        return -1;
    if (device->is_raw || device->is_read_only || !volume->record->needs_growth)
        return 0;
    const struct filesystem *filesystem = filesystem_probe(device->fd, err);
    if (!filesystem || filesystem_expand(filesystem, device, err) < 0)
        return -1;
    return mark_expanded(volume, err);
}
