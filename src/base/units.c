#include "base/units.h"

#include "base/memory.h"
#include "base/string_util.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>

static constexpr int SECOND_MS = 1000;
static constexpr int MINUTE_MS = 60 * SECOND_MS;
static constexpr int HOUR_MS = 60 * MINUTE_MS;
#define DAY_MS (24 * (uint64_t)HOUR_MS)
#define MILLISECOND_NS UINT64_C(1000000)

static const char size_prefixes[] = "KMGTPE";

/* An exact decimal number. A double would turn 4.35GB into 4,349,999,999 bytes. */
struct decimal {
    unsigned __int128 whole; /* saturates once it exceeds INT64_MAX */
    uint64_t fraction, denominator;
};

static bool parse_decimal(const char **cursor, struct decimal *ret)
{
    struct decimal number = { .denominator = 1 };
    const char *c = *cursor;
    if (!isdigit((unsigned char)c[*c == '.']))
        return false;
    for (; isdigit((unsigned char)*c); c++)
        if (number.whole <= INT64_MAX)
            number.whole = number.whole * 10 + (unsigned)(*c - '0');
    for (c += *c == '.'; isdigit((unsigned char)*c); c++)
        if (number.denominator <= UINT64_MAX / 10) {
            number.fraction = number.fraction * 10 + (unsigned)(*c - '0');
            number.denominator *= 10;
        }
    *cursor = c;
    *ret = number;
    return true;
}

static unsigned __int128 multiply_decimal(const struct decimal *number, uint64_t unit)
{
    return number->whole * unit + (unsigned __int128)number->fraction * unit / number->denominator;
}

static const char *skip_blanks(const char *text)
{
    return text + strspn(text, " \t");
}

/* Returns the unit in bytes, or 0 unless all of `text` is a unit. */
static uint64_t parse_size_unit(const char *text)
{
    uint64_t unit = 1;
    const char *prefix = *text ? strchr(size_prefixes, toupper((unsigned char)*text)) : nullptr;
    if (prefix) {
        bool is_binary = tolower((unsigned char)*++text) == 'i';
        text += is_binary;
        for (const char *power = size_prefixes; power <= prefix; power++)
            unit *= is_binary ? 1024 : 1000;
    }
    text += tolower((unsigned char)*text) == 'b';
    return *skip_blanks(text) ? 0 : unit;
}

int size_parse(const char *text, int64_t *ret_bytes, struct error *err)
{
    const char *cursor = skip_blanks(text);
    struct decimal number;
    uint64_t unit = parse_decimal(&cursor, &number) ? parse_size_unit(skip_blanks(cursor)) : 0;
    if (!unit || (unit == 1 && number.fraction))
        return error_set(err, ERROR_INVALID,
                         "\"%.64s\" is not a size: write it like 10GiB, 500MB or 1.5TiB", text);
    unsigned __int128 bytes = multiply_decimal(&number, unit);
    if (bytes > INT64_MAX)
        return error_set(err, ERROR_INVALID, "the size \"%.64s\" is too large: stay under 8EiB",
                         text);
    *ret_bytes = (int64_t)bytes;
    return 0;
}

/* Returns the unit in nanoseconds, or 0 if there is none at *cursor. */
static uint64_t parse_duration_unit(const char **cursor)
{
    static const struct {
        const char *name;
        uint64_t ns;
    } units[] = {
        { "ns", 1 },
        { "us", 1000 },
        { "µs", 1000 },
        { "ms", MILLISECOND_NS },
        { "s", MILLISECOND_NS * SECOND_MS },
        { "m", MILLISECOND_NS * MINUTE_MS },
        { "h", MILLISECOND_NS * HOUR_MS },
        { "d", MILLISECOND_NS * DAY_MS },
    };
    for (size_t i = 0; i < ARRAY_SIZE(units); i++) {
        const char *rest = string_skip_prefix(*cursor, units[i].name);
        if (rest) {
            *cursor = rest;
            return units[i].ns;
        }
    }
    return 0;
}

int duration_parse(const char *text, uint64_t *ret_ms, struct error *err)
{
    const char *cursor = string_equal(text, "0") ? "0s" : skip_blanks(text);
    unsigned __int128 total_ns = 0;
    do {
        struct decimal number;
        uint64_t unit_ns = parse_decimal(&cursor, &number) ? parse_duration_unit(&cursor) : 0;
        if (!unit_ns)
            return error_set(err, ERROR_INVALID,
                             "\"%.64s\" is not a duration: write it like 500ms, 30s, 1h30m or 7d",
                             text);
        total_ns += multiply_decimal(&number, unit_ns);
        if (total_ns > (unsigned __int128)DURATION_MAX_MS * MILLISECOND_NS)
            return error_set(err, ERROR_INVALID,
                             "the duration \"%.64s\" is over the limit of 100 years", text);
        cursor = skip_blanks(cursor);
    } while (*cursor);
    *ret_ms = (uint64_t)((total_ns + MILLISECOND_NS - 1) / MILLISECOND_NS);
    return 0;
}

struct unit_text size_format(int64_t bytes)
{
    struct unit_text result;
    double amount = (double)bytes / 1024;
    const char *prefix = size_prefixes;
    for (; amount >= 1023.95; prefix++)
        amount /= 1024;
    if (bytes < 1024)
        snprintf(result.text, sizeof result.text, "%" PRId64 "B", bytes);
    else
        snprintf(result.text, sizeof result.text, "%.5g%ciB",
                 (double)(int64_t)(amount * 10 + 0.5) / 10, *prefix);
    return result;
}

static struct unit_text format_two_units(uint64_t ms, uint64_t large_ms, uint64_t small_ms,
                                         const char names[2])
{
    struct unit_text result;
    int length =
        snprintf(result.text, sizeof result.text, "%" PRIu64 "%c", ms / large_ms, names[0]);
    if (ms % large_ms >= small_ms)
        snprintf(result.text + length, sizeof result.text - (size_t)length, "%u%c",
                 (unsigned)(ms % large_ms / small_ms), names[1]);
    return result;
}

struct unit_text duration_format(uint64_t ms)
{
    if (ms >= DAY_MS)
        return format_two_units(ms, DAY_MS, HOUR_MS, "dh");
    if (ms >= HOUR_MS)
        return format_two_units(ms, HOUR_MS, MINUTE_MS, "hm");
    if (ms >= MINUTE_MS)
        return format_two_units(ms, MINUTE_MS, SECOND_MS, "ms");
    struct unit_text result;
    if (ms > 0 && ms < SECOND_MS)
        snprintf(result.text, sizeof result.text, "%ums", (unsigned)ms);
    else
        snprintf(result.text, sizeof result.text, "%gs", (double)(ms - ms % 100) / SECOND_MS);
    return result;
}
