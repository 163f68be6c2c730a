"""The built-in driver through its CSI socket: snapshots, groups, restores and clones."""
import os
import signal
from pathlib import Path

import pytest

from harness import wait_until
from harness.local_driver import MIB, CsiError, LocalDriver

CHECKS = {"xfs": "xfs_repair -n", "btrfs": "btrfs check",
          "ext4": "e2fsck -fp"}  # it may add lost+found, and then exits with 1


def mount_reflink_pool(*hosts):
    """Puts one XFS under the pool directory of each host."""
    first = hosts[0]
    device = first.run_shell(
        "truncate -s 4G pool.xfs; mkfs.xfs -q pool.xfs; losetup -f --show pool.xfs")
    for host in hosts:
        host.run("mount", "-o", "nouuid", device, host.pool)


def start_writer(host, *directories):
    """Counts upwards, writing each number to the directories in turn."""
    script = 'i=0; while i=$((i+1)); do for f; do echo $i >> $f/count; done; done'
    writer = host.popen("sh", "-c", script, "-", *directories)
    wait_until(host.resolve_path(f"{directories[-1]}/count").exists)
    return writer


def count_writes(host, directory):
    return len(host.resolve_path(f"{directory}/count").read_text().split())


@pytest.mark.parametrize("kind, reflinks", [("xfs", False), ("xfs", True), ("ext4", False),
                                            ("btrfs", False)])
def test_snapshot_of_busy_volume_mounts_alongside_source(host, kind, reflinks):
    if reflinks:
        mount_reflink_pool(host)
    driver = LocalDriver(host)
    driver.create("v", kind, 300)
    writer = start_writer(host, driver.mount("v", kind))
    host.run_shell("echo unsynced > /mnt/v/note")
    driver.call("CreateSnapshot", name="s", source_volume_id="v")
    driver.create("clone", kind, volume_content_source={"volume": {"id": "v"}})
    host.run_shell("echo later > /mnt/v/note")
    writer.kill()
    driver.restore("restored", "s", kind, 600)
    for copy in ("clone", "restored"):
        checked = host.run("sh", "-c", f"{CHECKS[kind]} {driver.get_image_path(copy)}", status=None)
        assert checked.returncode <= (kind == "ext4"), checked.stdout + checked.stderr
        assert host.run_shell(f"cat {driver.mount(copy, kind)}/note") == "unsynced"
    status = os.statvfs(host.resolve_path("/mnt/restored"))
    assert status.f_blocks * status.f_frsize > 500 * MIB


def test_group_snapshot_is_atomic(host):
    driver = LocalDriver(host)
    for volume in "ab":
        driver.create(volume, "ext4", 64)
    writer = start_writer(host, driver.mount("a", "ext4"), driver.mount("b", "ext4"))
    request = {"name": "g", "source_volume_ids": ["a", "b"]}
    group = driver.call("CreateVolumeGroupSnapshot", **request)["group_snapshot"]
    writer.kill()
    assert driver.call("CreateVolumeGroupSnapshot", **request)["group_snapshot"] == group
    members = [snapshot["snapshot_id"] for snapshot in group["snapshots"]]
    for copy, member in zip("cd", members):
        driver.restore(copy, member, "ext4")
        driver.mount(copy, "ext4")
    assert count_writes(host, "/mnt/c") - count_writes(host, "/mnt/d") in (0, 1)
    with pytest.raises(CsiError, match="INVALID_ARGUMENT .*group"):
        driver.call("DeleteSnapshot", snapshot_id=members[0])
    driver.call("DeleteVolumeGroupSnapshot", group_snapshot_id="g", snapshot_ids=members)
    assert host.run_shell(f"cd {driver.pool}; find snapshots groups -type f") == ""


@pytest.mark.parametrize("kind", ["xfs", "btrfs", "block"])
@pytest.mark.parametrize("reflinks", [False, True])
def test_writer_that_cannot_be_frozen_needs_reflinks(network, kind, reflinks):
    hosts = [network.add_host(name) for name in "ab"]
    if reflinks:
        mount_reflink_pool(*hosts)
    a, b = (LocalDriver(host, "--shared") for host in hosts)
    note = "" if kind == "block" else "/note"
    a.create("v", kind)
    b.host.run_shell(f"printf synced | dd of={b.mount('v', kind)}{note} conv=fsync")
    if not reflinks:
        with pytest.raises(CsiError, match="FAILED_PRECONDITION .*reflinks"):
            a.call("CreateSnapshot", name="s", source_volume_id="v")
        assert a.host.run_shell(f"ls {a.pool}/snapshots") == ""
        b.unmount("v")
    a.call("CreateSnapshot", name="s", source_volume_id="v")
    a.restore("copy", "s", kind)
    assert a.host.run_shell(f"head -c6 {a.mount('copy', kind)}{note}") == "synced"


@pytest.mark.parametrize("guard_dies", [False, True])
def test_killed_driver_leaves_nothing_frozen(host, guard_dies):
    """The second volume's freeze waits for its own frozen pool, while the first is frozen."""
    host.run_shell("mkfs.ext4 -q slow.img 64M; mkdir /mnt/slow; mount -o loop slow.img /mnt/slow")
    driver = LocalDriver(host)
    driver.create("a", "ext4")
    host.run_shell(f"truncate -s 8M /mnt/slow/b.img; mkfs.ext4 -q /mnt/slow/b.img;"
                   f"ln -s /mnt/slow/b.img {driver.get_image_path('b')}")
    driver.mount("a", "ext4")
    driver.mount("b", "ext4")
    host.run_shell("echo dirty > /mnt/b/note; fsfreeze -f /mnt/slow")
    try:
        host.popen(*driver.make_command("CreateVolumeGroupSnapshot", name="g",
                                        source_volume_ids=["a", "b"]))
        wait_until(host.resolve_path(f"{driver.pool}/hosts/a/b.frozen").is_symlink)
        assert not host.try_run("fsfreeze", "-f", "/mnt/a")
        if guard_dies:
            tasks = Path(f"/proc/{driver.daemon.pid}/task")
            guard, = " ".join(path.read_text() for path in tasks.glob("*/children")).split()
            os.kill(int(guard), signal.SIGKILL)
        driver.daemon.process.kill()
    finally:
        host.run_shell("fsfreeze -u /mnt/slow")
    driver.daemon.wait()
    if guard_dies:
        assert not host.try_run("fsfreeze", "-f", "/mnt/a")
        driver.daemon.start()
    host.run_shell("touch /mnt/a/thawed /mnt/b/thawed")
