#include "driver/pool/space.h"

#include "base/memory.h"
#include "base/string_vector.h"
#include "base/units.h"
#include "driver/pool/image.h"
#include "driver/system/extents.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/param.h>
#include <sys/statvfs.h>

/* The margin is 1% of the file system, within these limits. It is for berth's own records. */
static constexpr int64_t MARGIN_MIN_BYTES = 32 << 20;
static constexpr int64_t MARGIN_MAX_BYTES = 1 << 30;
/* The size of a thin image for each byte of file system metadata, underestimated. */
static constexpr int64_t THIN_METADATA_RATIO = 512;
/* A claim of N bytes is a lock of length N in the lock file, above the objects' lock bytes. */
static constexpr int64_t CLAIMS_OFFSET = INT64_C(1) << 61;

struct space_account {
    int64_t free_bytes, margin_bytes, claimed_bytes;
    int64_t claims_end_offset;
};

static int add_claims(int lock_fd, int64_t start, int64_t end, struct space_account *account)
{
    while (start < end) {
        struct flock claim = { .l_type = F_WRLCK, .l_start = start, .l_len = end - start };
        if (fcntl(lock_fd, F_OFD_GETLK, &claim) < 0)
            return -1;
        if (claim.l_type == F_UNLCK || claim.l_len <= 0)
            break;
        /* The kernel reports any one lock in the range, not the first. */
        if (add_claims(lock_fd, start, claim.l_start, account) < 0)
            return -1;
        account->claimed_bytes += claim.l_len;
        start = claim.l_start + claim.l_len;
        account->claims_end_offset = MAX(account->claims_end_offset, start);
    }
    return 0;
}

/* Returns a descriptor that excludes other changes to the account, or -1. */
static int lock_account(const struct pool *pool, struct space_account *ret, struct error *err)
{
    int lock_fd = pool_wait_for_lock(pool, "", "space", err);
    if (lock_fd < 0)
        return -1;
    *ret = (struct space_account){ .claims_end_offset = CLAIMS_OFFSET };
    struct statvfs status;
    /* In this order, a claim that ends meanwhile is counted twice and never missed. */
    if (add_claims(lock_fd, CLAIMS_OFFSET, INT64_MAX, ret) < 0 ||
        statvfs(pool->path, &status) < 0) {
        error_fill_errno(err, "measure the pool %s", pool->path);
        close(lock_fd);
        return -1;
    }
    int64_t total_bytes = (int64_t)(status.f_blocks * status.f_frsize);
    ret->free_bytes = (int64_t)(status.f_bavail * status.f_frsize);
    ret->margin_bytes = MIN(MAX(total_bytes / 100, MARGIN_MIN_BYTES), MARGIN_MAX_BYTES);
    return lock_fd;
}

static int64_t get_available_bytes(const struct space_account *account)
{
    return MAX(account->free_bytes - account->margin_bytes - account->claimed_bytes, 0);
}

static int check_account(const struct pool *pool, const struct space_account *account,
                         int64_t bytes, const char *operation, struct error *err)
{
    if (!operation || bytes <= get_available_bytes(account))
        return 0;
    error_fill(err, ERROR_SYSTEM,
               "%s needs %s, and the pool %s has %s available (%s free, less a margin of %s and %s "
               "for operations in progress); free space there, or delete a volume or snapshot",
               operation, size_format(bytes).text, pool->path,
               size_format(get_available_bytes(account)).text,
               size_format(account->free_bytes).text, size_format(account->margin_bytes).text,
               size_format(account->claimed_bytes).text);
    errno = ENOSPC;
    return -1;
}

bool space_is_exhausted(const struct error *err)
{
    return err->code == ERROR_SYSTEM && (errno == ENOSPC || errno == EDQUOT);
}

int space_get_available_bytes(const struct pool *pool, int64_t *ret_bytes, struct error *err)
{
    struct space_account account;
    cleanup_close int lock_fd = lock_account(pool, &account, err);
    if (lock_fd < 0)
        return -1;
    *ret_bytes = get_available_bytes(&account);
    return 0;
}

int space_check_available(const struct pool *pool, int64_t bytes, const char *operation,
                          struct error *err)
{
    struct space_account account;
    cleanup_close int lock_fd = lock_account(pool, &account, err);
    return lock_fd < 0 ? -1 : check_account(pool, &account, bytes, operation, err);
}

