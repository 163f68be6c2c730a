/* A client for one CSI driver socket. It probes the driver's identity and capabilities, keeps them
 * current, and converts Operations to calls, which it never retries. Loop thread only. */
#pragma once
#include "csi/method.h"
#include "proto/link.pb-c.h"

#include <event2/event.h>

/* Configured, not detected, since node instances often report controller capabilities too. */
enum csi_role { CSI_ROLE_CONTROLLER, CSI_ROLE_NODE };

struct csi_plugin_config {
    const char *id;
    const char *socket; /* need not exist yet */
    enum csi_role role;
    /* Runs after the first probe and whenever the state changes, never inside csi_plugin_new. A
     * plugin that stops being ready keeps its last probed fields. A driver with no controller
     * service is ready in CSI_ROLE_CONTROLLER too, with features.controller false. */
    void (*changed)(void *context, const Plugin *plugin);
    /* Optional. Called immediately before an operation's request is written; returning false makes
     * its result UNSENT. */
    bool (*can_send)(void *context);
    void *context;
};

/* Copies the strings. */
struct csi_plugin *csi_plugin_new(struct event_base *loop, const struct csi_plugin_config *config);
/* Accepts nullptr. Calls in flight complete as UNCERTAIN or UNSENT before this returns; their
 * callbacks must not start calls on `plugin`. */
void csi_plugin_free(struct csi_plugin *plugin);
/* Returns the state last passed to `changed`, or a not-ready state. `features` is never nullptr. */
const Plugin *csi_plugin_get_state(const struct csi_plugin *plugin);

/* Runs exactly once per call, never inside the function that started it. `result` has the
 * operation's id, and is borrowed. */
typedef void csi_done_fn(void *context, const OperationResult *result);

/* Sends the call for any step except MOUNT, UNMOUNT and NODE_EXPAND, with operation->timeout_ms.
 * `operation` is borrowed until this returns; its secret_files must already be read into its
 * secrets. While the plugin is not ready, this and the functions below report UNSENT. */
void csi_controller_call(struct csi_plugin *plugin, const Operation *operation, csi_done_fn *done,
                         void *context);

struct csi_node_call {
    enum csi_rpc rpc;         /* CSI_STAGE, _PUBLISH, _UNPUBLISH, _UNSTAGE or CSI_NODE_EXPAND */
    const char *staging_path; /* nullptr or empty if the volume is not staged */
    const char *target_path;
    uint64_t timeout_ms; /* 0: operation->timeout_ms */
};

/* Sends call->rpc, ignoring operation->step. A publish is read-only if the access mode is. An
 * expand requests operation->bytes, and result->bytes is the new size. */
void csi_node_call(struct csi_plugin *plugin, const Operation *operation,
                   const struct csi_node_call *call, csi_done_fn *done, void *context);

/* `health` has the operation's volume_id, and is nullptr unless the result is OK. */
typedef void csi_stats_fn(void *context, const OperationResult *result, const Health *health);

/* Sends NodeGetVolumeStats, ignoring call->rpc. */
void csi_node_get_stats(struct csi_plugin *plugin, const Operation *operation,
                        const struct csi_node_call *call, csi_stats_fn *done, void *context);
