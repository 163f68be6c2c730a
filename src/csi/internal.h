/* Private to src/csi: the state of a call, from Operation to OperationResult, and of a plugin. */
#pragma once
#include "base/list.h"
#include "base/random.h"
#include "base/vector.h"
#include "csi/plugin.h"
#include "grpc/client.h"

/* A CSI request. It borrows from the operation, and keeps everything else in `allocations`. */
struct csi_request {
    const Operation *operation;
    const char *driver; /* its name; may be nullptr */
    const Features *features;
    const struct csi_node_call *node; /* nullptr for a controller's call */
    union {
        ProtobufCMessage base;
        Csi__CreateVolumeRequest create;
        Csi__ValidateVolumeCapabilitiesRequest validate;
        Csi__DeleteVolumeRequest delete;
        Csi__ControllerExpandVolumeRequest expand;
        Csi__ControllerModifyVolumeRequest modify;
        Csi__ControllerPublishVolumeRequest attach;
        Csi__ControllerUnpublishVolumeRequest detach;
        Csi__CreateSnapshotRequest snapshot;
        Csi__DeleteSnapshotRequest delete_snapshot;
        Csi__CreateVolumeGroupSnapshotRequest group;
        Csi__VolumeGroupSnapshotRequest delete_group;
        Csi__ListVolumesRequest list;
        Csi__ControllerGetVolumeRequest get;
        Csi__GetCapacityRequest capacity;
        Csi__NodeStageVolumeRequest stage;
        Csi__NodeUnstageVolumeRequest unstage;
        Csi__NodePublishVolumeRequest publish;
        Csi__NodeUnpublishVolumeRequest unpublish;
        Csi__NodeExpandVolumeRequest node_expand;
        Csi__NodeGetVolumeStatsRequest stats;
    };
    struct vector allocations; /* owned heap blocks */
};

/* Returns nullptr, or the CSI requirement that the operation does not meet. The caller frees
 * request->allocations. */
const char *csi_request_build(struct csi_request *request, enum csi_rpc rpc);

/* Returns nullptr, or an error text if `message` is too large to store. */
const char *csi_check_size(const void *message);

/* The operation's fields that are needed when the response arrives, and the result. */
struct csi_exchange {
    enum csi_rpc rpc;
    Sensitive *sensitive; /* values to redact from the driver's messages */
    char *target_id;      /* the handle; for a list, the page token; for stats, berth's id */
    int64_t bytes;
    size_t member_count;
    bool lists_attachments;

    OperationResult result; /* borrows from the response and from `allocations` */
    Health health;
    struct vector allocations; /* owned heap blocks */
};

/* Fills exchange->result. `response` is nullptr unless the status is OK. */
void csi_exchange_set_result(struct csi_exchange *exchange, const void *response,
                             const struct grpc_status *status);
/* Copies `response` into exchange->result. Returns nullptr, or the reason that it is invalid. */
const char *csi_exchange_read_response(struct csi_exchange *exchange, const void *response);

/* Returns a zeroed array that `allocations` owns. */
void *csi_allocations_add(struct vector *allocations, size_t count, size_t size);
void csi_allocations_free(struct vector *allocations);

/* Returns "RPC: CODE: text". The text is the status message with `sensitive` redacted, or, if that
 * is empty, the meaning of the code. The caller frees the result. */
char *csi_format_error(enum csi_rpc rpc, const struct grpc_status *status,
                       const Sensitive *sensitive);

struct csi_plugin {
    struct event_base *loop;
    struct csi_plugin_config config; /* owns its strings */
    struct grpc_client *client;
    Plugin *state;
    struct list unsent_calls; /* calls whose UNSENT result is not yet reported */

    Plugin *probed_state; /* filled by the probe in progress; else nullptr */
    struct grpc_stream *probe;
    size_t probe_step;
    bool has_group_service;
    bool reported;
    uint32_t failure_count;
    struct random random;
    struct event *retry;
};

/* Reports the result of each call in plugin->unsent_calls. */
void csi_complete_unsent_calls(struct csi_plugin *plugin);
