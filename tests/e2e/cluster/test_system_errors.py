"""A failed system call stops no daemon, and is never read as absence or success."""
import signal
from pathlib import Path

import pytest

from api_client import Api
from harness import BERTH, inject_syscall_fault, start_docker, start_up, wait_until
from harness.fleet import SOCKET
from job_files import SLEEP_FOREVER, format_job
from job_tasks import apply_job, find_processes, get_allocation, get_task_status, wait_for_log


def restart_with_fault(host, syscalls, error, **options):
    """Restarts `berth up`, stopped before its exec. Resume it inside the returned context."""
    previous = host.daemons["up"]
    previous.stop()
    daemon = host.start_daemon("up", "sh", "-c", 'kill -STOP $$; exec "$@"', "sh",
                               *previous.command)
    wait_until(lambda: ") T " in Path(f"/proc/{daemon.pid}/stat").read_text(), "sh to stop")
    daemon.is_paused = True
    return inject_syscall_fault(daemon, syscalls, error, follow_exec=True, **options)


def resume_until_ready(host):
    host.daemons["up"].resume()
    wait_until(lambda: host.is_listening(SOCKET) and host.try_run(BERTH, "node", "status",
                                                                  host.name))


def test_daemon_waits_while_no_thread_can_start(up_host):
    with restart_with_fault(up_host, "clone,clone3", "EAGAIN") as fault:
        up_host.daemons["up"].resume()
        fault.wait_for_hit(5)
    assert "cannot start a worker thread" in up_host.daemons["up"].log
    resume_until_ready(up_host)
    up_host.run_berth("volume", "create", "data")


def test_daemon_exits_with_error_if_it_has_no_event_loop(up_host):
    no_fallback = {"EVENT_NOEPOLL": "1", "EVENT_NOPOLL": "1", "EVENT_NOSELECT": "1"}
    up_host.daemons["up"].stop()
    driver = ("driver", "--endpoint", "/run/csi.sock", "--pool", up_host.pool, "--node-id", "a")
    for command in (up_host.daemons["up"].command, (BERTH, *driver),
                    (BERTH, "plugin", "check", "/x")):
        assert "create the event loop" in up_host.run(*command, env=no_fallback, status=1).stderr


def test_unreadable_mount_directory_is_not_empty(up_host):
    up_host.run_berth("volume", "create", "data", "--size", "16MiB", "--fs", "ext4")
    up_host.write_file("/mnt/data/note", "not hidden")
    with inject_syscall_fault(up_host.daemons["up"], "getdents64", "EIO", paths=["/mnt/data"]):
        result = up_host.run_berth("volume", "mount", "data", "/mnt/data", status=1)
    assert "Input/output error" in result.stderr and "/mnt/data" not in up_host.list_mounts()


def test_workers_run_without_eventfd(up_host):
    with restart_with_fault(up_host, "eventfd2", "EMFILE"):
        resume_until_ready(up_host)
        up_host.run_berth("volume", "create", "first")
    up_host.run_berth("volume", "create", "second")


def test_task_is_adopted_after_error_instead_of_started_twice(up_host):
    apply_job(up_host, format_job(f"echo started; {SLEEP_FOREVER}"))
    wait_for_log(up_host, "started")
    process_ids = find_processes(up_host, "^sleep 600")
    [directory] = up_host.data_dir.glob("agent/tasks/runs/*/work.shim")
    with restart_with_fault(up_host, "openat", "EMFILE", paths=[directory]) as fault:
        resume_until_ready(up_host)
        fault.wait_for_hit(2)
    assert find_processes(up_host,
                          "^sleep 600") == process_ids and get_task_status(up_host)["restarts"] == 0
    up_host.run_berth("job", "stop", "app")
    assert not find_processes(up_host, "^sleep 600")


def test_task_whose_shim_cannot_start_is_restarted(up_host):
    with inject_syscall_fault(up_host.daemons["up"], "memfd_create", "EMFILE"):
        apply_job(up_host,
                  format_job(SLEEP_FOREVER, group='restart {\n attempts = 999\n delay = "0.2s"\n}'),
                  "--detach")
        wait_until(lambda: "could not start: load the shim" in get_task_status(up_host)["message"])
    wait_until(lambda: get_task_status(up_host)["running"])


def test_exit_status_is_read_again_after_descriptor_shortage(up_host):
    script = f"until [ -e {up_host.directory}/end ]; do sleep 0.05; done"
    apply_job(up_host, format_job(script, job='type = "batch"'), "--detach")
    wait_until(lambda: get_task_status(up_host)["running"])
    [directory] = up_host.data_dir.glob("agent/tasks/runs/*/work.shim")
    with inject_syscall_fault(up_host.daemons["up"], "openat", "EMFILE",
                              paths=[directory / "status"]) as fault:
        up_host.write_file("end", "")
        fault.wait_for_hit()
    wait_until(lambda: get_allocation(up_host)["state"] == "complete")
    assert get_task_status(up_host)["restarts"] == 0


