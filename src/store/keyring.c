#include "store/keyring.h"

#include "base/file.h"
#include "base/string_util.h"

#include <assert.h>
#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <openssl/evp.h>
#include <openssl/rand.h>
#include <openssl/sha.h>

/* A sealed record is the key's id, a nonce, the ciphertext and a tag. */
static constexpr int KEY_BYTES = 32;
static constexpr int ID_BYTES = 4;
static constexpr int NONCE_BYTES = 12;
static constexpr int TAG_BYTES = 16;
static constexpr int HEADER_BYTES = ID_BYTES + NONCE_BYTES;
static constexpr int FILE_MAX_BYTES = 1 << 16;

struct keyring_key {
    uint8_t id[ID_BYTES];
    EVP_CIPHER_CTX *cipher;
};

struct keyring {
    char *path;
    struct keyring_key *keys;
    size_t count;
};

struct keyring *keyring_new(const char *path)
{
    struct keyring *keyring = xcalloc(1, sizeof *keyring);
    keyring->path = xstrdup(path);
    return keyring;
}

struct keyring *keyring_copy(const struct keyring *keyring)
{
    struct keyring *copy = keyring_new(keyring->path);
    copy->keys = xcalloc(keyring->count + 1, sizeof *copy->keys);
    copy->count = keyring->count;
    for (size_t i = 0; i < keyring->count; i++) {
        copy->keys[i] = keyring->keys[i];
        copy->keys[i].cipher = EVP_CIPHER_CTX_new();
        bool copied = EVP_CIPHER_CTX_copy(copy->keys[i].cipher, keyring->keys[i].cipher);
        assert(copied);
    }
    return copy;
}

void keyring_swap(struct keyring *first, struct keyring *second)
{
    struct keyring saved = *first;
    *first = *second;
    *second = saved;
}

static void free_keys(struct keyring *keyring)
{
    for (size_t i = 0; i < keyring->count; i++)
        EVP_CIPHER_CTX_free(keyring->keys[i].cipher);
    free(keyring->keys);
}

void keyring_free(struct keyring *keyring)
{
    if (!keyring)
        return;
    free_keys(keyring);
    free(keyring->path);
    free(keyring);
}

static uint32_t get_key_id(const struct keyring_key *key)
{
    uint32_t id;
    memcpy(&id, key->id, sizeof id);
    return be32toh(id);
}

static bool add_key(struct keyring *keyring, const char *hex)
{
    uint8_t secret[KEY_BYTES], digest[SHA256_DIGEST_LENGTH];
    size_t size;
    if (!OPENSSL_hexstr2buf_ex(secret, sizeof secret, &size, hex, '\0') || size != KEY_BYTES)
        return false;
    keyring->keys = xrealloc(keyring->keys, (keyring->count + 1) * sizeof *keyring->keys);
    struct keyring_key *key = &keyring->keys[keyring->count++];
    memcpy(key->id, SHA256(secret, sizeof secret, digest), ID_BYTES);
    key->cipher = EVP_CIPHER_CTX_new();
    bool ready = EVP_EncryptInit_ex(key->cipher, EVP_aes_256_gcm(), nullptr, secret, nullptr);
    assert(ready);
    explicit_bzero(secret, sizeof secret);
    return true;
}

static int read_keys(struct keyring *keyring, const uint32_t *needed_id, struct error *err)
{
    cleanup_free char *text = nullptr;
    size_t size;
    if (file_read(keyring->path, FILE_MAX_BYTES, &text, &size, err) < 0)
        return -1;
    struct keyring loaded = { .path = keyring->path };
    bool is_valid = true;
    for (char *rest = text, *line; is_valid && (line = strsep(&rest, " \t\r\n"));)
        is_valid = !*line || add_key(&loaded, line);
    explicit_bzero(text, size);
    if (!is_valid || !loaded.count) {
        free_keys(&loaded);
        return error_set(err, ERROR_INVALID,
                         "%s is not a key file: it must have 64 hex digits on each line",
                         keyring->path);
    }
    bool has_needed_key = !needed_id;
    for (size_t i = 0; !has_needed_key && i < loaded.count; i++)
        has_needed_key = get_key_id(&loaded.keys[i]) == *needed_id;
    free_keys(has_needed_key ? keyring : &loaded);
    if (!has_needed_key)
        return error_set(err, ERROR_CONFLICT,
                         "%s has lost the key that the records are sealed with: put it back, below "
                         "the new one",
                         keyring->path);
    *keyring = loaded;
    return 0;
}

int keyring_read_file(struct keyring *keyring, struct error *err)
{
    return read_keys(keyring, nullptr, err);
}

int keyring_reread_file(struct keyring *keyring, uint32_t needed_id, struct error *err)
{
    return read_keys(keyring, &needed_id, err);
}

