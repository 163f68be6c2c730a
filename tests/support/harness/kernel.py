"""Kernel interfaces for test hosts: namespaces, cgroups and loop devices."""
import contextlib
import ctypes
import fcntl
import os
import struct
import subprocess
from pathlib import Path
from typing import ContextManager, Iterator

from .process import wait_until

CLONE_NEWNS = 0x20000
CLONE_NEWNET = 0x40000000
CLONE_NEWPID = 0x20000000
LOOP_CLR_FD = 0x4C01
FS_IOC_SHUTDOWN = 0x8004587D
SHUTDOWN_WITHOUT_FLUSH = struct.pack("I", 2)
LIBC = ctypes.CDLL(None, use_errno=True)


@contextlib.contextmanager
def _enter_namespace(pid: int, kind: str, flag: int, original: str) -> Iterator[None]:
    def set_namespace(namespace: int) -> None:
        if LIBC.setns(namespace, flag):
            raise OSError(ctypes.get_errno(), "setns")
    with open(f"/proc/{original}/ns/{kind}") as own, open(f"/proc/{pid}/ns/{kind}") as other:
        set_namespace(other.fileno())
        try:
            yield
        finally:
            set_namespace(own.fileno())


def enter_pid_namespace(pid: int) -> ContextManager[None]:
    """New children start in pid's namespace. With nsenter, they would be grandchildren."""
    return _enter_namespace(pid, "pid", CLONE_NEWPID, "self")


def enter_network_namespace(pid: int) -> ContextManager[None]:
    """This thread's new sockets and children are on pid's network."""
    return _enter_namespace(pid, "net", CLONE_NEWNET, "thread-self")


@contextlib.contextmanager
def unshare_mounts() -> Iterator[None]:
    """Inside the block, only this thread and its new children see its mounts."""
    with contextlib.chdir("/"), open("/proc/thread-self/ns/mnt") as original:
        if LIBC.unshare(CLONE_NEWNS):
            raise OSError(ctypes.get_errno(), "unshare")
        try:
            subprocess.run(["mount", "--make-rprivate", "/"], check=True)
            yield
        finally:
            if LIBC.setns(original.fileno(), CLONE_NEWNS):
                raise OSError(ctypes.get_errno(), "setns")


def list_mounts(pid: object) -> list[tuple[str, str, str]]:
    """Returns the source, path and type of each mount in the namespace of `pid`."""
    rows = (line.split() for line in Path(f"/proc/{pid}/mounts").read_text().splitlines())
    return [(row[0], row[1].replace("\\040", " "), row[2]) for row in rows]


def list_loop_devices(directory_name: str) -> list[str]:
    """Returns the loop devices backed by a file under `directory_name`. Opens no device."""
    found = []
    for backing in Path("/sys/block").glob("loop*/loop/backing_file"):
        with contextlib.suppress(OSError):
            if f"/{directory_name}/" in backing.read_text():
                found.append(f"/dev/{backing.parts[3]}")
    return found


def try_ioctl(path: object, request: int, argument: bytes = b"") -> None:
    """Issues an ioctl and ignores errors, because `path` may no longer exist."""
    with contextlib.suppress(OSError):
        fd = os.open(str(path), os.O_RDONLY)
        try:
            fcntl.ioctl(fd, request, argument)
        finally:
            os.close(fd)


def get_own_cgroup(controllers: list[str]) -> str:
    """Returns this process's cgroup v1 path. Hosts nest under it to inherit its limits."""
    rows = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    return next(path for _, names, path in rows if names.split(",")[0] in controllers)


class Cgroup:
    """A group of one name in every hierarchy, which a host sees as the root."""

    def __init__(self, name: str) -> None:
        self.directories: list[Path] = []
        self.binds: list[str] = []
        for line in Path("/proc/self/mounts").read_text().splitlines():
            _, root, kind, options = line.split()[:4]
            if kind == "cgroup2":
                directory = self.unified = Path(root, name)
            elif kind == "cgroup":
                directory = Path(root + get_own_cgroup(options.split(",")), name)
            else:
                continue
            self.directories.append(directory)
            self.binds.append(f"{directory}={root}")
        for directory in self.directories:
            directory.mkdir()
            for setting in ("cpuset.cpus", "cpuset.mems"):
                if directory != self.unified and (directory / setting).exists():
                    (directory / setting).write_text((directory.parent / setting).read_text())
        (self.unified / "main").mkdir()

    def enter_root(self) -> None:
        for directory in self.directories:
            (directory / "cgroup.procs").write_text("0")

    def join(self) -> None:
        """Version 2 gives controllers to subgroups only if their parent has no process."""
        for directory in self.directories:
            (directory / ("main" if directory == self.unified
                          else "") / "cgroup.procs").write_text("0")

    def freeze(self, frozen: bool) -> None:
        (self.unified / "cgroup.freeze").write_text(str(int(frozen)))

    def kill(self) -> None:
        (self.unified / "cgroup.kill").write_text("1")

    def remove(self) -> None:
        def try_remove() -> bool:
            for directory in self.directories:
                for path, _, _ in os.walk(directory, topdown=False):
                    with contextlib.suppress(OSError):
                        os.rmdir(path)
            return not any(directory.exists() for directory in self.directories)
        wait_until(try_remove, f"the cgroup {self.unified.name} to empty")
