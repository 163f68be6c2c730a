"""berth-test-driver: a zonal cloud that all hosts of a test share, and that validates its caller.

    driver = make_mock_driver("--attach-ms", 50, zones={"b": "east"})
    fleet = make_fleet("a", "b", drivers=driver.get_plugin_flags)

The plugin's id is `cloud`. Host NAME is node i-NAME, in zone "a" unless `zones` says otherwise.
Commands know a volume by the driver's id for it. `berth-test-driver --help` lists the flags.
A test fails if berth broke one of the driver's rules, unless it calls take_violations().
"""
import json
import socket
import subprocess
import tempfile
from pathlib import Path
from typing import Any, Optional

from harness import BUILD, Daemon, Host, TestNetwork, wait_until

ZONE_KEY = "topology.cloud.test/zone"

CREATE, DELETE = "CreateVolume", "DeleteVolume"
ATTACH, DETACH = "ControllerPublishVolume", "ControllerUnpublishVolume"
STAGE, UNSTAGE = "NodeStageVolume", "NodeUnstageVolume"
PUBLISH, UNPUBLISH = "NodePublishVolume", "NodeUnpublishVolume"
EXPAND, NODE_EXPAND = "ControllerExpandVolume", "NodeExpandVolume"
MOUNT_CALLS, UNMOUNT_CALLS = [ATTACH, STAGE, PUBLISH], [UNPUBLISH, UNSTAGE, DETACH]

CODES = ("OK CANCELLED UNKNOWN INVALID_ARGUMENT DEADLINE_EXCEEDED NOT_FOUND ALREADY_EXISTS"
         " PERMISSION_DENIED RESOURCE_EXHAUSTED FAILED_PRECONDITION ABORTED OUT_OF_RANGE"
         " UNIMPLEMENTED INTERNAL UNAVAILABLE DATA_LOSS UNAUTHENTICATED").split()

Call = dict[str, Any]


