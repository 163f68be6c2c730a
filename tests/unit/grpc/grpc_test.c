/* The client against the server, on a unix socket. */
#include "grpc_fixture.h"

#include "grpc/frame.h"

#include <sys/stat.h>

static struct fixture *start_test_server(void **state)
{
    start_server(*state, (struct grpc_server_config){});
    return *state;
}

static void test_unary_call_returns_response(void **state)
{
    struct fixture *fixture = start_test_server(state);
    assert_string_equal(call_and_wait(fixture, &echo, "", "hello", nullptr).value, "hello");
    assert_int_equal(call_and_wait(fixture, &echo, "", "", nullptr).messages, 1);
}

static void test_status_keeps_its_code_and_text(void **state)
{
    struct fixture *fixture = start_test_server(state);
    struct call_result result =
        call_and_wait(fixture, &echo, "5", " 100% gone\n\xc3\xa9 ", nullptr);
    assert_int_equal(result.status.code, GRPC_NOT_FOUND);
    assert_true(result.status.sent && result.status.is_from_peer);
    assert_string_equal(result.message, " 100% gone\n\xc3\xa9 ");

    struct grpc_method unknown = echo;
    unknown.path = "/t/Other";
    assert_int_equal(call_and_wait(fixture, &unknown, "", "", nullptr).status.code,
                     GRPC_UNIMPLEMENTED);
}

static void test_message_size_limit_is_exact(void **state)
{
    struct fixture *fixture = start_test_server(state);
    cleanup_free char *value = make_padding(GRPC_MESSAGE_MAX_BYTES);
    assert_int_equal(call_and_wait(fixture, &echo, "", value, nullptr).status.code,
                     GRPC_RESOURCE_EXHAUSTED);
    assert_int_equal(call_and_wait(fixture, &echo, "", value + 5, nullptr).value_bytes,
                     GRPC_MESSAGE_MAX_BYTES - 5);
}

static void test_connect_failure_is_unsent_and_next_call_reconnects(void **state)
{
    struct fixture *fixture = *state;
    struct call_result result = call_and_wait(fixture, &echo, "", "", nullptr);
    assert_int_equal(result.status.code, GRPC_UNAVAILABLE);
    assert_false(result.status.sent);
    assert_contains(result.message, fixture->path);
    start_test_server(state);
    assert_int_equal(call_and_wait(fixture, &echo, "", "", nullptr).status.code, GRPC_OK);
    assert_int_equal(fixture->disconnect_count, 0);

    create_client(fixture, (struct grpc_client_config){ .address = "no-port" });
    result = call_and_wait(fixture, &echo, "", "", nullptr);
    assert_contains(result.message, "HOST:PORT");
}

static void test_connection_loss_reports_call_as_sent(void **state)
{
    struct fixture *fixture = start_test_server(state);
    struct call_result result = {};
    Pair request = PAIR__INIT;
    grpc_call(fixture->client, &hang, &request, nullptr, on_call_done, &result);
    run_until(fixture->loop, fixture->open_streams.count);
    grpc_server_free(TAKE(fixture->server));
    assert_int_equal(fixture->cancelled_count, 1);
    run_until(fixture->loop, result.ended && fixture->disconnect_count);
    assert_int_equal(result.status.code, GRPC_UNAVAILABLE);
    assert_true(result.status.sent && !result.status.is_from_peer);
    start_test_server(state);
    assert_int_equal(call_and_wait(fixture, &echo, "", "", nullptr).status.code, GRPC_OK);
}

static void test_deadline_ends_the_call_on_both_sides(void **state)
{
    struct fixture *fixture = start_test_server(state);
    struct call_result result;
    do /* under load, it may time out before it is sent */
        result = call_and_wait(fixture, &hang, "", "", &(struct grpc_options){ .timeout_ms = 50 });
    while (!result.status.sent);
    assert_int_equal(result.status.code, GRPC_DEADLINE_EXCEEDED);
    run_until(fixture->loop, fixture->cancelled_count);
}

