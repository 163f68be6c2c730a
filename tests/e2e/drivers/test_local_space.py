"""The built-in driver reserves space, and refuses what its pool cannot back."""
import os
import subprocess

import pytest

from harness import start_up
from harness.local_driver import MIB, CsiError, LocalDriver, make_capability
from local_pool import mount_pool, start_driver, write_device

THIN = {"parameters": {"preallocate": "false"}}
POOL_TYPES = ["ext4", "xfs", "btrfs"]


def get_allocated_mib(host, path):
    return os.stat(host.resolve_path(path)).st_blocks * 512 // MIB


def fill_pool(driver):
    driver.create("thin", "block", 2048, **THIN)
    write_device(driver.host, driver.mount("thin", "block"), 2048, status=1)


@pytest.mark.parametrize("pool_type", POOL_TYPES)
def test_reserved_volumes_are_writable_after_thin_one_fills_pool(host, pool_type):
    driver = start_driver(host, pool_type)
    driver.create("v", "block", 96)
    write_device(host, driver.mount("v", "block"), 64)
    driver.unmount("v")
    driver.call("CreateSnapshot", name="s", source_volume_id="v")
    driver.create("clone", "block", volume_content_source={"volume": {"id": "v"}})
    driver.restore("restored", "s", "block")
    driver.mount("v", "block")
    for copy in ("clone", "restored"):
        host.run("cmp", "/mnt/v", driver.mount(copy, "block"))
    driver.create("files", "ext4", 64)
    driver.mount("files", "ext4", flags=["discard"])
    host.run("blkdiscard", "--force", "/mnt/v", status=None)
    host.run("fstrim", "/mnt/files", status=None)
    fill_pool(driver)
    for volume in ("v", "clone", "restored"):
        write_device(host, f"/mnt/{volume}", 96)
    write_device(host, "/mnt/files/data", 48)
    stats = driver.call("NodeGetVolumeStats", volume_id="files", volume_path="/mnt/files")
    assert not stats["volume_condition"]["abnormal"]


@pytest.mark.parametrize("pool_type", ["ext4", "xfs"])
def test_requests_beyond_pool_are_rejected_and_allocate_nothing(host, pool_type):
    driver = start_driver(host, pool_type)
    driver.create("v", "block", 100)
    write_device(host, driver.mount("v", "block"), 100)
    driver.unmount("v")
    driver.create("thin", "block", 200, **THIN)
    available_mib = driver.call("GetCapacity")["available_capacity"] // MIB
    driver.create("rest", "block", available_mib - 50)
    figures = " .*needs .* has .* available"
    with pytest.raises(CsiError, match="RESOURCE_EXHAUSTED" + figures):
        driver.create("new", "block", 60)
    with pytest.raises(CsiError, match="RESOURCE_EXHAUSTED" + figures):
        driver.call("CreateSnapshot", name="s", source_volume_id="v")
    for options in ({}, THIN):
        with pytest.raises(CsiError, match="RESOURCE_EXHAUSTED" + figures):
            driver.create("new", "block", volume_content_source={"volume": {"id": "v"}}, **options)
    for volume, mib in (("v", 160), ("thin", 5 << 20)):
        with pytest.raises(CsiError, match="OUT_OF_RANGE" + figures):
            driver.expand(volume, mib)
    with pytest.raises(CsiError, match="INVALID_ARGUMENT" + figures):
        driver.call("ControllerModifyVolume", volume_id="thin",
                    mutable_parameters={"preallocate": "true"})
    driver.expand("v", 145)
    assert get_allocated_mib(host, driver.get_image_path("v")) >= 145
    driver.call("DeleteVolume", volume_id="rest")
    driver.create("new", "block", available_mib - 50)


@pytest.mark.parametrize("pool_type", ["ext4", "xfs"])
def test_volume_that_takes_whole_pool_is_formatted_and_stays_reserved(host, pool_type):
    driver = start_driver(host, pool_type)
    available_mib = driver.call("GetCapacity")["available_capacity"] // MIB
    driver.create("v", "xfs", available_mib)
    driver.mount("v")
    assert get_allocated_mib(host, driver.get_image_path("v")) >= available_mib


def test_concurrent_creates_on_two_hosts_do_not_overcommit(network):
    hosts = [network.add_host(name) for name in "ab"]
    mount_pool(lambda host: host.pool, "xfs", *hosts)
    drivers = [LocalDriver(host, "--shared") for host in hosts]
    size_bytes = drivers[0].call("GetCapacity")["available_capacity"] * 2 // 7
    request = {"volume_capabilities": [make_capability("block")],
               "capacity_range": {"required_bytes": size_bytes}}
    calls = [driver.host.popen(*driver.make_command("CreateVolume", name=f"v{index}", **request),
                               stdout=subprocess.DEVNULL)
             for index, driver in enumerate(drivers * 4)]
    assert sorted(call.wait() for call in calls) == [0] * 3 + [1] * 5


def test_thin_volume_discards_until_it_is_reserved(host):
    driver = start_driver(host, "xfs")
    driver.create("previous", "block")
    driver.mount("previous", "block")
    driver.unmount("previous")  # its loop device keeps discards disabled
    driver.create("v", "block", 64, **THIN)
    write_device(host, driver.mount("v", "block"), 32)
    host.run("blkdiscard", "--force", "--length", "16M", "/mnt/v")
    assert get_allocated_mib(host, driver.get_image_path("v")) < 20
    driver.call("CreateSnapshot", name="s", source_volume_id="v")
    driver.call("ControllerModifyVolume", volume_id="v", mutable_parameters={"preallocate": "true"})
    host.run("blkdiscard", "--force", "/mnt/v", status=None)
    fill_pool(driver)
    write_device(host, "/mnt/v", 64)


def test_rejected_expand_exits_with_figures_and_doctor_reports_overcommit(host):
    mount_pool(lambda host: host.data_dir / "pool", "ext4", host)
    start_up(host)
    host.run_berth("volume", "create", "data", "--size", "300MiB")
    rejection = host.run_berth("volume", "expand", "data", "5TiB", status=1).stderr
    assert "needs 5TiB" in rejection and "available" in rejection
    status = host.run_berth_json("volume", "status", "data")
    assert status["capacity_bytes"] == 300 * MIB and not status.get("waiting")
    assert "overcommitted" not in host.run_berth("doctor", "--data-dir", host.data_dir,
                                                 status=None).stdout
    host.run("truncate", "-s", "1G", host.data_dir / "pool/volumes/thin.img")
    assert "overcommitted" in host.run_berth("doctor", "--data-dir", host.data_dir,
                                             status=None).stdout
