/* Probes a driver's identity and capabilities, at start and after each disconnect. */
#include "base/clock.h"
#include "base/string_util.h"
#include "csi/internal.h"
#include "model/message.h"
#include "model/redact.h"

static constexpr uint64_t PROBE_TIMEOUT_MS = 30000;
static constexpr uint64_t FIRST_RETRY_MS = 4;
static constexpr uint64_t ABSENT_RETRY_MS = 100; /* a failed connect is cheap */
static constexpr uint64_t UNREADY_RETRY_MS = 3000;

/* The field of Features that each capability sets. */
static const struct {
    enum csi_rpc rpc;
    int type;
    size_t offset;
} capability_fields[] = {
#define CAPABILITY_FIELD(rpc, type, field)                                                         \
    { CSI_##rpc##_CAPABILITIES, CSI__##type, offsetof(Features, field) }
    CAPABILITY_FIELD(GET_PLUGIN, PLUGIN_SERVICE__CONTROLLER_SERVICE, controller),
    CAPABILITY_FIELD(GET_PLUGIN, PLUGIN_SERVICE__VOLUME_ACCESSIBILITY_CONSTRAINTS, topology),
    CAPABILITY_FIELD(CONTROLLER, CONTROLLER_RPC__CREATE_DELETE_VOLUME, create),
    CAPABILITY_FIELD(CONTROLLER, CONTROLLER_RPC__PUBLISH_UNPUBLISH_VOLUME, attach),
    CAPABILITY_FIELD(CONTROLLER, CONTROLLER_RPC__LIST_VOLUMES, list),
    CAPABILITY_FIELD(CONTROLLER, CONTROLLER_RPC__GET_CAPACITY, capacity),
    CAPABILITY_FIELD(CONTROLLER, CONTROLLER_RPC__CREATE_DELETE_SNAPSHOT, snapshot),
    CAPABILITY_FIELD(CONTROLLER, CONTROLLER_RPC__CLONE_VOLUME, clone),
    CAPABILITY_FIELD(CONTROLLER, CONTROLLER_RPC__PUBLISH_READONLY, attach_read_only),
    CAPABILITY_FIELD(CONTROLLER, CONTROLLER_RPC__EXPAND_VOLUME, expand),
    CAPABILITY_FIELD(CONTROLLER, CONTROLLER_RPC__LIST_VOLUMES_PUBLISHED_NODES, list_attachments),
    CAPABILITY_FIELD(CONTROLLER, CONTROLLER_RPC__VOLUME_CONDITION, condition),
    CAPABILITY_FIELD(CONTROLLER, CONTROLLER_RPC__GET_VOLUME, get),
    CAPABILITY_FIELD(CONTROLLER, CONTROLLER_RPC__SINGLE_NODE_MULTI_WRITER, writer_modes),
    CAPABILITY_FIELD(CONTROLLER, CONTROLLER_RPC__MODIFY_VOLUME, modify),
    CAPABILITY_FIELD(GROUP, GROUP_RPC__CREATE_DELETE_GET_VOLUME_GROUP_SNAPSHOT, group_snapshot),
    CAPABILITY_FIELD(NODE, NODE_RPC__STAGE_UNSTAGE_VOLUME, stage),
    CAPABILITY_FIELD(NODE, NODE_RPC__GET_VOLUME_STATS, stats),
    CAPABILITY_FIELD(NODE, NODE_RPC__NODE_EXPAND_VOLUME, node_expand),
    CAPABILITY_FIELD(NODE, NODE_RPC__NODE_VOLUME_CONDITION, node_condition),
    CAPABILITY_FIELD(NODE, NODE_RPC__NODE_SINGLE_NODE_MULTI_WRITER, node_writer_modes),
    CAPABILITY_FIELD(NODE, NODE_RPC__VOLUME_MOUNT_GROUP, mount_group),
};

static int compare_keys(const void *a, const void *b)
{
    return strcmp((*(Pair *const *)a)->key, (*(Pair *const *)b)->key);
}

/* Each reader returns nullptr, or why the plugin cannot be used yet. */

static const char *read_plugin_info(struct csi_plugin *plugin, enum csi_rpc, const void *message)
{
    const Csi__GetPluginInfoResponse *response = message;
    field_take(&plugin->probed_state->driver, redact_text(response->name, nullptr));
    field_take(&plugin->probed_state->version, redact_text(response->vendor_version, nullptr));
    return *response->name ? nullptr : "GetPluginInfo: the driver has no name";
}

static const char *read_probe(struct csi_plugin *, enum csi_rpc, const void *message)
{
    const Csi__ProbeResponse *response = message;
    return !response->ready || response->ready->value ? nullptr
                                                      : "Probe: the driver says it is not ready";
}

static const char *read_capabilities(struct csi_plugin *plugin, enum csi_rpc rpc,
                                     const void *message)
{
    const Csi__CapabilitiesResponse *response = message;
    Features *features = plugin->probed_state->features;
    repeated_each (const Csi__CapabilitiesResponse__Entry, entry, response, capabilities) {
        int type = entry->kind ? entry->kind->type : 0;
        for (size_t i = 0; i < ARRAY_SIZE(capability_fields); i++)
            if (capability_fields[i].rpc == rpc && capability_fields[i].type == type)
                *(protobuf_c_boolean *)((char *)features + capability_fields[i].offset) = true;
        if (rpc != CSI_GET_PLUGIN_CAPABILITIES)
            continue;
        int expansion = entry->expansion ? entry->expansion->type : 0;
        features->expand_online |= expansion == CSI__VOLUME_EXPANSION__ONLINE;
        features->expand_offline |= expansion == CSI__VOLUME_EXPANSION__OFFLINE;
        plugin->has_group_service |= type == CSI__PLUGIN_SERVICE__GROUP_CONTROLLER_SERVICE;
    }
    return nullptr;
}

static const char *read_node_info(struct csi_plugin *plugin, enum csi_rpc, const void *message)
{
    const Csi__NodeGetInfoResponse *response = message;
    field_set(&plugin->probed_state->node_id, response->node_id);
    plugin->probed_state->max_volumes =
        response->max_volumes_per_node > 0 ? response->max_volumes_per_node : 0;
    if (response->accessible_topology && response->accessible_topology->n_segments) {
        field_set_message(&plugin->probed_state->topology, response->accessible_topology);
        /* A map's order is arbitrary, and must not look like a change. */
        Topology *topology = plugin->probed_state->topology;
        qsort(topology->segments, topology->n_segments, sizeof(void *), compare_keys);
    }
    return nullptr;
}

static const struct {
    enum csi_rpc rpc;
    const char *(*read)(struct csi_plugin *plugin, enum csi_rpc rpc, const void *response);
} probe_steps[] = {
    { CSI_GET_PLUGIN_INFO, read_plugin_info },
    { CSI_PROBE, read_probe },
    { CSI_GET_PLUGIN_CAPABILITIES, read_capabilities },
    { CSI_CONTROLLER_CAPABILITIES, read_capabilities },
    { CSI_GROUP_CAPABILITIES, read_capabilities },
    { CSI_NODE_CAPABILITIES, read_capabilities },
    { CSI_NODE_GET_INFO, read_node_info },
};

static bool is_probe_step_needed(const struct csi_plugin *plugin, enum csi_rpc rpc)
{
    bool controller = plugin->config.role == CSI_ROLE_CONTROLLER;
    switch (rpc) {
    case CSI_CONTROLLER_CAPABILITIES:
        return controller && plugin->probed_state->features->controller;
    case CSI_GROUP_CAPABILITIES:
        return controller && plugin->has_group_service;
    case CSI_NODE_CAPABILITIES:
    case CSI_NODE_GET_INFO:
        return !controller;
    default:
        return true;
    }
}

/* Takes ownership of `state`. The `changed` callback may free `plugin`. */
static void publish_state(struct csi_plugin *plugin, Plugin *state)
{
    bool changed = !plugin->reported || !message_equal(state, plugin->state);
    message_free(changed ? plugin->state : state);
    if (!changed)
        return;
    plugin->state = state;
    plugin->reported = true;
    plugin->config.changed(plugin->config.context, state);
}

static void schedule_probe_retry(struct csi_plugin *plugin, const char *reason, uint64_t cap_ms)
{
    message_free(TAKE(plugin->probed_state));
    uint64_t delay_ms =
        random_get_backoff_ms(&plugin->random, ++plugin->failure_count, FIRST_RETRY_MS, cap_ms);
    evtimer_add(plugin->retry, TIMEVAL_MS(delay_ms));
    Plugin *state = message_copy(plugin->state);
    state->ready = false;
    field_set(&state->error, reason);
    publish_state(plugin, state);
}

static void send_next_probe(struct csi_plugin *plugin);

static void on_probe_response(void *context, const void *response, const struct grpc_status *status)
{
    struct csi_plugin *plugin = context;
    enum csi_rpc rpc = probe_steps[plugin->probe_step].rpc;
    plugin->probe = nullptr;
    if (!status->sent) {
        schedule_probe_retry(plugin, status->message, ABSENT_RETRY_MS);
        return;
    }
    if (!response && (status->code != GRPC_UNIMPLEMENTED || rpc == CSI_GET_PLUGIN_INFO)) {
        cleanup_free char *reason = csi_format_error(rpc, status, nullptr);
        schedule_probe_retry(plugin, reason, UNREADY_RETRY_MS);
        return;
    }
    const char *size_error = response ? csi_check_size(response) : nullptr;
    if (size_error) {
        cleanup_free char *reason = xasprintf("%s: %s", csi_get_rpc_name(rpc), size_error);
        schedule_probe_retry(plugin, reason, UNREADY_RETRY_MS);
        return;
    }
    const char *reason =
        response ? probe_steps[plugin->probe_step].read(plugin, rpc, response) : nullptr;
    if (reason) {
        schedule_probe_retry(plugin, reason, UNREADY_RETRY_MS);
        return;
    }
    plugin->probe_step++;
    send_next_probe(plugin);
}

static void send_next_probe(struct csi_plugin *plugin)
{
    static const Csi__Nothing nothing = CSI__NOTHING__INIT;
    while (plugin->probe_step < ARRAY_SIZE(probe_steps) &&
           !is_probe_step_needed(plugin, probe_steps[plugin->probe_step].rpc))
        plugin->probe_step++;
    if (plugin->probe_step == ARRAY_SIZE(probe_steps)) {
        plugin->failure_count = 0;
        plugin->probed_state->ready = true;
        publish_state(plugin, TAKE(plugin->probed_state));
        return;
    }
    plugin->probe = grpc_call(plugin->client, &csi_methods[probe_steps[plugin->probe_step].rpc],
                              &nothing, &(struct grpc_options){ .timeout_ms = PROBE_TIMEOUT_MS },
                              on_probe_response, plugin);
}

static Plugin *create_state(const char *id)
{
    Plugin *state = MESSAGE_NEW(plugin);
    field_set(&state->id, id);
    state->features = MESSAGE_NEW(features);
    return state;
}

static void on_probe_timer(evutil_socket_t, short, void *context)
{
    struct csi_plugin *plugin = context;
    plugin->probed_state = create_state(plugin->config.id);
    plugin->probe_step = 0;
    plugin->has_group_service = false;
    send_next_probe(plugin);
}

/* The next process on the socket may be another version, or another driver. */
static void on_driver_disconnected(void *context)
{
    struct csi_plugin *plugin = context;
    if (plugin->state->ready)
        schedule_probe_retry(plugin, "the driver closed its connection", ABSENT_RETRY_MS);
}

struct csi_plugin *csi_plugin_new(struct event_base *loop, const struct csi_plugin_config *config)
{
    struct csi_plugin *plugin = xcalloc(1, sizeof *plugin);
    plugin->loop = loop;
    plugin->config = *config;
    plugin->config.id = xstrdup(config->id);
    /* Without a slash it would be parsed as a host name. */
    plugin->config.socket =
        xasprintf("%s%s", strchr(config->socket, '/') ? "" : "./", config->socket);
    plugin->client = grpc_client_new(
        loop, &(struct grpc_client_config){ .address = plugin->config.socket,
                                            .on_disconnected = on_driver_disconnected,
                                            .context = plugin });
    plugin->state = create_state(config->id);
    field_set(&plugin->state->error, "the driver has not responded yet");
    plugin->random = random_create_seeded();
    plugin->retry = evtimer_new(loop, on_probe_timer, plugin);
    on_probe_timer(-1, 0, plugin);
    return plugin;
}

void csi_plugin_free(struct csi_plugin *plugin)
{
    if (!plugin)
        return;
    if (plugin->probe)
        grpc_cancel(plugin->probe);
    grpc_client_free(plugin->client);
    csi_complete_unsent_calls(plugin);
    event_free(plugin->retry);
    message_free(plugin->probed_state);
    message_free(plugin->state);
    free((char *)plugin->config.id);
    free((char *)plugin->config.socket);
    free(plugin);
}

const Plugin *csi_plugin_get_state(const struct csi_plugin *plugin)
{
    return plugin->state;
}
