#include "cli/client/client.h"
#include "base/clock.h"
#include "base/memory.h"
#include "base/string_util.h"
#include "cli/client/connection.h"
#include "model/json.h"
#include "spec/config.h"

#include <assert.h>
#include <event2/http.h>
#include <inttypes.h>
#include <stdarg.h>
#include <sys/param.h>

/* How long to retry while the daemon opens its socket or finds the leader. */
static constexpr uint64_t RETRY_TIMEOUT_MS = 3000;
static constexpr unsigned RETRY_DELAY_MAX_MS = 20;
/* Added to the request's wait_ms. */
static constexpr uint64_t RESPONSE_TIMEOUT_MS = 60'000;
/* Added to the request's deadline_ms, so that a response sent at the deadline is received. */
static constexpr uint64_t DEADLINE_GRACE_MS = 1000;

const char *client_get_address(void)
{
    return string_or_default(getenv("BERTH_ADDR"), DEFAULT_SOCKET);
}

char *client_format_path(const char *format, ...)
{
    char *path = nullptr;
    va_list arguments;
    va_start(arguments, format);
    for (const char *conversion; (conversion = strchr(format, '%')); format = conversion + 2) {
        assert(conversion[1] == 's');
        cleanup_free char *encoded = evhttp_encode_uri(va_arg(arguments, const char *));
        string_append(&path, "", "%.*s%s", (int)(conversion - format), format, encoded);
    }
    va_end(arguments);
    string_append(&path, "", "%s", format);
    return path;
}

void client_add_query(char **path, const char *key, const char *value)
{
    if (!value)
        return;
    cleanup_free char *parameter = client_format_path("%s=%s", key, value);
    string_append(path, strchr(*path, '?') ? "&" : "?", "%s", parameter);
}

static uint64_t get_io_timeout_ms(const struct client_request *request)
{
    uint64_t now_ms = clock_get_uptime_ms();
    uint64_t default_ms = request->wait_ms + RESPONSE_TIMEOUT_MS;
    if (!request->deadline_ms)
        return default_ms;
    return MIN(default_ms, MAX(request->deadline_ms, now_ms) - now_ms + DEADLINE_GRACE_MS);
}

static int decode_response(const struct client_request *request,
                           const struct http_response *raw_response, struct client_response *ret,
                           struct error *err)
{
    if (!request->response_type) {
        ret->size = raw_response->size;
        ret->body =
            memcpy(xcalloc(raw_response->size + 1, 1), raw_response->body, raw_response->size);
        return 0;
    }
    void *message = message_from_json(request->response_type, raw_response->body,
                                      raw_response->size, JSON_LENIENT, err);
    if (!message) {
        err->code = ERROR_SYSTEM;
        return error_wrap(err, "cannot decode the daemon's response");
    }
    ret->message = message;
    return 0;
}

/* Sets `*is_sent` once the request may have reached a daemon. */
static int try_request(const struct client_request *request, const char *body,
                       struct client_response *ret, bool *is_sent, struct error *err)
{
    const char *token = string_or_default(getenv("BERTH_TOKEN"), "");

    cleanup_free char *target = xstrdup(request->path);
    cleanup_free char *wait = request->wait_ms ? xasprintf("%" PRIu64, request->wait_ms) : nullptr;
    client_add_query(&target, "wait", wait);

    [[gnu::cleanup(connection_done)]] struct connection connection;

    if (connection_open(&connection, client_get_address(), token, get_io_timeout_ms(request), err) <
        0)
        return -1;
    *is_sent = true;
    struct http_response raw_response;
    if (connection_send_request(&connection, string_or_default(request->method, "GET"), target,
                                token, body, &raw_response, err) < 0 ||
        http_response_check(&raw_response, err) < 0)
        return -1;
    return ret ? decode_response(request, &raw_response, ret, err) : 0;
}

int client_call(const struct client_request *request, struct client_response *ret,
                struct error *err)
{
    cleanup_free char *body =
        request->body ? message_to_json(request->body, JSON_REVEAL | JSON_SPARSE) : xstrdup("");
    if (strlen(body) > HTTP_BODY_MAX_BYTES)
        return error_set(err, ERROR_TOO_LARGE, "the request is larger than the limit of %d MiB",
                         HTTP_BODY_MAX_BYTES >> 20);
    bool is_idempotent =
        request->is_idempotent || string_equal(string_or_default(request->method, "GET"), "GET");
    bool is_sent = false;
    uint64_t first_failure_ms = 0;
    for (unsigned delay_ms = 1;; delay_ms = MIN(2 * delay_ms, RETRY_DELAY_MAX_MS)) {
        if (ret)
            *ret = (struct client_response){ .was_retried = is_sent };
        if (try_request(request, body, ret, &is_sent, err) == 0)
            return 0;
        uint64_t now_ms = clock_get_uptime_ms();
        first_failure_ms = first_failure_ms ?: now_ms;
        if (err->code != ERROR_UNAVAILABLE || (is_sent && !is_idempotent) ||
            now_ms - first_failure_ms >= RETRY_TIMEOUT_MS ||
            (request->deadline_ms && now_ms >= request->deadline_ms))
            return -1;
        usleep(delay_ms * 1000);
    }
}

void client_response_done(struct client_response *response)
{
    message_free(TAKE(response->message));
    free(TAKE(response->body));
}

void *client_get(const char *path, const ProtobufCMessageDescriptor *type, struct error *err)
{
    struct client_response response = {};
    struct client_request request = { .path = path, .response_type = type };
    return client_call(&request, &response, err) < 0 ? nullptr : response.message;
}

static const ProtobufCFieldDescriptor *find_field(const ProtobufCMessage *message, const char *name)
{
    return protobuf_c_message_descriptor_get_field_by_name(message->descriptor, name);
}

const char *client_get_string_field(const void *message, const char *name)
{
    const ProtobufCFieldDescriptor *field = find_field(message, name);
    return field ? *(char *const *)((const char *)message + field->offset) : nullptr;
}

struct vector client_get_items(const void *list)
{
    const ProtobufCFieldDescriptor *field = find_field(list, "items");
    return (struct vector){
        .items = *(void **const *)((const char *)list + field->offset),
        .count = *(const size_t *)((const char *)list + field->quantifier_offset),
    };
}

static void move_items(char *list, char *page)
{
    const ProtobufCFieldDescriptor *field = find_field((ProtobufCMessage *)list, "items");
    struct vector items = client_get_items(page);
    for (size_t i = 0; i < items.count; i++)
        repeated_append((size_t *)(list + field->quantifier_offset), list + field->offset,
                        items.items[i]);
    *(size_t *)(page + field->quantifier_offset) = 0;
}

void *client_list(const char *path, const ProtobufCMessageDescriptor *type, struct error *err)
{
    cleanup_message void *list = message_create(type);
    for (cleanup_free char *next = nullptr; !next || *next;) {
        cleanup_free char *page_path = xstrdup(path);
        client_add_query(&page_path, "after", next);
        cleanup_message void *page = client_get(page_path, type, err);
        if (!page)
            return nullptr;
        move_items(list, page);
        free(next);
        next = xstrdup(client_get_string_field(page, "next"));
    }
    return TAKE(list);
}
