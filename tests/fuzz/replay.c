/* Replaces libFuzzer's main, so that a target's seeds and regression inputs run as a test. */
#include "fuzz.h"

#include "base/file.h"
#include "base/memory.h"

#include <stdio.h>

int main(int count, char **arguments)
{
    assert(count > 1);
    for (int i = 1; i < count; i++) {
        cleanup_free char *data = nullptr;
        size_t size;
        struct error err;
        fprintf(stderr, "%s\n", arguments[i]);
        assert(file_read(arguments[i], SPEC_MAX_BYTES, &data, &size, &err) == 0);
        LLVMFuzzerTestOneInput((const uint8_t *)data, size);
    }
    return 0;
}
