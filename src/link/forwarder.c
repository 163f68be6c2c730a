#include "link/forwarder.h"

#include "base/clock.h"
#include "base/list.h"
#include "base/string_util.h"
#include "link/service.h"
#include "model/message.h"

/* Long enough for the election that follows a leader's crash. */
static constexpr uint64_t LEADER_WAIT_TIMEOUT_MS = 5000;
static constexpr uint64_t RETRY_MS = 25;

struct forwarder {
    struct event_base *loop;
    struct grpc_client *leader;
    struct error last_error;
    struct list requests;
};

struct forwarder_request {
    struct link link;
    struct forwarder *forwarder;
    ForwardRequest *request;
    struct grpc_stream *call;
    struct event *timer;
    uint64_t deadline_ms; /* of the wait for a leader */
    struct error failure; /* the error of the last attempt */
    bool not_retryable, deadline_extended;
    forward_done_fn *done;
    void *context;
};

void forwarder_cancel_request(struct forwarder_request *forwarded)
{
    if (forwarded->call)
        grpc_cancel(forwarded->call);
    list_remove(&forwarded->link);
    event_free(forwarded->timer);
    message_free(forwarded->request);
    free(forwarded);
}

static void finish_request(struct forwarder_request *forwarded, const ForwardReply *reply,
                           const struct error *err)
{
    list_remove(&forwarded->link);
    forwarded->done(forwarded->context, reply, err);
    forwarder_cancel_request(forwarded);
}

static void handle_call_failure(struct forwarder_request *forwarded, bool may_have_acted,
                                const char *reason)
{
    forwarded->call = nullptr;
    forwarded->not_retryable = may_have_acted && !string_equal(forwarded->request->method, "GET");
    if (may_have_acted && !forwarded->deadline_extended) { /* a blocking query may be minutes old */
        forwarded->deadline_extended = true;
        forwarded->deadline_ms = clock_get_uptime_ms() + LEADER_WAIT_TIMEOUT_MS;
    }
    error_fill(&forwarded->failure, ERROR_UNAVAILABLE,
               forwarded->not_retryable ? "lost the leader, which may have acted on the request: %s"
                                        : "cannot reach the leader: %s",
               reason);
    evtimer_add(forwarded->timer, TIMEVAL_MS(RETRY_MS));
}

static void on_reply(void *context, const void *reply, const struct grpc_status *status)
{
    struct forwarder_request *forwarded = context;
    bool refused = status->is_from_peer && status->code != GRPC_FAILED_PRECONDITION;
    if (!reply && !refused) {
        handle_call_failure(forwarded, status->sent && !status->is_from_peer, status->message);
        return;
    }
    forwarded->call = nullptr;
    error_fill(&forwarded->failure,
               status->code == GRPC_UNAUTHENTICATED ? ERROR_DENIED : ERROR_UNAVAILABLE, "%s",
               status->message);
    finish_request(forwarded, reply, reply ? nullptr : &forwarded->failure);
}

static void try_send_request(struct forwarder_request *forwarded)
{
    struct forwarder *forwarder = forwarded->forwarder;
    if (forwarder->leader) {
        event_del(forwarded->timer);
        forwarded->call = grpc_call(forwarder->leader, &link_methods[LINK_FORWARD],
                                    forwarded->request, nullptr, on_reply, forwarded);
        return;
    }
    if (forwarder->last_error.code == ERROR_DENIED)
        forwarded->deadline_ms = 0;
    uint64_t now_ms = clock_get_uptime_ms();
    uint64_t remaining_ms = forwarded->deadline_ms > now_ms ? forwarded->deadline_ms - now_ms : 0;
    evtimer_add(forwarded->timer, TIMEVAL_MS(remaining_ms + 1));
}

static void on_timer(evutil_socket_t, short, void *context)
{
    struct forwarder_request *forwarded = context;
    const struct forwarder *forwarder = forwarded->forwarder;
    if (!forwarded->not_retryable && clock_get_uptime_ms() < forwarded->deadline_ms)
        try_send_request(forwarded);
    else if (forwarded->not_retryable || forwarder->leader)
        finish_request(forwarded, nullptr, &forwarded->failure);
    else
        finish_request(forwarded, nullptr, &forwarder->last_error);
}

struct forwarder_request *forwarder_send(struct forwarder *forwarder, const ForwardRequest *request,
                                         forward_done_fn *done, void *context)
{
    struct forwarder_request *forwarded = xmalloc(sizeof *forwarded);
    *forwarded = (struct forwarder_request){
        .forwarder = forwarder,
        .request = message_copy(request),
        .timer = evtimer_new(forwarder->loop, on_timer, forwarded),
        .deadline_ms = clock_get_uptime_ms() + LEADER_WAIT_TIMEOUT_MS,
        .done = done,
        .context = context,
    };
    list_append(&forwarder->requests, &forwarded->link);
    try_send_request(forwarded);
    return forwarded;
}

void forwarder_set_leader(struct forwarder *forwarder, struct grpc_client *leader,
                          const struct error *last_error)
{
    if (!leader)
        forwarder->last_error = *last_error;
    if (leader && leader == forwarder->leader)
        return;
    forwarder->leader = leader;
    list_each (struct forwarder_request, forwarded, &forwarder->requests, link) {
        if (forwarded->call) {
            grpc_cancel(forwarded->call);
            handle_call_failure(forwarded, true, "it lost leadership or stopped responding");
        } else if (!forwarded->not_retryable) {
            try_send_request(forwarded);
        }
    }
}

struct forwarder *forwarder_new(struct event_base *loop)
{
    struct forwarder *forwarder = xcalloc(1, sizeof *forwarder);
    forwarder->loop = loop;
    forwarder_set_leader(forwarder, nullptr,
                         &(struct error){ ERROR_UNAVAILABLE, "no server leads yet" });
    return forwarder;
}

void forwarder_free(struct forwarder *forwarder)
{
    if (!forwarder)
        return;
    forwarder_set_leader(forwarder, nullptr,
                         &(struct error){ ERROR_UNAVAILABLE, "berth is stopping" });
    while (forwarder->requests.count)
        finish_request(list_first(&forwarder->requests, struct forwarder_request, link), nullptr,
                       &forwarder->last_error);
    free(forwarder);
}
