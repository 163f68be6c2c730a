"""`berth up` with its store, journal and pool on one file system that has no free space."""
import contextlib
import errno
import itertools
import os
import signal
import threading

import pytest

from api_client import Api
from harness import IMAGE, start_docker, start_up, wait_until
from job_files import MOUNT, SLEEP_FOREVER, format_job

JOB_VOLUME = 'volume "data" {\n type = "csi"\n source = "for-job"\n}\n'
EXT4 = "mkfs.ext4 -q -b 4096 -N 512"
XFS = "mkfs.xfs -q -i maxpct=1"


class DiskFiller:
    """Another program, run by root, that uses up the file system of the host's data directory."""

    def __init__(self, host, mkfs_command, size="300M"):
        host.run_shell(
            f"truncate -s {size} disk; {mkfs_command} disk; mount --mkdir disk {host.data_dir}")
        self.directory = host.resolve_path(host.data_dir / "filler")
        self.directory.mkdir()
        (self.directory / "blocks").touch()
        self.file_numbers = itertools.count()

    def fill_blocks(self):
        with open(self.directory / "blocks", "ab", buffering=0) as file:
            for chunk_bytes in (16 << 20, 1 << 20, 4096):
                with suppress_enospc():
                    while True:
                        os.posix_fallocate(file.fileno(), file.seek(0, os.SEEK_END), chunk_bytes)
            with suppress_enospc():
                while True:
                    file.write(bytes(4096))

    def fill_inodes(self):
        with suppress_enospc():
            while True:
                (self.directory / str(next(self.file_numbers))).touch()

    def fill_all(self):
        os.sync()  # releases speculative allocations
        self.fill_blocks()
        self.fill_inodes()

    def release_blocks(self):
        os.truncate(self.directory / "blocks", 0)

    @contextlib.contextmanager
    def keep_full(self):
        """Allocates every block and inode that is freed meanwhile."""
        stop = threading.Event()

        def refill_disk():
            while not stop.wait(0.005):
                self.fill_blocks()
                self.fill_inodes()

        self.fill_all()
        thread = threading.Thread(target=refill_disk)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()


@contextlib.contextmanager
def suppress_enospc():
    try:
        yield
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise


def create_volume(host, name, size="16MiB", preallocate="true"):
    host.run_berth("apply", host.write_file("volume.hcl", f'''
        volume "{name}" {{
          capacity_min = "{size}"
          mount_options {{ fs_type = "ext4" }}
          parameters {{ preallocate = "{preallocate}" }}
        }}'''))


def apply_classes(host, names, padding_bytes=0, **options):
    text = "".join(f'class "{name}" {{\n plugin_id = "local"\n'
                   f' parameters {{ padding = "{"x" * padding_bytes}" }}\n}}\n' for name in names)
    return host.run_berth("apply", host.write_file("classes.hcl", text), **options)


def list_names(host, kind="volume"):
    return sorted(item["name"] for item in host.run_berth_json(kind, "list"))


def list_images(host):
    return list(host.resolve_path(host.data_dir / "pool").glob("*/*.img"))


