/* The agent's own routes, which docs/api.md describes. */
#include "agent/api/long_poll.h"
#include "agent/runner/runner.h"
#include "agent/state.h"
#include "base/string_util.h"
#include "base/system/process.h"
#include "http/route.h"
#include "model/json.h"
#include "model/name.h"

#include <limits.h>

static constexpr int64_t WAIT_MAX_MS = 10 * 60'000;
static constexpr int COMMAND_NAME_MAX_BYTES = 64;

/* On success the handler has responded to `request`, or will. On failure the caller responds. */
typedef int route_fn(struct agent *agent, struct http_request *request, struct error *err);

static const char *get_namespace(struct http_request *request)
{
    return string_or_default(http_query_get(request, "namespace"), DEFAULT_NAMESPACE);
}

static int parse_wait(struct http_request *request, uint64_t *ret_ms, struct error *err)
{
    int64_t wait_ms = 0;
    if (http_query_get_number(request, "wait", 0, &wait_ms, err) < 0)
        return -1;
    *ret_ms = wait_ms < WAIT_MAX_MS ? wait_ms : WAIT_MAX_MS;
    return 0;
}

static int check_journal(const struct agent *agent, struct error *err)
{
    const struct error *failure = committer_get_failure(agent->journal);
    if (!failure)
        return 0;
    *err = *failure;
    return error_wrap(err, JOURNAL_FAILURE_PREFIX);
}

/* Normalizes `path` lexically, without file system access. The caller frees *ret. */
static int normalize_path(const char *path, char **ret, struct error *err)
{
    if (path[0] != '/' || strlen(path) >= PATH_MAX)
        return error_set(err, ERROR_INVALID, "a path must be absolute and under %d bytes",
                         PATH_MAX);
    cleanup_free char *components = xstrdup(path);
    cleanup_free char *normalized = nullptr;
    char *rest = nullptr;
    for (char *name = strtok_r(components, "/", &rest); name;
         name = strtok_r(nullptr, "/", &rest)) {
        if (string_equal(name, ".."))
            return error_set(err, ERROR_INVALID, "the path %s must not contain \"..\"", path);
        if (!string_equal(name, "."))
            string_append(&normalized, "", "/%s", name);
    }
    *ret = normalized ? TAKE(normalized) : xstrdup("/");
    return 0;
}

static int normalize_paths(const struct agent *agent, Claim *claim, struct error *err)
{
    for (size_t i = 0; i < claim->n_uses; i++) {
        VolumeUse *use = claim->uses[i];
        char *path;
        if (string_is_empty(use->path) && claim->kind == CLAIM__KIND__MOUNT)
            continue;
        if (normalize_path(use->path, &path, err) < 0)
            return -1;
        field_take(&use->path, path);
        if (mount_runner_check_path(path, agent_get_settings(agent)->data_dir, err) < 0)
            return -1;
    }
    return 0;
}

static int describe_command(const struct agent *agent, pid_t pid, const HolderRequest *body,
                            Holder *holder, struct error *err)
{
    struct process_identity identity;
    if (body->detach)
        return error_set(err, ERROR_INVALID, "a command cannot be detached");
    if (pid <= 0 || process_get_identity(pid, &identity, err) < 0)
        return error_set(err, ERROR_CONFLICT,
                         "the agent cannot see the calling process; run it in the agent's pid "
                         "namespace, or one below");
    holder->pid = identity.pid;
    holder->pid_start_ticks = identity.start_ticks;
    field_set(&holder->marker, agent->tag_directory);
    field_take(&holder->claim->holder,
               xasprintf("command %.*s (pid %d)", COMMAND_NAME_MAX_BYTES, body->holder, pid));
    string_make_printable(holder->claim->holder);
    return 0;
}

