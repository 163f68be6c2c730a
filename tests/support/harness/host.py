"""A test host: its own processes, mounts, network, cgroups, /etc, /run, /mnt and /var/lib."""
import functools
import json
import subprocess
import uuid
from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable, Optional

from . import kernel
from .process import BERTH, BUILD, CRASH_STATUSES, TIMEOUT_S, Daemon, wait_until

if TYPE_CHECKING:
    from .network import TestNetwork

Result = subprocess.CompletedProcess[str]


class Host:
    next_stage = ""  # a command that takes over as the first process

    def __init__(self, network: "TestNetwork", name: str, address: str) -> None:
        self.network = network
        self.name = name
        self.address = address
        self.directory = network.directory / name  # the same path for the test and on every host
        self.data_dir = self.directory / "data"
        self.pool = self.directory / "pool"  # this host's mount of the shared pool
        self.daemons: dict[str, Daemon] = {}
        self.processes: list["subprocess.Popen[str]"] = []
        self.is_powered_on = False
        self.env = {
            "PATH": f"{BUILD}:/usr/sbin:/usr/bin:/sbin:/bin",
            "HOME": str(self.directory),
            "LANG": "C.UTF-8",
            "ASAN_OPTIONS": f"log_path={network.directory}/logs/sanitizer:handle_abort=1",
            "UBSAN_OPTIONS": f"log_path={network.directory}/logs/sanitizer:print_stacktrace=1",
        }
        for directory in ("lib", "mnt", "pool", "etc", "etc.work", "class/dmi/id"):
            (self.directory / directory).mkdir(parents=True)
        (self.directory / "class/dmi/id/product_uuid").write_text(f"{uuid.uuid4()}\n")
        (self.directory / "etc/machine-id").write_text(f"{uuid.uuid4().hex}\n")

    def boot(self) -> None:
        """Boots with a new boot id and no daemons. Restart them with Daemon.start."""
        self.boot_id = str(uuid.uuid4())
        (self.directory / "boot_id").write_text(f"{self.boot_id}\n")
        self.cgroup = kernel.Cgroup(f"{self.network.directory.name}-{self.name}")
        self.init = subprocess.Popen(
            ["unshare", "--mount", "--net", "--uts", "--ipc", "--cgroup", "--pid", "--fork",
             "--mount-proc", "sh", Path(__file__).with_name("boot.sh"), self.directory, self.name,
             *self.cgroup.binds],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True,
            env=self.env | {"NEXT_STAGE": self.next_stage},
            preexec_fn=self.cgroup.enter_root, start_new_session=True)
        self.processes = [self.init]
        self.is_powered_on = True
        assert self.init.stdout and self.init.stdout.readline() == "booted\n"
        self.pid = int(Path(f"/proc/{self.init.pid}/task/{self.init.pid}/children").read_text())
        (self.cgroup.unified / "main/cgroup.procs").write_text(str(self.init.pid))
        self.network.connect_host(self)

    def cut_power(self) -> None:
        """Kills every process, and discards data not yet written to a loop device."""
        if not self.is_powered_on:
            return
        self.is_powered_on = False
        self.freeze()
        directory = f"{self.network.directory.name}/{self.name}"
        devices = kernel.list_loop_devices(directory)
        alive = self.init.poll() is None
        for source, path, _ in kernel.list_mounts(self.init.pid) if devices and alive else []:
            if source in devices:
                kernel.try_ioctl(self.resolve_path(path), kernel.FS_IOC_SHUTDOWN,
                                 kernel.SHUTDOWN_WITHOUT_FLUSH)
        for device in devices:
            kernel.try_ioctl(device, kernel.LOOP_CLR_FD)
        self.cgroup.kill()
        for process in reversed(self.processes):
            with process:
                if process.wait(TIMEOUT_S) in CRASH_STATUSES:
                    self.network.errors.append(f"{process.args!r} crashed: {process.returncode}")
        self.cgroup.remove()
        wait_until(
            lambda: not set(devices) & set(kernel.list_loop_devices(self.network.directory.name)),
            f"the loop devices of {self.name} to go", timeout=10)

    def reboot(self) -> None:
        self.cut_power()
        self.boot()

    def freeze(self) -> None:
        """Suspends the whole host, like a paused virtual machine."""
        self.cgroup.freeze(True)

    def thaw(self) -> None:
        self.cgroup.freeze(False)

    def resolve_path(self, path: object) -> Path:
        """Returns the test process's path to `path` in this host's mount namespace."""
        return Path(f"/proc/{self.pid}/root{path}")

    def write_file(self, path: object, text: str) -> str:
        """Writes a file on the host, relative to where commands run. Returns its path there."""
        absolute = self.directory / str(path)
        self.resolve_path(absolute).parent.mkdir(parents=True, exist_ok=True)
        self.resolve_path(absolute).write_text(text)
        return str(absolute)

    def read_logs(self) -> dict[str, str]:
        """Returns the logs other than those of self.daemons, by name."""
        return {}

    def list_mounts(self) -> list[str]:
        return [path for _, path, _ in kernel.list_mounts(self.pid)]

    def list_loop_devices(self) -> list[str]:
        return kernel.list_loop_devices(f"{self.network.directory.name}/{self.name}")

    def popen(self, *command: object, env: Optional[dict[str, str]] = None,
              **options: Any) -> "subprocess.Popen[str]":
        """subprocess.Popen on this host, in self.directory. `env` extends self.env."""
        assert self.is_powered_on, f"{self.name} is off"
        enter = ["nsenter", f"--target={self.pid}", "--mount", "--net", "--uts", "--ipc",
                 "--cgroup", "env", f"--chdir={self.directory}"]
        options.setdefault("stdin", subprocess.DEVNULL)
        with kernel.enter_pid_namespace(self.pid):
            process = subprocess.Popen(
                enter + [str(argument) for argument in command], env=self.env | (env or {}),
                text=True,
                errors="replace", preexec_fn=self.cgroup.join, start_new_session=True, **options)
        self.processes.append(process)
        return process

    def run(self, *command: object, status: Optional[int] = 0, input: str = "",
            env: Optional[dict[str, str]] = None, timeout: float = TIMEOUT_S) -> Result:
        """Runs `command` and asserts that it exits with `status`, unless `status` is None."""
        process = self.popen(*command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                             stderr=subprocess.PIPE)
        stdout, stderr = process.communicate(input, timeout)
        command_line = " ".join(map(str, command))
        self.network.check_output(command_line, stderr)
        assert status in (None, process.returncode), \
            f"{self.name}: `{command_line}` exited with {process.returncode}\n{stdout}{stderr}"
        return Result(command_line, process.returncode, stdout, stderr)

    def try_run(self, *command: object) -> bool:
        return self.run(*command, status=None).returncode == 0

    def run_shell(self, script: str, **options: Any) -> str:
        """Runs `script` and returns its stripped stdout."""
        return self.run("sh", "-ec", script, **options).stdout.strip()

    def run_berth(self, *arguments: object, **options: Any) -> Result:
        return self.run(BERTH, *arguments, **options)

    def run_berth_json(self, *arguments: object, **options: Any) -> Any:
        """Returns the parsed output of `berth ARGUMENTS --json`."""
        return json.loads(self.run_berth(*arguments, "--json", **options).stdout)

    def start_daemon(self, name: str, *command: object,
                     ready: Optional[Callable[[], object]] = None,
                     env: Optional[dict[str, str]] = None) -> Daemon:
        """Starts a background process, known as self.daemons[name], and waits until ready()."""
        daemon = Daemon(command, self.network.directory / "logs" / f"{self.name}.{name}.log",
                        functools.partial(self.popen, env=env), ready)
        self.daemons[name] = daemon
        return daemon.start()

    def is_listening(self, socket: object) -> bool:
        """Returns whether a process listens on `socket`. A stale socket file does not count."""
        rows = map(str.split, Path(f"/proc/{self.pid}/net/unix").read_text().splitlines())
        return any(row[3] == "00010000" and row[7:] == [str(socket)] for row in rows)
