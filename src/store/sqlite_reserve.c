#include "store/sqlite_reserve.h"

#include "base/memory.h"

#include <limits.h>
#include <sys/param.h>

/* The database's unused space is this, plus a fraction of its used space. */
static constexpr int64_t MIN_HEADROOM_BYTES = 1 << 20;
static constexpr int64_t HEADROOM_DIVISOR = 8;
/* File sizes are rounded up to this, so that few commits extend a file. */
static constexpr int64_t EXTENSION_BYTES = 256 << 10;
/* A transaction writes a page at most once. A full batch is about three pages for each record. */
static constexpr int64_t MAX_TRANSACTION_FRAME_COUNT = 3072;
/* From SQLite's file format. */
static constexpr int WAL_HEADER_BYTES = 32;
static constexpr int WAL_FRAME_HEADER_BYTES = 24;

/* A checkpoint truncates the database to its last page, rounded up to the chunk size. A chunk size
 * equal to the file size therefore preserves the padding. */
static void prevent_truncation(const struct sqlite_reserve *reserve)
{
    int chunk_bytes = reserve->database_bytes <= INT_MAX ? (int)reserve->database_bytes : 0;
    sqlite3_file *file = reserve->database_file;
    file->pMethods->xFileControl(file, SQLITE_FCNTL_CHUNK_SIZE, &chunk_bytes);
}

static int read_file_sizes(struct sqlite_reserve *reserve)
{
    sqlite3_file *database = reserve->database_file, *wal = reserve->wal_file;
    int code = database->pMethods->xFileSize(database, &reserve->database_bytes);
    return code ? code : wal->pMethods->xFileSize(wal, &reserve->wal_bytes);
}

int sqlite_reserve_init(struct sqlite_reserve *reserve, sqlite3 *database, int64_t page_bytes)
{
    *reserve = (struct sqlite_reserve){ .page_bytes = page_bytes };
    sqlite3_file_control(database, "main", SQLITE_FCNTL_FILE_POINTER, &reserve->database_file);
    sqlite3_file_control(database, "main", SQLITE_FCNTL_JOURNAL_POINTER, &reserve->wal_file);
    if (!reserve->wal_file || !reserve->wal_file->pMethods)
        return SQLITE_CANTOPEN;
    int code = read_file_sizes(reserve);
    if (code == SQLITE_OK)
        prevent_truncation(reserve);
    return code;
}

/* Appends zeros to `file` until `*size` reaches `required_bytes` or a write fails. They are written
 * rather than fallocated, since the first write to an unwritten extent needs a metadata update. */
static void pad_file(sqlite3_file *file, sqlite3_int64 *size, int64_t required_bytes,
                     int64_t page_bytes)
{
    cleanup_free void *zeros = xcalloc(1, page_bytes);
    int64_t initial_size = *size;
    while (*size < required_bytes) {
        int64_t length = page_bytes - *size % page_bytes;
        if (file->pMethods->xWrite(file, zeros, (int)length, *size) != SQLITE_OK) {
            file->pMethods->xFileControl(file, SQLITE_FCNTL_CHUNK_SIZE, &(int){});
            file->pMethods->xTruncate(file, *size); /* removes a partial page */
            break;
        }
        *size += length;
    }
    /* The next commit or checkpoint syncs the file, so nothing else depends on this result. */
    if (*size > initial_size)
        file->pMethods->xSync(file, SQLITE_SYNC_NORMAL);
}

static int64_t count_missing_bytes(const struct sqlite_reserve *reserve, int64_t database_bytes,
                                   int64_t wal_bytes)
{
    return MAX(database_bytes - reserve->database_bytes, 0) +
           MAX(wal_bytes - reserve->wal_bytes, 0);
}

int64_t sqlite_reserve_extend(struct sqlite_reserve *reserve, int64_t page_count,
                              int64_t free_page_count)
{
    int64_t page_bytes = reserve->page_bytes;
    int64_t used_bytes = (page_count - free_page_count) * page_bytes;
    int64_t database_bytes = used_bytes + MIN_HEADROOM_BYTES + used_bytes / HEADROOM_DIVISOR;
    database_bytes = roundup(MAX(database_bytes, page_count * page_bytes), EXTENSION_BYTES);
    int64_t frame_count =
        WAL_CHECKPOINT_FRAME_COUNT + MIN(page_count - free_page_count, MAX_TRANSACTION_FRAME_COUNT);
    int64_t wal_bytes = roundup(
        WAL_HEADER_BYTES + frame_count * (page_bytes + WAL_FRAME_HEADER_BYTES), EXTENSION_BYTES);

    /* SQLite may have appended frames since the sizes were read, and those must not be zeroed. */
    if (count_missing_bytes(reserve, database_bytes, wal_bytes) &&
        read_file_sizes(reserve) == SQLITE_OK) {
        pad_file(reserve->wal_file, &reserve->wal_bytes, wal_bytes, page_bytes);
        pad_file(reserve->database_file, &reserve->database_bytes, database_bytes, page_bytes);
        prevent_truncation(reserve);
    }
    return count_missing_bytes(reserve, database_bytes, wal_bytes);
}

/* SQLITE_FCNTL_PERSIST_WAL would leave valid frames, which the next open would apply again: to a
 * database that was replaced meanwhile, or only up to a damaged frame. SQLite ignores a WAL without
 * a valid header, and gives the next header a new salt. */
void sqlite_reserve_clear_wal(struct sqlite_reserve *reserve, sqlite3 *database)
{
    static constexpr uint8_t EMPTY_HEADER[WAL_HEADER_BYTES] = {};
    sqlite3_file *wal = reserve->wal_file;
    if (sqlite3_wal_checkpoint_v2(database, "main", SQLITE_CHECKPOINT_FULL, nullptr, nullptr) ==
            SQLITE_OK &&
        wal->pMethods->xWrite(wal, EMPTY_HEADER, sizeof EMPTY_HEADER, 0) == SQLITE_OK)
        wal->pMethods->xSync(wal, SQLITE_SYNC_NORMAL);
}
