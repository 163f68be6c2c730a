#include "agent/runner/docker_plugin/podman_prune.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/system/process.h"

#include <event2/event.h>

/* Since a client's last Remove. Podman's API service does not exit after a prune. */
static constexpr uint64_t CLIENT_TIMEOUT_MS = 60'000;
static constexpr uint64_t RELOAD_TIMEOUT_MS = 600'000;

struct podman_client {
    struct link link;
    struct docker_plugin *plugin;
    pid_t pid;
    struct map removed_names; /* a set */
    bool needs_reload;
    struct process_watch *watch;
    struct event *timer;
};

static void free_client(struct podman_client *client)
{
    list_remove(&client->link);
    map_done(&client->removed_names);
    process_watch_cancel(client->watch);
    event_free(client->timer);
    free(client);
}

static void on_reload_exit(void *context, const char *, const struct error *err)
{
    struct docker_request *request = context;
    request->process = nullptr;
    if (err)
        log_warning("Podman has pruned the names of berth's volumes, and they could not be "
                    "restored: %s; run: podman volume reload",
                    err->text);
    docker_request_respond(request, nullptr);
}

static void finish_client(struct podman_client *client)
{
    if (client->needs_reload) {
        struct docker_request *request = docker_request_new(client->plugin, nullptr, false);
        struct process_command command = {
            .argv = (const char *[]){ "podman", "volume", "reload", nullptr },
        };
        struct error err;
        request->process = process_start(agent_get_loop(client->plugin->agent), &command,
                                         RELOAD_TIMEOUT_MS, on_reload_exit, request, &err);
        if (!request->process)
            on_reload_exit(request, "", &err);
    }
    free_client(client);
}

static void on_client_exit(void *context, int)
{
    struct podman_client *client = context;
    client->watch = nullptr;
    finish_client(client);
}

static void on_client_timeout(evutil_socket_t, short, void *client)
{
    finish_client(client);
}

static struct podman_client *get_or_create_client(struct docker_plugin *plugin, pid_t pid)
{
    list_each (struct podman_client, client, &plugin->podman_clients, link)
        if (client->pid == pid)
            return client;
    struct event_base *loop = agent_get_loop(plugin->agent);
    struct podman_client *client = xmalloc(sizeof *client);
    *client = (struct podman_client){
        .plugin = plugin,
        .pid = pid,
        .timer = evtimer_new(loop, on_client_timeout, client),
    };
    list_append(&plugin->podman_clients, &client->link);
    struct process_identity identity;
    struct error err; /* without a watch, the timer ends the client */
    if (process_get_identity(pid, &identity, &err) == 0)
        client->watch = process_watch_start(loop, identity, on_client_exit, client, &err);
    return client;
}

bool podman_prune_record_removal(const struct docker_request *request)
{
    struct podman_client *client =
        get_or_create_client(request->plugin, request->http_request->peer_pid);
    bool is_repeated = map_get(&client->removed_names, request->target->name);
    map_put(&client->removed_names, request->target->name, client);
    client->needs_reload |= is_repeated;
    evtimer_add(client->timer, TIMEVAL_MS(CLIENT_TIMEOUT_MS));
    return is_repeated;
}

void podman_prune_done(struct docker_plugin *plugin)
{
    list_each (struct podman_client, client, &plugin->podman_clients, link)
        free_client(client);
}
