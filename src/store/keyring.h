/* The key file, and record encryption: AES-256-GCM with the record's key as associated data.
 *
 * Each line of the file is a key of 64 hex digits. The first, the primary key, seals new
 * records; any of them can open one. */
#pragma once
#include "store/store.h"

struct keyring;

/* Copies `path`. The keyring is empty until keyring_read_file. */
struct keyring *keyring_new(const char *path);
/* A keyring is not thread-safe, so each thread needs its own copy. */
struct keyring *keyring_copy(const struct keyring *keyring);
/* Exchanges the contents of the two. */
void keyring_swap(struct keyring *first, struct keyring *second);
/* Accepts nullptr. */
void keyring_free(struct keyring *keyring);

/* These block, and leave the keys unchanged on failure. */

/* Fails with ERROR_NOT_FOUND if the file does not exist. */
[[nodiscard]] int keyring_read_file(struct keyring *keyring, struct error *err);
/* The same, but fails with ERROR_CONFLICT if the file lacks the key `needed_id`. */
[[nodiscard]] int keyring_reread_file(struct keyring *keyring, uint32_t needed_id,
                                      struct error *err);
/* Prepends a new primary key to the file, which it creates if necessary, and reads it. */
[[nodiscard]] int keyring_generate_key(struct keyring *keyring, struct error *err);
/* Makes the file durable, which it must be before a record is sealed with a new key from it. */
[[nodiscard]] int keyring_sync_file(const struct keyring *keyring, struct error *err);

/* Returns the id of the primary key, which is not secret. */
uint32_t keyring_get_primary_id(const struct keyring *keyring);

/* The caller owns each result. An erased record is only copied. */
struct record *keyring_seal_record(const struct keyring *keyring, const struct record *plain);
/* Returns nullptr on failure. */
struct record *keyring_open_record(const struct keyring *keyring, const struct record *sealed,
                                   struct error *err);
