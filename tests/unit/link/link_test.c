/* The link between real dialers and a real server, including messages that a correct agent never
 * sends. */
#include "base/file.h"
#include "base/string_util.h"
#include "base/system/process.h"
#include "core/state/state.h"
#include "grpc_port.h"
#include "link/membership.h"
#include "loop.h"
#include "model/link_protocol.h"
#include "model/message.h"
#include "server/internal.h"

#include <openssl/ssl.h>
#include <signal.h>
#include <sys/resource.h>

static struct fixture {
    char directory[32];
    struct event_base *loop;
    struct server_config config;
    struct server *server;
    char *address, *token;
    bool started;
    struct error err;
} fixture;

/* A minimal agent: it sends a hello and responds to heartbeats. */
struct test_agent {
    struct dialer_config config;
    struct dialer *dialer;
    const char *claimed_name;
    uint64_t seen_epoch, epoch;
    uint32_t protocol, stalls;
    Relay *relay;
    struct error reason;
};

static void on_connected(void *context)
{
    struct test_agent *agent = context;
    Host host = HOST__INIT;
    host.name = (char *)string_or_default(agent->claimed_name, agent->config.host);
    host.boot_id = host.journal_id = "1";
    Hello hello = HELLO__INIT;
    hello.protocol = agent->protocol ? agent->protocol : LINK_PROTOCOL;
    hello.host = &host;
    hello.epoch = agent->seen_epoch;
    ToServer message = TO_SERVER__INIT;
    message.body_case = TO_SERVER__BODY_HELLO;
    message.hello = &hello;
    dialer_send(agent->dialer, &message);
}

static void on_received(void *context, const ToAgent *message)
{
    struct test_agent *agent = context;
    bool stalled = message->body_case == TO_AGENT__BODY_STALLED;
    if (message->body_case == TO_AGENT__BODY_HELLO_REPLY)
        agent->epoch = message->hello_reply->epoch;
    if (message->body_case == TO_AGENT__BODY_HEARTBEAT || stalled) {
        Empty heartbeat = EMPTY__INIT;
        ToServer response = TO_SERVER__INIT;
        response.body_case = TO_SERVER__BODY_HEARTBEAT;
        response.heartbeat = &heartbeat;
        dialer_send(agent->dialer, &response);
        agent->stalls += stalled;
    }
    if (message->body_case == TO_AGENT__BODY_RELAY)
        field_set_message(&agent->relay, message->relay);
}

static void on_failure(void *context, const struct error *reason)
{
    ((struct test_agent *)context)->reason = *reason;
}

static void open_agent(struct test_agent *agent, const char *host)
{
    static const struct dialer_events events = { on_connected, on_received, on_failure };
    char *directory = xasprintf("%s/%s", fixture.directory, host);
    agent->config = (struct dialer_config){ .host = host,
                                            .directory = directory,
                                            .token = fixture.token,
                                            .address_count = 1,
                                            .addresses = &fixture.address,
                                            .failed = on_failure,
                                            .context = agent };
    assert_int_equal(
        dialer_open(fixture.loop, &agent->config, &events, agent, &agent->dialer, &fixture.err), 0);
}

static void close_agent(struct test_agent *agent)
{
    dialer_close(agent->dialer);
    message_free(agent->relay);
    free((char *)agent->config.directory);
    *agent = (struct test_agent){};
}

static void send_relay(struct test_agent *agent, Relay__Kind kind, const char *id, const char *peer)
{
    Relay relay = RELAY__INIT;
    relay.kind = kind;
    relay.id = (char *)id;
    relay.peer = (char *)peer;
    ToServer message = TO_SERVER__INIT;
    message.body_case = TO_SERVER__BODY_RELAY;
    message.relay = &relay;
    dialer_send(agent->dialer, &message);
}

static void ignore_callback(void *)
{
}

static void ignore_leading(void *, bool)
{
}

static void ignore_event(void *, const Event *)
{
}

static void ignore_change(void *, const char *)
{
}

static int check_join_token(void *, const char *token, struct error *err)
{
    return string_equal(token, fixture.token) ? 0 : error_set(err, ERROR_DENIED, "wrong token");
}

static void on_started(void *, const struct error *err)
{
    assert_null(err);
    fixture.started = true;
}

