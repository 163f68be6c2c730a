#include "daemon/daemon.h"

#include "agent/agent.h"
#include "base/clock.h"
#include "base/event_loop.h"
#include "base/file.h"
#include "base/log.h"
#include "base/string_util.h"
#include "base/system/heap_trimmer.h"
#include "base/system/socket_activation.h"
#include "driver/driver.h"
#include "http/listener.h"
#include "model/message.h"
#include "pki/certificate.h"
#include "server/api/api.h"
#include "supervisor/supervisor.h"

#include <openssl/ssl.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>

static constexpr uint64_t START_TIMEOUT_MS = 2000;
static constexpr uint64_t STOP_TIMEOUT_MS = 2000;

static const int stop_signals[] = { SIGTERM, SIGINT };

struct daemon_process {
    enum daemon components;
    Config *settings, *server_settings, *agent_get_settings;
    char *server_directory, *agent_directory, *link_socket;
    struct server_config server_config;
    struct agent_config agent_config;

    struct event_base *loop;
    struct server *server;
    struct api *api;
    struct driver *driver;
    struct supervisor *supervisor;
    struct agent *agent;
    struct http_listener *socket;
    SSL_CTX *custom_tls_context;

    struct event *signals[ARRAY_SIZE(stop_signals)], *start_timer, *stop_timer;
    struct vector queued_requests;
    bool is_serving, is_stopping, is_agent_stopped, is_server_stopped;
    struct error failure;
};

/* Sends `state` to $NOTIFY_SOCKET. The first call saves and unsets the variable; a null `state`
 * does only that. */
static void notify_systemd(const char *state)
{
    static struct sockaddr_un address;
    static size_t length;
    const char *path = getenv("NOTIFY_SOCKET");
    if (path && strlen(path) < sizeof address.sun_path) {
        length = strlen(path);
        address.sun_family = AF_UNIX;
        memcpy(address.sun_path, path, length);
        if (*path == '@')
            address.sun_path[0] = '\0';
        unsetenv("NOTIFY_SOCKET"); /* child processes must not inherit it */
    }
    if (!length || !state)
        return;
    cleanup_close int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    sendto(fd, state, strlen(state), 0, (struct sockaddr *)&address,
           offsetof(struct sockaddr_un, sun_path) + length);
}

static void on_component_stopped(void *context)
{
    event_active(((struct daemon_process *)context)->stop_timer, 0, 0);
}

/* Stops the agent first, so that its shutdown notice reaches a server in this process. A component
 * is skipped after STOP_TIMEOUT_MS, which is safe because acknowledged writes are durable. */
static void on_stop_timer(evutil_socket_t, short, void *context)
{
    struct daemon_process *daemon = context;
    evtimer_add(daemon->stop_timer, TIMEVAL_MS(STOP_TIMEOUT_MS));
    http_listener_close(TAKE(daemon->socket));
    if (daemon->agent && !daemon->is_agent_stopped) {
        daemon->is_agent_stopped = true;
        agent_stop(daemon->agent, on_component_stopped, daemon);
    } else if (daemon->server && !daemon->is_server_stopped) {
        daemon->is_server_stopped = true;
        server_stop(daemon->server, on_component_stopped, daemon);
    } else {
        event_base_loopexit(daemon->loop, nullptr);
    }
}

static void begin_shutdown(void *context, const struct error *failure)
{
    struct daemon_process *daemon = context;
    if (daemon->is_stopping)
        return;
    daemon->is_stopping = true;
    if (failure)
        daemon->failure = *failure;
    notify_systemd("STOPPING=1");
    on_component_stopped(daemon);
}

static void on_stop_signal(evutil_socket_t, short, void *context)
{
    log_info("stopping; mounts and workloads stay as they are");
    begin_shutdown(context, nullptr);
}

/* Queues requests until the node is registered, so a command right after `berth up &` succeeds. */
static void handle_request(void *context, struct http_request *request)
{
    struct daemon_process *daemon = context;
    if (!daemon->is_serving) {
        vector_append(&daemon->queued_requests, request);
    } else if (!daemon->server) {
        agent_handle_request(daemon->agent, request);
    } else if (!daemon->agent || !agent_dispatch_request(daemon->agent, request)) {
        if (daemon->agent && !request->host)
            request->host = xstrdup(daemon->settings->name);
        api_handle_request(daemon->api, request);
    }
}

static void start_serving(struct daemon_process *daemon)
{
    if (daemon->is_serving || daemon->is_stopping)
        return;
    daemon->is_serving = true;
    notify_systemd("READY=1");
    vector_each (struct http_request, request, &daemon->queued_requests)
        handle_request(daemon, request);
    vector_done(&daemon->queued_requests);
}

static void on_start_timer(evutil_socket_t, short, void *context)
{
    start_serving(context);
}

