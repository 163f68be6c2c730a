"""A file system that an error made read-only or shut down is unhealthy, and gets no new writer."""
import pytest

from harness import BERTH, IMAGE, start_docker, start_up, wait_until
from harness.local_driver import CsiError, LocalDriver
from holders import finish_command, get_status, start_run

DEVICE = "$(basename $(findmnt -no SOURCE {0}))"
FAILURES = {
    "ext4-error": ("ext4", "mount -o remount,errors=remount-ro {0};"
                           f"echo test > /sys/fs/ext4/{DEVICE}/trigger_fs_error"),
    "ext4-shutdown": ("ext4", "xfs_io -x -c shutdown {0}"),
    "xfs-shutdown": ("xfs", "xfs_io -x -c shutdown {0}"),
    # Every write past a shortened device fails, which aborts the transaction.
    "btrfs-error": ("btrfs", f"d=/dev/{DEVICE}; losetup -nO BACK-FILE $d > image;"
                             "s=$(stat -c %s $(cat image)); cp $(cat image) saved;"
                             "truncate -s 1M $(cat image); losetup -c $d;"
                             "touch {0}/lost; sync -f {0} || true;"
                             "dd if=saved of=$(cat image) bs=1M conv=sparse,notrunc,fsync;"
                             "truncate -s $s $(cat image)"),
}


def inject_failure(host, failure, path):
    host.run_shell(f"echo kept > {path}/note; sync -f {path}")
    host.run_shell(FAILURES[failure][1].format(path))
    wait_until(lambda: not host.try_run("touch", f"{path}/probe"), "writes to fail")


@pytest.mark.parametrize("failure", FAILURES)
def test_new_writer_waits_for_fresh_mount(up_host, failure):
    up_host.run_berth("apply", up_host.write_file("data.hcl", f'''type = "csi"
        id = "data"
        capacity_min = "300MiB"
        mount_options {{ fs_type = "{FAILURES[failure][0]}" }}'''))
    holder = start_run(up_host)
    path = up_host.run_shell(
        f"findmnt -rno TARGET | grep ^{up_host.data_dir}/agent/volumes | head -1")
    inject_failure(up_host, failure, path)
    writer = up_host.popen(BERTH, "run", "-v", "data:/mnt/new", "--", "cp", "/mnt/new/note",
                           "/mnt/new/copy")
    wait_until(lambda: get_status(up_host).get("condition"), "the volume to be unhealthy")
    assert writer.poll() is None
    finish_command(holder)
    assert writer.wait(60) == 0


@pytest.mark.parametrize("failure", FAILURES)
def test_driver_reports_failure_and_refuses_writer(host, failure):
    kind = FAILURES[failure][0]
    driver = LocalDriver(host)
    driver.create("v", kind)
    driver.mount("v", kind)
    request = driver.make_stage_request("v", kind)
    inject_failure(host, failure, "/mnt/v.stage")
    stats = driver.call("NodeGetVolumeStats", volume_id="v", volume_path="/mnt/v")
    assert stats["volume_condition"]["abnormal"]
    with pytest.raises(CsiError):
        driver.call("NodePublishVolume", **request, target_path="/mnt/second")


def test_second_container_is_rejected(host):
    start_up(host)
    start_docker(host)
    host.run("docker", "volume", "create", "--driver=berth", "-o", "size=16MiB", "-o",
             "fs_type=ext4", "data")
    command = ("docker", "run", "--network=none", "-v", "data:/data")
    host.run(*command, "-d", "--stop-signal=KILL", IMAGE, "sleep", "600")
    path = host.run_shell(f"findmnt -rno TARGET | grep ^{host.data_dir}/agent/volumes | head -1")
    inject_failure(host, "ext4-error", path)
    assert "its mount is broken" in host.run(*command, IMAGE, "true", status=125).stderr