static int parse_holder_request(const struct agent *agent, struct http_request *request,
                                Holder *holder, struct error *err)
{
    cleanup_message HolderRequest *body = message_from_json(
        &holder_request__descriptor, request->body, request->body_size, JSON_PLAIN, err);
    if (!body)
        return -1;
    Claim *claim = holder->claim = MESSAGE_NEW(claim);
    claim->kind = body->kind;
    claim->yields = body->yields;
    holder->detached = body->detach;
    field_set(&claim->namespace_, get_namespace(request));
    repeated_set(claim, uses, body, uses);
    if (body->kind != CLAIM__KIND__MOUNT && body->kind != CLAIM__KIND__COMMAND)
        return error_set(err, ERROR_INVALID, "kind must be mount or command");
    if (body->kind == CLAIM__KIND__COMMAND &&
        describe_command(agent, request->peer_pid, body, holder, err) < 0)
        return -1;
    return normalize_paths(agent, claim, err);
}

static int handle_create_holder(struct agent *agent, struct http_request *request,
                                struct error *err)
{
    cleanup_message Holder *requested = MESSAGE_NEW(holder);
    uint64_t wait_ms;
    if (parse_wait(request, &wait_ms, err) < 0 ||
        parse_holder_request(agent, request, requested, err) < 0 || check_journal(agent, err) < 0)
        return -1;
    const Holder *holder = agent_core_open_holder(agent_begin_core_input(agent), requested, err);
    if (!holder)
        return -1;
    long_poll_start(agent, request, holder, POLL_UNTIL_STARTED, 0, wait_ms);
    return 0;
}

static int handle_list_holders(struct agent *agent, struct http_request *request, struct error *)
{
    const char *namespace = get_namespace(request);
    cleanup_vector struct vector holders = agent_core_list_holders(agent->core), selected = {};
    vector_each (Holder, holder, &holders)
        if (holder->state != HOLDER__STATE__ENDED &&
            (string_equal(namespace, "*") || string_equal(namespace, holder->claim->namespace_)))
            vector_append(&selected, holder);
    HolderList response = HOLDER_LIST__INIT;
    response.n_items = selected.count;
    response.items = (Holder **)selected.items;
    http_reply_message(request, &response);
    return 0;
}

static const Holder *find_holder(const struct agent *agent, const char *id, struct error *err)
{
    const Holder *holder = long_poll_find_holder(agent, id);
    if (!holder)
        error_fill(err, ERROR_NOT_FOUND, "this node has no holder %s", id);
    return holder;
}

static int handle_get_holder(struct agent *agent, struct http_request *request, struct error *err)
{
    int64_t index = 0;
    uint64_t wait_ms;
    if (http_query_get_number(request, "index", 0, &index, err) < 0 ||
        parse_wait(request, &wait_ms, err) < 0)
        return -1;
    const Holder *holder = find_holder(agent, request->name, err);
    if (!holder)
        return -1;
    long_poll_start(agent, request, holder, POLL_UNTIL_CHANGED, index, wait_ms);
    return 0;
}

static int close_holder(struct agent *agent, struct http_request *request, const Holder *holder,
                        struct error *err)
{
    const Claim *claim = holder->claim;
    if (claim->kind != CLAIM__KIND__MOUNT && claim->kind != CLAIM__KIND__COMMAND)
        return error_set(err, ERROR_CONFLICT,
                         "%s cannot be unmounted directly; stop its container or job",
                         claim->holder);
    /* A request from `berth run` itself means that the command's last process has exited. */
    if (claim->kind == CLAIM__KIND__COMMAND && holder->pid == request->peer_pid)
        agent_core_handle_holder_stopped(agent_begin_core_input(agent), claim->id, nullptr);
    if (check_journal(agent, err) < 0)
        return -1;
    agent_core_close_holder(agent_begin_core_input(agent), claim->id);
    long_poll_start(agent, request, holder, POLL_UNTIL_ENDED, holder->index, 0);
    return 0;
}

static int handle_delete_holder(struct agent *agent, struct http_request *request,
                                struct error *err)
{
    bool withdraw = false;
    const Holder *holder = find_holder(agent, request->name, err);
    if (!holder || http_query_get_flag(request, "withdraw", &withdraw, err) < 0)
        return -1;
    if (!withdraw || long_poll_withdraw_holder(agent, request->name))
        return close_holder(agent, request, holder, err);
    http_reply_message(request, holder);
    return 0;
}

