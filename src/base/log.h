/* The daemons' log: one line of text or JSON on standard error per entry. Thread-safe. Control
 * characters in a message are replaced by spaces, which prevents log injection. */
#pragma once
#include "base/error.h"

/* The prefix avoids the macros of syslog.h. */
enum log_level { LOG_LEVEL_DEBUG, LOG_LEVEL_INFO, LOG_LEVEL_WARNING, LOG_LEVEL_ERROR };

/* Rate limit per level. The next line that is written reports how many were dropped. Debug lines
 * are not limited. */
constexpr int LOG_LINES_PER_SECOND = 200;

/* Call before other threads start. The default is info and above, as text. */
void log_configure(enum log_level min_level, bool use_json);
/* Parses "debug", "info", "warning" or "error". */
[[nodiscard]] int log_level_parse(const char *name, enum log_level *ret, struct error *err);

/* Preserves errno. */
PRINTF_LIKE(2) void log_write(enum log_level level, const char *format, ...);

#define log_debug(...) log_write(LOG_LEVEL_DEBUG, __VA_ARGS__)
#define log_info(...) log_write(LOG_LEVEL_INFO, __VA_ARGS__)
#define log_warning(...) log_write(LOG_LEVEL_WARNING, __VA_ARGS__)
#define log_error(...) log_write(LOG_LEVEL_ERROR, __VA_ARGS__)
