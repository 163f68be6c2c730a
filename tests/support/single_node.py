"""A single node that runs `berth up`."""
import signal
import subprocess
from typing import Any

from harness import BERTH, Host, start_up, wait_until
from harness.process import TIMEOUT_S
from mock_driver import Call

MIB, GIB = 1 << 20, 1 << 30
SHORT_AUDIT_INTERVAL = 'audit_every = "50ms"'
SHORT_WATCH_INTERVAL = ("--watch-every", "100ms")


class SingleNode:
    """`mock_driver` is a MockDriver, a Referee, or None for any other driver."""

    def __init__(self, host: Host, mock_driver: Any, *flags: object, plugin: str = "cloud") -> None:
        self.host = host
        self.mock_driver = mock_driver
        self.plugin = plugin
        self.initial_mounts = set(host.list_mounts())
        self.daemon = start_up(host, *flags)
        self.run_berth = host.run_berth

    def crash_and_restart(self) -> None:
        self.daemon.restart(signal.SIGKILL)

    def create_volume(self, name: str = "data", *flags: object) -> str:
        """Returns the disk's handle."""
        self.run_berth("volume", "create", name, "--plugin", self.plugin, *flags)
        return str(self.get_status(name)["handle"])

    def apply_volume(self, fields: str, *flags: object, name: str = "data", **options: Any) -> Any:
        text = f'type = "csi"\nid = "{name}"\nplugin_id = "{self.plugin}"\n{fields}\n'
        return self.run_berth("apply", self.host.write_file("volume.hcl", text), *flags, **options)

    def mount_volume(self, name: str = "data", *flags: object, **options: Any) -> Any:
        return self.run_berth("volume", "mount", name, f"/mnt/{name}", *flags, **options)

    def unmount_volume(self, name: str = "data", *flags: object, **options: Any) -> Any:
        return self.run_berth("volume", "unmount", name, f"/mnt/{name}", *flags, **options)

    def run_shell(self, name: str, script: str, *flags: object, **options: Any) -> str:
        """Runs `script` with volume `name` at /mnt/run, and returns its stdout."""
        return self.run_berth("run", "-v", f"{name}:/mnt/run", *flags, "--", "sh", "-ec", script,
                              **options).stdout.strip()

    def start_berth(self, *arguments: object) -> "subprocess.Popen[str]":
        """Starts a berth command in the background, for finish_command()."""
        return self.host.popen(BERTH, *arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)

    def get_status(self, name: str = "data", *flags: object) -> Any:
        return self.host.run_berth_json("volume", "status", name, *flags)

    def list_names(self, kind: str = "volume") -> list[str]:
        return [item["name"] for item in self.host.run_berth_json(kind, "list")]

    def wait_for_status(self, field: str, substring: str, name: str = "data") -> str:
        """Waits until `field` of the volume's status contains `substring`, and returns it."""
        def poll_status() -> str:
            text = str(self.get_status(name).get(field))
            return text if substring in text else ""
        return wait_until(poll_status, f"{substring!r} in the {field} of {name}")

    def list_calls(self, *rpcs: str, **fields: object) -> list[str]:
        return [call["rpc"] for call in self.mock_driver.list_events(*rpcs, **fields)]

    def wait_for_calls(self, count: int, *rpcs: str, **fields: object) -> list[Call]:
        wait_until(lambda: len(self.list_calls(*rpcs, **fields)) >= count,
                   f"{count} of {rpcs} {fields}")
        return list(self.mock_driver.list_events(*rpcs, **fields))

    def wait_for_reads(self, rpc: str = "ListVolumes", count: int = 4) -> None:
        """Waits for `count` more calls of `rpc`, so that berth has read the current driver
        state."""
        goal = int(self.mock_driver.get_report()["calls"][rpc]) + count
        wait_until(lambda: int(self.mock_driver.get_report()["calls"][rpc]) >= goal,
                   f"more of {rpc}")

    def wait_until_released(self) -> None:
        """Waits until berth, the driver and the kernel report no volume on the host."""
        wait_until(lambda: not self.host.run_berth_json("node", "status",
                                                        self.host.name)["attachments"],
                   "every volume to be released")
        if self.mock_driver:
            report = self.mock_driver.get_report()
            assert [report[step] for step in ("attached", "staged", "published")] == [0, 0, 0]
        directory = self.host.data_dir / "agent/volumes"
        assert not [path for path in set(self.host.list_mounts()) - self.initial_mounts
                    if path.startswith((f"{directory}/", "/mnt/"))]
        assert list(directory.iterdir()) == []


def finish_command(process: "subprocess.Popen[str]", status: int = 0) -> str:
    output = process.communicate(timeout=TIMEOUT_S)[0]
    assert process.returncode == status, output
    return output
