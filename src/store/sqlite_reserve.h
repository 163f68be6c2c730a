/* Disk space that a SQLite store allocates in advance, so that it can commit on a full disk.
 *
 * The database and its WAL are padded with zeros and never shrink, so a commit or a checkpoint only
 * overwrites allocated blocks. That needs no free space, except on a copy-on-write file system.
 * Every function blocks, and runs on the thread that uses the connection. */
#pragma once
#include <sqlite3.h>
#include <stdint.h>

/* The WAL is checkpointed, and then reused from its start, when it has this many frames. */
constexpr int WAL_CHECKPOINT_FRAME_COUNT = 256;

/* The files are borrowed from the connection. A second descriptor is not an option: closing it
 * would release the connection's POSIX locks. */
struct sqlite_reserve {
    sqlite3_file *database_file, *wal_file;
    sqlite3_int64 database_bytes, wal_bytes, page_bytes;
};

/* `database` must be in WAL mode with an exclusive lock. Returns a SQLite result code. */
[[nodiscard]] int sqlite_reserve_init(struct sqlite_reserve *reserve, sqlite3 *database,
                                      int64_t page_bytes);

/* Extends both files as far as possible towards the sizes for a database of `page_count` pages, of
 * which `free_page_count` are unused. Returns the number of bytes that could not be allocated. */
int64_t sqlite_reserve_extend(struct sqlite_reserve *reserve, int64_t page_count,
                              int64_t free_page_count);

/* Checkpoints the WAL and marks it as empty, without releasing its blocks. Afterwards the
 * connection may only be closed, with SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE set. */
void sqlite_reserve_clear_wal(struct sqlite_reserve *reserve, sqlite3 *database);
