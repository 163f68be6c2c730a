/* The controller's calls on volumes. */
#include "mock_driver.h"

#include "model/pairs.h"

static constexpr int DEFAULT_BYTES = 1 << 30;

static const char *get_zone(const Topology *topology)
{
    return pairs_get(REPEATED(topology, segments), ZONE_KEY) ?: "";
}

static bool is_requisite(const Csi__TopologyRequirement *requested, const char *zone)
{
    if (!requested || !requested->n_requisite)
        return true;
    repeated_each (const Topology, topology, requested, requisite)
        if (string_equal(get_zone(topology), zone))
            return true;
    return false;
}

/* Like real cloud drivers, chooses the first preferred or requisite zone. */
static enum grpc_code choose_zone(struct mock_call *call, const char **ret)
{
    const Csi__TopologyRequirement *requested =
        ((Csi__CreateVolumeRequest *)call->request)->accessibility_requirements;
    *ret = "a";
    if (!requested)
        return GRPC_OK;
    if (!requested->n_preferred && !requested->n_requisite)
        return mock_report_violation(call, GRPC_INVALID_ARGUMENT, "missing-field");
    repeated_each (const Topology, topology, requested, preferred)
        if (!is_requisite(requested, get_zone(topology)))
            return mock_report_violation(call, GRPC_INVALID_ARGUMENT, "preferred-not-requisite");
    *ret = get_zone(requested->n_preferred ? requested->preferred[0] : requested->requisite[0]);
    return **ret ? GRPC_OK
                 : mock_fail_call(call, GRPC_INVALID_ARGUMENT, "the topology has no " ZONE_KEY);
}

/* Copies the source's data, if there is a source, and gives its size. */
static enum grpc_code copy_content_source(struct mock_call *call, int64_t *bytes)
{
    struct mock_driver *driver = call->driver;
    const Csi__VolumeContentSource *source =
        ((Csi__CreateVolumeRequest *)call->request)->volume_content_source;
    if (!source)
        return GRPC_OK;
    if (!source->snapshot == !source->volume)
        return mock_report_violation(call, GRPC_INVALID_ARGUMENT, "missing-field");
    if (!driver->has[source->snapshot ? SNAPSHOTS : CLONE])
        return mock_report_violation(call, GRPC_INVALID_ARGUMENT, "call-without-capability");
    const char *id = (source->snapshot ?: source->volume)->id;
    const struct mock_snapshot *snapshot =
        source->snapshot ? map_get(&driver->snapshots, id) : nullptr;
    const struct mock_volume *volume = source->volume ? map_get(&driver->volumes, id) : nullptr;
    if (!snapshot && !volume)
        return mock_fail_call(call, GRPC_NOT_FOUND, "there is no source %s", id);
    if (snapshot && !snapshot->record->ready_to_use)
        return mock_report_violation(call, GRPC_UNAVAILABLE, "restore-before-ready");
    int64_t source_bytes = snapshot ? snapshot->record->size_bytes : volume->record->capacity_bytes;
    if (*bytes && *bytes < source_bytes)
        return mock_fail_call(call, GRPC_OUT_OF_RANGE, "the source is larger");
    *bytes = *bytes ?: source_bytes;
    return mock_copy_data(call, id, call->target_id);
}

enum grpc_code handle_create_volume(struct mock_call *call)
{
    const Csi__CreateVolumeRequest *request = call->request;
    Csi__CreateVolumeResponse *reply = call->reply;
    const Csi__CapacityRange *range = request->capacity_range;
    int64_t bytes = range ? range->required_bytes ?: range->limit_bytes : 0;
    struct mock_volume *volume = call->volume;
    if (volume && (volume->record->capacity_bytes < bytes ||
                   !is_requisite(request->accessibility_requirements, volume->zone)))
        return mock_fail_call(call, GRPC_ALREADY_EXISTS, "%s exists with another size or zone",
                              call->target_id);
    if (!volume) {
        const char *zone;
        enum grpc_code code = choose_zone(call, &zone) ?: copy_content_source(call, &bytes);
        if (code != GRPC_OK)
            return code;
        if (bytes > call->driver->capacity_bytes)
            return mock_fail_call(call, GRPC_RESOURCE_EXHAUSTED, "the cloud has no room for it");
        volume = mock_add_volume(call->driver, call->target_id, zone, bytes ?: DEFAULT_BYTES);
        pairs_set(volume->record, volume_context, "disk", call->target_id);
        field_set_message(&volume->record->content_source, request->volume_content_source);
    }
    field_set_message(&reply->volume, volume->record);
    return GRPC_OK;
}

