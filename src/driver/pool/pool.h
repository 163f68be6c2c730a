/* The directory that holds the images. Any thread may use an open pool, and every function blocks.
 *
 *     format                   the layout's version and the pool's random id
 *     locks                    empty; its byte ranges are locked
 *     volumes/ID.img           a volume exists exactly when this does
 *     snapshots/ID.img         likewise
 *     names/DIGEST.record      see name_index.h
 *     COLLECTION/ID.record     see proto/pool.proto; written before the image, removed after it
 *     COLLECTION/ID.draft      a temporary image
 *     hosts/NODE/ID.KIND       see host_hint.h */
#pragma once
#include "base/error.h"
#include "base/random.h"
#include "base/vector.h"
#include "driver/driver.h"

#include <limits.h>
#include <protobuf-c/protobuf-c.h>
#include <sys/types.h>

#define POOL_VOLUMES "volumes"
#define POOL_SNAPSHOTS "snapshots"
#define POOL_GROUPS "groups"
#define POOL_NAMES "names"
#define IMAGE_SUFFIX ".img"
#define RECORD_SUFFIX ".record"
#define TEMPORARY_SUFFIX ".draft"

struct pool {
    char *path, *node_id;
    char *zone;            /* may be empty */
    char *hints_directory; /* this host's directory of hints, relative to `path` */
    char *owner;           /* unique to this host and pool among those that share the kernel */
    char id[ID_SIZE];      /* the same on every host */
    bool shared;
    bool is_outdated; /* its format was an earlier one when it was opened */
    int lock_fd;
    dev_t lock_device; /* with lock_inode, identifies the file system that holds the pool */
    ino_t lock_inode;
};

/* Creates a pool or validates an existing one. Fails with ERROR_UNAVAILABLE if the pool is
 * absent, as when its drive is not mounted. Call pool_close even after a failure. */
[[nodiscard]] int pool_open(struct pool *pool, const struct driver_config *config,
                            struct error *err);
void pool_close(struct pool *pool);
/* Fails with ERROR_UNAVAILABLE if the pool's path no longer leads to the pool that was opened. */
[[nodiscard]] int pool_check_present(const struct pool *pool, struct error *err);
/* Marks the pool as having the current format. */
[[nodiscard]] int pool_write_format(const struct pool *pool, struct error *err);
/* Returns a new descriptor of the lock file, or -1. */
[[nodiscard]] int pool_open_lock_file(const struct pool *pool, struct error *err);

/* As driver_may_have_volumes. */
bool pool_may_have_volumes(const struct driver_config *config);
/* Locks an object's byte in the lock file `fd`. `command` and `type` are as for fcntl. */
[[nodiscard]] int pool_lock_byte(int fd, int command, short type, const char *collection,
                                 const char *id, struct error *err);

/* Returned by value: an unassigned result is valid until the end of the full expression. */
struct pool_id {
    char text[129];
};
struct pool_path {
    char text[PATH_MAX + 512];
};

/* Returns true if `id` is safe as a file name. No object has any other id. */
bool pool_id_is_valid(const char *id);
/* Returns `name` if it is a valid id, and otherwise its digest. */
struct pool_id pool_make_id(const char *name);
/* Returns a digest of the pair, as 32 hex digits. */
struct pool_id pool_compute_digest(const char *first, const char *second);
struct pool_path pool_get_path(const struct pool *pool, const char *collection, const char *id,
                               const char *suffix);

/* Returns a descriptor that locks the object against all other threads and hosts until it is
 * closed, or -1, with ERROR_UNAVAILABLE if the object is already locked. */
[[nodiscard]] int pool_lock_object(const struct pool *pool, const char *collection, const char *id,
                                   struct error *err);
/* Like pool_lock_object, but blocks until the lock is free. */
[[nodiscard]] int pool_wait_for_lock(const struct pool *pool, const char *collection,
                                     const char *id, struct error *err);

/* Returns an owned message, which is empty if there is no record, or nullptr on failure. */
void *pool_read_record(const struct pool *pool, const char *collection, const char *id,
                       const ProtobufCMessageDescriptor *type, struct error *err);
[[nodiscard]] int pool_write_record(const struct pool *pool, const char *collection, const char *id,
                                    const void *record, struct error *err);
/* Durably removes the object's image, temporary image and record, where they exist. */
[[nodiscard]] int pool_remove_object(const struct pool *pool, const char *collection,
                                     const char *id, struct error *err);

/* Appends the ids of the files with `suffix` to the string vector `ids`, and sorts it. */
[[nodiscard]] int pool_list_ids(const struct pool *pool, const char *collection, const char *suffix,
                                struct vector *ids, struct error *err);

[[nodiscard]] int pool_get_free_bytes(const struct pool *pool, int64_t *ret, struct error *err);
