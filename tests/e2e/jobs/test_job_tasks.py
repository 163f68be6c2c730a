"""The lifecycle of a job's tasks on a node."""
import signal
from pathlib import Path

import pytest

from harness import IMAGE, start_docker, start_podman, wait_until
from job_files import MOUNT, SLEEP_FOREVER, format_job
from job_tasks import (MIGRATE, apply_job, find_processes, get_allocation, get_task_status,
                       read_job_log, wait_for_log)

DRIVERS = ["raw_exec", "docker", "podman"]
VOLUME = """
volume "data" {
  type   = "csi"
  source = "data"
  create {
    capacity_min = "16MiB"
    mount_options { fs_type = "ext4" }
  }
}
"""


def start_engine(host, driver):
    {"docker": start_docker, "podman": start_podman, "raw_exec": lambda _: None}[driver](host)


@pytest.mark.parametrize("driver", DRIVERS)
def test_task_gets_its_volumes_variables_user_and_port(up_host, driver):
    start_engine(up_host, driver)
    up_host.run_berth("volume", "create", "data", "--size", "300MiB")
    up_host.run_berth("run", "-v", "data:/mnt/seed", "--", "sh", "-ec",
                      "cd /mnt/seed; mkdir -m 777 part; echo seed > part/seed")
    script = f"""
        trap 'echo bye > /mnt/data/last; exit' USR1
        echo "$(id -u) $GREETING|$LINES_OF|$DOCKER_HOST $(cat '/mnt/a,b"c/seed')"
        touch '/mnt/a,b"c/new' || echo read-only
        echo page > ${{NOMAD_TASK_DIR}}/index.html
        busybox httpd -p ${{NOMAD_PORT_web}} -h ${{NOMAD_TASK_DIR}}
        echo ready; {SLEEP_FOREVER}"""
    ports = "" if driver == "raw_exec" else 'ports = ["web"]'
    apply_job(up_host, format_job(script, driver, config=ports, group="""
        volume "data" {
          type   = "csi"
          source = "data"
        }
        network {
          port "web" {}
        }""", task=r"""
        user        = "1234"
        kill_signal = "SIGUSR1"
        kill_timeout = "50s"
        env {
          GREETING    = "hush-${NOMAD_ALLOC_INDEX}"
          LINES_OF    = "one\ntwo"
          DOCKER_HOST = "unix:///run/none.sock"
        }
        volume_mount {
          volume      = "data"
          destination = "/mnt/data"
          sub_path    = "part"
        }
        volume_mount {
          volume      = "data"
          destination = "/mnt/a,b\"c"
          sub_path    = "part"
          read_only   = true
        }"""))
    assert wait_for_log(up_host, "ready") == \
        "1234 hush-0|one\ntwo|unix:///run/none.sock seed\nread-only\nready\n"
    assert "Read-only file system" in read_job_log(up_host, "--stderr")
    assert not find_processes(up_host, "hush-0") and "/mnt/data" not in up_host.list_mounts()
    assert up_host.run_shell(f"curl -s http://{get_task_status(up_host)['ports']['web']}/") == \
        "page"

    up_host.run_berth("job", "stop", "app")
    assert not find_processes(up_host, "httpd|sleep 600")
    assert up_host.run_berth("run", "-v", "data:/mnt/seed", "--", "cat",
                             "/mnt/seed/part/last").stdout == "bye\n"


