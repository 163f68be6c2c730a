/* Builds the CSI request for an Operation, using only features that the driver declares. */
#include "base/string_util.h"
#include "csi/internal.h"
#include "model/access.h"
#include "model/local_driver.h"
#include "model/message.h"
#include "model/stage_context.h"

#include <inttypes.h>
#include <stdio.h>

void *csi_allocations_add(struct vector *allocations, size_t count, size_t size)
{
    void *allocation = xcalloc(count ? count : 1, size);
    vector_append(allocations, allocation);
    return allocation;
}

void csi_allocations_free(struct vector *allocations)
{
    vector_each (void, allocation, allocations)
        free(allocation);
    vector_done(allocations);
}

static void *allocate_submessage(struct csi_request *request,
                                 const ProtobufCMessageDescriptor *type)
{
    void *allocation = message_create(type);
    vector_append(&request->allocations, allocation);
    return allocation;
}

#define NEW_SUBMESSAGE(request, name) allocate_submessage(request, &csi__##name##__descriptor)

static const Sensitive *get_sensitive(const struct csi_request *request)
{
    static const Sensitive none = SENSITIVE__INIT;
    return request->operation->sensitive ? request->operation->sensitive : &none;
}

/* Uses the call-specific secrets `own` if there are any, else the volume's general secrets. */
#define BORROW_SECRETS(request, message, own)                                                      \
    (get_sensitive(request)->n_##own                                                               \
         ? repeated_borrow(message, secrets, get_sensitive(request), own)                          \
         : repeated_borrow(message, secrets, get_sensitive(request), secrets))

static AccessMode get_supported_mode(const struct csi_request *request, AccessMode mode)
{
    bool supports_writer_modes =
        request->node ? request->features->node_writer_modes : request->features->writer_modes;
    bool is_writer_mode = mode == ACCESS_MODE__SINGLE_NODE_SINGLE_WRITER ||
                          mode == ACCESS_MODE__SINGLE_NODE_MULTI_WRITER;
    return mode == ACCESS_MODE__NO_MODE || (is_writer_mode && !supports_writer_modes)
               ? ACCESS_MODE__SINGLE_NODE_WRITER
               : mode;
}

static Csi__VolumeCapability *build_capability(struct csi_request *request,
                                               const Capability *requested)
{
    const Operation *operation = request->operation;
    Csi__VolumeCapability *capability = NEW_SUBMESSAGE(request, volume_capability);
    capability->access_mode = NEW_SUBMESSAGE(request, volume_capability__access);
    capability->access_mode->mode = get_supported_mode(request, requested->access_mode);
    if (requested->attachment_mode == ATTACHMENT_MODE__BLOCK_DEVICE) {
        capability->block = NEW_SUBMESSAGE(request, nothing);
        return capability;
    }
    capability->mount = NEW_SUBMESSAGE(request, volume_capability__mount_volume);
    capability->mount->fs_type = operation->fs_type;
    repeated_borrow(capability->mount, mount_flags, get_sensitive(request), mount_flags);
    if (request->features->mount_group && operation->ownership && operation->ownership->gid >= 0) {
        capability->mount->volume_mount_group = xasprintf("%" PRId64, operation->ownership->gid);
        vector_append(&request->allocations, capability->mount->volume_mount_group);
    }
    return capability;
}

static Csi__VolumeCapability *build_first_capability(struct csi_request *request)
{
    const Operation *operation = request->operation;
    return operation->n_capabilities ? build_capability(request, operation->capabilities[0])
                                     : nullptr;
}

static Csi__VolumeCapability **build_all_capabilities(struct csi_request *request,
                                                      size_t *ret_count)
{
    *ret_count = request->operation->n_capabilities;
    Csi__VolumeCapability **all =
        csi_allocations_add(&request->allocations, *ret_count, sizeof(void *));
    for (size_t i = 0; i < *ret_count; i++)
        all[i] = build_capability(request, request->operation->capabilities[i]);
    return all;
}

static bool is_read_only(const Operation *operation)
{
    return !access_mode_is_writable(operation->capabilities[0]->access_mode);
}

static Csi__CapacityRange *build_capacity_range(struct csi_request *request)
{
    const Operation *operation = request->operation;
    if (operation->bytes <= 0 && operation->limit_bytes <= 0)
        return nullptr;
    Csi__CapacityRange *range = NEW_SUBMESSAGE(request, capacity_range);
    range->required_bytes = operation->bytes > 0 ? operation->bytes : 0;
    range->limit_bytes = operation->limit_bytes > 0 ? operation->limit_bytes : 0;
    return range;
}

