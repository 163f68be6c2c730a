/* Certificate pinning. A token is "berth_PIN_SECRET", so a client can authenticate the cluster's
 * servers before it sends the token. */
#pragma once
#include "base/error.h"

#include <openssl/types.h>

/* A pin is the first 128 bits of the SHA-256 of the authority's public key, in lower-case hex. */
static constexpr int PIN_SIZE = 33;

#define TOKEN_PREFIX "berth_"

void pin_from_certificate(const X509 *certificate, char pin[PIN_SIZE]);
[[nodiscard]] int pin_from_token(const char *token, char pin[PIN_SIZE], struct error *err);

/* Returns a client context that accepts only servers signed by the pinned authority, with no host
 * name check. The caller frees it. */
SSL_CTX *pin_create_client_context(const char *pin);

/* Like pin_create_client_context, but also accepts a certificate for `host` (a DNS name or IP
 * address) from the system trust store, since an --http listener may use the user's certificate. */
SSL_CTX *pin_create_client_context_with_system_trust(const char *pin, const char *host);
