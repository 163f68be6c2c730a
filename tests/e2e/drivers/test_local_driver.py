"""The built-in driver through its CSI socket: making, mounting and guarding volumes."""
import os
import subprocess

import pytest

from harness import wait_until
from harness.local_driver import MIB, SOCKET, CsiError, LocalDriver, make_capability

FILE_SYSTEMS = ["xfs", "ext4", "btrfs"]


@pytest.fixture
def driver(host):
    return LocalDriver(host)


def get_size_mib(host, path):
    status = os.statvfs(host.resolve_path(path))
    return status.f_blocks * status.f_frsize // MIB


@pytest.mark.parametrize("access", ["mount", "block"])
def test_csi_sanity_passes(host, driver, access):
    sanity = os.environ.get("BERTH_TEST_CSI_SANITY") or pytest.skip("no BERTH_TEST_CSI_SANITY")
    result = host.run(sanity, "-csi.endpoint", SOCKET, "-csi.testvolumeaccesstype", access,
                      "-csi.mountdir", "/mnt/target", "-csi.stagingdir", "/mnt/staging",
                      "-csi.testvolumemutableparameters",
                      host.write_file("mutable.yaml", 'direct_io: "false"'), "-ginkgo.no-color")
    assert " | 0 Failed | " in result.stdout
    assert host.list_loop_devices() == []


@pytest.mark.parametrize("kind, minimum_mib", [("xfs", 300), ("ext4", 8), ("btrfs", 256)])
def test_volume_lifecycle_preserves_data(host, driver, kind, minimum_mib):
    volume = driver.create("v", kind, parameters={"preallocate": "false"})
    assert volume["capacity_bytes"] == minimum_mib * MIB
    driver.mount("v", kind)
    assert host.run_shell("ls -A /mnt/v; findmnt -no FSTYPE /mnt/v") == kind
    assert os.stat(host.resolve_path(driver.get_image_path("v"))).st_blocks * 512 < 6 * MIB
    assert host.run_shell(f"losetup -nO DIO {host.list_loop_devices()[0]}") == "1"
    host.run_shell("echo kept > /mnt/v/note; sync -f /mnt/v")

    driver.daemon.kill()
    driver.daemon.start()
    driver.mount("v", kind)
    assert host.list_mounts().count("/mnt/v") == host.list_mounts().count("/mnt/v.stage") == 1
    with pytest.raises(CsiError, match="FAILED_PRECONDITION .*in use"):
        driver.call("DeleteVolume", volume_id="v")

    host.reboot()
    driver.daemon.start()
    driver.mount("v", kind)
    assert host.run_shell("cat /mnt/v/note") == "kept"
    for _ in range(2):
        driver.unmount("v")
        assert host.list_loop_devices() == []
        driver.call("DeleteVolume", volume_id="v")
    assert host.run_shell(f"cd {driver.pool}; find . ! -type d | sort") == "./format\n./locks"


def test_sizes_and_names_are_validated(host, driver):
    with pytest.raises(CsiError, match="OUT_OF_RANGE .*300MiB"):
        driver.create("v", capacity_range={"limit_bytes": 299 * MIB})
    with pytest.raises(CsiError, match="OUT_OF_RANGE"):
        driver.create("v", "block", capacity_range={"required_bytes": 2**63 - 1})
    odd = driver.create("../v", "block", capacity_range={"required_bytes": 1000})
    assert odd["capacity_bytes"] == 1024
    assert host.resolve_path(driver.get_image_path(odd["volume_id"])).exists() \
        and "/" not in odd["volume_id"]
    host.write_file(f"{driver.pool}/outside.img", "data")
    driver.call("DeleteVolume", volume_id="../outside")
    assert host.resolve_path(f"{driver.pool}/outside.img").exists()


def test_only_zeroed_image_is_formatted(host, driver):
    host.run_shell(f"truncate -s 300M {driver.get_image_path('v')}; printf x | "
                   f"dd of={driver.get_image_path('v')} bs=1 seek=200M conv=notrunc")
    with pytest.raises(CsiError, match="FAILED_PRECONDITION .*unknown kind"):
        driver.mount("v")
    assert host.run_shell(f"dd if={driver.get_image_path('v')} bs=1 skip=200M count=1") == "x"


def test_adopted_image_is_not_modified(host, driver):
    host.run_shell(f"mkfs.ext4 -q {driver.get_image_path('old')} 16M;"
                   f"truncate -s 64M {driver.get_image_path('old')}")
    with pytest.raises(CsiError, match="FAILED_PRECONDITION .*holds ext4, not xfs"):
        driver.mount("old", "xfs")
    with pytest.raises(CsiError, match="ALREADY_EXISTS"):
        driver.create("old", "")
    driver.mount("old", "")
    assert host.run_shell("ls -A /mnt/old") == "lost+found"
    assert get_size_mib(host, "/mnt/old") <= 16


