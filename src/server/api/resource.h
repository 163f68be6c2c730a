/* The API's resource types. An object's topic is KIND/NAMESPACE/NAME, or KIND/NAME if its type is
 * not namespaced. Prefixes of a topic are the topics of lists. */
#pragma once
#include "model/name.h"
#include "proto/api.pb-c.h"

struct api;
struct api_call;

enum resource_id {
    RESOURCE_VOLUME,
    RESOURCE_SNAPSHOT,
    RESOURCE_CLASS,
    RESOURCE_JOB,
    RESOURCE_NODE,
    RESOURCE_TOKEN,
    RESOURCE_PLUGIN,
    RESOURCE_COUNT,
};

struct resource_type {
    const char *kind;
    bool is_namespaced;
    /* Returns nullptr if the object does not exist. Plugins have no object, and no callbacks. */
    void *(*find)(const struct api *api, const char *namespace, const char *name);
    /* Return owned messages: the list item, and the full status. */
    void *(*summarize)(const struct api_call *call, const void *object);
    void *(*describe)(const struct api_call *call, const void *object);
    /* Completes or fails a pending `change`, or updates its wait reason. */
    void (*evaluate_change)(const struct api_call *call, const void *object, Change *change);
};

extern const struct resource_type resource_types[RESOURCE_COUNT];

/* Returns nullptr if `kind` is unknown. */
const struct resource_type *resource_find_type(const char *kind);
void resource_set_not_found(const struct resource_type *resource, const char *namespace,
                            const char *name, struct error *err);

struct topic {
    char text[sizeof(struct name_key) + 16];
};
struct topic topic_format(const struct resource_type *resource, const char *namespace,
                          const char *name);

/* A parsed topic. The strings point into `storage`. */
struct topic_parts {
    struct topic storage;
    const struct resource_type *resource; /* nullptr if the kind is unknown */
    const char *namespace, *name;
};
void topic_parse(const char *topic, struct topic_parts *ret);
