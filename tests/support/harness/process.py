"""Daemons, and waiting for conditions."""
import os
import signal
import subprocess
import time
from pathlib import Path
from typing import Callable, Optional, Sequence, TypeVar

SOURCE = Path(__file__).resolve().parents[3]
BUILD = Path(os.environ.get("BERTH_BUILD", SOURCE / "build")).resolve()
BERTH = BUILD / "berth"

TIMEOUT_S = int(os.environ.get("BERTH_TEST_TIMEOUT_S", "60"))
CRASH_STATUSES = {-signal.SIGSEGV, -signal.SIGABRT, -signal.SIGBUS, -signal.SIGILL, -signal.SIGFPE}

T = TypeVar("T")


def wait_until(condition: Callable[[], Optional[T]], description: str = "",
               timeout: float = TIMEOUT_S) -> T:
    """Polls `condition` for up to `timeout` seconds, and returns its first true value."""
    deadline = time.monotonic() + timeout
    interval_s = 0.005
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {timeout} s for {description or condition}"
        time.sleep(interval_s)
        interval_s = min(interval_s * 1.5, 0.25)
    return value


class Daemon:
    """A background process that can be started again. All of its runs share one log."""

    def __init__(self, command: Sequence[object], log_path: Path,
                 spawn: Callable[..., "subprocess.Popen[str]"],
                 ready: Optional[Callable[[], object]]) -> None:
        self.command = list(command)  # a test may change it between runs
        self.log_path = log_path
        self.spawn = spawn
        self.ready = ready
        self.is_paused = False

    def start(self) -> "Daemon":
        with self.log_path.open("ab") as log:
            self.process = self.spawn(*self.command, stdout=log, stderr=log)
        self.is_paused = False
        wait_until(self._is_ready, f"{self.log_path.stem} to be ready")
        return self

    def _is_ready(self) -> object:
        if not self.ready:
            return True
        assert self.is_running, f"{self.log_path.stem} exited with {self.process.returncode}"
        return self.ready()

    @property
    def pid(self) -> int:
        """The pid in the test's pid namespace, not the host's."""
        return self.process.pid

    @property
    def is_running(self) -> bool:
        return self.process.poll() is None

    @property
    def log(self) -> str:
        return self.log_path.read_text(errors="replace")

    def wait(self) -> int:
        return self.process.wait(TIMEOUT_S)

    def stop(self, number: int = signal.SIGTERM) -> int:
        self.process.send_signal(number)
        self.resume()
        return self.wait()

    def kill(self) -> None:
        self.stop(signal.SIGKILL)

    def restart(self, number: int = signal.SIGTERM) -> None:
        self.stop(number)
        self.start()

    def pause(self) -> None:
        self.process.send_signal(signal.SIGSTOP)
        self.is_paused = True

    def resume(self) -> None:
        if self.is_paused:
            self.process.send_signal(signal.SIGCONT)
        self.is_paused = False