def test_orphaned_mkfs_corrupts_nothing(host):
    host.write_file("bin/mkfs.xfs", """#!/bin/sh
        mkdir /run/first 2>/dev/null || exec /usr/sbin/mkfs.xfs "$@"
        echo half > /run/half; cat /run/half >&3; touch /run/started
        read go < /run/go
        /usr/sbin/mkfs.xfs -f "$@" >/dev/null 2>&1 && touch /run/finished""")
    host.run_shell("chmod +x bin/mkfs.xfs; mkfifo /run/go")
    driver = LocalDriver(host, env={"PATH": f"{host.directory}/bin:{host.env['PATH']}"})
    driver.create("v")
    host.popen(*driver.make_command("NodeStageVolume", **driver.make_stage_request("v")))
    wait_until(host.resolve_path("/run/started").exists)
    with pytest.raises(CsiError, match="ABORTED"):
        driver.call("DeleteVolume", volume_id="v")
    driver.create("other", "ext4")
    driver.mount("other", "ext4")

    driver.daemon.kill()
    driver.daemon.start()
    driver.mount("v")
    host.run_shell("echo kept > /mnt/v/note; sync -f /mnt/v; echo > /run/go")
    wait_until(host.resolve_path("/run/finished").exists)
    driver.unmount("v")
    assert host.run_shell(f"cat {driver.mount('v')}/note") == "kept"


@pytest.mark.parametrize("kind", ["ext4", "block"])
def test_second_writer_is_rejected_while_first_driver_is_dead(network, kind):
    a, b = (LocalDriver(network.add_host(name), "--shared") for name in "ab")
    a.create("v", kind)
    a.mount("v", kind)
    a.daemon.kill()
    for mode in ("single-node-writer", "multi-node-reader-only"):
        with pytest.raises(CsiError, match="FAILED_PRECONDITION .*in use"):
            b.mount("v", kind, mode)
    a.host.cut_power()
    b.mount("v", kind)


def test_readers_share_volume_whose_writer_crashed(network):
    a, b = (LocalDriver(network.add_host(name), "--shared") for name in "ab")
    a.create("v")
    a.host.run_shell(f"echo kept | dd of={a.mount('v')}/note conv=fsync")
    a.host.reboot()
    a.daemon.start()
    for driver in (a, b):
        driver.mount("v", "xfs", "multi-node-reader-only")
        assert driver.host.run_shell("cat /mnt/v/note") == "kept"
        assert not driver.host.try_run("touch", "/mnt/v/new")


def test_raw_block_volume_is_published_as_device(host, driver):
    driver.create("v", "block")
    driver.mount("v", "block")
    for _ in range(2):
        driver.mount("v", "block", target="/mnt/reader", readonly=True)
    with pytest.raises(CsiError, match="ALREADY_EXISTS"):
        driver.mount("v", "block", target="/mnt/reader")
    host.run_shell("printf data | dd of=/mnt/v conv=fsync")
    assert not host.try_run("sh", "-c", "printf lost | dd of=/mnt/reader conv=fsync")
    assert host.run_shell("head -c4 /mnt/reader") == "data"

    driver.expand("v", 2)
    driver.call("NodeExpandVolume", volume_id="v", volume_path="/mnt/v")
    assert host.run_shell("blockdev --getsize64 /mnt/v /mnt/reader").split() == [str(2 * MIB)] * 2
    driver.call("NodeUnpublishVolume", volume_id="v", target_path="/mnt/reader")
    driver.unmount("v")
    assert host.list_loop_devices() == []


def test_mount_flags_apply_and_stay_secret(host, driver):
    driver.create("v", "ext4")
    with pytest.raises(CsiError, match="INVALID_ARGUMENT .*flag number 2") as rejection:
        driver.mount("v", "ext4", flags=["noatime", "password=hunter2"])
    assert "hunter2" not in str(rejection.value) + driver.daemon.log
    assert host.list_loop_devices() == []
    driver.mount("v", "ext4", flags=["noatime,nosuid", "commit=17"])
    options = host.run_shell("findmnt -no OPTIONS /mnt/v").split(",")
    assert {"rw", "noatime", "nosuid", "commit=17"} <= set(options)


def test_publish_requires_staged_mount(driver):
    driver.create("v", "ext4")
    with pytest.raises(CsiError, match="FAILED_PRECONDITION .*not staged"):
        driver.call("NodePublishVolume", **driver.make_stage_request("v", "ext4"),
                    target_path="/mnt/v")