@pytest.mark.parametrize("driver", DRIVERS)
def test_task_outlives_agent_which_learns_its_exit_status(up_host, driver):
    start_engine(up_host, driver)
    apply_job(up_host, format_job(
        "echo started; until rm $NOMAD_ALLOC_DIR/data/go; do sleep 0.1; done; exit 3",
        driver, group=VOLUME + 'restart { delay = "10ms" }', task=MOUNT))
    wait_for_log(up_host, "started")
    [shim] = up_host.run_shell("pgrep -x berth-shim").split()
    assert int(up_host.run_shell(f"awk '/^Pss:/ {{print $2}}' /proc/{shim}/smaps_rollup")) < 1024
    up_host.daemons["up"].restart(signal.SIGKILL)
    up_host.daemons["up"].stop()
    assert up_host.run_shell("pgrep -x berth-shim") == shim

    next(up_host.data_dir.glob("agent/tasks/allocations/*/disk/alloc/data")).joinpath("go").touch()
    wait_until(lambda: not up_host.try_run("grep", "-q", "State:.[RS]", f"/proc/{shim}/status"))
    up_host.daemons["up"].start()
    wait_until(lambda: get_task_status(up_host)["restarts"] == 1
               and get_task_status(up_host)["running"])
    assert get_task_status(up_host)["message"] == "restarted after it exited with status 3"
    wait_for_log(up_host, "started\nstarted\n")


@pytest.mark.parametrize("driver", DRIVERS)
def test_volume_is_released_only_after_task_exits(up_host, driver):
    """A task that ignores its signal, and what it started, are gone before the volume is."""
    start_engine(up_host, driver)
    script = f"trap '' INT TERM; cd /mnt/data; setsid sleep 601 & echo ready; {SLEEP_FOREVER}"
    apply_job(up_host,
              format_job(script, driver, group=VOLUME, task=MOUNT + 'kill_timeout = "200ms"'))
    wait_for_log(up_host, "ready")
    up_host.run_berth("job", "stop", "app")
    assert not find_processes(up_host, "sleep 60[01]")
    wait_until(lambda: not up_host.list_loop_devices(), "the volume to be released")
    assert driver == "raw_exec" or up_host.run_shell(f"{driver} ps -aq") == ""


@pytest.mark.parametrize("driver", DRIVERS)
def test_raw_device_is_bound_at_relative_destination(up_host, driver):
    start_engine(up_host, driver)
    volume = VOLUME.replace('mount_options { fs_type = "ext4" }', "").replace(
        "create {", 'attachment_mode = "block-device"\naccess_mode = "single-node-writer"\n'
        "create {")
    apply_job(up_host, format_job("echo raw > disks/one; head -c4 disks/one; wc -c < disks/one",
                                  driver, job='type = "batch"', group=volume,
                                  task=MOUNT.replace("/mnt/data", "disks/one")))
    assert wait_for_log(up_host, "16777216") == "raw\n16777216\n"
    wait_until(lambda: not up_host.list_loop_devices(), "the volume to be released")


def test_killed_shim_leaves_no_duplicate_task(up_host):
    apply_job(up_host, format_job("exec sleep 601", group='restart { delay = "10ms" }'))
    [first] = wait_until(lambda: find_processes(up_host, "^sleep 601"))
    up_host.run("kill", "-KILL", up_host.run_shell("pgrep -x berth-shim"))
    wait_until(lambda: get_task_status(up_host)["restarts"] == 1)
    [second] = wait_until(lambda: find_processes(up_host, "^sleep 601"))
    assert second != first


def test_batch_job_retries_until_success_or_attempt_limit(up_host):
    count = "echo >> $NOMAD_TASK_DIR/runs; wc -l < $NOMAD_TASK_DIR/runs"
    policy = 'restart {\n attempts = 2\n delay = "10ms"\n}'
    for needed, state in [(3, "complete"), (4, "failed")]:
        apply_job(up_host, format_job(f"test $({count}) = {needed}", job='type = "batch"',
                                      group=policy), "--detach")
        wait_until(lambda: get_allocation(up_host)["state"] == state, state)
        assert get_task_status(up_host)["restarts"] == 2
        up_host.run_berth("job", "stop", "app")


