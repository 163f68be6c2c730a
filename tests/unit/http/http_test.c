/* The listener against raw sockets, on one thread: the client runs the event loop while it
 * waits. */
#include "base/clock.h"
#include "base/memory.h"
#include "base/string_util.h"
#include "base/system/socket.h"
#include "cli/client/client.h"
#include "http/listener.h"
#include "http/route.h"
#include "proto/spec.pb-c.h"
#include "unit.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>

static struct fixture {
    struct event_base *loop;
    struct http_listener *listener;
    char directory[32];
    char *address;
    struct http_request *pending_request;
    int disconnect_count, post_count;
} fixture;

#define RUN_UNTIL(condition)                                                                       \
    for (uint64_t deadline_ms = clock_get_uptime_ms() + 60000; !(condition);) {                    \
        assert_true(clock_get_uptime_ms() < deadline_ms);                                          \
        event_base_loopexit(fixture.loop, TIMEVAL_MS(1));                                          \
        event_base_dispatch(fixture.loop);                                                         \
    }

static void reply_text(struct http_request *request, int status, char *text)
{
    http_reply(request,
               &(struct http_response){ status, "text/plain", text, strlen(text), nullptr });
    free(text);
}

static void handle_echo(void *, struct http_request *request)
{
    reply_text(request, 200,
               xasprintf("<%s|%s>", request->name, http_query_get(request, "q") ?: "absent"));
}

static void handle_count(void *, struct http_request *request)
{
    fixture.post_count++;
    reply_text(request, 200, xasprintf("<%zu>", request->body_size));
}

static void handle_probe(void *, struct http_request *request)
{
    reply_text(request, string_equal(request->token, "good") ? 200 : 401, xstrdup("<probed>"));
}

static void on_client_disconnected(void *, struct http_request *)
{
    fixture.disconnect_count++;
}

static void handle_hold(void *context, struct http_request *request)
{
    fixture.pending_request = request;
    http_set_disconnect_callback(request, on_client_disconnected, context);
}

static void route_request(void *context, struct http_request *request)
{
    static const struct {
        const char *method, *path;
        http_handler_fn *handle;
    } routes[] = {
        { "GET", "/echo/{name}/end", handle_echo },
        { "POST", "/count", handle_count },
        { "GET", "/probe", handle_probe },
        { "GET", "/hold", handle_hold },
    };
    for (size_t i = 0; i < ARRAY_SIZE(routes); i++)
        if (http_route_matches(routes[i].method, routes[i].path, request)) {
            routes[i].handle(context, request);
            return;
        }
    http_reply_no_route(request);
}

static int set_up(UNUSED_STATE)
{
    fixture = (struct fixture){ .loop = event_base_new(), .directory = "/tmp/berth-http-XXXXXX" };
    return mkdtemp(fixture.directory) ? 0 : -1;
}

static int tear_down(UNUSED_STATE)
{
    http_listener_close(fixture.listener);
    event_base_loop(fixture.loop, EVLOOP_NONBLOCK);
    event_base_free(fixture.loop);
    free(fixture.address);
    return rmdir(fixture.directory);
}

static void listen_on_path(void)
{
    struct error err;
    fixture.address = xasprintf("%s/api.sock", fixture.directory);
    assert_int_equal(http_listen_unix(fixture.loop, fixture.address, route_request, nullptr,
                                      &fixture.listener, &err),
                     0);
}

static void listen_on_port(size_t max_connections, uint64_t timeout_ms)
{
    struct error err;
    struct http_tcp_config config = { "127.0.0.1:0", nullptr, "/probe", max_connections,
                                      timeout_ms };
    assert_int_equal(
        http_listen_tcp(fixture.loop, &config, route_request, nullptr, &fixture.listener, &err), 0);
    fixture.address = xasprintf("127.0.0.1:%u", http_listener_get_port(fixture.listener));
}

static int connect_to_listener(void)
{
    struct socket_targets targets;
    struct error err;
    assert_int_equal(socket_resolve(fixture.address, false, &targets, &err), 0);
    int fd = socket_connect(&targets.items[0]);
    assert_true(fd >= 0);
    return fd;
}

/* Whether all is sent, or the rest never can be. */
static bool send_more(int fd, const char **text)
{
    ssize_t sent = write(fd, *text, strlen(*text));
    *text += sent > 0 ? sent : 0;
    return !**text || (sent < 0 && errno != EAGAIN);
}

