#include "link/dialer.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/string_util.h"
#include "link/forwarder.h"
#include "link/leader_watcher.h"
#include "link/membership.h"
#include "link/service.h"

static constexpr uint64_t HELLO_REPLY_TIMEOUT_MS = 10000;
static constexpr uint64_t HEARTBEAT_MARGIN_MS = 2000;
static constexpr int MISSED_HEARTBEATS = 3;
static constexpr uint64_t ENROL_TIMEOUT_MS = 10000;
static constexpr uint64_t ENROL_RETRY_MS = 250;
static constexpr uint64_t RENEWAL_CHECK_MS = 60 * 60 * 1000;

struct dialer {
    const struct dialer_config *config;
    const struct dialer_events *events;
    void *context;
    struct membership membership;
    struct leader_watcher watcher;
    struct forwarder *forwarder;
    struct event *reconcile_event, *heartbeat_timer;
    struct error last_error;

    struct server_endpoint *leader; /* the session's server */
    struct grpc_stream *session;
    uint64_t epoch, heartbeat_timeout_ms;
    bool disconnect_event_pending;

    struct server_endpoint *enrolment_server;
    struct grpc_stream *enrolment;
    uint64_t enrol_after_ms;
    bool certificate_rejected; /* the leader does not accept the certificate */
    bool was_accepted;         /* the token is no longer used: it must not undo a node removal */

    bool finishing;
    void (*finished)(void *context);
    void *finish_context;
};

static void schedule_reconcile(struct dialer *dialer)
{
    event_active(dialer->reconcile_event, 0, 0);
}

static void report_failure(struct dialer *dialer, const char *reason)
{
    if (!dialer->finishing && !string_equal(dialer->last_error.text, reason))
        log_warning("%s", reason);
    error_fill(&dialer->last_error, dialer->certificate_rejected ? ERROR_DENIED : ERROR_UNAVAILABLE,
               "%s", reason);
    if (!dialer->session)
        forwarder_set_leader(dialer->forwarder, nullptr, &dialer->last_error);
}

static void end_session(struct dialer *dialer)
{
    if (dialer->session)
        grpc_cancel(TAKE(dialer->session));
    dialer->leader = nullptr;
    if (!*dialer->last_error.text)
        report_failure(dialer, "lost the leader");
    dialer->disconnect_event_pending = dialer->watcher.searching = true;
    event_del(dialer->heartbeat_timer);
    forwarder_set_leader(dialer->forwarder, nullptr, &dialer->last_error);
    schedule_reconcile(dialer);
}

void dialer_disconnect(struct dialer *dialer, const char *reason)
{
    if (!dialer->leader)
        return;
    report_failure(dialer, reason);
    server_endpoint_reconnect(dialer->leader);
}

static void on_heartbeat_timeout(evutil_socket_t, short, void *context)
{
    dialer_disconnect(context, "the leader stopped sending heartbeats");
}

static void on_message(void *context, const void *received)
{
    struct dialer *dialer = context;
    const ToAgent *message = received;
    if (message->body_case == TO_AGENT__BODY_REJECTED) {
        cleanup_free char *reason =
            xasprintf("the leader refuses this node: %s", message->rejected);
        dialer_disconnect(dialer, reason);
        return;
    }
    if (message->body_case == TO_AGENT__BODY_HELLO_REPLY) {
        if (!dialer->leader->local)
            log_info("connected to the leader at %s", dialer->leader->address);
        server_endpoint_reset_backoff(dialer->leader);
        dialer->heartbeat_timeout_ms =
            HEARTBEAT_MARGIN_MS + MISSED_HEARTBEATS * message->hello_reply->heartbeat_ms;
        dialer->last_error.text[0] = '\0';
        dialer->was_accepted = true;
        dialer->certificate_rejected = false;
        schedule_reconcile(dialer);
    }
    if (!dialer->leader->local)
        evtimer_add(dialer->heartbeat_timer, TIMEVAL_MS(dialer->heartbeat_timeout_ms));
    forwarder_set_leader(dialer->forwarder, dialer->leader->client, nullptr);
    dialer->events->received(dialer->context, message);
}

static void on_session_ended(void *context, const struct grpc_status *status)
{
    struct dialer *dialer = context;
    dialer->session = nullptr;
    dialer->certificate_rejected = status->code == GRPC_UNAUTHENTICATED;
    cleanup_free char *reason = xasprintf(
        "%s: %s", dialer->certificate_rejected ? "the leader refuses this node" : "lost the leader",
        string_or_default(status->message, "the connection was closed"));
    dialer_disconnect(dialer, reason);
}

