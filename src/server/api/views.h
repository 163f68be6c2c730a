/* Converts the core's objects to API messages: the callbacks of the table in resource.c, and their
 * shared helpers. The caller owns every returned message. */
#pragma once
#include "core/query.h"
#include "proto/api.pb-c.h"

struct api_call;

void *view_summarize_volume(const struct api_call *call, const void *object);
void *view_describe_volume(const struct api_call *call, const void *object);
void volume_evaluate_change(const struct api_call *call, const void *object, Change *change);

void *view_describe_snapshot(const struct api_call *call, const void *object);
void snapshot_evaluate_change(const struct api_call *call, const void *object, Change *change);

void *view_summarize_job(const struct api_call *call, const void *object);
void *view_describe_job(const struct api_call *call, const void *object);
void job_evaluate_change(const struct api_call *call, const void *object, Change *change);

void *view_summarize_node(const struct api_call *call, const void *object);
void *view_describe_node(const struct api_call *call, const void *object);
void node_evaluate_change(const struct api_call *call, const void *object, Change *change);

AttachmentStatus *view_describe_attachment(const struct core *core,
                                           const struct attachment *attachment);
/* `volume` selects one of the claim's uses, or is nullptr. */
HolderStatus *view_describe_holder(const struct core *core, const struct claim *claim,
                                   const struct volume *volume);
NodePlugin *view_describe_node_plugin(const struct node *node, const Plugin *plugin);

/* Returns a static string. */
const char *view_get_volume_phase(const struct volume *volume);
/* Returns the borrowed health report with the highest `used_bytes`, or nullptr. */
const Health *view_get_volume_health(const struct volume *volume);
/* Returns the borrowed abnormal condition reported by a node or the controller, or nullptr. */
const char *view_get_volume_condition(const struct volume *volume);