static void send_text(int fd, const char *text)
{
    RUN_UNTIL(send_more(fd, &text));
}

static bool has_ended(int fd)
{
    char dropped[4096];
    ssize_t count = read(fd, dropped, sizeof dropped);
    return count == 0 || (count < 0 && errno != EAGAIN);
}

static bool has_received(int fd, char **received, const char *expected)
{
    char piece[4096];
    ssize_t count = read(fd, piece, sizeof piece);
    if (count > 0)
        string_append(received, "", "%.*s", (int)count, piece);
    else if (count == 0 || errno != EAGAIN)
        fail_msg("no \"%s\" in: %s", expected, string_or_default(*received, ""));
    return *received && strstr(*received, expected);
}

static void expect_response(int fd, const char *expected)
{
    cleanup_free char *received = nullptr;
    RUN_UNTIL(has_received(fd, &received, expected));
}

static void assert_get(int fd, const char *target, const char *expected)
{
    cleanup_free char *text = xasprintf("GET %s HTTP/1.1\r\n\r\n", target);
    send_text(fd, text);
    expect_response(fd, expected);
}

static void send_post(int fd, const char *token, int size)
{
    cleanup_free char *text = xasprintf(
        "POST /count HTTP/1.1\r\nauthorization: Bearer %s\r\nContent-Length: %d\r\n\r\n%*s", token,
        size, size, "");
    send_text(fd, text);
}

static void test_connection_serves_multiple_requests(UNUSED_STATE)
{
    listen_on_path();
    cleanup_close int fd = connect_to_listener();
    assert_get(fd, "/echo/db%5B0%5D+x/end?q=a%20b", "<db[0]+x|a b>");
    assert_get(fd, "/echo/a/end?other&q", "<a|>");
    assert_get(fd, "/echo/a/end?q=b%00c", "<a|b%00c>");
    assert_get(fd, "/echo/a%00b/end", "no route");
    assert_get(fd, "/echo/a/b/end", "no route");
    assert_get(fd, "/echo//end", "no route");
    send_text(fd, "GET /echo/1/end HTTP/1.1\r\n\r\nGET /echo/2/end HTTP/1.1\r\n\r\n");
    expect_response(fd, "<2|absent>");
}

static void test_socket_is_owner_only_and_exclusive(UNUSED_STATE)
{
    struct error err;
    cleanup_free char *path = xasprintf("%s/api.sock", fixture.directory);
    close(socket_listen(path, &err)); /* as a killed daemon leaves it */
    listen_on_path();
    struct stat status;
    assert_int_equal(stat(path, &status), 0);
    assert_int_equal(status.st_mode & 077, 0);

    struct http_listener *second;
    assert_int_equal(http_listen_unix(fixture.loop, path, route_request, nullptr, &second, &err),
                     -1);
    assert_int_equal(err.code, ERROR_CONFLICT);
    cleanup_close int fd = connect_to_listener();
    assert_get(fd, "/echo/a/end", "<a|absent>");
}

static void test_handler_is_notified_of_disconnect(UNUSED_STATE)
{
    listen_on_path();
    int fd = connect_to_listener();
    send_text(fd, "GET /hold HTTP/1.1\r\n\r\n");
    RUN_UNTIL(fixture.pending_request);
    assert_int_equal(fixture.pending_request->origin, HTTP_FROM_SOCKET);
    assert_int_equal(fixture.pending_request->peer_pid, getpid());
    close(fd);
    RUN_UNTIL(fixture.disconnect_count == 1);
    reply_text(fixture.pending_request, 200, xstrdup("too late"));
}

static void test_reply_after_listener_close_is_safe(UNUSED_STATE)
{
    listen_on_path();
    cleanup_close int fd = connect_to_listener();
    send_text(fd, "GET /hold HTTP/1.1\r\n\r\n");
    RUN_UNTIL(fixture.pending_request);
    http_listener_close(TAKE(fixture.listener));
    assert_int_equal(fixture.disconnect_count, 1);
    reply_text(fixture.pending_request, 200, xstrdup("too late"));
}

