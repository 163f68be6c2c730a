"""Planned moves: drains and job updates."""
import pytest

from harness import wait_until
from holders import finish_command, start_run
from mock_cluster import (LOGGING_SCRIPT, SHORT_TIMEOUT, format_constraint, format_logging_job,
                          has_running_task, make_node_calls)
from mock_driver import ATTACH, DETACH, MOUNT_CALLS, UNMOUNT_CALLS

PER_ALLOC = """per_alloc = true
access_mode = "single-node-single-writer"
attachment_mode = "file-system"
create {}"""
MIGRATING_SCRIPT = """
    echo ${node.unique.name} >> $NOMAD_ALLOC_DIR/data/route
    cp $NOMAD_ALLOC_DIR/data/route /mnt/data/route""" + LOGGING_SCRIPT


def list_handles(cluster, count=2):
    return [cluster.get_volume(f"data[{index}]")["handle"] for index in range(count)]


@pytest.mark.parametrize("cause", ["drain", "update"])
def test_drain_handover_detaches_once_then_attaches_once(make_cluster, cause):
    cluster = make_cluster("a")
    mock_driver, group = cluster.mock_driver, "count = 2\nephemeral_disk { migrate = true }\n"
    cluster.apply_file(format_logging_job(fields=PER_ALLOC, group=group, script=MIGRATING_SCRIPT))
    disks = list_handles(cluster)
    for disk in disks:
        cluster.wait_for_task_log(disk, "start a")
    cluster.add_agent("b")
    mock_driver.clear_events()

    mock_driver.inject_fault(DETACH, hang=True)
    if cause == "drain":
        cluster.run_berth("node", "drain", "a", "--detach")
    else:
        group += format_constraint("node.unique.name", "b")
        cluster.apply_file(format_logging_job(fields=PER_ALLOC, group=group,
                                              script=MIGRATING_SCRIPT), "--detach")
    [slow] = mock_driver.wait_for_pending(DETACH)
    cluster.wait_for_status("job", "app", "detaching from a")
    assert cluster.read_task_log(slow["volume"]) == ["start a", "stop a"]
    assert not mock_driver.list_events(ATTACH) and cluster.get_allocation_nodes().count("a") == 1
    wait_until(lambda: list(cluster["b"].data_dir.rglob("route")), "the copy, during the detach")

    mock_driver.clear_faults()
    cluster.wait_for_allocation_nodes("b", "b")
    for disk in disks:
        cluster.wait_for_task_log(disk, "start a", "stop a", "start b")
        assert cluster.list_calls(volume=disk) == \
            make_node_calls("a", UNMOUNT_CALLS) + make_node_calls("b", MOUNT_CALLS)
        assert (mock_driver.get_data_directory(disk) / "route").read_text() == "a\nb\n"
    assert {call["code"] for call in mock_driver.list_events()} == {0}
    assert [event["text"] for event in cluster.get_job()["history"] if event["problem"]] == []


def test_drain_completes_on_detach_and_persists_until_undrain(make_cluster):
    cluster = make_cluster("a")
    disk = cluster.start_logging_job("b")
    cluster.mock_driver.inject_fault(DETACH, hang=True)
    cluster.run_berth("node", "drain", "a", "--detach")
    cluster.mock_driver.wait_for_pending(DETACH)
    assert "data: detaching from a" in cluster.run_berth("node", "drain", "a", "--timeout", "1s",
                                                         status=1).stderr
    cluster.mock_driver.clear_faults()
    cluster.run_berth("node", "drain", "a")
    assert cluster.get_node("a")["phase"] == "drained"
    assert "a" not in cluster.mock_driver.list_volumes()[disk]["nodes"]

    cluster.create_volume("other")
    cluster["a"].run_berth("volume", "mount", "other", "/mnt/other", "--detach")
    cluster.server.daemons["server"].restart()
    cluster.wait_for_status("volume", "other", "berth node undrain a")
    cluster.run_berth("node", "undrain", "a")
    wait_until(lambda: "/mnt/other" in cluster["a"].list_mounts())
    cluster.wait_for_task_log(disk, "start a", "stop a", "start b")


def test_task_without_eligible_node_stops_only_by_force(make_cluster):
    cluster = make_cluster("a", zones={"far": "b"})
    disk = cluster.start_logging_job("far")
    cluster.run_berth("node", "drain", "a", "--detach")
    reason = cluster.wait_for_status("node", "a", "no eligible node")
    assert "--force" in reason and "far: it cannot use data: its topology is" in reason
    assert cluster.read_task_log(disk) == ["start a"] and not cluster.list_calls()

    cluster.run_berth("node", "drain", "a", "--force")
    assert cluster.read_task_log(disk) == ["start a", "stop a"] \
        and cluster.list_calls() == make_node_calls("a", UNMOUNT_CALLS)
    cluster.add_agent("b")
    cluster.wait_for_task_log(disk, "start a", "stop a", "start b")


def test_drain_reports_unmovable_holders(make_cluster):
    cluster = make_cluster("a")
    host = cluster["a"]
    cluster.create_volume()
    host.run_berth("volume", "mount", "data", "/mnt/held")
    command = start_run(host)
    cluster.run_berth("node", "drain", "a", "--detach")
    reason = cluster.wait_for_status("node", "a", "cannot move")
    assert "/mnt/held" in reason and "command sh" in reason
    assert command.poll() is None and "/mnt/held" in host.list_mounts()

    cluster.run_berth("node", "drain", "a", "--force")
    assert finish_command(command) != 0 and "/mnt/held" not in host.list_mounts()
    assert cluster.mock_driver.get_report()["attached"] == 0