enum grpc_code handle_delete_volume(struct mock_call *call)
{
    if (!call->volume)
        return GRPC_OK;
    vector_each (const struct mock_attachment, attachment, &call->volume->attachments)
        if (attachment->attached && attachment->changed_externally)
            return mock_fail_call(call, GRPC_FAILED_PRECONDITION, "it is attached to %s",
                                  attachment->node->id);
    if (mock_is_volume_in_use(call->volume))
        return mock_report_violation(call, GRPC_FAILED_PRECONDITION, "delete-while-attached");
    mock_remove_volume(call->driver, TAKE(call->volume));
    return GRPC_OK;
}

static enum grpc_code check_attach(struct mock_call *call, const struct mock_attachment *attachment)
{
    const Csi__ControllerPublishVolumeRequest *request = call->request;
    const struct mock_driver *driver = call->driver;
    if (request->readonly && !driver->has[READ_ONLY])
        return mock_report_violation(call, GRPC_INVALID_ARGUMENT, "readonly-without-capability");
    if (driver->has[TOPOLOGY] && !string_equal(attachment->node->zone, call->volume->zone))
        return mock_report_violation(call, GRPC_FAILED_PRECONDITION, "wrong-topology");
    if (attachment->attached)
        return GRPC_OK;
    vector_each (const struct mock_attachment, other, &call->volume->attachments) {
        if (!other->attached || (other->shared && mock_is_multi_node(request->volume_capability)))
            continue;
        return other->changed_externally
                   ? mock_fail_call(call, GRPC_FAILED_PRECONDITION, "it is attached to %s",
                                    other->node->id)
                   : mock_report_violation(call, GRPC_FAILED_PRECONDITION, "attach-while-attached");
    }
    if (driver->max_volumes > 0 && attachment->node->attached >= driver->max_volumes)
        return mock_report_violation(call, GRPC_RESOURCE_EXHAUSTED, "over-node-limit");
    return GRPC_OK;
}

enum grpc_code handle_attach(struct mock_call *call)
{
    const Csi__ControllerPublishVolumeRequest *request = call->request;
    Csi__ControllerPublishVolumeResponse *reply = call->reply;
    struct mock_node *node = map_get(&call->driver->nodes, request->node_id);
    if (!node)
        return mock_report_violation(call, GRPC_NOT_FOUND, "unknown-node");
    struct mock_attachment *attachment = mock_ensure_attachment(call->volume, node);
    enum grpc_code code = check_attach(call, attachment);
    if (code != GRPC_OK)
        return code;
    mock_set_attached(attachment, true);
    attachment->changed_externally = false;
    attachment->shared = mock_is_multi_node(request->volume_capability);
    pairs_set(reply, publish_context, "device", attachment->device);
    return GRPC_OK;
}

enum grpc_code handle_detach(struct mock_call *call)
{
    const Csi__ControllerUnpublishVolumeRequest *request = call->request;
    struct mock_node *node = map_get(&call->driver->nodes, request->node_id);
    if (!node)
        return mock_report_violation(call, GRPC_NOT_FOUND, "unknown-node");
    if (!call->volume)
        return GRPC_OK;
    struct mock_attachment *attachment = mock_ensure_attachment(call->volume, node);
    if (attachment->attached && mock_is_mounted(attachment))
        return mock_report_violation(call, GRPC_FAILED_PRECONDITION, "detach-while-mounted");
    mock_set_attached(attachment, false);
    attachment->changed_externally = false;
    return GRPC_OK;
}