def test_unreadable_cgroup_is_no_proof_that_processes_are_gone(up_host):
    apply_job(up_host, format_job("setsid sleep 601 & echo started; wait"))
    wait_for_log(up_host, "started")
    with inject_syscall_fault(up_host.daemons["up"], "%%stat,access", "ENOMEM",
                              paths=["/sys/fs/cgroup/unified/cgroup.procs"]):
        up_host.run_berth("job", "stop", "app", "--detach")
        wait_until(lambda: "may still be running" in get_task_status(up_host)["message"])
    wait_until(lambda: not up_host.run_berth_json("job", "list"))
    assert not find_processes(up_host, "^sleep 601")


def test_unreadable_log_is_error_instead_of_empty(up_host):
    apply_job(up_host, format_job(f"echo started; {SLEEP_FOREVER}"))
    wait_for_log(up_host, "started")
    [log] = up_host.data_dir.glob("agent/tasks/allocations/*/logs/work.stdout.0")
    with inject_syscall_fault(up_host.daemons["up"], "openat", "EIO", paths=[log]):
        assert "Input/output error" in up_host.run_berth("job", "logs", "app", status=1).stderr


def test_failed_container_inspect_is_retried(host):
    start_docker(host)
    host.write_file("bin/docker", f"""#!/bin/sh
        [ "$2" = inspect ] && mkdir {host.directory}/failed 2>/dev/null && exit 1
        PATH={host.env["PATH"]} exec docker "$@"
        """)
    host.run_shell("chmod +x bin/docker")
    host.env["PATH"] = f"{host.directory}/bin:{host.env['PATH']}"
    start_up(host)
    apply_job(host, format_job(SLEEP_FOREVER, "docker", task='kill_signal = "SIGKILL"'))
    assert (host.directory / "failed").exists() and get_task_status(host)["running"]


def test_failed_scheduled_backup_is_reported_retried_and_prunes_nothing(host):
    directory = host.directory / "backups"
    directory.mkdir()
    start_up(host)
    # The later name stands for a clock that was set back.
    old_backups = {directory / f"berth-{year}0101T000000Z.backup" for year in (2998, 2999)}
    for path in old_backups:
        path.touch()
    host.daemons["up"].command += ["--backup-dir", directory, "--backup-keep", "2"]
    with restart_with_fault(host, "fsync", "EIO", paths=[directory]) as fault:
        resume_until_ready(host)
        fault.wait_for_hit(2)
        assert "Input/output error" in Api(host).get("/v1/status")["backup_error"]
        assert "scheduled backup failed" in host.run_berth("doctor", status=1).stdout
        metrics = host.run_shell(
            f"curl -s --unix-socket {SOCKET} http://berth/v1/metrics").splitlines()
        assert "berth_backup_failing 1" in metrics
        assert "berth_backup_last_success_timestamp_seconds 0" in metrics
        assert old_backups <= set(directory.iterdir())
    wait_until(lambda: not Api(host).get("/v1/status")["backup_error"])
    new_backup, old_backup = sorted(directory.iterdir())
    assert new_backup.stat().st_size and old_backup == max(old_backups)


@pytest.mark.parametrize("syscall, name", [("openat", "berth.key"), ("fsync", "")])
def test_key_rotation_fails_while_key_file_is_unreadable_or_not_durable(up_host, syscall, name):
    directory = up_host.data_dir / "server"
    old_key = (directory / "berth.key").read_text()
    with inject_syscall_fault(up_host.daemons["up"], syscall, "EIO", paths=[directory / name]):
        for _ in range(2):
            assert "Input/output error" in up_host.run_berth("key", "rotate", status=1).stderr
    up_host.run_berth("key", "rotate")
    assert (directory / "berth.key").read_text().split("\n", 1)[1] == old_key
    up_host.daemons["up"].restart(signal.SIGKILL)
    up_host.run_berth("volume", "create", "data")


@pytest.mark.parametrize("is_plugin_removed", [False, True])
def test_supervised_driver_is_not_stopped_after_read_error(host, is_plugin_removed):
    config = host.write_file("berth.hcl", 'plugin "idle" {\n command = ["sleep", "602"]\n}')
    start_up(host, "--config", config)
    process_ids = wait_until(lambda: find_processes(host, "^sleep 602"))
    path = host.data_dir / "plugins/agent/idle/digest"
    if is_plugin_removed:
        host.write_file(config, "")
        path = "/proc/self/mountinfo"
    when = "2+" if is_plugin_removed else None  # the agent's own scan reads that table first
    with restart_with_fault(host, "openat", "EMFILE", paths=[path], when=when):
        host.daemons["up"].resume()
        wait_until(lambda: "Too many open files" in host.daemons["up"].log)
    resume_until_ready(host)
    assert find_processes(host, "^sleep 602") == process_ids