static int set_up(void **node_timeout_ms)
{
    static const struct server_observer observer = {
        .leading = ignore_leading,
        .leadership_lost = ignore_callback,
        .event = ignore_event,
        .changed = ignore_change,
        .admit = check_join_token,
    };
    fixture = (struct fixture){ .directory = "/tmp/berth-link-XXXXXX", .loop = event_base_new() };
    fixture.config = (struct server_config){
        .directory = mkdtemp(fixture.directory),
        .listen = "127.0.0.1:0",
        .node_timeout_ms = *node_timeout_ms ? *(uint64_t *)*node_timeout_ms : 600000,
        .sweep_every_ms = 600000,
        .started = on_started,
    };
    assert_int_equal(server_open(fixture.loop, &fixture.config, &fixture.server, &fixture.err), 0);
    server_set_observer(fixture.server, &observer, nullptr);
    run_until(fixture.loop, fixture.started);
    fixture.address = xasprintf("127.0.0.1:%u", get_server_port(fixture.server->port));
    fixture.token = xasprintf(TOKEN_PREFIX "%s_secret", server_get_pin(fixture.server));
    return 0;
}

static int tear_down(UNUSED_STATE)
{
    server_close(fixture.server);
    event_base_free(fixture.loop);
    free(fixture.address);
    free(fixture.token);
    const char *remove[] = { "rm", "-r", fixture.directory, nullptr };
    return process_run(&(struct process_command){ .argv = remove }, nullptr, &fixture.err);
}

static void test_hello_must_match_certificate_node_name(UNUSED_STATE)
{
    struct test_agent agent = { .claimed_name = "other" };
    open_agent(&agent, "a");
    run_until(fixture.loop, agent.reason.code);
    assert_non_null(strstr(agent.reason.text, "its certificate is for node a"));
    assert_int_equal(map_get_count(&server_get_core(fixture.server)->nodes), 0);
    close_agent(&agent);
}

static void test_protocol_mismatch_is_rejected_with_upgrade_hint(UNUSED_STATE)
{
    struct test_agent agent = { .protocol = LINK_PROTOCOL + 1 };
    open_agent(&agent, "a");
    run_until(fixture.loop, agent.reason.code);
    assert_non_null(strstr(agent.reason.text, "upgrade"));
    close_agent(&agent);
}

static void test_longest_name_fits_a_certificate(UNUSED_STATE)
{
    cleanup_free char *name = xasprintf("%0128d", 1);
    struct test_agent agent = {};
    open_agent(&agent, name);
    run_until(fixture.loop, agent.epoch);
    close_agent(&agent);
}

static void test_epoch_exceeds_highest_seen_by_node(UNUSED_STATE)
{
    uint64_t seen = server_get_counters(fixture.server).epoch + 1000000000;
    struct test_agent agent = { .seen_epoch = seen };
    open_agent(&agent, "a");
    run_until(fixture.loop, agent.epoch);
    assert_true(agent.epoch > seen);
    close_agent(&agent);
}

static struct membership load_membership(const char *directory)
{
    struct membership membership;
    assert_int_equal(membership_load(&membership, directory, "a", "", &fixture.err), 0);
    return membership;
}

static void shorten_certificate(const char *directory, int days)
{
    struct membership membership = load_membership(directory);
    X509 *certificate = membership.own.certificate;
    X509_time_adj_ex(X509_getm_notAfter(certificate), days, 0, nullptr);
    assert_true(X509_sign(certificate, fixture.server->authority.key, EVP_sha256()) > 0);
    cleanup_free char *text = certificate_to_pem(certificate);
    cleanup_free char *path = xasprintf("%s/host.crt", directory);
    assert_int_equal(file_write(path, text, strlen(text), 0600, &fixture.err), 0);
    membership_done(&membership);
}

static bool is_certificate_renewed(const char *directory)
{
    struct membership membership = load_membership(directory);
    bool fresh = !membership_needs_renewal(&membership);
    membership_done(&membership);
    return fresh;
}

static void test_certificate_is_renewed_unless_expired(UNUSED_STATE)
{
    cleanup_free char *directory = xasprintf("%s/a", fixture.directory);
    struct test_agent agent = {};
    open_agent(&agent, "a");
    run_until(fixture.loop, agent.epoch);
    close_agent(&agent);
    *fixture.token = '\0';

    shorten_certificate(directory, 10);
    assert_false(is_certificate_renewed(directory));
    open_agent(&agent, "a");
    run_until(fixture.loop, is_certificate_renewed(directory));
    close_agent(&agent);

    shorten_certificate(directory, -1);
    open_agent(&agent, "a");
    run_until(fixture.loop, agent.reason.code);
    assert_non_null(strstr(agent.reason.text, "expired"));
    close_agent(&agent);
}

