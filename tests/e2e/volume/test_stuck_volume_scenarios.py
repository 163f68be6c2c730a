"""Ways in which orchestrators have left a volume stuck, caused an outage, or leaked."""
import json

import pytest

from harness import wait_until
from mock_driver import (ATTACH, CREATE, DELETE, DETACH, EXPAND, NODE_EXPAND, PUBLISH, STAGE,
                         UNPUBLISH, UNSTAGE, ZONE_KEY)
from single_node import GIB, SHORT_AUDIT_INTERVAL, SHORT_WATCH_INTERVAL, SingleNode, finish_command

SETUP, TEARDOWN = [ATTACH, STAGE, PUBLISH], [UNPUBLISH, UNSTAGE, DETACH]


def start_fuse(single_node, handle):
    """Puts a FUSE file system where the driver takes the volume's data from."""
    host, directory = single_node.host, single_node.mock_driver.get_data_directory(handle)
    host.run_shell(f"umount -l {directory} || mkdir -p lower {directory}; echo kept > lower/note")
    return host.start_daemon("fuse", "fuse-overlayfs", "-f", "-o", "lowerdir=lower", directory,
                             ready=lambda: str(directory) in host.list_mounts())


def test_attach_waits_for_pending_detach(single_node):
    single_node.create_volume()
    single_node.mount_volume()
    single_node.mock_driver.clear_events()
    single_node.mock_driver.inject_fault(DETACH, hang=True)
    single_node.unmount_volume("data", "--detach")
    single_node.mock_driver.wait_for_pending(DETACH)
    mount = single_node.start_berth("volume", "mount", "data")
    single_node.wait_for_status("holders", "detaching from a")
    single_node.mock_driver.clear_faults()
    finish_command(mount)
    assert single_node.list_calls() == TEARDOWN + SETUP


def test_one_bad_volume_delays_no_other(single_node):
    """Volumes hang or fail at every step while a healthy one completes its lifecycle."""
    for step in SETUP + TEARDOWN:
        for kind, fault in [("hangs", {"hang": True}), ("fails", {"code": "INTERNAL"})]:
            name = f"{step}-{kind}"
            single_node.mock_driver.inject_fault(step, volume=single_node.create_volume(name),
                                                 **fault)
            single_node.mount_volume(name, *["--detach"] * (step in SETUP))
            if step in TEARDOWN:
                single_node.unmount_volume(name, "--detach")
    wait_until(lambda: len(single_node.mock_driver.list_pending_calls()) == 6, "six calls to hang")
    single_node.create_volume()
    single_node.run_shell("data", "touch /mnt/run/note")
    single_node.run_berth("volume", "delete", "data")
    assert all(volume["waiting"] for volume in single_node.host.run_berth_json("volume", "list"))
    assert len(single_node.mock_driver.list_pending_calls()) == 6


def test_hung_mount_delays_only_its_own_holders(make_single_node):
    single_node = make_single_node(flags=SHORT_WATCH_INTERVAL)
    fuse = start_fuse(single_node, single_node.create_volume())
    single_node.create_volume("healthy")
    single_node.mount_volume()
    fuse.pause()
    try:
        waiter = single_node.start_berth("run", "-v", "data:/mnt/run", "--", "cat", "/mnt/run/note")
        single_node.wait_for_status("holders", "cat")
        single_node.run_shell("healthy", "true")
        single_node.crash_and_restart()
        single_node.run_berth("doctor", status=None)
    finally:
        fuse.resume()
    finish_command(waiter)
    single_node.unmount_volume()
    single_node.wait_until_released()


def test_dead_fuse_is_found_without_new_holder(make_single_node):
    single_node = make_single_node(flags=SHORT_WATCH_INTERVAL)
    handle = single_node.create_volume()
    fuse = start_fuse(single_node, handle)
    single_node.mount_volume()
    fuse.kill()
    start_fuse(single_node, handle)
    single_node.wait_for_status("history", "the mount is dead")
    assert single_node.run_shell("data", "cat /mnt/run/note") == "kept"
    assert single_node.list_calls(DETACH) == []
    single_node.mount_volume()
    assert single_node.host.run_shell("cat /mnt/data/note") == "kept"
    single_node.unmount_volume()
    single_node.wait_until_released()


