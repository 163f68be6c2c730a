/* GET of one object or one page of a list, with optional long polling. */
#include "server/api/read.h"

#include "base/string_util.h"
#include "server/api/routes.h"

#include <stdio.h>
#include <sys/param.h>

/* Building a page blocks the event loop. */
static constexpr int PAGE_MAX_ITEMS = 100;

int read_check_unchanged(struct api_call *call, uint64_t index, bool *ret, struct error *err)
{
    int64_t client_index = -1;
    if (http_query_get_number(call->request, "index", 0, &client_index, err) < 0)
        return -1;
    *ret = (uint64_t)client_index == index && call_can_wait(call);
    return 0;
}

void *read_create_page(const struct api_call *call, struct vector items, const char *next,
                       uint64_t index)
{
    const ProtobufCMessageDescriptor *type = call->route->response;
    const ProtobufCFieldDescriptor *fields = type->fields; /* items, next, index */
    char *list = message_create(type);
    *(size_t *)(list + fields[0].quantifier_offset) = items.count;
    *(void ***)(list + fields[0].offset) = items.items;
    field_set((char **)(list + fields[1].offset), next);
    *(uint64_t *)(list + fields[2].offset) = index;
    return list;
}

/* While commits fail, a response cannot wait for one, and so may only describe committed objects.
 * Tokens are not objects of the core, and have no index to compare. */
static bool is_restricted_to_durable(const struct api_call *call)
{
    struct server *server = call->api->server;
    return committer_get_failure(server_get_committer(server)) && server_is_leader(server) &&
           call->route->resource != &resource_types[RESOURCE_TOKEN];
}

static int show_object(struct api_call *call, struct error *err)
{
    const struct object *object = call_find_object(call, err);
    bool is_unchanged;
    if (!object || read_check_unchanged(call, object->index, &is_unchanged, err) < 0)
        return -1;
    if (is_unchanged)
        return call_sleep(call, show_object, 0);
    void *status = call->route->resource->describe(call, object);
    if (is_restricted_to_durable(call) && server_is_durable(call->api->server, object))
        return call_respond_durable(call, status);
    return call_respond(call, status);
}

int serve_object(struct api_call *call, struct error *err)
{
    if (call_can_wait(call))
        call_watch_object(call);
    return show_object(call, err);
}

/* An object with no namespace is in every namespace's list. */
static bool is_listed(const struct api_call *call, const char *namespace)
{
    if (!*namespace)
        return true;
    if (string_equal(call->namespace, "*"))
        return caller_can_access(&call->caller, namespace);
    return string_equal(call->namespace, namespace);
}

/* Returns the first topic that sorts after all topics with `prefix`, which ends in '/'. */
static const char *seek_past_prefix(struct api *api, struct topic prefix)
{
    prefix.text[strlen(prefix.text) - 1]++;
    return sorted_set_seek(&api->catalog, prefix.text);
}

/* Returns the first topic at or after `topic` that belongs in the list, or nullptr. Seeks past
 * non-matching ranges. */
static const char *find_next_listed(const struct api_call *call, const char *topic,
                                    const char *prefix, struct topic_parts *parts)
{
    const struct resource_type *resource = call->route->resource;
    while (topic) {
        topic_parse(topic, parts);
        if (parts->resource != resource)
            return nullptr;
        bool listed = is_listed(call, parts->namespace);
        if (listed && string_skip_prefix(parts->name, prefix))
            return topic;
        if (!listed && !string_equal(call->namespace, "*")) {
            struct topic start = topic_format(resource, call->namespace, prefix);
            topic = strcmp(topic, start.text) < 0 ? sorted_set_seek(&call->api->catalog, start.text)
                                                  : nullptr;
        } else if (listed && strcmp(parts->name, prefix) < 0) {
            topic = sorted_set_seek(&call->api->catalog,
                                    topic_format(resource, parts->namespace, prefix).text);
        } else {
            topic = seek_past_prefix(call->api, topic_format(resource, parts->namespace, ""));
        }
    }
    return nullptr;
}

