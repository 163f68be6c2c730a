/* SHA-256 digests in hexadecimal. */
#pragma once
#include <stddef.h>

/* 64 lowercase hex digits. A returned `text` is valid until the end of the full expression. */
struct digest {
    char text[65];
};

struct digest digest_compute_sha256(const void *data, size_t size);
