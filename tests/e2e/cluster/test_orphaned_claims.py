"""Claims whose holder is gone."""
import os
import signal

import pytest

from harness import wait_until
from holders import finish_command, start_run
from mock_cluster import SHORT_TIMEOUT
from mock_driver import ATTACH, DETACH, UNMOUNT_CALLS, UNPUBLISH, UNSTAGE

COUNT = 40


def count_threads(daemon):
    return len(os.listdir(f"/proc/{daemon.pid}/task"))


@pytest.mark.parametrize("store", ["sqlite", "etcd"])
def test_claim_reaper_releases_orphaned_claims_across_leader_change(make_cluster, store):
    cluster = make_cluster("a", etcd=store == "etcd")
    mock_driver, host = cluster.mock_driver, cluster["a"]
    names = ["data", *(f"v{number}" for number in range(1, COUNT))]
    cluster.apply_file("".join(f'volume "{name}" {{}}\n' for name in names))
    holder = start_run(host, *(f"--volume={name}:/mnt/{name}" for name in names[1:]))

    def replace_leader():
        former = cluster.get_leader()
        if store == "sqlite":
            former.daemons["server"].restart(signal.SIGKILL)
        else:
            former.daemons["server"].stop()
            cluster.follow_leader(without=former)
            former.daemons["server"].start()

    # No event tells of the holder's end.
    host.daemons["agent"].kill()
    finish_command(holder)
    mock_driver.inject_fault(UNSTAGE, hang=True)
    mock_driver.clear_events()
    host.daemons["agent"].start()
    wait_until(lambda: len(mock_driver.list_pending_calls(UNSTAGE)) == COUNT)
    assert count_threads(cluster.get_leader().daemons["server"]) < COUNT / 4
    replace_leader()
    cluster.wait_for_status("volume", "data", "unmounting on a")
    assert not mock_driver.list_events(DETACH)

    host.daemons["agent"].pause()
    mock_driver.clear_faults()
    mock_driver.inject_fault(DETACH, hang=True)
    host.daemons["agent"].resume()
    wait_until(lambda: len(mock_driver.list_pending_calls(DETACH)) == COUNT)
    unmounts = mock_driver.list_events(UNPUBLISH, UNSTAGE)
    replace_leader()
    wait_until(lambda: len(mock_driver.list_events(DETACH)) >= COUNT
               and len(mock_driver.list_pending_calls(DETACH)) == COUNT,
               "the former leader's calls to end, and the next one's to begin")
    mock_driver.clear_faults()
    wait_until(lambda: not cluster.get_node("a")["attachments"])
    assert mock_driver.list_events(UNPUBLISH, UNSTAGE) == unmounts, "a finished step is durable"
    assert len(mock_driver.list_events(DETACH, code=0)) == COUNT \
        and mock_driver.get_report()["attached"] == 0
    assert {rpc for rpc, _ in cluster.list_calls()} == set(UNMOUNT_CALLS)


def test_resync_removes_plugins_of_dead_node(make_cluster):
    cluster = make_cluster("a", "b", server_flags=["--sweep-every", "100ms", *SHORT_TIMEOUT])
    cluster.create_volume()
    cluster["b"].run_berth("volume", "mount", "data", "/mnt/data")
    cluster.mock_driver.clear_events()
    cluster.mock_driver.cut_power(cluster["a"])
    cluster.run_berth("node", "fence", "a", "--is-off")
    wait_until(lambda: cluster.run_berth_json("plugin", "status", "cloud")["node_count"] == 1)
    assert "/mnt/data" in cluster["b"].list_mounts() and not cluster.list_calls()


@pytest.mark.parametrize("reboots", [False, True])
def test_claim_withdrawn_during_its_attach_needs_no_node_call(make_cluster, reboots):
    cluster = make_cluster("a")
    mock_driver, host = cluster.mock_driver, cluster["a"]
    directories = host.data_dir / "agent/volumes"
    cluster.create_volume()
    mock_driver.inject_fault(ATTACH, hang=True)
    host.run_berth("volume", "mount", "data", "/mnt/data", "--detach")
    wait_until(lambda: any(directories.iterdir()), "the host to prepare the mount")
    host.daemons["agent"].stop()
    if reboots:
        mock_driver.reboot(host)
    host.daemons["agent"].start()
    host.run_berth("volume", "unmount", "data", "/mnt/data", "--detach")
    wait_until(lambda: not cluster.get_volume()["holders"], "the claim to end")
    mock_driver.clear_faults()
    wait_until(lambda: not cluster.get_volume()["attachments"] and not any(directories.iterdir()))
    assert cluster.list_calls(UNPUBLISH, UNSTAGE) == []
