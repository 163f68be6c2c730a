/* Runs the core once for all inputs of one event loop iteration, queues its record changes, and
 * executes its other effects after those changes are durable. */
#include "base/clock.h"
#include "base/string_util.h"
#include "core/query.h"
#include "model/arena_message.h"
#include "server/internal.h"

struct server_commit_waiter {
    struct link link;
    struct server *server;
    store_done_fn *done;
    void *context;
};

/* `session` is the node's session when the core emitted `effect`, not when the commit completes. */
struct pending_effect {
    struct link link;
    struct effect *effect;
    struct agent_session *session;
};

/* The pending effects that wait for the same commit. */
struct effect_batch {
    struct term *term;
    struct list effects;
};

static struct core *update_core_time(const struct term *term)
{
    core_set_time(term->core, clock_get_uptime_ms(), clock_get_unix_ms());
    return term->core;
}

const struct core *server_get_core(struct server *server)
{
    return server->term ? update_core_time(server->term) : nullptr;
}

struct core *term_begin_input(struct term *term)
{
    event_active(term->run_timer, 0, 0);
    return core_begin_input(update_core_time(term));
}

struct core *server_begin_input(struct server *server)
{
    return term_begin_input(server->term);
}

static void publish_event(const struct server *server, const struct effect *effect)
{
    cleanup_arena_message Event *event =
        arena_message_unpack(&event__descriptor, effect->data, effect->size);
    server->observer->event(server->observer_context, event);
}

static void execute_effect(struct term *term, const struct pending_effect *pending)
{
    const struct effect *effect = pending->effect;
    if (effect->kind == EFFECT_CALL)
        controllers_send_operation(term, effect);
    else if (effect->kind == EFFECT_SEND)
        session_send_effect(pending->session, effect);
    else if (effect->kind == EFFECT_DISCONNECT)
        session_end(pending->session, GRPC_UNAVAILABLE, "the leader closed the session");
    else if (effect->kind == EFFECT_FENCE)
        fence_start(term, effect);
    else if (effect->kind == EFFECT_EVENT)
        publish_event(term->server, effect);
    else
        term->server->observer->changed(term->server->observer_context, effect->target);
}

/* Effects are dropped only if the lease may have expired. The term then ends, so the core is not
 * notified. */
static void on_batch_durable(void *context, const struct error *err)
{
    cleanup_free struct effect_batch *batch = context;
    list_each (struct pending_effect, pending, &batch->effects, link) {
        if (!err && server_is_leader(batch->term->server))
            execute_effect(batch->term, pending);
        session_release(pending->session);
        arena_free(pending->effect);
        arena_free(pending);
    }
}

static void submit_batch(struct term *term, struct effect_batch **batch)
{
    if (*batch)
        committer_await_commit(term->committer, on_batch_durable, TAKE(*batch));
}

static void add_to_batch(struct term *term, struct effect_batch **batch, struct effect *effect)
{
    if (!*batch) {
        *batch = xcalloc(1, sizeof **batch);
        (*batch)->term = term;
    }
    struct pending_effect *pending = arena_allocate(sizeof *pending);
    *pending = (struct pending_effect){ .effect = effect };
    if (effect->kind == EFFECT_SEND || effect->kind == EFFECT_DISCONNECT)
        pending->session = session_acquire(term, effect->target, effect->kind == EFFECT_DISCONNECT);
    list_append(&(*batch)->effects, &pending->link);
}

/* A heartbeat depends on no commit. If it waited for a slow or full disk, the core would mark
 * healthy nodes unresponsive. It also carries the notice that commits are stalled. */
static bool send_if_heartbeat(struct term *term, const struct effect *effect)
{
    if (effect->kind != EFFECT_SEND || effect_get_body_case(effect) != TO_AGENT__BODY_HEARTBEAT)
        return false;
    const char *stall = committer_get_stall_reason(term->committer);
    struct agent_session *session = session_acquire(term, effect->target, false);
    if (stall)
        session_send_stalled(session, stall);
    else
        session_send_effect(session, effect);
    session_release(session);
    return true;
}

