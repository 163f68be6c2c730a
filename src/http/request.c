#include "http/request.h"

#include "base/memory.h"
#include "base/string_util.h"
#include "model/json.h"
#include "proto/api.pb-c.h"

#include <errno.h>
#include <event2/http.h>
#include <event2/keyvalq_struct.h>
#include <inttypes.h>

static const int status_by_error_code[] = {
    [ERROR_NONE] = 200,      [ERROR_INVALID] = 400,     [ERROR_NOT_FOUND] = 404,
    [ERROR_CONFLICT] = 409,  [ERROR_ANONYMOUS] = 401,   [ERROR_DENIED] = 403,
    [ERROR_TOO_LARGE] = 413, [ERROR_UNAVAILABLE] = 503, [ERROR_TIMEOUT] = 504,
    [ERROR_SYSTEM] = 500,
};
static_assert((int)FAILURE__CODE__SYSTEM == (int)ERROR_SYSTEM, "a Failure's code is an error's");

struct http_request *http_request_new(const char *method, const char *target, const char *token,
                                      const void *body, size_t body_size,
                                      http_response_fn *on_response, void *context)
{
    struct http_request *request = xmalloc(sizeof *request);
    *request = (struct http_request){
        .method = xstrdup(method),
        .target = xstrdup(target),
        .token = xstrdup(string_or_default(token, "")),
        .body = xmalloc(body_size + 1),
        .body_size = body_size,
        .on_response = on_response,
        .response_context = context,
    };
    if (body_size)
        memcpy(request->body, body, body_size);
    request->body[body_size] = '\0';
    return request;
}

static void free_request(struct http_request *request)
{
    if (request->query)
        evhttp_clear_headers(request->query);
    free(request->query);
    free(request->method);
    free(request->target);
    free(request->token);
    free(request->accept);
    free(request->body);
    free(request->host);
    free(request->name);
    free(request);
}

void http_request_notify_disconnect(struct http_request *request)
{
    request->client_disconnected = true;
    http_handler_fn *callback = TAKE(request->on_disconnect);
    if (callback)
        callback(request->disconnect_context, request);
}

void http_set_disconnect_callback(struct http_request *request, http_handler_fn *callback,
                                  void *context)
{
    request->on_disconnect = callback;
    request->disconnect_context = context;
}

/* libevent's parser rejects a key without a value, and then drops the whole query. */
static struct evkeyvalq *parse_query(const char *target)
{
    static constexpr int PARAMETERS_MAX = 32;
    struct evkeyvalq *query = xcalloc(1, sizeof *query);
    query->tqh_last = &query->tqh_first;
    const char *mark = strchr(target, '?');
    cleanup_free char *copy = xstrdup(mark ? mark + 1 : "");
    char *rest = copy;
    for (int count = 0; rest && count < PARAMETERS_MAX; count++) {
        char *encoded = strsep(&rest, "&");
        const char *key = strsep(&encoded, "=");
        size_t size = 0;
        cleanup_free char *value = evhttp_uridecode(encoded ? encoded : "", 1, &size);
        /* A value with a NUL or a line break stays encoded, so that it matches nothing. */
        if (*key)
            evhttp_add_header(query, key, strcspn(value, "\r\n") == size ? value : encoded);
    }
    return query;
}

static struct evkeyvalq *get_parsed_query(struct http_request *request)
{
    if (!request->query)
        request->query = parse_query(request->target);
    return request->query;
}

const char *http_query_get(struct http_request *request, const char *key)
{
    return evhttp_find_header(get_parsed_query(request), key);
}

int http_query_get_number(struct http_request *request, const char *key, int64_t minimum,
                          int64_t *value, struct error *err)
{
    const char *text = http_query_get(request, key);
    if (!text)
        return 0;
    char *end;
    errno = 0;
    int64_t number = strtoll(text, &end, 10);
    if (end == text || *end || errno)
        return error_set(err, ERROR_INVALID, "%s must be a whole number, not \"%.64s\"", key, text);
    if (number < minimum)
        return error_set(err, ERROR_INVALID, "%s must be at least %" PRId64, key, minimum);
    *value = number;
    return 0;
}

int http_query_get_flag(struct http_request *request, const char *key, bool *value,
                        struct error *err)
{
    const char *text = http_query_get(request, key);
    if (!text)
        return 0;
    bool off = string_equal(text, "false") || string_equal(text, "0");
    if (!off && *text && !string_equal(text, "true") && !string_equal(text, "1"))
        return error_set(err, ERROR_INVALID, "%s must be true or false, not \"%.64s\"", key, text);
    *value = !off;
    return 0;
}

static bool has_word(const char *words, const char *word)
{
    while (*words) {
        size_t length = strcspn(words, " ");
        if (length == strlen(word) && memcmp(words, word, length) == 0)
            return true;
        words += length + (words[length] == ' ');
    }
    return false;
}

int http_query_check_keys(struct http_request *request, const char *allowed_keys, struct error *err)
{
    for (struct evkeyval *at = get_parsed_query(request)->tqh_first; at; at = at->next.tqe_next)
        if (!has_word(allowed_keys, at->key))
            return error_set(err, ERROR_INVALID,
                             "unknown query parameter \"%.64s\"; this route takes: %s", at->key,
                             allowed_keys);
    return 0;
}

void http_reply(struct http_request *request, const struct http_response *response)
{
    request->on_response(request->response_context, response);
    free_request(request);
}

static void reply_json(struct http_request *request, int status, const void *message)
{
    cleanup_free char *text = message_to_json(message, JSON_PLAIN);
    size_t size = strlen(text);
    text[size++] = '\n';
    http_reply(request, &(struct http_response){ status, HTTP_JSON, text, size, nullptr });
}

void http_reply_message(struct http_request *request, const void *message)
{
    reply_json(request, HTTP_OK, message);
}

void http_reply_error(struct http_request *request, const struct error *err)
{
    Failure failure = FAILURE__INIT;
    failure.code = (Failure__Code)err->code;
    failure.message = (char *)err->text;
    reply_json(request, status_by_error_code[err->code], &failure);
}

int http_response_check(const struct http_response *response, struct error *err)
{
    if (response->status == HTTP_OK)
        return 0;
    cleanup_message Failure *failure =
        message_from_json(&failure__descriptor, response->body, response->size, JSON_LENIENT, err);
    if (failure && failure->code != FAILURE__CODE__NONE)
        return error_set(err, (enum error_code)failure->code, "%s", failure->message);
    if (response->status == HTTP_ENTITYTOOLARGE)
        return error_set(err, ERROR_TOO_LARGE, "a request may be at most %d MiB; send it in parts",
                         HTTP_BODY_MAX_BYTES >> 20);
    return error_set(err, ERROR_SYSTEM, "the response has HTTP status %d and is not from berth",
                     response->status);
}
