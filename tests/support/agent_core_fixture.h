/* An agent core with a scripted leader and host, and a trace of its actions. */
#pragma once
#include "agent/core/agent_core.h"
#include "base/map.h"
#include "base/string_util.h"
#include "model/message.h"
#include "unit.h"

static constexpr uint64_t TIMEOUT_MS = 60'000;

/* The result of every step of one kind. */
struct step_script {
    OperationResult__Status status;
    uint32_t code;
    Repair repair;
    bool hangs;
};

static struct core_fixture {
    struct agent_core *core;
    uint64_t now_ms, generation;
    struct map journal; /* owned messages */
    struct step_script scripts[ACTION_KIND_COUNT];
    struct agent_action *hung_step;
    bool stop_fails, stop_hangs;
    char *trace;
    ToServer *sent[TO_SERVER__BODY_SHUTDOWN_NOTICE + 1]; /* the last of each kind */
    Holder *changed;
    char id[ID_SIZE]; /* of the last holder that was opened */
} fixture;

static const char *const action_names[] = {
    [ACTION_SAVE] = "save",
    [ACTION_ERASE] = "erase",
    [ACTION_DISCONNECT] = "disconnect",
    [ACTION_START] = "start",
    [ACTION_STOP] = "stop",
    [ACTION_STAGE] = "stage",
    [ACTION_PUBLISH] = "publish",
    [ACTION_EXPAND] = "expand",
    [ACTION_STATS] = "stats",
    [ACTION_UNPUBLISH] = "unpublish",
    [ACTION_UNSTAGE] = "unstage",
    [ACTION_PREPARE] = "prepare",
    [ACTION_VERIFY] = "verify",
    [ACTION_EVICT] = "evict",
    [ACTION_VERIFY_UNUSED] = "verify-unused",
};

static void complete_step(const struct agent_action *action)
{
    const struct step_script *script = &fixture.scripts[action->kind];
    OperationResult result = OPERATION_RESULT__INIT;
    Device device = DEVICE__INIT;
    Health health = HEALTH__INIT;
    result.status = script->status;
    result.code = script->code;
    result.message = "scripted";
    device.number = device.disk = 7;
    health.total_bytes = 100;
    health.repair = script->repair;
    agent_core_complete_step(fixture.core, ((MountStep *)action->message)->mount->volume_id,
                             action->id, &(struct step_result){ &result, &device, &health });
}

static void trace_send(const ToServer *message)
{
    field_set_message(&fixture.sent[message->body_case], message);
    const char *name =
        protobuf_c_message_descriptor_get_field(&to_server__descriptor, message->body_case)->name;
    if (message->body_case == TO_SERVER__BODY_RESULT)
        string_append(&fixture.trace, " ", ">%s",
                      ENUM_NAME(operation_result__status, message->result->status));
    else
        string_append(&fixture.trace, " ", ">%s", name);
}

static void execute_action(struct agent_action *action)
{
    const Holder *holder = action->message;
    struct error busy = { ERROR_CONFLICT, "busy" };
    if (action->kind == ACTION_SAVE || action->kind == ACTION_ERASE) {
        string_append(&fixture.trace, " ", "%s-%.*s", action_names[action->kind],
                      (int)strcspn(action->key, "/"), action->key);
        message_free(map_remove(&fixture.journal, action->key));
        if (action->message)
            map_put(&fixture.journal, action->key, message_copy(action->message));
    } else if (action->kind == ACTION_SEND) {
        trace_send(action->message);
    } else if (action->kind == ACTION_CHANGED) {
        field_set_message(&fixture.changed, holder);
    } else {
        string_append(&fixture.trace, " ", "%s", action_names[action->kind]);
    }
    if (action->kind == ACTION_START)
        agent_core_handle_holder_started(fixture.core, holder->claim->id, nullptr);
    if (action->kind == ACTION_STOP && !fixture.stop_hangs)
        agent_core_handle_holder_stopped(fixture.core, holder->claim->id,
                                         fixture.stop_fails ? &busy : nullptr);
    if (action_is_mount_step(action->kind) && fixture.scripts[action->kind].hangs) {
        assert_null(fixture.hung_step);
        fixture.hung_step = action;
        return;
    }
    if (action_is_mount_step(action->kind))
        complete_step(action);
    action_free(action);
}

/* Runs the core until it has no actions, and returns their trace, which is valid until the next
 * call. */
static const char *run_until_idle(void)
{
    free(fixture.trace);
    fixture.trace = nullptr;
    for (;;) {
        agent_core_run(fixture.core);
        struct agent_action *action = agent_core_pop_action(fixture.core);
        if (!action)
            return string_or_default(fixture.trace, "");
        execute_action(action);
    }
}

#define assert_trace(trace) assert_string_equal(run_until_idle(), trace)

static void advance_time(uint64_t ms)
{
    agent_core_set_time(fixture.core, fixture.now_ms += ms);
}

static void complete_hung_step(void)
{
    fixture.scripts[fixture.hung_step->kind].hangs = false;
    complete_step(fixture.hung_step);
    action_free(TAKE(fixture.hung_step));
}

