/* State and functions shared by the server's files. Private to src/server and its tests. */
#pragma once
#include "base/map.h"
#include "base/vector.h"
#include "grpc/server.h"
#include "pki/certificate.h"
#include "proto/cluster.pb-c.h"
#include "server/server.h"

/* The state of one leadership term. Freed when the term ends; the next term reloads it from the
 * store. */
struct term {
    struct server *server;
    struct core *core;
    struct committer *committer;
    struct event *run_timer; /* runs the core */
    Cluster *cluster;
    uint64_t first_revision;
    uint64_t queued_index, durable_index; /* from core_get_status_index */
    struct list commit_waiters;           /* struct server_commit_waiter, until the next run */
    struct map controllers;               /* struct csi_plugin, by id */
    struct list streams;                  /* every session */
    struct map sessions;                  /* sessions connected to the core, by node name */
    struct map node_keys;                 /* NodeKey, by node name */
    struct map transfers;                 /* by id */
    struct list fences, secret_reads, backups;
    struct event *backup_timer;
    struct backup_write_job *backup_write; /* in progress on a worker, or nullptr */
    uint32_t backup_failure_count;         /* since the last success */
    char *backup_error;                    /* of the last failure, or nullptr after a success */
};

struct server {
    struct event_base *loop;
    const struct server_config *config;
    const struct server_observer *observer;
    void *observer_context;
    struct worker_pool *workers;
    struct random random;
    struct store *store;
    struct keyring *keyring;
    struct key_rotation *key_file_update; /* in progress on a worker, or nullptr */
    char *address;                        /* advertised address; may be empty */

    struct term *term; /* nullptr on a follower */
    bool elected, rival_may_live, started;
    uint64_t minimum_epoch;
    struct revision_file *revision_file;
    uint64_t reported_revision;   /* lost revision that a peer reported, or 0 */
    struct map election_triggers; /* nodes that have forced an election */
    struct event *step_down_timer, *follow_timer, *revision_report_timer;
    void (*stopped)(void *context); /* set while stopping */
    void *stop_context;

    /* Set once this server is the leader or a follower. */
    struct credentials authority, own_credentials;
    char pin[PIN_SIZE];
    SSL_CTX *https;
    struct grpc_server *port, *socket;
    struct list watchers;

    struct vector addresses; /* of all servers, the leader's first */
    struct grpc_client *leader;
    struct forwarder *forwarder;
};

/* Returns the message type of an EFFECT_SEND. A packed ToAgent starts with its only field's tag. */
static inline ToAgent__BodyCase effect_get_body_case(const struct effect *effect)
{
    return effect->data[0] >> 3;
}

/* leadership.c */
void leadership_init(struct server *server);
void leadership_done(struct server *server);
/* Resigns after all pending changes have been committed or have failed. */
void server_step_down(struct server *server);
/* Schedules a resignation. The next term of this server has an epoch greater than `epoch`. */
void server_raise_epoch(struct server *server, uint64_t epoch);

/* term/term.c. Takes ownership of `cluster`, and consumes the decrypted `records`. */
[[nodiscard]] int term_begin(struct server *server, Cluster *cluster, struct list *records,
                             struct error *err);
void term_end(struct server *server);
void term_save_cluster(struct term *term);
/* Returns true if `revision` was committed in a history that the store has lost. */
bool term_is_revision_lost(const struct term *term, uint64_t revision);
/* Commits the fact that `reporter` has seen the lost `revision`, and steps down. The next term, on
 * any server, starts a recovery. */
void term_restart_after_rollback(struct term *term, uint64_t revision, const char *reporter);

/* revision_report.c */
void revision_report_on_timer(evutil_socket_t, short, void *context);
grpc_handler_fn handle_revision_report;

/* term/dispatch.c */
void dispatch_init(struct term *term);
void dispatch_done(struct term *term);
/* Returns the mutable core for one input, and schedules a run in this event loop iteration. */
struct core *term_begin_input(struct term *term);
/* Runs the core immediately. Must not be called while an effect is being executed. */
void term_run_core(struct term *term);

/* term/controllers.c */
void controllers_open(struct term *term);
void controllers_close(struct term *term);
void controllers_send_operation(struct term *term, const struct effect *effect);

/* term/secret_files.c. Reads the secret files of `operation` on a worker thread, and subtracts the
 * elapsed time from its `timeout_ms`. Takes ownership of `operation`. `ready` borrows it and is
 * called exactly once: with `failure` if it must not be sent, and synchronously if it has no
 * files. */
typedef void operation_ready_fn(void *context, const Operation *operation,
                                const OperationResult *failure);
void secret_files_read(struct term *term, Operation *operation, operation_ready_fn *ready,
                       void *context);
void secret_files_cancel(struct term *term);

/* term/fence.c */
void fence_start(struct term *term, const struct effect *effect);
void fences_cancel(struct term *term);

/* listener.c */
[[nodiscard]] int listener_open_unix(struct server *server, struct error *err);
/* Opens the TCP listener. Requires `server->authority`. */
[[nodiscard]] int listener_open_tcp(struct server *server, struct error *err);
void listener_close(struct server *server);
/* Sends the leadership state to every Watch stream. */
void listener_broadcast_leadership(struct server *server);
/* Connects `server->leader` and the forwarder to `server->addresses[0]`. */
void listener_connect_to_leader(struct server *server);
bool stream_is_local(const struct grpc_stream *stream);
bool stream_is_server(const struct grpc_stream *stream);
/* Returns the current term. On a follower, fails `stream` and returns nullptr. */
struct term *stream_require_leader(struct server *server, struct grpc_stream *stream);

/* term/node_keys.c */
#define NODE_KEY_PREFIX "server/host/"
[[nodiscard]] int node_keys_load(struct term *term, const struct record *record, struct error *err);
void node_keys_done(struct term *term);
/* Returns the node name that the peer's certificate authenticates, or nullptr. The caller frees
 * it. */
char *stream_authenticate_node(struct term *term, const struct grpc_stream *stream,
                               struct error *err);
/* Like stream_authenticate_node, but also fails `stream` on error. */
char *stream_require_node(struct term *term, struct grpc_stream *stream);
/* Revokes the certificate of node `name` if the core no longer has that node. */
void node_keys_revoke_if_removed(struct term *term, const char *name);
grpc_handler_fn handle_join, handle_renew;

/* term/sessions.c */
struct agent_session;
grpc_handler_fn handle_session;
void sessions_close(struct term *term);
/* Returns a new reference to the session of `node`, or nullptr. With `should_detach`, its further
 * messages are not passed to the core. */
struct agent_session *session_acquire(struct term *term, const char *node, bool should_detach);
/* These four accept a null `session`. */
void session_release(struct agent_session *session);
void session_send_effect(struct agent_session *session, const struct effect *effect);
void session_send_stalled(struct agent_session *session, const char *reason);
void session_end(struct agent_session *session, enum grpc_code code, const char *reason);
/* Returns false if `node` has no session, or if its send backlog is over the limit. */
bool session_send_relay(struct term *term, const char *node, const Relay *relay);

/* term/relay.c */
void relay_handle_message(struct term *term, const char *node, const Relay *relay);
void relay_abort_transfers(struct term *term, const char *node);

/* term/key_rotation.c */
void key_rotation_cancel(struct server *server);

/* term/backups.c */
void backups_schedule(struct term *term);
void backups_cancel(struct term *term);
