#include "driver/volume/content.h"

#include "base/memory.h"
#include "base/string_util.h"
#include "base/units.h"
#include "driver/pool/image.h"
#include "driver/system/filesystem.h"

/* XFS, ext4 and btrfs have their first superblock within this. */
static constexpr int64_t SUPERBLOCK_AREA_BYTES = 128 * 1024;

int content_check_image(const struct pool *pool, const char *collection, const char *id,
                        const PoolContent *content, bool is_idle, struct error *err)
{
    const char *kind = string_equal(collection, POOL_VOLUMES) ? "volume" : "snapshot";
    int64_t size_bytes;
    if (pool_image_get_size(pool, collection, id, &size_bytes, err) < 0)
        return -1;
    if (size_bytes < content->size_bytes)
        return error_set(err, ERROR_CONFLICT,
                         "the image %s is truncated, to %s of %s; put a copy of it back, or delete "
                         "the %s",
                         pool_get_path(pool, collection, id, IMAGE_SUFFIX).text,
                         size_format(size_bytes).text, size_format(content->size_bytes).text, kind);
    bool is_raw = content->use == POOL_CONTENT__USE__BLOCK_DEVICE;
    if (is_raw ? !is_idle || !content->has_nonzero_data : !content->use)
        return 0;
    cleanup_close int image_fd = pool_image_open(pool, collection, id, IMAGE_UNLOCKED, err);
    int is_blank = image_fd < 0
                       ? -1
                       : image_is_blank(image_fd, is_raw ? INT64_MAX : SUPERBLOCK_AREA_BYTES, err);
    if (is_blank <= 0)
        return is_blank;
    return error_set(err, ERROR_CONFLICT,
                     "the image %s held %s and is zeroed; put a copy of it back, or delete the %s",
                     pool_get_path(pool, collection, id, IMAGE_SUFFIX).text,
                     is_raw ? "data" : "a file system", kind);
}

int content_make_error_final(struct error *err)
{
    if (err->code == ERROR_CONFLICT)
        err->code = ERROR_INVALID;
    return -1;
}

int content_inspect_image(int image_fd, PoolContent *content, struct error *err)
{
    int64_t size_bytes = lseek(image_fd, 0, SEEK_END);
    if (size_bytes > content->size_bytes)
        content->size_bytes = size_bytes;
    if (content->use == POOL_CONTENT__USE__FILE_SYSTEM)
        return 0;
    int is_blank = image_is_blank(image_fd, INT64_MAX, err);
    if (is_blank < 0)
        return -1;
    content->has_nonzero_data = !is_blank;
    if (is_blank || content->use)
        return 0;
    if (filesystem_probe(image_fd, err))
        content->use = POOL_CONTENT__USE__FILE_SYSTEM;
    else if (err->code == ERROR_CONFLICT)
        content->use = POOL_CONTENT__USE__BLOCK_DEVICE;
    return content->use ? 0 : -1;
}
