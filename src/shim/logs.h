/* A rotated log is the files PATH.0, PATH.1 and so on. The highest number is the newest, and the
 * oldest files are removed. An offset identifies a position in the log, and stays valid across
 * rotation. */
#pragma once
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

struct logs_writer {
    const char *path; /* borrowed */
    uint32_t file_count;
    int64_t file_bytes;

    /* Private; start as zero. */
    int fd;
    int64_t remaining_bytes;
};

/* Drops what cannot be written, so that a full disk does not stop the program that logs. */
void logs_write(struct logs_writer *writer, const char *data, size_t size);

/* Reads from *offset, or from the oldest byte that is kept, and moves *offset past what it read. A
 * negative offset counts from the end. Returns the number of bytes, which is 0 at the end, or
 * -1 with errno set. */
ssize_t logs_read(const char *path, int64_t *offset, void *buffer, size_t size);
