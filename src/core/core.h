/* The leader's state machine, with no I/O, clock or globals. The I/O layer feeds it inputs and
 * executes the resulting effects:
 *
 *     core_set_time(core, ...);
 *     core_handle_agent_message(core_begin_input(core), ...);     or any other inputs
 *     core_run(core);
 *     while ((effect = core_take_effect(core))) ...
 *
 * Inputs borrow their arguments. Users' requests are in request.h, and reads in query.h. */
#pragma once
#include "base/arena.h"
#include "base/error.h"
#include "base/list.h"
#include "base/random.h"
#include "proto/link.pb-c.h"

struct core;

struct core_config {
    struct random random;
    uint64_t epoch; /* of this term; higher than any earlier one */
    uint64_t node_timeout_ms;
    uint64_t sweep_every_ms;
    bool can_fence;
    bool has_earlier_terms; /* the store may have been rolled back, which only the nodes can detect
                             */
    bool previous_leader_may_run; /* the previous leader may be paused and not dead */
};

/* The saves and erases up to the next EFFECT_COMMIT are one transaction, of at most
 * TRANSACTION_MAX_RECORDS records with distinct keys. Transactions become durable in order. Every
 * other effect, and every response to a user, waits until all earlier ones are durable. */
enum effect_kind {
    EFFECT_SAVE,   /* target: a key; data: its record */
    EFFECT_ERASE,  /* target: a key */
    EFFECT_COMMIT, /* ends a transaction */
    EFFECT_CALL,   /* target: a plugin; data: an Operation. Call core_handle_result once, within its
                      timeout. */
    EFFECT_SEND,   /* target: a node; data: a ToAgent, for its current connection */
    EFFECT_DISCONNECT, /* target: a node, which the core already treats as disconnected */
    EFFECT_FENCE,      /* target: a node; data: its Host. Call core_handle_fence_result once. */
    EFFECT_EVENT,      /* data: an Event */
    EFFECT_CHANGED, /* target: KIND/NAMESPACE/NAME of a volume, snapshot, job or class, or KIND/NAME
                       of a node or plugin, whose status changed */
};

enum { TRANSACTION_MAX_RECORDS = 120 };

/* One allocation, released with arena_free(). The owner may use `link`. */
struct effect {
    struct link link;
    enum effect_kind kind;
    const char *target;
    size_t size;
    uint8_t data[];
};

struct core *core_new(const struct core_config *config);
/* Accepts nullptr. */
void core_free(struct core *core);

/* Start-up: set the time, add the plugins whose controllers this server can reach, load each stored
 * record in any order, then start. Keys that are not the core's are ignored. */
void core_add_controller(struct core *core, const PluginConfig *config);
[[nodiscard]] int core_load(struct core *core, const char *key, const void *data, size_t size,
                            struct error *err);
/* `is_rolled_back`: the store was rolled back, and no leader has committed a start since. */
void core_start(struct core *core, bool is_rolled_back);

/* `now_ms` is monotonic and includes suspended time; `wall_ms` is Unix time. */
void core_set_time(struct core *core, uint64_t now_ms, uint64_t wall_ms);
/* Precedes every input: ends the open transaction if it is full, so that any number of inputs can
 * come between two calls of core_run. Returns core. */
struct core *core_begin_input(struct core *core);
/* Reconciles the objects that inputs and timers have enqueued, until the run queues are empty. */
void core_run(struct core *core);
/* Returns the next effect, which the caller owns, or nullptr. */
struct effect *core_take_effect(struct core *core);
/* Returns the now_ms at which core_run has work even without an input. */
uint64_t core_get_next_timer_ms(const struct core *core);
/* Whether a transaction just ended. More may follow, so long reads should pause. */
bool core_is_busy(const struct core *core);

/* Reports a changed probe result of a controller's socket. */
void core_handle_controller_status(struct core *core, const Plugin *plugin);
void core_handle_result(struct core *core, const OperationResult *result);
void core_handle_fence_result(struct core *core, const char *host, bool is_off,
                              const char *message);

/* Handles a connection's first message. On success it replaces the node's previous connection,
 * whose end must not be reported. The caller has authenticated the peer as hello->host->name. */
[[nodiscard]] int core_connect(struct core *core, const Hello *hello, struct error *err);
/* Handles any later message except a relay. It is trusted only for that node's claims and calls. */
void core_handle_agent_message(struct core *core, const char *host, const ToServer *message);
void core_disconnect(struct core *core, const char *host);