@pytest.mark.parametrize("mkfs_command", [EXT4, XFS], ids=["ext4", "xfs"])
def test_space_can_be_freed_while_another_program_keeps_disk_full(host, mkfs_command):
    filler = DiskFiller(host, mkfs_command)
    daemon = start_up(host)
    start_docker(host)
    names = ["for-api", "for-job", "mounted"]
    for name in names:
        create_volume(host, name)
    host.run("docker", "volume", "create", "--driver=berth", "-o", "size=16MiB",
             "-o", "fs_type=ext4", "-o", "delete_with_engine=true", "for-docker")
    host.run_berth("snapshot", "create", "for-api", "old")
    host.run_berth("volume", "mount", "mounted", "/mnt/mounted")
    host.run_berth("apply", host.write_file("app.hcl", format_job(SLEEP_FOREVER, group=JOB_VOLUME,
                                                                  task=MOUNT)))
    host.run("docker", "run", "-d", "--name=app", "--network=none", "--stop-signal=KILL",
             "-v", "for-docker:/data", IMAGE, "sleep", "600")

    with filler.keep_full():
        for stop_signal in (signal.SIGTERM, signal.SIGKILL):
            daemon.restart(stop_signal)
            assert list_names(host) == sorted([*names, "for-docker"])
        assert len(host.run_berth_json("volume", "status", "mounted")["holders"]) == 1
        verdicts = {item["check"]: item["verdict"] for item in
                    host.run_berth_json("doctor", "--data-dir", host.data_dir, status=1)}
        assert verdicts["space"] == "problem" != verdicts["daemon"]
        host.run_berth("run", "-v", "mounted:/mnt/second", "--", "sh", "-ec",
                       "echo hello >/mnt/second/note; sync /mnt/second/note")

        host.run_berth("volume", "unmount", "mounted", "/mnt/mounted")
        host.run_berth("job", "stop", "app")
        wait_until(
            lambda: not list(host.resolve_path(host.data_dir).glob("agent/allocations/*/disk")),
            "the task's files to be removed")
        host.run("docker", "stop", "app")
        host.run("docker", "rm", "app")
        host.run("docker", "volume", "rm", "for-docker")
        host.run_berth("snapshot", "delete", "old")
        assert Api(host).send_request("DELETE", "/v1/volumes/for-api",
                                      wait=60_000)["state"] == "done"
        host.run_berth("volume", "delete", "for-job")
        host.run_berth("volume", "delete", "mounted")
        assert list_names(host) == list_images(host) == []
    assert "cannot save changes" not in daemon.log


@pytest.mark.parametrize("mkfs_command", [EXT4, XFS], ids=["ext4", "xfs"])
def test_thin_volume_that_filled_disk_can_be_deleted(host, mkfs_command):
    DiskFiller(host, mkfs_command)
    start_up(host)
    create_volume(host, "thin", "1GiB", preallocate="false")
    host.run_berth("volume", "mount", "thin", "/mnt/thin")
    host.run("dd", "if=/dev/zero", "of=/mnt/thin/file", "bs=1M", "count=400", "oflag=direct",
             status=1)
    assert list_names(host) == ["thin"]
    host.run_berth("volume", "unmount", "thin", "/mnt/thin")
    host.run_berth("volume", "delete", "thin")
    create_volume(host, "next")


def test_unmount_evicts_inherited_mounts_without_free_inode(host):
    filler = DiskFiller(host, EXT4, size="400M")
    start_up(host)
    create_volume(host, "data")
    host.run_shell(f"mount --bind --mkdir {host.data_dir}/filler /mnt/same-disk;"
                   "mount --make-private /mnt/same-disk")
    host.run_berth("volume", "mount", "data", "/mnt/same-disk/data")
    host.start_daemon("namespace", "unshare", "--mount", "sh", "-c",
                      "touch started; exec sleep 600", ready=(host.directory / "started").exists)
    filler.fill_inodes()
    assert "inodes" in host.run_berth("doctor", "--data-dir", host.data_dir, status=1).stdout
    with filler.keep_full():
        host.run_berth("volume", "unmount", "data")
        host.run_berth("volume", "delete", "data")
    assert host.daemons["namespace"].is_running


