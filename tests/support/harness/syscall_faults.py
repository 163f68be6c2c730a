"""Makes system calls of a running daemon fail, with strace's fault injection.

    with inject_syscall_fault(agent, "openat", "EMFILE", paths=["/proc/self/mountinfo"]) as fault:
        ...
        fault.wait_for_hit()

Stop the daemon only after the block: LeakSanitizer does not work under ptrace. Killing it is fine.
"""
import contextlib
import re
import subprocess
import tempfile
from pathlib import Path
from typing import Iterator, Optional, Sequence

from .process import TIMEOUT_S, Daemon, wait_until

DETACH_TIMEOUT_S = 2


class SyscallTrace:
    def __init__(self, trace_path: Path) -> None:
        self.trace_path = trace_path

    @property
    def calls(self) -> list[str]:
        """The selected calls so far, in strace's format, with the path of each descriptor."""
        return self.trace_path.read_text(errors="replace").splitlines()

    @property
    def hit_count(self) -> int:
        return sum(bool(re.search(r"\((INJECTED|DELAYED)\)", call)) for call in self.calls)

    def wait_for_hit(self, count: int = 1) -> None:
        wait_until(lambda: self.hit_count >= count, f"{count} injected system call faults")


@contextlib.contextmanager
def trace_syscalls(daemon: Daemon, syscalls: str, *strace_options: str,
                   paths: Sequence[object] = (),
                   follow_exec: bool = False) -> Iterator[SyscallTrace]:
    """Records `syscalls`, a strace set such as "fsync,fdatasync" or "%%stat", in all threads.

    `paths` selects the calls that pass exactly one of these strings, or a descriptor (a directory
    descriptor too) that is open on one of them. `follow_exec` includes the programs that the
    daemon starts during the block.
    """
    descriptor, name = tempfile.mkstemp(prefix=f"{daemon.log_path.stem}.", suffix=".strace",
                                        dir=daemon.log_path.parent)
    command = ["strace", f"--attach={daemon.pid}", "--follow-forks", "--decode-fds=path",
               "--signal=none", f"--output={name}", f"--trace={syscalls}", *strace_options,
               *(f"--trace-path={path}" for path in paths),
               *([] if follow_exec else ["--detach-on=execve"])]
    stderr_path = Path(f"{name}.stderr")
    with open(descriptor), stderr_path.open("w") as stderr:
        tracer = subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=stderr)

    def is_attached() -> bool:
        assert tracer.poll() is None, f"strace exited: {stderr_path.read_text()}"
        return " attached" in stderr_path.read_text()

    try:
        wait_until(is_attached, f"strace to attach to pid {daemon.pid}")
        yield SyscallTrace(Path(name))
    finally:
        tracer.terminate()
        try:
            tracer.wait(DETACH_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            # strace cannot detach from a thread that is in vfork() while it holds the child
            # stopped. The kernel detaches both when strace is killed.
            tracer.kill()
            tracer.wait(TIMEOUT_S)


@contextlib.contextmanager
def inject_syscall_fault(daemon: Daemon, syscalls: str, error: str, *,
                         paths: Sequence[object] = (), when: Optional[str] = None,
                         follow_exec: bool = False) -> Iterator[SyscallTrace]:
    """Fails the selected calls (see trace_syscalls) with `error`, an errno name such as "EIO".

    `when` is "2" for the second call only, "2+" for all from the second, or "1..3"; strace counts
    per thread and per system call. Asserts at the end of the block that at least one call failed.
    """
    injection = f"--inject={syscalls}:error={error}" + (f":when={when}" if when else "")
    with trace_syscalls(daemon, syscalls, injection, paths=paths, follow_exec=follow_exec) as trace:
        yield trace
    assert trace.hit_count, f"no call of {syscalls} was failed with {error} (paths: {paths})"
