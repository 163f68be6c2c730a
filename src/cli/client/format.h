/* Formats values from API messages for display. */
#pragma once
#include "base/units.h"
#include "base/vector.h"
#include "cli/framework/output.h"
#include "proto/api.pb-c.h"

/* Returns STYLE_OK for a healthy phase, STYLE_ERROR for one that needs an operator, and otherwise
 * STYLE_WARNING. */
enum text_style format_get_phase_style(const char *phase);
/* Formats the age of the Unix time `time_ms` in one unit, rounded down: "5m". Empty for 0. */
struct unit_text format_age(uint64_t time_ms);
/* Formats the Unix time `time_ms` as local time, with milliseconds. */
struct unit_text format_time(uint64_t time_ms);
/* Empty for 0, which means that the size is unknown. */
struct unit_text format_known_size(int64_t bytes);

/* Return heap strings, "a=1, b=2" and "a,b", or nullptr if `count` is 0. */
char *format_pairs(size_t count, Pair *const *pairs);
char *format_names(size_t count, char *const *names);
/* Returns the names of the union of `sets`, a vector of Features, as a heap string or nullptr. */
char *format_features(const struct vector *sets);
/* Returns the event's text, with the call duration if it reports a step. The caller frees it. */
char *format_event(const Event *event);
