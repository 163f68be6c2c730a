/* berth-test-driver: a mock CSI driver that simulates a zonal cloud, records its caller's protocol
 * violations and injects faults. One process serves DIR/controller.sock, DIR/NODE.sock for each
 * node, and DIR/control.sock. */
#pragma once
#include "base/map.h"
#include "base/string_util.h"
#include "csi/method.h"
#include "grpc/server.h"
#include "model/message.h"

#include <jansson.h>

#define ZONE_KEY "topology.cloud.test/zone"

/* In the order of feature_table. */
enum mock_feature {
    ALWAYS,
    CONTROLLER,
    TOPOLOGY,
    GROUP_SNAPSHOTS,
    ONLINE,
    OFFLINE,
    CREATE,
    ATTACH,
    LIST,
    CAPACITY,
    SNAPSHOTS,
    CLONE,
    READ_ONLY,
    EXPAND,
    LIST_ATTACHMENTS,
    CONDITION,
    GET,
    WRITER_MODES,
    MODIFY,
    STAGE,
    STATS,
    NODE_EXPAND,
    MOUNT_GROUP,
    FEATURE_COUNT,
};

struct mock_driver {
    struct event_base *loop;
    const char *directory, *name;
    bool has[FEATURE_COUNT];
    bool mounts, quiet;
    int64_t attach_ms, detach_ms, max_volumes, page_size, snapshot_polls, capacity_bytes;
    const char *secret; /* KEY=VALUE, required in every request that can carry secrets */
    int own_namespace_fd;

    struct map nodes, volumes, snapshots; /* by id */
    struct list volume_list;              /* in creation order */
    struct list calls;                    /* in flight */
    struct map locks;                     /* the calls that hold a lock, by its name */
    struct list faults;
    struct vector history; /* of calls */
    json_t *violations;
    uint64_t counts[CSI_RPC_COUNT];
    uint64_t serial;
};

/* One socket. A node's socket also serves the controller; the controller's own has an empty
 * name. */
struct mock_node {
    struct mock_driver *driver;
    struct grpc_server *server;
    char *name, *id, *zone;
    char *namespace; /* the path of its host's mount namespace, or nullptr */
    int64_t attached;
    struct map paths; /* mount path to its volume */
};

/* The state of one volume on one node. */
struct mock_attachment {
    struct mock_node *node;
    bool attached;
    bool changed_externally; /* by a control command, so a mismatch is not a violation */
    bool shared;             /* in a multi-node mode */
    char device[40];
    char *staging;
    struct vector targets;
};

struct mock_volume {
    struct link link;
    Csi__Volume *record;
    char *zone, *condition;
    int64_t file_system_bytes, used_bytes;
    struct vector attachments;
};

struct mock_snapshot {
    Csi__Snapshot *record;
    int64_t remaining_polls;
};

struct mock_fault {
    struct link link;
    json_t *source; /* owns the strings */
    const char *rpc, *volume, *node, *match, *message, *reply_file;
    json_int_t times, ms, code;
    int hang, applied, empty_response, endless;
};

struct mock_call {
    struct link link;
    struct mock_driver *driver;
    struct mock_node *node; /* the socket that received it */
    enum csi_rpc rpc;
    struct grpc_stream *stream;
    void *request, *reply;
    char *target_id; /* the id of its volume or snapshot */
    const char *host;
    char *lock;
    struct mock_volume *volume; /* while its handler runs */
    struct mock_fault fault;    /* all zero for none */
    struct event *timer;
    bool executed, abandoned;
    enum grpc_code code;
    char *message;
    uint64_t start_us, end_us; /* since 1970 */
};

/* Fills call->reply, an owned message, or fails with mock_fail_call or mock_report_violation. */
typedef enum grpc_code handler_fn(struct mock_call *call);

handler_fn handle_get_plugin_info, handle_get_capabilities, handle_probe, handle_get_node_info;
handler_fn handle_create_volume, handle_delete_volume, handle_attach, handle_detach,
    handle_validate, handle_list_volumes, handle_get_volume, handle_get_capacity, handle_expand,
    handle_modify;
handler_fn handle_create_snapshot, handle_delete_snapshot, handle_create_group_snapshot,
    handle_delete_group_snapshot;
handler_fn handle_stage, handle_unstage, handle_publish, handle_unpublish, handle_node_stats,
    handle_node_expand;

/* identity.c */
int mock_set_features(struct mock_driver *driver, const char *names, bool value, struct error *err);
void mock_set_topology(Topology **field, const char *zone);

/* state.c */
int mock_add_node(struct mock_driver *driver, const char *name, const char *zone,
                  struct mock_node **ret, struct error *err);
struct mock_node *mock_find_node(const struct mock_driver *driver, const char *name);
struct mock_volume *mock_add_volume(struct mock_driver *driver, const char *id, const char *zone,
                                    int64_t bytes);
void mock_remove_volume(struct mock_driver *driver, struct mock_volume *volume);
/* Returns the attachment of `volume` on `node`, creating it if there is none. */
struct mock_attachment *mock_ensure_attachment(struct mock_volume *volume, struct mock_node *node);
void mock_set_attached(struct mock_attachment *attachment, bool attached);
bool mock_is_mounted(const struct mock_attachment *attachment);
void mock_clear_mounts(struct mock_attachment *attachment);
bool mock_is_volume_in_use(const struct mock_volume *volume);
Csi__VolumeCondition *mock_get_volume_condition(const struct mock_driver *driver,
                                                const struct mock_volume *volume);
void mock_remove_snapshot(struct mock_driver *driver, struct mock_snapshot *snapshot);
void mock_driver_done(struct mock_driver *driver);

/* calls.c */
const struct grpc_route *mock_get_routes(size_t *ret_count);
PRINTF_LIKE(3)
enum grpc_code mock_fail_call(struct mock_call *call, enum grpc_code code, const char *format, ...);
/* Records a violation of `rule`, and fails the call with `code`. */
enum grpc_code mock_report_violation(struct mock_call *call, enum grpc_code code, const char *rule);
/* Completes the calls that a `hang` fault blocks. */
void mock_resume_hung_calls(struct mock_driver *driver);
void mock_clear_history(struct mock_driver *driver);
void mock_abort_calls(struct mock_driver *driver);

/* request_validation.c */
/* The address of the request's field of that name, or nullptr if it has none. */
const void *mock_get_request_field(const struct mock_call *call, const char *name);
const char *mock_get_request_string(const struct mock_call *call, const char *name);
/* Checks the CSI requirements that apply to a field in any request. */
enum grpc_code mock_check_request(struct mock_call *call);
bool mock_is_multi_node(const Csi__VolumeCapability *capability);

/* mounts.c: each runs in the mount namespace of call->node. */
enum grpc_code mock_stage_path(struct mock_call *call, const char *path, bool block);
enum grpc_code mock_publish_path(struct mock_call *call, const char *path, bool block,
                                 bool read_only);
enum grpc_code mock_unmount_path(struct mock_call *call, const char *path, bool remove_path);
enum grpc_code mock_copy_data(struct mock_call *call, const char *source_id, const char *id);

/* control.c */
struct mock_control;
int mock_control_open(struct mock_driver *driver, struct mock_control **ret, struct error *err);
void mock_control_free(struct mock_control *control);
/* commands.c: returns the result, or nullptr with `err` set. */
json_t *mock_run_command(struct mock_driver *driver, json_t *request, struct error *err);
void mock_clear_faults(struct mock_driver *driver);
