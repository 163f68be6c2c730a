"""Backups, and restoring after the loss of a server."""
import shutil

import pytest

from harness import start_up, wait_until
from harness.fleet import AGENT_PORT, start_daemon, start_etcd


def list_volume_names(host):
    return sorted(volume["name"] for volume in host.run_berth_json("volume", "list"))


@pytest.mark.parametrize("store, verb", [("sqlite", "up"), ("etcd", "server")])
def test_lost_server_is_restored_on_surviving_node(make_fleet, network, store, verb):
    fleet = make_fleet("a", "b")
    lost, spare = fleet.server, fleet["b"]
    backup, key = network.directory / "backup", network.directory / "key"
    fleet.run_berth("volume", "create", "data")
    fleet.run_berth("backup", backup)
    shutil.copy(lost.directory / "berth.key", key)

    # The backup contains none of this.
    late = fleet.add_agent("late")
    late.run_berth("volume", "mount", "data", "/mnt/data")
    late.run_shell("echo kept >/mnt/data/note")
    lost.daemons["server"].restart()
    late.run_berth("node", "list")  # so it has seen a later epoch than the backup's
    lost.cut_power()

    flags = ["--key-file", key] + (["--etcd", start_etcd([spare])] if store == "etcd" else [])
    spare.run_berth("restore", backup, "--data-dir", spare.data_dir, *flags)
    address, plugin = f"{spare.address}:{AGENT_PORT}", ["--plugin", "pool=/run/pool.sock"]
    spare.daemons["agent"].kill()
    start_daemon(spare, verb, "--listen", address, *flags, *plugin)
    for host in (late, fleet["a"]):
        host.daemons["agent"].kill()
        start_daemon(host, "agent", "--join", address, *plugin)
        wait_until(lambda: host.try_run("berth", "node", "list"))
    if verb == "server":  # and so b has no agent
        spare.run_berth("node", "fence", "b", "--is-off")

    fleet["a"].run_berth("volume", "mount", "data", "/mnt/data", "--timeout", "200ms", status=1)
    late.run_berth("volume", "unmount", "data", "/mnt/data")
    assert fleet["a"].run_berth("run", "-v", "data:/mnt/data", "--", "cat", "/mnt/data/note") \
        .stdout == "kept\n"


def test_restore_refuses_what_would_lose_data(up_host):
    def restore_backup(path, *flags, status):
        return up_host.run_berth("restore", path, "--data-dir", up_host.data_dir, *flags,
                                 status=status).stderr

    up_host.run_berth("volume", "create", "old")
    up_host.run_berth("backup", "backup")
    up_host.run_berth("volume", "create", "new")
    assert "in use by another berth" in restore_backup("backup", "--replace", status=1)
    up_host.daemons["up"].stop()
    assert "--replace" in restore_backup("backup", status=1)
    up_host.run_shell("head -c -1 backup >short; echo text >text; openssl rand -hex 32 >other.key")
    assert "truncated" in restore_backup("short", "--replace", status=2)
    assert "not a berth backup" in restore_backup("text", "--replace", status=2)
    assert "lacks the key" in restore_backup("backup", "--replace", "--key-file", "other.key",
                                             status=2)
    up_host.daemons["up"].start()
    assert list_volume_names(up_host) == ["new", "old"]

    up_host.daemons["up"].stop()
    restore_backup("backup", "--replace", status=0)
    up_host.daemons["up"].start()
    assert list_volume_names(up_host) == ["old"]


def test_scheduled_backups_prune_only_oldest_backup(host):
    directory = host.directory / "backups"
    directory.mkdir()
    for name in ("berth-20200101T000000Z.backup", "berth-20210101T000000Z.backup", "notes"):
        (directory / name).touch()
    start_up(host, "--backup-dir", directory, "--backup-keep", "2")
    wait_until(lambda: not (directory / "berth-20200101T000000Z.backup").exists())
    older, newest, notes = sorted(directory.iterdir())
    assert (older.name, notes.name) == ("berth-20210101T000000Z.backup", "notes")
    assert newest.stat().st_mode & 0o777 == 0o600
    host.run_berth("restore", newest, "--data-dir", host.directory / "other",
                   "--key-file", host.data_dir / "server/berth.key")
