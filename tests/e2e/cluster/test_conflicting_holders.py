"""Conflicting claims on one volume from several nodes."""
import signal
import subprocess

import pytest

from harness import BERTH, wait_until
from holders import finish_command, start_run
from mock_cluster import has_running_task, make_node_calls, wait_for_plugin
from mock_driver import ATTACH, DETACH, MOUNT_CALLS, NODE_EXPAND, UNMOUNT_CALLS, UNSTAGE, ZONE_KEY


def mount_volume(host, *flags, name="data"):
    host.run_berth("volume", "mount", name, f"/mnt/{name}", *flags)


def unmount_volume(host, *flags):
    host.run_berth("volume", "unmount", "data", "/mnt/data", *flags)


def test_mount_does_not_take_volume_from_its_holder(make_cluster):
    cluster = make_cluster("a", "b")
    cluster.create_volume()
    first = start_run(cluster["a"], script="echo ready; cat; echo last > /mnt/data/words")
    second = cluster["b"].popen(BERTH, "run", "-v", "data:/mnt/data", "--", "cat",
                                "/mnt/data/words", stdout=subprocess.PIPE)
    reason = cluster.wait_for_status("volume", "data", "on a to release data")
    assert "command sh" in reason and not cluster.list_calls(*UNMOUNT_CALLS)
    assert finish_command(first) == 0
    assert second.communicate(timeout=60)[0] == "last\n"


@pytest.mark.parametrize("mode, at_once", [("single-node-writer", 1),
                                           ("multi-node-single-writer", 1),
                                           ("multi-node-multi-writer", 3)])
def test_concurrent_claims_never_exceed_access_mode(make_cluster, mode, at_once):
    cluster = make_cluster("a", "b", "c")
    cluster.create_volume("data", "--access", mode)
    server = cluster.server.daemons["server"]
    server.pause()  # so that it finds all the claims at once
    for host in cluster.agents:
        host.popen(BERTH, "volume", "mount", "data", "/mnt/data", stdout=subprocess.DEVNULL)
    server.resume()
    wait_until(lambda: len(cluster.get_volume()["holders"]) == 3)
    assert sum(each["granted"] for each in cluster.get_volume()["holders"]) == at_once
    for holder in cluster.get_volume()["holders"]:  # oldest first
        host = cluster[holder["node"]]
        wait_until(lambda: "/mnt/data" in host.list_mounts())
        assert len(cluster.get_volume()["nodes"]) <= at_once
        unmount_volume(host, "--detach")


def test_two_claims_on_two_volumes_do_not_deadlock(make_cluster):
    cluster = make_cluster("a", "b", "c")
    for name in "xy":
        cluster.create_volume(name)
        mount_volume(cluster["c"], name=name)
    competitors = [cluster[host].popen(BERTH, "run", "-v", f"{one}:/mnt/1", "-v", f"{two}:/mnt/2",
                                       "--", "true") for host, one, two in ("axy", "byx")]
    wait_until(lambda: len(cluster.get_volume("x")["holders"]) == 3)
    for name in "xy":
        cluster["c"].run_berth("volume", "unmount", name, f"/mnt/{name}")
    assert [finish_command(competitor) for competitor in competitors] == [0, 0]


def test_attach_waits_for_pending_detach(make_cluster):
    cluster = make_cluster("a", "b", driver_flags=["--detach-ms", 300])
    cluster.create_volume()
    mount_volume(cluster["a"])
    cluster.mock_driver.clear_events()
    unmount_volume(cluster["a"], "--detach")
    mount_volume(cluster["b"])
    assert cluster.list_calls() == \
        make_node_calls("a", UNMOUNT_CALLS) + make_node_calls("b", MOUNT_CALLS)


@pytest.mark.parametrize("fault", [{"code": "INTERNAL"}, {"code": "NOT_FOUND"},
                                   {"code": "DEADLINE_EXCEEDED", "applied": True}], ids=str)
def test_failed_detach_is_not_treated_as_done(make_cluster, fault):
    cluster = make_cluster("a", "b")
    cluster.create_volume()
    mount_volume(cluster["a"])
    mount_volume(cluster["b"], "--detach")
    cluster.mock_driver.inject_fault(DETACH, **fault)
    unmount_volume(cluster["a"], "--detach")
    wait_until(lambda: len(cluster.list_calls(DETACH)) >= 3)
    cluster.wait_for_status("volume", "data", "injected fault")
    assert not cluster.list_calls(ATTACH, node="b")
    cluster.mock_driver.clear_faults()
    wait_until(lambda: "/mnt/data" in cluster["b"].list_mounts())


