#include "base/digest.h"

#include "base/string_util.h"

#include <openssl/sha.h>

struct digest digest_compute_sha256(const void *data, size_t size)
{
    unsigned char bytes[SHA256_DIGEST_LENGTH];
    SHA256(data, size, bytes);
    struct digest digest;
    string_encode_hex(digest.text, bytes, sizeof bytes);
    return digest;
}
