/* `berth ui`: browsers support neither Unix sockets nor the cluster's CA, so this serves the
 * dashboard on loopback and proxies API requests. Each request is authorized only by its own
 * token. */
#include "base/event_loop.h"
#include "base/string_util.h"
#include "base/system/worker.h"
#include "cli/client/client.h"
#include "cli/client/connection.h"
#include "cli/commands/verbs.h"
#include "cli/framework/output.h"
#include "http/listener.h"
#include "http/route.h"
#include "pki/pin.h"
#include "server/api/routes.h"
#include "server/dashboard/files.h"

#include <signal.h>
#include <stdatomic.h>
#include <sys/socket.h>

static constexpr uint64_t LOGIN_TTL_MS = 12 * 60 * 60 * 1000;
static constexpr uint64_t IO_TIMEOUT_MS = 60'000;
static constexpr size_t PROXIED_REQUESTS_MAX = 256;

struct ui_proxy {
    struct worker_pool *workers;
    const char *token; /* its pin authenticates a server reached over TLS */
    size_t request_count;
};

/* While a worker thread owns this, the event loop accesses only `fd` and `is_canceled`. */
struct proxied_request {
    struct ui_proxy *proxy;
    struct http_request *request;
    struct connection connection;
    atomic_int fd;
    atomic_bool is_canceled;
    struct http_response response;
    struct error err;
    bool has_failed;
};

static void send_upstream(void *context)
{
    struct proxied_request *proxied = context;
    const struct http_request *request = proxied->request;
    proxied->has_failed = connection_open(&proxied->connection, client_get_address(),
                                          proxied->proxy->token, IO_TIMEOUT_MS, &proxied->err) < 0;
    if (proxied->has_failed)
        return;
    proxied->fd = proxied->connection.fd;
    if (proxied->is_canceled)
        shutdown(proxied->fd, SHUT_RDWR);
    proxied->has_failed = connection_send_request(&proxied->connection, request->method,
                                                  request->target, request->token, request->body,
                                                  &proxied->response, &proxied->err) < 0;
}

static void on_upstream_done(void *context)
{
    cleanup_free struct proxied_request *proxied = context;
    if (proxied->has_failed)
        http_reply_error(proxied->request, &proxied->err);
    else
        http_reply(proxied->request, &proxied->response);
    connection_done(&proxied->connection);
    proxied->proxy->request_count--;
}

static void on_client_disconnect(void *context, struct http_request *)
{
    struct proxied_request *proxied = context;
    proxied->is_canceled = true;
    if (proxied->fd >= 0)
        shutdown(proxied->fd, SHUT_RDWR);
}

static int start_proxied_request(struct ui_proxy *proxy, struct http_request *request,
                                 struct error *err)
{
    /* The daemon treats a request without a token on its Unix socket as root's. */
    if (!string_skip_prefix(request->token, TOKEN_PREFIX))
        return error_set(err, ERROR_ANONYMOUS, "open the link that `berth ui` printed");
    if (proxy->request_count == PROXIED_REQUESTS_MAX)
        return error_set(err, ERROR_UNAVAILABLE, "too many requests are in progress");
    proxy->request_count++;
    struct proxied_request *proxied = xmalloc(sizeof *proxied);
    *proxied = (struct proxied_request){ .proxy = proxy, .request = request, .fd = -1 };
    http_set_disconnect_callback(request, on_client_disconnect, proxied);
    worker_pool_submit(proxy->workers, send_upstream, on_upstream_done, proxied);
    return 0;
}

/* Proxies only server routes: the agent's routes, which mount volumes, require no token. */
static void on_http_request(void *context, struct http_request *request)
{
    const struct api_route *route = route_find(request);
    struct http_response file;
    struct error err;
    if (!route)
        return http_reply_no_route(request);
    if (route->start != serve_dashboard) {
        if (start_proxied_request(context, request, &err) == 0)
            return;
    } else if (dashboard_get_file(request->name, &file, &err) == 0) {
        return http_reply(request, &file);
    }
    http_reply_error(request, &err);
}

static void on_stop_signal(evutil_socket_t, short, void *loop)
{
    event_base_loopbreak(loop);
}