static void begin_session(struct dialer *dialer, struct server_endpoint *leader)
{
    dialer->leader = leader;
    dialer->epoch = leader->epoch;
    dialer->watcher.searching = false;
    dialer->heartbeat_timeout_ms = HELLO_REPLY_TIMEOUT_MS;
    dialer->session = grpc_open_stream(leader->client, &link_methods[LINK_SESSION], nullptr,
                                       on_message, on_session_ended, dialer);
    if (!leader->local)
        evtimer_add(dialer->heartbeat_timer, TIMEVAL_MS(dialer->heartbeat_timeout_ms));
    dialer->events->connected(dialer->context);
}

static void on_enrolled(void *context, const void *issued, const struct grpc_status *status)
{
    struct dialer *dialer = context;
    dialer->enrolment = nullptr;
    struct server_endpoint *enrolment_server = TAKE(dialer->enrolment_server);
    struct error err;
    if (issued && membership_install_credentials(&dialer->membership, issued, &err) == 0) {
        dialer->certificate_rejected = false;
        /* Reconnect, so that each connection presents the new certificate. */
        list_each (struct server_endpoint, endpoint, &dialer->watcher.endpoints, link)
            if (!endpoint->local && endpoint != dialer->leader)
                server_endpoint_reconnect(endpoint);
        return;
    }
    if (!issued)
        error_fill(&err, ERROR_DENIED, "%s", status->message);
    error_prefix(&err, "cannot get a certificate from %s", enrolment_server->address);
    if (status->code == GRPC_PERMISSION_DENIED && !dialer->session &&
        !dialer->membership.own.certificate) {
        dialer->finishing = true;
        dialer->config->failed(dialer->config->context, &err);
        return;
    }
    report_failure(dialer, err.text);
    bool urgent = !dialer->session && status->code != GRPC_PERMISSION_DENIED;
    uint64_t delay_ms = urgent ? ENROL_RETRY_MS : ENROL_TIMEOUT_MS;
    dialer->enrol_after_ms = clock_get_uptime_ms() + delay_ms;
    schedule_reconcile(dialer);
}

static void request_certificate(struct dialer *dialer, struct server_endpoint *enrolment_server,
                                enum link_rpc rpc)
{
    if (dialer->enrolment)
        return;
    uint64_t now_ms = clock_get_uptime_ms();
    if (now_ms < dialer->enrol_after_ms) {
        evtimer_add(dialer->reconcile_event, TIMEVAL_MS(dialer->enrol_after_ms - now_ms));
        return;
    }
    cleanup_free char *request = signing_request_create_pem(dialer->membership.own.key);
    Enrollment enrolment = ENROLLMENT__INIT;
    enrolment.host = (char *)dialer->config->host;
    enrolment.request = request;
    if (rpc == LINK_JOIN)
        enrolment.token = (char *)string_or_default(dialer->config->token, "");
    dialer->enrolment_server = enrolment_server;
    dialer->enrolment =
        grpc_call(enrolment_server->client, &link_methods[rpc], &enrolment,
                  &(struct grpc_options){ .timeout_ms = ENROL_TIMEOUT_MS }, on_enrolled, dialer);
}

/* Returns the server to request a certificate from, or nullptr. A server on the local socket needs
 * no token; a remote one does. */
static struct server_endpoint *find_enrolment_server(const struct dialer *dialer,
                                                     struct server_endpoint *leader)
{
    struct server_endpoint *first =
        list_first(&dialer->watcher.endpoints, struct server_endpoint, link);
    if (dialer->was_accepted && dialer->certificate_rejected)
        return nullptr;
    if (first->local)
        return first->responsive && dialer->watcher.endpoints.count > 1 ? first : nullptr;
    return string_is_empty(dialer->config->token) ? nullptr : leader;
}

static void connect_or_enrol(struct dialer *dialer, struct server_endpoint *leader)
{
    bool has_credentials = (leader && leader->local) || (membership_is_valid(&dialer->membership) &&
                                                         !dialer->certificate_rejected);
    struct server_endpoint *enrolment_server =
        has_credentials ? nullptr : find_enrolment_server(dialer, leader);
    if (enrolment_server)
        request_certificate(dialer, enrolment_server, LINK_JOIN);
    else if (leader) /* without credentials, to get the rejection reason */
        begin_session(dialer, leader);
}

