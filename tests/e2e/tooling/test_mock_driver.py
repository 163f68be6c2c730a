"""The mock driver's rule checks and fault injection, which other tests depend on."""
import json
import subprocess

import pytest

from harness import BUILD
from mock_driver import (ATTACH, CREATE, DELETE, DETACH, EXPAND, NODE_EXPAND, PUBLISH, STAGE,
                         UNPUBLISH, UNSTAGE, ZONE_KEY)

CAPABILITY = {"mount": {}, "access_mode": {"mode": "single-node-writer"}}
SIZE = {"required_bytes": 2 << 30}


class Caller:
    """Makes correct calls for the volume vol-v, unless told what to change."""

    def __init__(self, mock_driver, *hosts):
        self.sockets = {host.name: mock_driver.get_socket(host) for host in hosts}
        self.device = {}
        for host in hosts:
            host.resolve_path("/mnt/staging").mkdir()

    def start_call(self, rpc, node="a", **changes):
        volume = {"volume_id": "vol-v"}
        use = volume | {"volume_capability": CAPABILITY, "volume_context": {"disk": "vol-v"}}
        staging = {"staging_target_path": "/mnt/staging"}
        request = {
            CREATE: {"name": "v", "volume_capabilities": [CAPABILITY]},
            ATTACH: use | {"node_id": f"i-{node}"},
            STAGE: use | staging | self.device,
            PUBLISH: use | staging | self.device | {"target_path": "/mnt/target"},
            EXPAND: volume | {"capacity_range": SIZE},
            NODE_EXPAND: volume | staging | {"volume_path": "/mnt/target"},
            UNPUBLISH: volume | {"target_path": "/mnt/target"},
            UNSTAGE: volume | staging,
            DETACH: volume | {"node_id": f"i-{node}"},
            DELETE: volume,
        }[rpc] | changes
        return subprocess.Popen(
            [BUILD / "tests/csi-call", self.sockets[node], rpc, json.dumps(request)],
            stdout=subprocess.PIPE, text=True)

    def call_expecting_error(self, rpc, **changes):
        process = self.start_call(rpc, **changes)
        output = process.communicate()[0]
        assert process.returncode == 1, output
        return output.strip()

    def run_calls(self, *rpcs, node="a"):
        for rpc in rpcs:
            process = self.start_call(rpc, node)
            output = process.communicate()[0]
            assert process.returncode == 0, output
            if rpc == ATTACH:
                self.device = json.loads(output)


def test_data_follows_volume_from_host_to_host(network, mock_driver):
    a, b = network.add_host("a"), network.add_host("b")
    caller = Caller(mock_driver, a, b)
    caller.run_calls(CREATE, ATTACH, STAGE, PUBLISH)
    a.run_shell("echo kept >/mnt/target/file")
    assert "/mnt/target" not in b.list_mounts()
    caller.run_calls(EXPAND, NODE_EXPAND, UNPUBLISH, UNSTAGE, DETACH)
    caller.run_calls(ATTACH, STAGE, PUBLISH, node="b")
    assert b.run_shell("cat /mnt/target/file") == "kept"
    mock_driver.reboot(b)
    assert mock_driver.list_volumes()["vol-v"]["published"] == {}
    caller.run_calls(STAGE, PUBLISH, node="b")
    assert b.run_shell("cat /mnt/target/file") == "kept"
    assert mock_driver.list_volumes()["vol-v"]["file_system_bytes"] == SIZE["required_bytes"]
    assert [call["node"] for call in mock_driver.list_events(ATTACH)] == ["a", "b"]


def test_each_invalid_call_is_rejected_and_recorded(network, make_mock_driver):
    mock_driver = make_mock_driver("--with", "offline", zones={"c": "far"})
    caller = Caller(mock_driver, *map(network.add_host, "abc"))

    def assert_violation(rule, rpc, **changes):
        caller.call_expecting_error(rpc, **changes)
        assert [violation["rule"] for violation in mock_driver.take_violations()] == [rule]

    zones = [{"segments": {ZONE_KEY: zone}} for zone in "xy"]
    assert_violation("preferred-not-requisite", CREATE,
                     accessibility_requirements={"requisite": zones[:1], "preferred": zones[1:]})
    assert_violation("bad-capacity-range", CREATE, capacity_range={})
    caller.run_calls(CREATE)
    assert_violation("mount-before-attach", STAGE)
    assert_violation("wrong-topology", ATTACH, node="c")
    assert_violation("wrong-volume-context", ATTACH, volume_context={})
    assert_violation("readonly-without-capability", ATTACH, readonly=True)
    assert_violation("missing-field", DETACH, node_id="")
    caller.run_calls(ATTACH)
    assert_violation("attach-while-attached", ATTACH, node="b")
    assert_violation("expand-while-attached", EXPAND)
    assert_violation("delete-while-attached", DELETE)
    assert_violation("publish-before-stage", PUBLISH)
    assert_violation("wrong-publish-context", STAGE, publish_context={})
    assert_violation("staging-path-not-created", STAGE, staging_target_path="/mnt/other")
    caller.run_calls(STAGE)
    assert_violation("wrong-staging-path", PUBLISH, staging_target_path="/mnt/other")
    assert_violation("target-parent-not-created", PUBLISH, target_path="/mnt/no/target")
    caller.run_calls(PUBLISH)
    assert_violation("wrong-volume-path", NODE_EXPAND, volume_path="/mnt/other")
    assert_violation("unstage-while-published", UNSTAGE)
    assert_violation("detach-while-mounted", DETACH)


def test_missing_secret_is_violation(host, make_mock_driver):
    mock_driver = make_mock_driver("--secret", "key=a=b")
    caller = Caller(mock_driver, host)
    assert caller.start_call(CREATE, secrets={"key": "a=b"}).communicate()[0].startswith("{")
    caller.call_expecting_error(DELETE, secrets={"key": "a"})
    assert mock_driver.take_violations()[0]["rule"] == "missing-secret"


@pytest.mark.parametrize("applied", [False, True])
def test_fault_fails_call_with_or_without_side_effect(host, mock_driver, applied):
    caller = Caller(mock_driver, host)
    mock_driver.inject_fault(CREATE, "INTERNAL", message="boom", applied=applied, times=1)
    assert caller.call_expecting_error(CREATE) == "INTERNAL boom"
    assert mock_driver.get_report()["volumes"] == applied
    caller.run_calls(CREATE)


def test_call_concurrent_with_hung_call_is_violation(host, mock_driver):
    caller = Caller(mock_driver, host)
    caller.run_calls(CREATE, ATTACH)
    mock_driver.inject_fault(STAGE, hang=True)
    hung = caller.start_call(STAGE)
    mock_driver.wait_for_pending(STAGE, node="a")
    assert caller.call_expecting_error(DETACH).startswith("ABORTED")
    assert mock_driver.take_violations()[0]["rule"] == "concurrent-calls"
    mock_driver.clear_faults()
    assert hung.communicate()[0].strip() == "{}"
