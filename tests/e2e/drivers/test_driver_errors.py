"""CSI's error table, and invalid driver responses."""
import pytest

from harness import wait_until
from mock_driver import (ATTACH, CODES, CREATE, DELETE, DETACH, EXPAND, NODE_EXPAND, PUBLISH, STAGE,
                         UNPUBLISH, UNSTAGE)
from single_node import (GIB, MIB, SHORT_AUDIT_INTERVAL, SHORT_WATCH_INTERVAL, SingleNode,
                         finish_command)

SNAPSHOT, DELETE_SNAPSHOT, MODIFY = "CreateSnapshot", "DeleteSnapshot", "ControllerModifyVolume"
GROUP = "CreateVolumeGroupSnapshot"

ALWAYS_FINAL = ["INVALID_ARGUMENT", "PERMISSION_DENIED", "UNAUTHENTICATED", "UNIMPLEMENTED"]
# A rejected delete is abandoned, so that it cannot take effect later.
REJECTION_CODES = ["FAILED_PRECONDITION", "ALREADY_EXISTS", "OUT_OF_RANGE"]
# The command that makes each call, and the further codes after which it is not repeated.
TABLE = {
    CREATE: ("volume create {}-new --plugin=cloud",
             ["ALREADY_EXISTS", "OUT_OF_RANGE", "RESOURCE_EXHAUSTED"]),
    ATTACH: ("volume mount {}", ["ALREADY_EXISTS"]),
    STAGE: ("volume mount {}", ["ALREADY_EXISTS"]),
    PUBLISH: ("volume mount {}", ["ALREADY_EXISTS"]),
    EXPAND: ("volume expand {} 2GiB", ["OUT_OF_RANGE"]),
    NODE_EXPAND: ("volume expand {} 2GiB", ["FAILED_PRECONDITION", "OUT_OF_RANGE"]),
    MODIFY: ("volume modify {} iops=9", []),
    SNAPSHOT: ("snapshot create {0} {0}", ["ALREADY_EXISTS", "RESOURCE_EXHAUSTED"]),
    GROUP: ("snapshot create {0} partner {0}",
            ["ALREADY_EXISTS", "FAILED_PRECONDITION", "RESOURCE_EXHAUSTED"]),
    DELETE: ("volume delete {}", REJECTION_CODES),
    DELETE_SNAPSHOT: ("snapshot delete {}", REJECTION_CODES),
}


def create_one_for_each_code(single_node):
    blocks = "".join(f'volume "{name}" {{\nplugin_id = "cloud"\ncapacity_min = "1GiB"\n}}\n'
                     for name in CODES[1:] + ["partner"])
    single_node.run_berth("apply", single_node.host.write_file("volumes.hcl", blocks))


@pytest.mark.parametrize("rpc", TABLE)
def test_final_error_is_reported_and_others_are_retried(single_node, rpc):
    command, also_final = TABLE[rpc]
    create_one_for_each_code(single_node)
    for code in CODES[1:]:
        if rpc == NODE_EXPAND:
            single_node.mount_volume(code)
        if rpc == DELETE_SNAPSHOT:
            single_node.run_berth("snapshot", "create", code, code)
        single_node.mock_driver.clear_events()
        single_node.mock_driver.inject_fault(rpc, code, message="the driver's words", times=1)
        final = code in ALWAYS_FINAL + also_final
        result = single_node.run_berth(*command.format(code).split(), status=int(final))
        gone = code == "NOT_FOUND" and rpc in (DELETE, DELETE_SNAPSHOT)
        assert len(single_node.list_calls(rpc)) == (1 if final or gone else 2), code
        assert not final or f"{code}: the driver's words" in result.stderr


@pytest.mark.parametrize("rpc", [UNPUBLISH, UNSTAGE, DETACH])
def test_teardown_is_retried_after_every_error(single_node, rpc):
    create_one_for_each_code(single_node)
    for volume in single_node.host.run_berth_json("volume", "list"):
        if (code := volume["name"]) not in ("partner", "UNIMPLEMENTED"):
            single_node.mock_driver.inject_fault(rpc, code,
                                                 volume=single_node.get_status(code)["handle"],
                                                 times=1)
    single_node.run_berth("run", *(f"--volume={code}:/mnt/{code}" for code in CODES[1:]), "--",
                          "true")
    single_node.wait_until_released()


def test_volume_recovers_once_cause_of_final_error_is_removed(single_node):
    single_node.mock_driver.inject_fault(CREATE, "PERMISSION_DENIED", times=1)
    single_node.run_berth("volume", "create", "data", "--plugin=cloud", "--size=1GiB", status=1)
    single_node.create_volume("data", "--size=1GiB")
    for rpc in (ATTACH, STAGE, PUBLISH):
        single_node.mock_driver.inject_fault(rpc, "PERMISSION_DENIED", times=1)
        single_node.mount_volume(status=1)
        single_node.wait_until_released()
    single_node.mount_volume()
    for size, rpc in (("2GiB", EXPAND), ("3GiB", NODE_EXPAND)):
        single_node.mock_driver.inject_fault(rpc, "PERMISSION_DENIED", times=1)
        single_node.run_berth("volume", "expand", "data", size, status=1)
        single_node.run_berth("volume", "expand", "data", size)
    assert [disk["file_system_bytes"]
            for disk in single_node.mock_driver.list_volumes().values()] == [3 * GIB]


