/* The client against a raw HTTP/2 peer, for frame sequences that berth's server never sends. */
#include "grpc_fixture.h"

#include "base/system/socket.h"

#include <nghttp2/nghttp2.h>

static constexpr int FRAME_HEADER_BYTES = 9;

struct raw_peer {
    struct fixture *fixture;
    int listener;
    struct call_result result;
};

static void write_frame(int fd, uint8_t type, uint8_t flags, uint8_t id, const char *payload,
                        uint8_t size)
{
    uint8_t frame[FRAME_HEADER_BYTES + UINT8_MAX] = { 0, 0, size, type, flags, 0, 0, 0, id };
    memcpy(frame + FRAME_HEADER_BYTES, payload, size);
    assert_int_equal(write(fd, frame, FRAME_HEADER_BYTES + size), FRAME_HEADER_BYTES + size);
}

#define WRITE_FRAME(fd, type, flags, id, payload)                                                  \
    write_frame(fd, NGHTTP2_##type, flags, id, payload, sizeof(payload) - 1)

/* HPACK: 0x88 is ":status: 200", and 0 starts a literal name and value. */
#define STATUS(code) "\x88\0\x0bgrpc-status\1" code
static constexpr uint8_t LAST = NGHTTP2_FLAG_END_HEADERS | NGHTTP2_FLAG_END_STREAM;

static void start_call(struct raw_peer *peer)
{
    peer->result = (struct call_result){};
    Pair request = make_pair("", "marker");
    grpc_call(peer->fixture->client, &echo, &request, nullptr, on_call_done, &peer->result);
}

static struct raw_peer create_raw_peer(void **state)
{
    struct fixture *fixture = *state;
    struct error err;
    return (struct raw_peer){ .fixture = fixture, .listener = socket_listen(fixture->path, &err) };
}

static int accept_next(struct raw_peer *peer)
{
    int fd;
    run_until(peer->fixture->loop,
              (fd = accept4(peer->listener, nullptr, nullptr, SOCK_NONBLOCK)) >= 0);
    return fd;
}

static bool has_text(int fd, const char *text)
{
    char bytes[4096];
    ssize_t size = read(fd, bytes, sizeof bytes);
    return size > 0 && memmem(bytes, (size_t)size, text, strlen(text));
}

static bool has_request(int fd)
{
    return has_text(fd, "marker");
}

/* Allows one stream at a time. */
static int accept_request(struct raw_peer *peer)
{
    int fd = accept_next(peer);
    WRITE_FRAME(fd, SETTINGS, 0, 0, "\0\3\0\0\0\1");
    run_until(peer->fixture->loop, has_request(fd));
    return fd;
}

static struct grpc_status wait_for_status(struct raw_peer *peer)
{
    run_until(peer->fixture->loop, peer->result.ended);
    close(peer->listener);
    return peer->result.status;
}

static void test_no_request_is_sent_before_peer_settings(void **state)
{
    struct raw_peer peer = create_raw_peer(state);
    start_call(&peer);
    int fd = accept_next(&peer);
    loop_turn(peer.fixture->loop);
    assert_false(has_request(fd));
    close(fd);
    assert_false(wait_for_status(&peer).sent);
}

static void test_refused_stream_is_retried_three_times(void **state)
{
    struct raw_peer peer = create_raw_peer(state);
    start_call(&peer);
    cleanup_close int fd = accept_request(&peer);
    for (uint8_t id = 1; !peer.result.ended; id += 2) {
        WRITE_FRAME(fd, RST_STREAM, 0, id, "\0\0\0\7");
        run_until(peer.fixture->loop, peer.result.ended || has_request(fd));
        assert_int_equal(peer.result.ended, id == 7);
    }
    assert_false(wait_for_status(&peer).sent);
}

static void test_call_after_goaway_id_is_resent_on_new_connection(void **state)
{
    struct raw_peer peer = create_raw_peer(state);
    start_call(&peer);
    cleanup_close int first = accept_request(&peer);
    WRITE_FRAME(first, GOAWAY, 0, 0, "\0\0\0\0\0\0\0\0");
    cleanup_close int second = accept_request(&peer);
    WRITE_FRAME(second, HEADERS, LAST, 1, STATUS("5"));
    assert_int_equal(wait_for_status(&peer).code, GRPC_NOT_FOUND);
    assert_int_equal(peer.fixture->disconnect_count, 1);
}

static void test_call_before_goaway_id_completes(void **state)
{
    struct raw_peer peer = create_raw_peer(state);
    start_call(&peer);
    cleanup_close int fd = accept_request(&peer);
    WRITE_FRAME(fd, GOAWAY, 0, 0, "\0\0\0\1\0\0\0\0");
    run_until(peer.fixture->loop, peer.fixture->disconnect_count);
    WRITE_FRAME(fd, HEADERS, LAST, 1, STATUS("5"));
    assert_int_equal(wait_for_status(&peer).code, GRPC_NOT_FOUND);
}

static void test_stream_limit_opens_second_connection(void **state)
{
    struct raw_peer hung = create_raw_peer(state), other = hung;
    start_call(&hung);
    int first = accept_request(&hung);
    start_call(&other);
    cleanup_close int second = accept_request(&other);
    WRITE_FRAME(second, HEADERS, LAST, 1, STATUS("5"));
    assert_int_equal(wait_for_status(&other).code, GRPC_NOT_FOUND);
    assert_int_equal(hung.result.ended, 0);
    grpc_client_free(TAKE(hung.fixture->client));
    close(first);
}

static void assert_local_error(struct raw_peer *peer, enum grpc_code code)
{
    run_until(peer->fixture->loop, peer->result.ended);
    assert_int_equal(peer->result.status.code, code);
    assert_true(peer->result.status.sent && !peer->result.status.is_from_peer);
}

static void test_malformed_response_is_a_local_error(void **state)
{
    struct raw_peer peer = create_raw_peer(state);
    start_call(&peer);
    cleanup_close int fd = accept_request(&peer);
    WRITE_FRAME(fd, RST_STREAM, 0, 1, "\0\0\0\2");
    assert_local_error(&peer, GRPC_UNAVAILABLE);

    static const struct {
        char frame[8];
        uint8_t size;
        enum grpc_code code;
    } replies[] = {
        { "", 0, GRPC_INTERNAL },                     /* none */
        { "\0\0\0\0\2x", 6, GRPC_INTERNAL },          /* cut short */
        { "\0\0\0\0\1\xff", 6, GRPC_INTERNAL },       /* no protobuf */
        { "\1\0\0\0\0", 5, GRPC_INTERNAL },           /* compressed */
        { "\0\4\0\0\1", 5, GRPC_RESOURCE_EXHAUSTED }, /* a byte too long */
    };
    for (size_t i = 0; i < ARRAY_SIZE(replies); i++) {
        uint8_t id = (uint8_t)(3 + 2 * i);
        start_call(&peer);
        run_until(peer.fixture->loop, has_request(fd));
        WRITE_FRAME(fd, HEADERS, NGHTTP2_FLAG_END_HEADERS, id, "\x88");
        write_frame(fd, NGHTTP2_DATA, 0, id, replies[i].frame, replies[i].size);
        WRITE_FRAME(fd, HEADERS, LAST, id, "\0\x0bgrpc-status\0010");
        assert_local_error(&peer, replies[i].code);
    }
    close(peer.listener);
}

static void test_call_sends_metadata(void **state)
{
    struct raw_peer peer = create_raw_peer(state);
    /* HPACK sends this value as it is, since its Huffman code would be longer. */
    struct grpc_options options = { .metadata = (const char *[]){ "token", "<{}>", nullptr } };
    Pair request = make_pair("", "");
    struct grpc_stream *stream =
        grpc_call(peer.fixture->client, &echo, &request, &options, on_call_done, &peer.result);
    int fd = accept_next(&peer);
    WRITE_FRAME(fd, SETTINGS, 0, 0, "");
    run_until(peer.fixture->loop, has_text(fd, "<{}>"));
    grpc_cancel(stream);
    close(fd);
    close(peer.listener);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FIXTURE_TEST(test_no_request_is_sent_before_peer_settings),
        FIXTURE_TEST(test_refused_stream_is_retried_three_times),
        FIXTURE_TEST(test_call_after_goaway_id_is_resent_on_new_connection),
        FIXTURE_TEST(test_call_before_goaway_id_completes),
        FIXTURE_TEST(test_stream_limit_opens_second_connection),
        FIXTURE_TEST(test_malformed_response_is_a_local_error),
        FIXTURE_TEST(test_call_sends_metadata),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