def test_undrain_during_move_leaves_one_task(make_cluster):
    cluster = make_cluster("a")
    disk = cluster.start_logging_job("b")
    cluster.mock_driver.inject_fault(DETACH, hang=True)
    cluster.run_berth("node", "drain", "a", "--detach")
    cluster.mock_driver.wait_for_pending(DETACH)
    cluster.run_berth("node", "drain", "b")
    cluster.run_berth("node", "undrain", "a")
    cluster.mock_driver.clear_faults()
    cluster.wait_for_task_log(disk, "start a", "stop a", "start a")
    assert cluster.list_calls() == make_node_calls("a", UNMOUNT_CALLS + MOUNT_CALLS) \
        and not has_running_task(cluster["b"])


def test_volume_is_paused_drained_and_resumed(make_cluster):
    cluster = make_cluster("a")
    disk = cluster.start_logging_job()
    cluster.run_berth("volume", "pause", "data")
    cluster["a"].run_berth("volume", "mount", "data", "/mnt/late", "--detach")
    cluster.wait_for_status("volume", "data", "berth volume resume data")
    assert cluster.read_task_log(disk) == ["start a"] \
        and "/mnt/late" not in cluster["a"].list_mounts()

    cluster.run_berth("volume", "drain", "data")
    assert cluster.read_task_log(disk) == ["start a", "stop a"] \
        and cluster.list_calls() == make_node_calls("a", UNMOUNT_CALLS)
    cluster.wait_for_status("job", "app", "paused")
    cluster.run_berth("volume", "resume", "data")
    cluster.wait_for_task_log(disk, "start a", "stop a", "start a")
    wait_until(lambda: "/mnt/late" in cluster["a"].list_mounts())


def test_rolling_update_keeps_nodes_and_halts_on_task_failure(make_cluster):
    cluster = make_cluster("a")
    group = 'count = 3\nrestart { attempts = 0 }\n'
    cluster.apply_file(format_logging_job(fields=PER_ALLOC, group=group))
    disks = list_handles(cluster, 3)
    for disk in disks:
        cluster.wait_for_task_log(disk, "start a")
    cluster.mock_driver.clear_events()
    cluster.apply_file(format_logging_job(fields=PER_ALLOC, group=group, version=2))
    updated = ["start a", "stop a", "start a"]
    for disk in disks:
        cluster.wait_for_task_log(disk, *updated)
    assert not cluster.list_calls(), "a task that stays on its host takes over the mount"

    broken = format_logging_job(fields=PER_ALLOC, group=group, script="exit 3",
                                top='update { min_healthy_time = "1m" }')
    rejection = cluster.apply_file(broken, status=1).stderr
    assert "halted" in rejection and "3" in rejection
    cluster.server.daemons["server"].restart()
    cluster.wait_for_status("node", "a", "ready", "phase")
    assert cluster.get_job()["phase"] == "halted" and cluster.get_allocation_nodes().count("a") == 2
    assert [cluster.read_task_log(disk) for disk in disks].count(updated) == 2

    cluster.apply_file(format_logging_job(fields=PER_ALLOC, group=group, version=2))
    assert cluster.get_allocation_nodes() == ["a"] * 3
    assert [cluster.read_task_log(disk) for disk in disks].count(updated) == 2


def test_tasks_sharing_volume_move_and_update_together(make_cluster):
    cluster = make_cluster("a")
    disk = cluster.create_volume()
    cluster.add_agent("b")
    cluster.apply_file(format_logging_job(group="count = 2"))
    old = cluster.get_allocation_nodes()[0]
    new = {"a": "b", "b": "a"}[old]
    cluster.wait_for_task_log(disk, *[f"start {old}"] * 2)
    cluster.run_berth("node", "drain", old)
    history_text = [f"start {old}", f"stop {old}", f"start {new}"]
    cluster.wait_for_task_log(disk, *(line for line in history_text for _ in range(2)))
    cluster.apply_file(format_logging_job(group="count = 2", version=2))
    history_text += [f"stop {new}", f"start {new}"]
    cluster.wait_for_task_log(disk, *(line for line in history_text for _ in range(2)))


def test_stopped_job_is_listed_until_disks_are_detached(make_cluster):
    cluster = make_cluster("a")
    cluster.start_logging_job()
    cluster.mock_driver.inject_fault(DETACH, code="INTERNAL")
    cluster.run_berth("job", "stop", "app", "--detach")
    cluster.wait_for_status("job", "app", "data: detaching from a failed")
    cluster.mock_driver.clear_faults()
    wait_until(lambda: not cluster.run_berth_json("job", "list"))
    assert cluster.mock_driver.get_report()["attached"] == 0


def test_task_moves_to_third_node_if_target_fails(make_cluster):
    cluster = make_cluster("a", server_flags=SHORT_TIMEOUT)
    disk = cluster.start_logging_job("b")
    cluster.mock_driver.inject_fault(DETACH, hang=True)
    cluster.run_berth("node", "drain", "a", "--detach")
    cluster.mock_driver.wait_for_pending(DETACH)
    cluster.mock_driver.cut_power(cluster["b"])
    cluster.add_agent("c")
    cluster.wait_for_status("node", "b", "lost", "phase")
    cluster.mock_driver.clear_faults()
    cluster.wait_for_task_log(disk, "start a", "stop a", "start c")
