#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/system/socket.h"
#include "http/connection.h"

#include <errno.h>
#include <event2/http.h>
#include <event2/listener.h>
#include <libgen.h>
#include <string.h>

static constexpr int LOCAL_MAX_CONNECTIONS = 16384; /* each waiting mount holds one */
static constexpr int REMOTE_MAX_CONNECTIONS = 1024;
static constexpr uint64_t DEFAULT_TIMEOUT_MS = 15000;
static constexpr uint64_t ACCEPT_PAUSE_MS = 100;

/* evhttp replaces the acceptor's context, so on_accept_error finds its listener in this list. */
static thread_local struct list listeners;

static void on_resume_timer(evutil_socket_t, short, void *context)
{
    evconnlistener_enable(((struct http_listener *)context)->acceptor);
}

/* With no free descriptors, the socket stays readable, and the loop would spin. */
static void on_accept_error(struct evconnlistener *acceptor, void *http)
{
    log_warning("cannot accept an API client: %s", strerror(errno));
    evconnlistener_disable(acceptor);
    list_each (struct http_listener, listener, &listeners, link)
        if (listener->http == http)
            evtimer_add(listener->resume, TIMEVAL_MS(ACCEPT_PAUSE_MS));
}

static struct http_listener *create_listener(int fd, const struct http_listener *settings)
{
    struct http_listener *listener = xmalloc(sizeof *listener);
    *listener = *settings;
    list_append(&listeners, &listener->link);
    listener->register_event =
        evtimer_new(listener->loop, http_connection_register_pending, listener);
    listener->resume = evtimer_new(listener->loop, on_resume_timer, listener);
    listener->acceptor = evconnlistener_new(listener->loop, nullptr, nullptr,
                                            LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC, 0, fd);
    evconnlistener_set_error_cb(listener->acceptor, on_accept_error);

    struct evhttp *http = listener->http = evhttp_new(listener->loop);
    evhttp_set_allowed_methods(http, EVHTTP_REQ_GET | EVHTTP_REQ_POST | EVHTTP_REQ_PUT |
                                         EVHTTP_REQ_DELETE);
    evhttp_set_max_headers_size(http, HTTP_HEADERS_MAX_BYTES);
    evhttp_set_max_body_size(http, HTTP_BODY_MAX_BYTES);
    evhttp_set_bevcb(http, http_connection_open, listener);
    evhttp_set_gencb(http, http_connection_serve, listener);
    evhttp_bind_listener(http, listener->acceptor);
    return listener;
}

struct http_listener *http_listen_inherited(struct event_base *loop, int fd,
                                            http_handler_fn *handle, void *context)
{
    return create_listener(fd, &(struct http_listener){
                                   .loop = loop,
                                   .is_unix = true,
                                   .handle = handle,
                                   .context = context,
                                   .max_connections = LOCAL_MAX_CONNECTIONS,
                               });
}

int http_listen_unix(struct event_base *loop, const char *path, http_handler_fn *handle,
                     void *context, struct http_listener **ret, struct error *err)
{
    cleanup_free char *address = xasprintf("%s%s", socket_is_path(path) ? "" : "./", path);
    cleanup_free char *directory = xstrdup(address);
    if (file_make_directories(dirname(directory), 0755, err) < 0)
        return -1;
    int fd = socket_listen(address, err);
    if (fd < 0)
        return -1;
    *ret = http_listen_inherited(loop, fd, handle, context);
    (*ret)->path = TAKE(address);
    return 0;
}

int http_listen_tcp(struct event_base *loop, const struct http_tcp_config *config,
                    http_handler_fn *handle, void *context, struct http_listener **ret,
                    struct error *err)
{
    if (socket_is_path(config->address))
        return error_set(err, ERROR_INVALID, "the address must be HOST:PORT, not %s",
                         config->address);
    int fd = socket_listen(config->address, err);
    if (fd < 0)
        return -1;
    *ret = create_listener(fd,
                           &(struct http_listener){
                               .loop = loop,
                               .tls = config->tls,
                               .probe = config->probe,
                               .handle = handle,
                               .context = context,
                               .max_connections = config->max_connections ?: REMOTE_MAX_CONNECTIONS,
                               .timeout_ms = config->timeout_ms ?: DEFAULT_TIMEOUT_MS,
                           });
    return 0;
}

uint16_t http_listener_get_port(const struct http_listener *listener)
{
    return socket_get_port(evconnlistener_get_fd(listener->acceptor));
}

void http_listener_close(struct http_listener *listener)
{
    if (!listener)
        return;
    if (listener->path)
        unlink(listener->path);
    http_connection_register_pending(-1, 0, listener);
    evhttp_free(listener->http);
    list_remove(&listener->link);
    event_free(listener->register_event);
    event_free(listener->resume);
    map_done(&listener->connections);
    free(listener->path);
    free(listener);
}
