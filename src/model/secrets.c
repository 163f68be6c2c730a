#include "model/secrets.h"

#include "base/file.h"
#include "base/memory.h"
#include "model/pairs.h"

static constexpr int SECRET_MAX_BYTES = 64 << 10;

int secrets_read_files(Sensitive *sensitive, struct error *err)
{
    repeated_each (Pair, file, sensitive, secret_files) {
        cleanup_free char *text = nullptr;
        size_t size;
        if (file_read(file->value, SECRET_MAX_BYTES, &text, &size, err) < 0)
            return error_wrap(err, "cannot read secret \"%s\"", file->key);
        if (size && text[size - 1] == '\n')
            text[size - 1] = '\0';
        pairs_set(sensitive, secrets, file->key, text);
    }
    repeated_clear(sensitive, secret_files);
    return 0;
}
