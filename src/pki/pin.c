#include "pki/pin.h"

#include "base/memory.h"
#include "base/string_util.h"

#include <assert.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <stdio.h>

struct pin_trust {
    char pin[PIN_SIZE];
    char system_host[]; /* empty to trust only the pin */
};

void pin_from_certificate(const X509 *certificate, char pin[PIN_SIZE])
{
    uint8_t digest[EVP_MAX_MD_SIZE];
    bool hashed = X509_pubkey_digest(certificate, EVP_sha256(), digest, nullptr);
    assert(hashed);
    string_encode_hex(pin, digest, PIN_SIZE / 2);
}

int pin_from_token(const char *token, char pin[PIN_SIZE], struct error *err)
{
    const char *rest = string_skip_prefix(token, TOKEN_PREFIX);
    if (!rest || strspn(rest, "0123456789abcdef") != PIN_SIZE - 1 || rest[PIN_SIZE - 1] != '_')
        return error_set(err, ERROR_INVALID,
                         "that is not a berth token: make one with `berth token create`");
    snprintf(pin, PIN_SIZE, "%.*s", PIN_SIZE - 1, rest);
    return 0;
}

static X509 *find_pinned_certificate(STACK_OF(X509) * chain, const char *pin)
{
    for (int i = 0; i < sk_X509_num(chain); i++) {
        char found[PIN_SIZE];
        pin_from_certificate(sk_X509_value(chain, i), found);
        if (string_equal(found, pin))
            return sk_X509_value(chain, i);
    }
    return nullptr;
}

static int verify_with_system_store(X509_STORE_CTX *store_context, const char *host)
{
    X509_VERIFY_PARAM *parameters = X509_STORE_CTX_get0_param(store_context);
    if (!X509_VERIFY_PARAM_set1_ip_asc(parameters, host) &&
        !X509_VERIFY_PARAM_set1_host(parameters, host, 0))
        return 0;
    /* Loaded lazily, since reading the system trust store takes longer than most commands. */
    X509_STORE_set_default_paths(X509_STORE_CTX_get0_store(store_context));
    return X509_verify_cert(store_context) == 1;
}

/* OpenSSL also checks the extended key usage, so a node's certificate is rejected as a server's. */
static int verify_chain(X509_STORE_CTX *store_context, void *context)
{
    const struct pin_trust *trust = context;
    X509 *authority =
        find_pinned_certificate(X509_STORE_CTX_get0_untrusted(store_context), trust->pin);
    if (!authority && *trust->system_host)
        return verify_with_system_store(store_context, trust->system_host);
    STACK_OF(X509) *trusted = sk_X509_new_null();
    if (authority)
        sk_X509_push(trusted, authority);
    X509_STORE_CTX_set0_trusted_stack(store_context, trusted);
    bool valid = X509_verify_cert(store_context) == 1;
    X509_STORE_CTX_set0_trusted_stack(store_context, nullptr);
    sk_X509_free(trusted);
    return valid;
}

static void free_trust(void *, void *trust, CRYPTO_EX_DATA *, int, long, void *)
{
    free(trust);
}

SSL_CTX *pin_create_client_context_with_system_trust(const char *pin, const char *host)
{
    static int trust_index = -1;
    if (trust_index < 0)
        trust_index = SSL_CTX_get_ex_new_index(0, nullptr, nullptr, nullptr, free_trust);

    size_t host_size = strlen(host) + 1;
    struct pin_trust *trust = xmalloc(sizeof *trust + host_size);
    snprintf(trust->pin, sizeof trust->pin, "%s", pin);
    memcpy(trust->system_host, host, host_size);

    SSL_CTX *context = SSL_CTX_new(TLS_client_method());
    assert(context);
    SSL_CTX_set_ex_data(context, trust_index, trust);
    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, nullptr);
    SSL_CTX_set_cert_verify_callback(context, verify_chain, trust);
    return context;
}

SSL_CTX *pin_create_client_context(const char *pin)
{
    return pin_create_client_context_with_system_trust(pin, "");
}
