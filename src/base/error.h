/* An error is a code to branch on and a human-readable message. A function that can fail returns 0
 * or -1, and on failure fills its last argument, `err`. */
#pragma once

enum error_code {
    ERROR_NONE,
    ERROR_INVALID,     /* bad input: exit status 2, HTTP 400 */
    ERROR_NOT_FOUND,   /* no such object */
    ERROR_CONFLICT,    /* not allowed in the object's current state */
    ERROR_ANONYMOUS,   /* the caller is not authenticated */
    ERROR_DENIED,      /* the caller is not authorized */
    ERROR_TOO_LARGE,   /* a documented limit is exceeded */
    ERROR_UNAVAILABLE, /* a peer is unreachable; a retry may succeed */
    ERROR_TIMEOUT,
    ERROR_SYSTEM, /* the kernel, a library or a tool failed */
};

struct error {
    enum error_code code;
    char text[1024];
};

#define PRINTF_LIKE(index) [[gnu::format(printf, index, (index) + 1)]]

PRINTF_LIKE(3) void error_fill(struct error *err, enum error_code code, const char *format, ...);
PRINTF_LIKE(2) void error_fill_errno(struct error *err, const char *format, ...);
PRINTF_LIKE(2) void error_prefix(struct error *err, const char *format, ...);

/* Returns true if `error_number` reports a transient shortage of descriptors, memory or
 * processes. */
bool errno_is_resource_shortage(int error_number);

static inline int error_failure()
{
    return -1;
}

/* These evaluate to a -1 that static analysis can see: return error_set(err, ERROR_INVALID,
 * "..."); */
#define error_set(...) (error_fill(__VA_ARGS__), error_failure())
/* Sets ERROR_SYSTEM and appends strerror(errno). Preserves errno. */
#define error_errno(...) (error_fill_errno(__VA_ARGS__), error_failure())
/* Prepends "CONTEXT: " to the message, unless that would truncate the cause. */
#define error_wrap(...) (error_prefix(__VA_ARGS__), error_failure())