static void on_forward_failed(void *context, const ForwardReply *, const struct error *err)
{
    assert_non_null(err);
    on_failure(context, err);
}

static void test_node_certificate_is_rejected_as_server(UNUSED_STATE)
{
    struct credentials host = { key_generate(), nullptr };
    host.certificate = authority_certify_node(&fixture.server->authority, host.key, "a");
    struct grpc_server_config config = {
        .address = "127.0.0.1:0",
        .tls =
            credentials_create_server_context(&host, fixture.server->authority.certificate, false),
    };
    struct grpc_server *impostor;
    assert_int_equal(grpc_server_open(fixture.loop, &config, &impostor, &fixture.err), 0);
    field_take(&fixture.address, xasprintf("127.0.0.1:%u", get_server_port(impostor)));
    struct test_agent agent = {};
    open_agent(&agent, "b");
    dialer_forward(agent.dialer, &(ForwardRequest)FORWARD_REQUEST__INIT, on_forward_failed, &agent);
    run_until(fixture.loop, agent.reason.code);
    assert_non_null(strstr(agent.reason.text, "certificate"));
    close_agent(&agent);
    grpc_server_free(impostor);
    SSL_CTX_free(config.tls);
    credentials_done(&host);
}

static void on_relay_received(void *context, const Relay *relay)
{
    *(Relay **)context = message_copy(relay);
}

static void test_node_cannot_access_other_nodes_relay(UNUSED_STATE)
{
    struct test_agent owner = {}, other = {};
    open_agent(&owner, "a");
    open_agent(&other, "b");
    run_until(fixture.loop, owner.epoch && other.epoch);
    struct test_agent api = {};
    assert_int_equal(server_fetch_log(fixture.server, "a", &(Relay)RELAY__INIT, on_relay_received,
                                      &api.relay, &fixture.err),
                     0);
    run_until(fixture.loop, owner.relay);

    send_relay(&other, RELAY__KIND__END, owner.relay->id, "");
    send_relay(&other, RELAY__KIND__FETCH_LOG, "log", "a");
    send_relay(&other, RELAY__KIND__FETCH_DISK, "disk", "a");
    run_until(fixture.loop, other.relay);
    assert_string_equal(other.relay->error,
                        "no allocation on this node has an ephemeral disk on that node");
    assert_null(api.relay);

    close_agent(&owner);
    run_until(fixture.loop, api.relay);
    assert_non_null(strstr(api.relay->error, "lost its connection"));
    close_agent(&api);
    close_agent(&other);
}

/* Otherwise a full disk would get healthy hosts fenced. */
static void test_heartbeats_continue_while_store_is_unwritable(UNUSED_STATE)
{
    struct test_agent agent = {};
    open_agent(&agent, "a");
    run_until(fixture.loop, agent.epoch);
    struct rlimit limit;
    getrlimit(RLIMIT_FSIZE, &limit);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){ 1, limit.rlim_max });
    term_save_cluster(fixture.server->term);
    run_until(fixture.loop, server_check_writable(fixture.server, &fixture.err) < 0);
    run_until(fixture.loop, agent.stalls >= 3);
    setrlimit(RLIMIT_FSIZE, &limit);
    close_agent(&agent);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    signal(SIGPIPE, SIG_IGN);
    const struct CMUnitTest tests[] = {
        TEST(test_hello_must_match_certificate_node_name),
        TEST(test_protocol_mismatch_is_rejected_with_upgrade_hint),
        TEST(test_longest_name_fits_a_certificate),
        TEST(test_epoch_exceeds_highest_seen_by_node),
        TEST(test_certificate_is_renewed_unless_expired),
        TEST(test_node_certificate_is_rejected_as_server),
        TEST(test_node_cannot_access_other_nodes_relay),
        cmocka_unit_test_prestate_setup_teardown(test_heartbeats_continue_while_store_is_unwritable,
                                                 set_up, tear_down, &(uint64_t){ 1000 }),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
