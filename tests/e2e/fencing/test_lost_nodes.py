"""Unresponsive nodes, fencing, and nodes that return."""
import re
import shutil
import subprocess
import time

import pytest

from harness import BERTH, wait_until
from harness.fleet import start_daemon
from holders import finish_command, start_run
from mock_cluster import NODE_TIMEOUT_S, SHORT_TIMEOUT, has_running_task, make_node_calls
from mock_driver import ATTACH, DETACH, MOUNT_CALLS, UNMOUNT_CALLS, UNSTAGE


def sleep_past_node_timeout():
    """For asserting that nothing happens when the node timeout expires, which emits no event."""
    time.sleep(NODE_TIMEOUT_S + 1)


def boot_node(cluster, name):
    cluster.mock_driver.boot(cluster[name])
    cluster[name].daemons["agent"].start()


def test_node_timeout_alone_never_detaches_volume(make_cluster, network):
    cluster = make_cluster("a", server_flags=SHORT_TIMEOUT)
    disk = cluster.start_logging_job("b")
    network.partition(cluster["a"])
    cluster.wait_for_status("node", "a", "lost", "phase")
    for kind, name in [("node", "a"), ("volume", "data"), ("job", "app")]:
        cluster.wait_for_status(kind, name, "berth node fence a --is-off")
    assert (cluster.get_job()["phase"], cluster.get_job()["running"]) == ("lost", 0)
    assert [node["task_count"] for node in cluster.run_berth_json("node", "list")] == [1, 0]
    assert "no --fence-command" in cluster.run_berth("node", "fence", "a", status=2).stderr
    sleep_past_node_timeout()
    assert has_running_task(cluster["a"]) and not has_running_task(cluster["b"])

    network.heal()
    cluster.wait_for_status("node", "a", "ready", "phase")
    wait_until(lambda: [each["node"] for each in cluster.get_volume()["holders"]] == ["a"])
    assert cluster.read_task_log(disk) == ["start a"] and not cluster.list_calls()


def test_command_suggested_by_status_releases_volume_of_dead_node(make_cluster):
    cluster = make_cluster("a", server_flags=SHORT_TIMEOUT)
    disk = cluster.start_logging_job("b")
    assert "still responds" in cluster.run_berth("node", "fence", "a", "--is-off", status=1).stderr
    assert cluster.get_node("a")["phase"] == "ready"

    cluster.mock_driver.cut_power(cluster["a"])
    cluster["b"].run_berth("volume", "mount", "data", "/mnt/data", "--detach")
    cluster.wait_for_status("volume", "data", "if it is off")
    assert "still responds" not in cluster.get_node("a")["waiting"]
    status = cluster.run_berth("volume", "status", "data").stdout
    cluster.server.run_shell(re.search("run: (berth .*)", status)[1])
    cluster.wait_for_task_log(disk, "start a", "start b")
    assert cluster.list_calls() == [(DETACH, "a"), *make_node_calls("b", MOUNT_CALLS)]


def test_failed_fence_is_retried_and_success_moves_all_volumes(make_cluster, fence, network):
    cluster = make_cluster("a", server_flags=fence.flags)
    disk = cluster.start_logging_job("b")
    network.partition(cluster["a"])
    fence.finish_run(1, "the BMC is busy")
    cluster.wait_for_status("node", "a", "the BMC is busy")
    fence.wait_for_run()
    assert cluster.get_node("a")["phase"] == "fencing" and not cluster.list_calls()
    assert "being fenced" in cluster.run_berth("node", "undrain", "a", status=1).stderr

    cluster.mock_driver.cut_power(cluster["a"])
    fence.finish_run()
    cluster.wait_for_task_log(disk, "start a", "start b")
    assert cluster.list_calls() == [(DETACH, "a"), *make_node_calls("b", MOUNT_CALLS)] \
        and fence.list_runs() == ["a", "a"]

    network.heal()
    boot_node(cluster, "a")
    wait_until(lambda: not list((cluster["a"].data_dir / "agent/volumes").iterdir()), "a clean-up")
    assert cluster.get_node("a")["phase"] == "fenced" and not has_running_task(cluster["a"])
    assert "still responds" in cluster.run_berth("node", "fence", "a", "--is-off", status=1).stderr
    cluster.run_berth("node", "undrain", "a")
    cluster.run_berth("node", "drain", "b")
    cluster.wait_for_task_log(disk, "start a", "start b", "stop b", "start a")