static void test_oversized_body_and_headers_are_rejected(UNUSED_STATE)
{
    listen_on_path();
    cleanup_close int fd = connect_to_listener();
    send_post(fd, "", HTTP_BODY_MAX_BYTES);
    expect_response(fd, "<8388608>");
    send_text(fd, "POST /count HTTP/1.1\r\nContent-Length: 8388609\r\n\r\n");
    expect_response(fd, " 413 ");

    cleanup_close int other = connect_to_listener();
    cleanup_free char *text = xasprintf("GET /probe HTTP/1.1\r\nLong: %020000d\r\n\r\n", 0);
    send_text(other, text);
    expect_response(other, " 400 ");
}

static void test_client_error_names_body_limit(UNUSED_STATE)
{
    struct error err;
    const char page[] = "<H1>Request Entity Too Large</H1>";
    struct http_response bare = { .status = 413, .body = page, .size = strlen(page) };
    assert_int_equal(http_response_check(&bare, &err), -1);
    assert_non_null(strstr(err.text, "8 MiB"));

    setenv("BERTH_ADDR", "/dev/null/berth.sock", 1); /* it is refused before it is sent */
    cleanup_free char *text = xasprintf("%0*d", HTTP_BODY_MAX_BYTES, 0);
    Pair body = PAIR__INIT;
    body.value = text;
    struct client_request request = { .method = "POST", .path = "/count", .body = &body };
    assert_int_equal(client_call(&request, nullptr, &err), -1);
    assert_int_equal(err.code, ERROR_TOO_LARGE);
    assert_non_null(strstr(err.text, "8 MiB"));
}

static void test_large_body_requires_valid_token(UNUSED_STATE)
{
    listen_on_port(0, 60000);
    cleanup_close int fd = connect_to_listener();
    send_post(fd, "good", 1 << 20);
    expect_response(fd, "<1048576>");
    send_post(fd, "bad", 100);
    expect_response(fd, "<100>");
    send_post(fd, "bad", 40000);
    expect_response(fd, " 401 ");

    cleanup_close int chunked_client = connect_to_listener();
    cleanup_free char *chunk = xasprintf("1000\r\n%4096s\r\n", "");
    send_text(chunked_client, "POST /count HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n");
    for (int i = 0; i < 12; i++)
        send_text(chunked_client, chunk);
    expect_response(chunked_client, " 401 ");
    assert_int_equal(fixture.post_count, 2);
}

static void test_timeout_applies_to_slow_client_not_slow_handler(UNUSED_STATE)
{
    listen_on_port(0, 500);
    cleanup_close int waiting_client = connect_to_listener();
    send_text(waiting_client, "GET /hold HTTP/1.1\r\n\r\n");
    RUN_UNTIL(fixture.pending_request);
    cleanup_close int slow_client = connect_to_listener();
    RUN_UNTIL(write(slow_client, "G", 1) == 0 || has_ended(slow_client));
    assert_int_equal(fixture.disconnect_count, 0);
    reply_text(fixture.pending_request, 200, xstrdup("<at last>"));
    expect_response(waiting_client, "<at last>");
}

static void test_connection_limit_evicts_longest_idle_client(UNUSED_STATE)
{
    listen_on_port(3, 120000);
    cleanup_close int waiting_client = connect_to_listener();
    send_text(waiting_client, "GET /hold HTTP/1.1\r\n\r\n");
    RUN_UNTIL(fixture.pending_request);
    cleanup_close int oldest = connect_to_listener();
    assert_get(oldest, "/echo/a/end", "<a|absent>");
    cleanup_close int idle_client = connect_to_listener();
    cleanup_close int newest = connect_to_listener();
    assert_get(newest, "/echo/a/end", "<a|absent>");
    RUN_UNTIL(has_ended(oldest));
    assert_false(has_ended(idle_client));
    assert_int_equal(fixture.disconnect_count, 0);
    reply_text(fixture.pending_request, 200, xstrdup(""));
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    signal(SIGPIPE, SIG_IGN);
    const struct CMUnitTest tests[] = {
        TEST(test_connection_serves_multiple_requests),
        TEST(test_socket_is_owner_only_and_exclusive),
        TEST(test_handler_is_notified_of_disconnect),
        TEST(test_reply_after_listener_close_is_safe),
        TEST(test_oversized_body_and_headers_are_rejected),
        TEST(test_client_error_names_body_limit),
        TEST(test_large_body_requires_valid_token),
        TEST(test_timeout_applies_to_slow_client_not_slow_handler),
        TEST(test_connection_limit_evicts_longest_idle_client),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
