#include "base/log.h"

#include "base/clock.h"
#include "base/memory.h"
#include "base/string_util.h"

#include <errno.h>
#include <jansson.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <time.h>

static const char *const level_names[] = { "debug", "info", "warning", "error" };

static enum log_level min_log_level = LOG_LEVEL_INFO;
static bool is_json_format;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct log_rate_limit {
    uint64_t second;
    unsigned written_count, dropped_count;
} rate_limits[ARRAY_SIZE(level_names)];

void log_configure(enum log_level min_level, bool use_json)
{
    min_log_level = min_level;
    is_json_format = use_json;
}

int log_level_parse(const char *name, enum log_level *ret, struct error *err)
{
    for (size_t level = 0; level < ARRAY_SIZE(level_names); level++) {
        if (string_equal(name, level_names[level])) {
            *ret = level;
            return 0;
        }
    }
    return error_set(err, ERROR_INVALID,
                     "unknown log level \"%s\": use debug, info, warning or error", name);
}

static bool check_rate_limit(enum log_level level, unsigned *ret_dropped_count)
{
    struct log_rate_limit *rate_limit = &rate_limits[level];
    uint64_t second = clock_get_uptime_ms() / 1000;
    pthread_mutex_lock(&lock);
    if (rate_limit->second != second) {
        rate_limit->second = second;
        rate_limit->written_count = 0;
    }
    bool is_allowed =
        level == LOG_LEVEL_DEBUG || rate_limit->written_count++ < LOG_LINES_PER_SECOND;
    *ret_dropped_count = rate_limit->dropped_count;
    rate_limit->dropped_count = is_allowed ? 0 : rate_limit->dropped_count + 1;
    pthread_mutex_unlock(&lock);
    return is_allowed;
}

static void write_line(enum log_level level, const char *message)
{
    uint64_t wall_ms = clock_get_unix_ms();
    time_t seconds = (time_t)(wall_ms / 1000);
    struct tm utc;
    char timestamp[40];
    size_t length = strftime(timestamp, sizeof timestamp, "%FT%T", gmtime_r(&seconds, &utc));
    snprintf(timestamp + length, sizeof timestamp - length, ".%03uZ", (unsigned)(wall_ms % 1000));
    if (!is_json_format) {
        fprintf(stderr, "%s %s: %s\n", timestamp, level_names[level], message);
        return;
    }
    json_t *entry =
        json_pack("{ss ss ss}", "time", timestamp, "level", level_names[level], "message", message);
    cleanup_free char *line = json_dumps(entry, JSON_COMPACT);
    json_decref(entry);
    if (line)
        fprintf(stderr, "%s\n", line);
}

void log_write(enum log_level level, const char *format, ...)
{
    unsigned dropped_count;
    if (level < min_log_level || !check_rate_limit(level, &dropped_count))
        return;
    int saved_errno = errno;
    char message[2048];
    if (dropped_count) {
        snprintf(message, sizeof message, "%u lines were dropped, as they came too fast",
                 dropped_count);
        write_line(level, message);
    }
    errno = saved_errno;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    string_make_printable(message);
    write_line(level, message);
    errno = saved_errno;
}
