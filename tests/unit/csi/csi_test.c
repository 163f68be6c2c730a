/* The CSI client against a driver with scripted responses, on a real socket. */
#include "base/memory.h"
#include "base/string_util.h"
#include "csi/internal.h"
#include "grpc/server.h"
#include "loop.h"
#include "model/json.h"
#include "model/redact.h"

#include <stdio.h>

#define JSON(...) #__VA_ARGS__

struct fixture {
    struct event_base *loop;
    char directory[32], path[64];
    struct grpc_route routes[CSI_RPC_COUNT];
    struct grpc_server *server;
    struct scripted_response {
        const char *text; /* the reply as JSON, or with a code the message */
        enum grpc_code code;
        bool hang;
    } script[CSI_RPC_COUNT];
    char *request; /* the last, as JSON */
    struct grpc_stream *held;
    struct csi_plugin *plugin;
    size_t change_count;
    bool veto;
    OperationResult *result;
    Health *health;
};

static void *parse_message(const ProtobufCMessageDescriptor *type, const char *text)
{
    struct error err;
    void *message = message_from_json(type, text, strlen(text), JSON_PLAIN, &err);
    if (!message)
        fail_msg("%s: %s", text, err.text);
    return message;
}

static void handle_request(void *context, struct grpc_stream *stream, const void *request)
{
    struct fixture *fixture = context;
    const struct grpc_method *method = grpc_stream_get_method(stream);
    const struct scripted_response *script = &fixture->script[method - csi_methods];
    free(fixture->request);
    fixture->request = message_to_json(request, JSON_SPARSE);
    if (script->hang) {
        fixture->held = stream;
    } else if (script->code) {
        grpc_finish(stream, script->code, "%s", string_or_default(script->text, ""));
    } else {
        cleanup_message void *reply =
            parse_message(method->reply, string_or_default(script->text, "{}"));
        grpc_reply(stream, reply);
    }
}

static void start_server(struct fixture *fixture)
{
    struct grpc_server_config config = { .address = fixture->path,
                                         .routes = fixture->routes,
                                         .route_count = CSI_RPC_COUNT,
                                         .context = fixture };
    struct error err;
    assert_int_equal(grpc_server_open(fixture->loop, &config, &fixture->server, &err), 0);
}

static void on_changed(void *context, const Plugin *plugin)
{
    assert_string_equal(plugin->id, "p");
    ((struct fixture *)context)->change_count++;
}

static bool can_send(void *context)
{
    return !((struct fixture *)context)->veto;
}

static const Plugin *connect_plugin(struct fixture *fixture, enum csi_role role)
{
    csi_plugin_free(fixture->plugin);
    fixture->change_count = 0;
    fixture->plugin =
        csi_plugin_new(fixture->loop, &(struct csi_plugin_config){ "p", fixture->path, role,
                                                                   on_changed, can_send, fixture });
    assert_int_equal(fixture->change_count, 0);
    run_until(fixture->loop, fixture->change_count);
    return csi_plugin_get_state(fixture->plugin);
}

static int set_up(void **state)
{
    struct fixture *fixture = *state = xcalloc(1, sizeof *fixture);
    fixture->loop = event_base_new();
    snprintf(fixture->directory, sizeof fixture->directory, "/tmp/berth-csi-XXXXXX");
    assert_non_null(mkdtemp(fixture->directory));
    snprintf(fixture->path, sizeof fixture->path, "%s/socket", fixture->directory);
    for (size_t rpc = 0; rpc < CSI_RPC_COUNT; rpc++)
        fixture->routes[rpc] = (struct grpc_route){ &csi_methods[rpc], handle_request };
    fixture->script[CSI_GET_PLUGIN_INFO].text = JSON({ "name" : "d", "vendor_version" : "1" });
    fixture->script[CSI_GET_PLUGIN_CAPABILITIES].text =
        JSON({ "capabilities" : [ { "kind" : { "type" : 1 } } ] });
    start_server(fixture);
    return 0;
}

