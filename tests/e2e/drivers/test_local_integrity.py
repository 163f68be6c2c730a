"""The built-in driver never takes an absent pool or a damaged image for a new one."""
import pytest

from harness import BERTH, SOURCE, start_up, wait_until
from harness.local_driver import CsiError, LocalDriver

DAMAGE = {"zeroed": "s=$(stat -c %s {0}); truncate -s 0 {0}; truncate -s $s {0}",
          "truncated": "truncate -s -1M {0}"}
DATA_DIR = "/var/lib/berth"


def is_ready(driver):
    return driver.host.try_run(*driver.make_command("Probe"))


def test_driver_waits_for_its_drive(host):
    host.run_shell("mkdir /mnt/drive /mnt/pool; mount --bind /mnt/drive /mnt/pool")
    driver = LocalDriver(host, pool="/mnt/pool")
    driver.create("v", "ext4")
    for remove, restore in (("umount -l /mnt/pool", "mount --bind /mnt/drive /mnt/pool"),
                            ("mount --make-private /mnt/pool; mount -t tmpfs none /mnt/pool",
                             "umount /mnt/pool")):
        host.run_shell(remove)
        for _ in range(2):
            with pytest.raises(CsiError, match="FAILED_PRECONDITION .*mount its drive"):
                driver.call("DeleteVolume", volume_id="v")
            assert not is_ready(driver) and host.run_shell("ls -A /mnt/pool") == ""
            driver.daemon.kill()
            driver.daemon.start()
        host.run_shell(restore)
        assert driver.call("ControllerGetVolume", volume_id="v")


def test_other_pool_is_accepted_only_on_request(host):
    driver = LocalDriver(host, pool="/mnt/pool")
    host.run_shell("mv /mnt/pool /mnt/old; mkdir /mnt/pool;"
                   "printf 'berth pool 2\\n0123456789abcdef0123\\n' > /mnt/pool/format")
    with pytest.raises(CsiError, match="holds the pool 0123") as rejection:
        driver.call("Probe")
    host.run_shell(str(rejection.value).split("run: ")[1])
    assert is_ready(driver)


def test_first_start_waits_for_drive_in_fstab(host):
    host.run_shell("mkdir /mnt/drive; echo 'none /mnt/drive tmpfs defaults 0 0' >> /etc/fstab")
    driver = LocalDriver(host, pool="/mnt/drive/pool")
    assert not is_ready(driver) and host.run_shell("ls -A /mnt/drive") == ""
    host.run_shell("mount /mnt/drive")
    assert is_ready(driver)


def test_delete_fails_while_pool_is_mounted_over(up_host):
    up_host.run_berth("volume", "create", "data", "--size", "300MiB")
    up_host.run("mount", "-t", "tmpfs", "none", up_host.data_dir / "pool")
    assert "mount its drive" in up_host.run_berth("volume", "delete", "data", status=1).stderr
    up_host.run("umount", up_host.data_dir / "pool")
    up_host.run_berth("volume", "delete", "data")
    assert up_host.run_shell(f"ls {up_host.data_dir}/pool/volumes") == ""


