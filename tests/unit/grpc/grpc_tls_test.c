/* TCP and TLS on loopback, and the server's limits on anonymous peers. */
#include "grpc_fixture.h"

#include "grpc_port.h"

#include <openssl/ssl.h>

/* A certificate for localhost that is its own authority. */
static struct tls_identity {
    EVP_PKEY *key;
    X509 *certificate;
} trusted_identity, untrusted_identity;

static struct tls_identity create_identity(void)
{
    struct tls_identity made = { EVP_EC_gen("P-256"), X509_new() };
    X509_NAME *name = X509_get_subject_name(made.certificate);
    X509_NAME_add_entry_by_txt(name, "CN", MBSTRING_ASC, (const uint8_t *)"localhost", -1, -1, 0);
    X509_set_issuer_name(made.certificate, name);
    X509_gmtime_adj(X509_getm_notBefore(made.certificate), -3600);
    X509_gmtime_adj(X509_getm_notAfter(made.certificate), 3600);
    X509_set_pubkey(made.certificate, made.key);
    assert_true(X509_sign(made.certificate, made.key, EVP_sha256()));
    return made;
}

static SSL_CTX *create_tls_context(const struct tls_identity *own,
                                   const struct tls_identity *trusted)
{
    SSL_CTX *tls = SSL_CTX_new(TLS_method());
    if (own) {
        SSL_CTX_use_certificate(tls, own->certificate);
        SSL_CTX_use_PrivateKey(tls, own->key);
    }
    X509_STORE_add_cert(SSL_CTX_get_cert_store(tls), trusted->certificate);
    SSL_CTX_set_verify(tls, SSL_VERIFY_PEER, nullptr);
    return tls;
}

static struct fixture *start_test_server(void **state, struct grpc_server_config config)
{
    config.address = "127.0.0.1:0";
    config.tls = create_tls_context(&trusted_identity, &trusted_identity);
    start_server(*state, config);
    SSL_CTX_free(config.tls);
    return *state;
}

static void create_tls_client(struct fixture *fixture, const struct tls_identity *own,
                              const struct tls_identity *trusted, const char *server_name)
{
    cleanup_free char *address = xasprintf("localhost:%u", get_server_port(fixture->server));
    SSL_CTX *tls = create_tls_context(own, trusted);
    create_client(fixture, (struct grpc_client_config){
                               .address = address, .tls = tls, .server_name = server_name });
    SSL_CTX_free(tls);
}

static void test_authenticated_peer_can_send_large_messages(void **state)
{
    struct fixture *fixture = start_test_server(state, (struct grpc_server_config){});
    create_tls_client(fixture, &trusted_identity, &trusted_identity, "localhost");
    cleanup_free char *value = make_padding(20 << 20);
    assert_int_equal(call_and_wait(fixture, &echo, "", value, nullptr).value_bytes, 20 << 20);
    assert_true(fixture->had_certificate);

    struct call_result result = {};
    struct grpc_stream *stream =
        grpc_open_stream(fixture->client, &chat, nullptr, on_message, on_stream_ended, &result);
    run_until(fixture->loop, fixture->open_streams.count);
    assert_string_equal(grpc_get_peer_address(fixture->open_streams.items[0]), "127.0.0.1");
    Pair message = make_pair("", "goodbye");
    grpc_send(stream, &message);
    grpc_client_free(TAKE(fixture->client));
    run_until(fixture->loop, fixture->cancelled_count);
    assert_int_equal(fixture->handled_count, 2);
    assert_non_null(grpc_get_peer_certificate(fixture->open_streams.items[0]));
}

