/* Cluster-wide routes: status, health checks, dashboard, backup, recovery and key rotation. */
#include "base/clock.h"
#include "base/log.h"
#include "base/string_util.h"
#include "core/query.h"
#include "core/request.h"
#include "server/api/routes.h"
#include "server/dashboard/files.h"

#include <limits.h>

int serve_status(struct api_call *call, struct error *)
{
    const struct api *api = call->api;
    ClusterStatus *status = MESSAGE_NEW(cluster_status);
    field_set(&status->version, BERTH_VERSION);
    char hostname[HOST_NAME_MAX + 1] = "";
    gethostname(hostname, sizeof hostname - 1);
    field_set(&status->leader, string_or_default(server_get_leader_address(api->server), hostname));
    field_set(&status->store, api->config->etcd_count ? "etcd" : "sqlite");
    field_set(&status->http_address, api->http_address);
    status->epoch = core_get_epoch(call->core);
    status->time_ms = clock_get_unix_ms();
    status->node_count = (uint32_t)map_get_count(core_get_objects(call->core, KIND_NODE));
    if (!caller_is_restricted(&call->caller))
        status->volume_count = (uint32_t)map_get_count(core_get_objects(call->core, KIND_VOLUME));
    if (call->caller.token->role == TOKEN__ROLE__ADMIN)
        field_set(&status->backup_error, server_get_backup_status(api->server).error);
    if (core_is_recovering(call->core))
        field_set(&status->recovery, "volumes and nodes may be missing since " RECOVERY_ADVICE);
    status->caller = message_copy(call->caller.token);
    return call_respond(call, status);
}

int serve_authority(struct api_call *call, struct error *)
{
    const char *certificate = server_get_ca_certificate(call->api->server);
    return call_respond_body(call, certificate, strlen(certificate));
}

int serve_live(struct api_call *call, struct error *)
{
    return call_respond_body(call, "live\n", strlen("live\n"));
}

/* This route is unauthenticated, so it omits the store's error, which contains paths. */
int serve_ready(struct api_call *call, struct error *err)
{
    struct server *server = call->api->server;
    bool is_leader = server_get_core(server);
    if (is_leader && server_check_writable(server, err) < 0)
        return error_set(err, ERROR_UNAVAILABLE,
                         "commits to the store are failing; see the server's log");
    if (!is_leader && !server_get_leader_address(server))
        return error_set(err, ERROR_UNAVAILABLE, "no server leads");
    const char *text = is_leader ? "leading\n" : "following\n";
    return call_respond_body(call, text, strlen(text));
}

int serve_dashboard(struct api_call *call, struct error *err)
{
    struct http_response file;
    if (dashboard_get_file(call->request->name, &file, err) < 0)
        return -1;
    return call_respond_raw(call, &file);
}

static void record_action(const struct api_call *call, const char *kind, const char *action)
{
    log_info("%s %s by %s", kind, action, call->caller.label);
    if (!call->is_term_ended)
        timeline_record_action(call, kind, "", "", action);
}

static void on_backup_done(void *context, struct record *file, const struct error *err)
{
    struct api_call *call = context;
    if (err)
        return call_resume(call, err);
    record_action(call, "backup", "taken");
    cleanup_free void *block = file;
    call_respond_raw(call, &(struct http_response){ 200, call->route->content_type, file->data,
                                                    file->size, &block });
}

int serve_backup(struct api_call *call, struct error *)
{
    call_suspend(call, nullptr);
    server_create_backup(call->api->server, on_backup_done, call);
    return 0;
}

static int respond_done(struct api_call *call, const char *kind, const char *action)
{
    Change *change = MESSAGE_NEW(change);
    field_set(&change->kind, kind);
    field_set(&change->action, action);
    change->state = CHANGE__STATE__DONE;
    return call_respond(call, change);
}

int serve_recovery_finish(struct api_call *call, struct error *err)
{
    constexpr uint64_t RETRY_MS = 100;
    if (recovery_finish(call_begin_input(call), err) == 0)
        return respond_done(call, "recovery", "finished");
    return call_can_wait(call) ? call_sleep(call, serve_recovery_finish, RETRY_MS) : -1;
}

static int respond_key_rotated(struct api_call *call, struct error *)
{
    record_action(call, "key", "rotated");
    return respond_done(call, "key", "rotated");
}

int serve_key_rotate(struct api_call *call, struct error *)
{
    call_suspend(call, respond_key_rotated);
    server_rotate_key(call->api->server, call_resume, call);
    return 0;
}
