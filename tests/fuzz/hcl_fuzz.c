/* Volume, job and config files. */
#include "fuzz.h"

#include "spec/config.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    check_file(data, size);
    cleanup_message Config *config = nullptr;
    struct error err;
    if (config_parse("f", (const char *)data, size, &config, &err) == 0)
        (void)config_check(config, &err);
    return 0;
}