class MockDriver:
    def __init__(self, network: TestNetwork, *flags: object, plugin: str = "cloud",
                 mounts: bool = True, zones: Optional[dict[str, str]] = None) -> None:
        """If `mounts` is false, a target is an empty directory and needs verify_mounts = false."""
        self.plugin = plugin
        self.zones = zones or {}
        self.directory = network.directory / plugin
        command = [BUILD / "berth-test-driver", "--dir", self.directory, "--name", f"{plugin}.test",
                   *(["--mounts"] if mounts else []), *flags]
        self.daemon = Daemon(
            ["setpriv", "--pdeathsig", "KILL", *command],
            network.directory / "logs" / f"{plugin}.log",
            lambda *words, **files: subprocess.Popen(list(map(str, words)), text=True, **files),
            self._is_ready).start()

    def _is_ready(self) -> bool:
        try:
            return bool(self.get_report())
        except (FileNotFoundError, ConnectionRefusedError):
            return False

    def close(self) -> None:
        self.daemon.resume()
        violations = self.take_violations() if self.daemon.is_running else []
        assert self.daemon.stop() == 0, self.daemon.log
        assert not violations, f"berth broke the driver's rules: {violations}"

    def send_request(self, command: str, **arguments: object) -> Any:
        with socket.socket(socket.AF_UNIX) as peer:
            peer.connect(str(self.directory / "control.sock"))
            peer.sendall(json.dumps({"command": command, **arguments}).encode() + b"\n")
            with peer.makefile() as lines:
                reply = json.loads(lines.readline())
        assert "error" not in reply, reply["error"]
        return reply["result"]

    # Hosts

    def get_socket(self, host: Host) -> Path:
        """The host's socket, which mounts in its namespace and serves the controller too."""
        path = self.directory / f"{host.name}.sock"
        if not path.exists():
            self.send_request("add-node", node=host.name, zone=self.zones.get(host.name, "a"),
                              namespace=f"/proc/{host.pid}/ns/mnt")
        return path

    def get_plugin_flags(self, host: Host) -> list[object]:
        """The flags that give a daemon on the host this plugin."""
        return ["--plugin", f"{self.plugin}={self.get_socket(host)}"]

    def write_config(self, host: Host, settings: str = "") -> list[object]:
        """Like get_plugin_flags, through a config file. `settings` extends the plugin block."""
        block = f'plugin "{self.plugin}" {{\n  socket = "{self.get_socket(host)}"\n{settings}\n}}\n'
        return ["--config", host.write_file(f"{self.plugin}.hcl", block)]

    def cut_power(self, host: Host) -> None:
        """The host's mounts are gone, and its disks stay attached."""
        host.cut_power()
        self.send_request("power-off", node=host.name)

    def boot(self, host: Host) -> None:
        host.boot()
        self.send_request("power-on", node=host.name, namespace=f"/proc/{host.pid}/ns/mnt")

    def reboot(self, host: Host) -> None:
        self.cut_power(host)
        self.boot(host)

    # Queries

    def get_report(self) -> Any:
        """The numbers of volumes, attached, staged and published; calls by name; violations."""
        return self.send_request("report")

    def list_events(self, *rpcs: str, **fields: object) -> list[Call]:
        """The ended calls that change or validate something, in the order in which they ended.

        Each has rpc, volume, node, code (a number), start and end (ms since 1970) and request.
        """
        return _filter_calls(self.send_request("events"), rpcs, fields)

    def list_pending_calls(self, *rpcs: str, **fields: object) -> list[Call]:
        """The calls that are hung or delayed right now."""
        return _filter_calls(self.send_request("pending"), rpcs, fields)

    def wait_for_pending(self, *rpcs: str, **fields: object) -> list[Call]:
        return wait_until(lambda: self.list_pending_calls(*rpcs, **fields),
                          f"a pending {rpcs} {fields}")

    def clear_events(self) -> None:
        self.send_request("forget-events")

    def list_volumes(self) -> Any:
        """By id: zone, bytes, file_system_bytes, nodes; staged and published, as node to path."""
        return self.send_request("volumes")

    def list_snapshots(self) -> Any:
        """By id: volume, group, ready."""
        return self.send_request("snapshots")

    def get_data_directory(self, volume: str) -> Path:
        """The directory that is mounted as the volume."""
        return self.directory / "data" / volume.replace("/", "_")

    def take_violations(self) -> Any:
        """Each has rule, rpc, volume and node."""
        return self.send_request("take-violations")

    # Faults

    def inject_fault(self, rpc: Optional[str] = None, code: str = "OK", **options: object) -> None:
        """Fails or delays calls of `rpc` (default: all mutating calls) until clear_faults().

        If several faults match a call, the oldest applies.
        Which: volume, node, match (text anywhere in the request), times (default: always).
        How:   ms        delays it; the work is done even if the caller cancels meanwhile
               hang      holds it until clear_faults(), or drops it when the caller cancels
               code      fails it with this gRPC code, and with message as the text
               applied   does the work first, whatever follows
               nonsense  returns OK with an empty reply
               reply     returns OK with this one, given as a dict
               endless   has each page of ListVolumes name another
        """
        if "reply" in options:
            with tempfile.NamedTemporaryFile("w", dir=self.directory, delete=False) as file:
                json.dump(options.pop("reply"), file)
            options["reply_file"] = file.name
        self.send_request("fault", code=CODES.index(code), **({"rpc": rpc} if rpc else {}),
                          **options)

    def clear_faults(self) -> None:
        """Removes all faults and resumes hung calls."""
        self.send_request("heal")

    # External changes

    def add_volume(self, volume: str, zone: str = "a", bytes: int = 1 << 30,
                   context: Optional[dict[str, str]] = None) -> None:
        """Adds a pre-existing disk. Calls for it must then carry `context`."""
        self.send_request("add-volume", volume=volume, zone=zone, bytes=bytes,
                          context=context or {})

    def remove_volume(self, volume: str) -> None:
        self.send_request("remove-volume", volume=volume)

    def attach(self, volume: str, node: str) -> None:
        self.send_request("attach", volume=volume, node=node)

    def detach(self, volume: str, node: str) -> None:
        self.send_request("detach", volume=volume, node=node)

    def set_condition(self, volume: str, message: str) -> None:
        """Marks `volume` abnormal, or normal if `message` is empty."""
        self.send_request("condition", volume=volume, message=message)

    def set_usage(self, volume: str, used_bytes: int) -> None:
        self.send_request("usage", volume=volume, bytes=used_bytes)


def _filter_calls(calls: list[Call], rpcs: tuple[str, ...],
                  fields: dict[str, object]) -> list[Call]:
    return [call for call in calls if (not rpcs or call["rpc"] in rpcs)
            and all(call[name] == value for name, value in fields.items())]
