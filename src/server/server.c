#include "base/file.h"
#include "base/string_util.h"
#include "base/system/worker.h"
#include "core/query.h"
#include "link/forwarder.h"
#include "server/internal.h"
#include "server/storage.h"
#include "store/keyring.h"
#include "store/revision.h"

#include <limits.h>

/* Without --advertise, only servers that share an etcd store need an address. */
static char *get_advertised_address(const struct server_config *config)
{
    if (!string_is_empty(config->advertise))
        return xstrdup(config->advertise);
    if (!config->etcd_count || string_is_empty(config->listen))
        return xstrdup("");
    static const char *const wildcards[] = { ":", "0.0.0.0:", "[::]:" };
    char name[HOST_NAME_MAX + 1] = "";
    gethostname(name, sizeof name - 1);
    for (size_t i = 0; i < ARRAY_SIZE(wildcards); i++)
        if (string_skip_prefix(config->listen, wildcards[i]))
            return xasprintf("%s:%s", name, string_skip_prefix(config->listen, wildcards[i]));
    return xstrdup(config->listen);
}

int server_open(struct event_base *loop, const struct server_config *config, struct server **ret,
                struct error *err)
{
    struct store *store;
    if (storage_open(loop, config, &store, err) < 0)
        return -1;
    cleanup_free char *key_file = storage_get_key_path(config);
    struct server *server = xmalloc(sizeof *server);
    *server = (struct server){
        .loop = loop,
        .config = config,
        .workers = worker_pool_new(loop),
        .random = random_create_seeded(),
        .store = store,
        .keyring = keyring_new(key_file),
        .address = get_advertised_address(config),
        .forwarder = forwarder_new(loop),
    };
    server->revision_report_timer = evtimer_new(loop, revision_report_on_timer, server);
    leadership_init(server);
    cleanup_free char *revision_path = xasprintf("%s/store.revision", config->directory);
    if (listener_open_unix(server, err) < 0 ||
        file_make_directories(config->directory, 0700, err) < 0 ||
        revision_file_open(loop, revision_path, &server->revision_file, err) < 0) {
        server_close(server);
        return -1;
    }
    *ret = server;
    return 0;
}

void server_close(struct server *server)
{
    if (!server)
        return;
    leadership_done(server);
    worker_pool_drain_with_timeout(server->workers);
    forwarder_free(server->forwarder);
    listener_close(server);
    event_free(server->revision_report_timer);
    store_close(server->store);
    revision_file_close(server->revision_file);
    worker_pool_free(server->workers);
    keyring_free(server->keyring);
    free(server->address);
    free(server);
}

void server_set_observer(struct server *server, const struct server_observer *observer,
                         void *context)
{
    server->observer = observer;
    server->observer_context = context;
}

const char *server_get_leader_address(const struct server *server)
{
    return server->addresses.count ? string_or_default(server->addresses.items[0], nullptr)
                                   : nullptr;
}

struct forwarder_request *server_forward_request(struct server *server,
                                                 const ForwardRequest *request,
                                                 forward_done_fn *done, void *context)
{
    return forwarder_send(server->forwarder, request, done, context);
}

int server_check_writable(const struct server *server, struct error *err)
{
    const struct error *failure = committer_get_failure(server->term->committer);
    if (failure)
        return error_set(err, ERROR_SYSTEM,
                         "%s; write requests are rejected until a commit to the store succeeds",
                         failure->text);
    return 0;
}

bool server_is_durable(const struct server *server, const struct object *object)
{
    return object->index <= server->term->durable_index;
}

int server_check_reserve(const struct server *server, struct error *err)
{
    const struct error *state = &server->store->reserve_error;
    if (state->code)
        return error_set(err, state->code,
                         "%s, so requests that add records are refused; free space on that disk, "
                         "for example with `berth volume delete` or `berth snapshot delete`",
                         state->text);
    return 0;
}

void server_refresh_reserve(struct server *server)
{
    term_save_cluster(server->term);
}

struct committer *server_get_committer(struct server *server)
{
    return server->term->committer;
}

const char *server_get_pin(const struct server *server)
{
    return server->pin;
}

const char *server_get_ca_certificate(const struct server *server)
{
    return server->term->cluster->authority;
}

SSL_CTX *server_get_https_context(struct server *server)
{
    if (!server->https && server->own_credentials.key)
        server->https = credentials_create_server_context(&server->own_credentials,
                                                          server->authority.certificate, false);
    return server->https;
}

struct server_counters server_get_counters(const struct server *server)
{
    const struct term *term = server->term;
    if (!term)
        return (struct server_counters){};
    return (struct server_counters){
        .store = committer_get_counters(term->committer),
        .epoch = term->cluster->epoch,
        .sessions = map_get_count(&term->sessions),
    };
}
