/* The route table, which drives dispatch, authorization and the OpenAPI document. */
#pragma once
#include "server/api/call.h"

/* Terminated by an entry whose `method` is nullptr. */
extern const struct api_route api_routes[];

/* Returns nullptr if no route matches. */
const struct api_route *route_find(struct http_request *request);

/* The first step of each route. */
api_step_fn serve_apply, serve_changes_wait, serve_list, serve_object;
api_step_fn serve_volume_delete, serve_volume_deregister, serve_volume_expand, serve_volume_modify,
    serve_volume_rename, serve_volume_protect, serve_volume_unprotect, serve_volume_pause,
    serve_volume_drain, serve_volume_resume, serve_volume_release;
api_step_fn serve_snapshot_create, serve_snapshot_delete, serve_class_delete;
api_step_fn serve_job_logs, serve_job_stop;
api_step_fn serve_node_drain, serve_node_leave, serve_node_undrain, serve_node_fence,
    serve_node_remove, serve_plugins, serve_plugin_disks;
api_step_fn serve_token_create, serve_token_revoke, serve_token_resume;
api_step_fn serve_events, serve_status, serve_authority, serve_backup, serve_key_rotate,
    serve_recovery_finish, serve_metrics, serve_openapi, serve_live, serve_ready, serve_dashboard;
