"""Starting and stopping the daemons, and what their store survives."""
import signal
import socket

import pytest

from harness import BERTH, inject_syscall_fault, start_up, wait_until


def list_volume_names(host):
    return sorted(volume["name"] for volume in host.run_berth_json("volume", "list"))


def get_startup_error(host, *flags, status):
    return host.run_berth("up", "--data-dir", host.data_dir, *flags, status=status).stderr


def test_command_succeeds_while_up_is_starting(host):
    names = host.run_shell(
        f"berth up --data-dir {host.data_dir} 2>log & berth volume create data >&2;"
        "berth run -v data:/mnt/data -- sh -c 'echo hello >/mnt/data/note;"
        "cat /mnt/data/note'; kill $!; wait $!")
    assert names == "hello"
    assert "is up on a" in host.run_shell("cat log")
    assert host.run_shell("ls /run/berth | grep sock || true") == ""


def test_systemd_is_notified_of_start_and_stop(host):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(host.directory / "notify"))
        systemd.settimeout(60)
        daemon = host.start_daemon("up", BERTH, "up",
                                   env={"NOTIFY_SOCKET": str(host.directory / "notify")})
        assert systemd.recv(100) == b"READY=1"
        assert daemon.stop() == 0
        assert systemd.recv(100) == b"STOPPING=1"


@pytest.mark.parametrize("words, cause", [
    ("agent", "--join"),
    ("agent --join 127.0.0.1:1", "--token"),
    ("agent --join 127.0.0.1:1 --token nonsense", "not a berth token"),
    ("server", "--listen"),
    ("server --listen 127.0.0.1:7400 --etcd 127.0.0.1", "takes URLs"),
    ("up --join 127.0.0.1:1", "berth agent"),
    ("up --http 127.0.0.1:7401 --http-cert absent --http-key absent", "cannot read"),
])
def test_invalid_settings_are_reported(host, words, cause):
    assert cause in host.run_berth(*words.split(), status=2).stderr


def test_second_daemon_is_rejected_without_side_effects(up_host):
    assert "in use by another berth" in get_startup_error(up_host, status=1)
    assert "in use by another berth" in get_startup_error(up_host, "--socket", "/run/other.sock",
                                                          status=1)
    up_host.run_berth("up", "--data-dir", up_host.directory / "other", status=1)
    up_host.run_berth("volume", "create", "data")


def test_store_requires_key_and_key_can_be_rotated(up_host):
    key, daemon = up_host.data_dir / "server/berth.key", up_host.daemons["up"]
    up_host.run_berth("volume", "create", "data")
    old = key.read_text()
    up_host.run_berth("key", "rotate")
    new, rest = key.read_text().split("\n", 1)
    assert rest == old
    daemon.kill()

    key.unlink()
    assert "is missing" in get_startup_error(up_host, status=2)
    assert not key.exists()
    key.write_text(old)
    assert "lacks the key" in get_startup_error(up_host, status=2)
    key.write_text(new)
    daemon.start()
    assert list_volume_names(up_host) == ["data"]


def test_inode_exhaustion_is_reported_at_startup(host):
    directory = host.data_dir / "server"
    host.run_shell(
        f"mkdir -p {directory}; mount -t tmpfs -o nr_inodes=20,mode=700 none {directory}")
    start_up(host).stop()
    host.run("rm", directory / "store.db-wal")  # as version 0.1.0 does when it stops
    host.run("sh", "-c", f"cd {directory}; touch $(seq 20)", status=1)
    assert "is full" in host.run_berth("up", "--data-dir", host.data_dir, status=1).stderr


def test_full_disk_is_reported_without_data_loss(host):
    """Even overwrites fail, as on a copy-on-write file system; see also test_full_disk.py."""
    daemon = start_up(host, "--node-timeout", "3s")
    host.run_berth("volume", "create", "before")
    host.run_berth("volume", "mount", "before", "/mnt/held")

    with inject_syscall_fault(daemon, "pwrite64", "ENOSPC",
                              paths=[host.data_dir / "server/store.db-wal"]):
        assert "is full" in host.run_berth("volume", "create", "waited", status=1).stderr
        assert "is full" in host.run_berth("volume", "create", "refused", status=1).stderr
        # What the host holds already needs no leader, neither to start nor to end.
        host.run_berth("run", "-v", "before:/mnt/data", "--", "touch", "/mnt/data/meanwhile")
        host.run_berth("volume", "mount", "before", "/mnt/second")

    wait_until(lambda: host.try_run(BERTH, "volume", "create", "after"))
    wait_until(lambda: len(host.run_berth_json("volume", "status", "before")["holders"]) == 2)
    daemon.restart(signal.SIGKILL)
    assert list_volume_names(host) == ["after", "before", "waited"]


def test_hung_store_does_not_block_holders_of_mounted_volume(host):
    directory = host.data_dir / "server"
    host.run_shell(f"truncate -s 32M disk; mkfs.ext4 -q disk; mount --mkdir disk {directory}")
    start_up(host, "--node-timeout", "3s")
    host.run_berth("volume", "create", "data")
    host.run_berth("volume", "mount", "data", "/mnt/held")
    host.run("fsfreeze", "--freeze", directory)
    try:
        host.run_berth("run", "-v", "data:/mnt/data", "--", "touch", "/mnt/data/meanwhile")
    finally:
        host.run("fsfreeze", "--unfreeze", directory)
    host.run_berth("volume", "unmount", "data", "/mnt/held")
    wait_until(lambda: not host.run_berth_json("volume", "status", "data")["attachments"])


def test_secret_file_is_read_for_each_call_and_never_stored(host, make_mock_driver):
    mock_driver = make_mock_driver("--secret", "password=hunter2")
    daemon = start_up(host, *mock_driver.get_plugin_flags(host))
    host.run_berth("apply", "--detach", host.write_file("data.hcl", f'''
        volume "data" {{
          plugin_id = "cloud"
          secret_files {{ password = "{host.directory}/password" }}
        }}'''))
    wait_until(lambda: 'cannot read secret "password"'
               in host.run_berth_json("volume", "status", "data")["waiting"])
    host.run_shell("echo hunter2 >new; mv new password")
    host.run_berth("run", "-v", "data:/mnt/data", "--", "true")
    assert mock_driver.list_events("NodeStageVolume")
    assert "hunter2" not in daemon.log
    host.run("grep", "-r", "hunter2", host.data_dir, status=1)
