"""A cluster as users run it: a server and two agents on hosts of their own, over TLS."""
import argparse
import contextlib
import json
import os
import re
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Callable, Iterable, Iterator, Optional
from urllib.parse import quote

from drivers import NODES, Api, Driver, MockDriverAdapter, RefereeAdapter, Unsupported
from harness import BUILD, Fleet, Host, TestNetwork, wait_until
from harness.fleet import SOCKET

__all__ = ["BATCH", "NODES", "TOOL", "WAIT", "Figure", "Figures", "Fixture", "Unsupported",
           "get_cpu_seconds", "get_memory_mib", "get_time_ms", "make_job", "make_volume",
           "open_fixture", "open_network", "time_call"]

TOOL = BUILD / "berth-bench"
WAIT = "wait=600000"
BATCH = 1000
WARM_UP_VOLUMES = 2000


@dataclass
class Figure:
    name: str
    value: float
    unit: str
    floor: Optional[float] = None

    def __str__(self) -> str:
        line = f"  {self.name:<64}{self.value:>12,.2f} {self.unit:<6}"
        if self.floor:
            line += f" floor {self.floor:>10,.2f} {self.value / self.floor:>6.2f}x"
        return line.rstrip()


Figures = Iterator[Figure]


def get_time_ms() -> float:
    return time.time() * 1000