static int tear_down(void **state)
{
    struct fixture *fixture = *state;
    csi_plugin_free(fixture->plugin);
    grpc_server_free(fixture->server);
    if (fixture->held)
        grpc_finish(fixture->held, GRPC_ABORTED, "over");
    event_base_free(fixture->loop);
    message_free(fixture->result);
    message_free(fixture->health);
    free(fixture->request);
    int status = rmdir(fixture->directory);
    free(fixture);
    return status;
}

static void on_done(void *context, const OperationResult *result)
{
    struct fixture *fixture = context;
    assert_null(fixture->result);
    assert_int_equal(result->id, 7);
    fixture->result = message_copy(result);
}

static void on_stats(void *context, const OperationResult *result, const Health *health)
{
    on_done(context, result);
    field_set_message(&((struct fixture *)context)->health, health);
}

/* With rpc 0 it is a controller's call. */
static void start_call(struct fixture *fixture, const char *text, enum csi_rpc rpc)
{
    cleanup_message Operation *operation = parse_message(&operation__descriptor, text);
    struct csi_node_call call = { .rpc = rpc, .staging_path = "/s", .target_path = "/t" };
    operation->id = 7;
    message_free(TAKE(fixture->result));
    free(TAKE(fixture->request));
    if (rpc == CSI_NODE_STATS)
        csi_node_get_stats(fixture->plugin, operation, &call, on_stats, fixture);
    else if (rpc)
        csi_node_call(fixture->plugin, operation, &call, on_done, fixture);
    else
        csi_controller_call(fixture->plugin, operation, on_done, fixture);
    assert_null(fixture->result);
}

static OperationResult *call_and_wait(struct fixture *fixture, const char *text, enum csi_rpc rpc)
{
    start_call(fixture, text, rpc);
    run_until(fixture->loop, fixture->result);
    return fixture->result;
}

static void assert_message(const void *message, const char *text)
{
    cleanup_message void *expected =
        parse_message(((const ProtobufCMessage *)message)->descriptor, text);
    cleanup_free char *expected_json = message_to_json(expected, JSON_SPARSE);
    cleanup_free char *json = message_to_json(message, JSON_SPARSE);
    assert_string_equal(json, expected_json);
}

static void assert_request(struct fixture *fixture, enum csi_rpc rpc, const char *text)
{
    assert_non_null(fixture->request);
    cleanup_message void *request = parse_message(csi_methods[rpc].request, fixture->request);
    assert_message(request, text);
}

/* clang-format off */

static void test_probe_reads_capabilities_of_its_role(void **state)
{
    struct fixture *fixture = *state;
    fixture->script[CSI_GET_PLUGIN_CAPABILITIES].text = JSON({"capabilities": [
        {"kind": {"type": 1}}, {"kind": {"type": 3}}, {"expansion": {"type": 2}}, {}]});
    fixture->script[CSI_CONTROLLER_CAPABILITIES].text = fixture->script[CSI_GROUP_CAPABILITIES].text =
        fixture->script[CSI_NODE_CAPABILITIES].text = JSON({"capabilities": [
            {"kind": {"type": 0}}, {"kind": {"type": 1}}, {"kind": {"type": 99}}]});
    fixture->script[CSI_NODE_GET_INFO].text = JSON({"node_id": "n", "max_volumes_per_node": -1,
        "accessible_topology": {"segments": {"z": "", "a": "1"}}});
    assert_message(connect_plugin(fixture, CSI_ROLE_CONTROLLER), JSON({"id": "p", "driver": "d", "version": "1",
        "ready": true, "features": {"controller": true, "expand_offline": true, "create": true,
                                    "group_snapshot": true}}));
    assert_message(connect_plugin(fixture, CSI_ROLE_NODE), JSON({"id": "p", "driver": "d", "version": "1",
        "ready": true, "features": {"controller": true, "expand_offline": true, "stage": true},
        "node_id": "n", "topology": {"segments": {"a": "1", "z": ""}}}));
}