static void test_cancel_notifies_handler_and_skips_callback(void **state)
{
    struct fixture *fixture = start_test_server(state);
    struct call_result result = {};
    Pair request = PAIR__INIT;
    grpc_cancel(grpc_call(fixture->client, &hang, &request, nullptr, on_call_done, &result));
    struct grpc_stream *stream =
        grpc_call(fixture->client, &hang, &request, nullptr, on_call_done, &result);
    run_until(fixture->loop, fixture->open_streams.count);
    grpc_cancel(stream);
    run_until(fixture->loop, fixture->cancelled_count);
    assert_int_equal(fixture->last_end_code, GRPC_CANCELLED);
    assert_int_equal(fixture->open_streams.count, 1);
    assert_int_equal(result.ended, 0);
}

static bool deny_send(void *)
{
    return false;
}

/* Allows the first frames of the request, then denies the rest. */
static bool deny_send_after_first_frames(void *context)
{
    return ((struct call_result *)context)->value_bytes++ < 3;
}

static void test_vetoed_call_never_reaches_its_handler(void **state)
{
    struct fixture *fixture = start_test_server(state);
    cleanup_free char *value = make_padding(1 << 20);
    assert_false(
        call_and_wait(fixture, &echo, "", "", &(struct grpc_options){ .can_send = deny_send })
            .status.sent);
    assert_false(call_and_wait(fixture, &echo, "", value,
                               &(struct grpc_options){ .can_send = deny_send_after_first_frames })
                     .status.sent);
    assert_int_equal(call_and_wait(fixture, &echo, "", "", nullptr).status.code, GRPC_OK);
    assert_int_equal(fixture->handled_count, 1);
}

static void test_hung_calls_over_stream_limit_do_not_block_others(void **state)
{
    static constexpr int HUNG = 10500;
    struct fixture *fixture = start_test_server(state);
    struct call_result hung = {};
    Pair request = PAIR__INIT;
    for (size_t i = 1; i <= HUNG; i++) {
        grpc_call(fixture->client, &hang, &request, nullptr, on_call_done, &hung);
        if (i % 500 == 0)
            run_until(fixture->loop, fixture->open_streams.count == i);
    }
    assert_int_equal(call_and_wait(fixture, &echo, "", "", nullptr).status.code, GRPC_OK);
    assert_int_equal(hung.ended, 0);
    grpc_client_free(TAKE(fixture->client));
    assert_int_equal(hung.ended, HUNG);
    assert_true(hung.status.sent);
}

static void test_stream_is_bidirectional_until_finished(void **state)
{
    struct fixture *fixture = start_test_server(state);
    struct call_result result = {};
    struct grpc_stream *stream =
        grpc_open_stream(fixture->client, &chat, nullptr, on_message, on_stream_ended, &result);
    Pair message = make_pair("", "first");
    for (size_t i = 0; i < 1000; i++)
        grpc_send(stream, &message);
    run_until(fixture->loop, result.messages == 1000);
    grpc_send_packed(stream, "\x12\x04last", 6);
    grpc_close_send(stream);
    run_until(fixture->loop, fixture->cancelled_count);
    assert_int_equal(fixture->last_end_code, GRPC_OK);
    grpc_finish(fixture->open_streams.items[--fixture->open_streams.count], GRPC_ABORTED, "bye");
    run_until(fixture->loop, result.ended);
    assert_string_equal(result.value, "last");
    assert_string_equal(result.message, "bye");
}

static void test_client_free_flushes_queued_messages(void **state)
{
    struct fixture *fixture = start_test_server(state);
    struct call_result result = {};
    struct grpc_stream *stream =
        grpc_open_stream(fixture->client, &chat, nullptr, on_message, on_stream_ended, &result);
    run_until(fixture->loop, fixture->open_streams.count);
    Pair message = make_pair("", "goodbye");
    grpc_send(stream, &message);
    grpc_client_free(TAKE(fixture->client));
    assert_int_equal(result.status.code, GRPC_CANCELLED);
    run_until(fixture->loop, fixture->cancelled_count);
    assert_int_equal(fixture->handled_count, 1);
}