@pytest.mark.parametrize("task, words", [
    ('user = "nobody-at-all"', 'no user "nobody-at-all"'),
    ('volume_mount {\n volume = "data"\n destination = "d"\n sub_path = "out"\n}', "leads out"),
], ids=["user", "sub-path"])
def test_task_start_failure_reports_cause(up_host, task, words):
    up_host.run_berth("volume", "create", "data", "--size", "300MiB")
    up_host.run_berth("run", "-v", "data:/mnt/seed", "--", "ln", "-s", "/etc", "/mnt/seed/out")
    text = format_job("echo ran", job='type = "batch"', group=VOLUME + "restart { attempts = 0 }",
                      task=task)
    assert words in apply_job(up_host, text, status=1).stderr
    assert read_job_log(up_host) == ""


def test_logs_are_rotated(up_host):
    script = f"head -c 3500000 /dev/zero | tr '\\0' x; echo end; {SLEEP_FOREVER}"
    apply_job(up_host, format_job(script, task="logs {\n max_files = 2\n max_file_size = 1\n}"))
    wait_until(lambda: read_job_log(up_host, "--tail", "5") == "xend\n")
    assert len(read_job_log(up_host)) == 3500004 - 2 * 1024 * 1024


def test_task_directory_removal_does_not_cross_mounts(up_host):
    """A volume that someone has mounted inside a task's directory survives the directory's
    removal."""
    apply_job(up_host, format_job(SLEEP_FOREVER))
    local = next(up_host.data_dir.glob("agent/tasks/allocations/*/disk/tasks/work/local"))
    up_host.write_file("precious/file", "kept")
    up_host.run_shell(
        f"mkdir {local}/inner; mount --bind precious {local}/inner; touch {local}/scratch")
    up_host.run_berth("job", "stop", "app")
    wait_until(lambda: "cannot delete all files in" in up_host.daemons["up"].log,
               "the trash to be emptied")
    assert not list(up_host.data_dir.rglob("scratch"))
    assert (up_host.directory / "precious/file").read_text() == "kept"


MIGRATING = f"""
    cd $NOMAD_ALLOC_DIR/data
    ls $NOMAD_SECRETS_DIR
    test -e big || {{ head -c 20000000 /dev/urandom > big; chown 5:6 big; }}
    touch $NOMAD_SECRETS_DIR/key; echo ${{node.unique.name}} >> $NOMAD_TASK_DIR/hosts
    echo $(cksum < big) $(stat -c %u:%g big) $(cat $NOMAD_TASK_DIR/hosts) ready; {SLEEP_FOREVER}"""


def test_ephemeral_disk_survives_update_and_migrates_on_drain(fleet):
    text = format_job(MIGRATING, group=MIGRATE + 'update { min_healthy_time = "0s" }')
    apply_job(fleet.server, text)
    *content, first, _ = wait_for_log(fleet, "ready").split()
    apply_job(fleet.server, text.replace("ready", "again"))
    assert wait_for_log(fleet, "again").splitlines()[1].split() == [*content, first, first, "again"]

    second = {"a": "b", "b": "a"}[first]
    local = next(fleet[first].data_dir.glob("agent/tasks/allocations/*/disk/tasks/work/local"))
    fleet[first].write_file("precious/file", "stays")
    fleet[first].run_shell(f"mkdir {local}/inner; mount --bind precious {local}/inner")
    fleet.run_berth("node", "drain", first)
    wait_until(lambda: get_allocation(fleet)["node"] == second
               and get_task_status(fleet)["running"])
    assert wait_for_log(fleet, "again").split() == [*content, first, first, second, "again"]
    [arrived] = Path(fleet[second].data_dir).rglob("inner")
    assert not list(arrived.iterdir())