static void test_plugin_is_probed_again_after_driver_restart(void **state)
{
    struct fixture *fixture = *state;
    grpc_server_free(TAKE(fixture->server));
    assert_non_null(strstr(connect_plugin(fixture, CSI_ROLE_CONTROLLER)->error, fixture->path));
    assert_int_equal(call_and_wait(fixture, JSON({"step": "list"}), 0)->status, OPERATION_RESULT__STATUS__UNSENT);
    fixture->script[CSI_PROBE].text = JSON({"ready": {"value": false}});
    start_server(fixture);
    run_until(fixture->loop, strstr(csi_plugin_get_state(fixture->plugin)->error, "not ready"));
    assert_int_equal(fixture->change_count, 2);
    fixture->script[CSI_PROBE].text = nullptr;
    run_until(fixture->loop, csi_plugin_get_state(fixture->plugin)->ready);

    fixture->script[CSI_LIST_VOLUMES].hang = true;
    start_call(fixture, JSON({"step": "list"}), 0);
    run_until(fixture->loop, fixture->held);
    grpc_server_free(TAKE(fixture->server));
    run_until(fixture->loop, fixture->result && !csi_plugin_get_state(fixture->plugin)->ready);
    assert_int_equal(fixture->result->status, OPERATION_RESULT__STATUS__UNCERTAIN);
    assert_string_equal(csi_plugin_get_state(fixture->plugin)->driver, "d");
    fixture->script[CSI_GET_PLUGIN_INFO].text = JSON({"name": "other"});
    start_server(fixture);
    run_until(fixture->loop, csi_plugin_get_state(fixture->plugin)->ready);
    assert_string_equal(csi_plugin_get_state(fixture->plugin)->driver, "other");
}

static void test_request_uses_only_declared_capabilities(void **state)
{
    struct fixture *fixture = *state;
    const char *create = JSON({"step": "create", "name": "n", "fs_type": "xfs",
        "capabilities": [{"access_mode": "single-node-single-writer"}], "ownership": {"gid": 5},
        "mutable_parameters": {"iops": "1"}, "requisite": [{"segments": {"z": "a"}}]});
    const char *attach = JSON({"step": "attach", "handle": "h", "node_id": "n", "capabilities": [
        {"access_mode": "multi-node-reader-only", "attachment_mode": "block-device"}]});
    connect_plugin(fixture, CSI_ROLE_CONTROLLER);
    call_and_wait(fixture, create, 0);
    assert_request(fixture, CSI_CREATE_VOLUME, JSON({"name": "n", "volume_capabilities": [
        {"mount": {"fs_type": "xfs"}, "access_mode": {"mode": "single-node-writer"}}]}));
    call_and_wait(fixture, attach, 0);
    assert_null(strstr(fixture->request, "readonly"));

    fixture->script[CSI_GET_PLUGIN_CAPABILITIES].text = JSON({"capabilities": [
        {"kind": {"type": 1}}, {"kind": {"type": 2}}]});
    fixture->script[CSI_CONTROLLER_CAPABILITIES].text = JSON({"capabilities": [
        {"kind": {"type": 8}}, {"kind": {"type": 13}}, {"kind": {"type": 14}}]});
    connect_plugin(fixture, CSI_ROLE_CONTROLLER);
    call_and_wait(fixture, create, 0);
    assert_request(fixture, CSI_CREATE_VOLUME, JSON({"name": "n", "volume_capabilities": [
        {"mount": {"fs_type": "xfs"}, "access_mode": {"mode": "single-node-single-writer"}}],
        "accessibility_requirements": {"requisite": [{"segments": {"z": "a"}}]},
        "mutable_parameters": {"iops": "1"}}));
    call_and_wait(fixture, attach, 0);
    assert_request(fixture, CSI_ATTACH, JSON({"volume_id": "h", "node_id": "n", "readonly": true,
        "volume_capability": {"block": {}, "access_mode": {"mode": "multi-node-reader-only"}}}));
}

