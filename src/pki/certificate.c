#include "pki/certificate.h"

#include "base/memory.h"
#include "base/string_util.h"

#include <assert.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/rand.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

static constexpr int DAY_SECONDS = 24 * 60 * 60;

enum certificate_role { ROLE_AUTHORITY, ROLE_SERVER, ROLE_NODE };

static const struct certificate_profile {
    const char *common_name, *constraints, *usage, *purposes;
    int days;
} profiles[] = {
    [ROLE_AUTHORITY] = { "berth authority", "critical,CA:TRUE,pathlen:0", "critical,keyCertSign",
                         nullptr, 100 * 365 },
    /* A server's key is kept only in memory, for the lifetime of the process. */
    [ROLE_SERVER] = { "berth server", "critical,CA:FALSE", "critical,digitalSignature",
                      "serverAuth,clientAuth", 10 * 365 },
    [ROLE_NODE] = { "berth host", "critical,CA:FALSE", "critical,digitalSignature", "clientAuth",
                    NODE_CERTIFICATE_DAYS },
};

/* For calls that fail only when memory runs out. */
static void assert_success(bool succeeded)
{
    assert(succeeded);
}

void credentials_done(struct credentials *credentials)
{
    EVP_PKEY_free(TAKE(credentials->key));
    X509_free(TAKE(credentials->certificate));
}

EVP_PKEY *key_generate(void)
{
    EVP_PKEY *key = EVP_EC_gen("P-256");
    assert_success(key);
    return key;
}

static void add_extension(X509 *certificate, X509 *issuer, int nid, const char *value)
{
    X509V3_CTX context = {};
    X509V3_set_ctx(&context, issuer, certificate, nullptr, nullptr, 0);
    X509_EXTENSION *extension = X509V3_EXT_conf_nid(nullptr, &context, nid, value);
    assert_success(extension && X509_add_ext(certificate, extension, -1));
    X509_EXTENSION_free(extension);
}

static void add_subject_entry(X509 *certificate, int nid, const char *value)
{
    assert_success(X509_NAME_add_entry_by_NID(X509_get_subject_name(certificate), nid,
                                              MBSTRING_UTF8, (const uint8_t *)value, -1, -1, 0));
}

/* `issuer` is nullptr for the self-signed authority certificate. */
static X509 *create_unsigned_certificate(enum certificate_role role, EVP_PKEY *key, X509 *issuer)
{
    const struct certificate_profile *profile = &profiles[role];
    X509 *certificate = X509_new();
    issuer = issuer ? issuer : certificate;
    uint64_t serial;
    assert_success(RAND_bytes((uint8_t *)&serial, sizeof serial) == 1);
    assert_success(X509_set_version(certificate, X509_VERSION_3) &&
                   X509_set_pubkey(certificate, key) &&
                   ASN1_INTEGER_set_uint64(X509_get_serialNumber(certificate), serial));
    /* Valid since 1970: a host whose clock is behind must still be able to join. */
    assert_success(ASN1_TIME_set(X509_getm_notBefore(certificate), 0) &&
                   X509_time_adj_ex(X509_getm_notAfter(certificate), profile->days, 0, nullptr));
    add_subject_entry(certificate, NID_commonName, profile->common_name);
    assert_success(X509_set_issuer_name(certificate, X509_get_subject_name(issuer)));
    add_extension(certificate, issuer, NID_basic_constraints, profile->constraints);
    add_extension(certificate, issuer, NID_key_usage, profile->usage);
    add_extension(certificate, issuer, NID_subject_key_identifier, "hash");
    if (profile->purposes) {
        add_extension(certificate, issuer, NID_ext_key_usage, profile->purposes);
        add_extension(certificate, issuer, NID_authority_key_identifier, "keyid");
    }
    return certificate;
}

static X509 *sign_certificate(X509 *certificate, EVP_PKEY *key)
{
    assert_success(X509_sign(certificate, key, EVP_sha256()) > 0);
    return certificate;
}

struct credentials authority_generate(void)
{
    EVP_PKEY *key = key_generate();
    return (struct credentials){
        key, sign_certificate(create_unsigned_certificate(ROLE_AUTHORITY, key, nullptr), key)
    };
}

static GENERAL_NAME *create_alternative_name(const char *text)
{
    ASN1_OCTET_STRING *address = a2i_IPADDRESS(text);
    int type = address ? GEN_IPADD : GEN_DNS;
    ASN1_OCTET_STRING_free(address);
    return a2i_GENERAL_NAME(nullptr, nullptr, nullptr, type, text, 0);
}

struct credentials authority_certify_server(const struct credentials *authority,
                                            const char *const *names)
{
    EVP_PKEY *key = key_generate();
    X509 *certificate = create_unsigned_certificate(ROLE_SERVER, key, authority->certificate);
    GENERAL_NAMES *alternatives = GENERAL_NAMES_new();
    for (; *names; names++)
        if (**names)
            assert_success(sk_GENERAL_NAME_push(alternatives, create_alternative_name(*names)));
    assert_success(X509_add1_ext_i2d(certificate, NID_subject_alt_name, alternatives, 0, 0) == 1);
    GENERAL_NAMES_free(alternatives);
    return (struct credentials){ key, sign_certificate(certificate, authority->key) };
}

X509 *authority_certify_node(const struct credentials *authority, EVP_PKEY *key,
                             const char *node_name)
{
    X509 *certificate = create_unsigned_certificate(ROLE_NODE, key, authority->certificate);
    add_subject_entry(certificate, NID_name, node_name); /* a common name ends at 64 bytes */
    return sign_certificate(certificate, authority->key);
}

