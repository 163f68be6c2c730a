#include "http/forward.h"

#include "base/memory.h"
#include "base/string_util.h"
#include "model/pairs.h"

static ProtobufCBinaryData copy_bytes(const void *data, size_t size)
{
    return (ProtobufCBinaryData){ size, size ? memcpy(xmalloc(size), data, size) : nullptr };
}

ForwardRequest *http_request_to_forward(const struct http_request *request)
{
    ForwardRequest *forward = MESSAGE_NEW(forward_request);
    field_set(&forward->method, request->method);
    field_set(&forward->target, request->target);
    pairs_set(forward, headers, "token", request->token);
    forward->body = copy_bytes(request->body, request->body_size);
    forward->privileged = request->origin == HTTP_FROM_SOCKET;
    field_set(&forward->origin, request->host);
    return forward;
}

void http_reply_forwarded(void *request, const ForwardReply *reply, const struct error *err)
{
    if (err)
        return http_reply_error(request, err);
    const char *type =
        string_or_default(pairs_get(REPEATED(reply, headers), "content-type"), HTTP_JSON);
    http_reply(request, &(struct http_response){ (int)reply->status, type, reply->body.data,
                                                 reply->body.len, nullptr });
}

struct http_request *http_request_from_forward(const ForwardRequest *forward, const char *host,
                                               http_response_fn *on_response, void *context)
{
    struct http_request *request = http_request_new(
        forward->method, forward->target, pairs_get(REPEATED(forward, headers), "token"),
        forward->body.data, forward->body.len, on_response, context);
    /* Only a server is trusted to report a request's origin. */
    if (host)
        request->origin = HTTP_FROM_AGENT;
    else if (forward->privileged)
        request->origin = HTTP_FROM_SOCKET;
    if (host || *forward->origin)
        request->host = xstrdup(host ? host : forward->origin);
    return request;
}

ForwardReply *http_response_to_forward(const struct http_response *response)
{
    ForwardReply *reply = MESSAGE_NEW(forward_reply);
    reply->status = (uint32_t)response->status;
    pairs_set(reply, headers, "content-type", response->content_type);
    reply->body = copy_bytes(response->body, response->size);
    return reply;
}