static void test_node_calls_send_paths_contexts_and_secrets(void **state)
{
    struct fixture *fixture = *state;
    const char *mount = JSON({"handle": "h", "volume_id": "v", "bytes": 9, "capabilities": [{}],
        "context": {"c": "1"}, "publish_context": {"p": "2"}, "ownership": {"gid": 0},
        "sensitive": {"secrets": {"k": "all"}, "stage_secrets": {"k": "own"}, "mount_flags": ["f"]}});
    fixture->script[CSI_NODE_CAPABILITIES].text = JSON({"capabilities": [{"kind": {"type": 6}}]});
    connect_plugin(fixture, CSI_ROLE_NODE);
    call_and_wait(fixture, mount, CSI_STAGE);
    assert_request(fixture, CSI_STAGE, JSON({"volume_id": "h", "publish_context": {"p": "2"},
        "staging_target_path": "/s", "secrets": {"k": "own"}, "volume_context": {"c": "1"},
        "volume_capability": {"mount": {"mount_flags": ["f"], "volume_mount_group": "0"},
                              "access_mode": {"mode": "single-node-writer"}}}));
    call_and_wait(fixture, mount, CSI_PUBLISH);
    assert_true(strstr(fixture->request, "\"all\"") && strstr(fixture->request, "/s") && strstr(fixture->request, "/t"));
    assert_int_equal(call_and_wait(fixture, mount, CSI_NODE_EXPAND)->bytes, 9);
    call_and_wait(fixture, mount, CSI_UNPUBLISH);
    assert_request(fixture, CSI_UNPUBLISH, JSON({"volume_id": "h", "target_path": "/t"}));
    call_and_wait(fixture, mount, CSI_UNSTAGE);
    assert_request(fixture, CSI_UNSTAGE, JSON({"volume_id": "h", "staging_target_path": "/s"}));

    fixture->script[CSI_NODE_STATS].text = JSON({"volume_condition": {"abnormal": true}, "usage": [
        {"total": 4, "used": 3, "unit": "inodes"}, {"total": 2, "used": 1, "unit": "bytes"}]});
    call_and_wait(fixture, mount, CSI_NODE_STATS);
    assert_message(fixture->health, JSON({"volume_id": "v", "total_bytes": 2, "used_bytes": 1,
        "total_inodes": 4, "used_inodes": 3, "condition": "abnormal"}));
}

static void test_invalid_or_vetoed_request_is_unsent(void **state)
{
    struct fixture *fixture = *state;
    connect_plugin(fixture, CSI_ROLE_CONTROLLER);
    const char *const forbidden[] = { JSON({"step": "detach", "handle": "h"}),
        JSON({"step": "delete"}), JSON({"step": "expand", "handle": "h"}),
        JSON({"step": "modify", "handle": "h"}), JSON({"step": "create", "name": "n"}) };
    for (size_t i = 0; i < ARRAY_SIZE(forbidden); i++) {
        assert_int_equal(call_and_wait(fixture, forbidden[i], 0)->status, OPERATION_RESULT__STATUS__UNSENT);
        assert_true(fixture->result->final && !fixture->request);
    }
    fixture->veto = true;
    assert_int_equal(call_and_wait(fixture, JSON({"step": "list"}), 0)->status, OPERATION_RESULT__STATUS__UNSENT);
    assert_false(fixture->result->final || fixture->request);
    start_call(fixture, forbidden[0], 0);
    csi_plugin_free(TAKE(fixture->plugin));
    assert_int_equal(fixture->result->status, OPERATION_RESULT__STATUS__UNSENT);
}

static OperationResult *run_step(struct fixture *fixture, const char *step)
{
    cleanup_free char *operation = xasprintf(JSON({"step": "%s", "handle": "h", "name": "n", "bytes": 5,
        "node_id": "i", "page_token": "1", "members": ["h"], "capabilities": [{}]}), step);
    return call_and_wait(fixture, operation, 0);
}

