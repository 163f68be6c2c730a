/* The server: the I/O layer around the core. When the store elects it leader, it loads the core and
 * executes the core's effects. Interface for the daemons and the API. Loop thread only. */
#pragma once
#include "core/core.h"
#include "link/dialer.h"
#include "store/committer.h"

#include <openssl/types.h>

struct object;
struct server;

/* Borrowed until server_close. Unset strings are nullptr or empty. */
struct server_config {
    const char *directory;   /* DIR/server */
    const char *key_file;    /* default: DIR/server/berth.key */
    const char *link_socket; /* Unix socket for the agent of `berth up` */
    const char *listen;      /* TCP address for agents and other servers */
    const char *advertise;   /* public address, if it differs from `listen` */
    const char *http;        /* API address; added to the server certificate */
    const char *fence_command;
    uint64_t fence_timeout_ms, node_timeout_ms, sweep_every_ms;
    size_t plugin_count;
    PluginConfig *const *plugins;
    size_t etcd_count;
    char *const *etcd;
    const char *etcd_prefix, *etcd_ca_file, *etcd_certificate_file, *etcd_key_file;
    const char *backup_directory;
    uint64_t backup_every_ms;
    uint32_t backup_keep;
    bool may_have_volumes; /* if set, an empty store starts a recovery */
    /* Called once without `err` when the server is the leader or knows the leader. Called with
     * `err` at any time on a fatal error. */
    void (*started)(void *context, const struct error *err);
    void *context;
};

[[nodiscard]] int server_open(struct event_base *loop, const struct server_config *config,
                              struct server **ret, struct error *err);
/* Commits pending changes, resigns the leadership and calls `done`. */
void server_stop(struct server *server, void (*done)(void *context), void *context);
/* Accepts nullptr. */
void server_close(struct server *server);

/* An API request received over the link. Requires exactly one server_send_response, unless the
 * sender cancels it. */
struct forwarded_call;

/* Callbacks from the server to the API. All are required. Arguments are borrowed. */
struct server_observer {
    /* Called for each stored record whose key starts with "api/", before `leading`. */
    void (*record)(void *context, const char *key, const void *data, size_t size);
    /* A term has begun. `is_rolled_back` is set if the store has lost commits. */
    void (*leading)(void *context, bool is_rolled_back);
    /* The term is ending: drop all references to the core and the records. Also in server_close. */
    void (*leadership_lost)(void *context);
    /* Both are called after the commit that they describe. See EFFECT_EVENT and EFFECT_CHANGED. */
    void (*event)(void *context, const Event *event);
    void (*changed)(void *context, const char *target);
    /* `node` is the authenticated sender, or nullptr for another server. Leader only. */
    void (*forwarded)(void *context, struct forwarded_call *call, const char *node,
                      const ForwardRequest *request);
    /* Returns 0 if `token` authorizes a node to join. Leader only. */
    int (*admit)(void *context, const char *token, struct error *err);
};

/* Call before the event loop runs. `observer` must outlive the server. */
void server_set_observer(struct server *server, const struct server_observer *observer,
                         void *context);

void server_send_response(struct forwarded_call *call, const ForwardReply *reply);
/* `on_cancel` is called if the sender disconnects before the response; `call` is then freed. */
void server_set_cancel_callback(struct forwarded_call *call, void (*on_cancel)(void *context),
                                void *context);

/* Returns the core with its clock updated, or nullptr if this server is not the leader. */
const struct core *server_get_core(struct server *server);
/* The only access to a mutable core, valid for one input. The server must be the leader. */
struct core *server_begin_input(struct server *server);
/* Returns true if this server is the leader and its lease cannot have expired. */
bool server_is_leader(const struct server *server);
/* Returns nullptr if no leader is known, or if the leader has no TCP address. */
const char *server_get_leader_address(const struct server *server);
/* Sends `request` to the leader, like dialer_forward. Cancel with forwarder_cancel_request. */
struct forwarder_request *server_forward_request(struct server *server,
                                                 const ForwardRequest *request,
                                                 forward_done_fn *done, void *context);

/* The following functions require that this server is the leader. */

/* Call before any mutation. Fails while commits fail, for example on a full disk. */
[[nodiscard]] int server_check_writable(const struct server *server, struct error *err);
/* Returns true if the last change to `object`, in its record or its status, has been committed. */
bool server_is_durable(const struct server *server, const struct object *object);
/* Fails if the store's reserve was incomplete at its last commit. What remains of the reserve is
 * for changes that release resources. */
[[nodiscard]] int server_check_reserve(const struct server *server, struct error *err);
/* Queues a commit that changes nothing, in which the store tries again to allocate its reserve.
 * Follow with server_await_commit. */
void server_refresh_reserve(struct server *server);
/* Schedules a run of the core in this event loop iteration. Calls `done` when all resulting changes
 * are durable, or with the commit error: exactly once, and never from this call. */
void server_await_commit(struct server *server, store_done_fn *done, void *context);
/* For the API's own records, whose keys start with "api/". Follow with server_await_commit. */
struct committer *server_get_committer(struct server *server);

/* Sends a read-only `operation`, such as LIST, to a controller, bypassing the core. `done` is
 * called exactly once. */
typedef void server_result_fn(void *context, const OperationResult *result);
void server_call_controller(struct server *server, const Operation *operation,
                            server_result_fn *done, void *context);

/* Sends `request` to `node` as a FETCH_LOG with a new id. On success, `received` is called once,
 * never from this call, with the node's END message; its `error` is set if the node
 * disconnected. */
typedef void server_relay_fn(void *context, const Relay *relay);
[[nodiscard]] int server_fetch_log(struct server *server, const char *node, const Relay *request,
                                   server_relay_fn *received, void *context, struct error *err);

/* Creates a consistent, encrypted copy of the store. `done` takes ownership of `file`, whose data
 * is the content of a backup file. */
typedef void server_backup_fn(void *context, struct record *file, const struct error *err);
void server_create_backup(struct server *server, server_backup_fn *done, void *context);
/* Re-encrypts every record with the first key of the key file. If that key is already in use,
 * prepends a new one; with etcd, fails instead. `done` may be called from this call. */
void server_rotate_key(struct server *server, store_done_fn *done, void *context);

/* Returns the pin of the cluster's CA certificate, for tokens. See pki/pin.h. */
const char *server_get_pin(const struct server *server);
/* Returns the CA certificate in PEM format. */
const char *server_get_ca_certificate(const struct server *server);
/* Returns the borrowed TLS context for the --http listener: a certificate from the cluster's CA, no
 * client authentication. Also valid on a follower; nullptr before `config->started`. */
SSL_CTX *server_get_https_context(struct server *server);

struct backup_status {
    bool is_scheduled;
    uint64_t last_success_ms; /* wall clock; 0 if there has been none */
    const char *error;        /* nullptr unless the last attempt failed; borrowed */
};
/* Returns the status of the scheduled backups. */
struct backup_status server_get_backup_status(const struct server *server);

struct server_counters {
    struct commit_counters store; /* since the term began */
    uint64_t epoch;
    size_t sessions;
};
struct server_counters server_get_counters(const struct server *server);
