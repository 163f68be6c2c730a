"""Snapshots, parameters, ownership, capacity, health and the audit, on one host."""
import glob

import pytest

from harness import wait_until
from mock_driver import ATTACH, CREATE, DETACH, STAGE, ZONE_KEY
from single_node import (GIB, MIB, SHORT_AUDIT_INTERVAL, SHORT_WATCH_INTERVAL, SingleNode,
                         finish_command)

SNAPSHOT, MODIFY = "CreateSnapshot", "ControllerModifyVolume"


def test_schedule_keeps_newest_and_all_manual_snapshots(make_single_node):
    single_node = make_single_node()
    single_node.apply_volume('snapshots {\nevery = "1s"\nkeep = 2\n}')
    single_node.run_berth("snapshot", "create", "data", "mine")
    single_node.wait_for_calls(1, "DeleteSnapshot")
    single_node.crash_and_restart()

    # While new snapshots fail, no successful one is pruned.
    single_node.mock_driver.inject_fault(SNAPSHOT, "RESOURCE_EXHAUSTED")
    single_node.wait_for_calls(2, SNAPSHOT, code=8)
    made = list(dict.fromkeys(call["volume"]
                              for call in single_node.mock_driver.list_events(SNAPSHOT, code=0)))
    mine = next(snapshot["members"][0]["handle"]
                for snapshot in single_node.get_status()["snapshots"] if snapshot["name"] == "mine")
    made.remove(mine)
    wait_until(lambda: set(single_node.mock_driver.list_snapshots()) == {mine, *made[-2:]},
               "the older ones to go")


def test_snapshot_of_busy_volume_restores_consistently(host):
    single_node = SingleNode(host, None, plugin="local")
    single_node.create_volume("data", "--size=300MiB")
    single_node.mount_volume()
    writer = host.popen("sh", "-c", "cd /mnt/data; while i=$((i + 1)); do echo $i >> count; "
                        "mkdir $i; sleep 0.001; done")
    wait_until(host.resolve_path("/mnt/data/20").exists, "the writer")
    single_node.run_berth("snapshot", "create", "data", "busy")
    handle = single_node.create_volume("restored", "--from-snapshot", "busy")
    lines = single_node.run_shell("restored", "cat /mnt/run/count").split()
    assert len(lines) >= 20 and lines == [str(number + 1) for number in range(len(lines))]
    assert writer.poll() is None
    writer.kill()
    wait_until(lambda: not single_node.get_status("restored")["attachments"], "the copy's release")
    host.run_shell(f"xfs_repair -n $(find {host.data_dir}/pool -name '{handle}*.img')")


@pytest.mark.parametrize("applied", [False, True])
def test_snapshots_restores_and_changes_survive_crash(make_single_node, applied):
    single_node = make_single_node("--snapshot-polls", 1)
    single_node.create_volume()
    single_node.create_volume("other")
    single_node.run_shell("data", "echo kept > /mnt/run/note")
    for rpc, command in [(SNAPSHOT, "snapshot create data one"),
                         ("CreateVolumeGroupSnapshot", "snapshot create data other both"),
                         (CREATE, "volume create first --from-snapshot one"),
                         (CREATE, "volume create second --from-snapshot both/data"),
                         (CREATE, "volume create third --clone data"),
                         (MODIFY, "volume modify data iops=9"),
                         ("DeleteSnapshot", "snapshot delete one"),
                         ("DeleteVolumeGroupSnapshot", "snapshot delete both"),
                         ("DeleteVolume", "volume delete other")]:
        single_node.mock_driver.inject_fault(rpc, hang=True, applied=applied, times=1)
        single_node.run_berth(*command.split(), "--detach")
        single_node.mock_driver.wait_for_pending(rpc)
        single_node.crash_and_restart()
        wait_until(lambda: not any(item["waiting"] for kind in ("volume", "snapshot")
                                   for item in single_node.host.run_berth_json(kind, "list")),
                   command)
    assert {single_node.run_shell(name, "cat /mnt/run/note")
            for name in ("first", "second", "third")} == {"kept"}
    assert single_node.get_status()["mutable_parameters"] == {"iops": "9"}
    assert len(single_node.mock_driver.list_volumes()) == 4 \
        and single_node.mock_driver.list_snapshots() == {}


