"""berth volume mount, on the built-in driver's real block devices."""
import signal
import subprocess

from harness import BERTH, inject_syscall_fault, wait_until
from holders import (create_volume, finish_command, get_holders, get_status, start_command,
                     start_run, wait_for_teardown)


def test_mount_is_idempotent_and_leaves_nothing_behind(up_host):
    create_volume(up_host)
    before = up_host.list_mounts()
    for name_form in ("/mnt/new/data", "/mnt//new/data/", "../../../../../../../mnt/new/data"):
        assert up_host.run_berth("volume", "mount", "data", name_form).stdout == "/mnt/new/data\n"
    assert up_host.list_mounts().count("/mnt/new/data") == 1
    up_host.run_shell("echo hello > /mnt/new/data/note; umount /mnt/new/data")
    up_host.run_berth("volume", "mount", "data", "/mnt/new/data")
    picked = up_host.run_berth("volume", "mount", "data").stdout.strip()
    assert up_host.run_berth("volume", "mount", "data").stdout.strip() == picked
    assert up_host.run_shell(f"cat {picked}/note /mnt/new/data/note") == "hello\nhello"
    assert len(get_holders(up_host)) == 2

    up_host.run_berth("volume", "unmount", "data")
    assert picked not in up_host.list_mounts() and "/mnt/new/data" in up_host.list_mounts()
    up_host.run_berth("volume", "unmount", "data")
    up_host.run_berth("volume", "unmount", "data")
    wait_for_teardown(up_host)
    assert up_host.list_mounts() == before
    assert not up_host.list_loop_devices()
    assert up_host.run_shell(
        f"find {up_host.data_dir}/mounts {up_host.data_dir}/agent/volumes -mindepth 1") == ""


def test_invalid_targets_are_rejected(up_host):
    create_volume(up_host)
    create_volume(up_host, name="other")
    up_host.run_shell(
        f"mkdir /mnt/full /mnt/taken; touch /mnt/full/file; mount -t tmpfs none /mnt/taken;"
        f"ln -s {up_host.data_dir}/agent/marker /mnt/link")
    up_host.run_berth("volume", "mount", "other", "/mnt/other")
    for path, words in [("/", "cannot be mounted at /"), ("/proc/x", "cannot be mounted"),
                        ("/mnt/link", "that berth reserves"), ("/mnt/full", "not empty"),
                        ("/mnt/taken", "/mnt/taken is already a mount point"),
                        ("/mnt/other", "in use by volume other"),
                        ("/mnt/full/file/x", "Not a directory")]:
        result = up_host.run_berth("volume", "mount", "data", path, status=None)
        assert result.returncode and words in result.stderr
    assert "is other" in up_host.run_berth("volume", "unmount", "data", "/mnt/other",
                                           status=1).stderr
    assert "missing" in up_host.run_berth("volume", "mount", "missing", "/mnt/x", status=1).stderr
    wait_until(lambda: not get_holders(up_host))


def test_busy_mount_is_not_unmounted(up_host):
    create_volume(up_host)
    up_host.run_berth("volume", "mount", "data", "/mnt/data")
    user = start_command(up_host, "sh", "-c", "cd /mnt/data; echo ready; exec cat")
    assert "busy" in up_host.run_berth("volume", "unmount", "data", status=1).stderr
    assert "/mnt/data" in up_host.list_mounts() and get_holders(up_host)
    finish_command(user)
    up_host.run_berth("volume", "unmount", "data")
    up_host.run_berth("volume", "delete", "data")


def test_read_only_sub_path_and_ownership_options_apply(up_host):
    create_volume(up_host, "--owner", "1234:5678", "--mode", "750")
    up_host.run_berth("volume", "mount", "data", "/mnt/all")
    up_host.run_berth("volume", "mount", "data", "/mnt/ro", "--read-only")
    up_host.run_berth("volume", "mount", "data", "/mnt/part", "--sub-path", "a/b")
    assert up_host.run_shell("stat -c %u:%g:%a /mnt/all /mnt/part") == \
        "1234:5678:750\n1234:5678:750"
    assert up_host.run_shell("echo hello > /mnt/part/note; cat /mnt/ro/a/b/note") == "hello"
    assert "Read-only" in up_host.run("touch", "/mnt/ro/x", status=1).stderr
    assert "other options" in up_host.run_berth("volume", "mount", "data", "/mnt/ro",
                                                status=1).stderr
    assert "name the one" in up_host.run_berth("volume", "unmount", "data", status=2).stderr

    up_host.run_shell("cd /mnt/all; ln -s /mnt absolute; ln -s ../.. a/up; ln -s ../a/b a/inside")
    for part in ("absolute", "absolute/new", "a/up", "a/up/new"):
        result = up_host.run_berth("volume", "mount", "data", "/mnt/x", "--sub-path", part,
                                   status=1)
        assert "leads out of volume data" in result.stderr
    assert up_host.run_shell(f"find /mnt {up_host.data_dir} -name new") == ""
    up_host.run_berth("volume", "mount", "data", "/mnt/x", "--sub-path", "../x", status=2)
    up_host.run_berth("volume", "mount", "data", "/mnt/x", "--sub-path", "a/inside")
    assert up_host.run_shell("cat /mnt/x/note") == "hello"