@pytest.mark.parametrize("mkfs_command", [EXT4, XFS], ids=["ext4", "xfs"])
def test_new_records_are_rejected_before_they_exhaust_reserve(host, mkfs_command):
    filler = DiskFiller(host, mkfs_command)
    daemon = start_up(host)
    create_volume(host, "data")
    host.run_berth("volume", "mount", "data", "/mnt/data")
    with filler.keep_full():
        # Three times the reserve, in one request.
        result = apply_classes(host, [f"c{number}" for number in range(1000)], 3000, status=1)
        assert "requests that add records are refused" in result.stdout + result.stderr
        accepted = list_names(host, "class")
        assert 0 < len(accepted) < 1000
        daemon.restart(signal.SIGKILL)
        assert list_names(host, "class") == accepted
        assert "is full" in host.run_berth("snapshot", "create", "data", "refused", status=1).stderr
        create_volume(host, "data")  # unchanged
        # Enough commits to reuse the WAL several times.
        api = Api(host)
        for _ in range(200):
            api.post("/v1/volumes/data/protect")
            api.post("/v1/volumes/data/unprotect")
        host.run_berth("volume", "unmount", "data", "/mnt/data")
    filler.release_blocks()
    apply_classes(host, ["after"])
    assert "cannot save changes" not in daemon.log


@pytest.mark.parametrize("mkfs_command", [EXT4, XFS], ids=["ext4", "xfs"])
def test_reserved_volume_can_be_mounted_on_full_disk(host, mkfs_command):
    filler = DiskFiller(host, mkfs_command)
    start_up(host)
    create_volume(host, "data")
    host.run_berth("run", "-v", "data:/mnt/data", "--", "sh", "-c", "echo hello >/mnt/data/note")
    wait_until(lambda: not host.run_berth_json("volume", "status", "data")["attachments"])
    filler.fill_all()
    path = host.run_berth("volume", "mount", "data").stdout.strip()
    assert host.run_shell(f"cat {path}/note; touch {path}/new; sync {path}/new") == "hello"


def test_mount_without_spare_space_fails_and_does_not_block_delete(host):
    filler = DiskFiller(host, EXT4)
    start_up(host)
    create_volume(host, "data")
    host.run_shell(f"rm {host.data_dir}/agent/spare/*")
    filler.fill_all()
    result = host.run_berth("volume", "mount", "data", "/mnt/data", "--timeout", "2s", status=1)
    assert "No space left on device" in result.stderr
    host.run_berth("volume", "delete", "data")


def test_task_that_exits_on_full_disk_keeps_its_exit_status(host):
    filler = DiskFiller(host, EXT4)
    start_up(host)
    script = (f"touch {host.directory}/started; "
              f"until test -e {host.directory}/exit; do sleep 0.05; done")
    host.run_berth("apply", "--detach",
                   host.write_file("app.hcl", format_job(script, job='type = "batch"')))
    wait_until((host.directory / "started").exists)
    with filler.keep_full():
        (host.directory / "exit").touch()
        wait_until(lambda: host.run_berth_json("job", "status", "app")["phase"] == "complete")


def test_reads_show_only_committed_state_while_commits_fail(host):
    server_directory = host.data_dir / "server"
    host.run_shell(
        f"truncate -s 32M disk; mkfs.ext4 -q disk; mount --mkdir disk {server_directory}")
    start_up(host)
    for name in ("changed", "unchanged"):
        create_volume(host, name)
    host.run("xfs_io", "-x", "-c", "shutdown", server_directory)
    assert "store.db" in host.run_berth("volume", "rename", "changed", "renamed", status=1).stderr

    phases = {item["name"]: item["phase"] for item in host.run_berth_json("volume", "list")}
    assert phases == {"changed": "unsaved", "unchanged": "available"}
    assert host.run_berth_json("volume", "status", "unchanged")["phase"] == "available"
    for name in ("changed", "renamed"):
        assert "store.db" in host.run_berth("volume", "status", name, status=1).stderr


def test_clean_stop_leaves_no_frames_in_wal(up_host):
    daemon, store = up_host.daemons["up"], up_host.data_dir / "server/store.db"
    apply_classes(up_host, ["first"])
    daemon.stop()
    # The frames follow the header, and would be applied again if that were valid.
    assert store.with_name("store.db-wal").read_bytes()[:32] == bytes(32)
    daemon.start()
    wait_until(lambda: list_names(up_host, "class") == ["first"])