/* Chooses the next action from the current state. Every state change schedules this. */
static void on_reconcile_event(evutil_socket_t, short, void *context)
{
    struct dialer *dialer = context;
    if (dialer->finishing) {
        if (!dialer->session && dialer->finished)
            TAKE(dialer->finished)(dialer->finish_context);
        return;
    }
    evtimer_add(dialer->reconcile_event, TIMEVAL_MS(RENEWAL_CHECK_MS));
    struct server_endpoint *leader = leader_watcher_get_leader(&dialer->watcher);
    if (dialer->session && leader && leader->epoch > dialer->epoch)
        dialer_disconnect(dialer, "another server became the leader");
    else if (dialer->disconnect_event_pending) {
        dialer->disconnect_event_pending = false;
        schedule_reconcile(dialer);
        dialer->events->disconnected(dialer->context, &dialer->last_error);
    } else if (!dialer->session)
        connect_or_enrol(dialer, leader);
    else if (dialer->was_accepted && membership_needs_renewal(&dialer->membership))
        request_certificate(dialer, dialer->leader, dialer->leader->local ? LINK_JOIN : LINK_RENEW);
}

static void on_endpoint_closing(void *context, const struct server_endpoint *endpoint)
{
    struct dialer *dialer = context;
    if (endpoint == dialer->enrolment_server) {
        grpc_cancel(TAKE(dialer->enrolment));
        dialer->enrolment_server = nullptr;
    }
    if (endpoint == dialer->leader)
        end_session(dialer);
}

static void on_endpoint_status_changed(void *context, const char *reason)
{
    struct dialer *dialer = context;
    bool any_responsive = false;
    list_each (struct server_endpoint, endpoint, &dialer->watcher.endpoints, link)
        any_responsive |= endpoint->responsive;
    if (reason && !any_responsive &&
        !dialer->certificate_rejected) /* a rejection takes precedence */
        report_failure(dialer, reason);
    schedule_reconcile(dialer);
}

static SSL_CTX *create_client_context(void *context)
{
    return membership_create_client_context(&((struct dialer *)context)->membership);
}

static const struct leader_watcher_events watcher_events = {
    .closing = on_endpoint_closing,
    .status_changed = on_endpoint_status_changed,
    .tls = create_client_context,
};

int dialer_open(struct event_base *loop, const struct dialer_config *config,
                const struct dialer_events *events, void *context, struct dialer **ret,
                struct error *err)
{
    struct dialer *dialer = xmalloc(sizeof *dialer);
    *dialer = (struct dialer){
        .config = config,
        .events = events,
        .context = context,
        .watcher = { loop, &watcher_events, dialer, random_create_seeded(), .searching = true },
        .forwarder = forwarder_new(loop),
        .reconcile_event = evtimer_new(loop, on_reconcile_event, dialer),
        .heartbeat_timer = evtimer_new(loop, on_heartbeat_timeout, dialer),
        .last_error = { ERROR_UNAVAILABLE, "no server leads yet" },
    };
    int result =
        membership_load(&dialer->membership, config->directory, config->host, config->token, err);
    if (result == 0 && !*dialer->membership.pin && !strchr(config->addresses[0], '/'))
        result = error_set(err, ERROR_INVALID,
                           "this node has not joined yet: give it --token, from `berth token "
                           "create --role node` on a server");
    if (result < 0) {
        dialer_close(dialer);
        return -1;
    }
    for (size_t i = 0; i < config->address_count; i++)
        leader_watcher_add_server(&dialer->watcher, config->addresses[i]);
    *ret = dialer;
    return 0;
}

void dialer_close(struct dialer *dialer)
{
    if (!dialer)
        return;
    if (dialer->session)
        grpc_cancel(TAKE(dialer->session));
    if (dialer->enrolment)
        grpc_cancel(dialer->enrolment);
    forwarder_free(dialer->forwarder);
    leader_watcher_done(&dialer->watcher);
    membership_done(&dialer->membership);
    event_free(dialer->reconcile_event);
    event_free(dialer->heartbeat_timer);
    free(dialer);
}

void dialer_send(struct dialer *dialer, const ToServer *message)
{
    if (dialer->session && !dialer->finishing)
        grpc_send(dialer->session, message);
}

void dialer_finish(struct dialer *dialer, void (*done)(void *context), void *context)
{
    dialer->finishing = true;
    dialer->finished = done;
    dialer->finish_context = context;
    if (dialer->session)
        grpc_close_send(dialer->session);
    schedule_reconcile(dialer);
}

struct forwarder_request *dialer_forward(struct dialer *dialer, const ForwardRequest *request,
                                         forward_done_fn *done, void *context)
{
    return forwarder_send(dialer->forwarder, request, done, context);
}
