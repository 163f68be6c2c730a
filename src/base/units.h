/* Parsing and formatting of human-readable sizes and durations. */
#pragma once
#include "base/error.h"

#include <stdint.h>

/* 100 years, so that adding a duration to a timestamp cannot overflow. */
#define DURATION_MAX_MS (UINT64_C(36500) * 24 * 60 * 60 * 1000)

/* "10GiB", "20G", "1.5 gb", "4096". As in Nomad, G and GB are powers of 1000, Gi and GiB are powers
 * of 1024, and case does not matter. */
[[nodiscard]] int size_parse(const char *text, int64_t *ret_bytes, struct error *err);
/* "1h30m", "500ms", "1.5s", "7d", "0". Rounds up to whole milliseconds. */
[[nodiscard]] int duration_parse(const char *text, uint64_t *ret_ms, struct error *err);

/* A returned `text` is valid until the end of the full expression. */
struct unit_text {
    char text[32];
};
/* Rounds for display: "512B", "10GiB", "1.5TiB". */
struct unit_text size_format(int64_t bytes);
/* Truncates for display: "500ms", "1.5s", "1h30m", "2d". */
struct unit_text duration_format(uint64_t ms);
