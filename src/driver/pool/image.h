/* The pool's image files. An image is built in a temporary file and then renamed, so a crash
 * leaves the old image or the new one, and a tool that outlives the driver writes only to an
 * unused file. */
#pragma once
#include "driver/pool/pool.h"
#include "driver/system/image_io.h"

enum image_lock { IMAGE_UNLOCKED, IMAGE_READER, IMAGE_WRITER };

/* Returns a descriptor, or -1 with ERROR_CONFLICT if `lock` conflicts with another. The lock
 * belongs to the open file description, which a loop device keeps even after the driver exits. */
[[nodiscard]] int pool_image_open(const struct pool *pool, const char *collection, const char *id,
                                  enum image_lock lock, struct error *err);
/* Opens a volume's image for writing without a lock. The caller must not change its content. */
[[nodiscard]] int pool_image_open_for_allocation(const struct pool *pool, const char *id,
                                                 struct error *err);
/* Fails with ERROR_NOT_FOUND if there is no such image, or `id` is invalid. */
[[nodiscard]] int pool_image_get_size(const struct pool *pool, const char *collection,
                                      const char *id, int64_t *ret_bytes, struct error *err);

/* A zero-initialized one is valid for temporary_image_done. */
struct temporary_image {
    char *path, *final_path;
    int fd;
};

/* Creates an empty file. The caller holds the object's pool_lock_object. */
[[nodiscard]] int temporary_image_create(struct temporary_image *temporary, const struct pool *pool,
                                         const char *collection, const char *id, struct error *err);
/* Renames the file to `final_path`, durably. */
[[nodiscard]] int temporary_image_commit(struct temporary_image *temporary, struct error *err);
/* Closes the file, and removes it unless it was committed. Preserves errno. */
void temporary_image_done(struct temporary_image *temporary);
#define cleanup_temporary_image [[gnu::cleanup(temporary_image_done)]]