static void test_status_code_determines_result_class(void **state)
{
    /* For each code from 1 to 16: uncertain, failed, refused, Refused for good, or OK. */
    static const struct { const char *step; enum csi_rpc rpc; const char *results; } rows[] = {
        { "create",         CSI_CREATE_VOLUME,         "ufRurRRRruRRfufR" },
        { "validate",       CSI_VALIDATE,              "ufRuRrRfrurofufR" },
        { "attach",         CSI_ATTACH,                "ufRurRRfrurRfufR" },
        { "detach",         CSI_DETACH,                "ufRurrRfrurRfufR" },
        { "delete",         CSI_DELETE_VOLUME,         "ufRurrRfrurRfufR" },
        { "expand",         CSI_EXPAND,                "ufRurrRfruRRfufR" },
        { "snapshot",       CSI_CREATE_SNAPSHOT,       "ufRurRRRrurRfufR" },
        { "group-snapshot", CSI_CREATE_GROUP_SNAPSHOT, "ufRurRRRRurRfufR" },
    };
    struct fixture *fixture = *state;
    connect_plugin(fixture, CSI_ROLE_CONTROLLER);
    for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
        char results[GRPC_CODE_COUNT] = {};
        for (enum grpc_code code = 1; code < GRPC_CODE_COUNT; code++) {
            fixture->script[rows[i].rpc].code = code;
            const OperationResult *result = run_step(fixture, rows[i].step);
            results[code - 1] = (result->final ? "UOFR" : "uofr")[result->status];
        }
        assert_string_equal(results, rows[i].results);
    }
    assert_string_equal(fixture->result->message, "CreateVolumeGroupSnapshot: UNAUTHENTICATED: "
        "the driver has no valid credentials; check the secrets");
    fixture->script[CSI_VALIDATE].code = GRPC_NOT_FOUND;
    assert_string_equal(run_step(fixture, "validate")->message, "ValidateVolumeCapabilities: NOT_FOUND: "
        "the driver has no volume with this ID; check the ID and the plugin");
}

static void test_response_is_converted_to_result(void **state)
{
    static const struct { const char *step; enum csi_rpc rpc; const char *reply, *result; } rows[] = {
        { "create", CSI_CREATE_VOLUME,
          JSON({"volume": {"volume_id": "h", "volume_context": {"a": "b"},
                           "accessible_topology": [{"segments": {"z": "1"}}]}}),
          JSON({"disks": [{"handle": "h", "context": {"a": "b"},
                           "topology": [{"segments": {"z": "1"}}]}]}) },
        { "attach", CSI_ATTACH, JSON({"publish_context": {"a": "b"}}),
          JSON({"publish_context": {"a": "b"}}) },
        { "expand", CSI_EXPAND, JSON({"node_expansion_required": true}),
          JSON({"bytes": 5, "node_expand": true}) },
        { "validate", CSI_VALIDATE, JSON({"confirmed": {}}), "{}" },
        { "capacity", CSI_GET_CAPACITY, JSON({"available_capacity": 3}), JSON({"bytes": 3}) },
        { "list", CSI_LIST_VOLUMES,
          JSON({"next_token": "2", "entries": [{"volume": {"volume_id": "h"}, "status": {
              "published_node_ids": ["undeclared"],
              "volume_condition": {"abnormal": true, "message": "a\nb"}}}]}),
          JSON({"page_token": "2", "disks": [{"handle": "h", "condition": "a b"}]}) },
        { "snapshot", CSI_CREATE_SNAPSHOT, JSON({"snapshot": {"snapshot_id": "s", "size_bytes": 1}}),
          JSON({"disks": [{"handle": "s", "bytes": 1, "source": "h"}]}) },
        { "group-snapshot", CSI_CREATE_GROUP_SNAPSHOT,
          JSON({"group_snapshot": {"group_snapshot_id": "g", "ready_to_use": true,
                                   "snapshots": [{"snapshot_id": "s", "source_volume_id": "h"}]}}),
          JSON({"group_handle": "g", "disks": [{"handle": "s", "source": "h", "ready": true}]}) },
        /* Invalid responses: */
        { "create", CSI_CREATE_VOLUME, "{}", nullptr },
        { "create", CSI_CREATE_VOLUME, JSON({"volume": {"volume_id": "h", "capacity_bytes": -1}}), nullptr },
        { "get", CSI_GET_VOLUME, JSON({"volume": {}}), nullptr },
        { "expand", CSI_EXPAND, JSON({"capacity_bytes": -1}), nullptr },
        { "list", CSI_LIST_VOLUMES, JSON({"next_token": "1"}), nullptr },
        { "list", CSI_LIST_VOLUMES, JSON({"entries": [{}]}), nullptr },
        { "snapshot", CSI_CREATE_SNAPSHOT, "{}", nullptr },
        { "group-snapshot", CSI_CREATE_GROUP_SNAPSHOT,
          JSON({"group_snapshot": {"group_snapshot_id": "g"}}), nullptr },
    };
    struct fixture *fixture = *state;
    connect_plugin(fixture, CSI_ROLE_CONTROLLER);
    for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
        fixture->script[rows[i].rpc].text = rows[i].reply;
        OperationResult *result = run_step(fixture, rows[i].step);
        assert_int_equal(result->status, rows[i].result ? OPERATION_RESULT__STATUS__OK : OPERATION_RESULT__STATUS__FAILED);
        assert_true(result->duration_us > 0);
        result->id = result->duration_us = result->status = 0;
        if (rows[i].result)
            assert_message(result, rows[i].result);
        else
            assert_int_equal(result->n_disks, 0);
    }
    fixture->script[CSI_VALIDATE].text = JSON({"message": "no block"});
    assert_int_equal(run_step(fixture, "validate")->status, OPERATION_RESULT__STATUS__REFUSED);
    assert_true(fixture->result->final && strstr(fixture->result->message, "no block"));
}

