/* The `floor` baseline: only the CSI calls that a workload needs, with no scheduling or storage. */
#include "tool.h"

#include "csi/plugin.h"
#include "model/message.h"

#include <errno.h>
#include <sys/stat.h>

static constexpr size_t CONTROLLER = 0; /* index in baseline.plugins */
static constexpr size_t NODES = 2;
static constexpr uint64_t TIMEOUT_MS = 600000;

struct baseline {
    struct event_base *loop;
    struct csi_plugin *plugins[1 + NODES];
    size_t probed, running;
    struct baseline_volume *next, *end; /* volumes not yet started */
};

struct baseline_volume {
    struct baseline *baseline;
    Operation *operation;
    size_t node;
    char *staging[NODES], *target[NODES];
    const enum csi_rpc *script;
};

/* A script ends with END, and switches to the other node at MOVE. */
#define END CSI_GET_PLUGIN_INFO
#define MOVE CSI_RPC_COUNT
static const enum csi_rpc create[] = { CSI_CREATE_VOLUME, END };
static const enum csi_rpc publish[] = { CSI_ATTACH, CSI_STAGE, CSI_PUBLISH, END };
static const enum csi_rpc release[] = { CSI_UNPUBLISH, CSI_UNSTAGE, CSI_DETACH, END };
static const enum csi_rpc hand_over[] = { CSI_UNPUBLISH, CSI_UNSTAGE, CSI_DETACH,  MOVE,
                                          CSI_ATTACH,    CSI_STAGE,   CSI_PUBLISH, END };
static const enum csi_rpc delete[] = { CSI_DELETE_VOLUME, END };

static void send_next_call(struct baseline_volume *volume);

static void on_call_done(void *context, const OperationResult *result)
{
    struct baseline_volume *volume = context;
    if (result->status != OPERATION_RESULT__STATUS__OK)
        errx(1, "%s", result->message);
    if (*volume->script == CSI_CREATE_VOLUME) {
        field_set(&volume->operation->handle, result->disks[0]->handle);
        repeated_set(volume->operation, context, result->disks[0], context);
    } else if (*volume->script == CSI_ATTACH) {
        repeated_set(volume->operation, publish_context, result, publish_context);
    }
    volume->script++;
    send_next_call(volume);
}

static bool is_needed(const struct baseline_volume *volume, enum csi_rpc rpc)
{
    struct csi_plugin *const *plugins = volume->baseline->plugins;
    if (rpc == CSI_ATTACH || rpc == CSI_DETACH)
        return csi_plugin_get_state(plugins[CONTROLLER])->features->attach;
    if (rpc == CSI_STAGE || rpc == CSI_UNSTAGE)
        return csi_plugin_get_state(plugins[1 + volume->node])->features->stage;
    return rpc != MOVE;
}

static void send_next_call(struct baseline_volume *volume)
{
    static const Step steps[CSI_RPC_COUNT] = { [CSI_CREATE_VOLUME] = STEP__CREATE,
                                               [CSI_ATTACH] = STEP__ATTACH,
                                               [CSI_DETACH] = STEP__DETACH,
                                               [CSI_DELETE_VOLUME] = STEP__DELETE };
    for (; !is_needed(volume, *volume->script); volume->script++)
        volume->node ^= *volume->script == MOVE;
    enum csi_rpc rpc = *volume->script;
    struct csi_plugin *node = volume->baseline->plugins[1 + volume->node];
    volume->operation->step = steps[rpc];
    if (rpc == END) {
        volume->baseline->running--;
        if (volume->baseline->next < volume->baseline->end)
            send_next_call(volume->baseline->next++);
    } else if (steps[rpc]) {
        field_set(&volume->operation->node_id, csi_plugin_get_state(node)->node_id);
        csi_controller_call(volume->baseline->plugins[CONTROLLER], volume->operation, on_call_done,
                            volume);
    } else {
        struct csi_node_call call = { .rpc = rpc, .target_path = volume->target[volume->node] };
        if (is_needed(volume, CSI_STAGE))
            call.staging_path = volume->staging[volume->node];
        csi_node_call(node, volume->operation, &call, on_call_done, volume);
    }
}