def test_inherited_copy_of_mount_does_not_pin_volume(host, driver):
    driver.create("v")
    driver.mount("v")
    unrelated_process = host.popen("unshare", "--mount", "sh", "-c", "echo; exec sleep infinity",
                                   stdout=subprocess.PIPE)
    unrelated_process.stdout.readline()
    driver.unmount("v")
    devices = host.list_loop_devices()
    driver.mount("v")
    assert host.list_loop_devices() == devices != []
    driver.unmount("v")
    host.run_shell("rmdir /mnt/v.stage")
    driver.call("DeleteVolume", volume_id="v")


@pytest.mark.parametrize("kind", FILE_SYSTEMS)
def test_expansion_resizes_file_system(host, driver, kind):
    driver.create("v", kind, 300)
    driver.mount("v", kind)
    host.run_shell("echo kept > /mnt/v/note")
    driver.expand("v", 600)
    try:
        driver.call("NodeExpandVolume", volume_id="v", volume_path="/mnt/v")
        assert get_size_mib(host, "/mnt/v") > 500
    except CsiError as refusal:
        assert kind == "ext4" and "CAP_SYS_RESOURCE" in str(refusal)
    driver.unmount("v")
    driver.expand("v", 900)
    driver.mount("v", kind)
    assert get_size_mib(host, "/mnt/v") > 800
    assert host.run_shell("ls -A /mnt/v; cat /mnt/v/note") == "note\nkept"
    driver.call("NodeExpandVolume", volume_id="v", volume_path="/mnt/v")


def test_modify_stats_and_condition_reflect_volume(host, driver):
    driver.create("v", mib=300, parameters={"preallocate": "false"})
    driver.call("ControllerModifyVolume", volume_id="v",
                mutable_parameters={"direct_io": "false", "preallocate": "true"})
    driver.mount("v")
    assert os.stat(host.resolve_path(driver.get_image_path("v"))).st_blocks * 512 >= 300 * MIB
    assert host.run_shell(f"losetup -nO DIO {host.list_loop_devices()[0]}") == "0"
    stats = driver.call("NodeGetVolumeStats", volume_id="v", volume_path="/mnt/v")
    assert stats["usage"][0]["total"] // MIB == get_size_mib(host, "/mnt/v")
    assert not stats["volume_condition"]["abnormal"]
    host.run_shell("xfs_io -x -c shutdown /mnt/v")
    stats = driver.call("NodeGetVolumeStats", volume_id="v", volume_path="/mnt/v")
    assert stats["volume_condition"]["abnormal"]
    driver.unmount("v")
    driver.mount("v")


def test_topology_reflects_pool_sharing(network):
    private = LocalDriver(network.add_host("a"), pool="/var/lib/pool")
    here = private.call("NodeGetInfo")["accessible_topology"]
    assert private.create("v")["accessible_topology"] == [here]
    with pytest.raises(CsiError, match="RESOURCE_EXHAUSTED"):
        private.create("w", accessibility_requirements={
            "requisite": [{"segments": {"local.berth/node": "b"}}]})
    b, c = (LocalDriver(network.add_host(name), "--shared", "--zone", f"zone-{name}")
            for name in "bc")
    there = c.call("NodeGetInfo")["accessible_topology"]
    assert there != b.call("NodeGetInfo")["accessible_topology"]
    volume = b.create("v", accessibility_requirements={"requisite": [here, there]})
    assert volume["accessible_topology"] == [there]
    with pytest.raises(CsiError, match="INVALID_ARGUMENT"):
        b.call("CreateVolume", name="w",
               volume_capabilities=[make_capability(mode="multi-node-multi-writer")])


def test_busy_or_newer_pool_is_rejected(host, driver):
    def start_second_driver(pool):
        return host.run_berth("driver", "--endpoint", "/run/second.sock", "--pool", pool,
                              "--node-id", "second", "--shared", status=1).stderr
    assert "in use by another driver" in start_second_driver(driver.pool)
    host.write_file("newer/format", "berth pool 3\n")
    assert "upgrade berth" in start_second_driver("newer")
    assert host.run_shell("ls newer") == "format"


def test_concurrent_calls_on_many_volumes_succeed(host, driver):
    volumes = [f"v{number}" for number in range(24)]

    def call_concurrently(rpc, request):
        calls = [host.popen(*driver.make_command(rpc, **request(volume))) for volume in volumes]
        assert [call.wait() for call in calls] == [0] * len(volumes)

    for volume in volumes:
        host.run("truncate", "-s", "8M", driver.get_image_path(volume))
    call_concurrently("NodeStageVolume", lambda volume: driver.make_stage_request(volume, "ext4"))
    assert len(host.list_loop_devices()) == len(volumes)
    call_concurrently("NodeUnstageVolume", lambda volume: {
        "volume_id": volume, "staging_target_path": f"/mnt/{volume}.stage"})
    call_concurrently("DeleteVolume", lambda volume: {"volume_id": volume})
