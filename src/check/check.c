#include "check/check.h"

#include "base/memory.h"
#include "base/random.h"
#include "base/string_util.h"
#include "check/test_volume.h"
#include "model/message.h"
#include "model/secrets.h"

static constexpr int DEFAULT_VOLUME_BYTES = 1 << 30;
static constexpr int EXPAND_BYTES = 1 << 30;

struct check_lifecycle {
    struct check_session *session;
    const Features *features;            /* the controller's */
    const Operation *template_operation; /* copied for each new volume */
    uint64_t seed;
};

static int fill_operation(Operation *operation, const struct check_session *session, const char *id,
                          struct error *err)
{
    const VolumeSpec *volume = session->config->volume;
    const Plugin *node = session->report->node;
    /* Short, and a letter first, which every driver accepts. */
    field_take(&operation->name, xasprintf("check-%.10s", id));
    field_set(&operation->node_id, node->node_id);
    field_set(&operation->fs_type, volume->fs_type);
    operation->timeout_ms = session->config->timeout_ms;
    operation->bytes = volume->capacity_min ? volume->capacity_min : DEFAULT_VOLUME_BYTES;
    repeated_set(operation, parameters, volume, parameters);
    repeated_set(operation, mutable_parameters, volume, mutable_parameters);
    Capability *capability = repeated_add(operation, capabilities, MESSAGE_NEW(capability));
    capability->access_mode = ACCESS_MODE__SINGLE_NODE_WRITER;
    if (volume->n_capabilities)
        capability->attachment_mode = volume->capabilities[0]->attachment_mode;
    if (node->topology && node->topology->n_segments) {
        repeated_add(operation, requisite, message_copy(node->topology));
        repeated_add(operation, preferred, message_copy(node->topology));
    }
    field_set_message(&operation->sensitive, volume->sensitive);
    return operation->sensitive ? secrets_read_files(operation->sensitive, err) : 0;
}

/* Returns true if the volume now needs NodeExpandVolume. */
static bool expand_volume(struct check_volume *volume)
{
    struct check_session *session = volume->session;
    volume->operation->bytes = volume->bytes + EXPAND_BYTES;
    if (session->interrupted ||
        !check_call_controller(session, "expand", STEP__EXPAND, volume->operation))
        return false;
    volume->bytes = session->result->bytes ? session->result->bytes : volume->operation->bytes;
    return session->result->node_expand && session->report->node->features->node_expand;
}

static void check_optional_calls(const struct check_lifecycle *lifecycle,
                                 struct check_volume *volume)
{
    if (lifecycle->features->get)
        check_call_controller(lifecycle->session, "get", STEP__GET, volume->operation);
    if (lifecycle->features->list)
        check_call_controller(lifecycle->session, "list", STEP__LIST, volume->operation);
    if (lifecycle->features->capacity)
        check_call_controller(lifecycle->session, "capacity", STEP__CAPACITY, volume->operation);
    if (lifecycle->features->modify && volume->operation->n_mutable_parameters)
        check_call_controller(lifecycle->session, "modify", STEP__MODIFY, volume->operation);
    if (lifecycle->session->report->node->features->stats)
        check_volume_call_node(volume, "stats", CSI_NODE_STATS);
}

/* Checks that data survives an expansion, and an unmount and detach followed by a new mount. */
static bool check_data_persistence(const struct check_lifecycle *lifecycle,
                                   struct check_volume *volume)
{
    if (!check_volume_mount(volume) ||
        !check_volume_call_node(volume, "publish again", CSI_PUBLISH) ||
        !check_volume_write_data(volume, lifecycle->seed))
        return false;
    check_optional_calls(lifecycle, volume);
    bool offline = lifecycle->features->expand_offline && !lifecycle->features->expand_online;
    if (lifecycle->features->expand && !offline && expand_volume(volume))
        check_volume_call_node(volume, "expand on the node", CSI_NODE_EXPAND);
    if (!check_volume_unmount(volume))
        return false;
    bool needs_node_expand = lifecycle->features->expand && offline && expand_volume(volume);
    if (!check_volume_mount(volume))
        return false;
    if (needs_node_expand)
        check_volume_call_node(volume, "expand on the node", CSI_NODE_EXPAND);
    return check_volume_verify_data(volume, lifecycle->seed) && check_volume_unmount(volume);
}

static void check_copy(const struct check_lifecycle *lifecycle, const struct check_volume *source,
                       const char *snapshot)
{
    cleanup_check_volume struct check_volume copy = check_volume_new(
        lifecycle->session, lifecycle->template_operation, snapshot ? "-restored" : "-clone");
    copy.operation->bytes = source->bytes;
    field_set(snapshot ? &copy.operation->source_snapshot : &copy.operation->source_volume,
              snapshot ? snapshot : source->operation->handle);
    if (check_volume_create(&copy, snapshot ? "restore" : "clone") && check_volume_mount(&copy))
        check_volume_verify_data(&copy, lifecycle->seed);
}

static void check_snapshot(const struct check_lifecycle *lifecycle,
                           const struct check_volume *source)
{
    struct check_session *session = lifecycle->session;
    cleanup_message Operation *operation = message_copy(source->operation);
    repeated_clear(operation, parameters); /* volume parameters do not apply to a snapshot */
    field_take(&operation->name, xasprintf("%s-snapshot", lifecycle->template_operation->name));
    bool ready = check_create_snapshot(session, operation);
    if (!session->result->n_disks) {
        if (check_last_call_may_have_acted(session))
            repeated_add(session->report, leftovers,
                         xasprintf("perhaps a snapshot named %s", operation->name));
        return;
    }
    field_set(&operation->handle, session->result->disks[0]->handle);
    if (ready)
        check_copy(lifecycle, source, operation->handle);
    if (!check_call_controller(session, "delete snapshot", STEP__DELETE_SNAPSHOT, operation))
        repeated_add(session->report, leftovers, xasprintf("snapshot %s", operation->handle));
}

static void run_lifecycle(const struct check_lifecycle *lifecycle)
{
    cleanup_check_volume struct check_volume volume =
        check_volume_new(lifecycle->session, lifecycle->template_operation, "");
    if (!check_volume_create(&volume, "create") || !check_volume_create(&volume, "create again"))
        return;
    check_call_controller(lifecycle->session, "validate", STEP__VALIDATE, volume.operation);
    if (!check_data_persistence(lifecycle, &volume))
        return;
    if (lifecycle->features->snapshot && !lifecycle->session->interrupted)
        check_snapshot(lifecycle, &volume);
    if (lifecycle->features->clone)
        check_copy(lifecycle, &volume, nullptr);
}

int check_driver(const struct check_config *config, CheckReport **ret, struct error *err)
{
    [[gnu::cleanup(check_session_close)]] struct check_session session;
    if (check_session_open(&session, config, err) < 0)
        return -1;
    if (!session.report->controller->features->create)
        return error_set(
            err, ERROR_CONFLICT,
            "the driver at %s creates no volumes, and a check never writes to one that "
            "exists; give the controller's socket, and the node's with --node",
            config->controller_socket);
    struct random random = random_create_seeded();
    char id[ID_SIZE];
    random_generate_id(&random, id);
    cleanup_message Operation *template_operation = MESSAGE_NEW(operation);
    if (fill_operation(template_operation, &session, id, err) < 0)
        return -1;
    run_lifecycle(&(struct check_lifecycle){ &session, session.report->controller->features,
                                             template_operation, random_get_u64(&random) });
    if (session.interrupted)
        check_record_step(&session, "finish", 0, "interrupted");
    *ret = TAKE(session.report);
    return 0;
}