static void test_anonymous_peer_has_size_limits(void **state)
{
    struct fixture *fixture = start_test_server(state, (struct grpc_server_config){});
    create_tls_client(fixture, nullptr, &trusted_identity, nullptr);
    assert_string_equal(call_and_wait(fixture, &echo, "", "join", nullptr).value, "join");
    assert_false(fixture->had_certificate);
    cleanup_free char *value = make_padding(GRPC_ANONYMOUS_MESSAGE_MAX_BYTES);
    assert_int_equal(call_and_wait(fixture, &echo, "", value, nullptr).status.code,
                     GRPC_RESOURCE_EXHAUSTED);
    for (size_t i = 0; i < 100 && !fixture->disconnect_count; i++)
        call_and_wait(fixture, &echo, "", value + 100, nullptr);
    assert_true(fixture->disconnect_count);
}

static void test_failed_handshake_sends_nothing(void **state)
{
    struct fixture *fixture = start_test_server(state, (struct grpc_server_config){});
    create_tls_client(fixture, &trusted_identity, &untrusted_identity, nullptr);
    struct call_result result = call_and_wait(fixture, &echo, "", "", nullptr);
    assert_contains(result.message, "certificate");
    create_tls_client(fixture, &trusted_identity, &trusted_identity, "elsewhere");
    result = call_and_wait(fixture, &echo, "", "", nullptr);
    assert_contains(result.message, "hostname mismatch");
    create_tls_client(fixture, &untrusted_identity, &trusted_identity, nullptr);
    assert_false(call_and_wait(fixture, &echo, "", "", nullptr).status.sent);
    grpc_server_free(TAKE(fixture->server));
    result = call_and_wait(fixture, &echo, "", "", nullptr);
    assert_contains(result.message, "cannot reach");
    assert_int_equal(fixture->handled_count, 0);
}

static int connect_without_handshake(const struct fixture *fixture)
{
    cleanup_free char *address = xasprintf("127.0.0.1:%u", get_server_port(fixture->server));
    struct socket_targets targets;
    struct error err;
    assert_int_equal(socket_resolve(address, false, &targets, &err), 0);
    return socket_connect(&targets.items[0]);
}

static bool is_closed(int fd)
{
    char byte;
    return recv(fd, &byte, 1, 0) == 0;
}

static void test_peer_without_handshake_times_out(void **state)
{
    struct fixture *fixture =
        start_test_server(state, (struct grpc_server_config){ .anonymous_timeout_ms = 10 });
    cleanup_close int fd = connect_without_handshake(fixture);
    run_until(fixture->loop, is_closed(fd));
}

static void test_full_server_evicts_anonymous_peers_first(void **state)
{
    struct fixture *fixture = start_test_server(
        state, (struct grpc_server_config){ .max_connections = 1, .anonymous_timeout_ms = 600000 });
    cleanup_close int early = connect_without_handshake(fixture);
    create_tls_client(fixture, &trusted_identity, &trusted_identity, nullptr);
    assert_int_equal(call_and_wait(fixture, &echo, "", "", nullptr).status.code, GRPC_OK);
    cleanup_close int late = connect_without_handshake(fixture);
    run_until(fixture->loop, is_closed(early) && is_closed(late));
    assert_int_equal(fixture->disconnect_count, 0);
}

static void test_idle_connection_is_dropped(void **state)
{
    struct fixture *fixture =
        start_test_server(state, (struct grpc_server_config){ .idle_timeout_ms = 200 });
    create_tls_client(fixture, &trusted_identity, &trusted_identity, nullptr);
    call_and_wait(fixture, &echo, "", "", nullptr);
    run_until(fixture->loop, fixture->disconnect_count);
}

int main(void)
{
    trusted_identity = create_identity();
    untrusted_identity = create_identity();
    const struct CMUnitTest tests[] = {
        FIXTURE_TEST(test_authenticated_peer_can_send_large_messages),
        FIXTURE_TEST(test_anonymous_peer_has_size_limits),
        FIXTURE_TEST(test_failed_handshake_sends_nothing),
        FIXTURE_TEST(test_peer_without_handshake_times_out),
        FIXTURE_TEST(test_full_server_evicts_anonymous_peers_first),
        FIXTURE_TEST(test_idle_connection_is_dropped),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