def test_modify_updates_mutable_parameters(single_node):
    single_node.apply_volume('mutable_parameters { iops = "1" }')
    single_node.mount_volume()
    single_node.run_berth("volume", "modify", "data", "tier=hot")
    single_node.apply_volume('mutable_parameters {\niops = "2"\ntier = "hot"\n}')
    single_node.mock_driver.inject_fault(MODIFY, "INVALID_ARGUMENT", times=1)
    single_node.run_berth("volume", "modify", "data", "iops=lots", status=1)
    calls = single_node.mock_driver.list_events(CREATE, MODIFY, code=0)
    assert [call["request"]["mutable_parameters"] for call in calls] == \
        [{"iops": "1"}, {"iops": "1", "tier": "hot"}, {"iops": "2", "tier": "hot"}]
    assert single_node.get_status()["mutable_parameters"] == {"iops": "2", "tier": "hot"}


@pytest.mark.parametrize("flags", [[], ["--with", "mount-group"]], ids=["chown", "mount-group"])
def test_ownership_is_set_only_on_root_directory(make_single_node, flags):
    single_node = make_single_node(*flags)
    directory = single_node.mock_driver.get_data_directory(
        single_node.create_volume("data", "--owner=70:71", "--mode=0750"))
    directory.mkdir(parents=True)
    (directory / "old").touch()
    assert single_node.run_shell("data", "stat -c %u:%a /mnt/run; stat -c %u:%g /mnt/run/old") == \
        "70:750\n0:0"
    mount = single_node.mock_driver.list_events(STAGE)[0]["request"]["volume_capability"]["mount"]
    assert mount["volume_mount_group"] == ("71" if flags else "")
    assert flags or directory.stat().st_gid == 71


def test_initdb_accepts_new_ext4_volume(host):
    single_node = SingleNode(host, None, plugin="local")
    programs = glob.glob("/usr/lib/postgresql/*/bin")[0]
    single_node.create_volume("data", "--size=128MiB", "--fs=ext4", "--owner=65534:65534")
    nobody = "cd /; setpriv --reuid=65534 --regid=65534 --clear-groups"
    single_node.run_shell("data", f"{nobody} {programs}/initdb --no-sync --no-locale /mnt/run")
    single_node.wait_until_released()
    server = f"{nobody} {programs}/postgres --single -D /mnt/run postgres"
    assert '"42"' in single_node.run_shell("data", server, input="select 6 * 7\n")


def test_new_disk_is_created_in_zone_with_capacity(make_mock_driver, make_fleet):
    mock_driver = make_mock_driver(zones={"a": "zone-a", "b": "zone-b"})
    fleet = make_fleet("a", "b",
                       drivers=lambda host: mock_driver.write_config(host, SHORT_AUDIT_INTERVAL))
    for full, large_pool in (("zone-a", "zone-b"), ("zone-b", "zone-a")):
        mock_driver.clear_faults()
        mock_driver.inject_fault("GetCapacity", match=full, reply={"available_capacity": GIB})
        mock_driver.clear_events()
        wait_until(lambda: mock_driver.get_report()["calls"]["GetCapacity"] >= 6,
                   "both zones to be measured")
        fleet.run_berth("volume", "create", large_pool, "--size=2GiB")
        topology = fleet.run_berth_json("volume", "status", large_pool)["topology"]
        assert topology == [{"segments": {ZONE_KEY: large_pool}}]


def test_usage_and_health_are_shown(make_single_node):
    single_node = make_single_node(settings=SHORT_AUDIT_INTERVAL, flags=SHORT_WATCH_INTERVAL)
    handle, idle = single_node.create_volume("data",
                                             "--size=1GiB"), single_node.create_volume("idle")
    single_node.mount_volume()
    single_node.mock_driver.set_usage(handle, 512 * MIB)
    single_node.mock_driver.set_condition(handle, "degraded")
    single_node.mock_driver.set_condition(idle, "rebuilding")
    single_node.wait_for_status("usage", str(512 * MIB))
    single_node.wait_for_status("condition", "degraded")
    single_node.wait_for_status("condition", "rebuilding", "idle")
    for command in (["list"], ["status", "data"]):
        text = single_node.run_berth("volume", *command).stdout
        assert "50%" in text and "degraded" in text
    single_node.mock_driver.set_condition(handle, "")
    wait_until(lambda: not single_node.get_status()["condition"], "the volume to be healthy")