static void on_daemon_ready(void *context)
{
    struct daemon_process *daemon = context;
    const Config *settings = daemon->settings;
    log_info("berth " BERTH_VERSION " is up on %s, with its data in %s", settings->name,
             settings->data_dir);
    if (daemon->server && *settings->listen)
        log_info("nodes join at %s, with a token from `berth token create --role node`",
                 settings->listen);
    else if (daemon->server && isatty(STDERR_FILENO))
        log_info("try: berth volume create data --size 1GiB");
    if (daemon->server && *settings->http)
        log_info("the API and the dashboard are at https://%s", settings->http);
    event_active(daemon->start_timer, 0, 0);
}

static void on_server_started(void *context, const struct error *failure)
{
    struct daemon_process *daemon = context;
    const char *http = daemon->settings->http;
    struct error err;
    if (failure)
        begin_shutdown(daemon, failure);
    else if (*http &&
             api_listen(daemon->api, http,
                        daemon->custom_tls_context ? daemon->custom_tls_context
                                                   : server_get_https_context(daemon->server),
                        &err) < 0)
        begin_shutdown(daemon, &err);
    else if (!daemon->agent)
        on_daemon_ready(daemon);
}

struct server_config daemon_make_server_config(const Config *settings, const char *directory)
{
    return (struct server_config){
        .directory = directory,
        .key_file = settings->key_file,
        .listen = settings->listen,
        .advertise = settings->advertise,
        .http = settings->http,
        .fence_command = settings->fence_command,
        .fence_timeout_ms = settings->fence_timeout_ms,
        .node_timeout_ms = settings->node_timeout_ms,
        .sweep_every_ms = settings->sweep_every_ms,
        .plugin_count = settings->n_plugins,
        .plugins = settings->plugins,
        .etcd_count = settings->n_etcd,
        .etcd = settings->etcd,
        .etcd_prefix = settings->etcd_prefix,
        .etcd_ca_file = settings->etcd_ca,
        .etcd_certificate_file = settings->etcd_cert,
        .etcd_key_file = settings->etcd_key,
        .backup_directory = settings->backup_dir,
        .backup_every_ms = settings->backup_every_ms,
        .backup_keep = settings->backup_keep,
    };
}

static Config *copy_settings_without_role(const Config *settings, PluginConfig__Role role)
{
    Config *copy = message_copy(settings);
    for (size_t i = copy->n_plugins; i--;)
        if (copy->plugins[i]->role == role)
            repeated_remove(copy, plugins, copy->plugins[i]);
    return copy;
}

static int open_server(struct daemon_process *daemon, bool may_have_volumes, struct error *err)
{
    const Config *settings = daemon->server_settings =
        copy_settings_without_role(daemon->settings, PLUGIN_CONFIG__ROLE__NODE);
    if (*settings->http_cert && !(daemon->custom_tls_context = credentials_create_file_context(
                                      settings->http_cert, settings->http_key, err)))
        return -1;
    daemon->server_directory = xasprintf("%s/server", settings->data_dir);
    daemon->server_config = daemon_make_server_config(settings, daemon->server_directory);
    daemon->server_config.link_socket = daemon->link_socket;
    daemon->server_config.may_have_volumes = may_have_volumes;
    daemon->server_config.started = on_server_started;
    daemon->server_config.context = daemon;
    if (server_open(daemon->loop, &daemon->server_config, &daemon->server, err) < 0)
        return -1;
    daemon->api = api_new(daemon->loop, daemon->server, &daemon->server_config);
    return 0;
}

static int open_agent(struct daemon_process *daemon, struct error *err)
{
    const Config *settings = daemon->agent_get_settings =
        copy_settings_without_role(daemon->settings, PLUGIN_CONFIG__ROLE__CONTROLLER);
    daemon->agent_directory = xasprintf("%s/agent", settings->data_dir);
    daemon->agent_config = (struct agent_config){
        .settings = settings,
        .dialer = {
            .host = settings->name,
            .directory = daemon->agent_directory,
            .token = settings->token,
            .address_count = daemon->link_socket ? 1 : settings->n_join,
            .addresses = daemon->link_socket ? &daemon->link_socket : settings->join,
            .failed = begin_shutdown,
            .context = daemon,
        },
        .on_first_session = on_daemon_ready,
        .context = daemon,
    };
    return agent_open(daemon->loop, &daemon->agent_config, &daemon->agent, err);
}

/* Returns nullptr if `settings` defines another driver under the built-in plugin's id. The socket
 * is next to the API socket, because a path in the data directory may exceed sun_path. */
static const PluginConfig *add_built_in_plugin(Config *settings)
{
    PluginConfig *plugin = config_get_or_add_plugin(settings, DRIVER_PLUGIN_ID);
    if (*plugin->socket || plugin->n_command || *plugin->image)
        return nullptr;
    field_take(&plugin->socket, xasprintf("%s." DRIVER_PLUGIN_ID, settings->socket));
    return plugin;
}

