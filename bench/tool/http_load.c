/* Sends HTTP requests, one a line as METHOD TARGET [BODY], over several keep-alive connections to
 * a daemon's socket. Prints the time of each and of all. */
#include "tool.h"

#include "base/system/socket.h"
#include "base/vector.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <stdio.h>

struct load_generator {
    struct vector requests;
    size_t sent;
    json_t *times_ms;
};

struct load_connection {
    struct load_generator *load;
    uint64_t start_us;
};

static void send_next_request(struct bufferevent *connection, struct load_connection *peer)
{
    struct load_generator *load = peer->load;
    if (load->sent == load->requests.count)
        return;
    const char *request = load->requests.items[load->sent++];
    peer->start_us = clock_get_uptime_us();
    bufferevent_write(connection, request, strlen(request));
}

static void on_readable(struct bufferevent *connection, void *context)
{
    struct load_connection *peer = context;
    struct evbuffer *input = bufferevent_get_input(connection);
    ssize_t head_size = evbuffer_search(input, "\r\n\r\n", 4, nullptr).pos + 4;
    if (head_size < 4)
        return;
    cleanup_free char *head =
        xstrndup((char *)evbuffer_pullup(input, head_size), (size_t)head_size);
    const char *length = strcasestr(head, "content-length:");
    if (!length)
        errx(1, "a response has no Content-Length: %s", head);
    size_t size = (size_t)head_size + strtoul(strchr(length, ':') + 1, nullptr, 10);
    if (evbuffer_get_length(input) < size)
        return;
    const char *response = (char *)evbuffer_pullup(input, (ssize_t)size);
    static const char failed[] = "\"state\":\"failed\"";
    if (!string_skip_prefix(head, "HTTP/1.1 200") || memmem(response, size, failed, strlen(failed)))
        errx(1, "%.*s", (int)size, response);
    evbuffer_drain(input, size);
    json_array_append_new(peer->load->times_ms, get_elapsed_ms(peer->start_us));
    send_next_request(connection, peer);
}

static void on_closed(struct bufferevent *, short, void *)
{
    errx(1, "the daemon closed the connection");
}

static void read_requests(struct vector *requests)
{
    cleanup_free char *line = nullptr;
    for (size_t capacity = 0; getline(&line, &capacity, stdin) > 0;) {
        char *rest = line;
        const char *method = strsep(&rest, " \n"), *target = strsep(&rest, " \n");
        const char *body = string_or_default(strsep(&rest, "\n"), "");
        vector_append(requests,
                      xasprintf("%s %s HTTP/1.1\r\nHost: berth\r\nContent-Length: %zu\r\n\r\n%s",
                                method, string_or_default(target, "/"), strlen(body), body));
    }
}

void run_http_load(struct event_base *loop, char **arguments)
{
    struct load_generator load = { .times_ms = json_array() };
    read_requests(&load.requests);
    struct socket_targets targets;
    struct error error;
    if (socket_resolve(arguments[1], false, &targets, &error) != 0)
        errx(1, "%s", error.text);

    uint64_t start_us = clock_get_uptime_us();
    size_t count = parse_count(arguments[0]);
    cleanup_free struct load_connection *peers = xcalloc(count, sizeof *peers);
    for (size_t i = 0; i < count && i < load.requests.count; i++) {
        int fd = socket_connect(&targets.items[0]);
        if (fd < 0)
            err(1, "%s", arguments[1]);
        struct bufferevent *connection = bufferevent_socket_new(loop, fd, BEV_OPT_CLOSE_ON_FREE);
        peers[i].load = &load;
        bufferevent_setcb(connection, on_readable, nullptr, on_closed, &peers[i]);
        bufferevent_enable(connection, EV_READ);
        send_next_request(connection, &peers[i]);
    }
    while (json_array_size(load.times_ms) < load.requests.count)
        event_base_loop(loop, EVLOOP_ONCE);
    print_json_line(
        json_pack("{so so}", "total_ms", get_elapsed_ms(start_us), "each_ms", load.times_ms));
}