/* Runs `script` on `count` volumes, `concurrency` at a time, and appends the duration in
 * milliseconds to results[name]. */
static void measure_script(json_t *results, const char *name, struct baseline_volume *volumes,
                           size_t count, size_t concurrency, const enum csi_rpc *script)
{
    struct baseline *baseline = volumes->baseline;
    uint64_t start_us = clock_get_uptime_us();
    baseline->running = count;
    for (size_t i = 0; i < count; i++)
        volumes[i].script = script;
    baseline->next = volumes;
    baseline->end = volumes + count;
    for (size_t i = 0; i < concurrency && baseline->next < baseline->end; i++)
        send_next_call(baseline->next++);
    while (baseline->running)
        event_base_loop(baseline->loop, EVLOOP_ONCE);
    if (!json_object_get(results, name))
        json_object_set_new(results, name, json_array());
    json_array_append_new(json_object_get(results, name), get_elapsed_ms(start_us));
}

static struct baseline_volume create_volume(struct baseline *baseline, const char *directory,
                                            size_t index)
{
    struct baseline_volume volume = { .baseline = baseline,
                                      .operation = MESSAGE_NEW(operation),
                                      .node = index % NODES };
    volume.operation->timeout_ms = TIMEOUT_MS;
    volume.operation->bytes = 1 << 30;
    field_take(&volume.operation->name, xasprintf("floor-%d-%zu", getpid(), index));
    repeated_add(volume.operation, capabilities, MESSAGE_NEW(capability));
    const Topology *topology = csi_plugin_get_state(baseline->plugins[1])->topology;
    if (topology)
        repeated_add(volume.operation, requisite, message_copy(topology));
    for (size_t node = 0; node < NODES; node++) {
        volume.staging[node] = xasprintf("%s/staging-%zu-%zu", directory, node, index);
        volume.target[node] = xasprintf("%s/target-%zu-%zu", directory, node, index);
        if (mkdir(volume.staging[node], 0700) != 0 && errno != EEXIST)
            err(1, "%s", volume.staging[node]);
    }
    return volume;
}

static void on_plugin_changed(void *context, const Plugin *plugin)
{
    if (!plugin->ready)
        errx(1, "%s", plugin->error);
    ((struct baseline *)context)->probed++;
}

void run_csi_baseline(struct event_base *loop, char **arguments)
{
    static struct baseline baseline;
    baseline.loop = loop;
    for (size_t i = 0; i < ARRAY_SIZE(baseline.plugins); i++)
        baseline.plugins[i] =
            csi_plugin_new(loop, &(struct csi_plugin_config){
                                     .id = "floor",
                                     .socket = arguments[3 + i],
                                     .role = i == CONTROLLER ? CSI_ROLE_CONTROLLER : CSI_ROLE_NODE,
                                     .changed = on_plugin_changed,
                                     .context = &baseline });
    while (baseline.probed < ARRAY_SIZE(baseline.plugins))
        event_base_loop(loop, EVLOOP_ONCE);

    size_t concurrency = parse_count(arguments[0]);
    bool serial = concurrency == 1;
    size_t count = parse_count(arguments[1]), batch = serial ? 1 : count;
    cleanup_free struct baseline_volume *volumes = xcalloc(count, sizeof *volumes);
    for (size_t i = 0; i < count; i++)
        volumes[i] = create_volume(&baseline, arguments[2], i);
    json_t *results = json_object();
    for (size_t i = 0; i < count; i += batch) {
        measure_script(results, "create", volumes + i, batch, concurrency, create);
        measure_script(results, "publish", volumes + i, batch, concurrency, publish);
        if (serial)
            measure_script(results, "hand_over", volumes + i, batch, concurrency, hand_over);
        measure_script(results, "release", volumes + i, batch, concurrency, release);
        measure_script(results, "delete", volumes + i, batch, concurrency, delete);
    }
    print_json_line(results);
}