static Csi__VolumeContentSource *build_content_source(struct csi_request *request)
{
    const Operation *operation = request->operation;
    bool from_snapshot = !string_is_empty(operation->source_snapshot);
    if (!from_snapshot && string_is_empty(operation->source_volume))
        return nullptr;
    Csi__VolumeContentSource *source = NEW_SUBMESSAGE(request, volume_content_source);
    Csi__VolumeContentSource__Source *named =
        NEW_SUBMESSAGE(request, volume_content_source__source);
    named->id = from_snapshot ? operation->source_snapshot : operation->source_volume;
    *(from_snapshot ? &source->snapshot : &source->volume) = named;
    return source;
}

static void build_create(struct csi_request *request, const Operation *operation)
{
    Csi__CreateVolumeRequest *create = &request->create;
    create->name = operation->name;
    create->capacity_range = build_capacity_range(request);
    create->volume_capabilities = build_all_capabilities(request, &create->n_volume_capabilities);
    create->volume_content_source = build_content_source(request);
    repeated_borrow(create, parameters, operation, parameters);
    BORROW_SECRETS(request, create, provision_secrets);
    if (request->features->modify)
        repeated_borrow(create, mutable_parameters, operation, mutable_parameters);
    if (request->features->topology && (operation->n_requisite || operation->n_preferred)) {
        create->accessibility_requirements = NEW_SUBMESSAGE(request, topology_requirement);
        repeated_borrow(create->accessibility_requirements, requisite, operation, requisite);
        repeated_borrow(create->accessibility_requirements, preferred, operation, preferred);
    }
}

static void build_validate(struct csi_request *request, const Operation *operation)
{
    Csi__ValidateVolumeCapabilitiesRequest *validate = &request->validate;
    validate->volume_id = operation->handle;
    validate->volume_capabilities =
        build_all_capabilities(request, &validate->n_volume_capabilities);
    repeated_borrow(validate, volume_context, operation, context);
    repeated_borrow(validate, parameters, operation, parameters);
    BORROW_SECRETS(request, validate, provision_secrets);
    if (request->features->modify)
        repeated_borrow(validate, mutable_parameters, operation, mutable_parameters);
}

static void build_delete(struct csi_request *request, const Operation *operation)
{
    request->delete.volume_id = operation->handle;
    BORROW_SECRETS(request, &request->delete, provision_secrets);
}

static void build_expand(struct csi_request *request, const Operation *operation)
{
    request->expand.volume_id = operation->handle;
    request->expand.capacity_range = build_capacity_range(request);
    request->expand.volume_capability = build_first_capability(request);
    BORROW_SECRETS(request, &request->expand, expand_secrets);
}

static void build_modify(struct csi_request *request, const Operation *operation)
{
    request->modify.volume_id = operation->handle;
    repeated_borrow(&request->modify, mutable_parameters, operation, mutable_parameters);
    BORROW_SECRETS(request, &request->modify, expand_secrets);
}

static void build_attach(struct csi_request *request, const Operation *operation)
{
    Csi__ControllerPublishVolumeRequest *attach = &request->attach;
    attach->volume_id = operation->handle;
    attach->node_id = operation->node_id;
    attach->volume_capability = build_first_capability(request);
    attach->readonly = request->features->attach_read_only && is_read_only(operation);
    repeated_borrow(attach, volume_context, operation, context);
    BORROW_SECRETS(request, attach, attach_secrets);
}

static void build_detach(struct csi_request *request, const Operation *operation)
{
    request->detach.volume_id = operation->handle;
    request->detach.node_id = operation->node_id;
    BORROW_SECRETS(request, &request->detach, attach_secrets);
}

static void build_snapshot(struct csi_request *request, const Operation *operation)
{
    request->snapshot.source_volume_id = operation->handle;
    request->snapshot.name = operation->name;
    repeated_borrow(&request->snapshot, parameters, operation, parameters);
    BORROW_SECRETS(request, &request->snapshot, provision_secrets);
}

static void build_delete_snapshot(struct csi_request *request, const Operation *operation)
{
    request->delete_snapshot.snapshot_id = operation->handle;
    BORROW_SECRETS(request, &request->delete_snapshot, provision_secrets);
}

static void build_group(struct csi_request *request, const Operation *operation)
{
    request->group.name = operation->name;
    repeated_borrow(&request->group, source_volume_ids, operation, members);
    repeated_borrow(&request->group, parameters, operation, parameters);
    BORROW_SECRETS(request, &request->group, provision_secrets);
}

