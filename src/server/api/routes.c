#include "server/api/routes.h"

#include "base/string_util.h"
#include "http/route.h"

#define NONE TOKEN__ROLE__NONE
#define READ TOKEN__ROLE__READ
#define WRITE TOKEN__ROLE__WRITE
#define ADMIN TOKEN__ROLE__ADMIN
#define RESOURCE(kind) .resource = &resource_types[RESOURCE_##kind]
#define REQUEST(type) .request = &type##__descriptor
#define RESPONSE(type) .response = &type##__descriptor

const struct api_route api_routes[] = {
    { "POST", "/v1/apply", WRITE, serve_apply, "Create or update classes, volumes and jobs",
      REQUEST(manifest), RESPONSE(changes), .query = "dry_run keep_existing", .allows_agents = true,
      .adds_records = true },
    { "POST", "/v1/wait", READ, serve_changes_wait, "Wait for pending changes", REQUEST(changes),
      RESPONSE(changes), .is_read_only = true },

    { "GET", "/v1/volumes", READ, serve_list, "List volumes", RESOURCE(VOLUME),
      RESPONSE(volume_list) },
    { "GET", "/v1/volumes/{name}", READ, serve_object, "Show a volume", RESOURCE(VOLUME),
      RESPONSE(volume_status) },
    { "DELETE", "/v1/volumes/{name}", WRITE, serve_volume_delete, "Delete a volume and its data",
      RESOURCE(VOLUME), RESPONSE(change), .query = "handle", .allows_agents = true },
    { "POST", "/v1/volumes/{name}/deregister", WRITE, serve_volume_deregister,
      "Deregister a volume and keep its disk", RESOURCE(VOLUME), RESPONSE(change) },
    { "POST", "/v1/volumes/{name}/expand", WRITE, serve_volume_expand, "Expand a volume",
      RESOURCE(VOLUME), REQUEST(expand_request), RESPONSE(change) },
    { "POST", "/v1/volumes/{name}/modify", WRITE, serve_volume_modify, "Set mutable parameters",
      RESOURCE(VOLUME), REQUEST(modify_request), RESPONSE(change), .adds_records = true },
    { "POST", "/v1/volumes/{name}/rename", WRITE, serve_volume_rename, "Rename a volume",
      RESOURCE(VOLUME), REQUEST(rename_request), RESPONSE(change) },
    { "POST", "/v1/volumes/{name}/protect", WRITE, serve_volume_protect, "Refuse deletes",
      RESOURCE(VOLUME), RESPONSE(change) },
    { "POST", "/v1/volumes/{name}/unprotect", WRITE, serve_volume_unprotect, "Allow deletes",
      RESOURCE(VOLUME), RESPONSE(change) },
    { "POST", "/v1/volumes/{name}/pause", WRITE, serve_volume_pause, "Grant no new claims",
      RESOURCE(VOLUME), RESPONSE(change) },
    { "POST", "/v1/volumes/{name}/drain", WRITE, serve_volume_drain, "Stop the holders and detach",
      RESOURCE(VOLUME), RESPONSE(change) },
    { "POST", "/v1/volumes/{name}/resume", WRITE, serve_volume_resume, "End a pause or a drain",
      RESOURCE(VOLUME), RESPONSE(change) },
    { "POST", "/v1/volumes/{name}/release", ADMIN, serve_volume_release, "Declare the disk free",
      RESOURCE(VOLUME), REQUEST(release_request), RESPONSE(change) },

    { "GET", "/v1/snapshots", READ, serve_list, "List snapshots", RESOURCE(SNAPSHOT),
      RESPONSE(snapshot_list) },
    { "POST", "/v1/snapshots", WRITE, serve_snapshot_create, "Take a snapshot", RESOURCE(SNAPSHOT),
      REQUEST(snapshot_request), RESPONSE(change), .adds_records = true },
    { "GET", "/v1/snapshots/{name}", READ, serve_object, "Show a snapshot", RESOURCE(SNAPSHOT),
      RESPONSE(snapshot_status) },
    { "DELETE", "/v1/snapshots/{name}", WRITE, serve_snapshot_delete, "Delete a snapshot",
      RESOURCE(SNAPSHOT), RESPONSE(change) },
    { "GET", "/v1/classes", READ, serve_list, "List classes", RESOURCE(CLASS),
      RESPONSE(class_list) },
    { "DELETE", "/v1/classes/{name}", WRITE, serve_class_delete, "Delete a class", RESOURCE(CLASS),
      RESPONSE(change) },

    { "GET", "/v1/jobs", READ, serve_list, "List jobs", RESOURCE(JOB), RESPONSE(job_list) },
    { "GET", "/v1/jobs/{name}", READ, serve_object, "Show a job", RESOURCE(JOB),
      RESPONSE(job_status) },
    { "GET", "/v1/jobs/{name}/logs", ADMIN, serve_job_logs, "Read a chunk of a task's log",
      RESOURCE(JOB), RESPONSE(log_piece), .query = "allocation task stderr offset" },
    { "DELETE", "/v1/jobs/{name}", ADMIN, serve_job_stop, "Stop a job", RESOURCE(JOB),
      RESPONSE(change) },

    { "GET", "/v1/nodes", READ, serve_list, "List nodes", RESOURCE(NODE), RESPONSE(node_list) },
    { "GET", "/v1/nodes/{name}", READ, serve_object, "Show a node", RESOURCE(NODE),
      RESPONSE(node_status) },
    { "POST", "/v1/nodes/{name}/drain", ADMIN, serve_node_drain,
      "Move all tasks and volumes off a node", RESOURCE(NODE), RESPONSE(change), .query = "force" },
    { "POST", "/v1/leave", ADMIN, serve_node_leave, "Drain the caller's node until it reboots",
      RESOURCE(NODE), RESPONSE(change), .allows_agents = true },
    { "POST", "/v1/nodes/{name}/undrain", ADMIN, serve_node_undrain, "Allow new claims on a node",
      RESOURCE(NODE), RESPONSE(change) },
    { "POST", "/v1/nodes/{name}/fence", ADMIN, serve_node_fence, "Fence a node", RESOURCE(NODE),
      RESPONSE(change), .query = "is_off" },
    { "DELETE", "/v1/nodes/{name}", ADMIN, serve_node_remove, "Remove a node", RESOURCE(NODE),
      RESPONSE(change) },
    { "GET", "/v1/plugins", READ, serve_plugins, "List plugins", RESOURCE(PLUGIN),
      RESPONSE(plugin_list), .query = "index prefix" },
    { "GET", "/v1/plugins/{name}", READ, serve_plugins, "Show a plugin", RESOURCE(PLUGIN),
      RESPONSE(plugin_status), .query = "index" },
    { "GET", "/v1/plugins/{name}/disks", ADMIN, serve_plugin_disks,
      "List the driver's disks that berth does not know", RESOURCE(PLUGIN),
      RESPONSE(unknown_disk_list), .query = "after renamed" },

    { "GET", "/v1/tokens", ADMIN, serve_list, "List tokens", RESOURCE(TOKEN),
      RESPONSE(token_list) },
    { "POST", "/v1/tokens", ADMIN, serve_token_create, "Create a token", RESOURCE(TOKEN),
      REQUEST(token_request), RESPONSE(token), .adds_records = true },
    { "DELETE", "/v1/tokens/{name}", ADMIN, serve_token_revoke, "Revoke the token with this id",
      RESOURCE(TOKEN), RESPONSE(change) },
    { "POST", "/v1/tokens/{name}/resume", ADMIN, serve_token_resume,
      "Resume a token that a rollback suspended", RESOURCE(TOKEN), RESPONSE(change) },
    { "GET", "/v1/events", READ, serve_events, "List or follow events", RESPONSE(event_list),
      .query = "index limit kind name" },
    { "GET", "/v1/status", READ, serve_status, "Show the leader and the caller",
      RESPONSE(cluster_status) },
    { "GET", "/v1/ca.pem", READ, serve_authority, "The cluster's CA certificate",
      .content_type = "application/x-pem-file" },
    { "GET", "/v1/backup", ADMIN, serve_backup, "Take a backup",
      .content_type = "application/octet-stream" },
    { "POST", "/v1/key/rotate", ADMIN, serve_key_rotate, "Re-encrypt the store with a new key",
      RESPONSE(change) },
    { "POST", "/v1/recovery/finish", ADMIN, serve_recovery_finish,
      "End the recovery from a rollback of the store", RESPONSE(change) },
    { "GET", "/v1/metrics", READ, serve_metrics, "Metrics for Prometheus",
      .content_type = "text/plain; version=0.0.4" },
    { "GET", "/v1/openapi.json", READ, serve_openapi, "This description",
      .content_type = HTTP_JSON },

    { "GET", "/health/live", NONE, serve_live, "Whether this server runs",
      .content_type = "text/plain" },
    { "GET", "/health/ready", NONE, serve_ready, "Whether this server can serve requests",
      .content_type = "text/plain" },
    { "GET", "/", NONE, serve_dashboard, "The dashboard", .content_type = "text/html" },
    { "GET", "/ui/{name}", NONE, serve_dashboard, "A file of the dashboard",
      .content_type = "*/*" },
    {},
};

const struct api_route *route_find(struct http_request *request)
{
    for (const struct api_route *route = api_routes; route->method; route++)
        if (http_route_matches(route->method, route->path, request))
            return route;
    return nullptr;
}

char *route_get_parameters(const struct api_route *route)
{
    char *names = xstrdup(route->role == NONE ? "" : "namespace wait");
    if (route->start == serve_list)
        string_append(&names, " ", "after limit prefix");
    if (route->start == serve_list || route->start == serve_object)
        string_append(&names, " ", "index");
    if (route->response == &change__descriptor || route->response == &changes__descriptor)
        string_append(&names, " ", "progress");
    if (route->query)
        string_append(&names, " ", "%s", route->query);
    return names;
}
