#include "http/route.h"

#include "base/memory.h"
#include "base/string_util.h"

#include <event2/http.h>

static bool is_whole_path(const char *target, const char *path)
{
    const char *rest = string_skip_prefix(target, path);
    return rest && (*rest == '\0' || *rest == '?');
}

bool http_route_matches(const char *method, const char *path, struct http_request *request)
{
    if (!string_equal(method, request->method))
        return false;
    const char *placeholder = strchr(path, '{');
    if (!placeholder)
        return is_whole_path(request->target, path);
    if (strncmp(request->target, path, (size_t)(placeholder - path)) != 0)
        return false;
    const char *segment = request->target + (placeholder - path);
    size_t length = strcspn(segment, "/?"), size;
    if (length == 0 || !is_whole_path(segment + length, strchr(placeholder, '}') + 1))
        return false;

    cleanup_free char *encoded = xstrndup(segment, length);
    cleanup_free char *name = evhttp_uridecode(encoded, 0, &size);
    if (strlen(name) != size)
        return false; /* a NUL would truncate it to another object's name */
    free(request->name);
    request->name = TAKE(name);
    return true;
}

void http_reply_no_route(struct http_request *request)
{
    struct error err;
    error_fill(&err, ERROR_NOT_FOUND, "there is no route %.8s %.*s", request->method,
               (int)strcspn(request->target, "?"), request->target);
    http_reply_error(request, &err);
}
