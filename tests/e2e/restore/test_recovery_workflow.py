"""From a rollback of the store, through `berth recover`, to normal operation."""
import shutil

from harness import BERTH, IMAGE, start_docker, wait_until
from harness.fleet import start_daemon, start_etcd, start_up, wait_for_leader, wait_for_node
from recovery import (create_volume, is_recovering, keep_only_pool, read_content, remove_store,
                      write_content)


def test_new_cluster_on_used_pool_gives_docker_no_empty_volume(up_host):
    create_volume(up_host, "old", "content")
    keep_only_pool(up_host)
    start_docker(up_host)
    command = ["docker", "run", "--rm", "--network=none", "-v", "old:/v", IMAGE, "cat", "/v/file"]
    assert "berth recover" in up_host.run(*command, status=125).stderr
    up_host.run_berth("recover")
    assert up_host.run(*command).stdout == "content"
    up_host.daemons["up"].restart()
    assert not is_recovering(up_host)


def test_new_cluster_on_absent_pool_starts_in_recovery(up_host):
    create_volume(up_host, "old", "content")
    up_host.daemons["up"].stop()
    up_host.run_shell(
        f"cd {up_host.data_dir}; mv pool ../drive; ln -s /mnt/pool pool; rm -r server pool.id "
        "agent/journal.db*")
    up_host.daemons["up"].start()
    assert is_recovering(up_host)


def test_new_cluster_on_empty_pool_starts_no_recovery(up_host):
    create_volume(up_host, "old", "content")
    up_host.run_berth("volume", "delete", "old")
    keep_only_pool(up_host)
    assert not is_recovering(up_host)


def test_unregistered_snapshot_is_restored_by_id(up_host):
    create_volume(up_host, "data", "earlier")
    up_host.run_berth("snapshot", "create", "data", "monday")
    write_content(up_host, "data", "later")
    keep_only_pool(up_host)
    up_host.run_berth("recover")
    handle = up_host.run_berth_json("volume", "status", "data")["handle"]
    record_path = up_host.run_shell(f"grep -l {handle} {up_host.data_dir}/pool/snapshots/*.record")
    snapshot_id = record_path.rpartition("/")[2].removesuffix(".record")
    up_host.run_berth("apply",
                      up_host.write_file("copy.hcl",
                                         f'volume "copy" {{ snapshot_id = "{snapshot_id}" }}'))
    up_host.run_shell(f"rm {up_host.data_dir}/pool/snapshots/{snapshot_id}.*")
    assert [read_content(up_host, name) for name in ("copy", "data")] == ["earlier", "later"]


def test_protection_from_after_backup_returns(up_host):
    for name in ("kept", "draft", "replaced"):
        up_host.run_berth("volume", "create", name, "--size", "1MiB")
    up_host.run_berth("backup", "old.backup")
    up_host.run_berth("volume", "rename", "draft", "renamed")
    up_host.run_berth("volume", "delete", "replaced")
    up_host.run_berth("volume", "create", "replaced", "--size", "1MiB")
    for name in ("kept", "renamed"):
        up_host.run_berth("volume", "protect", name)
    wait_until(lambda: up_host.run_shell(
        f"grep -l delete_protection {up_host.data_dir}/pool/volumes/*.record " "| wc -l") == "2")
    up_host.daemons["up"].stop()
    up_host.run_berth("restore", "old.backup", "--replace", "--data-dir", up_host.data_dir)
    up_host.daemons["up"].start()

    assert "deregister its volume" in up_host.run_berth("recover", status=1).stderr
    up_host.run_berth("volume", "deregister", "replaced")
    up_host.run_berth("recover")
    for name in ("kept", "renamed"):
        assert "unprotect" in up_host.run_berth("volume", "delete", name, status=1).stderr
    up_host.run_berth("volume", "delete", "replaced")


def mount_and_lose_store(host):
    create_volume(host, "data", "content")
    host.run_berth("volume", "mount", "data", "/mnt/data")
    host.daemons["up"].kill()
    remove_store(host.data_dir / "server")


def test_mount_from_before_reboot_returns_after_recovery(up_host):
    mount_and_lose_store(up_host)
    up_host.run("sync", "--file-system", "/mnt/data")
    up_host.reboot()
    up_host.daemons["up"].start()
    wait_for_node(up_host, "a")
    up_host.run_berth("recover")
    wait_until(lambda: "/mnt/data" in up_host.list_mounts())
    assert up_host.run_shell("cat /mnt/data/file") == "content"


def test_doctor_does_not_advise_unmounting_recovered_volume(up_host):
    mount_and_lose_store(up_host)
    up_host.daemons["up"].start()
    up_host.run_berth("recover")
    findings = up_host.run_berth_json("doctor", "--data-dir", up_host.data_dir, status=None)
    assert [each["finding"] for each in findings if each["check"] == "mounts"] \
        == ["none is left over"]


