"""Test hosts on one machine, and berth's daemons on them. conftest.py has the fixtures."""
from .engines import IMAGE, start_docker, start_podman
from .fleet import Fleet, start_shared_pool, start_up
from .host import Host
from .network import TestNetwork
from .process import BERTH, BUILD, SOURCE, Daemon, wait_until
from .syscall_faults import inject_syscall_fault, trace_syscalls
from .systemd import SystemdHost

__all__ = ["BERTH", "BUILD", "IMAGE", "SOURCE", "Daemon", "Fleet", "Host", "TestNetwork",
           "SystemdHost",
           "inject_syscall_fault", "start_shared_pool", "start_docker", "start_podman", "start_up",
           "trace_syscalls", "wait_until"]