static char *take_bio_string(BIO *output)
{
    char *data;
    long size = BIO_get_mem_data(output, &data);
    char *text = xstrndup(data, size);
    BIO_free(output);
    return text;
}

/* Clears OpenSSL's error queue, which the next TLS connection would otherwise report. */
static void *finish_parse(BIO *input, void *result)
{
    BIO_free(input);
    ERR_clear_error();
    return result;
}

char *key_to_pem(const EVP_PKEY *key)
{
    BIO *output = BIO_new(BIO_s_mem());
    assert_success(PEM_write_bio_PrivateKey(output, key, nullptr, nullptr, 0, nullptr, nullptr));
    return take_bio_string(output);
}

/* The parsers pass an empty password, so that OpenSSL does not prompt on the terminal. */
EVP_PKEY *key_from_pem(const char *text)
{
    BIO *input = BIO_new_mem_buf(text, -1);
    return finish_parse(input, PEM_read_bio_PrivateKey(input, nullptr, nullptr, ""));
}

char *certificate_to_pem(const X509 *certificate)
{
    BIO *output = BIO_new(BIO_s_mem());
    assert_success(PEM_write_bio_X509(output, certificate));
    return take_bio_string(output);
}

X509 *certificate_from_pem(const char *text)
{
    BIO *input = BIO_new_mem_buf(text, -1);
    return finish_parse(input, PEM_read_bio_X509(input, nullptr, nullptr, ""));
}

char *signing_request_create_pem(EVP_PKEY *key)
{
    X509_REQ *request = X509_REQ_new();
    BIO *output = BIO_new(BIO_s_mem());
    assert_success(X509_REQ_set_pubkey(request, key) &&
                   X509_REQ_sign(request, key, EVP_sha256()) > 0 &&
                   PEM_write_bio_X509_REQ(output, request));
    X509_REQ_free(request);
    return take_bio_string(output);
}

EVP_PKEY *signing_request_verify_pem(const char *text)
{
    BIO *input = BIO_new_mem_buf(text, -1);
    X509_REQ *request = PEM_read_bio_X509_REQ(input, nullptr, nullptr, "");
    EVP_PKEY *key = request ? X509_REQ_get_pubkey(request) : nullptr;
    if (key && (!EVP_PKEY_is_a(key, "EC") || X509_REQ_verify(request, key) != 1))
        EVP_PKEY_free(TAKE(key));
    X509_REQ_free(request);
    return finish_parse(input, key);
}

char *certificate_get_node_name(const X509 *certificate)
{
    const X509_NAME *subject = X509_get_subject_name(certificate);
    int index = X509_NAME_get_index_by_NID(subject, NID_name, -1);
    if (index < 0)
        return nullptr;
    const ASN1_STRING *name = X509_NAME_ENTRY_get_data(X509_NAME_get_entry(subject, index));
    return xstrndup((const char *)ASN1_STRING_get0_data(name), ASN1_STRING_length(name));
}

bool certificate_expires_within(const X509 *certificate, int days)
{
    time_t deadline = time(nullptr) + (time_t)days * DAY_SECONDS;
    return X509_cmp_time(X509_get0_notAfter(certificate), &deadline) <= 0;
}

void credentials_install(const struct credentials *credentials, X509 *authority, SSL_CTX *context)
{
    assert_success(SSL_CTX_use_certificate(context, credentials->certificate) == 1 &&
                   SSL_CTX_use_PrivateKey(context, credentials->key) == 1 &&
                   SSL_CTX_clear_chain_certs(context) &&
                   SSL_CTX_add1_chain_cert(context, authority));
}

int credentials_install_files(const char *chain_file, const char *key_file, SSL_CTX *context,
                              struct error *err)
{
    SSL_CTX_set_default_passwd_cb_userdata(context, "");
    int result = 0;
    if (SSL_CTX_use_certificate_chain_file(context, chain_file) != 1)
        result = error_set(err, ERROR_INVALID, "cannot read a PEM certificate from %s", chain_file);
    else if (SSL_CTX_use_PrivateKey_file(context, key_file, SSL_FILETYPE_PEM) != 1 ||
             SSL_CTX_check_private_key(context) != 1)
        result = error_set(err, ERROR_INVALID, "%s is not the unencrypted PEM key of %s", key_file,
                           chain_file);
    ERR_clear_error();
    return result;
}

static SSL_CTX *create_server_context(int min_version)
{
    SSL_CTX *context = SSL_CTX_new(TLS_server_method());
    assert_success(context);
    SSL_CTX_set_min_proto_version(context, min_version);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_num_tickets(context, 0);
    SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS);
    return context;
}

SSL_CTX *credentials_create_file_context(const char *chain_file, const char *key_file,
                                         struct error *err)
{
    SSL_CTX *context = create_server_context(TLS1_2_VERSION);
    if (credentials_install_files(chain_file, key_file, context, err) < 0)
        SSL_CTX_free(TAKE(context));
    return context;
}

SSL_CTX *credentials_create_server_context(const struct credentials *credentials, X509 *authority,
                                           bool request_client_certificate)
{
    SSL_CTX *context =
        create_server_context(request_client_certificate ? TLS1_3_VERSION : TLS1_2_VERSION);
    credentials_install(credentials, authority, context);
    if (request_client_certificate) {
        assert_success(X509_STORE_add_cert(SSL_CTX_get_cert_store(context), authority));
        SSL_CTX_set_verify(context, SSL_VERIFY_PEER, nullptr);
    }
    return context;
}
