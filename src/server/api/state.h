/* The API's state, private to src/server/api. Only the tokens are persisted. Cleared when the term
 * ends. */
#pragma once
#include "base/sorted_set.h"
#include "core/query.h"
#include "server/api/api.h"
#include "server/api/events.h"
#include "server/api/resource.h"

struct api {
    struct event_base *loop;
    struct server *server;
    const struct server_config *config;
    struct http_listener *listener;
    const char *http_address;
    const struct core *core; /* nullptr on a follower */

    struct list calls;
    struct map watches;        /* lists of struct api_watch, by topic */
    struct sorted_set catalog; /* the topic of every object, for lists */
    struct map tokens;         /* StoredToken, by id */
    struct timeline timeline;
    struct map step_series; /* see metrics.c */
    uint64_t list_indexes[RESOURCE_COUNT];
    uint64_t next_index;
};

/* Call after an object is created, changed or removed. Updates the catalog and wakes watchers. */
void api_notify_change(struct api *api, const char *topic);
