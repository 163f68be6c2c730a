"""A migrating ephemeral disk is durable before its task starts, and never empty after an error."""
import os
import shutil

import pytest

from harness import inject_syscall_fault, trace_syscalls, wait_until
from job_files import SLEEP_FOREVER, format_job
from job_tasks import MIGRATE, apply_job, get_allocation, get_task_status

# Each start appends its node to a file on the disk, and prints the whole file.
SCRIPT = ("cd $NOMAD_TASK_DIR; echo ${node.unique.name} >> nodes; echo nodes: $(cat nodes);"
          + SLEEP_FOREVER)
JOB = format_job(SCRIPT, group=MIGRATE + 'update { min_healthy_time = "0s" }')


def wait_for_history(fleet, node):
    """Waits until the task runs on `node`, and returns the nodes that its disk has recorded."""
    wait_until(lambda: get_allocation(fleet)["node"] == node and get_task_status(fleet)["running"])
    log = wait_until(lambda: fleet.run_berth("job", "logs", "app").stdout, "the task's output")
    return log.splitlines()[-1].split()[1:]


def wait_for_message(fleet, text):
    wait_until(lambda: text in get_task_status(fleet)["message"], f"{text!r} in the task's status")
    assert get_allocation(fleet)["state"] == "starting" and not get_task_status(fleet)["running"]


def get_directory(node):
    [directory] = node.data_dir.glob("agent/tasks/allocations/*")
    return directory


@pytest.fixture
def fleet(make_fleet):
    """The task runs on a, and b is empty."""
    fleet = make_fleet("a")
    apply_job(fleet.server, JOB)
    assert wait_for_history(fleet, "a") == ["a"]
    fleet.add_agent("b")
    return fleet


def test_failed_sync_delays_task_and_drain_until_retry_succeeds(fleet):
    with inject_syscall_fault(fleet["b"].daemons["agent"], "syncfs", "EIO"):
        fleet.run_berth("node", "drain", "a", "--detach")
        wait_for_message(fleet, "Input/output error")
        fleet.server.daemons["server"].restart()
        status = wait_until(lambda: (status := fleet.run_berth_json("node", "status", "a"))["phase"]
                            == "draining" and status)
        assert "has not yet received its ephemeral disk" in status["waiting"]
        assert "still to be copied" in fleet.run_berth("node", "remove", "a", status=1).stderr
    fleet.run_berth("node", "drain", "a")
    assert wait_for_history(fleet, "b") == ["a", "b"]
    fleet.run_berth("node", "remove", "a")


def test_disk_is_synced_before_it_is_installed_and_recorded(fleet):
    with trace_syscalls(fleet["b"].daemons["agent"], "syncfs,fsync,rename,symlink") as trace:
        fleet.run_berth("node", "drain", "a")
    calls = [call.split()[1].split("(")[0] for call in trace.calls if "/allocations/" in call]
    assert calls[:5] == ["syncfs", "rename", "fsync", "symlink", "fsync"]


def test_task_placed_again_during_failed_transfer_fetches_from_original_node(fleet):
    source = get_directory(fleet["a"]) / "disk"
    with inject_syscall_fault(fleet["a"].daemons["agent"], "%%stat", "EIO", paths=[source]):
        fleet.run_berth("node", "drain", "a", "--detach")
        wait_for_message(fleet, "Input/output error")
        fleet.add_agent("c")
        fleet.run_berth("node", "drain", "b")
        wait_until(lambda: get_allocation(fleet)["node"] == "c")
        wait_for_message(fleet, "ephemeral disk from a")
    assert wait_for_history(fleet, "c") == ["a", "c"]


def fence_source(fleet):
    fleet["a"].cut_power()
    fleet.run_berth("node", "fence", "a", "--is-off")
    wait_for_message(fleet, "berth node remove a")


def test_task_waits_for_fenced_node_and_gets_its_disk_after_reboot(fleet):
    fence_source(fleet)
    fleet["a"].boot()
    fleet["a"].daemons["driver"].start()
    fleet["a"].daemons["agent"].start()
    assert wait_for_history(fleet, "b") == ["a", "b"]


def test_removal_of_fenced_node_starts_task_empty_with_warning(fleet):
    fence_source(fleet)
    fleet.run_berth("node", "remove", "a")
    assert wait_for_history(fleet, "b") == ["b"]
    assert "starts empty" in get_task_status(fleet)["message"]
    assert "starts with an empty ephemeral disk" in fleet.run_berth("events").stdout


def test_disabling_migrate_starts_waiting_task_empty(fleet):
    with inject_syscall_fault(fleet["b"].daemons["agent"], "syncfs", "ENOSPC"):
        fleet.run_berth("node", "drain", "a", "--detach")
        wait_for_message(fleet, "No space left")
        apply_job(fleet.server, JOB.replace("migrate = true", "migrate = false"))
        assert wait_for_history(fleet, "b") == ["b"]
    fleet.run_berth("node", "drain", "a")


def test_disk_that_no_longer_exists_is_reported_as_lost(fleet):
    shutil.rmtree(get_directory(fleet["a"]) / "disk")
    fleet.run_berth("node", "drain", "a")
    assert wait_for_history(fleet, "b") == ["b"]
    assert "no longer has it" in get_task_status(fleet)["message"]


def test_sticky_disk_of_first_start_survives_reboot(fleet):
    fleet.run_berth("node", "drain", "b")
    fleet["a"].reboot()
    fleet["a"].daemons["driver"].start()
    fleet["a"].daemons["agent"].start()
    nodes = get_directory(fleet["a"]) / "disk/tasks/work/local/nodes"
    wait_until(lambda: fleet.run_berth("job", "logs", "app",
                                       status=None).stdout.count("nodes:") == 2)
    assert nodes.read_text().split() == ["a", "a"]


def test_event_loop_thread_does_not_modify_task_directories(fleet):
    source, target = (fleet[name].daemons["agent"] for name in "ab")
    with trace_syscalls(source, "%file") as sent, trace_syscalls(target, "%file") as received:
        fleet.run_berth("node", "drain", "a")
        wait_for_history(fleet, "b")
    for agent, trace in (source, sent), (target, received):
        thread_ids = {int(call.split()[0]) for call in trace.calls
                      if "/agent/tasks/" in call and "/status" not in call}
        assert thread_ids and agent.pid not in thread_ids


def test_disk_of_waiting_task_does_not_expire(fleet):
    source = fleet["a"]
    directory = get_directory(source)
    fleet.run_berth("node", "drain", "b")
    fleet.run_berth("node", "drain", "a", "--force")
    source.daemons["agent"].stop()
    unused = [directory.with_name(f"unused{index}") for index in range(16)]
    for path in directory, *unused:
        path.mkdir(exist_ok=True)
        os.utime(path, (0, 0))
    source.daemons["agent"].start()
    wait_until(lambda: not any(path.exists() for path in unused), "unused directories to expire")
    fleet.run_berth("node", "undrain", "b")
    assert wait_for_history(fleet, "b") == ["a", "b"]

    source.daemons["agent"].stop()
    os.utime(directory, (0, 0))
    source.daemons["agent"].start()
    wait_until(lambda: not directory.exists(), "the outdated copy to expire")