@pytest.mark.parametrize("kind", ["ext4", "block"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_image_is_not_served_or_copied(host, kind, damage):
    driver = LocalDriver(host)
    driver.create("v", kind, 16)
    target = driver.mount("v", kind) + ("" if kind == "block" else "/note")
    host.run_shell(f"echo data | dd of={target} conv=fsync")
    driver.unmount("v")
    driver.call("CreateSnapshot", name="s", source_volume_id="v")
    for image in (driver.get_image_path("v"), f"{driver.pool}/snapshots/s.img"):
        host.run_shell(DAMAGE[damage].format(image))
    for call in (lambda: driver.mount("v", kind), lambda: driver.expand("v", 32),
                 lambda: driver.restore("copy", "s", kind),
                 lambda: driver.create("copy", kind, volume_content_source={"volume": {"id": "v"}}),
                 lambda: driver.call("CreateSnapshot", name="t", source_volume_id="v")):
        with pytest.raises(CsiError, match=f"is {damage}"):
            call()
    host.run("rm", driver.get_image_path("v"))
    with pytest.raises(CsiError, match="held data and is missing"):
        driver.create("v", kind, 16)
    driver.call("DeleteVolume", volume_id="v")


SNAPSHOT_DAMAGE = {
    "is missing": "rm {0}.img",
    "is zeroed": DAMAGE["zeroed"].format("{0}.img"),
    "is truncated": DAMAGE["truncated"].format("{0}.img"),
    ".record is damaged": "echo garbage > {0}.record",
    "file system in snapshot": "debugfs -w -R 'clri <2>' {0}.img",
}


@pytest.mark.parametrize("expected", SNAPSHOT_DAMAGE)
def test_restore_from_damaged_snapshot_fails_without_retrying(host, expected):
    start_up(host)
    host.run_berth("volume", "create", "data", "--size", "16MiB", "--fs", "ext4")
    host.run_berth("run", "-v", "data:/mnt/data", "--", "true")
    host.run_berth("snapshot", "create", "data", "monday")
    image_path = host.run_shell(f"ls {host.data_dir}/pool/snapshots/*.img")
    host.run_shell(SNAPSHOT_DAMAGE[expected].format(image_path.removesuffix(".img")))
    result = host.run_berth("volume", "create", "copy", "--from-snapshot", "monday", status=1)
    assert expected in result.stderr and "snapshot monday" in result.stderr


def test_block_device_zeroed_by_its_owner_is_served_but_not_formatted(host):
    driver = LocalDriver(host)
    driver.create("v", "block", 8)
    for source in ("urandom", "zero"):
        host.run_shell(f"dd if=/dev/{source} of={driver.mount('v', 'block')} bs=4k count=1")
        driver.unmount("v")
    with pytest.raises(CsiError, match="used as a block device"):
        driver.mount("v", "ext4")
    driver.mount("v", "block")


@pytest.mark.parametrize("expected", ["missing", "zeroed"])
def test_volume_without_its_data_lists_as_unhealthy(host, expected):
    daemon = start_up(host)
    host.run_berth("volume", "create", "data", "--size", "300MiB")
    host.run_berth("run", "-v", "data:/mnt/data", "--", "true")
    wait_until(lambda: host.run_berth_json("volume", "list")[0]["phase"] == "available")
    host.run_shell(DAMAGE.get(expected, "rm {0}").format(f"{host.data_dir}/pool/volumes/*.img"))
    daemon.kill()
    daemon.start()  # which starts an audit
    wait_until(lambda: host.run_berth_json("volume", "list")[0]["phase"] == "unhealthy")
    assert expected in host.run_berth_json("volume", "status", "data")["condition"]


@pytest.fixture
def released_host(host):
    host.run("tar", "--extract", "--directory", "/var/lib",
             "--file", min((SOURCE / "tests/fixtures").glob("format-*.tar.xz")))
    host.directory.joinpath("class/dmi/id/product_uuid").write_text("")
    return host


def test_first_start_after_upgrade_waits_for_pool(released_host):
    host = released_host
    host.run_shell(f"mv {DATA_DIR}/pool /var/lib/drive; mkdir {DATA_DIR}/pool")
    daemon = host.start_daemon("up", BERTH, "up", "--name", "a")
    wait_until(lambda: "mount its drive" in daemon.log)
    assert host.run_shell(f"ls -A {DATA_DIR}/pool") == ""
    host.run_shell(f"mount --bind /var/lib/drive {DATA_DIR}/pool")
    wait_until(lambda: "/mnt/notes" in host.list_mounts())
    assert host.run_shell("cat /mnt/notes/note") == "second"


def test_migration_records_what_released_images_hold(released_host):
    host = released_host
    driver = LocalDriver(host, pool=f"{DATA_DIR}/pool")
    assert host.run_shell(f"head -1 {driver.pool}/format") == "berth pool 2"
    snapshot_id = driver.call("ListSnapshots")["entries"][0]["snapshot"]["snapshot_id"]
    host.run_shell(f"for f in {driver.pool}/*/*.img; do {DAMAGE['zeroed'].format('$f')}; done")
    with pytest.raises(CsiError, match="is zeroed"):
        driver.restore("copy", snapshot_id, "")
    rejections = [host.run(*driver.make_command("CreateSnapshot", name=f"s{index}",
                                                source_volume_id=entry["volume"]["volume_id"]),
                           status=None).stdout
                  for index, entry in enumerate(driver.call("ListVolumes")["entries"])]
    assert sorted("is zeroed" in text for text in rejections) == [False, True, True]


def test_image_zeroed_before_upgrade_is_not_formatted(released_host):
    host = released_host
    host.run_shell(f"for f in {DATA_DIR}/pool/*/*.img; do {DAMAGE['zeroed'].format('$f')}; done")
    daemon = host.start_daemon("up", BERTH, "up", "--name", "a")
    wait_until(lambda: "is zeroed" in daemon.log)
    assert "/mnt/notes" not in host.list_mounts()
    host.run_berth("volume", "create", "copy", "--from-snapshot", "first")
    host.popen(BERTH, "volume", "mount", "copy")
    wait_until(lambda: "is zeroed" in host.run_berth("volume", "status", "copy").stdout)
