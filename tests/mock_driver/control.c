/* The control socket: each request line is a JSON object with a "command", and each response line
 * has a "result" or an "error". */
#include "mock_driver.h"

#include "base/system/socket.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/listener.h>
#include <signal.h>

struct mock_control {
    struct mock_driver *driver;
    struct evconnlistener *listener;
    struct vector peers;
};

static void on_readable(struct bufferevent *peer, void *context)
{
    struct mock_control *control = context;
    for (char *line;
         (line = evbuffer_readln(bufferevent_get_input(peer), nullptr, EVBUFFER_EOL_LF));) {
        struct error err;
        json_t *request = json_loads(line, 0, nullptr);
        json_t *result = mock_run_command(control->driver, request, &err);
        json_t *reply =
            result ? json_pack("{so}", "result", result) : json_pack("{ss}", "error", err.text);
        cleanup_free char *text = json_dumps(reply, JSON_COMPACT);
        evbuffer_add_printf(bufferevent_get_output(peer), "%s\n", text);
        json_decref(reply);
        json_decref(request);
        free(line);
    }
}

static void on_closed(struct bufferevent *peer, short, void *context)
{
    struct mock_control *control = context;
    vector_remove(&control->peers, peer);
    bufferevent_free(peer);
}

static void on_accept(struct evconnlistener *, evutil_socket_t fd, struct sockaddr *, int,
                      void *context)
{
    struct mock_control *control = context;
    struct bufferevent *peer =
        bufferevent_socket_new(control->driver->loop, fd, BEV_OPT_CLOSE_ON_FREE);
    vector_append(&control->peers, peer);
    bufferevent_setcb(peer, on_readable, nullptr, on_closed, control);
    bufferevent_enable(peer, EV_READ);
}

int mock_control_open(struct mock_driver *driver, struct mock_control **ret, struct error *err)
{
    cleanup_free char *path = xasprintf("%s/control.sock", driver->directory);
    int fd = socket_listen(path, err);
    if (fd < 0)
        return -1;
    signal(SIGPIPE, SIG_IGN);
    struct mock_control *control = *ret = xcalloc(1, sizeof *control);
    control->driver = driver;
    control->listener = evconnlistener_new(driver->loop, on_accept, control,
                                           LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC, 0, fd);
    return 0;
}

void mock_control_free(struct mock_control *control)
{
    vector_each (struct bufferevent, peer, &control->peers)
        bufferevent_free(peer);
    vector_done(&control->peers);
    evconnlistener_free(control->listener);
    free(control);
}