int keyring_generate_key(struct keyring *keyring, struct error *err)
{
    cleanup_free char *older = nullptr;
    if (file_read(keyring->path, FILE_MAX_BYTES - (2 * KEY_BYTES + 1), &older, nullptr, err) < 0 &&
        err->code != ERROR_NOT_FOUND)
        return -1;
    uint8_t secret[KEY_BYTES];
    char hex[2 * KEY_BYTES + 1];
    bool is_generated =
        RAND_priv_bytes(secret, sizeof secret) == 1 &&
        OPENSSL_buf2hexstr_ex(hex, sizeof hex, nullptr, secret, sizeof secret, '\0');
    if (!is_generated)
        return error_set(err, ERROR_SYSTEM, "generate a key for %s: no random bytes",
                         keyring->path);
    cleanup_free char *text = xasprintf("%s\n%s", hex, string_or_default(older, ""));
    cleanup_free char *directory = xstrdup(keyring->path);
    if (file_make_durable_directories(dirname(directory), 0700, err) < 0 ||
        file_write(keyring->path, text, strlen(text), 0600, err) < 0)
        return -1;
    return keyring_read_file(keyring, err);
}

/* A read-only file system has nothing to sync, and may return an error. */
static bool is_sync_unsupported(int error_number)
{
    return error_number == EINVAL || error_number == EROFS;
}

int keyring_sync_file(const struct keyring *keyring, struct error *err)
{
    cleanup_close int fd = open(keyring->path, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || (fsync(fd) < 0 && !is_sync_unsupported(errno)))
        return error_errno(err, "sync %s", keyring->path);
    struct error failure;
    if (file_sync_parent(keyring->path, &failure) == 0 || is_sync_unsupported(errno) ||
        errno == EACCES)
        return 0;
    *err = failure;
    return -1;
}

uint32_t keyring_get_primary_id(const struct keyring *keyring)
{
    return get_key_id(&keyring->keys[0]);
}

static bool run_cipher(const struct keyring_key *key, bool seal, const uint8_t *nonce,
                       const char *name, const uint8_t *input, uint8_t *output, size_t size)
{
    int length;
    return EVP_CipherInit_ex(key->cipher, nullptr, nullptr, nullptr, nonce, seal) &&
           EVP_CipherUpdate(key->cipher, nullptr, &length, (const uint8_t *)name,
                            (int)strlen(name)) &&
           EVP_CipherUpdate(key->cipher, output, &length, input, (int)size);
}

struct record *keyring_seal_record(const struct keyring *keyring, const struct record *plain)
{
    if (plain->is_erased)
        return record_copy(plain);
    assert(keyring->count);
    const struct keyring_key *key = &keyring->keys[0];
    struct record *sealed = record_new(plain->key, nullptr, HEADER_BYTES + plain->size + TAG_BYTES);
    uint8_t *nonce = sealed->data + ID_BYTES, *ciphertext = sealed->data + HEADER_BYTES;
    uint8_t *tag = ciphertext + plain->size;
    memcpy(sealed->data, key->id, ID_BYTES);
    arc4random_buf(nonce, NONCE_BYTES);
    int length;
    bool done = run_cipher(key, true, nonce, plain->key, plain->data, ciphertext, plain->size) &&
                EVP_CipherFinal_ex(key->cipher, tag, &length) &&
                EVP_CIPHER_CTX_ctrl(key->cipher, EVP_CTRL_GCM_GET_TAG, TAG_BYTES, tag);
    assert(done);
    return sealed;
}

static struct record *open_with_key(const struct keyring_key *key, const struct record *sealed)
{
    size_t size = sealed->size - HEADER_BYTES - TAG_BYTES;
    const uint8_t *ciphertext = sealed->data + HEADER_BYTES;
    cleanup_free struct record *plain = record_new(sealed->key, nullptr, size);
    int length;
    bool is_authentic = run_cipher(key, false, sealed->data + ID_BYTES, sealed->key, ciphertext,
                                   plain->data, size) &&
                        EVP_CIPHER_CTX_ctrl(key->cipher, EVP_CTRL_GCM_SET_TAG, TAG_BYTES,
                                            (void *)(ciphertext + size)) &&
                        EVP_CipherFinal_ex(key->cipher, plain->data, &length);
    return is_authentic ? TAKE(plain) : nullptr;
}

struct record *keyring_open_record(const struct keyring *keyring, const struct record *sealed,
                                   struct error *err)
{
    bool has_minimum_size = sealed->size >= HEADER_BYTES + TAG_BYTES, has_key = false;
    for (size_t i = 0; has_minimum_size && i < keyring->count; i++) {
        if (memcmp(keyring->keys[i].id, sealed->data, ID_BYTES) != 0)
            continue;
        has_key = true;
        struct record *plain = open_with_key(&keyring->keys[i], sealed);
        if (plain)
            return plain;
    }
    if (has_key || !has_minimum_size)
        error_fill(err, ERROR_SYSTEM, "record %s is damaged: restore a backup", sealed->key);
    else
        error_fill(err, ERROR_INVALID,
                   "the key file %s %s this data is sealed with: put the cluster's key file there, "
                   "or name it with --key-file",
                   keyring->path, keyring->count ? "lacks the key that" : "is missing, which");
    return nullptr;
}