def time_call(action: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    action(*arguments)
    return (time.perf_counter() - start) * 1000


def get_memory_mib(pid: int, kind: str = "Rss") -> float:
    text = Path(f"/proc/{pid}/smaps_rollup").read_text()
    return int(re.findall(rf"^{kind}: +(\d+)", text, re.MULTILINE)[0]) / 1024


def get_cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def make_volume(name: str) -> dict[str, object]:
    return {"name": name, "capacity_min": 1 << 30}


def make_job(name: str, sources: Iterable[str], count: int = 1, node: str = "",
             datacenter: str = "dc1") -> dict[str, object]:
    """Allocation I sleeps on the volume SOURCE[I] of each source."""
    return {"name": name, "datacenters": [datacenter], "groups": [{
        "name": "g", "count": count, "update": {}, "migrate": {},
        "constraints": [{"attribute": "${node.unique.name}", "operator": "=", "value": node}]
        if node else [],
        "volumes": [{"label": source, "source": source, "per_alloc": True} for source in sources],
        "tasks": [{"name": "t", "command": "/bin/sleep", "args": ["infinity"],
                   "kill_timeout_ms": 5000}]}]}


class Fixture:
    def __init__(self, network: TestNetwork, driver: Driver, driver_flags: list[object],
                 options: argparse.Namespace) -> None:
        self.network = network
        self.driver = driver
        self.driver_flags = driver_flags
        self.options = options
        self.fleet = Fleet(network, *NODES, drivers=self._write_plugin_config, etcd=options.etcd)
        self.server = self.fleet.server  # the first to start, so it leads
        self.api = Api(self.server.resolve_path(SOCKET))
        self.agents = {name: Api(self.fleet[name].resolve_path(SOCKET)) for name in NODES}
        wait_until(lambda: any(plugin["nodes_ready"] == len(NODES) and plugin["controller"]["ready"]
                               for plugin in self.api("GET", "/v1/plugins")["items"]), "the plugin")

    def _write_plugin_config(self, host: Host) -> list[object]:
        host.env["BERTH_COMMIT_DELAY_US"] = str(self.options.commit_delay_ms * 1000)
        return ["--config", host.write_file("berth.hcl", (
            f'plugin "cloud" {{\n  socket = "{self.driver.get_socket(host)}"\n'
            f'  verify_mounts = {str(self.options.mounts).lower()}\n}}\n'))]

    def apply_change(self, method: str, target: str, body: object = None) -> None:
        """Sends a request and waits until its changes are done."""
        response = self.api(method, f"{target}{'&' if '?' in target else '?'}{WAIT}", body)
        for change in response.get("changes", [response]):
            assert change["state"] == "done", change

    def create_volumes(self, names: Iterable[str]) -> None:
        volumes = list(map(make_volume, names))
        for first in range(0, len(volumes), BATCH):
            self.apply_change("POST", "/v1/apply", {"volumes": volumes[first:first + BATCH]})

    def mount_volume(self, node: str, name: str) -> None:
        use = {"volume": name, "path": f"/mnt/{name}" if self.options.mounts else ""}
        holder = self.agents[node]("POST", f"/v1/holders?{WAIT}", {"uses": [use]})
        while holder["state"] != "running":
            holder = self.agents[node](
                "GET", f"/v1/holders/{holder['claim']['id']}?index={holder['index']}&{WAIT}")

    def unmount_volume(self, node: str, name: str) -> None:
        self.agents[node]("DELETE", f"/v1/holders?volume={name}")

    def wait_until_idle(self, names: Iterable[str], kind: str = "volume") -> None:
        """Waits until no operation is in progress for `names`."""
        self.apply_change("POST", "/v1/wait", {"changes": [
            {"kind": kind, "namespace": "default", "name": name, "goal": "settled"}
            for name in names]})

    def list_items(self, kind: str) -> Iterator[Any]:
        page = self.api("GET", f"/v1/{kind}")
        yield from page["items"]
        while page["next"]:
            page = self.api("GET", f"/v1/{kind}?after={quote(page['next'], safe='')}")
            yield from page["items"]

    def run_load(self, connections: int, requests: Iterable[tuple[str, str, object]]) -> Any:
        """total_ms and each_ms, of requests that a C client sends to the server."""
        lines = "".join(f"{method} {target} {'' if body is None else json.dumps(body)}\n"
                        for method, target, body in requests)
        return json.loads(subprocess.check_output(
            [TOOL, "load", str(connections), self.api.path], input=lines, text=True))

    def measure_floor(self, at_once: int, count: int) -> Any:
        """The floor on a driver like this one, which has done no more work than berth found."""
        with open_driver(self.options, self.driver_flags) as (network, driver):
            return measure_floor(network, driver, at_once, count) | {"calls": driver.list_calls()}

    def _read_counters(self) -> list[float]:
        text = self.api.fetch("GET", "/v1/metrics").decode()
        return [sum(map(float, re.findall(rf"^berth_{name}\b.* (\S+)$", text, re.MULTILINE)))
                for name in ("commits_total", "csi_steps_total")]

    @contextlib.contextmanager
    def record_costs(self, figures: list[Figure], operation: str, count: int) -> Iterator[None]:
        """Adds to figures what each of count operations in the block cost."""
        before = self._read_counters()
        yield
        commits, steps = (end - start for start, end in zip(before, self._read_counters()))
        figures.append(Figure(f"store commits for each {operation}", commits / count, ""))
        figures.append(Figure(f"CSI steps for each {operation}", steps / count, ""))

    def remove_all(self) -> None:
        for item in list(self.list_items("jobs")):
            self.apply_change("DELETE", f"/v1/jobs/{item['name']}")
        for agent in self.agents.values():
            for holder in agent("GET", "/v1/holders")["items"]:
                agent("DELETE", f"/v1/holders/{holder['claim']['id']}")
        self.run_load(16, [("DELETE", f"/v1/volumes/{quote(item['name'])}?{WAIT}", None)
                           for item in self.list_items("volumes")])


@contextlib.contextmanager
def open_network() -> Iterator[TestNetwork]:
    with contextlib.closing(TestNetwork()) as network:
        try:
            yield network
        except Unsupported:
            raise
        except Exception:
            for name, text in network.read_logs().items():
                print(f"--- {name}", *text.splitlines()[-15:], sep="\n", file=sys.stderr)
            raise


def measure_floor(network: TestNetwork, driver: Driver, at_once: int, count: int) -> Any:
    """Lists of times: create, publish and release; one at a time, also hand_over."""
    directory = network.directory / "floor"
    directory.mkdir(exist_ok=True)
    driver.reset()
    return json.loads(subprocess.check_output(
        [TOOL, "floor", str(at_once), str(count), directory, *driver.sockets]))


def _start_driver(network: TestNetwork, options: argparse.Namespace, flags: list[object]) -> Driver:
    if options.sockets:
        return Driver(options.sockets)
    if options.referee:
        return RefereeAdapter(network, options.referee, *flags)
    return MockDriverAdapter(network, options.mounts, *flags)


@contextlib.contextmanager
def open_driver(options: argparse.Namespace,
                flags: list[object]) -> Iterator[tuple[TestNetwork, Driver]]:
    with open_network() as network, contextlib.closing(_start_driver(network, options,
                                                                     flags)) as driver:
        for name in NODES:  # the mock driver has a node only once its host is up
            driver.get_socket(network.add_host(name))
        if options.warm:
            measure_floor(network, driver, WARM_UP_VOLUMES, WARM_UP_VOLUMES)
        yield network, driver


@contextlib.contextmanager
def open_fixture(options: argparse.Namespace, *test_flags: object, attach_ms: int = 0,
                 detach_ms: int = 0) -> Iterator[Fixture]:
    if (options.sockets or options.referee) and test_flags:
        raise Unsupported("it needs the test driver")
    if options.sockets and attach_ms:
        raise Unsupported("this driver cannot be told to be slow")
    latencies = [f"--attach-ms={attach_ms}", f"--detach-ms={detach_ms}"] * bool(attach_ms)
    flags = [*latencies, *test_flags]
    with open_driver(options, flags) as (network, driver):
        fixture = Fixture(network, driver, flags, options)
        try:
            yield fixture
        finally:
            if options.sockets:  # the other drivers end with the run
                fixture.remove_all()