static void test_backlog_past_the_limit_ends_the_stream(void **state)
{
    struct fixture *fixture = start_test_server(state);
    struct call_result result = {};
    grpc_open_stream(fixture->client, &chat, nullptr, on_message, on_stream_ended, &result);
    run_until(fixture->loop, fixture->open_streams.count);
    cleanup_free char *value = make_padding(GRPC_BACKLOG_MAX_BYTES / 4);
    Pair message = make_pair("", value);
    for (size_t i = 0; i < 10; i++)
        grpc_send(fixture->open_streams.items[0], &message);
    assert_true(grpc_get_backlog_bytes(fixture->open_streams.items[0]) <
                GRPC_BACKLOG_MAX_BYTES + 100);
    run_until(fixture->loop, fixture->cancelled_count && result.ended);
    assert_int_equal(fixture->last_end_code, GRPC_RESOURCE_EXHAUSTED);
}

static void free_client_and_server(void *context, const void *)
{
    struct fixture *fixture = context;
    grpc_client_free(TAKE(fixture->client));
    grpc_server_free(TAKE(fixture->server));
}

static void test_callbacks_can_free_client_and_server(void **state)
{
    struct fixture *fixture = *state;
    for (int by_server = 0; by_server < 2; by_server++) {
        start_test_server(state);
        create_client(fixture, (struct grpc_client_config){});
        struct grpc_stream *stream = grpc_open_stream(
            fixture->client, &chat, nullptr, free_client_and_server, on_stream_cancelled, fixture);
        run_until(fixture->loop, fixture->open_streams.count);
        if (by_server)
            grpc_set_callbacks(fixture->open_streams.items[0], free_client_and_server,
                               on_stream_cancelled, fixture);
        Pair message = PAIR__INIT;
        grpc_send(stream, &message);
        grpc_send(stream, &message);
        run_until(fixture->loop, !fixture->client);
        grpc_finish(fixture->open_streams.items[--fixture->open_streams.count], GRPC_OK, "done");
    }
    assert_int_equal(fixture->cancelled_count, 4);
}

static void test_socket_is_owner_only_and_exclusive(void **state)
{
    struct fixture *fixture = start_test_server(state);
    struct stat status;
    assert_int_equal(stat(fixture->path, &status), 0);
    assert_int_equal(status.st_mode & 077, 0);
    struct error err;
    struct grpc_server *other;
    struct grpc_server_config config = { .address = fixture->path };
    assert_int_equal(grpc_server_open(fixture->loop, &config, &other, &err), -1);
    assert_int_equal(err.code, ERROR_CONFLICT);
    config.address = "127.0.0.1:0";
    assert_int_equal(grpc_server_open(fixture->loop, &config, &other, &err), -1);
    assert_contains(err.text, "TLS");
}

static void test_timeout_and_message_headers_are_decoded(UNUSED_STATE)
{
    assert_int_equal(grpc_timeout_parse("2H"), 7200000);
    assert_int_equal(grpc_timeout_parse("1001u"), 2);
    assert_int_equal(grpc_timeout_parse("123456789m"), 0);
    assert_int_equal(grpc_timeout_parse("S"), 0);
    assert_string_equal(grpc_timeout_format(100000000).text, "100001S");
    cleanup_free char *decoded = grpc_percent_decode("a%20b%zz%00%4");
    assert_string_equal(decoded, "a b%zz %4");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FIXTURE_TEST(test_unary_call_returns_response),
        FIXTURE_TEST(test_status_keeps_its_code_and_text),
        FIXTURE_TEST(test_message_size_limit_is_exact),
        FIXTURE_TEST(test_connect_failure_is_unsent_and_next_call_reconnects),
        FIXTURE_TEST(test_connection_loss_reports_call_as_sent),
        FIXTURE_TEST(test_deadline_ends_the_call_on_both_sides),
        FIXTURE_TEST(test_cancel_notifies_handler_and_skips_callback),
        FIXTURE_TEST(test_vetoed_call_never_reaches_its_handler),
        FIXTURE_TEST(test_hung_calls_over_stream_limit_do_not_block_others),
        FIXTURE_TEST(test_stream_is_bidirectional_until_finished),
        FIXTURE_TEST(test_client_free_flushes_queued_messages),
        FIXTURE_TEST(test_backlog_past_the_limit_ends_the_stream),
        FIXTURE_TEST(test_callbacks_can_free_client_and_server),
        FIXTURE_TEST(test_socket_is_owner_only_and_exclusive),
        cmocka_unit_test(test_timeout_and_message_headers_are_decoded),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
