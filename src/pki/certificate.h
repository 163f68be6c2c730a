/* The cluster's certificates: one authority, which signs those of servers and nodes. Keys are
 * P-256. */
#pragma once
#include "pki/pin.h"

static constexpr int NODE_CERTIFICATE_DAYS = 365;

/* Owns both members. A zero-initialized struct is empty. */
struct credentials {
    EVP_PKEY *key;
    X509 *certificate;
};

void credentials_done(struct credentials *credentials);

/* The caller frees every result in this module. */
EVP_PKEY *key_generate(void);
struct credentials authority_generate(void);
/* `names` holds the subject alternative names (DNS names and IP addresses), and ends with
 * nullptr. */
struct credentials authority_certify_server(const struct credentials *authority,
                                            const char *const *names);
X509 *authority_certify_node(const struct credentials *authority, EVP_PKEY *key,
                             const char *node_name);

/* PEM encoding. The parsers return nullptr for invalid input. */
char *key_to_pem(const EVP_PKEY *key);
EVP_PKEY *key_from_pem(const char *text);
char *certificate_to_pem(const X509 *certificate);
X509 *certificate_from_pem(const char *text);
char *signing_request_create_pem(EVP_PKEY *key);
/* Returns the request's public key if it is an EC key and the signature is valid, else nullptr. */
EVP_PKEY *signing_request_verify_pem(const char *text);

/* Returns the node name in `certificate`, or nullptr for a server's. Does not verify it. */
char *certificate_get_node_name(const X509 *certificate);
/* Returns true if `certificate` expires within `days`, or has expired. */
bool certificate_expires_within(const X509 *certificate, int days);

/* Installs `credentials` in `context`, with `authority` in the chain so that a pin can match. */
void credentials_install(const struct credentials *credentials, X509 *authority, SSL_CTX *context);
/* Returns a server context with the user's PEM files, or nullptr with `err` set. */
SSL_CTX *credentials_create_file_context(const char *chain_file, const char *key_file,
                                         struct error *err);
/* Installs the user's PEM certificate chain and key in `context`. */
[[nodiscard]] int credentials_install_files(const char *chain_file, const char *key_file,
                                            SSL_CTX *context, struct error *err);
/* With `request_client_certificate`, a client certificate is optional, but must be signed by
 * `authority`. */
SSL_CTX *credentials_create_server_context(const struct credentials *credentials, X509 *authority,
                                           bool request_client_certificate);
