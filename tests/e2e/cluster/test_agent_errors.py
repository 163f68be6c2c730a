"""The agent does not read a failed system call as absence, and stops cleanly at any time."""
import json
import os
import signal

import pytest

from harness import IMAGE, inject_syscall_fault, start_docker, wait_until
from holders import (create_volume, finish_command, get_holders, get_status, start_command,
                     start_foreign_namespace_writer, start_run, wait_for_teardown)
from single_node import SHORT_WATCH_INTERVAL, SingleNode

PLUGIN_SOCKET = "/run/docker/plugins/berth.sock"


def get_sysfs_path(host, attribute):
    number = host.resolve_path("/mnt/data").stat().st_dev
    return f"/sys/dev/block/{os.major(number)}:{os.minor(number)}/{attribute}"


@pytest.mark.parametrize("attribute", ["diskseq", "size", "uevent"])
def test_sysfs_error_does_not_skip_exclusive_open(make_fleet, attribute):
    fleet = make_fleet("a")
    host = fleet["a"]
    create_volume(fleet.server)
    host.run_berth("volume", "mount", "data", "/mnt/data")
    user = start_foreign_namespace_writer(host)
    with inject_syscall_fault(host.daemons["agent"], "openat", "EMFILE",
                              paths=[get_sysfs_path(host, attribute)]):
        host.run_berth("volume", "unmount", "data", "--detach")
        wait_until(lambda: "Too many open files" in get_status(host)["attachments"][0]["waiting"])
    assert finish_command(user) == 0
    wait_for_teardown(host)


def test_sysfs_error_is_not_vanished_disk(host):
    single_node = SingleNode(host, None, *SHORT_WATCH_INTERVAL)
    create_volume(host)
    host.run_berth("volume", "mount", "data", "/mnt/data")
    command = start_run(host)
    with inject_syscall_fault(single_node.daemon, "openat", "EMFILE",
                              paths=[get_sysfs_path(host, "size")]) as fault:
        fault.wait_for_hit(3)
    assert command.poll() is None and len(get_holders(host)) == 2
    assert finish_command(command) == 0


@pytest.mark.parametrize("syscall, name", [("openat", "mountinfo"), ("openat", "stat"),
                                           ("readlink", "ns/mnt")])
def test_proc_error_does_not_release_running_command(single_node, syscall, name):
    single_node.create_volume()
    command = start_run(single_node.host, script="echo ready; echo $$; exec cat")
    pid = int(command.stdout.readline())
    with inject_syscall_fault(single_node.daemon, syscall, "ENOMEM", paths=[f"/proc/{pid}/{name}"]):
        command.kill()
        wait_until(lambda: "cannot watch a command's processes" in single_node.daemon.log)
        assert get_holders(single_node.host)
    command.stdin.close()
    single_node.wait_until_released()


def test_proc_error_does_not_release_running_container(single_node):
    host = single_node.host
    single_node.create_volume()
    start_docker(host)
    host.run("docker", "run", "-d", "--name=writer", "--network=none", "--stop-signal=KILL",
             "--volume-driver=berth", "-v", "data:/data", IMAGE, "sleep", "600")
    pid = host.run("docker", "inspect", "--format={{.State.Pid}}", "writer").stdout.strip()
    single_node.crash_and_restart()
    with inject_syscall_fault(single_node.daemon, "openat", "EMFILE",
                              paths=[f"/proc/{pid}/mountinfo"]):
        finish_command(start_plugin_request(host, "Unmount", Name="data", ID="unknown"))
        wait_until(lambda: "cannot tell whether volume" in single_node.daemon.log)
        assert get_holders(host)
    host.run("docker", "stop", "writer")
    single_node.wait_until_released()


def test_agent_does_not_start_without_mount_table(single_node):
    single_node.daemon.stop()
    result = single_node.host.run("strace", "-f", "-o/dev/null", "--trace=openat",
                                  "--inject=openat:error=EMFILE",
                                  "--trace-path=/proc/self/mountinfo", *single_node.daemon.command,
                                  status=1, env={"ASAN_OPTIONS": "detect_leaks=0"})
    assert "cannot determine which volumes are in use" in result.stderr


def start_plugin_request(host, action, **body):
    return start_command(host, "sh", "-c", 'echo ready; exec "$@"', "sh", "curl", "-s",
                         "--unix-socket", PLUGIN_SOCKET, "-d", json.dumps(body),
                         f"http://plugin/VolumeDriver.{action}")


@pytest.mark.parametrize("action", ["Remove", "Create", "Get", "List", "Mount"])
def test_agent_stops_cleanly_during_engine_request(make_cluster, action):
    fleet = make_cluster("a")
    host = fleet["a"]
    assert finish_command(start_plugin_request(host, "Create", Name="data")) == 0
    fleet.server.daemons["server"].pause()
    request = start_plugin_request(host, action, Name="data", ID="x")
    wait_until(lambda: host.run_shell(f"grep -c {PLUGIN_SOCKET} /proc/net/unix") != "1" or
               request.poll() is not None, "the agent to accept the request")
    host.run_shell("curl -s --unix-socket /run/berth/berth.sock http://agent/v1/holders")
    assert host.daemons["agent"].stop(signal.SIGTERM) == 0
    fleet.server.daemons["server"].resume()