def test_raw_volume_is_mounted_as_device(up_host):
    create_volume(up_host, "--block")
    up_host.run_berth("volume", "mount", "data", "/mnt/disk")
    up_host.run_shell("test -b /mnt/disk; printf hello | dd of=/mnt/disk conv=fsync status=none")
    result = up_host.run_berth("volume", "mount", "data", "/mnt/ro", "--read-only", status=1)
    assert "writable raw device" in result.stderr
    up_host.run_berth("volume", "unmount", "data")
    wait_for_teardown(up_host)
    assert not up_host.try_run("test", "-e", "/mnt/disk") and not up_host.list_loop_devices()
    assert up_host.run_shell("berth run -v data:/mnt/disk -- head -c5 /mnt/disk") == "hello"


def test_only_detached_claim_outlives_its_client(up_host):
    create_volume(up_host, "--access", "single-node-single-writer")
    first = start_run(up_host)
    result = up_host.run_berth("volume", "mount", "data", "/mnt/late", "--timeout", "1s", status=1)
    assert "timed out" in result.stderr
    assert len(get_holders(up_host)) == 1
    client = up_host.popen(BERTH, "volume", "mount", "data", "/mnt/late", stderr=subprocess.DEVNULL)
    wait_until(lambda: len(get_holders(up_host)) == 2)
    client.send_signal(signal.SIGINT)
    wait_until(lambda: len(get_holders(up_host)) == 1)

    up_host.run_berth("volume", "mount", "data", "/mnt/late", "--detach")
    up_host.daemons["up"].restart(signal.SIGKILL)
    wait_until(lambda: len(get_holders(up_host)) == 2)
    assert "/mnt/late" not in up_host.list_mounts()
    assert finish_command(first) == 0
    wait_until(lambda: "/mnt/late" in up_host.list_mounts())


def test_mounts_survive_restart_and_return_after_reboot(up_host):
    create_volume(up_host)
    up_host.run_berth("volume", "mount", "data", "/mnt/data")
    up_host.run_shell("echo hello > /mnt/data/note; sync -f /mnt/data")
    start_run(up_host)
    mounts = up_host.list_mounts()
    for number in (signal.SIGKILL, signal.SIGTERM):
        up_host.daemons["up"].restart(number)
        up_host.run_berth("volume", "mount", "data", "/mnt/data")
        assert up_host.list_mounts() == mounts and len(get_holders(up_host)) == 2

    up_host.reboot()
    up_host.daemons["up"].start()
    wait_until(lambda: "/mnt/data" in up_host.list_mounts())
    assert up_host.run_shell("cat /mnt/data/note") == "hello"
    assert [holder["kind"] for holder in get_holders(up_host)] == ["mount"]


def test_externally_removed_mount_is_recreated(up_host):
    create_volume(up_host)
    up_host.run_berth("volume", "mount", "data", "/mnt/data")
    up_host.run_shell(
        f"echo hello > /mnt/data/note; umount {up_host.data_dir}/agent/volumes/*/mount")
    up_host.run_berth("volume", "mount", "data", "/mnt/second")
    assert up_host.run_shell("cat /mnt/second/note") == "hello"
    wait_until(lambda: get_status(up_host).get("usage", {}).get("used_bytes"), "its usage")


def test_partitioned_node_serves_already_mounted_volumes(fleet):
    a = fleet["a"]
    create_volume(a)
    create_volume(a, name="other")
    a.run_berth("volume", "mount", "data", "/mnt/kept")
    fleet.server.daemons["server"].kill()
    a.daemons["agent"].restart(signal.SIGKILL)
    command = start_run(a)
    result = a.run_berth("volume", "mount", "other", "--timeout", "300ms", status=1)
    assert "cannot reach" in result.stderr
    a.run_berth("volume", "unmount", "data")

    fleet.server.daemons["server"].start()
    wait_until(lambda: [holder["kind"] for holder in get_holders(fleet.server)] == ["command"])
    assert finish_command(command) == 0
    wait_for_teardown(fleet.server)


def test_full_disk_is_reported_without_data_loss(make_fleet):
    """Even overwrites fail, as on a copy-on-write file system; see also test_full_disk.py."""
    a = make_fleet("a")["a"]
    create_volume(a)
    a.run_berth("volume", "mount", "data", "/mnt/kept")
    with inject_syscall_fault(a.daemons["agent"], "pwrite64", "ENOSPC",
                              paths=[a.data_dir / "agent/journal.db-wal"]):
        assert "journal" in a.run_berth("volume", "mount", "data", "/mnt/new", status=1).stderr
        a.run_shell("echo hello > /mnt/kept/note")
    wait_until(lambda: a.try_run(BERTH, "volume", "mount", "data", "/mnt/new"))
    assert a.run_shell("cat /mnt/new/note") == "hello"
