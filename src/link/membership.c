#include "link/membership.h"

#include "base/file.h"
#include "base/memory.h"
#include "base/string_util.h"

#include <openssl/x509.h>

#define KEY_FILE "host.key"
#define CERTIFICATE_FILE "host.crt"
#define AUTHORITY_FILE "authority.crt"

/* *ret stays nullptr if there is no such file. */
static int read_credential_file(const struct membership *membership, const char *name, char **ret,
                                struct error *err)
{
    cleanup_free char *path = xasprintf("%s/%s", membership->directory, name);
    return file_read(path, 1 << 16, ret, nullptr, err) < 0 && err->code != ERROR_NOT_FOUND ? -1 : 0;
}

static int write_credential_file(const struct membership *membership, const char *name,
                                 const char *text, struct error *err)
{
    cleanup_free char *path = xasprintf("%s/%s", membership->directory, name);
    return file_write(path, text, strlen(text), 0600, err);
}

/* The key is durable before it is sent to a server, so a join can be repeated after a crash. */
static int load_key(struct membership *membership, struct error *err)
{
    cleanup_free char *text = nullptr;
    if (read_credential_file(membership, KEY_FILE, &text, err) < 0)
        return -1;
    membership->own.key = text ? key_from_pem(text) : key_generate();
    if (!membership->own.key)
        return error_set(err, ERROR_SYSTEM, "%s/" KEY_FILE " is damaged", membership->directory);
    if (text)
        return 0;
    text = key_to_pem(membership->own.key);
    if (file_make_durable_directories(membership->directory, 0700, err) < 0)
        return -1;
    return write_credential_file(membership, KEY_FILE, text, err);
}

static int parse_certificates(struct membership *membership, const char *own_text,
                              const char *authority_text, struct error *err)
{
    X509 *own = certificate_from_pem(own_text), *authority = certificate_from_pem(authority_text);
    if (!own || !authority || EVP_PKEY_eq(X509_get0_pubkey(own), membership->own.key) != 1) {
        X509_free(own);
        X509_free(authority);
        return error_set(err, ERROR_SYSTEM,
                         "%s/" CERTIFICATE_FILE
                         " is damaged or not for this node's key: delete it, "
                         "and join again with --token",
                         membership->directory);
    }
    X509_free(membership->own.certificate);
    X509_free(membership->authority);
    membership->own.certificate = own;
    membership->authority = authority;
    pin_from_certificate(authority, membership->pin);
    return 0;
}

static int load_certificate(struct membership *membership, struct error *err)
{
    cleanup_free char *own = nullptr, *authority = nullptr;
    if (read_credential_file(membership, CERTIFICATE_FILE, &own, err) < 0 ||
        read_credential_file(membership, AUTHORITY_FILE, &authority, err) < 0)
        return -1;
    if (!own || !authority)
        return 0;
    if (parse_certificates(membership, own, authority, err) < 0)
        return -1;
    cleanup_free char *host = certificate_get_node_name(membership->own.certificate);
    if (!host || !string_equal(host, membership->host))
        return error_set(err, ERROR_INVALID,
                         "%s belongs to node %s, not %s: start with --name %s, or choose another "
                         "--data-dir",
                         membership->directory, string_or_default(host, "?"), membership->host,
                         string_or_default(host, "NAME"));
    return 0;
}

int membership_load(struct membership *membership, const char *directory, const char *host,
                    const char *token, struct error *err)
{
    *membership = (struct membership){ .directory = directory, .host = host };
    char pin[PIN_SIZE];
    if (!string_is_empty(token) && pin_from_token(token, pin, err) < 0)
        return -1;
    if (load_key(membership, err) < 0 || load_certificate(membership, err) < 0)
        return -1;
    if (string_is_empty(token))
        return 0;
    if (membership->authority && !string_equal(pin, membership->pin))
        return error_set(
            err, ERROR_INVALID,
            "the token is from another cluster than the one that this node joined: "
            "leave it out, or drain the node and choose another --data-dir; or, if that cluster's "
            "store was lost and this one replaces it, run: rm %s/" CERTIFICATE_FILE
            " %s/" AUTHORITY_FILE,
            directory, directory);
    memcpy(membership->pin, pin, PIN_SIZE);
    return 0;
}

void membership_done(struct membership *membership)
{
    credentials_done(&membership->own);
    X509_free(TAKE(membership->authority));
}

int membership_install_credentials(struct membership *membership, const Credentials *issued,
                                   struct error *err)
{
    if (write_credential_file(membership, AUTHORITY_FILE, issued->authority, err) < 0 ||
        write_credential_file(membership, CERTIFICATE_FILE, issued->certificate, err) < 0)
        return -1;
    return parse_certificates(membership, issued->certificate, issued->authority, err);
}

bool membership_is_valid(const struct membership *membership)
{
    return membership->own.certificate &&
           !certificate_expires_within(membership->own.certificate, 0);
}

bool membership_needs_renewal(const struct membership *membership)
{
    return !membership->own.certificate ||
           certificate_expires_within(membership->own.certificate, NODE_CERTIFICATE_DAYS * 2 / 3);
}

SSL_CTX *membership_create_client_context(const struct membership *membership)
{
    SSL_CTX *context = pin_create_client_context(membership->pin);
    if (membership_is_valid(membership))
        credentials_install(&membership->own, membership->authority, context);
    return context;
}
