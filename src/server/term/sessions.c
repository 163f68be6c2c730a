/* The leader's side of each agent's Session stream. */
#include "base/log.h"
#include "base/string_util.h"
#include "core/query.h"
#include "server/internal.h"

/* Greater than any Unix time in milliseconds, and low enough that increments cannot overflow. */
static constexpr uint64_t EPOCH_MAX = UINT64_C(1) << 48;
static constexpr size_t RELAY_BACKLOG_MAX_BYTES = 16 << 20;

struct agent_session {
    struct link link; /* in term->streams */
    struct term *term;
    struct grpc_stream *stream; /* nullptr after the session has ended */
    char *node;                 /* on the Unix socket, nullptr until the Hello */
    bool is_accepted;
    uint64_t sent_revision;
    size_t reference_count;
};

static bool is_current_session(const struct agent_session *session)
{
    return session->is_accepted && map_get(&session->term->sessions, session->node) == session;
}

static void detach_session(struct agent_session *session)
{
    map_remove(&session->term->sessions, session->node);
    relay_abort_transfers(session->term, session->node);
}

struct agent_session *session_acquire(struct term *term, const char *node, bool should_detach)
{
    struct agent_session *session = map_get(&term->sessions, node);
    if (!session)
        return nullptr;
    session->reference_count++;
    if (should_detach)
        detach_session(session);
    return session;
}

void session_release(struct agent_session *session)
{
    if (!session || --session->reference_count)
        return;
    free(session->node);
    free(session);
}

void session_end(struct agent_session *session, enum grpc_code code, const char *reason)
{
    if (!session || !session->stream)
        return;
    if (is_current_session(session)) {
        detach_session(session);
        core_disconnect(term_begin_input(session->term), session->node);
    }
    grpc_finish(TAKE(session->stream), code, "%s", reason);
    list_remove(&session->link);
    session_release(session);
}

void sessions_close(struct term *term)
{
    list_each (struct agent_session, session, &term->streams, link)
        session_end(session, GRPC_UNAVAILABLE, "it no longer leads");
    map_done(&term->sessions);
    map_done(&term->transfers);
}

static void on_operation_ready(void *context, const Operation *operation,
                               const OperationResult *failure)
{
    struct agent_session *session = context;
    if (failure && session->stream && is_current_session(session)) {
        ToServer message = TO_SERVER__INIT;
        message.body_case = TO_SERVER__BODY_RESULT;
        message.result = (OperationResult *)failure;
        core_handle_agent_message(term_begin_input(session->term), session->node, &message);
    } else if (!failure && session->stream && server_is_leader(session->term->server)) {
        ToAgent message = TO_AGENT__INIT;
        message.body_case = TO_AGENT__BODY_OPERATION;
        message.operation = (Operation *)operation;
        grpc_send(session->stream, &message);
    }
    session_release(session);
}

/* The agent must receive a commit's revision before any message that depends on that commit. */
static void send_revision(struct agent_session *session)
{
    ToAgent message = TO_AGENT__INIT;
    message.body_case = TO_AGENT__BODY_STORE_REVISION;
    message.store_revision = committer_get_revision(session->term->committer);
    if (message.store_revision != session->sent_revision)
        grpc_send(session->stream, &message);
    session->sent_revision = message.store_revision;
}

void session_send_effect(struct agent_session *session, const struct effect *effect)
{
    if (!session || !session->stream)
        return;
    if (effect_get_body_case(effect) == TO_AGENT__BODY_HELLO_REPLY) {
        grpc_send_packed(session->stream, effect->data, effect->size);
        session->sent_revision = 0; /* the agent ignores messages before the HelloReply */
        return send_revision(session);
    }
    send_revision(session);
    if (effect_get_body_case(effect) != TO_AGENT__BODY_OPERATION) {
        grpc_send_packed(session->stream, effect->data, effect->size);
        return;
    }
    cleanup_message ToAgent *message =
        message_unpack(&to_agent__descriptor, effect->data, effect->size);
    session->reference_count++;
    secret_files_read(session->term, TAKE(message->operation), on_operation_ready, session);
}

void session_send_stalled(struct agent_session *session, const char *reason)
{
    ToAgent message = TO_AGENT__INIT;
    message.body_case = TO_AGENT__BODY_STALLED;
    message.stalled = (char *)reason;
    if (session && session->stream)
        grpc_send(session->stream, &message);
}