enum grpc_code handle_validate(struct mock_call *call)
{
    const Csi__ValidateVolumeCapabilitiesRequest *request = call->request;
    Csi__ValidateVolumeCapabilitiesResponse *reply = call->reply;
    reply->confirmed = MESSAGE_NEW(csi__validate_volume_capabilities_response__confirmed);
    repeated_set(reply->confirmed, volume_capabilities, request, volume_capabilities);
    return GRPC_OK;
}

static void fill_volume_entry(const struct mock_driver *driver, const struct mock_volume *volume,
                              Csi__VolumeEntry *entry)
{
    field_set_message(&entry->volume, volume->record);
    entry->status = MESSAGE_NEW(csi__volume_status);
    vector_each (const struct mock_attachment, attachment, &volume->attachments)
        if (attachment->attached && driver->has[LIST_ATTACHMENTS])
            repeated_add(entry->status, published_node_ids, xstrdup(attachment->node->id));
    entry->status->volume_condition = mock_get_volume_condition(driver, volume);
}

enum grpc_code handle_get_volume(struct mock_call *call)
{
    fill_volume_entry(call->driver, call->volume, call->reply);
    return GRPC_OK;
}

/* A token is the id of the page's first volume. */
enum grpc_code handle_list_volumes(struct mock_call *call)
{
    const Csi__ListVolumesRequest *request = call->request;
    Csi__ListVolumesResponse *reply = call->reply;
    struct mock_driver *driver = call->driver;
    const struct mock_volume *volume = list_first(&driver->volume_list, struct mock_volume, link);
    if (*request->starting_token && !call->fault.endless &&
        !(volume = map_get(&driver->volumes, request->starting_token)))
        return mock_fail_call(call, GRPC_ABORTED, "the token is not valid");
    int64_t remaining_entries = request->max_entries > 0 ? request->max_entries : driver->page_size;
    for (; volume && remaining_entries > 0;
         volume = list_next(volume, struct mock_volume, link), remaining_entries--)
        fill_volume_entry(driver, volume,
                          repeated_add(reply, entries, MESSAGE_NEW(csi__volume_entry)));
    if (call->fault.endless)
        field_take(&reply->next_token, xasprintf("page-%ju", (uintmax_t)++driver->serial));
    else if (volume)
        field_set(&reply->next_token, volume->record->volume_id);
    return GRPC_OK;
}

enum grpc_code handle_get_capacity(struct mock_call *call)
{
    ((Csi__GetCapacityResponse *)call->reply)->available_capacity = call->driver->capacity_bytes;
    return GRPC_OK;
}

enum grpc_code handle_expand(struct mock_call *call)
{
    const Csi__ControllerExpandVolumeRequest *request = call->request;
    Csi__ControllerExpandVolumeResponse *reply = call->reply;
    Csi__Volume *record = call->volume->record;
    if (call->driver->has[OFFLINE] && mock_is_volume_in_use(call->volume))
        return mock_report_violation(call, GRPC_FAILED_PRECONDITION, "expand-while-attached");
    if (request->capacity_range->required_bytes > call->driver->capacity_bytes)
        return mock_fail_call(call, GRPC_OUT_OF_RANGE, "the cloud has no disks that large");
    if (request->capacity_range->required_bytes > record->capacity_bytes)
        record->capacity_bytes = request->capacity_range->required_bytes;
    reply->capacity_bytes = record->capacity_bytes;
    reply->node_expansion_required = call->driver->has[NODE_EXPAND];
    return GRPC_OK;
}

/* Changes nothing: tests read the request from the history. */
enum grpc_code handle_modify(struct mock_call *call)
{
    const Csi__ControllerModifyVolumeRequest *request = call->request;
    return request->n_mutable_parameters
               ? GRPC_OK
               : mock_report_violation(call, GRPC_INVALID_ARGUMENT, "missing-field");
}
