"""A large cluster, and a long run."""
import argparse
import contextlib
import json
import multiprocessing
import os
import subprocess
import time
from statistics import median
from typing import Callable, Iterator

from bursts import IDLE_DELAY_S
from drivers import Api
from fixture import (NODES, TOOL, Figure, Figures, Fixture, get_cpu_seconds, get_memory_mib,
                     get_time_ms, make_job, open_fixture, time_call)
from harness import wait_until
from latency import move_job, start_movable_job, time_mounts

VOLUMES_PER_HOST = 100


class FakeAgents:
    def __init__(self, fixture: Fixture, count: int) -> None:
        plugin = fixture.api("GET", f"/v1/nodes/{NODES[0]}")["plugins"][0]["plugin"]
        host = fixture.network.add_host("fakes")
        self.process = host.popen(TOOL, "agents", count, host.directory,
                                  fixture.fleet.join.split(",")[0],
                                  fixture.fleet.token, json.dumps(plugin),
                                  stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def send_command(self, command: str = "") -> dict[str, int]:
        assert self.process.stdin and self.process.stdout
        print(command, file=self.process.stdin, flush=True)
        return dict(json.loads(self.process.stdout.readline()))

    def wait_for_count(self, description: str, count: int) -> None:
        wait_until(lambda: self.send_command()[description] >= count,
                   f"{count} to be {description}", timeout=900)


def _measure_latencies(fixture: Fixture, prefix: str, when: str) -> Figures:
    runs = 1 if fixture.options.quick else 21
    yield Figure(f"mount {when}, median", time_mounts(fixture, prefix, runs), "ms")
    for run in range(runs):
        fixture.unmount_volume(NODES[0], f"{prefix}{run}")
    moves = [move_job(fixture, "h") for _ in range(runs)]
    yield Figure(f"hand-over {when}, median", median(end - start for start, end in moves), "ms")


@contextlib.contextmanager
def _repeat_in_background(fixture: Fixture, action: Callable[[], object]) -> Iterator[None]:
    def repeat() -> None:
        fixture.api = Api(fixture.api.path)
        while True:
            action()

    process = multiprocessing.get_context("fork").Process(target=repeat, daemon=True)
    process.start()
    try:
        yield
        assert process.is_alive()
    finally:
        process.kill()
        process.join()


def _is_server_ready(fixture: Fixture) -> bool:
    try:
        return bool(fixture.api("GET", "/v1/volumes/v0"))
    except OSError:
        return False


def measure_scale(options: argparse.Namespace, count: int) -> Figures:
    hosts = max(count // VOLUMES_PER_HOST, 1)
    with open_fixture(options, "--quiet",
                      *(f"--node=fake{index}" for index in range(hosts))) as fixture:
        server = fixture.server.daemons["server"]
        start_movable_job(fixture, "h")
        small = min(1000, count // 2)
        fixture.create_volumes(f"v{index}" for index in range(small))
        yield from _measure_latencies(fixture, "small", f"at {small} volumes")

        fakes = FakeAgents(fixture, hosts)
        yield Figure(f"{hosts} agents join", time_call(fakes.wait_for_count, "connected", hosts),
                     "ms")
        empty_mib = get_memory_mib(server.pid)
        yield Figure(f"create {count - small} more volumes",
                     time_call(fixture.create_volumes,
                               (f"v{index}" for index in range(small, count))), "ms")
        start = get_time_ms()
        fakes.send_command(f"claim {count // 2}")
        fakes.wait_for_count("mounted", count // 2)
        yield Figure(f"mount {count // 2} of them", get_time_ms() - start, "ms")
        time.sleep(0 if options.quick else IDLE_DELAY_S)
        full_mib = get_memory_mib(server.pid)
        yield Figure("server memory (RSS)", full_mib, "MiB")
        yield Figure("that, divided by the volumes", full_mib * 1024 / count, "KiB")
        yield Figure("its growth for each volume", (full_mib - empty_mib) * 1024 / (count - small),
                     "KiB")

        yield from _measure_latencies(fixture, "large", f"at {count} volumes")
        with _repeat_in_background(fixture, lambda: sum(1 for _ in fixture.list_items("volumes"))):
            yield from _measure_latencies(fixture, "listing", "during full listings")
        with _repeat_in_background(fixture, lambda: fixture.api.fetch("GET", "/v1/backup")):
            yield from _measure_latencies(fixture, "backup", "during backups")

        time.sleep(0 if options.quick else IDLE_DELAY_S)  # for the last backup to end
        idle_s = 1 if options.quick else 60  # takes in one audit, and its share of the sweeps
        before = get_cpu_seconds(server.pid)
        time.sleep(idle_s)
        yield Figure(f"idle server, over {idle_s} s",
                     (get_cpu_seconds(server.pid) - before) / idle_s * 100, "% core")
        yield Figure(f"place a job on {hosts} hosts",
                     time_call(fixture.apply_change, "POST", "/v1/apply", {
                         "jobs": [make_job("wide", [], hosts, datacenter="fake")]}), "ms")

        config = fixture.server.directory / "berth.hcl"
        config.write_text(config.read_text().replace("}", '  audit_every = "1s"\n}'))
        server.kill()
        wait_until(lambda: not fakes.send_command()["connected"], "the agents to notice")
        start = get_time_ms()
        server.start()
        wait_until(lambda: _is_server_ready(fixture), "the server")
        yield Figure("restart to ready", get_time_ms() - start, "ms")
        fakes.wait_for_count("connected", hosts)
        yield Figure("restart to all agents back", get_time_ms() - start, "ms")
        wait_until(lambda: bool(fixture.api("GET", "/v1/plugins/cloud")["audited_ms"]), "an audit",
                   900)
        yield from _measure_latencies(fixture, "audit", "with an audit every second")


def _measure_footprint(fixture: Fixture) -> dict[tuple[str, str], float]:
    sizes = {}
    for host, name in ((fixture.server, "server"), (fixture.fleet[NODES[0]], "agent")):
        pid = host.daemons[name].pid
        files = [path for path in host.data_dir.rglob("*") if path.is_file()]
        sizes[f"{name} memory", "MiB"] = get_memory_mib(pid)
        sizes[f"{name} descriptors", ""] = len(os.listdir(f"/proc/{pid}/fd"))
        sizes[f"{name} mounts", ""] = len(host.list_mounts())
        sizes[f"{name} data", "MiB"] = sum(path.stat().st_size for path in files) / 2**20
    return sizes


def measure_churn(options: argparse.Namespace, seconds: int) -> Figures:
    options = argparse.Namespace(**vars(options) | {"mounts": True})
    with open_fixture(options, "--quiet") as fixture:
        start_movable_job(fixture, "h")
        cycles = 0
        samples = []
        for share in (0.25, 0.75):  # the first part fills the caches and histories
            end = time.monotonic() + seconds * share
            while time.monotonic() < end:
                name = f"c{cycles}"
                fixture.create_volumes([name])
                fixture.mount_volume(NODES[0], name)
                fixture.unmount_volume(NODES[0], name)
                fixture.apply_change("DELETE", f"/v1/volumes/{name}")
                move_job(fixture, "h")
                move_job(fixture, "h")
                cycles += 1
                time.sleep(0.1)
            samples.append(_measure_footprint(fixture))
        yield Figure("cycles of create, mount, unmount, delete and two moves", cycles, "")
        for (name, unit), first in samples[0].items():
            yield Figure(f"{name} after a quarter of the time", first, unit)
            yield Figure(f"{name} at the end", samples[1][name, unit], unit)
