"""A cluster on the referee, a third-party driver that validates its caller."""
import contextlib

import pytest

from harness import BERTH, wait_until
from job_files import SLEEP_FOREVER
from mock_cluster import format_logging_job, make_node_calls, wait_for_plugin
from mock_driver import ATTACH, MOUNT_CALLS, UNMOUNT_CALLS
from referee import PROGRAM, Referee

pytestmark = pytest.mark.skipif(not PROGRAM, reason="no BERTH_TEST_REFEREE")


@pytest.fixture
def referee(network):
    with contextlib.closing(Referee(network, ["s1", "a", "b"], "--detach-ms", 50)) as referee:
        yield referee


@pytest.fixture
def fleet(make_fleet, referee):
    fleet = make_fleet("a", "b", drivers=referee.write_config)
    for name in "ab":
        wait_for_plugin(fleet, name)
    return fleet


def reset_referee(referee):
    assert referee.get_report()["violations"] == []
    referee.send_request("reset")


def assert_handovers(referee, count, old, new):
    events = referee.send_request("events")
    volumes = {call["volume"] for call in events}
    assert len(volumes) == count and {call["code"] for call in events} == {"OK"}
    for volume in volumes:
        calls = [(call["rpc"], call["node"]) for call in events if call["volume"] == volume]
        assert calls == make_node_calls(old, UNMOUNT_CALLS) + make_node_calls(new, MOUNT_CALLS)
    reset_referee(referee)


def test_drains_and_handovers_repeat_no_call(fleet, referee):
    fleet.run_berth("node", "drain", "b")
    text = format_logging_job(fields="per_alloc = true\ncreate {}", group="count = 3",
                              script=SLEEP_FOREVER)
    fleet.run_berth("apply", fleet.server.write_file("app.hcl", text))
    reset_referee(referee)
    for old, new in ["ab", "ba"] * 3:
        fleet.run_berth("node", "undrain", new)
        fleet.run_berth("node", "drain", old)
        fleet.run_berth("apply", "app.hcl")
        assert_handovers(referee, 3, old, new)

    fleet.run_berth("job", "stop", "app")
    fleet.run_berth("node", "undrain", "b")
    fleet["a"].run_berth("volume", "mount", "data[0]", "/mnt/data")
    reset_referee(referee)
    for old, new in ["ab", "ba"] * 3:
        fleet[new].run_berth("volume", "mount", "data[0]", "/mnt/data", "--detach")
        fleet[old].run_berth("volume", "unmount", "data[0]", "/mnt/data")
        fleet[new].run_berth("volume", "mount", "data[0]", "/mnt/data")
        assert_handovers(referee, 1, old, new)


def test_healthy_volume_mounts_beside_1000_hung_attaches(fleet, referee):
    names = [f"hung{number}" for number in range(1000)]
    fleet.run_berth("apply", fleet.server.write_file(
        "volumes.hcl", "".join(f'volume "{name}" {{}}\n' for name in [*names, "healthy"])))
    referee.send_request("fault", rpc=ATTACH, ms=600_000, times=len(names))
    for start in range(0, len(names), 50):
        fleet["a"].popen(BERTH, "run", *(f"--volume={name}:/mnt/{name}"
                                         for name in names[start:start + 50]), "--", "true")
    wait_until(lambda: referee.get_report()["counts"].get(ATTACH) == len(names), "1,000 attaches")
    fleet["a"].run_berth("run", "-v", "healthy:/mnt/data", "--", "true")
    assert referee.get_report()["counts"][ATTACH] == len(names) + 1
    ended = [call
             for call in referee.send_request("events") if call["rpc"] == ATTACH and "code" in call]
    assert len(ended) == 1
