/* A core with one plugin and one node. The test supplies the result of each operation. */
#pragma once
#include "base/string_util.h"
#include "core/request.h"
#include "core/state/state.h"
#include "model/link_protocol.h"
#include "model/pairs.h"
#include "unit.h"

#define GIB (1LL << 30)

struct core_fixture {
    struct core *core;
    Operation *operation; /* the last that the core sent, to the controller or to the agent */
    struct map records;   /* save effects, by key */
    const char *driver;   /* that load_server serves; nullptr means disks.example */
    size_t revoke_count;
    size_t save_count;
    size_t transaction_bytes; /* saved in the open transaction */
    uint64_t now_ms;
    bool lists_attachments; /* the driver lists its attachments */
};

static inline void run_core(struct core_fixture *fixture)
{
    core_run(fixture->core);
    for (struct effect *effect; (effect = core_take_effect(fixture->core));) {
        if (effect->kind == EFFECT_SAVE || effect->kind == EFFECT_ERASE)
            arena_free(map_remove(&fixture->records, effect->target));
        if (effect->kind == EFFECT_COMMIT)
            fixture->transaction_bytes = 0;
        if (effect->kind == EFFECT_SAVE) {
            fixture->save_count++;
            fixture->transaction_bytes += effect->size;
            assert_in_range(fixture->transaction_bytes, 0, 3 << 19); /* etcd's limit */
            map_put(&fixture->records, effect->target, effect);
            continue;
        }
        if (effect->kind == EFFECT_CALL) {
            message_free(fixture->operation);
            fixture->operation = message_unpack(&operation__descriptor, effect->data, effect->size);
        } else if (effect->kind == EFFECT_SEND) {
            cleanup_message ToAgent *sent =
                message_unpack(&to_agent__descriptor, effect->data, effect->size);
            fixture->revoke_count += sent->body_case == TO_AGENT__BODY_REVOKE;
            if (sent->body_case == TO_AGENT__BODY_OPERATION)
                field_set_message(&fixture->operation, sent->operation);
        }
        arena_free(effect);
    }
}

static inline Step get_pending_step(struct core_fixture *fixture)
{
    run_core(fixture);
    return fixture->operation ? fixture->operation->step : STEP__NO_STEP;
}

static inline void complete_step(struct core_fixture *fixture, Step step,
                                 OperationResult__Status status)
{
    assert_int_equal(get_pending_step(fixture), step);
    cleanup_message OperationResult *result = MESSAGE_NEW(operation_result);
    result->id = fixture->operation->id;
    result->status = status;
    if (step == STEP__CREATE || step == STEP__SNAPSHOT) {
        Disk *disk = repeated_add(result, disks, MESSAGE_NEW(disk));
        field_set(&disk->handle, fixture->operation->name);
        disk->ready = true;
    }
    message_free(TAKE(fixture->operation));
    ToServer message = TO_SERVER__INIT;
    message.body_case = TO_SERVER__BODY_RESULT;
    message.result = result;
    if (step == STEP__MOUNT || step == STEP__UNMOUNT)
        core_handle_agent_message(fixture->core, "host", &message);
    else
        core_handle_result(fixture->core, result);
    run_core(fixture);
}

static inline Plugin *make_plugin(const char *driver)
{
    Plugin *plugin = MESSAGE_NEW(plugin);
    field_set(&plugin->id, "cloud");
    field_set(&plugin->driver, driver);
    field_set(&plugin->node_id, "machine");
    plugin->ready = true;
    Features *features = plugin->features = MESSAGE_NEW(features);
    features->controller = features->create = features->attach = features->clone = true;
    features->expand = features->expand_offline = features->snapshot = true;
    return plugin;
}

static inline void set_controller_driver(struct core_fixture *fixture, const char *driver)
{
    cleanup_message Plugin *plugin = make_plugin(driver);
    plugin->features->list = plugin->features->list_attachments = fixture->lists_attachments;
    core_handle_controller_status(fixture->core, plugin);
}

static inline Hello *make_hello(const char *name)
{
    Hello *hello = MESSAGE_NEW(hello);
    hello->protocol = LINK_PROTOCOL;
    hello->host = MESSAGE_NEW(host);
    field_set(&hello->host->name, name);
    field_set(&hello->host->boot_id, "boot");
    repeated_add(hello->host, plugins, make_plugin("disks.example"));
    return hello;
}