def test_claim_of_dead_holder_is_released(single_node):
    """The holder dies, is killed while berth is down or while it waits, or is released."""
    single_node.create_volume()
    single_node.run_shell("data", "kill -9 $$", status=None)
    single_node.wait_until_released()

    holder = single_node.start_berth("run", "-v", "data:/mnt/run", "--", "sh", "-c",
                                     "echo; exec sleep 600")
    holder.stdout.readline()
    single_node.daemon.kill()
    holder.terminate()
    holder.communicate()
    single_node.daemon.start()
    single_node.wait_until_released()

    single_node.run_berth("volume", "pause", "data")
    holder = single_node.start_berth("run", "-v", "data:/mnt/run", "--", "true")
    single_node.wait_for_status("holders", "paused")
    holder.kill()
    wait_until(lambda: not single_node.get_status()["holders"], "the claim to go")
    single_node.run_berth("volume", "resume", "data")

    single_node.mount_volume()
    single_node.run_berth("volume", "release", "data", "--node", "a")
    single_node.wait_until_released()


@pytest.mark.parametrize("applied", [False, True])
def test_teardown_resumes_after_crash_in_each_step(single_node, applied):
    """A crash in each step, before or after the driver did its work."""
    single_node.create_volume()
    for step in TEARDOWN:
        single_node.mount_volume()
        single_node.mock_driver.inject_fault(step, hang=True, applied=applied, times=1)
        single_node.unmount_volume("data", "--detach")
        single_node.mock_driver.wait_for_pending(step)
        single_node.crash_and_restart()
        single_node.wait_until_released()


def test_unstage_is_called_even_if_mount_is_gone(single_node):
    """Even where the mounts have gone by other means, only the driver's OK ends a step."""
    handle = single_node.create_volume()
    for by_hand in (False, True):
        single_node.mount_volume()
        disk = single_node.mock_driver.list_volumes()[handle]
        if by_hand:
            single_node.host.run("umount", "/mnt/data", disk["published"]["a"], disk["staged"]["a"])
        single_node.mock_driver.clear_events()
        single_node.unmount_volume()
        assert single_node.list_calls(code=0)[-3:] == TEARDOWN


def test_failed_detach_is_not_treated_as_done(single_node):
    single_node.create_volume()
    for code in ("NOT_FOUND", "INVALID_ARGUMENT", "PERMISSION_DENIED"):
        single_node.mount_volume()
        single_node.mock_driver.clear_events()
        single_node.mock_driver.inject_fault(DETACH, code, message="no such machine")
        single_node.unmount_volume("data", "--detach")
        single_node.wait_for_calls(2, DETACH)
        assert single_node.get_status()["nodes"] == ["a"]
        waiting = single_node.wait_for_status("waiting", "no such machine")
        override = waiting.split("run: berth ")[1].split()
        wait_until(lambda: single_node.run_berth(*override, status=None).returncode == 0,
                   "the override")
        assert single_node.get_status()["nodes"] == []
        single_node.mock_driver.clear_faults()


def test_drain_keeps_supervised_driver_until_detach(host):
    """A driver that berth runs serves the teardown of a drain, which ends only with the detach."""
    socket = "/run/pool.sock"
    command = ["berth", "driver", "--endpoint", socket, "--pool", str(host.pool), "--node-id", "a"]
    config = f'plugin "pool" {{\nsocket = "{socket}"\ncommand = {json.dumps(command)}\n}}'
    single_node = SingleNode(host, None, "--config", host.write_file("berth.hcl", config),
                             plugin="pool")
    single_node.create_volume("data", "--size=16MiB", "--fs=ext4")
    holder = single_node.start_berth("run", "-v", "data:/mnt/run", "--", "sh", "-c",
                                     "echo; exec sleep 600")
    holder.stdout.readline()
    single_node.run_berth("node", "drain", "a", "--force")
    assert host.list_loop_devices() == [] and host.is_listening(socket)
    holder.communicate()
    single_node.wait_until_released()


