"""The volume lifecycle on third-party drivers."""
import pytest

from external_drivers import start_hostpath_node, start_referee_node
from harness import wait_until
from mock_driver import STAGE
from single_node import MIB


def exercise_volume(single_node, offline=False):
    """Ends with the volume `data`, which is mounted."""
    single_node.apply_volume(
        'capacity_min = "16MiB"\nsecrets { password = "hunter2" }\nownership { uid = 70 }')
    single_node.mount_volume()
    assert single_node.run_shell("data", "echo kept > /mnt/run/note; stat -c %u /mnt/run") == "70"
    single_node.wait_for_status("usage", "total_bytes")
    single_node.crash_and_restart()

    single_node.run_berth("volume", "expand", "data", "32MiB", *["--detach"] * offline)
    if offline:
        wait_until(lambda: "only offline" in single_node.get_status()["waiting"])
    single_node.unmount_volume()
    single_node.mount_volume()
    assert single_node.get_status()["capacity_bytes"] == 32 * MIB

    single_node.run_berth("snapshot", "create", "data", "monday")
    single_node.create_volume("restored", "--from-snapshot", "monday")
    single_node.create_volume("clone", "--clone", "data")
    for name in ("restored", "clone"):
        # The referee copies no data.
        single_node.run_shell(name,
                              "true" if single_node.mock_driver else "grep kept /mnt/run/note")
        single_node.run_berth("volume", "delete", name)
    single_node.run_berth("snapshot", "delete", "monday")

    handle = single_node.get_status()["handle"]
    single_node.unmount_volume()
    single_node.run_berth("volume", "deregister", "data")
    unknown = single_node.host.run_berth_json("volume", "discover", "--plugin=outside")
    assert [disk["handle"] for disk in unknown] == [handle]
    single_node.apply_volume(f'external_id = "{handle}"\nsecrets {{ password = "hunter2" }}')
    single_node.mount_volume()
    assert single_node.host.run_shell("cat /mnt/data/note") == "kept"
    return handle


def delete_volume(single_node, handle):
    single_node.unmount_volume()
    single_node.run_berth("volume", "delete", "data", "--handle", handle)
    single_node.wait_until_released()
    assert single_node.host.run_berth_json("volume", "discover", "--plugin=outside") == []


def test_volume_lifecycle_succeeds_on_hostpath_driver(host):
    single_node = start_hostpath_node(host)
    handle = exercise_volume(single_node)
    single_node.run_berth("volume", "modify", "data", "iops=9")
    single_node.create_volume("raw", "--size=16MiB", "--block")
    single_node.run_berth("run", "-v", "raw:/mnt/raw", "--", "sh", "-c", "echo raw > /mnt/raw")
    assert single_node.run_berth("run", "-v", "raw:/mnt/raw", "--", "head", "-c3",
                                 "/mnt/raw").stdout == "raw"
    single_node.run_berth("volume", "delete", "raw")

    single_node.create_volume("partner", "--size=16MiB")
    single_node.run_berth("snapshot", "create", "data", "partner", "both")
    single_node.create_volume("member", "--from-snapshot", "both/data")
    assert single_node.run_shell("member", "cat /mnt/run/note") == "kept"
    single_node.run_berth("snapshot", "delete", "both")
    for name in ("member", "partner"):
        single_node.run_berth("volume", "delete", name)
    delete_volume(single_node, handle)
    assert "failed" not in single_node.daemon.log


@pytest.mark.parametrize("expansion", ["online", "offline"])
def test_volume_lifecycle_succeeds_on_referee(host, expansion):
    single_node = start_referee_node(host, "--expansion", expansion)
    referee = single_node.mock_driver
    handle = exercise_volume(single_node, expansion == "offline")
    assert referee.send_request("volumes")[0]["filesystemBytes"] == 32 * MIB
    referee.send_request("condition", volume=handle, message="degraded")
    single_node.wait_for_status("condition", "degraded")

    stages = len(single_node.list_calls(STAGE))
    referee.send_request("detach", volume=handle, node="a")
    # The referee forgets the mounts of a disk that is pulled, and says OK without removing them.
    host.run("umount",
             single_node.wait_for_status("waiting", "left a mount").split("run: umount ")[1])
    single_node.wait_for_calls(stages + 1, STAGE)
    wait_until(host.resolve_path("/mnt/data/note").exists, "the repair")

    referee.send_request("attach", volume=single_node.create_volume("stray"), node="a")
    single_node.wait_for_status("finding", "did not request", "stray")
    single_node.run_berth("volume", "release", "stray", "--node", "a")
    single_node.run_berth("volume", "delete", "stray")
    delete_volume(single_node, handle)
    assert referee.get_report()["violations"] == []