static void build_delete_group(struct csi_request *request, const Operation *operation)
{
    request->delete_group.group_snapshot_id = operation->handle;
    repeated_borrow(&request->delete_group, snapshot_ids, operation, members);
    BORROW_SECRETS(request, &request->delete_group, provision_secrets);
}

/* The size of a page is left to the driver, since some reject every token. */
static void build_list(struct csi_request *request, const Operation *operation)
{
    request->list.starting_token = operation->page_token;
}

static void build_get(struct csi_request *request, const Operation *operation)
{
    request->get.volume_id = operation->handle;
}

static void build_capacity(struct csi_request *request, const Operation *operation)
{
    Csi__GetCapacityRequest *capacity = &request->capacity;
    capacity->volume_capabilities =
        build_all_capabilities(request, &capacity->n_volume_capabilities);
    repeated_borrow(capacity, parameters, operation, parameters);
    if (request->features->topology && operation->n_requisite)
        capacity->accessible_topology = operation->requisite[0];
}

static void add_recorded_state(struct csi_request *request, const Operation *operation)
{
    Pair *pairs = csi_allocations_add(&request->allocations, 2, sizeof *pairs);
    Pair **pointers = csi_allocations_add(&request->allocations, 2, sizeof(void *));
    for (size_t index = 0; index < 2; index++)
        pair__init(pointers[index] = &pairs[index]);
    pairs[0].key = STAGE_CONTEXT_SIZE;
    pairs[0].value = xasprintf("%" PRId64, operation->recorded_bytes);
    vector_append(&request->allocations, pairs[0].value);
    pairs[1].key = STAGE_CONTEXT_FORMATTED;
    pairs[1].value = "true";
    request->stage.publish_context = pointers;
    request->stage.n_publish_context = operation->was_formatted ? 2 : 1;
}

static void build_stage(struct csi_request *request, const Operation *operation)
{
    Csi__NodeStageVolumeRequest *stage = &request->stage;
    stage->volume_id = operation->handle;
    stage->staging_target_path = (char *)request->node->staging_path;
    stage->volume_capability = build_first_capability(request);
    repeated_borrow(stage, publish_context, operation, publish_context);
    if (string_equal(string_or_default(request->driver, ""), DRIVER_NAME))
        add_recorded_state(request, operation);
    repeated_borrow(stage, volume_context, operation, context);
    BORROW_SECRETS(request, stage, stage_secrets);
}

static void build_unstage(struct csi_request *request, const Operation *operation)
{
    request->unstage.volume_id = operation->handle;
    request->unstage.staging_target_path = (char *)request->node->staging_path;
}

static void build_publish(struct csi_request *request, const Operation *operation)
{
    Csi__NodePublishVolumeRequest *publish = &request->publish;
    publish->volume_id = operation->handle;
    publish->staging_target_path = (char *)request->node->staging_path;
    publish->target_path = (char *)request->node->target_path;
    publish->volume_capability = build_first_capability(request);
    publish->readonly = is_read_only(operation);
    repeated_borrow(publish, publish_context, operation, publish_context);
    repeated_borrow(publish, volume_context, operation, context);
    BORROW_SECRETS(request, publish, publish_secrets);
}

static void build_unpublish(struct csi_request *request, const Operation *operation)
{
    request->unpublish.volume_id = operation->handle;
    request->unpublish.target_path = (char *)request->node->target_path;
}

static void build_node_expand(struct csi_request *request, const Operation *operation)
{
    Csi__NodeExpandVolumeRequest *expand = &request->node_expand;
    expand->volume_id = operation->handle;
    expand->volume_path = (char *)request->node->target_path;
    expand->staging_target_path = (char *)request->node->staging_path;
    expand->capacity_range = build_capacity_range(request);
    expand->volume_capability = build_first_capability(request);
    BORROW_SECRETS(request, expand, node_expand_secrets);
}

static void build_stats(struct csi_request *request, const Operation *operation)
{
    request->stats.volume_id = operation->handle;
    request->stats.volume_path = (char *)request->node->target_path;
    request->stats.staging_target_path = (char *)request->node->staging_path;
}

enum csi_requirement {
    NEEDS_HANDLE = 1,
    NEEDS_NAME = 2,
    NEEDS_NODE_ID = 4,
    NEEDS_CAPABILITY = 8,
    NEEDS_SIZE = 16,
    NEEDS_MEMBERS = 32,
    NEEDS_STAGING_PATH = 64,
    NEEDS_TARGET_PATH = 128,
    NEEDS_MODIFY = 256
};