static bool has_subdirectory(const Config *settings, const char *name)
{
    cleanup_free char *path = xasprintf("%s/%s", settings->data_dir, name);
    return access(path, F_OK) == 0;
}

static int open_components(struct daemon_process *daemon, struct error *err)
{
    Config *settings = daemon->settings;
    const PluginConfig *built_in = nullptr;
    if (supervisor_assign_sockets(settings, err) < 0)
        return -1;
    if (daemon->components == DAEMON_UP) {
        built_in = add_built_in_plugin(settings);
        daemon->link_socket = xasprintf("%s.link", settings->socket);
    }
    cleanup_free char *pool = xasprintf("%s/pool", settings->data_dir);
    cleanup_free char *id_path = xasprintf("%s.id", pool);
    struct driver_config driver_config = {
        .endpoint = built_in ? built_in->socket : nullptr,
        .pool = pool,
        .id_path = id_path,
        .node_id = settings->name,
        .has_run_before =
            has_subdirectory(settings, "server") && has_subdirectory(settings, "agent"),
    };
    /* Mode 0755, because unprivileged processes reach their mounts through this directory. */
    if (file_make_directories(settings->data_dir, 0755, err) < 0 ||
        file_sync_parent(settings->data_dir, err) < 0)
        return -1;
    if (daemon->components & DAEMON_SERVER &&
        open_server(daemon, built_in && driver_may_have_volumes(&driver_config), err) < 0)
        return -1;
    if (http_listen_unix(daemon->loop, settings->socket, handle_request, daemon, &daemon->socket,
                         err) < 0)
        return -1;
    if (built_in && driver_open(daemon->loop, &driver_config, &daemon->driver, err) < 0)
        return -1;
    if (daemon->components & DAEMON_AGENT && open_agent(daemon, err) < 0)
        return -1;
    daemon->supervisor = supervisor_open(daemon->loop, settings, daemon->components & DAEMON_SERVER,
                                         daemon->components & DAEMON_AGENT);
    return 0;
}

static void close_components(struct daemon_process *daemon)
{
    struct error err;
    error_fill(&err, ERROR_UNAVAILABLE, "berth stopped before it was ready");
    http_listener_close(daemon->socket);
    vector_each (struct http_request, request, &daemon->queued_requests)
        http_reply_error(request, &err);
    vector_done(&daemon->queued_requests);
    agent_close(daemon->agent);
    server_close(daemon->server);
    api_free(daemon->api);
    driver_close(daemon->driver);
    supervisor_close(daemon->supervisor);
    SSL_CTX_free(daemon->custom_tls_context);
    message_free(daemon->server_settings);
    message_free(daemon->agent_get_settings);
    free(daemon->server_directory);
    free(daemon->agent_directory);
    free(daemon->link_socket);
}

static int prepare_process(const Config *settings, struct error *err)
{
    enum log_level level;
    if (log_level_parse(settings->log_level, &level, err) < 0)
        return -1;
    log_configure(level, string_equal(settings->log_format, "json"));
    notify_systemd(nullptr);
    socket_activation_init();
    signal(SIGPIPE, SIG_IGN);
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max });
    return 0;
}

int daemon_run(enum daemon components, Config *settings, struct error *err)
{
    if (prepare_process(settings, err) < 0)
        return -1;
    struct daemon_process daemon = { .components = components, .settings = settings };
    daemon.loop = event_loop_new(err);
    if (!daemon.loop)
        return -1;
    struct heap_trimmer *heap = heap_trimmer_new(daemon.loop);
    daemon.start_timer = evtimer_new(daemon.loop, on_start_timer, &daemon);
    daemon.stop_timer = evtimer_new(daemon.loop, on_stop_timer, &daemon);
    for (size_t i = 0; i < ARRAY_SIZE(stop_signals); i++) {
        daemon.signals[i] = evsignal_new(daemon.loop, stop_signals[i], on_stop_signal, &daemon);
        evsignal_add(daemon.signals[i], nullptr);
    }
    struct error failure;
    if (open_components(&daemon, &failure) < 0) {
        daemon.failure = failure;
    } else {
        /* The agent's routes need no server, so a standalone agent serves immediately. */
        evtimer_add(daemon.start_timer, TIMEVAL_MS(daemon.server ? START_TIMEOUT_MS : 0));
        event_base_dispatch(daemon.loop);
    }
    close_components(&daemon);
    for (size_t i = 0; i < ARRAY_SIZE(stop_signals); i++)
        event_free(daemon.signals[i]);
    heap_trimmer_free(heap);
    event_free(daemon.start_timer);
    event_free(daemon.stop_timer);
    event_base_free(daemon.loop);
    *err = daemon.failure;
    return err->code ? -1 : 0;
}
