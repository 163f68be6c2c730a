"""Volume expansion: on request and by usage, online and offline, across crashes."""
import os

import pytest

from harness import wait_until
from mock_driver import ATTACH, DETACH, EXPAND, NODE_EXPAND, STAGE, UNSTAGE
from single_node import GIB, MIB, SHORT_WATCH_INTERVAL, SingleNode, finish_command

AUTO_GROW = 'capacity_min = "{}"\nauto_grow {{\nat_percent = 80\nby_percent = 100\nmax = "{}"\n}}'


def get_file_system_bytes(host, path):
    status = os.statvfs(host.resolve_path(path))
    return status.f_blocks * status.f_frsize


@pytest.mark.parametrize("flags", [[], ["--with", "offline"], ["--without", "online"]],
                         ids=["online", "offline", "undeclared"])
def test_online_expand_uses_staged_and_published_paths(make_single_node, flags):
    single_node = make_single_node(*flags)
    name, where = "postgres-data[1]", ("-n", "poc")
    single_node.apply_volume('namespace = "poc"\ncapacity_min = "1GiB"', name=name)
    single_node.mount_volume(name, *where)
    handle = single_node.get_status(name, *where)["handle"]
    before = single_node.mock_driver.list_volumes()[handle]
    single_node.mock_driver.clear_events()
    single_node.apply_volume('namespace = "poc"\ncapacity_min = "2GiB"',
                             *["--detach"] * ("offline" in flags), name=name)
    if "offline" in flags:
        single_node.crash_and_restart()
        wait_until(lambda: "only offline" in single_node.get_status(name, *where)["waiting"])
        assert single_node.list_calls() == []
        single_node.unmount_volume(name, *where)
        single_node.mount_volume(name, *where)
        order = [DETACH, EXPAND, ATTACH, NODE_EXPAND]
        assert single_node.list_calls(*order) == order
    else:
        assert single_node.list_calls() == [EXPAND, NODE_EXPAND]
    request = single_node.mock_driver.list_events(NODE_EXPAND)[0]["request"]
    assert request["staging_target_path"] == before["staged"]["a"]
    assert request["volume_path"] == before["published"]["a"]
    assert single_node.mock_driver.list_volumes()[handle]["file_system_bytes"] == 2 * GIB

    single_node.apply_volume('namespace = "poc"\ncapacity_min = "1GiB"', name=name)
    assert "shrink" in single_node.run_berth("volume", "expand", name, "1GiB", *where,
                                             status=2).stderr
    assert single_node.get_status(name, *where)["capacity_bytes"] == 2 * GIB


def test_offline_driver_without_attach_expands_between_holders(make_single_node):
    single_node = make_single_node("--with", "offline", "--without", "attach")
    single_node.create_volume("data", "--size=1GiB", "--access=single-node-single-writer")
    single_node.mount_volume()
    single_node.mock_driver.clear_events()
    waiter = single_node.start_berth("run", "-v", "data:/mnt/run", "--", "true")
    single_node.wait_for_status("holders", "true")
    single_node.run_berth("volume", "expand", "data", "2GiB", "--detach")
    single_node.unmount_volume("data", "--detach")
    finish_command(waiter)
    order = [UNSTAGE, EXPAND, STAGE, NODE_EXPAND]
    assert single_node.list_calls(*order)[:4] == order


def test_pending_expansion_can_be_withdrawn(make_single_node):
    single_node = make_single_node("--with", "offline")
    single_node.create_volume("data", "--size=1GiB")
    single_node.mount_volume()
    single_node.run_berth("volume", "expand", "data", "20TiB", "--detach")
    single_node.run_berth("volume", "expand", "data", "1GiB")
    single_node.unmount_volume()
    single_node.mount_volume()
    assert single_node.list_calls(EXPAND) == []


def test_node_only_expansion_is_supported(make_single_node):
    single_node = make_single_node("--without", "expand")
    handle = single_node.create_volume("data", "--size=1GiB")
    single_node.mount_volume()
    single_node.run_berth("volume", "expand", "data", "2GiB")
    assert single_node.mock_driver.list_volumes()[handle]["file_system_bytes"] == 2 * GIB