def test_delete_waits_until_volume_is_unstaged(make_cluster):
    cluster = make_cluster("a", "b", driver_flags=["--without", "attach,list-attachments"])
    cluster.create_volume("data", "--access", "multi-node-multi-writer")
    cluster.mock_driver.inject_fault(UNSTAGE, node="b", hang=True)
    for host in cluster.agents:
        mount_volume(host)
    unmount_volume(cluster["a"])
    assert "on b" in cluster.run_berth("volume", "delete", "data", status=1).stderr
    unmount_volume(cluster["b"], "--detach")
    cluster.mock_driver.wait_for_pending(UNSTAGE)
    cluster.run_berth("volume", "delete", "data", "--detach")
    cluster.wait_for_status("volume", "data", "unmounting on b")
    assert cluster.mock_driver.list_volumes()
    cluster.mock_driver.clear_faults()
    wait_until(lambda: not cluster.mock_driver.list_volumes())


def test_node_expansion_runs_on_every_holding_node(make_cluster, network):
    cluster = make_cluster("a", "b")
    cluster.create_volume("data", "--access", "multi-node-multi-writer")
    for host in cluster.agents:
        mount_volume(host)
    cluster["b"].daemons["agent"].stop()
    cluster.run_berth("volume", "expand", "data", "5GiB", "--detach")
    wait_until(lambda: cluster.list_calls(NODE_EXPAND))
    cluster.server.daemons["server"].restart(signal.SIGKILL)
    cluster["b"].daemons["agent"].start()
    cluster.run_berth("volume", "expand", "data", "5GiB")
    assert {node for _, node in cluster.list_calls(NODE_EXPAND, code=0)} == {"a", "b"}


def test_volume_is_attached_only_in_matching_topology(make_cluster):
    cluster = make_cluster("a", "b", "c", zones={"b": "b", "c": "c"})
    cluster.mock_driver.add_volume("disk", zone="b")
    cluster.apply_file(f"""
        id = "data"
        external_id = "disk"
        topology_request {{
          required {{
            topology {{ segments = {{ "{ZONE_KEY}" = "a", rack = "7" }} }}
            topology {{ segments = {{ "{ZONE_KEY}" = "b" }} }}
          }}
        }}""")
    assert sorted(each["node"] for each in cluster.get_volume()["ruled_out"]) == ["a", "c"]
    mount_volume(cluster["a"], "--detach")
    mount_volume(cluster["b"])
    assert cluster.list_calls(ATTACH) == [(ATTACH, "b")]


def test_restarted_daemon_waits_for_plugin(make_cluster, network):
    cluster = make_cluster("a")
    disk, host = cluster.start_logging_job("b"), cluster["a"]
    network.partition(host)
    cluster.mock_driver.daemon.pause()
    host.daemons["agent"].restart(signal.SIGKILL)
    network.heal()
    cluster.server.daemons["server"].restart(signal.SIGKILL)
    cluster.wait_for_status("node", "a", "ready", "phase")
    cluster.mock_driver.daemon.resume()
    wait_for_plugin(cluster, "a")
    cluster.wait_for_allocation_nodes("a")
    assert cluster.read_task_log(disk) == ["start a"] and not cluster.list_calls(*UNMOUNT_CALLS)


def test_partitioned_server_does_not_grant_from_stale_state(make_cluster, network):
    """The task moves while one server is cut off, and its old host can then reach only that one."""
    cluster = make_cluster("a", etcd=True)
    disk, host, stale = cluster.start_logging_job("b"), cluster["a"], cluster.get_leader()
    cluster.mock_driver.cut_power(host)
    network.partition(stale, host)
    cluster.follow_leader(without=stale)
    wait_until(lambda: cluster.server.try_run(BERTH, "node", "fence", "a", "--is-off"))
    cluster.wait_for_task_log(disk, "start a", "start b")

    cluster.mock_driver.boot(host)
    host.daemons["agent"].start()
    host.run_berth("run", "-v", "data:/mnt/data", "--timeout", "2s", "--", "true", status=1)
    assert not has_running_task(host)
    network.heal()
    cluster.wait_for_status("node", "a", host.boot_id, "boot_id")
    assert not has_running_task(host) and not cluster.list_calls(*MOUNT_CALLS, node="a")
    assert cluster.read_task_log(disk) == ["start a", "start b"]
