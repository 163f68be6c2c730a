/* A parsed size or duration round-trips through its formatted text within 10%. */
#include "fuzz.h"

#include "base/memory.h"
#include "base/units.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    cleanup_free char *text = xstrndup((const char *)data, size);
    struct error err;
    int64_t bytes, reparsed_bytes;
    if (size_parse(text, &bytes, &err) == 0 && bytes < INT64_MAX / 2) {
        assert(bytes >= 0 && size_parse(size_format(bytes).text, &reparsed_bytes, &err) == 0);
        assert(llabs(bytes - reparsed_bytes) <= bytes / 10);
    }
    uint64_t ms, reparsed_ms;
    if (duration_parse(text, &ms, &err) == 0) {
        assert(duration_parse(duration_format(ms).text, &reparsed_ms, &err) == 0);
        assert(ms - reparsed_ms <= ms / 10);
    }
    return 0;
}