#define receive_message(NAME, field, value)                                                        \
    agent_core_handle_message(fixture.core,                                                        \
                              &(ToAgent){ PROTOBUF_C_MESSAGE_INIT(&to_agent__descriptor),          \
                                          .body_case = TO_AGENT__BODY_##NAME, .field = (value) })

static void connect_to_leader(uint64_t epoch)
{
    HelloReply message = HELLO_REPLY__INIT;
    message.epoch = epoch;
    message.generation = fixture.generation;
    agent_core_handle_connect(fixture.core);
    receive_message(HELLO_REPLY, hello_reply, &message);
}

static void start_agent(const char *boot_id)
{
    agent_core_free(fixture.core);
    if (fixture.hung_step)
        action_free(TAKE(fixture.hung_step));
    for (size_t kind = 0; kind < ACTION_KIND_COUNT; kind++)
        fixture.scripts[kind] = (struct step_script){ .status = OPERATION_RESULT__STATUS__OK };
    fixture.core =
        agent_core_new(&(struct agent_core_config){ .random = { { ++fixture.now_ms, 2 } },
                                                    .boot_id = boot_id,
                                                    .volumes_directory = "/volumes",
                                                    .mounts_directory = "/mounts",
                                                    .watch_every_ms = 600000 });
    advance_time(0);
    list_each (struct map_entry, entry, &fixture.journal.entries, link) {
        ProtobufCBinaryData packed = message_pack(entry->value);
        struct error err;
        assert_int_equal(
            agent_core_load_record(fixture.core, entry->key, packed.data, packed.len, &err), 0);
        free(packed.data);
    }
    cleanup_message Host *host = MESSAGE_NEW(host);
    Plugin *plugin = repeated_add(host, plugins, MESSAGE_NEW(plugin));
    field_set(&plugin->id, "disks");
    plugin->ready = true;
    plugin->features = MESSAGE_NEW(features);
    plugin->features->stage = true;
    agent_core_set_host(fixture.core, host);
    agent_core_start(fixture.core);
}

static int set_up(UNUSED_STATE)
{
    fixture = (struct core_fixture){ .generation = 1 };
    start_agent("first");
    connect_to_leader(5);
    run_until_idle();
    return 0;
}

static int tear_down(UNUSED_STATE)
{
    agent_core_free(fixture.core);
    map_each (ProtobufCMessage, record, &fixture.journal)
        message_free(record);
    map_done(&fixture.journal);
    for (size_t i = 0; i < ARRAY_SIZE(fixture.sent); i++)
        message_free(fixture.sent[i]);
    if (fixture.hung_step)
        action_free(fixture.hung_step);
    message_free(fixture.changed);
    free(fixture.trace);
    return 0;
}

static Operation *new_operation(Step step, AccessMode mode)
{
    Operation *operation = MESSAGE_NEW(operation);
    operation->step = step;
    operation->timeout_ms = TIMEOUT_MS;
    field_set(&operation->plugin, "disks");
    field_set(&operation->handle, "disk");
    field_set(&operation->volume_id, "v1");
    field_set(&operation->namespace_, "default");
    field_set(&operation->volume, "data");
    operation->sensitive = MESSAGE_NEW(sensitive);
    repeated_add(operation->sensitive, mount_flags, xstrdup("password=hunter2"));
    repeated_add(operation, capabilities, MESSAGE_NEW(capability))->access_mode = mode;
    return operation;
}

static void send_repair_operation(Step step, Repair repair)
{
    cleanup_message Operation *operation = new_operation(step, ACCESS_MODE__SINGLE_NODE_WRITER);
    operation->repair = repair;
    receive_message(OPERATION, operation, operation);
}

static void send_operation(Step step)
{
    send_repair_operation(step, REPAIR__NO_REPAIR);
}

static const Holder *try_open_holder(Claim__Kind kind, const char *volume, const char *path,
                                     struct error *err)
{
    cleanup_message Holder *request = MESSAGE_NEW(holder);
    request->claim = MESSAGE_NEW(claim);
    request->claim->kind = kind;
    field_set(&request->claim->namespace_, "default");
    VolumeUse *use = repeated_add(request->claim, uses, MESSAGE_NEW(volume_use));
    field_set(&use->volume, volume);
    field_set(&use->path, path);
    return agent_core_open_holder(fixture.core, request, err);
}

static void open_holder(Claim__Kind kind, const char *path)
{
    struct error err;
    memcpy(fixture.id, try_open_holder(kind, "data", path, &err)->claim->id, ID_SIZE);
}

static void send_grant(void)
{
    cleanup_message Claim *claim =
        message_copy(agent_core_get_holder(fixture.core, fixture.id)->claim);
    claim->granted = true;
    claim->generation = fixture.generation;
    field_set(&claim->uses[0]->volume_id, "v1");
    Capability capability = CAPABILITY__INIT;
    capability.access_mode = ACCESS_MODE__SINGLE_NODE_WRITER;
    field_set_message(&claim->uses[0]->capability, &capability);
    receive_message(GRANT, grant, claim);
}

static ClaimUpdate *make_claim_update(const char *text)
{
    static ClaimUpdate message = CLAIM_UPDATE__INIT;
    message.claim_id = fixture.id;
    message.text = (char *)text;
    message.failed = false;
    return &message;
}

static void start_holder(Claim__Kind kind)
{
    open_holder(kind, "/mnt/a");
    send_grant();
    send_operation(STEP__MOUNT);
    run_until_idle();
    assert_int_equal(fixture.changed->state, HOLDER__STATE__RUNNING);
}

#define MOUNT_TRACE "prepare save-mount stage publish verify save-mount >ok"
#define UNMOUNT_TRACE "save-mount unpublish unstage verify-unused >ok erase-mount"
#define last_sent(NAME, field) (fixture.sent[TO_SERVER__BODY_##NAME]->field)