def test_invalid_response_is_reported_and_never_stored(single_node):
    """Each step is treated as failed, and succeeds once the driver's response is valid."""
    single_node.create_volume("data", "--size=1GiB")
    huge = {"key": "x" * MIB}
    cases = [
        (CREATE, {}, "empty id"),
        (CREATE, {"volume": {"volume_id": "x", "capacity_bytes": -1}}, "negative size"),
        (CREATE, {"volume": {"volume_id": "x" * MIB}}, "too large"),
        (CREATE, {"volume": {"volume_id": "x", "volume_context": huge}}, "too large"),
        (ATTACH, {"publish_context": huge}, "too large"),
        (EXPAND, {"capacity_bytes": -1}, "negative size"),
        (EXPAND, {"capacity_bytes": GIB}, "less than"),
        (NODE_EXPAND, {"capacity_bytes": -1}, "negative size"),
        (SNAPSHOT, {}, "empty id"),
        (SNAPSHOT, {"snapshot": {"snapshot_id": "x" * MIB}}, "too large"),
        (SNAPSHOT, {"snapshot": {"snapshot_id": "x", "size_bytes": -1}}, "negative size")]
    for number, (rpc, reply, words) in enumerate(cases):
        command = {CREATE: f"volume create v{number} --plugin=cloud", ATTACH: "volume mount data",
                   SNAPSHOT: f"snapshot create data s{number}"}
        single_node.mock_driver.inject_fault(rpc, reply=reply, times=1)
        single_node.run_berth(*command.get(rpc, f"volume expand data {number}GiB").split())
        problems = [event["text"]
                    for event in single_node.host.run_berth_json("events") if event["problem"]]
        assert len(problems) == number + 1 and words in problems[-1], (rpc, words)
    assert {single_node.get_status(name)["handle"]
            for name in single_node.list_names()} == set(single_node.mock_driver.list_volumes())


def test_duplicate_handle_from_driver_destroys_nothing(single_node):
    handle = single_node.create_volume()
    single_node.mock_driver.inject_fault(CREATE, reply={"volume": {"volume_id": handle}})
    assert "data" in single_node.run_berth("volume", "create", "twin", "--plugin=cloud",
                                           status=1).stderr
    single_node.run_berth("volume", "delete", "twin")
    assert single_node.list_calls(DELETE) == [] and single_node.list_names() == ["data"]


def test_faulty_driver_affects_only_its_own_volumes(host, make_mock_driver):
    mock_driver, faulty_driver = make_mock_driver(), make_mock_driver(plugin="faulty")
    faulty_driver.add_volume("unknown")
    single_node = SingleNode(host, mock_driver,
                             *faulty_driver.write_config(host, SHORT_AUDIT_INTERVAL),
                             *mock_driver.get_plugin_flags(host), *SHORT_WATCH_INTERVAL)
    single_node.create_volume()
    single_node.run_berth("volume", "create", "victim", "--plugin=faulty")
    faulty_driver.inject_fault("NodeGetVolumeStats",
                               reply={"usage": [{"total": -1, "used": -5, "unit": "bytes"}]})
    single_node.mount_volume("victim")
    assert wait_until(lambda: single_node.get_status("victim").get("usage"),
                      "the usage")["used_bytes"] >= 0
    faulty_driver.inject_fault("GetCapacity", reply={"available_capacity": -1})
    faulty_driver.inject_fault(CREATE, times=1, reply={"volume": {"volume_id": "x" * (8 * MIB)}})
    single_node.run_berth("volume", "create", "large", "--plugin=faulty")
    assert len(faulty_driver.list_events(CREATE)) == 3

    faulty_driver.inject_fault("ListVolumes", endless=True)
    single_node.run_shell("data", "true")
    faulty_driver.clear_faults()
    faulty_driver.inject_fault("ListVolumes", reply={"next_token": "again"})
    wait_until(lambda: "same page" in host.run_berth_json("plugin", "status", "faulty")["audit"],
               "the audit")
    faulty_driver.daemon.pause()
    stuck = single_node.start_berth("volume", "mount", "large")
    single_node.run_shell("data", "true")
    faulty_driver.daemon.resume()
    finish_command(stuck)


@pytest.mark.parametrize("rpc, reply", [
    ("GetPluginInfo", {}), ("GetPluginInfo", {"name": "x" * MIB}),
    ("NodeGetInfo", {"node_id": "x" * MIB})], ids=["no-name", "long-name", "long-id"])
def test_driver_without_identity_receives_no_call(host, mock_driver, rpc, reply):
    mock_driver.inject_fault(rpc, reply=reply)
    single_node = SingleNode(host, mock_driver, *mock_driver.get_plugin_flags(host))
    wait_until(lambda: rpc in single_node.run_berth("plugin", "status", "cloud").stdout,
               "the reason")
    mount = single_node.start_berth("volume", "create", "data", "--plugin=cloud")
    single_node.run_berth("volume", "create", "healthy", "--plugin=local", "--size=16MiB",
                          "--fs=ext4")
    assert single_node.list_calls() == []
    mock_driver.clear_faults()
    finish_command(mount)