def test_restarted_daemon_waits_for_plugin(single_node):
    single_node.create_volume()
    single_node.create_volume("later")
    single_node.mount_volume()
    socket = single_node.mock_driver.get_socket(single_node.host)
    single_node.daemon.kill()
    hidden = socket.rename(socket.with_suffix(".hidden"))
    single_node.mock_driver.clear_events()
    single_node.daemon.start()
    single_node.host.run_shell("echo still > /mnt/data/note")
    assert single_node.run_shell("data", "cat /mnt/run/note") == "still"
    mount = single_node.start_berth("volume", "mount", "later")
    single_node.wait_for_status("waiting", "plugin cloud", "later")
    hidden.rename(socket)
    finish_command(mount)
    assert single_node.list_calls() == SETUP


@pytest.mark.parametrize("cap", [1, 0])
def test_attaches_to_one_node_retry_aborted_and_respect_call_limit(make_single_node, cap):
    single_node = make_single_node("--attach-ms", 30, "--detach-ms", 30,
                                   settings="max_calls_per_node = 1" * cap)
    names = ["v1", "v2", "v3", "v4"]
    for name in names:
        single_node.create_volume(name)
    single_node.mock_driver.inject_fault(ATTACH, "ABORTED", times=3)
    single_node.run_berth("run", *(f"--volume={name}:/mnt/{name}" for name in names), "--", "true")
    single_node.wait_until_released()
    calls = single_node.mock_driver.list_events(ATTACH, DETACH)
    assert len(calls) == 3 + 4 + 4
    assert not cap or all(one["end"] <= two["start"] for one, two in zip(calls, calls[1:]))


def test_topology_matches_on_every_segment(single_node):
    """Every segment of one of a disk's topologies must be on the host, which may have more."""
    here, away = {ZONE_KEY: "a"}, {ZONE_KEY: "b"}
    single_node.mock_driver.inject_fault("NodeGetInfo", reply={
        "node_id": "i-a", "accessible_topology": {"segments": here | {"rack": "r1"}}})
    single_node.crash_and_restart()
    cases = {"fewer": ([here], None), "none": ([], None), "second": ([away, here], None),
             "away": ([away], ZONE_KEY), "more": ([here | {"row": "7"}], "row")}
    for name, (topologies, objection) in cases.items():
        single_node.mock_driver.add_volume(name)
        single_node.mock_driver.inject_fault(CREATE, times=1, reply={"volume": {
            "volume_id": name, "accessible_topology": [{"segments": one} for one in topologies]}})
        single_node.create_volume(name)
        single_node.mount_volume(name, *["--detach"] * bool(objection))
        if objection:
            single_node.wait_for_status("waiting", objection, name)
            assert objection in single_node.get_status(name)["ruled_out"][0]["reason"]
            assert single_node.list_calls(volume=name) == []


def test_node_expansion_uses_recorded_paths(single_node):
    """The recorded paths are used although the data directory now has another path."""
    handle = single_node.create_volume("data", "--size=1GiB")
    single_node.mount_volume()
    disk = single_node.mock_driver.list_volumes()[handle]
    single_node.host.run("ln", "-s", single_node.host.data_dir, "alias")
    single_node.daemon.command[single_node.daemon.command.index(
        single_node.host.data_dir)] = single_node.host.directory / "alias"
    single_node.crash_and_restart()
    single_node.run_berth("volume", "expand", "data", "2GiB")
    request = single_node.mock_driver.list_events(NODE_EXPAND)[0]["request"]
    assert (request["staging_target_path"], request["volume_path"]) == \
        (disk["staged"]["a"], disk["published"]["a"])
    single_node.unmount_volume()
    single_node.wait_until_released()


def test_node_expansion_is_sent_once_and_only_if_required(single_node):
    """It is sent only if the driver asks for it: now, or at the next mount, and once."""
    single_node.create_volume("data", "--size=1GiB")
    single_node.mount_volume()
    single_node.mock_driver.inject_fault(EXPAND, times=1, reply={"capacity_bytes": 2 * GIB})
    single_node.run_berth("volume", "expand", "data", "2GiB")
    single_node.unmount_volume()
    assert single_node.list_calls(NODE_EXPAND) == []
    single_node.run_berth("volume", "expand", "data", "3GiB")
    single_node.crash_and_restart()
    for _ in range(2):
        single_node.mount_volume()
        assert single_node.list_calls(NODE_EXPAND) == [NODE_EXPAND]
        single_node.unmount_volume()


