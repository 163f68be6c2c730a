/* Kubernetes and Nomad exports. The seeds select these formats. */
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    check_file(data, size);
    return 0;
}
