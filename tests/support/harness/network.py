"""The hosts of one test and the private network between them."""
import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from . import kernel
from .host import Host

SANITIZER_MARKERS = ("runtime error:", "ERROR: AddressSanitizer", "ERROR: LeakSanitizer")
BERTH_DAEMONS = ("agent", "up", "server", "driver")


class TestNetwork:
    __test__ = False  # pytest would collect a class of this name

    def __init__(self) -> None:
        # Keep the path short: a unix socket path is limited to 107 bytes.
        parent = os.environ.get("BERTH_TEST_DIR", "/tmp")
        self.directory = Path(tempfile.mkdtemp(prefix="berth-", dir=parent))
        self.directory.chmod(0o755)
        (self.directory / "logs").mkdir()
        (self.directory / "pool").mkdir()
        self.hosts: dict[str, Host] = {}
        self.errors: list[str] = []
        self.veth_count = 0
        self.blocked_pairs: tuple[tuple[Host, Host], ...] = ()
        self.bridge = subprocess.Popen(
            ["unshare", "--net", "sh", "-c", "ip link add switch up type bridge; echo; exec cat"],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self.bridge.stdout and self.bridge.stdout.readline()

    def add_host(self, name: str, kind: type[Host] = Host) -> Host:
        """Boots a new host."""
        host = self.hosts[name] = kind(self, name, f"10.77.0.{len(self.hosts) + 1}")
        host.boot()
        return host

    def connect_host(self, host: Host) -> None:
        self.veth_count += 1
        # Closing sockets keep the previous boot's network namespace alive with this address.
        # Delete its veth by group, which is empty if that namespace is already gone.
        group = int(host.address.split(".")[3])
        subprocess.run(["nsenter", f"--target={self.bridge.pid}", "--net", "ip", "link", "delete",
                        "group", str(group)], stderr=subprocess.DEVNULL, check=False)
        mac = f"02:00:00:00:00:{group:02x}"
        self._run_on_bridge("ip", "-batch", "-", script=(
            f"link add port{self.veth_count} up group {group} master switch type veth"
            f" peer name eth0 address {mac} netns {host.pid}"))
        host.run("ip", "-batch", "-",
                 input=f"address add {host.address}/24 dev eth0\nlink set eth0 up\n")

    def _run_on_bridge(self, *command: str, script: str) -> None:
        subprocess.run(["nsenter", f"--target={self.bridge.pid}", "--net", *command],
                       input=script + "\n", text=True, check=True)

    def block_packets(self, source: Host, target: Host) -> None:
        """Drops packets in one direction."""
        self.set_blocked_pairs(*self.blocked_pairs, (source, target))

    def set_blocked_pairs(self, *pairs: tuple[Host, Host]) -> None:
        """Drops packets from the first of each pair to the second, and no others."""
        self.blocked_pairs = pairs
        rules = "".join(f" ip saddr {source.address} ip daddr {target.address} drop;"
                        for source, target in pairs)
        self._run_on_bridge("nft", "-f", "-", script=(
            "flush ruleset\ntable bridge test { chain forward {"
            f" type filter hook forward priority 0;{rules} }}; }}"))

    def partition(self, *side: Host) -> None:
        """Drops all packets between the hosts in `side` and the others."""
        for inside in side:
            for outside in set(self.hosts.values()) - set(side):
                self.block_packets(inside, outside)
                self.block_packets(outside, inside)

    def heal(self) -> None:
        self.set_blocked_pairs()

    def read_logs(self) -> dict[str, str]:
        paths = sorted((self.directory / "logs").iterdir())
        logs = {path.name: path.read_text(errors="replace") for path in paths}
        for host in self.hosts.values():
            logs |= host.read_logs()
        return logs

    def check_output(self, source: str, text: str) -> None:
        if any(mark in text for mark in SANITIZER_MARKERS):
            self.errors.append(f"a sanitizer reported on {source}:\n{text[-8000:]}")

    def stop_berth(self) -> None:
        """Stops the daemons with SIGTERM, because LeakSanitizer runs only on a clean exit."""
        for name in BERTH_DAEMONS:
            daemons = [host.daemons[name] for host in self.hosts.values() if host.is_powered_on
                       and name in host.daemons and host.daemons[name].is_running]
            for daemon in daemons:
                daemon.stop()

    def close(self) -> None:
        """Removes everything, then fails if anything crashed or a sanitizer reported."""
        with contextlib.ExitStack() as steps:
            steps.callback(shutil.rmtree, self.directory)
            steps.callback(self._check_logs)
            steps.callback(self.bridge.communicate)
            steps.callback(self._detach_loop_devices)
            for host in self.hosts.values():
                steps.callback(host.cut_power)
            for host in self.hosts.values():
                if host.is_powered_on:
                    host.thaw()
            self.stop_berth()
        assert not self.errors, "\n".join(self.errors)

    def _detach_loop_devices(self) -> None:
        for device in kernel.list_loop_devices(self.directory.name):
            kernel.try_ioctl(device, kernel.LOOP_CLR_FD)

    def _check_logs(self) -> None:
        for name, text in self.read_logs().items():
            self.check_output(name, text)