@pytest.mark.parametrize("ending", ["timeout", "crash"])
def test_interrupted_create_leaks_no_disk(make_single_node, ending):
    single_node = make_single_node(settings='timeout = "300ms"' * (ending == "timeout"))
    mock_driver = single_node.mock_driver
    source = single_node.create_volume("source")
    single_node.create_volume("second")
    for kind, rpc, words in [("volume", CREATE, ["--plugin=cloud"]),
                             ("snapshot", "CreateSnapshot", ["source"]),
                             ("snapshot", "CreateVolumeGroupSnapshot", ["source", "second"])]:
        mock_driver.inject_fault(rpc, hang=True, applied=True)
        single_node.run_berth(kind, "create", *words, "unwanted", "--detach")
        mock_driver.wait_for_pending(rpc)
        single_node.run_berth(kind, "delete", "unwanted", "--detach")
        if ending == "crash":
            single_node.crash_and_restart()
        single_node.wait_for_calls(1, rpc, code=1)
        mock_driver.clear_faults()
        wait_until(lambda: "unwanted" not in single_node.list_names(kind), f"the {kind} to go")
    assert source in mock_driver.list_volumes() and len(mock_driver.list_volumes()) == 2 \
        and mock_driver.list_snapshots() == {}


def test_source_delete_waits_for_pending_copy(single_node):
    single_node.create_volume()
    single_node.run_shell("data", "echo kept > /mnt/run/note")
    single_node.run_berth("snapshot", "create", "data", "monday")
    single_node.mock_driver.inject_fault(CREATE, hang=True)
    single_node.run_berth("volume", "create", "restored", "--from-snapshot", "monday", "--detach")
    single_node.run_berth("volume", "create", "clone", "--clone", "data", "--detach")
    single_node.run_berth("snapshot", "delete", "monday", "--detach")
    single_node.crash_and_restart()
    late = single_node.run_berth("volume", "create", "late", "--from-snapshot", "monday", status=1)
    assert "delet" in late.stderr
    assert "clone" in single_node.run_berth("volume", "delete", "data", status=1).stderr
    assert single_node.list_calls("DeleteSnapshot", DELETE) == []
    single_node.mock_driver.clear_faults()
    assert [single_node.run_shell(name, "cat /mnt/run/note")
            for name in ("restored", "clone")] == ["kept"] * 2
    wait_until(lambda: not single_node.mock_driver.list_snapshots(), "the snapshot to go")


def test_partial_listing_does_not_imply_detach(make_single_node):
    """Pages are followed to their end, and a disk that they leave out is not thought detached."""
    single_node = make_single_node("--page-size", 2, settings=SHORT_AUDIT_INTERVAL)
    for number in range(5):
        single_node.mock_driver.add_volume(f"unknown-{number}")
    single_node.create_volume()
    single_node.mount_volume()
    wait_until(lambda: single_node.host.run_berth_json("plugin", "status",
                                                       "cloud")["unknown_disks"] == 5)
    assert len(single_node.host.run_berth_json("volume", "discover", "--plugin=cloud")) == 5
    for fault in ({"nonsense": True}, {"code": "ABORTED"}):
        single_node.mock_driver.inject_fault("ListVolumes", **fault)
        single_node.wait_for_reads()
        single_node.mock_driver.clear_faults()
    assert single_node.list_calls() == [CREATE] + SETUP


def test_retries_back_off_exponentially(single_node):
    """Each wait is at least half of a limit that doubles from 100 ms."""
    for step in TEARDOWN:
        single_node.mock_driver.inject_fault(step, "INTERNAL",
                                             volume=single_node.create_volume(step))
        single_node.mount_volume(step)
        single_node.unmount_volume(step, "--detach")
    for step in TEARDOWN:
        calls = single_node.wait_for_calls(5, step, code=13)
        assert calls[4]["start"] - calls[0]["start"] > 0.9 * (50 + 100 + 200 + 400)