@pytest.mark.parametrize("applied", [False, True])
def test_expansion_survives_crash_in_each_step(single_node, applied):
    handle = single_node.create_volume("data", "--size=1GiB")
    single_node.mount_volume()
    for size, step in ((2, EXPAND), (3, NODE_EXPAND)):
        single_node.mock_driver.inject_fault(step, hang=True, applied=applied, times=1)
        expand = single_node.start_berth("volume", "expand", "data", f"{size}GiB")
        single_node.mock_driver.wait_for_pending(step)
        single_node.crash_and_restart()
        finish_command(expand)
        assert single_node.mock_driver.list_volumes()[handle]["file_system_bytes"] == size * GIB


def test_xfs_expands_under_running_writer(host):
    """The writer's file is larger than the first file system was."""
    single_node = SingleNode(host, None, plugin="local")
    single_node.create_volume("data", "--size=300MiB")
    writer = single_node.start_berth("run", "-v", "data:/mnt/run", "--", "sh", "-ec", """
        cd /mnt/run; echo; i=0
        until [ -e grown ]; do i=$((i + 1)); echo $i >> count; sync count; done
        fallocate -l 400M large; seq $i | cmp - count""")
    writer.stdout.readline()
    single_node.run_berth("volume", "expand", "data", "600MiB")
    single_node.run_shell("data", "touch /mnt/run/grown")
    finish_command(writer)


def test_raw_device_expands_online_and_ext4_at_next_mount(host):
    single_node = SingleNode(host, None, plugin="local")
    single_node.create_volume("raw", "--size=16MiB", "--block")
    single_node.mount_volume("raw")
    single_node.run_berth("volume", "expand", "raw", "32MiB")
    assert int(host.run_shell("blockdev --getsize64 /mnt/raw")) == 32 * MIB
    single_node.create_volume("data", "--size=16MiB", "--fs=ext4")
    single_node.mount_volume()
    single_node.unmount_volume()
    single_node.run_berth("volume", "expand", "data", "64MiB")
    single_node.mount_volume()
    assert get_file_system_bytes(host, "/mnt/data") > 48 * MIB


def test_file_system_expands_automatically_with_usage(host):
    single_node = SingleNode(host, None, *SHORT_WATCH_INTERVAL, plugin="local")
    single_node.apply_volume(AUTO_GROW.format("300MiB", "1GiB"))
    single_node.mount_volume()
    host.run("fallocate", "-l", int(get_file_system_bytes(host, "/mnt/data") * 0.8),
             "/mnt/data/large")
    wait_until(lambda: single_node.get_status().get("usage", {}).get("total_bytes", 0) > 500 * MIB,
               "growth")
    assert single_node.get_status()["capacity_bytes"] == 600 * MIB


def test_automatic_expansion_is_stepwise_up_to_maximum(make_single_node):
    single_node = make_single_node(flags=SHORT_WATCH_INTERVAL)
    single_node.apply_volume(AUTO_GROW.format("1GiB", "3GiB"))
    handle = single_node.get_status()["handle"]
    single_node.mount_volume()
    single_node.mock_driver.set_usage(handle, int(0.79 * GIB))
    single_node.wait_for_reads("NodeGetVolumeStats", 2)
    assert single_node.list_calls(EXPAND) == []

    # The file system stays full while it fails to grow, which is no reason for a larger disk.
    single_node.mock_driver.inject_fault(NODE_EXPAND, "INTERNAL")
    single_node.mock_driver.set_usage(handle, int(0.81 * GIB))
    single_node.wait_for_calls(1, NODE_EXPAND)
    single_node.crash_and_restart()
    single_node.wait_for_reads("NodeGetVolumeStats", 2)
    single_node.mock_driver.clear_faults()
    wait_until(lambda: not single_node.get_status()["waiting"], "the file system to grow")
    assert single_node.mock_driver.list_volumes()[handle]["bytes"] == 2 * GIB

    single_node.mock_driver.set_usage(handle, 3 * GIB)
    wait_until(lambda: single_node.mock_driver.list_volumes()[handle]["file_system_bytes"]
               == 3 * GIB, "the cap")
    single_node.wait_for_reads("NodeGetVolumeStats", 2)
    assert len(single_node.list_calls(EXPAND, code=0)) == 2
