"""A volume leaves its host only when nothing there uses it, and a bad mount harms no other."""
import signal

import pytest

from harness import start_up, wait_until
from holders import (create_volume, finish_command, get_status, start_command, start_run,
                     wait_for_teardown)


@pytest.mark.parametrize("file_system", ["xfs", "btrfs"])
def test_bind_in_another_namespace_keeps_volume(up_host, file_system):
    create_volume(up_host, "--fs", file_system)
    up_host.run_berth("volume", "mount", "data", "/mnt/data")
    container = start_command(
        up_host, "unshare", "--mount", "sh", "-ec",
        "mount --mkdir --bind /mnt/data /mnt/own; echo ready; cat > /mnt/own/note")
    up_host.run_berth("volume", "unmount", "data", "--detach")
    wait_until(lambda: "still in use" in get_status(up_host)["attachments"][0]["waiting"])
    container.stdin.write("hello")
    assert finish_command(container) == 0
    wait_for_teardown(up_host)
    assert up_host.run_berth("run", "-v", "data:/mnt/x", "--", "cat",
                             "/mnt/x/note").stdout == "hello"


def test_inherited_copy_does_not_pin_volume(up_host):
    create_volume(up_host)
    create_volume(up_host, "--block", name="raw")
    up_host.run_shell("install -d -o 12 -g 34 -m 710 /mnt/data")
    up_host.run_berth("volume", "mount", "data", "/mnt/data")
    up_host.run_berth("volume", "mount", "data")
    up_host.run_berth("volume", "mount", "raw", "/mnt/raw")
    start_command(up_host, "unshare", "--mount", "sh", "-c", "echo ready; exec cat")
    up_host.run_berth("volume", "unmount", "data", "/mnt/data")
    up_host.run_berth("volume", "unmount", "data")
    up_host.run_berth("volume", "unmount", "raw")
    wait_for_teardown(up_host)
    wait_for_teardown(up_host, "raw")
    wait_until(lambda: not up_host.list_loop_devices())
    assert up_host.run_shell("stat -c %n:%u:%g:%a /mnt/*") == "/mnt/data:12:34:710"


# With this seed, ext4 lists lost+found before the dots.
FORMATS = {"ext4": "mkfs.ext4 -q -E hash_seed=00000000-0000-0000-0000-000000000004",
           "xfs": "mkfs.xfs -q", "btrfs": "mkfs.btrfs -q"}


@pytest.fixture(params=FORMATS)
def backing_directory(request, host, mock_driver):
    """The host has a disk at /mnt/disk. The volume `data` is what gets mounted at this
    directory."""
    host.run_shell(f"mount --mkdir -t tmpfs none {host.data_dir}")
    start_up(host, *mock_driver.get_plugin_flags(host))
    create_volume(host, "--plugin", "cloud")
    host.run_shell(f"truncate -s 300M disk; {FORMATS[request.param]} disk; "
                   "mount --mkdir -o loop disk /mnt/disk")
    return mock_driver.get_data_directory(get_status(host)["handle"])


def test_directory_of_host_disk_needs_no_exclusive_open(host, backing_directory):
    host.run_shell(f"mkdir /mnt/disk/part; mount --mkdir --bind /mnt/disk/part {backing_directory}")
    host.run_berth("run", "-v", "data:/mnt/data", "--", "true")
    wait_for_teardown(host)


def test_whole_disk_also_mounted_by_host_keeps_volume(host, backing_directory):
    host.run_shell(f"mount --mkdir --bind /mnt/disk {backing_directory}")
    host.run_berth("run", "-v", "data:/mnt/data", "--", "true")
    wait_until(lambda: "still in use" in str(get_status(host)["attachments"]))
    host.run_shell(f"umount /mnt/disk {backing_directory}")
    wait_for_teardown(host)


def test_path_that_is_not_mount_point_is_never_granted(host, make_mock_driver):
    start_up(host, *make_mock_driver(mounts=False).get_plugin_flags(host))
    create_volume(host, "--plugin", "cloud")
    client = start_command(host, "sh", "-c", "echo ready; exec berth volume mount data /mnt/data")
    wait_until(lambda: "is not a mount" in str(get_status(host)["attachments"]))
    assert client.poll() is None and "/mnt/data" not in host.list_mounts()


@pytest.fixture
def serve_fuse(host, mock_driver):
    """The volume `data` is whatever FUSE mount this starts last."""
    start_up(host, *mock_driver.get_plugin_flags(host), "--watch-every", "300ms")
    create_volume(host, "--plugin", "cloud")
    directory = mock_driver.get_data_directory(get_status(host)["handle"])
    host.run_shell(f"mkdir -p lower {directory}; echo hello > lower/note")

    def start_fuse():
        layers = host.list_mounts().count(str(directory))
        return host.start_daemon("fuse", "fuse-overlayfs", "-f", "-o", "lowerdir=lower", directory,
                                 ready=lambda: host.list_mounts().count(str(directory)) > layers)
    return start_fuse


def test_dead_fuse_mount_is_remounted(host, serve_fuse):
    first = serve_fuse()
    host.run_berth("volume", "mount", "data", "/mnt/kept")
    old = start_run(host)
    serve_fuse()
    first.kill()
    result = host.run_berth("run", "-v", "data:/mnt/data", "--", "cat", "/mnt/data/note")
    assert result.stdout == "hello\n"
    wait_until(lambda: host.try_run("stat", "-f", "/mnt/kept/note"), "the mount to be bound again")
    assert finish_command(old) == 0


def test_hung_mount_blocks_no_other_volume(host, serve_fuse):
    fuse = serve_fuse()
    host.run_berth("volume", "mount", "data", "/mnt/data")
    fuse.pause()
    host.daemons["up"].restart(signal.SIGKILL)
    create_volume(host, "--plugin", "local", name="healthy")
    host.run_berth("run", "-v", "healthy:/mnt/healthy", "--", "true")
    wait_until(lambda: "does not respond" in get_status(host)["condition"])
    fuse.resume()
    wait_until(lambda: not get_status(host)["condition"])


def test_externally_detached_disk_is_reattached(host):
    start_up(host, "--watch-every", "300ms")
    create_volume(host, "--block")
    host.run_berth("volume", "mount", "data", "/mnt/disk")
    host.run_shell("printf hello | dd of=/mnt/disk conv=fsync status=none")
    command = start_run(host)
    host.run("losetup", "--detach", *host.list_loop_devices())
    assert command.wait(60) == 128 + signal.SIGTERM
    wait_until(lambda: host.run("head", "-c5", "/mnt/disk", status=None).stdout == "hello")