def test_unexpected_attachment_is_reported_and_detached_only_on_command(make_single_node):
    single_node = make_single_node(settings=SHORT_AUDIT_INTERVAL)
    handle = single_node.create_volume()
    single_node.mock_driver.attach(handle, "a")
    single_node.wait_for_status("finding", "did not request")
    single_node.crash_and_restart()
    advice = single_node.wait_for_status("finding",
                                         "did not request").split("to detach it: berth ")[1]
    assert "attached" in single_node.run_berth("volume", "delete", "data", status=1).stderr
    single_node.wait_for_reads()
    assert single_node.list_calls() == [CREATE]
    single_node.run_berth(*advice.split())
    single_node.wait_until_released()
    assert single_node.get_status()["finding"] == ""


def test_unknown_disk_is_reported_and_can_be_registered(make_single_node):
    single_node = make_single_node(settings=SHORT_AUDIT_INTERVAL)
    single_node.mock_driver.add_volume("disk", bytes=3 * GIB, context={"pool": "fast"})
    wait_until(lambda: single_node.host.run_berth_json("plugin", "status",
                                                       "cloud")["unknown_disks"], "the audit")
    assert single_node.list_calls() == []
    single_node.run_berth("volume", "discover", "--plugin=cloud", "data=disk")
    single_node.mount_volume()
    assert single_node.get_status()["capacity_bytes"] == 3 * GIB
    wait_until(lambda: not single_node.host.run_berth_json("plugin", "status",
                                                           "cloud")["unknown_disks"], "the next")


@pytest.mark.parametrize("without, crash", [("modify", False), ("get", False), ("modify", True)],
                         ids=["get", "list", "crash"])
def test_externally_detached_disk_is_reattached(make_single_node, without, crash):
    single_node = make_single_node("--without", without, settings=SHORT_AUDIT_INTERVAL)
    handle = single_node.create_volume()
    single_node.mount_volume()
    command = single_node.start_berth("run", "-v", "data:/mnt/run", "--", "sh", "-c",
                                      "echo kept > /mnt/run/note; echo; exec sleep 600")
    command.stdout.readline()
    if crash:
        single_node.mock_driver.inject_fault(ATTACH, hang=True, times=1)
    single_node.mock_driver.detach(handle, "a")
    if crash:
        single_node.mock_driver.wait_for_pending(ATTACH)
        single_node.crash_and_restart()
    assert "detached" in finish_command(command, 143)
    single_node.wait_for_calls(2, STAGE, code=0)
    wait_until(single_node.host.resolve_path("/mnt/data/note").exists, "the mount to be back")
    assert single_node.mock_driver.list_volumes()[handle]["nodes"] == ["a"]


def test_disk_attached_to_another_machine_is_not_detached(make_single_node):
    single_node = make_single_node(settings=SHORT_AUDIT_INTERVAL)
    handle = single_node.create_volume()
    single_node.mount_volume()
    single_node.mock_driver.send_request("add-node", node="foreign")
    single_node.mock_driver.clear_events()
    single_node.mock_driver.attach(handle, "foreign")
    single_node.mock_driver.detach(handle, "a")
    single_node.wait_for_status("finding", "i-foreign")
    single_node.wait_for_reads()
    assert "no longer attached to a" in single_node.get_status()["finding"]
    assert single_node.list_calls(ATTACH, DETACH) == []
    single_node.mock_driver.detach(handle, "foreign")
    single_node.wait_for_calls(1, STAGE, code=0)


def test_status_reports_driver_without_audit_support(make_single_node):
    single_node = make_single_node("--without", "list-attachments", settings=SHORT_AUDIT_INTERVAL)
    single_node.create_volume()
    single_node.mount_volume()
    single_node.wait_for_reads()
    status = single_node.host.run_berth_json("plugin", "status", "cloud")
    assert not status["auditable"] and status["audit"]
    assert single_node.list_calls(ATTACH, DETACH) == [ATTACH]