def test_no_fence_until_another_node_waits(make_cluster, fence):
    cluster = make_cluster("a", "b", server_flags=fence.flags)
    cluster.create_volume()
    cluster["a"].run_berth("volume", "mount", "data", "/mnt/data")
    cluster.mock_driver.cut_power(cluster["a"])
    cluster.wait_for_status("node", "a", "no other node waits")
    sleep_past_node_timeout()
    assert fence.list_runs() == []
    cluster["b"].run_berth("volume", "mount", "data", "/mnt/data", "--detach")
    fence.finish_run()
    wait_until(lambda: "/mnt/data" in cluster["b"].list_mounts())


def test_no_fence_after_clean_agent_shutdown(make_cluster, fence):
    cluster = make_cluster("a", server_flags=fence.flags)
    cluster.start_logging_job("b")
    cluster["a"].daemons["agent"].stop()
    cluster["b"].run_berth("volume", "mount", "data", "/mnt/data", "--detach")
    cluster.server.daemons["server"].restart()
    cluster.wait_for_status("node", "a", "its agent stopped cleanly")
    sleep_past_node_timeout()
    assert fence.list_runs() == [] and not cluster.list_calls() and has_running_task(cluster["a"])


@pytest.mark.parametrize("absence", ["restart", "pause"])
def test_no_fence_for_one_timeout_after_server_downtime(make_cluster, fence, absence):
    cluster = make_cluster("a", server_flags=fence.flags)
    cluster.start_logging_job("b", "c")
    server = cluster.server.daemons["server"]
    leave, come = {"restart": (server.kill, server.start),
                   "pause": (server.pause, server.resume)}[absence]
    leave()
    cluster.mock_driver.cut_power(cluster["a"])
    sleep_past_node_timeout()
    back = time.monotonic()
    come()
    assert fence.wait_for_run() == "a"
    assert time.monotonic() - back >= NODE_TIMEOUT_S


def test_no_fence_while_majority_is_unresponsive(make_cluster, fence):
    cluster = make_cluster("a", server_flags=fence.flags)
    disk = cluster.start_logging_job("b", "c")
    for name in "ab":
        cluster[name].freeze()
    cluster.wait_for_status("node", "a", "most nodes stopped responding at once")
    sleep_past_node_timeout()
    assert fence.list_runs() == []

    cluster["b"].thaw()
    assert fence.wait_for_run() == "a"
    cluster.mock_driver.cut_power(cluster["a"])
    fence.finish_run()
    wait_until(lambda: len(cluster.read_task_log(disk)) == 2)


def test_node_rebooted_during_fence_gets_no_grant(make_cluster, fence):
    cluster = make_cluster("a", server_flags=fence.flags)
    disk = cluster.start_logging_job("b")
    cluster.create_volume("other")
    cluster.mock_driver.cut_power(cluster["a"])
    fence.wait_for_run()
    boot_node(cluster, "a")
    cluster.wait_for_status("node", "a", cluster["a"].boot_id, "boot_id")
    cluster["a"].run_berth("volume", "mount", "other", "/mnt/other", "--detach")
    cluster.wait_for_status("volume", "other", "being fenced")
    assert not cluster.list_calls(*MOUNT_CALLS, node="a")
    fence.finish_run()
    cluster.wait_for_task_log(disk, "start a", "start b")
    assert not cluster.list_calls(*MOUNT_CALLS, node="a")


def test_rebooted_node_starts_nothing_until_leader_confirms(make_cluster, network):
    cluster = make_cluster("a")
    disk, host = cluster.start_logging_job(), cluster["a"]
    cluster.mock_driver.cut_power(host)
    network.partition(host)
    boot_node(cluster, "a")
    host.run_berth("run", "-v", "data:/mnt/data", "--timeout", "1s", "--", "true", status=1)
    assert not has_running_task(host) and not cluster.list_calls()
    network.heal()
    cluster.wait_for_task_log(disk, "start a", "start a")


def test_fenced_node_that_still_runs_stops_and_cleans_up(make_cluster, network):
    cluster = make_cluster("a")
    disk, host = cluster.start_logging_job(), cluster["a"]
    cluster.mock_driver.inject_fault(DETACH, code="INTERNAL")
    network.partition(host)
    cluster.run_berth("node", "fence", "a", "--is-off", "--detach")
    wait_until(lambda: cluster.list_calls(DETACH))
    assert has_running_task(host)
    network.heal()
    wait_until(lambda: cluster.list_calls(UNSTAGE, code=0), "the unmount")
    assert not has_running_task(host)
    cluster.mock_driver.clear_faults()
    cluster.run_berth("node", "undrain", "a")
    wait_until(lambda: cluster.read_task_log(disk).count("start a") == 2)


