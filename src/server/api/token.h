/* Bearer tokens: "berth_PIN_", an id and a secret. Only their hashes are stored. */
#pragma once
#include "base/error.h"
#include "proto/api.pb-c.h"

struct api;

/* Returns the borrowed token if `text` is authentic and valid; otherwise nullptr with
 * ERROR_ANONYMOUS. */
const Token *token_verify(const struct api *api, const char *text, struct error *err);
/* Fails if the previously verified token `id` has been revoked or suspended, or has expired. */
[[nodiscard]] int token_check_valid(const struct api *api, const char *id, struct error *err);

/* Loads a stored record. Ignores a `key` that is not a token's. */
void token_load(struct api *api, const char *key, const void *data, size_t size);
/* Suspends every token, since a rollback of the store may have lost its revocation. */
void tokens_suspend(struct api *api);
void tokens_clear(struct api *api);