bool session_send_relay(struct term *term, const char *node, const Relay *relay)
{
    const struct agent_session *session = map_get(&term->sessions, node);
    if (!session ||
        (relay->data.len && grpc_get_backlog_bytes(session->stream) > RELAY_BACKLOG_MAX_BYTES))
        return false;
    ToAgent message = TO_AGENT__INIT;
    message.body_case = TO_AGENT__BODY_RELAY;
    message.relay = (Relay *)relay;
    grpc_send(session->stream, &message);
    return true;
}

/* Returns true once per node, which bounds the elections that a faulty node can cause. */
static bool use_election_quota(struct server *server, const char *node)
{
    if (map_get(&server->election_triggers, node))
        return false;
    map_put(&server->election_triggers, node, server);
    return true;
}

/* A revision in `hello` that the store lacks proves a rollback, and the next term recovers from it.
 * The store has elected this server, so a higher epoch also predates a rollback, and came from a
 * clock that was ahead. */
static int check_store_is_current(struct term *term, const Hello *hello, struct error *err)
{
    struct server *server = term->server;
    const char *node = hello->host->name;
    if (term->cluster->restored)
        return error_set(err, ERROR_UNAVAILABLE, "the server is about to start a recovery");
    if (term_is_revision_lost(term, hello->store_revision)) {
        if (!core_is_recovering(term->core) || use_election_quota(server, node))
            term_restart_after_rollback(term, hello->store_revision, node);
    } else if (hello->epoch <= term->cluster->epoch) {
        return 0;
    } else if (hello->epoch <= EPOCH_MAX && use_election_quota(server, node)) {
        server_raise_epoch(server, hello->epoch);
    }
    return error_set(err, ERROR_UNAVAILABLE,
                     "the server's records are older than those of the agent's last leader");
}

static int accept_session(struct agent_session *session, const Hello *hello, struct error *err)
{
    struct term *term = session->term;
    const char *node = hello->host->name;
    /* Flush the effects for the previous connection, so that they are not sent on this one. */
    term_run_core(term);
    if (!stream_is_local(session->stream)) { /* the node may have been removed meanwhile */
        cleanup_free char *authenticated = stream_authenticate_node(term, session->stream, err);
        if (!authenticated)
            return -1;
        if (!string_equal(authenticated, node))
            return error_set(err, ERROR_DENIED, "its certificate is for node %s", authenticated);
    }
    if (check_store_is_current(term, hello, err) < 0 ||
        core_connect(term_begin_input(term), hello, err) < 0)
        return -1;
    struct agent_session *previous = session_acquire(term, node, true);
    session_end(previous, GRPC_ABORTED, "this node opened a new session");
    session_release(previous);
    if (!session->node)
        session->node = xstrdup(node);
    session->is_accepted = true;
    map_put(&term->sessions, node, session);
    return 0;
}

static void handle_hello(struct agent_session *session, const ToServer *message)
{
    struct error err;
    if (message->body_case != TO_SERVER__BODY_HELLO || !message->hello->host)
        error_fill(&err, ERROR_INVALID, "its first message was not a Hello");
    else if (accept_session(session, message->hello, &err) == 0)
        return;
    log_warning("refused node %s at %s: %s",
                string_or_default(session->node, "on the local socket"),
                grpc_get_peer_address(session->stream), err.text);
    ToAgent rejection = TO_AGENT__INIT;
    rejection.body_case = TO_AGENT__BODY_REJECTED;
    rejection.rejected = err.text;
    grpc_send(session->stream, &rejection);
    session_end(session, GRPC_PERMISSION_DENIED, err.text);
}

static void on_session_message(void *context, const void *received)
{
    struct agent_session *session = context;
    const ToServer *message = received;
    if (!session->is_accepted)
        handle_hello(session, message);
    else if (!is_current_session(session))
        return;
    else if (message->body_case == TO_SERVER__BODY_RELAY)
        relay_handle_message(session->term, session->node, message->relay);
    else
        core_handle_agent_message(term_begin_input(session->term), session->node, message);
}

static void on_session_ended(void *context, const struct grpc_status *status)
{
    session_end(context, status->code, "the session has ended");
}

void handle_session(void *context, struct grpc_stream *stream, const void *)
{
    struct term *term = stream_require_leader(context, stream);
    char *node = nullptr;
    if (!term || (!stream_is_local(stream) && !(node = stream_require_node(term, stream))))
        return;
    struct agent_session *session = xmalloc(sizeof *session);
    *session = (struct agent_session){
        .term = term, .stream = stream, .node = node, .reference_count = 1
    };
    list_append(&term->streams, &session->link);
    grpc_set_callbacks(stream, on_session_message, on_session_ended, session);
}
