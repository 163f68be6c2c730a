"""A multi-node cluster on the mock driver."""
import contextlib
import json
import os
from typing import Any, Optional, Sequence
from urllib.parse import quote

from api_client import Api
from harness import Fleet, Host, TestNetwork, wait_until
from job_files import MOUNT, SLEEP_FOREVER, format_job
from mock_driver import MockDriver

# Long enough that no node times out on a loaded machine.
NODE_TIMEOUT_S = 4
SHORT_TIMEOUT = ["--node-timeout", f"{NODE_TIMEOUT_S}s"]
QUICK_UPDATES = 'update { min_healthy_time = "0s" }'
LOGGING_SCRIPT = f"""
    trap 'echo stop ${{node.unique.name}} >> /mnt/data/task.log; exit' INT
    echo start ${{node.unique.name}} >> /mnt/data/task.log
    {SLEEP_FOREVER}"""


def format_volume_block(source: str = "data", fields: str = "") -> str:
    return f'volume "data" {{\n type = "csi"\n source = "{source}"\n {fields}\n}}\n'


def format_constraint(attribute: str, value: str, operator: str = "=") -> str:
    return (f'constraint {{\n attribute = "${{{attribute}}}"\n operator = "{operator}"\n'
            f' value = "{value}"\n}}\n')


def format_logging_job(source: str = "data", fields: str = "", group: str = "",
                       top: str = QUICK_UPDATES,
                       script: str = LOGGING_SCRIPT, version: int = 1) -> str:
    """Returns the job `app`, whose tasks log their node to the volume on start and stop."""
    return format_job(script, job=top, group=format_volume_block(source, fields) + group,
                      task=f'{MOUNT}env {{ VERSION = "{version}" }}\nkill_timeout = "50s"')


def get_status(fleet: Fleet, kind: str, name: str) -> Any:
    """Returns the JSON of `berth KIND status NAME`, without spawning a process per poll."""
    def request_status() -> Any:
        request = Api(fleet.server).send("GET", f"/v1/{kind}s/{quote(name)}")
        with contextlib.closing(request):
            response = request.getresponse()
            assert response.status in (200, 503), response.read()  # the latter during an election
            return response.status == 200 and json.load(response)
    return wait_until(request_status, "a leader")


def wait_for_plugin(fleet: Fleet, host: str) -> None:
    wait_until(lambda: any(each["plugin"]["ready"]
                           for each in get_status(fleet, "node", host)["plugins"]),
               f"the plugin of {host}")


class Fence:
    """A fence command that runs until the test gives it an exit status."""

    def __init__(self, network: TestNetwork) -> None:
        self.log, self.pipe = network.directory / "fence.log", network.directory / "fence.pipe"
        self.log.touch()
        os.mkfifo(self.pipe)
        self.finished_count = 0
        self.flags = [*SHORT_TIMEOUT, "--fence-command",
                      f"echo $BERTH_NODE >> {self.log}; read status words < {self.pipe};"
                      ' echo "$words" >&2; exit $status']

    def list_runs(self) -> list[str]:
        """Returns the node name of each run so far."""
        return self.log.read_text().split()

    def wait_for_run(self) -> str:
        return wait_until(lambda: self.list_runs()[self.finished_count:], "the fence command")[0]

    def finish_run(self, status: int = 0, substring: str = "") -> None:
        self.wait_for_run()
        self.finished_count += 1
        self.pipe.write_text(f"{status} {substring}\n")


class Cluster(Fleet):
    def __init__(self, network: TestNetwork, mock_driver: MockDriver, *agents: str,
                 settings: str = "", **options: Any) -> None:
        """settings are lines for the plugin's block."""
        self.mock_driver = mock_driver
        super().__init__(network, *agents,
                         drivers=lambda host: mock_driver.write_config(host, settings), **options)

    def add_agent(self, name: str, *flags: object) -> Host:
        host = super().add_agent(name, *flags)
        wait_for_plugin(self, name)
        return host

    def create_volume(self, name: str = "data", *flags: object) -> str:
        """Returns the disk's handle."""
        self.run_berth("volume", "create", name, *flags)
        return str(self.get_volume(name)["handle"])

    def apply_file(self, text: str, *flags: object, **options: Any) -> Any:
        return self.run_berth("apply", self.server.write_file("file.hcl", text), *flags, **options)

    def get_volume(self, name: str = "data") -> Any:
        return get_status(self, "volume", name)

    def get_node(self, name: str) -> Any:
        return get_status(self, "node", name)

    def get_job(self) -> Any:
        return get_status(self, "job", "app")

    def get_allocation_nodes(self) -> list[Optional[str]]:
        """Returns each allocation's node by index, or None if it is not healthy."""
        allocations = sorted(self.get_job()["allocations"], key=lambda each: int(each["index"]))
        return [each["node"] if each["state"] == "healthy" else None for each in allocations]

    def wait_for_allocation_nodes(self, *hosts: str) -> None:
        wait_until(lambda: self.get_allocation_nodes() == list(hosts), f"tasks on {hosts}")

    def wait_for_status(self, kind: str, name: str, substring: str, field: str = "waiting") -> str:
        """Waits until `field` of the object's status contains `substring`, and returns it."""
        def text() -> str:
            return found if substring in (found := str(get_status(self, kind, name)[field])) else ""
        return wait_until(text, f"{substring!r} in the {field} of the {kind} {name}")

    def read_task_log(self, handle: str) -> list[str]:
        path = self.mock_driver.get_data_directory(handle) / "task.log"
        return path.read_text().splitlines() if path.exists() else []

    def wait_for_task_log(self, handle: str, *lines: str) -> None:
        wait_until(lambda: len(self.read_task_log(handle)) >= len(lines),
                   f"{lines} in the task log")
        assert self.read_task_log(handle) == list(lines)

    def start_logging_job(self, *spares: str) -> str:
        """Runs one task on the only node, then adds the nodes `spares`. Returns the disk's
        handle."""
        handle = self.create_volume()
        self.apply_file(format_logging_job())
        self.wait_for_task_log(handle, f"start {self.agents[0].name}")
        for name in spares:
            self.add_agent(name)
        self.mock_driver.clear_events()
        return handle

    def list_calls(self, *rpcs: str, **fields: object) -> list[tuple[str, str]]:
        return [(call["rpc"], call["node"])
                for call in self.mock_driver.list_events(*rpcs, **fields)]


def make_node_calls(host: str, rpcs: Sequence[str]) -> list[tuple[str, str]]:
    return [(rpc, host) for rpc in rpcs]


def has_running_task(host: Host) -> bool:
    return host.try_run("pgrep", "-f", "sleep 600")