static void store_effect(struct committer *committer, const struct effect *effect)
{
    if (effect->kind == EFFECT_SAVE)
        committer_put(committer, effect->target, effect->data, effect->size);
    else if (effect->kind == EFFECT_ERASE)
        committer_erase(committer, effect->target);
    else
        committer_end_transaction(committer);
}

static void process_effects(struct term *term)
{
    /* Dequeue all effects first, because one that executes synchronously may give the core an
     * input. */
    struct list effects = {};
    for (struct effect *effect; (effect = core_take_effect(term->core));)
        list_append(&effects, &effect->link);

    struct effect_batch *batch = nullptr;
    list_each (struct effect, effect, &effects, link) {
        list_remove(&effect->link);
        if (effect->kind <= EFFECT_COMMIT) {
            submit_batch(term, &batch);
            store_effect(term->committer, effect);
            arena_free(effect);
        } else if (send_if_heartbeat(term, effect)) {
            arena_free(effect);
        } else {
            if (effect->kind == EFFECT_CHANGED && string_skip_prefix(effect->target, "node/"))
                node_keys_revoke_if_removed(term, string_skip_prefix(effect->target, "node/"));
            add_to_batch(term, &batch, effect);
        }
    }
    submit_batch(term, &batch);
}

static void on_commit_done(void *context, const struct error *err)
{
    cleanup_free struct server_commit_waiter *waiter = context;
    struct error lost_error;
    if (!err && !server_is_leader(waiter->server)) {
        error_fill(&lost_error, ERROR_UNAVAILABLE,
                   "this server is no longer the leader; retry the request");
        err = &lost_error;
    }
    waiter->done(waiter->context, err);
}

/* Waiters that a callback adds after this call wait for the next run. */
static void take_commit_waiters(struct term *term, struct list *ret)
{
    list_each (struct server_commit_waiter, waiter, &term->commit_waiters, link) {
        list_remove(&waiter->link);
        list_append(ret, &waiter->link);
    }
}

struct index_waiter {
    struct term *term;
    uint64_t index;
};

static void on_index_durable(void *context, const struct error *err)
{
    cleanup_free struct index_waiter *waiter = context;
    if (!err)
        waiter->term->durable_index = waiter->index;
}

/* Sets `durable_index` to `index` once every change queued so far is durable. */
static void track_durable_index(struct term *term, uint64_t index)
{
    if (index == term->queued_index)
        return;
    term->queued_index = index;
    struct index_waiter *waiter = xmalloc(sizeof *waiter);
    *waiter = (struct index_waiter){ term, index };
    committer_await_commit(term->committer, on_index_durable, waiter);
}

void term_run_core(struct term *term)
{
    struct list commit_waiters = {};
    take_commit_waiters(term, &commit_waiters);
    struct core *core = update_core_time(term);
    core_run(core);

    event_del(term->run_timer);
    uint64_t wake_ms = core_get_next_timer_ms(core), now_ms = clock_get_uptime_ms();
    uint64_t wait_ms = wake_ms > now_ms ? wake_ms - now_ms : 0;
    evtimer_add(term->run_timer, TIMEVAL_MS(wait_ms < INT32_MAX ? wait_ms : INT32_MAX));

    uint64_t index = core_get_status_index(core); /* an executed effect may increase it */
    process_effects(term);
    track_durable_index(term, index);
    list_each (struct server_commit_waiter, waiter, &commit_waiters, link) {
        list_remove(&waiter->link);
        committer_await_result(term->committer, on_commit_done, waiter);
    }
}

void server_await_commit(struct server *server, store_done_fn *done, void *context)
{
    struct server_commit_waiter *waiter = xmalloc(sizeof *waiter);
    *waiter = (struct server_commit_waiter){ .server = server, .done = done, .context = context };
    list_append(&server->term->commit_waiters, &waiter->link);
    event_active(server->term->run_timer, 0, 0);
}

static void on_run_timer(evutil_socket_t, short, void *context)
{
    term_run_core(context);
}

void dispatch_init(struct term *term)
{
    term->run_timer = evtimer_new(term->server->loop, on_run_timer, term);
}

void dispatch_done(struct term *term)
{
    list_each (struct server_commit_waiter, waiter, &term->commit_waiters, link)
        on_commit_done(waiter, nullptr);
    event_free(term->run_timer);
}
