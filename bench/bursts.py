"""Many volumes at once, and the memory that they take."""
import argparse
import time
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Callable

from fixture import (BATCH, NODES, WAIT, Figure, Figures, Fixture, get_memory_mib, get_time_ms,
                     make_job, make_volume, open_fixture, time_call)
from latency import get_last_end_ms
from mock_driver import DETACH, PUBLISH

VOLUMES_PER_TASK = 50
CONNECTIONS = 16
IDLE_DELAY_S = 5  # memory is that of a daemon at rest, which has given back what the burst freed


def prepare_job(fixture: Fixture, name: str, count: int, node: str) -> tuple[dict[str, object],
                                                                             list[str]]:
    """A job with about that many volumes, and their names."""
    sources = [f"{name}-{index}" for index in range(min(count, VOLUMES_PER_TASK))]
    tasks = count // len(sources)
    names = [f"{source}[{task}]" for source in sources for task in range(tasks)]
    fixture.create_volumes(names)
    return make_job(name, sources, tasks, node), names


def _time_phase(fixture: Fixture, operation: str, rpc: str, count: int,
                action: Callable[[], object]) -> tuple[list[Figure], list[Figure]]:
    """The times of an action that makes that call for count volumes, and what it cost."""
    times: list[Figure] = []
    costs: list[Figure] = []
    fixture.driver.reset()
    with fixture.record_costs(costs, operation, count):
        start = get_time_ms()
        action()
        end = get_time_ms()
    if calls := fixture.driver.list_calls():
        assert len({call["volume"] for call in calls if call["rpc"] == rpc}) == count
        times.append(Figure(f"{operation} {count}", get_last_end_ms(calls, rpc) - start, "ms"))
        costs.append(Figure(f"CSI calls for each {operation}", len(calls) / count, ""))
    times.append(Figure(f"{operation}, until the API says that it is done", end - start, "ms"))
    return times, costs


def _stop_jobs(fixture: Fixture, names: list[str]) -> None:
    for node in NODES:
        fixture.api("DELETE", f"/v1/jobs/{node}")
    fixture.apply_change("POST", "/v1/wait", {"changes": [
        {"kind": "job", "namespace": "default", "name": node, "goal": "gone"} for node in NODES]})
    fixture.wait_until_idle(names)


def measure_burst(options: argparse.Namespace, count: int, latency_ms: int = 0) -> Figures:
    with open_fixture(options, attach_ms=latency_ms, detach_ms=latency_ms) as fixture:
        jobs, parts = zip(*(prepare_job(fixture, node, count // len(NODES), node)
                            for node in NODES))
        names = [name for part in parts for name in part]
        count = len(names)
        phases = {"publish": _time_phase(fixture, "publish", PUBLISH, count,
                                         lambda: fixture.apply_change("POST", "/v1/apply",
                                                                      {"jobs": jobs}))}
        time.sleep(0 if options.quick else IDLE_DELAY_S)
        yield Figure(f"server memory, {count} attached (RSS)",
                     get_memory_mib(fixture.server.daemons["server"].pid), "MiB")
        yield Figure(f"agent memory, {count // len(NODES)} attached (RSS)",
                     get_memory_mib(fixture.fleet[NODES[0]].daemons["agent"].pid), "MiB")
        phases["release"] = _time_phase(fixture, "release", DETACH, count,
                                        lambda: _stop_jobs(fixture, names))
        floor = fixture.measure_floor(count, count)
        for operation, (times, costs) in phases.items():
            yield from (replace(figure, floor=floor[operation][0]) for figure in times)
            yield from costs


def measure_create(options: argparse.Namespace, count: int) -> Figures:
    with open_fixture(options) as fixture:
        costs: list[Figure] = []
        with fixture.record_costs(costs, "create", count):
            result = fixture.run_load(CONNECTIONS, [
                ("POST", f"/v1/apply?{WAIT}", {"volumes": [make_volume(f"c{index}")]})
                for index in range(count)])
        assert sum(item["state"] == "ready" for item in fixture.list_items("volumes")) == count
        yield Figure(f"create {count}, one a request over {CONNECTIONS} connections",
                     result["total_ms"], "ms",
                     fixture.measure_floor(CONNECTIONS, count)["create"][0])
        yield from costs
    with open_fixture(options) as fixture:
        together = time_call(fixture.create_volumes, (f"b{index}" for index in range(count)))
        yield Figure(f"create {count}, up to {BATCH} a request", together, "ms",
                     fixture.measure_floor(BATCH, count)["create"][0])


def measure_tasks(options: argparse.Namespace, count: int) -> Figures:
    with open_fixture(options) as fixture:
        host = fixture.fleet[NODES[0]]

        def get_berth_mib() -> float:
            """Of the agent, and of each process that it started but the tasks."""
            namespace = Path(f"/proc/{host.pid}/ns/pid").readlink()
            total = 0.0
            for process in Path("/proc").glob("[0-9]*"):
                try:
                    if (process / "ns/pid").readlink() == namespace and \
                            (process / "comm").read_text().strip() != "sleep":
                        total += get_memory_mib(int(process.name), "Pss")
                except (FileNotFoundError, ProcessLookupError, PermissionError):
                    continue
            return total

        before = get_berth_mib()
        fixture.apply_change("POST", "/v1/apply", {"jobs": [make_job("t", [], count, host.name)]})
        yield Figure("memory for each supervised task (PSS)", (get_berth_mib() - before) / count,
                     "MiB")


def measure_mounts(options: argparse.Namespace, count: int) -> Figures:
    options = argparse.Namespace(**vars(options) | {"mounts": True})
    with open_fixture(options, "--quiet") as fixture:
        floor = median(fixture.measure_floor(1, 20)["publish"])
        names = [f"m{index}" for index in range(count)]
        fixture.create_volumes(names)
        times = [time_call(fixture.mount_volume, NODES[0], name) for name in names]
        tenth = max(count // 10, 1)
        yield Figure("real mount and bind, median of the first tenth", median(times[:tenth]), "ms",
                     floor)
        yield Figure(f"of the last tenth, up to {count} on the host", median(times[-tenth:]), "ms",
                     floor)


def measure_drain(options: argparse.Namespace, count: int, latency_ms: int = 200) -> Figures:
    for each in (1, min(10, count)):
        with open_fixture(options, attach_ms=latency_ms, detach_ms=latency_ms) as fixture:
            sources, tasks = [f"d{index}" for index in range(each)], count // each
            fixture.create_volumes(f"{source}[{task}]" for source in sources
                                   for task in range(tasks))
            fixture.apply_change("POST", f"/v1/nodes/{NODES[1]}/drain")
            fixture.apply_change("POST", "/v1/apply", {"jobs": [make_job("d", sources, tasks)]})
            fixture.apply_change("POST", f"/v1/nodes/{NODES[1]}/undrain")
            time.sleep(0.5)  # for the tasks to finish starting
            fixture.driver.reset()
            start = get_time_ms()
            fixture.apply_change("POST", f"/v1/nodes/{NODES[0]}/drain")
            fixture.wait_until_idle(["d"], "job")
            assert sum(call["rpc"] == PUBLISH
                       for call in fixture.driver.list_calls()) == tasks * each
            yield Figure(f"drain {tasks} tasks of {each} to the last publish; the floor moves one",
                         get_last_end_ms(fixture.driver.list_calls(), PUBLISH) - start, "ms",
                         fixture.measure_floor(1, 1)["hand_over"][0])