static void run_until_stopped(struct event_base *loop, uint16_t port, const char *token)
{
    static const int stop_signals[] = { SIGINT, SIGTERM, SIGHUP };
    struct event *events[ARRAY_SIZE(stop_signals)];
    for (size_t i = 0; i < ARRAY_SIZE(stop_signals); i++)
        event_add(events[i] = evsignal_new(loop, stop_signals[i], on_stop_signal, loop), nullptr);
    output_print_line("http://127.0.0.1:%u/#token=%s", port, token);
    fflush(stdout);
    output_print_note(
        "Open this link; it works until you press Ctrl-C. From another machine, first run:");
    output_print_note("  ssh -L %u:127.0.0.1:%u THIS_HOST", port, port);
    event_base_dispatch(loop);
    for (size_t i = 0; i < ARRAY_SIZE(stop_signals); i++)
        event_free(events[i]);
}

static int run_proxy(const char *port, const char *token, struct error *err)
{
    /* A browser may disconnect at any time. SIGPIPE is blocked rather than ignored, because
     * connection_done resets its disposition. */
    sigset_t pipe;
    sigemptyset(&pipe);
    sigaddset(&pipe, SIGPIPE);
    sigprocmask(SIG_BLOCK, &pipe, nullptr);

    struct event_base *loop = event_loop_new(err);
    if (!loop)
        return -1;
    struct ui_proxy proxy = { .workers = worker_pool_new(loop), .token = token };
    cleanup_free char *address = xasprintf("127.0.0.1:%s", port);
    struct http_tcp_config config = { .address = address, .probe = API_PROBE_TARGET };
    struct http_listener *listener = nullptr;
    int status = http_listen_tcp(loop, &config, on_http_request, &proxy, &listener, err);
    if (status == 0)
        run_until_stopped(loop, http_listener_get_port(listener), token);
    http_listener_close(listener);
    worker_pool_drain(proxy.workers);
    worker_pool_free(proxy.workers);
    event_base_free(loop);
    return status;
}

static int create_login_token(const char *role_name, struct client_response *ret, struct error *err)
{
    int role = enum_parse(&token__role__descriptor, role_name);
    if (role < TOKEN__ROLE__READ)
        return error_set(err, ERROR_INVALID, "--role must be read, write or admin");
    TokenRequest request = TOKEN_REQUEST__INIT;
    request.role = (Token__Role)role;
    request.name = "dashboard";
    request.ttl_ms = LOGIN_TTL_MS;
    struct client_request post = { .method = "POST",
                                   .path = "/v1/tokens",
                                   .body = &request,
                                   .response_type = &token__descriptor };
    return client_call(&post, ret, err);
}

static void revoke_login_token(const Token *token)
{
    struct error err;
    cleanup_free char *path = client_format_path("/v1/tokens/%s", token->id);
    if (client_call(&(struct client_request){ .method = "DELETE", .path = path }, nullptr, &err) <
            0 &&
        err.code != ERROR_NOT_FOUND)
        output_print_warning("the link's token, %s, was not revoked: %s", token->id, err.text);
}

static int run_ui(const struct invocation *invocation, struct error *err)
{
    const char *port = string_or_default(invocation_get_flag(invocation, "port"), "0"),
               *environment_token = getenv("BERTH_TOKEN");
    if (!string_is_empty(environment_token) && !invocation_has_flag(invocation, "role")) {
        if (client_call(&(struct client_request){ .path = API_PROBE_TARGET }, nullptr, err) < 0)
            return -1;
        return run_proxy(port, environment_token, err);
    }
    cleanup_response struct client_response response = {};
    if (create_login_token(string_or_default(invocation_get_flag(invocation, "role"), "admin"),
                           &response, err) < 0)
        return -1;
    const Token *token = response.message;
    int status = run_proxy(port, token->token, err);
    revoke_login_token(token);
    return status;
}

static const struct flag ui_flags[] = {
    { .name = "port", .value = "PORT", .help = "the port on 127.0.0.1 (default: any free port)" },
    { .name = "role",
      .value = "ROLE",
      .help = "the role of the link's token: read, write or admin" },
    {},
};

const struct verb ui_verbs[] = {
    {
        .name = "ui",
        .summary = "Print a link that opens the dashboard",
        .details = "The dashboard is served on 127.0.0.1 until this command ends. The link holds a "
                   "new admin token, which is revoked then, or expires after 12 hours. With "
                   "BERTH_TOKEN and no --role, it holds that token instead.\n"
                   "A server's --http address serves the dashboard too, to anyone with a token.",
        .examples = "berth ui\n"
                    "berth ui --port 7480 --role read",
        .flags = ui_flags,
        .run = run_ui,
    },
    {},
};