static bool is_mount_of(const Holder *holder, const char *namespace, const char *volume)
{
    const Claim *claim = holder->claim;
    return claim->kind == CLAIM__KIND__MOUNT && holder->state != HOLDER__STATE__ENDED &&
           string_equal(claim->namespace_, namespace) &&
           string_equal(claim->uses[0]->volume, volume);
}

static bool is_unnamed_mount(const Holder *holder)
{
    return holder->claim->kind == CLAIM__KIND__MOUNT && holder->state != HOLDER__STATE__ENDED &&
           volume_use_is_unnamed(holder->claim->uses[0]);
}

/* Leaves *ret unchanged if `volume` has no mount holder. */
static int find_only_mount(const struct agent *agent, const char *namespace, const char *volume,
                           const Holder **ret, struct error *err)
{
    cleanup_vector struct vector holders = agent_core_list_holders(agent->core);
    vector_each (const Holder, holder, &holders) {
        if (is_unnamed_mount(holder))
            return error_set(
                err, ERROR_UNAVAILABLE,
                "the name of the volume at %s is unknown until this node reaches the leader; "
                "specify the path to unmount, or try again",
                holder->claim->uses[0]->path);
        if (!is_mount_of(holder, namespace, volume))
            continue;
        if (*ret)
            return error_set(err, ERROR_INVALID,
                             "volume %s is mounted at both %s and %s; name the one to unmount",
                             volume, (*ret)->claim->uses[0]->path, holder->claim->uses[0]->path);
        *ret = holder;
    }
    return 0;
}

static int handle_delete_mount(struct agent *agent, struct http_request *request, struct error *err)
{
    const char *namespace = get_namespace(request),
               *requested_path = http_query_get(request, "path");
    const char *volume = string_or_default(http_query_get(request, "volume"), "");
    cleanup_free char *path = nullptr;
    if (string_is_empty(requested_path) ? name_check("volume", volume, err)
                                        : normalize_path(requested_path, &path, err))
        return -1;
    const Holder *holder = agent_core_find_mount_holder(agent->core, namespace, volume, path);
    if (!holder && !path && find_only_mount(agent, namespace, volume, &holder, err) < 0)
        return -1;
    if (holder && *volume && !is_mount_of(holder, namespace, volume) && !is_unnamed_mount(holder))
        return error_set(err, ERROR_CONFLICT, "the volume at %s is %s in namespace %s, not %s",
                         path, holder->claim->uses[0]->volume, holder->claim->namespace_, volume);
    if (holder)
        return close_holder(agent, request, holder, err);
    cleanup_message Holder *empty_holder = MESSAGE_NEW(holder);
    empty_holder->claim = MESSAGE_NEW(claim);
    field_set(&empty_holder->claim->node, agent->host->name);
    http_reply_message(request, empty_holder);
    return 0;
}

static const struct {
    const char *method, *path, *query;
    route_fn *handle;
} routes[] = {
    { "POST", "/v1/holders", "namespace wait", handle_create_holder },
    { "GET", "/v1/holders", "namespace wait", handle_list_holders },
    { "GET", "/v1/holders/{name}", "namespace wait index", handle_get_holder },
    { "DELETE", "/v1/holders/{name}", "namespace wait withdraw", handle_delete_holder },
    { "DELETE", "/v1/holders", "namespace wait volume path", handle_delete_mount },
};

bool agent_dispatch_request(struct agent *agent, struct http_request *request)
{
    if (request->origin != HTTP_FROM_SOCKET)
        return false;
    for (size_t i = 0; i < ARRAY_SIZE(routes); i++) {
        if (!http_route_matches(routes[i].method, routes[i].path, request))
            continue;
        struct error err;
        if (http_query_check_keys(request, routes[i].query, &err) < 0 ||
            routes[i].handle(agent, request, &err) < 0)
            http_reply_error(request, &err);
        return true;
    }
    return false;
}

void agent_handle_request(void *context, struct http_request *request)
{
    if (!agent_dispatch_request(context, request))
        agent_forward_request(context, request);
}