static const struct {
    void (*build)(struct csi_request *request, const Operation *operation);
    unsigned requirements;
} builders[CSI_RPC_COUNT] = {
    [CSI_CREATE_VOLUME] = { build_create, NEEDS_NAME | NEEDS_CAPABILITY },
    [CSI_VALIDATE] = { build_validate, NEEDS_HANDLE | NEEDS_CAPABILITY },
    [CSI_DELETE_VOLUME] = { build_delete, NEEDS_HANDLE },
    [CSI_EXPAND] = { build_expand, NEEDS_HANDLE | NEEDS_SIZE },
    [CSI_MODIFY] = { build_modify, NEEDS_HANDLE | NEEDS_MODIFY },
    [CSI_ATTACH] = { build_attach, NEEDS_HANDLE | NEEDS_NODE_ID | NEEDS_CAPABILITY },
    [CSI_DETACH] = { build_detach,
                     NEEDS_HANDLE | NEEDS_NODE_ID }, /* no node would mean every node */
    [CSI_CREATE_SNAPSHOT] = { build_snapshot, NEEDS_HANDLE | NEEDS_NAME },
    [CSI_DELETE_SNAPSHOT] = { build_delete_snapshot, NEEDS_HANDLE },
    [CSI_CREATE_GROUP_SNAPSHOT] = { build_group, NEEDS_NAME | NEEDS_MEMBERS },
    [CSI_DELETE_GROUP_SNAPSHOT] = { build_delete_group, NEEDS_HANDLE },
    [CSI_LIST_VOLUMES] = { build_list, 0 },
    [CSI_GET_VOLUME] = { build_get, NEEDS_HANDLE },
    [CSI_GET_CAPACITY] = { build_capacity, 0 },
    [CSI_STAGE] = { build_stage, NEEDS_HANDLE | NEEDS_CAPABILITY | NEEDS_STAGING_PATH },
    [CSI_UNSTAGE] = { build_unstage, NEEDS_HANDLE | NEEDS_STAGING_PATH },
    [CSI_PUBLISH] = { build_publish, NEEDS_HANDLE | NEEDS_CAPABILITY | NEEDS_TARGET_PATH },
    [CSI_UNPUBLISH] = { build_unpublish, NEEDS_HANDLE | NEEDS_TARGET_PATH },
    [CSI_NODE_EXPAND] = { build_node_expand, NEEDS_HANDLE | NEEDS_TARGET_PATH },
    [CSI_NODE_STATS] = { build_stats, NEEDS_HANDLE | NEEDS_TARGET_PATH },
};

static bool is_absolute(const char *path)
{
    return path && *path == '/';
}

static const char *find_unmet_requirement(const struct csi_request *request, unsigned requirements)
{
    const Operation *operation = request->operation;
    const struct csi_node_call *node = request->node;
    const struct {
        enum csi_requirement requirement;
        bool met;
        const char *reason;
    } checks[] = {
        { NEEDS_HANDLE, !string_is_empty(operation->handle),
          "the driver's id for it is not known" },
        { NEEDS_NAME, !string_is_empty(operation->name), "it has no name" },
        { NEEDS_NODE_ID, !string_is_empty(operation->node_id),
          "the driver reported no node id for this node" },
        { NEEDS_CAPABILITY, operation->n_capabilities > 0, "it has no capability" },
        { NEEDS_SIZE, operation->bytes > 0, "it has no size" },
        { NEEDS_MEMBERS, operation->n_members > 0, "the group has no members" },
        { NEEDS_STAGING_PATH, node && is_absolute(node->staging_path),
          "it has no absolute staging path" },
        { NEEDS_TARGET_PATH, node && is_absolute(node->target_path),
          "it has no absolute target path" },
        { NEEDS_MODIFY, request->features->modify, "the driver has no mutable parameters" },
    };
    for (size_t i = 0; i < ARRAY_SIZE(checks); i++)
        if ((requirements & checks[i].requirement) && !checks[i].met)
            return checks[i].reason;
    return nullptr;
}

const char *csi_request_build(struct csi_request *request, enum csi_rpc rpc)
{
    const char *reason = find_unmet_requirement(request, builders[rpc].requirements);
    if (reason)
        return reason;
    protobuf_c_message_init(csi_methods[rpc].request, &request->base);
    builders[rpc].build(request, request->operation);
    return nullptr;
}
