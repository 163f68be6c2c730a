/* The kernel's mount table, through libmount. Reading it takes time linear in the number of
 * mounts. */
#pragma once
#include <libmount/libmount.h>

/* Reads the table of this process's mount namespace. Returns nullptr with errno set on failure. */
struct libmnt_table *mount_table_read();
/* Returns the topmost mount that contains `path`, or nullptr. `path` must not contain symbolic
 * links. Does not access the file system. */
struct libmnt_fs *mount_table_find_containing(struct libmnt_table *table, const char *path);

/* Returns the part of `path` after `directory`, which is empty or starts with a slash, or nullptr
 * if `path` is outside `directory`. */
const char *path_skip_prefix(const char *path, const char *directory);

static inline void mount_table_unref(struct libmnt_table **table)
{
    mnt_unref_table(*table);
}

static inline void mount_table_free_iterator(struct libmnt_iter **cursor)
{
    mnt_free_iter(*cursor);
}

#define cleanup_mount_table [[gnu::cleanup(mount_table_unref)]]

/* Expands to two statements, so it cannot be an unbraced body. A null table is treated as empty. */
#define mount_table_each(mount, table)                                                             \
    [[gnu::cleanup(mount_table_free_iterator)]] struct libmnt_iter *mount##_cursor =               \
        mnt_new_iter(MNT_ITER_FORWARD);                                                            \
    for (struct libmnt_fs * mount; mnt_table_next_fs(table, mount##_cursor, &mount) == 0;)
