"""Helpers for tests of mounts, commands and teardown."""
import subprocess
from typing import Any

from harness import BERTH, Host, wait_until


def create_volume(host: Host, *flags: object, name: str = "data") -> None:
    host.run_berth("volume", "create", name, "--size", "320MiB", *flags)


def get_status(host: Host, name: str = "data") -> Any:
    return host.run_berth_json("volume", "status", name)


def get_holders(host: Host, name: str = "data") -> Any:
    return get_status(host, name)["holders"]


def wait_for_teardown(host: Host, name: str = "data") -> None:
    wait_until(lambda: not get_status(host, name)["attachments"], f"{name} to be detached")


def start_command(host: Host, *command: object) -> "subprocess.Popen[str]":
    """Starts a command that prints `ready`, and waits for that. Its input stays open."""
    process = host.popen(*command, stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                         stderr=subprocess.PIPE)
    assert process.stdout and process.stderr
    assert process.stdout.readline() == "ready\n", process.stderr.read()
    return process


def start_run(host: Host, *flags: object,
              script: str = "echo ready; exec cat") -> "subprocess.Popen[str]":
    return start_command(host, BERTH, "run", "-v", "data:/mnt/data", *flags, "--", "sh", "-c",
                         script)


def finish_command(process: "subprocess.Popen[str]") -> int:
    """Closes the stdin of `process`, which ends a `cat`, and returns its exit status."""
    process.communicate(timeout=60)
    return process.returncode


def start_foreign_namespace_writer(host: Host) -> "subprocess.Popen[str]":
    """Binds /mnt/data in a new mount namespace, and writes to it until finish_command."""
    script = "mount --mkdir --bind /mnt/data /mnt/own; echo ready; cat > /mnt/own/note"
    return start_command(host, "unshare", "--mount", "sh", "-ec", script)
