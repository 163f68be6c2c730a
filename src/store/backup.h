/* A backup file is a header line with the format version, then one sealed record that contains
 * all the others. Reading it needs the key file, and any change or truncation is detected. */
#pragma once
#include "store/store.h"

struct keyring;

/* Returns an owned record whose data is the file's content. `records` are plaintext. */
struct record *backup_pack(const struct keyring *keyring, int format, const struct list *records);

/* Appends the plaintext records in `data` to `records`. `format` is the highest supported
 * version, and `name` identifies the file in errors. */
[[nodiscard]] int backup_unpack(const struct keyring *keyring, int format, const char *name,
                                const void *data, size_t size, struct list *records,
                                struct error *err);