def test_interrupted_disk_transfer_restarts(fleet):
    apply_job(fleet.server, format_job(MIGRATING, group=MIGRATE))
    *content, first, _ = wait_for_log(fleet, "ready").split()
    old, new = fleet[first], fleet[{"a": "b", "b": "a"}[first]]
    # This tar stalls part of the way, until its agent has gone.
    old.write_file("bin/tar",
                   '#!/bin/sh\n/usr/bin/tar "$@" 3>&1 | head -c 3000000 >&3; sleep 600\n')
    old.run_shell("chmod +x bin/tar")
    agent = old.daemons["agent"]
    agent.stop()
    stalling = old.start_daemon("stalling", *agent.command,
                                env={"PATH": f"{old.directory}/bin:{old.env['PATH']}"},
                                ready=lambda: fleet.run_berth_json("node", "status",
                                                                   first)["phase"] == "ready")
    fleet.run_berth("node", "drain", first, "--detach")
    wait_until(lambda: list(new.data_dir.glob("agent/tasks/allocations/*/incoming/*")))
    stalling.stop()
    agent.start()
    wait_until(lambda: get_allocation(fleet)["node"] == new.name
               and get_task_status(fleet)["running"])
    assert wait_for_log(fleet, "ready").split() == [*content, first, new.name, "ready"]


def test_container_survives_docker_live_restore(up_host):
    dockerd = start_docker(up_host, "--live-restore")
    script = "until [ -e /local/end ]; do ls /local; sleep 0.1; done; exit 7"
    apply_job(up_host,
              format_job(script, "docker", group='restart {\n attempts = 1\n delay = "1h"\n}'))
    [local] = up_host.data_dir.glob("agent/tasks/allocations/*/disk/tasks/work/local")
    dockerd.restart()
    (local / "restored").touch()
    wait_for_log(up_host, "restored")
    assert get_task_status(up_host)["running"] and get_task_status(up_host)["restarts"] == 0
    (local / "end").touch()
    wait_until(lambda: "exited with status 7" in get_task_status(up_host)["message"])


def test_no_container_is_left_after_restart_of_docker_or_reboot(up_host):
    dockerd = start_docker(up_host)
    up_host.run("docker", "create", "--name=foreign", IMAGE, "true")
    apply_job(up_host, format_job(SLEEP_FOREVER, "docker",
                                  group='restart {\n attempts = 999\n delay = "1s"\n}',
                                  task='kill_signal = "SIGKILL"'))
    dockerd.restart()
    old = wait_until(lambda: up_host.run_shell("docker ps -q"), "the task to run again")
    assert "already in use" not in up_host.daemons["up"].log
    up_host.reboot()
    dockerd.start()
    up_host.daemons["up"].start()
    wait_until(lambda: up_host.run_shell("docker ps -q"), "the task to run again")
    assert len(up_host.run_shell("docker ps -aq").split()) == 2 \
        and old not in up_host.run_shell("docker ps -aq")
    up_host.run("docker", "inspect", "foreign")


def test_container_is_stopped_while_its_engine_is_down(up_host):
    dockerd = start_docker(up_host, "--live-restore")
    script = f"trap 'echo asked > /mnt/data/note' TERM; echo ready; {SLEEP_FOREVER}"
    apply_job(up_host,
              format_job(script, "docker", group=VOLUME, task=MOUNT + 'kill_timeout = "1s"'))
    wait_for_log(up_host, "ready")
    dockerd.stop()
    up_host.run_berth("job", "stop", "app")
    assert not find_processes(up_host, "sleep 600")
    assert up_host.run_berth("run", "-v", "data:/mnt/data", "--", "cat",
                             "/mnt/data/note").stdout == "asked\n"


def test_container_with_unverified_exit_keeps_its_volume(up_host):
    dockerd = start_docker(up_host, "--live-restore")
    apply_job(up_host, format_job(SLEEP_FOREVER, "docker",
                                  group=VOLUME + 'network {\n mode = "bridge"\n}', task=MOUNT))
    up_host.daemons["up"].stop()
    dockerd.stop()
    up_host.daemons["up"].start()
    up_host.run_berth("job", "stop", "app", "--detach")
    wait_until(lambda: "may still be running" in get_task_status(up_host)["message"])
    assert up_host.run_berth_json("volume", "status",
                                  "data")["holders"] and find_processes(up_host, "sleep 600")
    dockerd.start()
    wait_until(lambda: not up_host.list_loop_devices(), "the volume to be released")
    assert not find_processes(up_host, "sleep 600")