def test_agent_joins_replacement_of_lost_store(make_fleet):
    fleet = make_fleet("a")
    host, server = fleet["a"], fleet.server
    fleet.run_berth("volume", "create", "data", "--size", "64MiB")
    host.run_berth("volume", "mount", "data", "/mnt/data")
    host.run_shell("printf content > /mnt/data/file")
    server.daemons["server"].kill()
    remove_store(server.data_dir / "server")
    server.daemons["server"].start()
    token = fleet.run_berth("token", "create", "--role", "node").stdout.strip()

    host.daemons["agent"].stop()
    flags = ["--name", "a", "--join", fleet.join, "--token", token,
             "--plugin", "pool=/run/pool.sock"]
    rejection = host.run_berth("agent", "--data-dir", host.data_dir, *flags, status=2).stderr
    host.run_shell(rejection.split("run: ")[1])
    start_daemon(host, "agent", *flags)
    wait_for_node(server, "a")
    fleet.run_berth("recover")
    host.run_berth("volume", "unmount", "data")
    assert read_content(host, "data") == "content"


def test_full_disk_without_revision_file_starts_no_recovery(host):
    """As at the first start after an upgrade."""
    host.run_shell(f"mkdir {host.data_dir}; mount -t tmpfs -o size=64m none {host.data_dir}")
    daemon = start_up(host)
    host.run_berth("volume", "create", "data", "--size", "1MiB", "--fs", "ext4")
    daemon.stop()
    host.run_shell(f"cd {host.data_dir}; rm server/store.revision; ! cat /dev/zero > filler")
    daemon.start()
    host.run_berth("volume", "delete", "data")
    assert not is_recovering(host)


def save_etcd_snapshot(fleet):
    host, path = fleet.server, fleet.network.directory / "etcd.snapshot"
    host.run("etcdctl", "--endpoints", f"http://{host.address}:2379", "snapshot", "save", path)
    return path


def restore_etcd_snapshot(hosts, path):
    members = ",".join(f"{host.name}=http://{host.address}:2380" for host in hosts)
    for host in hosts:
        host.daemons["etcd"].kill()
    for host in hosts:
        shutil.rmtree(host.directory / "etcd")
        host.run("etcdctl", "snapshot", "restore", path, "--data-dir", "etcd", "--name", host.name,
                 "--initial-cluster", members,
                 "--initial-advertise-peer-urls", f"http://{host.address}:2380")
    start_etcd(hosts)


def roll_back_etcd(fleet, make_change):
    """Loses the commits of `make_change`. Returns their leader, which is left stopped."""
    leader = fleet.get_leader()
    path = save_etcd_snapshot(fleet)
    make_change()
    followers = [host for host in fleet.servers if host is not leader]
    for host in [*followers, leader]:
        host.daemons["server"].stop()
    restore_etcd_snapshot(fleet.servers, path)
    for host in followers:
        host.daemons["server"].start()
    fleet.server = wait_for_leader(followers)
    return leader


def test_follower_reports_rollback_of_etcd(make_fleet):
    fleet = make_fleet(etcd=True)
    former_leader = roll_back_etcd(fleet,
                                   lambda: fleet.run_berth("token", "create", "--role", "read"))
    former_leader.daemons["server"].start()
    wait_until(lambda: is_recovering(fleet.server))
    wait_until(lambda: fleet.server.try_run(BERTH, "recover"))
    for _ in fleet.servers:
        leader = fleet.get_leader()
        leader.daemons["server"].stop()
        fleet.follow_leader(without=leader)
        leader.daemons["server"].start()
        leader.run_berth("token", "create", "--role", "read")
        assert not is_recovering(leader)


def test_node_reports_rollback_of_etcd_with_one_election(make_fleet):
    fleet = make_fleet("a", etcd=True)
    former_leader = roll_back_etcd(fleet, lambda: create_volume(fleet["a"], "later", "content"))
    wait_until(lambda: is_recovering(fleet.server))
    wait_until(lambda: fleet.server.try_run(BERTH, "recover"))
    assert sum(host.daemons["server"].log.count("the store has lost changes")
               for host in fleet.servers) == 1
    former_leader.daemons["server"].start()
    assert read_content(fleet["a"], "later") == "content"
    assert not is_recovering(former_leader)


def test_each_rollback_of_etcd_under_running_servers_is_detected(make_fleet):
    fleet = make_fleet("a", etcd=True)
    for name in ("first", "second"):
        path = save_etcd_snapshot(fleet)
        fleet["a"].run_berth("volume", "create", name, "--size", "1MiB")
        restore_etcd_snapshot(fleet.servers, path)
        wait_until(lambda: is_recovering(fleet.server))
        wait_until(lambda: fleet.server.try_run(BERTH, "recover"))
        assert fleet.run_berth_json("volume", "status", name)["state"] == "ready"
