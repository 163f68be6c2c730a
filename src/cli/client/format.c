#include "cli/client/format.h"
#include "base/clock.h"
#include "base/memory.h"
#include "base/string_util.h"
#include "model/message.h"

#include <inttypes.h>
#include <time.h>

enum text_style format_get_phase_style(const char *phase)
{
    static const char *const healthy_phases[] = { "ready",   "available", "in-use",  "mounted",
                                                  "running", "healthy",   "complete" };
    static const char *const error_phases[] = { "failed",  "halted", "silent",    "lost",
                                                "fencing", "fenced", "unhealthy", "unsaved" };
    for (size_t i = 0; i < ARRAY_SIZE(healthy_phases); i++)
        if (string_equal(phase, healthy_phases[i]))
            return STYLE_OK;
    for (size_t i = 0; i < ARRAY_SIZE(error_phases); i++)
        if (string_equal(phase, error_phases[i]))
            return STYLE_ERROR;
    return STYLE_WARNING;
}

struct unit_text format_age(uint64_t time_ms)
{
    static const struct {
        uint64_t seconds;
        char suffix;
    } units[] = { { 86400, 'd' }, { 3600, 'h' }, { 60, 'm' }, { 1, 's' } };
    uint64_t now_ms = clock_get_unix_ms();
    uint64_t seconds = now_ms > time_ms ? (now_ms - time_ms) / 1000 : 0;
    size_t unit = 0;
    while (unit + 1 < ARRAY_SIZE(units) && seconds < 2 * units[unit].seconds)
        unit++;
    struct unit_text age = {};
    if (time_ms)
        snprintf(age.text, sizeof age.text, "%" PRIu64 "%c", seconds / units[unit].seconds,
                 units[unit].suffix);
    return age;
}

struct unit_text format_time(uint64_t time_ms)
{
    struct unit_text result = {};
    struct tm local;
    if (localtime_r(&(time_t){ (time_t)(time_ms / 1000) }, &local)) {
        size_t length = strftime(result.text, sizeof result.text, "%F %T", &local);
        snprintf(result.text + length, sizeof result.text - length, ".%03d", (int)(time_ms % 1000));
    }
    return result;
}

struct unit_text format_known_size(int64_t bytes)
{
    return bytes > 0 ? size_format(bytes) : (struct unit_text){};
}

char *format_pairs(size_t count, Pair *const *pairs)
{
    char *text = nullptr;
    pointers_each (const Pair, pair, pairs, count)
        string_append(&text, ", ", "%s=%s", pair->key, pair->value);
    return text;
}

char *format_names(size_t count, char *const *names)
{
    char *text = nullptr;
    pointers_each (const char, name, names, count)
        string_append(&text, ",", "%s", name);
    return text;
}

char *format_event(const Event *event)
{
    if (event->step == STEP__NO_STEP)
        return xstrdup(event->text);
    if (event->duration_us < 100000)
        return xasprintf("%s (%.1fms)", event->text, (double)event->duration_us / 1000);
    return xasprintf("%s (%s)", event->text, duration_format(event->duration_us / 1000).text);
}

char *format_features(const struct vector *sets)
{
    char *text = nullptr;
    for (unsigned i = 0; i < features__descriptor.n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &features__descriptor.fields[i];
        bool supported = false;
        vector_each (const Features, set, sets)
            supported |= *(const protobuf_c_boolean *)((const char *)set + field->offset) != 0;
        if (supported)
            string_append(&text, ", ", "%s", field->name);
    }
    return text;
}
