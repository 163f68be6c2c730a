/* One request from a container engine, or a background request. Responding to it frees it. It has
 * at most one pending wait, which is cancelled when it is freed. */
#pragma once
#include "agent/runner/docker_plugin/plugin.h"
#include "proto/api.pb-c.h"
#include "proto/engine.pb-c.h"

#include <jansson.h>

/* For a request to the leader that does not long-poll. */
static constexpr uint64_t LEADER_READ_TIMEOUT_MS = 4000;

struct docker_request;
typedef void docker_request_fn(struct docker_request *request);
/* One of `response` and `err` is nullptr; the other is borrowed until return. */
typedef void leader_response_fn(struct docker_request *request, void *response,
                                const struct error *err);

struct docker_request {
    struct link link;      /* in plugin->requests */
    struct link wait_link; /* in a list of a container_mount */
    struct docker_plugin *plugin;
    struct http_request *http_request; /* nullptr for a background request */
    bool is_from_docker;               /* else from Podman, or a client that is treated like it */
    bool ignores_errors;               /* a failure is reported as success */
    json_t *body;
    EngineName *target; /* the entry for the body's Name, or nullptr */

    /* Owned, and freed with the request. */
    VolumeSpec *spec;
    struct vector volumes;       /* of VolumeSummary */
    struct vector missing_names; /* strings: catalog names that the leader's list lacks */
    struct vector local_names;   /* strings: Docker's local volumes */
    char *creation_error;        /* the Mount error of a failed volume, unless it is retried */
    struct process *process;     /* cancelled when the request is freed */
    uint64_t catalog_clock, list_index;

    docker_request_fn *next; /* continues after a release, a refresh or a creation */
    struct event *timer;
    docker_request_fn *on_timeout;
    struct docker_request_wait *wait;
};

/* `http_request` may be nullptr. If `has_name`, sets `target` from the body's Name, or rejects a
 * malformed request and returns nullptr. */
struct docker_request *docker_request_new(struct docker_plugin *plugin,
                                          struct http_request *http_request, bool has_name);
/* Returns the string member `key` of the body, or "". */
const char *docker_request_get_string(const struct docker_request *request, const char *key);

/* Takes ownership of `object`; nullptr sends an empty object. */
void docker_request_respond(struct docker_request *request, json_t *object);
/* Sends an empty object once the journal is durable. */
void docker_request_respond_after_commit(struct docker_request *request);
void docker_request_fail(struct docker_request *request, const struct error *err);
[[gnu::format(printf, 2, 3)]]
void docker_request_reject(struct docker_request *request, const char *format, ...);
/* Returns true if `change` is not done, and `request` has been failed and freed. */
bool docker_request_fail_unless_done(struct docker_request *request, const Change *change);

/* Replaces the request's only timer. */
void docker_request_set_timer(struct docker_request *request, uint64_t timeout_ms,
                              docker_request_fn *on_timeout);

/* Borrowed until docker_request_query_leader returns. */
struct leader_query {
    const char *method, *target;
    const void *body; /* a protobuf message, or nullptr */
    const ProtobufCMessageDescriptor *response_type;
    uint64_t timeout_ms;
};

/* Sends `query` to the leader's API. `done` may run inside this call. */
void docker_request_query_leader(struct docker_request *request, const struct leader_query *query,
                                 leader_response_fn *done);
/* Requests the VolumeStatus of the volume that `entry` refers to. */
void docker_request_get_volume_status(struct docker_request *request, const EngineName *entry,
                                      uint64_t timeout_ms, leader_response_fn *done);
/* Returns the API path and query string of the volume of `entry`. The caller frees it. */
[[nodiscard]] char *docker_request_format_volume_path(const EngineName *entry);

/* Fills request->local_names on a worker thread, and then calls `next`. */
void docker_request_read_local_names(struct docker_request *request, docker_request_fn *next);