/* Starts a core on the stored records, with no node connected. */
static inline void load_server(struct core_fixture *fixture, bool with_socket, bool is_rolled_back)
{
    struct error err;
    core_free(fixture->core);
    message_free(TAKE(fixture->operation));
    struct core_config config = { .epoch = 1, .node_timeout_ms = 30000, .sweep_every_ms = 60000 };
    fixture->core = core_new(&config);
    fixture->now_ms += 1000;
    core_set_time(fixture->core, fixture->now_ms, fixture->now_ms);
    PluginConfig plugin = PLUGIN_CONFIG__INIT;
    plugin.id = "cloud";
    plugin.audit_every_ms = 60000;
    if (with_socket)
        core_add_controller(fixture->core, &plugin);
    map_each (struct effect, saved, &fixture->records)
        assert_int_equal(core_load(fixture->core, saved->target, saved->data, saved->size, &err),
                         0);
    core_start(fixture->core, is_rolled_back);
    if (with_socket)
        set_controller_driver(fixture, string_or_default(fixture->driver, "disks.example"));
    run_core(fixture);
}

static inline void send_hello(struct core_fixture *fixture, const Hello *hello)
{
    struct error err;
    assert_int_equal(core_connect(fixture->core, hello, &err), 0);
    run_core(fixture);
}

static inline void connect_node(struct core_fixture *fixture)
{
    cleanup_message Hello *hello = make_hello("host");
    send_hello(fixture, hello);
}

static inline void start_server(struct core_fixture *fixture, bool with_socket)
{
    load_server(fixture, with_socket, false);
    connect_node(fixture);
}

/* The node "host", if connected, keeps sending heartbeats. */
static inline void advance_time(struct core_fixture *fixture, uint64_t duration_ms)
{
    for (uint64_t end_ms = fixture->now_ms + duration_ms; fixture->now_ms < end_ms;) {
        fixture->now_ms += 100;
        core_set_time(fixture->core, fixture->now_ms, fixture->now_ms);
        core_handle_agent_message(fixture->core, "host", &(ToServer)TO_SERVER__INIT);
        run_core(fixture);
    }
}

static inline int set_up(void **state)
{
    *state = xcalloc(1, sizeof(struct core_fixture));
    start_server(*state, true);
    return 0;
}

static inline int tear_down(void **state)
{
    struct core_fixture *fixture = *state;
    core_free(fixture->core);
    message_free(fixture->operation);
    map_each (struct effect, saved, &fixture->records)
        arena_free(saved);
    map_done(&fixture->records);
    free(fixture);
    return 0;
}

static inline VolumeSpec *make_volume_spec(const char *name, const char *class)
{
    VolumeSpec *spec = MESSAGE_NEW(volume_spec);
    field_set(&spec->name, name);
    field_set(&spec->class_, class);
    spec->capacity_min = GIB;
    return spec;
}

static inline struct volume *apply_volume(struct core_fixture *fixture, const VolumeSpec *spec)
{
    struct apply_result result;
    struct error err;
    if (volume_apply(core_begin_input(fixture->core), spec, &(struct apply_options){}, &result,
                     &err) < 0)
        fail_msg("%s", err.text);
    return volume_find(fixture->core, "default", spec->name);
}

static inline struct volume *apply_and_create(struct core_fixture *fixture, const VolumeSpec *spec)
{
    struct volume *volume = apply_volume(fixture, spec);
    complete_step(fixture, string_is_empty(spec->external_id) ? STEP__CREATE : STEP__VALIDATE,
                  OPERATION_RESULT__STATUS__OK);
    return volume;
}

static inline void apply_class(struct core_fixture *fixture, const VolumeSpec *spec)
{
    struct apply_result result;
    struct error err;
    assert_int_equal(class_apply(fixture->core, spec, &(struct apply_options){}, &result, &err), 0);
}

static inline void request_claim(struct core_fixture *fixture, const char *volume)
{
    cleanup_message ToServer *message = MESSAGE_NEW(to_server);
    message->body_case = TO_SERVER__BODY_CLAIM;
    message->claim = MESSAGE_NEW(claim);
    field_set(&message->claim->id, "holder");
    VolumeUse *use = repeated_add(message->claim, uses, MESSAGE_NEW(volume_use));
    field_set(&use->volume, volume);
    core_handle_agent_message(fixture->core, "host", message);
}

static inline struct snapshot *request_snapshot(struct core_fixture *fixture, const char *volume)
{
    struct error err;
    cleanup_message Snapshot *request = MESSAGE_NEW(snapshot);
    field_set(&request->name, "monday");
    SnapshotMember *member = repeated_add(request, members, MESSAGE_NEW(snapshot_member));
    field_set(&member->volume, volume);
    assert_int_equal(snapshot_create(fixture->core, request, &err), 0);
    return snapshot_find(fixture->core, "default", "monday");
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