@pytest.mark.parametrize("differs", ["dmi-uuid", "node-id", "late-node-id"])
def test_cloned_machine_is_not_treated_as_reboot(make_cluster, network, differs):
    cluster = make_cluster("a", server_flags=SHORT_TIMEOUT)
    disk, original, clone = cluster.start_logging_job("b"), cluster["a"], network.add_host("clone")
    original.freeze()
    shutil.copytree(original.data_dir, clone.data_dir, symlinks=True,
                    ignore=shutil.ignore_patterns("tasks", "*.sock"))
    if differs != "dmi-uuid":
        shutil.copy(original.directory / "class/dmi/id/product_uuid",
                    clone.directory / "class/dmi/id")
    cluster.wait_for_status("node", "a", "lost", "phase")
    driver = cluster.mock_driver.get_socket(original if differs == "dmi-uuid" else clone)
    late = network.directory / "late.sock"
    agent = start_daemon(clone, "agent", "--name", "a", "--join", cluster.join, "--plugin",
                         f"cloud={late if differs == 'late-node-id' else driver}")
    if differs == "late-node-id":  # until its driver answers, it passes for a rebooted original
        cluster.wait_for_status("node", "a", clone.boot_id, "boot_id")
        late.symlink_to(driver)
    wait_until(lambda: "belongs to another host" in agent.log, "the clone to be refused")
    [known] = cluster.get_node("a")["plugins"]
    assert known["plugin"]["node_id"] == "i-a", "which is what a fence command would turn off"

    original.thaw()
    cluster.wait_for_status("node", "a", "ready", "phase")
    cluster.wait_for_allocation_nodes("a")
    assert cluster.get_node("a")["boot_id"] == original.boot_id and not has_running_task(clone)
    assert cluster.read_task_log(disk) == ["start a"] and not cluster.list_calls(*UNMOUNT_CALLS)


def test_claim_of_removed_node_is_released(make_cluster):
    cluster = make_cluster("a", "b")
    cluster.create_volume()
    cluster["a"].run_berth("volume", "mount", "data", "/mnt/data")
    assert "berth node drain a" in cluster.run_berth("node", "remove", "a", status=1).stderr
    cluster.mock_driver.cut_power(cluster["a"])
    assert "--is-off" in cluster.run_berth("node", "remove", "a", status=1).stderr

    cluster.mock_driver.inject_fault(DETACH, code="NOT_FOUND",
                                     ms=500)  # as for a deleted virtual machine
    cluster.run_berth("node", "fence", "a", "--is-off", "--detach")
    reason = cluster.wait_for_status("node", "a", "--detached")
    assert "still being detached" in cluster.run_berth("node", "remove", "a", "--timeout", "1s",
                                                       status=1).stderr
    removal = cluster.server.popen(BERTH, "node", "remove", "a", stdout=subprocess.DEVNULL)
    cluster["b"].run_berth("volume", "mount", "data", "/mnt/data", "--detach")
    cluster.wait_for_status("volume", "data", "injected fault")
    assert not cluster.list_calls(ATTACH, node="b")

    cluster.mock_driver.detach(cluster.get_volume()["handle"], "a")
    cluster.mock_driver.wait_for_pending(DETACH)  # the command waits for this retry to end
    cluster.server.run_shell(reason.split("run: ")[1])
    wait_until(lambda: "/mnt/data" in cluster["b"].list_mounts())
    assert finish_command(removal) == 0
    assert [each["name"] for each in cluster.run_berth_json("node", "list")] == ["b"]


def test_fence_interrupted_by_server_crash_is_repeated(make_cluster, fence):
    cluster = make_cluster("a", server_flags=fence.flags)
    disk = cluster.start_logging_job("b")
    cluster.mock_driver.cut_power(cluster["a"])
    fence.wait_for_run()
    cluster.server.daemons["server"].kill()
    fence.finish_run()  # with no one to hear it
    cluster.server.daemons["server"].start()
    fence.wait_for_run()
    assert not cluster.list_calls()
    fence.finish_run()
    cluster.wait_for_task_log(disk, "start a", "start b")


def test_new_boot_id_releases_volume_without_fence(make_cluster):
    cluster = make_cluster("a", "b", server_flags=SHORT_TIMEOUT)
    cluster.create_volume()
    start_run(cluster["a"])
    cluster["b"].run_berth("volume", "mount", "data", "/mnt/data", "--detach")
    cluster.mock_driver.cut_power(cluster["a"])
    cluster.wait_for_status("volume", "data", "--is-off")
    boot_node(cluster, "a")
    wait_until(lambda: "/mnt/data" in cluster["b"].list_mounts())
    assert cluster.get_node("a")["phase"] == "ready"
