"""A rolled-back store is detected and not trusted, whatever the cause."""
import json
import shutil
import struct

import pytest

from harness import start_up, wait_until
from harness.fleet import start_daemon, start_etcd, wait_for_node
from mock_cluster import SHORT_TIMEOUT
from mock_driver import DELETE
from recovery import is_recovering, remove_store

WAL_HEADER_BYTES, FRAME_HEADER_BYTES = 32, 24
WITHOUT_ATTACH = ["--without", "attach,list-attachments"]


def flip_wal_bit(server_directory, frame_index):
    path = server_directory / "store.db-wal"
    data = bytearray(path.read_bytes())
    page_bytes = struct.unpack_from(">I", data, 8)[0]
    data[WAL_HEADER_BYTES + frame_index * (FRAME_HEADER_BYTES + page_bytes) + 100] ^= 1
    path.write_bytes(data)


def replace_directory(server_directory):
    shutil.rmtree(server_directory)
    shutil.copytree(server_directory.with_name("older"), server_directory)


DAMAGES = {
    "first WAL frame": lambda directory: flip_wal_bit(directory, 0),
    "later WAL frame": lambda directory: flip_wal_bit(directory, 12),
    "empty store": lambda directory: (directory / "store.db").write_bytes(b""),
    "removed store": remove_store,
    "older directory": replace_directory,
    "removed directory": shutil.rmtree,
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_lost_volume_name_gives_no_empty_disk(host, mock_driver, damage):
    daemon = start_up(host, *mock_driver.get_plugin_flags(host))
    directory = host.data_dir / "server"
    daemon.stop()
    shutil.copytree(directory, directory.with_name("older"))
    daemon.start()
    for index in range(8):
        host.run_berth("volume", "create", f"v{index}", "--plugin", "cloud")
    host.run_berth("run", "-v", "v7:/mnt/v7", "--", "sh", "-c", "echo kept >/mnt/v7/note")
    handle = host.run_berth_json("volume", "status", "v7")["handle"]
    wait_until(lambda: not host.run_berth_json("node", "status", "a")["attachments"])
    daemon.kill()

    DAMAGES[damage](directory)
    daemon.start()
    wait_until(lambda: is_recovering(host))
    assert "the store has lost changes" in daemon.log
    assert "berth recover" in host.run_berth("doctor", "--data-dir", host.data_dir, status=1).stdout
    assert "berth recover" in host.run_berth("volume", "create", "v7", "--plugin", "cloud",
                                             status=1).stderr
    assert "berth volume discover" in host.run_berth("recover", status=1).stderr

    daemon.restart()
    assert is_recovering(host)
    host.run_berth("volume", "discover", "--plugin", "cloud", f"v7={handle}")
    host.run_berth("recover", "--force")
    host.run_berth("volume", "release", "v7")
    assert host.run_berth("run", "-v", "v7:/mnt/v7", "--", "cat", "/mnt/v7/note").stdout == "kept\n"
    host.run_berth("volume", "create", "new", "--plugin", "cloud")
    daemon.restart()
    assert not is_recovering(host)


def test_crashes_and_restarts_are_no_rollback(up_host):
    for index in range(5):
        up_host.run_berth("volume", "create", f"v{index}", "--size", "1MiB")
        up_host.daemons["up"].kill() if index % 2 else up_host.daemons["up"].stop()
        up_host.daemons["up"].start()
        up_host.run_berth("run", "-v", f"v{index}:/mnt/v", "--", "true")
        assert not is_recovering(up_host)


@pytest.mark.parametrize("witness", ["revision file", "node"])
def test_restored_etcd_snapshot_is_detected(host, witness):
    urls = start_etcd([host])
    start_up(host, "--etcd", urls, "--listen", f"{host.address}:7400")
    host.run("etcdctl", "--endpoints", urls, "snapshot", "save", "snapshot")
    host.run_berth("volume", "create", "later")
    host.run_berth("volume", "mount", "later", "/mnt/later")
    host.daemons["up"].stop()
    host.daemons["etcd"].kill()
    shutil.rmtree(host.directory / "etcd")
    peer = f"http://{host.address}:2380"
    host.run("etcdctl", "snapshot", "restore", "snapshot", "--data-dir", "etcd", "--name", "a",
             "--initial-cluster", f"a={peer}", "--initial-advertise-peer-urls", peer)
    if witness == "node":
        (host.data_dir / "server/store.revision").unlink()
    start_etcd([host])
    host.daemons["up"].start()
    wait_until(lambda: is_recovering(host))
    host.run_berth("volume", "create", "later", status=1)
    assert "/mnt/later" in host.list_mounts()


def restore_backup(cluster):
    """On a server that remembers nothing but its key."""
    server = cluster.server
    server.daemons["server"].kill()
    shutil.rmtree(server.data_dir)
    server.run_berth("restore", cluster.network.directory / "backup", "--data-dir", server.data_dir,
                     "--key-file", server.directory / "berth.key")
    server.daemons["server"].start()


@pytest.fixture
def cluster(make_cluster):
    """The nodes a and b and the volume `data`, as of a backup, on a driver that lists nothing."""
    cluster = make_cluster("a", "b", server_flags=SHORT_TIMEOUT, driver_flags=WITHOUT_ATTACH)
    cluster.create_volume()
    cluster.run_berth("backup", cluster.network.directory / "backup")
    return cluster


def test_revoked_token_does_not_work_again(cluster):
    revoked, kept = [cluster.run_berth_json("token", "create", "--role", "admin") for _ in range(2)]
    cluster.run_berth("backup", cluster.network.directory / "backup")
    cluster.run_berth("token", "revoke", revoked["id"])
    restore_backup(cluster)
    assert f"berth token resume {kept['id']}" in cluster.run_berth("recover").stderr
    cluster.run_berth("token", "resume", kept["id"])
    cluster.server.daemons["server"].restart()
    cluster.run_berth("node", "list", env={"BERTH_TOKEN": kept["token"]})
    assert "may have been revoked" in cluster.run_berth(
        "node", "list", env={"BERTH_TOKEN": revoked["token"]}, status=1).stderr


def wait_for_roster(host, name):
    journal = host.data_dir / "agent/journal.db-wal"
    wait_until(lambda: name.encode() in journal.read_bytes(), f"{name} in the roster")


def test_later_unresponsive_node_is_waited_for(cluster):
    late = cluster.add_agent("latecomer")
    late.run_berth("volume", "mount", "data", "/mnt/data")
    wait_for_roster(cluster["a"], "latecomer")
    late.daemons["agent"].kill()
    restore_backup(cluster)
    cluster["a"].run_berth("volume", "mount", "data", "/mnt/data", "--detach")
    cluster.wait_for_status("volume", "data", "latecomer may hold data")
    assert "latecomer has not reported" in cluster.run_berth("recover", status=1).stderr

    late.daemons["agent"].start()
    cluster.run_berth("recover")
    cluster.wait_for_status("volume", "data", "on latecomer to release data")
    late.run_berth("volume", "unmount", "data", "/mnt/data")
    wait_until(lambda: "/mnt/data" in cluster["a"].list_mounts())


def test_node_unknown_to_all_agents_requires_operator(cluster):
    for name in "ab":
        cluster[name].daemons["agent"].kill()
    late = cluster.add_agent("late")
    late.run_berth("volume", "mount", "data", "/mnt/data")
    late.daemons["agent"].kill()
    restore_backup(cluster)
    cluster["a"].daemons["agent"].start()
    cluster.run_berth("node", "fence", "b", "--is-off")  # which takes longer than the node timeout
    cluster["a"].run_berth("volume", "mount", "data", "/mnt/data", "--detach")
    cluster.wait_for_status("volume", "data", "berth node list has every node")
    assert "/mnt/data" not in cluster["a"].list_mounts()


def test_later_fence_still_stops_holders(cluster):
    a, b = cluster["a"], cluster["b"]
    a.run_berth("volume", "mount", "data", "/mnt/data")
    cluster.run_berth("backup", cluster.network.directory / "backup")
    a.daemons["agent"].kill()
    cluster.run_berth("node", "fence", "a", "--is-off")
    cluster.create_volume("marker")
    b.run_berth("run", "-v", "marker:/mnt/marker", "--", "true")  # so b has journalled the fence
    restore_backup(cluster)
    wait_until(lambda: cluster.get_node("a")["phase"] == "fenced")
    a.daemons["agent"].start()
    wait_until(lambda: "/mnt/data" not in a.list_mounts())


def test_later_removal_still_locks_node_out(cluster):
    a, b = cluster["a"], cluster["b"]
    a.daemons["agent"].stop()
    cluster.run_berth("node", "remove", "a")
    b.run_berth("run", "-v", "data:/mnt/data", "--", "true")  # so b has journalled the removal
    restore_backup(cluster)
    wait_until(lambda: "was removed before the rollback" in cluster.server.daemons["server"].log)
    start_daemon(a, "agent", "--name", "a", "--join", cluster.join)
    wait_until(lambda: "it was removed from the cluster" in a.daemons["agent"].log)


def test_nothing_is_deleted_or_placed_until_recovery_ends(cluster):
    cluster.run_berth("volume", "protect", "data")
    restore_backup(cluster)
    wait_for_node(cluster.server, "a")
    assert "berth recover" in cluster.run_berth("volume", "delete", "data", status=1).stderr
    cluster.apply_file('job "app" {\n group "all" {\n task "main" {\n driver = "raw_exec"\n'
                       'config {\n command = "sleep"\n args = ["infinity"]\n}\n}\n}\n}\n',
                       "--detach")
    wait_until(lambda: "berth recover" in json.dumps(cluster.get_job()))
    assert not cluster.list_calls(DELETE)
    cluster.run_berth("recover")
    wait_until(lambda: any(cluster.get_allocation_nodes()))
