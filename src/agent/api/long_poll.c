#include "agent/api/long_poll.h"

#include "agent/state.h"
#include "base/clock.h"
#include "base/string_util.h"
#include "model/message.h"

/* The longest time between a response and the client's next request. */
static constexpr uint64_t GRACE_PERIOD_MS = 5000;

/* The clients of one holder. */
struct holder_watch {
    struct agent *agent;
    char *id;
    struct list waiters;
    struct event *grace_timer;
    Holder *ended; /* the final state, for a client that was between two requests; or nullptr */
};

struct poll_waiter {
    struct link link;
    struct holder_watch *watch;
    struct http_request *request;
    enum poll_condition condition;
    uint64_t index;
    struct event *timer; /* nullptr for POLL_UNTIL_ENDED */
};

/* A response that waits for a commit. */
struct poll_response {
    struct http_request *request;
    Holder *holder;
    enum poll_condition condition;
};

static bool is_withdrawable(const Holder *holder)
{
    return holder && holder->state == HOLDER__STATE__WAITING && !holder->detached;
}

bool long_poll_withdraw_holder(struct agent *agent, const char *id)
{
    if (!is_withdrawable(agent_core_get_holder(agent->core, id)))
        return false;
    agent_core_close_holder(agent_begin_core_input(agent), id);
    return true;
}

const Holder *long_poll_find_holder(const struct agent *agent, const char *id)
{
    const struct holder_watch *watch = map_get(&agent->holder_watches, id);
    return watch && watch->ended ? watch->ended : agent_core_get_holder(agent->core, id);
}

static void free_watch(struct holder_watch *watch)
{
    map_remove(&watch->agent->holder_watches, watch->id);
    event_free(watch->grace_timer);
    message_free(watch->ended);
    free(watch->id);
    free(watch);
}

static void abandon_watch(struct holder_watch *watch)
{
    long_poll_withdraw_holder(watch->agent, watch->id);
    free_watch(watch);
}

static void on_grace_period_expired(evutil_socket_t, short, void *watch)
{
    abandon_watch(watch);
}

static struct holder_watch *get_or_add_watch(struct agent *agent, const char *id)
{
    struct holder_watch *watch = map_get(&agent->holder_watches, id);
    if (watch)
        return watch;
    watch = xmalloc(sizeof *watch);
    *watch = (struct holder_watch){ agent, xstrdup(id),
                                    .grace_timer =
                                        evtimer_new(agent->loop, on_grace_period_expired, watch) };
    map_put(&agent->holder_watches, id, watch);
    return watch;
}

/* Frees `waiter` and returns its request, to which the caller must respond. */
static struct http_request *remove_waiter(struct poll_waiter *waiter)
{
    struct http_request *request = waiter->request;
    http_set_disconnect_callback(request, nullptr, nullptr);
    list_remove(&waiter->link);
    if (!waiter->watch->waiters.count)
        evtimer_add(waiter->watch->grace_timer, TIMEVAL_MS(GRACE_PERIOD_MS));
    if (waiter->timer)
        event_free(waiter->timer);
    free(waiter);
    return request;
}

static bool is_wait_satisfied(const Holder *holder, enum poll_condition condition)
{
    bool is_running = holder->state == HOLDER__STATE__RUNNING;
    if (condition == POLL_UNTIL_ENDED)
        return holder->settled || (is_running && !string_is_empty(holder->error));
    return condition == POLL_UNTIL_CHANGED || is_running || holder->state == HOLDER__STATE__ENDED ||
           !string_is_empty(holder->waiting);
}

static void send_response(struct http_request *request, const Holder *holder,
                          enum poll_condition condition)
{
    bool is_ended = holder->state == HOLDER__STATE__ENDED;
    bool has_error = holder->state == HOLDER__STATE__RUNNING && !string_is_empty(holder->error);
    if (!(is_ended && condition != POLL_UNTIL_ENDED) &&
        !(has_error && condition != POLL_UNTIL_CHANGED))
        return http_reply_message(request, holder);
    struct error err;
    error_fill(&err, holder->error_code ? holder->error_code : ERROR_CONFLICT, "%s",
               string_or_default(holder->error, "the holder was closed by another request"));
    http_reply_error(request, &err);
}

static void on_response_committed(void *context, const struct error *err)
{
    struct poll_response *response = context;
    if (err)
        http_reply_error(response->request, err);
    else
        send_response(response->request, response->holder, response->condition);
    message_free(response->holder);
    free(response);
}

static void respond_after_commit(struct poll_waiter *waiter, const Holder *holder)
{
    struct agent *agent = waiter->watch->agent;
    struct poll_response *response = xmalloc(sizeof *response);
    *response =
        (struct poll_response){ .holder = message_copy(holder), .condition = waiter->condition };
    response->request = remove_waiter(waiter);
    agent_await_commit(agent, on_response_committed, response);
}

static void on_poll_timeout(evutil_socket_t, short, void *context)
{
    struct poll_waiter *waiter = context;
    const Holder *holder = long_poll_find_holder(waiter->watch->agent, waiter->watch->id);
    if (holder) /* otherwise an ACTION_CHANGED with its final state is queued */
        respond_after_commit(waiter, holder);
}

static void on_client_disconnected(void *context, struct http_request *request)
{
    struct poll_waiter *waiter = context;
    struct holder_watch *watch = waiter->watch;
    remove_waiter(waiter);
    http_reply_error(request, &CLIENT_DISCONNECTED_ERROR);
    if (!watch->waiters.count)
        abandon_watch(watch);
}

void long_poll_start(struct agent *agent, struct http_request *request, const Holder *holder,
                     enum poll_condition condition, uint64_t index, uint64_t wait_ms)
{
    struct holder_watch *watch = get_or_add_watch(agent, holder->claim->id);
    struct poll_waiter *waiter = xmalloc(sizeof *waiter);
    *waiter = (struct poll_waiter){
        .watch = watch, .request = request, .condition = condition, .index = holder->index
    };
    evtimer_del(watch->grace_timer);
    list_append(&watch->waiters, &waiter->link);
    bool has_changed = holder->index != index || holder->settled;
    if ((has_changed && is_wait_satisfied(holder, condition)) ||
        (condition != POLL_UNTIL_ENDED && !wait_ms))
        return respond_after_commit(waiter, holder);
    http_set_disconnect_callback(request, on_client_disconnected, waiter);
    if (condition != POLL_UNTIL_ENDED) {
        waiter->timer = evtimer_new(agent->loop, on_poll_timeout, waiter);
        evtimer_add(waiter->timer, TIMEVAL_MS(wait_ms));
    }
}

void long_poll_notify_change(struct agent *agent, const Holder *holder)
{
    struct holder_watch *watch = map_get(&agent->holder_watches, holder->claim->id);
    if (!watch)
        return;
    list_each (struct poll_waiter, waiter, &watch->waiters, link) {
        enum poll_condition condition = waiter->condition;
        if (holder->index > waiter->index && is_wait_satisfied(holder, condition))
            send_response(remove_waiter(waiter), holder, condition);
    }
    if (holder->state == HOLDER__STATE__ENDED && !string_is_empty(holder->error))
        field_set_message(&watch->ended, holder);
    else if (!watch->waiters.count && holder->state != HOLDER__STATE__WAITING)
        free_watch(watch);
}

void long_poll_fail_all(struct agent *agent, const struct error *err)
{
    map_each (struct holder_watch, watch, &agent->holder_watches) {
        list_each (struct poll_waiter, waiter, &watch->waiters, link)
            http_reply_error(remove_waiter(waiter), err);
        abandon_watch(watch);
    }
    map_done(&agent->holder_watches);
}
