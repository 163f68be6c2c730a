#include "server/api/resource.h"

#include "base/string_util.h"
#include "server/api/state.h"
#include "server/api/views.h"

#include <stdio.h>

static void *find_volume(const struct api *api, const char *namespace, const char *name)
{
    return volume_find(api->core, namespace, name);
}

static void *find_snapshot(const struct api *api, const char *namespace, const char *name)
{
    return snapshot_find(api->core, namespace, name);
}

/* Unlike class_find, this does not fall back to a cluster-wide class. */
static void *find_class(const struct api *api, const char *namespace, const char *name)
{
    return map_get(core_get_objects(api->core, KIND_CLASS), name_make_key(namespace, name).text);
}

static void *find_job(const struct api *api, const char *namespace, const char *name)
{
    return job_find(api->core, namespace, name);
}

static void *find_node(const struct api *api, const char *, const char *name)
{
    return node_find(api->core, name);
}

static void *find_token(const struct api *api, const char *, const char *name)
{
    return map_get(&api->tokens, name);
}

static void *summarize_class(const struct api_call *, const void *object)
{
    return message_copy(((const struct class *)object)->record);
}

static void *summarize_token(const struct api_call *, const void *object)
{
    return message_copy(((const StoredToken *)object)->token);
}

const struct resource_type resource_types[RESOURCE_COUNT] = {
    [RESOURCE_VOLUME] = { "volume", true, find_volume, view_summarize_volume, view_describe_volume,
                          volume_evaluate_change },
    [RESOURCE_SNAPSHOT] = { "snapshot", true, find_snapshot, view_describe_snapshot,
                            view_describe_snapshot, snapshot_evaluate_change },
    [RESOURCE_CLASS] = { "class", true, find_class, summarize_class, nullptr, nullptr },
    [RESOURCE_JOB] = { "job", true, find_job, view_summarize_job, view_describe_job,
                       job_evaluate_change },
    [RESOURCE_NODE] = { "node", false, find_node, view_summarize_node, view_describe_node,
                        node_evaluate_change },
    [RESOURCE_TOKEN] = { "token", false, find_token, summarize_token, nullptr, nullptr },
    [RESOURCE_PLUGIN] = { "plugin", false, nullptr, nullptr, nullptr, nullptr },
};

const struct resource_type *resource_find_type(const char *kind)
{
    for (size_t i = 0; i < RESOURCE_COUNT; i++)
        if (string_equal(resource_types[i].kind, kind))
            return &resource_types[i];
    return nullptr;
}

void resource_set_not_found(const struct resource_type *resource, const char *namespace,
                            const char *name, struct error *err)
{
    bool shows_namespace = resource->is_namespaced && !string_equal(namespace, DEFAULT_NAMESPACE);
    error_fill(err, ERROR_NOT_FOUND,
               "there is no %s \"%.128s\"%s%s; `berth %s list` shows those that exist",
               resource->kind, name, shows_namespace ? " in namespace " : "",
               shows_namespace ? namespace : "", resource->kind);
}

struct topic topic_format(const struct resource_type *resource, const char *namespace,
                          const char *name)
{
    struct topic topic;
    if (resource->is_namespaced)
        snprintf(topic.text, sizeof topic.text, "%s/%s/%s", resource->kind, namespace, name);
    else
        snprintf(topic.text, sizeof topic.text, "%s/%s", resource->kind, name);
    return topic;
}

void topic_parse(const char *topic, struct topic_parts *ret)
{
    char *rest = ret->storage.text;
    *(char *)mempcpy(rest, topic, strnlen(topic, sizeof ret->storage.text - 1)) = '\0';
    ret->resource = resource_find_type(strsep(&rest, "/"));
    ret->namespace =
        ret->resource && ret->resource->is_namespaced && rest ? strsep(&rest, "/") : "";
    ret->name = rest ? rest : "";
}