int space_check_thin_expansion(const struct pool *pool, int64_t added_bytes, const char *operation,
                               struct error *err)
{
    cleanup_free char *subject = xasprintf("the file system metadata for %s", operation);
    return space_check_available(pool, added_bytes / THIN_METADATA_RATIO, subject, err);
}

int space_claim_bytes(const struct pool *pool, int64_t bytes, const char *operation,
                      struct error *err)
{
    struct space_account account;
    cleanup_close int lock_fd = lock_account(pool, &account, err);
    if (lock_fd < 0 || check_account(pool, &account, bytes, operation, err) < 0)
        return -1;
    int claim_fd = pool_open_lock_file(pool, err);
    struct flock claim = { .l_type = F_WRLCK,
                           .l_start = account.claims_end_offset,
                           .l_len = bytes };
    if (claim_fd < 0 || bytes == 0 || fcntl(claim_fd, F_OFD_SETLK, &claim) == 0)
        return claim_fd;
    error_fill_errno(err, "claim %s in the pool %s", size_format(bytes).text, pool->path);
    close(claim_fd);
    return -1;
}

/* XFS needs free space for the whole range of a call, even where it is allocated already. So after
 * ENOSPC the ranges get shorter, down to a length that the margin covers. */
static int allocate_ranges(int image_fd, int64_t size_bytes)
{
    int64_t length = size_bytes;
    for (int64_t offset = 0; offset < size_bytes;) {
        if (fallocate(image_fd, 0, offset, MIN(length, size_bytes - offset)) == 0)
            offset += length;
        else if (errno == ENOSPC && length > MARGIN_MIN_BYTES / 4)
            length /= 2;
        else
            return -1;
    }
    return 0;
}

static int allocate_image(const struct pool *pool, int image_fd, int64_t size_bytes,
                          struct error *err)
{
    int64_t hole_bytes = size_bytes;
    int status = allocate_ranges(image_fd, size_bytes);
    if (status < 0 && errno != EOPNOTSUPP)
        return error_errno(err, "reserve %s in the pool %s", size_format(size_bytes).text,
                           pool->path);
    if (status == 0 && extents_count_hole_bytes(image_fd, size_bytes, &hole_bytes, err) < 0)
        return -1;
    /* ZFS reports success and allocates nothing. */
    if (hole_bytes > size_bytes / 2)
        return error_set(err, ERROR_INVALID,
                         "the file system of the pool %s cannot reserve space; for a thin volume, "
                         "set the parameter preallocate = \"false\"",
                         pool->path);
    return 0;
}

int space_reserve_image(const struct pool *pool, int image_fd, int64_t size_bytes,
                        const char *operation, struct error *err)
{
    struct space_account account;
    int64_t hole_bytes;
    int64_t previous_bytes = lseek(image_fd, 0, SEEK_END);
    if (previous_bytes < 0)
        return error_errno(err, "read the size of the image");
    cleanup_close int lock_fd = lock_account(pool, &account, err);
    if (lock_fd < 0 || extents_count_hole_bytes(image_fd, size_bytes, &hole_bytes, err) < 0 ||
        check_account(pool, &account, hole_bytes, operation, err) < 0)
        return -1;
    if (allocate_image(pool, image_fd, size_bytes, err) == 0)
        return 0;
    int saved_errno = errno;
    if (size_bytes > previous_bytes && ftruncate(image_fd, previous_bytes) < 0)
        return error_errno(err, "restore the image's size after a failed reservation");
    errno = saved_errno;
    return -1;
}

int space_measure_usage(const char *pool_path, struct space_usage *ret, struct error *err)
{
    const struct pool pool = { .path = (char *)pool_path };
    cleanup_string_vector struct vector ids = {};
    *ret = (struct space_usage){};
    if (pool_list_ids(&pool, POOL_VOLUMES, IMAGE_SUFFIX, &ids, err) < 0)
        return -1;
    vector_each (const char, id, &ids) {
        int64_t bytes;
        cleanup_close int image_fd = pool_image_open(&pool, POOL_VOLUMES, id, IMAGE_UNLOCKED, err);
        if (image_fd < 0 && err->code == ERROR_NOT_FOUND)
            continue;
        if (image_fd < 0 || extents_count_unbacked_bytes(image_fd, &bytes, err) < 0)
            return -1;
        ret->unbacked_bytes += bytes;
        ret->unbacked_volume_count += bytes > 0;
    }
    return pool_get_free_bytes(&pool, &ret->free_bytes, err);
}
