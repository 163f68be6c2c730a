"""The built-in driver under failing system calls, an absent pool, and concurrent writers."""
import uuid
from pathlib import Path

import pytest

from harness import wait_until
from harness.local_driver import MIB, CsiError, LocalDriver
from harness.syscall_faults import inject_syscall_fault, trace_syscalls
from local_pool import start_driver, write_device


def test_unreadable_volume_and_snapshot_are_not_listed_as_absent(host):
    driver = LocalDriver(host)
    driver.create("v", "block")
    driver.call("CreateSnapshot", name="s", source_volume_id="v")
    records = [f"{driver.pool}/volumes/v.record", f"{driver.pool}/snapshots/s.record"]
    with inject_syscall_fault(driver.daemon, "openat", "EIO", paths=records):
        [entry] = driver.call("ListVolumes")["entries"]
        assert "Input/output error" in entry["status"]["volume_condition"]["message"]
        with pytest.raises(CsiError, match="Input/output error"):
            driver.call("ListSnapshots")


def test_error_on_target_fails_publish_and_unpublish(host):
    driver = LocalDriver(host)
    driver.create("v", "ext4")
    target = driver.mount("v", "ext4", readonly=True)
    with inject_syscall_fault(driver.daemon, "statfs", "EIO", paths=[target]):
        with pytest.raises(CsiError, match="Input/output error"):
            driver.mount("v", "ext4")
    with inject_syscall_fault(driver.daemon, "%%stat", "EIO", paths=[target]):
        with pytest.raises(CsiError, match="Input/output error"):
            driver.unmount("v")
    driver.unmount("v")
    assert not host.resolve_path(target).exists()


def test_failed_reflink_test_does_not_leave_reserved_volume_shared(host):
    driver = start_driver(host, "xfs")
    driver.create("v", "block")
    with inject_syscall_fault(driver.daemon, "ioctl", "EIO", when="1",
                              paths=[f"{driver.pool}/snapshots/s.draft"]):
        with pytest.raises(CsiError, match="Input/output error"):
            driver.call("CreateSnapshot", name="s", source_volume_id="v")


def test_freeze_covers_only_reflink_and_rejected_snapshot_has_none(host):
    driver = start_driver(host, "xfs")
    driver.create("v", "ext4", 64)
    write_device(host, driver.mount("v", "ext4") + "/data", 32)
    with trace_syscalls(driver.daemon, "ioctl,lseek,statfs,fdatasync") as trace:
        driver.call("CreateSnapshot", name="s", source_volume_id="v")
    frozen, thawed = "\n".join(trace.calls).split("FIFREEZE")[1].split("FITHAW")
    assert "FICLONE" in frozen and "lseek" not in frozen and "statfs" not in frozen
    assert thawed.count("fdatasync(") >= 8

    driver.create("rest", "block", driver.call("GetCapacity")["available_capacity"] // MIB - 8)
    with trace_syscalls(driver.daemon, "ioctl") as trace:
        with pytest.raises(CsiError, match="RESOURCE_EXHAUSTED"):
            driver.call("CreateSnapshot", name="t", source_volume_id="v")
    assert trace.calls and "FIFREEZE" not in "".join(trace.calls)


def test_volume_is_unmounted_while_pool_is_absent(up_host):
    up_host.run_berth("volume", "create", "data", "--size", "300MiB")
    up_host.run_berth("volume", "mount", "data", "/mnt/data")
    up_host.run("mount", "-t", "tmpfs", "none", up_host.data_dir / "pool")
    up_host.run_berth("volume", "unmount", "data")
    wait_until(lambda: not up_host.run_berth_json("volume", "list")[0]["nodes"])
    assert not up_host.list_loop_devices() \
        and up_host.run_shell(f"ls -A {up_host.data_dir}/pool") == ""
    up_host.run("umount", up_host.data_dir / "pool")
    up_host.run_berth("volume", "mount", "data", "/mnt/data")


def test_raw_volume_is_not_reported_unstaged_while_pool_is_absent(host):
    driver = LocalDriver(host, pool="/mnt/pool")
    volume_id = uuid.uuid4().hex  # parallel tests share the kernel's loop devices
    driver.create(volume_id, "block")
    driver.mount(volume_id, "block")
    host.run("mount", "-t", "tmpfs", "none", driver.pool)
    with pytest.raises(CsiError, match="still holds the image"):
        driver.unmount(volume_id)
    host.run("umount", driver.pool)
    driver.unmount(volume_id)


@pytest.mark.parametrize("stops", [False, True], ids=["idle", "stopped"])
def test_released_loop_device_gets_its_discards_back(host, stops):
    driver = LocalDriver(host)
    driver.create("v", "block")
    driver.mount("v", "block")
    [device] = host.list_loop_devices()
    limit_path = Path(f"/sys/block/{Path(device).name}/queue/discard_max_bytes")
    previous_inode = limit_path.stat().st_ino
    assert limit_path.read_text() == "0\n"
    driver.unmount("v")
    if stops:
        driver.daemon.stop()

    def is_replaced_or_reused():
        try:
            return (limit_path.stat().st_ino != previous_inode
                    or (limit_path.parents[1] / "loop").exists())  # by a parallel test
        except FileNotFoundError:
            return True

    wait_until(is_replaced_or_reused)


@pytest.mark.parametrize("pool_type", ["ext4", "xfs"])
def test_reserved_volumes_are_mounted_on_full_pool(host, pool_type):
    driver = start_driver(host, pool_type)
    for kind in ("ext4", "block"):
        driver.create(kind, kind, 16)
        driver.mount(kind, kind)
        driver.unmount(kind)
    host.run("dd", "if=/dev/zero", f"of={driver.pool}/other", "bs=64k", status=1)
    host.run_shell(f"i=0; while ln -s target {driver.pool}/link$i; do i=$((i + 1)); done"
                   if pool_type == "xfs" else f"sync -f {driver.pool}")
    write_device(host, driver.mount("ext4", "ext4", "single-node-single-writer") + "/data", 4)
    write_device(host, driver.mount("block", "block"), 16)
    driver.daemon.kill()
    driver.daemon.start()
    for kind in ("ext4", "block"):
        driver.unmount(kind)
        driver.call("DeleteVolume", volume_id=kind)
