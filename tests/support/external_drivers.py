"""Third-party drivers, whose paths come from environment variables."""
import os
from typing import Any

import pytest

from harness import Host
from referee import Referee
from single_node import SHORT_AUDIT_INTERVAL, SHORT_WATCH_INTERVAL, SingleNode


def require_program(variable: str) -> str:
    path = os.environ.get(variable)
    if not path:
        pytest.skip(f"no {variable}")
    return str(path)


def start_single_node(host: Host, driver: Any, path: str) -> SingleNode:
    config = f'plugin "outside" {{\nsocket = "{path}"\n{SHORT_AUDIT_INTERVAL}\n}}\n'
    return SingleNode(host, driver, "--config", host.write_file("berth.hcl", config),
                      *SHORT_WATCH_INTERVAL, plugin="outside")


def start_hostpath_node(host: Host) -> SingleNode:
    """Kubernetes' hostpath driver, which refuses calls that come in the wrong order."""
    path = "/run/hostpath.sock"
    host.start_daemon("hostpath", require_program("BERTH_TEST_HOSTPATH"),
                      f"--endpoint=unix://{path}",
                      "--nodeid=a", f"--statedir={host.directory}/hostpath", "--enable-attach",
                      "--check-volume-lifecycle", "--enable-controller-modify-volume",
                      ready=lambda: host.is_listening(path))
    return start_single_node(host, None, path)


def start_referee_node(host: Host, *flags: object) -> SingleNode:
    referee = Referee(host.network, [host.name], *flags,
                      program=require_program("BERTH_TEST_REFEREE"), mounts_on=host)
    return start_single_node(host, referee, f"{referee.directory}/{host.name}.sock")
