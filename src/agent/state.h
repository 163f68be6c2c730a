/* The state of the agent's I/O layer, shared by context.c, api/ and daemon/. */
#pragma once
#include "agent/context.h"
#include "base/map.h"

#include <event2/event.h>

struct agent {
    struct event_base *loop;
    struct agent_config config;
    char *directory, *volumes_directory, *mounts_directory, *tag_directory, *boot_id;
    char *journal_id; /* from the file `id` beside the journal, or nullptr */

    struct store *store;
    struct revision_file *revision_file;
    struct committer *journal;
    struct worker_pool *workers;
    struct agent_core *core;
    struct event *dispatch_event; /* runs the core after an input, or when its timer expires */
    bool is_dispatch_scheduled;   /* `dispatch_event` is active */
    struct list pending_actions;  /* waiting for a commit, oldest first */
    struct list commit_waiters;   /* added by agent_await_commit since the last dispatch */
    bool is_closing;

    Host *host;
    struct map plugins; /* by id */
    size_t unprobed_plugin_count;
    struct event *probe_timer;

    struct dialer *dialer;
    struct vector unsent_requests; /* of struct http_request, while the agent closes */
    uint64_t session_id;           /* incremented when a session begins or ends */
    bool is_connected, is_hello_sent, has_had_session;
    void (*on_stopped)(void *context);
    void *stopped_context;

    void *runner_states[CLAIM__KIND__TASK + 1]; /* by Claim.Kind */
    struct map holder_watches;                  /* by holder id */
};

#define AGENT_STOPPING_ERROR                                                                       \
    ((const struct error){ .code = ERROR_UNAVAILABLE, .text = "the agent is stopping" })
#define CLIENT_DISCONNECTED_ERROR                                                                  \
    ((const struct error){ .code = ERROR_UNAVAILABLE, .text = "the client disconnected" })
#define JOURNAL_FAILURE_PREFIX "this node cannot write its journal"