static void test_error_message_redacts_secrets(void **state)
{
    static const char *const rows[][2] = {
        { "bad key hunter2hunter2!", "bad key ***!" },
        { "mount -o ro,password=sesame: error", "mount -o ***,***: error" },
        { "no such password: sesame", "no such password: ***" },
        { "quoted \"a\\\"b\\nline two\"", "quoted \"***\"" },
        { "cut off at hunte", "cut off at ***" },
        { "\x1b[2J\xff\xc2\x9b\xc3\xa9", " [2J?  \xc3\xa9" },
    };
    struct fixture *fixture = *state;
    connect_plugin(fixture, CSI_ROLE_CONTROLLER);
    for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
        fixture->script[CSI_DELETE_VOLUME] = (struct scripted_response){ rows[i][0], GRPC_INTERNAL, false };
        call_and_wait(fixture, JSON({"step": "delete", "handle": "h", "sensitive": {
            "secrets": {"a": "hunter2", "empty": ""}, "publish_secrets": {"b": "a\"b\nline two"},
            "mount_flags": ["ro", "password=sesame"]}}), 0);
        assert_string_equal(string_skip_prefix(fixture->result->message, "DeleteVolume: INTERNAL: "), rows[i][1]);
    }
    cleanup_free char *long_text = memset(xcalloc(100001, 1), 'x', 100000);
    cleanup_free char *redacted = redact_text(long_text, nullptr);
    assert_in_range(strlen(redacted), 100, 1000);
}

/* clang-format on */

int main(void)
{
#define TEST(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        TEST(test_probe_reads_capabilities_of_its_role),
        TEST(test_plugin_is_probed_again_after_driver_restart),
        TEST(test_request_uses_only_declared_capabilities),
        TEST(test_node_calls_send_paths_contexts_and_secrets),
        TEST(test_invalid_or_vetoed_request_is_unsent),
        TEST(test_status_code_determines_result_class),
        TEST(test_response_is_converted_to_result),
        TEST(test_error_message_redacts_secrets),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
