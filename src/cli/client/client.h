/* Blocking API client. BERTH_ADDR (a socket path or an https URL) and BERTH_TOKEN select the
 * daemon. Requests are retried briefly while the daemon starts or a leader is elected. */
#pragma once
#include "base/error.h"
#include "model/message.h"

#include <stdint.h>

struct client_request {
    const char *method; /* nullptr means GET */
    const char *path;   /* includes the query; see client_format_path */
    const void *body;   /* a message, sent as JSON with secrets unredacted; or nullptr */
    const ProtobufCMessageDescriptor *response_type; /* nullptr leaves the response undecoded */
    uint64_t wait_ms;     /* long-poll duration, sent as the `wait` parameter */
    uint64_t deadline_ms; /* by clock_get_uptime_ms; 0: none */
    bool is_idempotent;   /* retry if the response is lost; implied for GET */
};

/* Release with client_response_done. */
struct client_response {
    void *message;
    char *body;
    size_t size;
    bool was_retried; /* an earlier attempt may have been executed */
};

/* Errors from the daemon keep their codes. Fails with ERROR_UNAVAILABLE if the daemon is
 * unreachable or disconnects before responding, and with ERROR_TIMEOUT if it does not respond.
 * `ret` may be nullptr. */
[[nodiscard]] int client_call(const struct client_request *request, struct client_response *ret,
                              struct error *err);
void client_response_done(struct client_response *response);
#define cleanup_response [[gnu::cleanup(client_response_done)]]

/* Sends a GET. Returns the decoded message, which the caller frees, or nullptr. */
void *client_get(const char *path, const ProtobufCMessageDescriptor *type, struct error *err);
/* Like client_get, but concatenates the items of all pages. */
void *client_list(const char *path, const ProtobufCMessageDescriptor *type, struct error *err);

/* Returns a borrowed view of the `items` field of a list message. */
struct vector client_get_items(const void *list);
/* Returns the string field `name` of `message`, or nullptr if there is no such field. */
const char *client_get_string_field(const void *message, const char *name);

/* Returns a heap string. %s is the only conversion, and its argument is percent-encoded:
 * client_format_path("/v1/volumes/%s?namespace=%s", name, namespace). */
PRINTF_LIKE(1) char *client_format_path(const char *format, ...);
/* Appends key=value to the query of the heap string `*path`, unless `value` is nullptr. */
void client_add_query(char **path, const char *key, const char *value);

/* Returns $BERTH_ADDR, or the default socket path. */
const char *client_get_address(void);