static bool set_string_field(ProtobufCMessage *message, const char *name, const char *value)
{
    const ProtobufCFieldDescriptor *field =
        protobuf_c_message_descriptor_get_field_by_name(message->descriptor, name);
    if (field)
        field_set((char **)((char *)message + field->offset), value);
    return field;
}

/* Returns the list item for an object with an uncommitted change: its committed name and the phase
 * "unsaved". Sets `*is_durable` to false if the item's type has no phase to say so. */
static void *create_unsaved_item(const struct api_call *call, const struct topic_parts *parts,
                                 bool *is_durable)
{
    ProtobufCMessage *item = message_create(call->route->response->fields[0].descriptor);
    set_string_field(item, "namespace", parts->namespace);
    set_string_field(item, "name", parts->name);
    set_string_field(item, "waiting",
                     committer_get_failure(server_get_committer(call->api->server))->text);
    if (!set_string_field(item, "phase", "unsaved"))
        *is_durable = false;
    return item;
}

/* `*ret_is_durable` is whether the page can be sent without waiting for a commit. */
static void *build_list_page(struct api_call *call, size_t limit, uint64_t index,
                             bool *ret_is_durable)
{
    bool is_restricted = *ret_is_durable = is_restricted_to_durable(call);
    const struct resource_type *resource = call->route->resource;
    const char *prefix = string_or_default(http_query_get(call->request, "prefix"), "");
    cleanup_free char *start = xasprintf(
        "%s/%s", resource->kind, string_or_default(http_query_get(call->request, "after"), ""));
    const char *topic = sorted_set_seek(&call->api->catalog, start), *last = nullptr;
    if (topic && string_equal(topic, start))
        topic = sorted_set_get_next(topic);

    struct vector items = {};
    struct topic_parts parts;
    for (; (topic = find_next_listed(call, topic, prefix, &parts));
         topic = sorted_set_get_next(topic)) {
        if (last && items.count == limit)
            return read_create_page(call, items, strchr(last, '/') + 1, index);
        /* The catalog is updated after commits, so the core may be ahead of it. */
        const void *object = resource->find(call->api, parts.namespace, parts.name);
        if (is_restricted && !(object && server_is_durable(call->api->server, object)))
            vector_append(&items, create_unsaved_item(call, &parts, ret_is_durable));
        else if (object)
            vector_append(&items, resource->summarize(call, object));
        last = topic;
    }
    return read_create_page(call, items, "", index);
}

static int show_list(struct api_call *call, struct error *err)
{
    uint64_t index = call->api->list_indexes[call->route->resource - resource_types];
    int64_t limit = PAGE_MAX_ITEMS;
    bool is_unchanged;
    if (http_query_get_number(call->request, "limit", 1, &limit, err) < 0 ||
        read_check_unchanged(call, index, &is_unchanged, err) < 0)
        return -1;
    if (is_unchanged)
        return call_sleep(call, show_list, 0);
    bool is_durable;
    void *page = build_list_page(call, (size_t)MIN(limit, PAGE_MAX_ITEMS), index, &is_durable);
    return is_durable ? call_respond_durable(call, page) : call_respond(call, page);
}

int serve_list(struct api_call *call, struct error *err)
{
    const struct resource_type *resource = call->route->resource;
    if (strlen(string_or_default(http_query_get(call->request, "prefix"), "")) > NAME_MAX_BYTES)
        return error_set(err, ERROR_INVALID, "prefix must be at most %d bytes", NAME_MAX_BYTES);
    if (call_can_wait(call) && resource->is_namespaced && !string_equal(call->namespace, "*")) {
        call_watch_topic(call, topic_format(resource, call->namespace, "").text, nullptr);
        call_watch_topic(call, topic_format(resource, "", "").text, nullptr);
    } else if (call_can_wait(call)) {
        call_watch_topic(call, resource->kind, nullptr);
    }
    if (!string_is_empty(http_query_get(call->request, "after")))
        return call_yield(call, show_list);
    return show_list(call, err);
}
