/* Opens the store and the key file that a server_config specifies, and decrypts records. */
#pragma once
#include "server/server.h"

/* Version of the record format, in every store and in backups. */
static constexpr int STORE_FORMAT = 1;

#define CLUSTER_KEY "server/cluster"

[[nodiscard]] int storage_open(struct event_base *loop, const struct server_config *config,
                               struct store **ret, struct error *err);
/* Returns the path of the key file. The caller frees it. */
char *storage_get_key_path(const struct server_config *config);

/* Succeeds if the key file does not exist; decrypting a record then fails. */
[[nodiscard]] int storage_read_keys(struct keyring *keyring, struct error *err);
/* Reads the key file, and decrypts `records` in place. */
[[nodiscard]] int storage_decrypt_records(struct keyring *keyring, struct list *records,
                                          struct error *err);
/* Decrypts up to `count` records from the start of `from`, and moves them to `to`. */
[[nodiscard]] int storage_decrypt_batch(const struct keyring *keyring, struct list *from,
                                        size_t count, struct list *to, struct error *err);
/* Returns the owned cluster record from the decrypted `records`, or nullptr. */
struct Cluster *storage_find_cluster(const struct list *records);
