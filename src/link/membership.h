/* A node's key and certificates, stored as files in the agent's directory. These functions
 * block. */
#pragma once
#include "pki/certificate.h"
#include "proto/service.pb-c.h"

struct membership {
    const char *directory, *host;
    struct credentials own; /* with no certificate before the first join */
    X509 *authority;
    char pin[PIN_SIZE]; /* empty until a token or a certificate provides it */
};

/* Borrows `directory` and `host`, the node name. Generates the key if there is none. `token` may be
 * empty. Call membership_done even after a failure. */
[[nodiscard]] int membership_load(struct membership *membership, const char *directory,
                                  const char *host, const char *token, struct error *err);
void membership_done(struct membership *membership);

/* Writes the certificates in `issued` to their files, and loads them. */
[[nodiscard]] int membership_install_credentials(struct membership *membership,
                                                 const Credentials *issued, struct error *err);

bool membership_is_valid(const struct membership *membership);
/* Returns true if there is no certificate, or a third of its lifetime has passed. */
bool membership_needs_renewal(const struct membership *membership);

/* Returns a TLS client context, with the node's certificate if it is valid. The caller frees it. */
SSL_CTX *membership_create_client_context(const struct membership *membership);
