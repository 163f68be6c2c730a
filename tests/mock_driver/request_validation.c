/* CSI's requirements on fields, in whichever request they appear. */
#include "mock_driver.h"

#include "model/pairs.h"

static const ProtobufCFieldDescriptor *find_field(const struct mock_call *call, const char *name)
{
    return protobuf_c_message_descriptor_get_field_by_name(csi_methods[call->rpc].request, name);
}

const void *mock_get_request_field(const struct mock_call *call, const char *name)
{
    const ProtobufCFieldDescriptor *field = find_field(call, name);
    return field ? (const char *)call->request + field->offset : nullptr;
}

const char *mock_get_request_string(const struct mock_call *call, const char *name)
{
    const char *const *text = mock_get_request_field(call, name);
    return text ? *text : "";
}

/* A repeated field, or a message field as a list of one or none. */
struct mock_field_values {
    bool exists;
    size_t count;
    void *const *items;
};

static struct mock_field_values get_request_values(const struct mock_call *call, const char *name)
{
    const ProtobufCFieldDescriptor *field = find_field(call, name);
    if (!field)
        return (struct mock_field_values){};
    void *const *value = mock_get_request_field(call, name);
    if (field->label != PROTOBUF_C_LABEL_REPEATED)
        return (struct mock_field_values){ true, *value != nullptr, value };
    return (struct mock_field_values){
        true, *(const size_t *)((const char *)call->request + field->quantifier_offset), *value
    };
}

bool mock_is_multi_node(const Csi__VolumeCapability *capability)
{
    AccessMode mode = capability->access_mode->mode;
    return mode >= ACCESS_MODE__MULTI_NODE_READER_ONLY &&
           mode <= ACCESS_MODE__MULTI_NODE_MULTI_WRITER;
}

/* Each check returns the rule that the request breaks, or nullptr. */

static const char *check_ids(const struct mock_call *call)
{
    static const char *const names[] = { "volume_id",        "name",
                                         "node_id",          "snapshot_id",
                                         "source_volume_id", "group_snapshot_id",
                                         "target_path",      "volume_path" };
    for (size_t i = 0; i < ARRAY_SIZE(names); i++)
        if (mock_get_request_field(call, names[i]) && !*mock_get_request_string(call, names[i]))
            return "missing-field";
    return strlen(mock_get_request_string(call, "name")) > 128 ? "name-too-long" : nullptr;
}

static const char *check_paths(const struct mock_call *call)
{
    static const char *const names[] = { "staging_target_path", "target_path", "volume_path" };
    for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
        const char *path = mock_get_request_string(call, names[i]);
        if (*path && (*path != '/' || strstr(path, "/../")))
            return "unsafe-path";
    }
    return nullptr;
}

static const char *check_capabilities(const struct mock_call *call)
{
    const bool *has = call->driver->has;
    struct mock_field_values list = get_request_values(call, "volume_capability");
    if (!list.exists)
        list = get_request_values(call, "volume_capabilities");
    bool optional =
        call->rpc == CSI_EXPAND || call->rpc == CSI_NODE_EXPAND || call->rpc == CSI_GET_CAPACITY;
    if (list.exists && !list.count && !optional)
        return "missing-field";
    pointers_each (const Csi__VolumeCapability, capability, list.items, list.count) {
        if (!capability->access_mode || !capability->access_mode->mode ||
            !capability->block == !capability->mount)
            return "missing-field";
        if (capability->access_mode->mode >= ACCESS_MODE__SINGLE_NODE_SINGLE_WRITER &&
            !has[WRITER_MODES])
            return "mode-without-capability";
        if (capability->mount && *capability->mount->volume_mount_group && !has[MOUNT_GROUP])
            return "group-without-capability";
    }
    return nullptr;
}

static const char *check_range(const struct mock_call *call)
{
    struct mock_field_values list = get_request_values(call, "capacity_range");
    if (!list.count)
        return call->rpc == CSI_EXPAND ? "missing-field" : nullptr;
    const Csi__CapacityRange *range = list.items[0];
    bool empty = !range->required_bytes && !range->limit_bytes;
    bool inverted = range->limit_bytes && range->limit_bytes < range->required_bytes;
    return empty || inverted || range->required_bytes < 0 ? "bad-capacity-range" : nullptr;
}

static const char *check_secrets(const struct mock_call *call)
{
    struct mock_field_values list = get_request_values(call, "secrets");
    if (!list.exists || !call->driver->secret)
        return nullptr;
    pointers_each (const Pair, pair, list.items, list.count) {
        const char *rest = string_skip_prefix(call->driver->secret, pair->key);
        if (rest && *rest == '=' && string_equal(rest + 1, pair->value))
            return nullptr;
    }
    return "missing-secret";
}

static const char *check_context(const struct mock_call *call)
{
    struct mock_field_values list = get_request_values(call, "volume_context");
    if (!list.exists || !call->volume)
        return nullptr;
    repeated_each (const Pair, pair, call->volume->record, volume_context)
        if (!string_equal(pairs_get(list.count, (Pair *const *)list.items, pair->key) ?: "",
                          pair->value))
            return "wrong-volume-context";
    return nullptr;
}

static const char *check_options(const struct mock_call *call)
{
    const bool *has = call->driver->has;
    if (get_request_values(call, "mutable_parameters").count && !has[MODIFY])
        return "mutable-without-capability";
    if ((get_request_values(call, "accessibility_requirements").count ||
         get_request_values(call, "accessible_topology").count) &&
        !has[TOPOLOGY])
        return "topology-without-capability";
    return nullptr;
}

enum grpc_code mock_check_request(struct mock_call *call)
{
    static const char *(*const checks[])(
        const struct mock_call *) = { check_ids,     check_paths,   check_capabilities, check_range,
                                      check_secrets, check_context, check_options };
    for (size_t i = 0; i < ARRAY_SIZE(checks); i++) {
        const char *rule = checks[i](call);
        if (rule)
            return mock_report_violation(call, GRPC_INVALID_ARGUMENT, rule);
    }
    return GRPC_OK;
}
