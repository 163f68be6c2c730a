"""Runs the built-in driver on a small file system, to test a full pool."""
from typing import Callable

from harness import Host
from harness.host import Result
from harness.local_driver import LocalDriver


def mount_pool(directory: Callable[[Host], object], kind: str, *hosts: Host) -> None:
    """Mounts one 700 MiB file system at `directory(host)` on each host."""
    device = hosts[0].run_shell(f"truncate -s 700M pool.img; mkfs.{kind} -q pool.img >&2;"
                                "losetup -f --show pool.img")
    for host in hosts:
        host.run("mount", "--mkdir", device, directory(host))


def start_driver(host: Host, kind: str) -> LocalDriver:
    mount_pool(lambda host: host.pool, kind, host)
    return LocalDriver(host)


def write_device(host: Host, device: str, mib: int, status: int = 0) -> Result:
    return host.run("dd", "if=/dev/urandom", f"of={device}", "bs=1M", f"count={mib}",
                    "oflag=direct", "conv=fsync,notrunc", status=status)
