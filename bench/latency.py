"""One volume at a time: mounts, hand-overs, and both beside a fault."""
import argparse
import os
import signal
import time
from statistics import median
from typing import Iterable

from drivers import Api, Call
from fixture import NODES, Figure, Figures, Fixture, get_time_ms, make_job, open_fixture, time_call
from harness import BERTH, wait_until
from harness.fleet import SOCKET
from mock_driver import ATTACH, DETACH, PUBLISH, UNPUBLISH


def get_last_end_ms(calls: Iterable[Call], rpc: str) -> float:
    return float(max(call["end"] for call in calls if call["rpc"] == rpc))


def get_overhead_ms(calls: list[Call]) -> float:
    """From the first unpublish to the publish after it, less the time in the driver."""
    start = min(call["start"] for call in calls if call["rpc"] == UNPUBLISH)
    end = get_last_end_ms(calls, PUBLISH)
    return float(end - start - sum(call["end"] - call["start"] for call in calls
                                   if start <= call["start"] and call["end"] <= end))


def time_mounts(fixture: Fixture, prefix: str, runs: int) -> float:
    """The median time from a request on an agent's socket to a mount that is ready."""
    names = [f"{prefix}{run}" for run in range(runs)]
    fixture.create_volumes(names)
    return median(time_call(fixture.mount_volume, NODES[0], name) for name in names)


def measure_mount(options: argparse.Namespace, runs: int) -> Figures:
    with open_fixture(options) as fixture:
        fixture.create_volumes(f"j{run}[0]" for run in range(runs))
        published, running = [], []
        costs: list[Figure] = []
        with fixture.record_costs(costs, "job", runs):
            for run in range(runs):
                manifest = {"jobs": [make_job(f"j{run}", [f"j{run}"], node=NODES[0])]}
                fixture.driver.reset()
                start = get_time_ms()
                fixture.apply_change("POST", "/v1/apply", manifest)
                running.append(get_time_ms() - start)
                if fixture.driver.logs_calls:
                    published.append(get_last_end_ms(fixture.driver.list_calls(), PUBLISH) - start)
                time.sleep(0.05 if options.quick else 0.5)  # for this task to finish starting
        mounted = time_mounts(fixture, "m", runs)
        floor = median(fixture.measure_floor(1, runs)["publish"])
        if published:
            yield Figure("job submitted to volume published, median", median(published), "ms",
                         floor)
        yield Figure("job submitted to task running, median", median(running), "ms", floor)
        yield from costs
        yield Figure("mount requested to ready, median", mounted, "ms", floor)


def start_movable_job(fixture: Fixture, name: str) -> None:
    fixture.create_volumes([f"{name}[0]"])
    fixture.apply_change("POST", "/v1/apply", {"jobs": [make_job(name, [name])]})


def get_job_node(fixture: Fixture, name: str) -> str:
    return str(fixture.api("GET", f"/v1/jobs/{name}")["allocations"][0]["node"])


def move_job(fixture: Fixture, name: str) -> tuple[float, float]:
    """Drains the job's host. Returns when that was asked for, and when the job ran again."""
    node = get_job_node(fixture, name)
    start = get_time_ms()
    fixture.api("POST", f"/v1/nodes/{node}/drain")
    fixture.wait_until_idle([name], "job")
    end = get_time_ms()
    assert get_job_node(fixture, name) != node
    fixture.apply_change("POST", f"/v1/nodes/{node}/undrain")
    return start, end


def measure_handover(options: argparse.Namespace, runs: int, attach_ms: int = 0,
                     detach_ms: int = 0) -> Figures:
    with open_fixture(options, attach_ms=attach_ms, detach_ms=detach_ms) as fixture:
        start_movable_job(fixture, "h")
        lost, published, running, counts = [], [], [], []
        costs: list[Figure] = []
        with fixture.record_costs(costs, "hand-over", runs):
            for _ in range(runs):
                time.sleep(0.05)
                fixture.driver.reset()
                start, end = move_job(fixture, "h")
                running.append(end - start)
                if calls := fixture.driver.list_calls():
                    lost.append(get_overhead_ms(calls))
                    published.append(get_last_end_ms(calls, PUBLISH) - start)
                    counts.append(len(calls))
        bare = fixture.measure_floor(1, runs)
        floor, floor_calls = median(bare["hand_over"]), bare["calls"]
        if lost:
            floor_lost = median(get_overhead_ms([call
                                                 for call in floor_calls if call["volume"] == name])
                                for name in {call["volume"] for call in floor_calls})
            yield Figure("time lost between the calls, median", median(lost), "ms", floor_lost)
            yield Figure("drain requested to published on the next host, median",
                         median(published), "ms", floor)
            yield Figure("CSI calls for each hand-over", sum(counts) / runs, "")
        yield Figure("drain requested to task running there, median", median(running), "ms", floor)
        yield from costs


def measure_hung_attaches(options: argparse.Namespace, count: int) -> Figures:
    with open_fixture(options) as fixture:
        yield Figure("mount, median", time_mounts(fixture, "before", 10), "ms")
        fixture.create_volumes(f"stuck{index}" for index in range(count))
        fixture.driver.inject_delay(ATTACH, 60000, count)
        for index in range(count):
            fixture.agents[NODES[0]]("POST", "/v1/holders",
                                     {"uses": [{"volume": f"stuck{index}"}], "detach": True})
        time.sleep(1)  # for those attaches to reach the driver
        yield Figure(f"mount beside {count} hung attaches, median", time_mounts(fixture, "m", 10),
                     "ms")


def measure_server_kill(options: argparse.Namespace, detach_ms: int) -> Figures:
    with open_fixture(options) as fixture:
        start_movable_job(fixture, "k")
        node = get_job_node(fixture, "k")
        fixture.driver.reset()
        fixture.driver.inject_delay(DETACH, detach_ms, 1)
        fixture.api("POST", f"/v1/nodes/{node}/drain")
        time.sleep(detach_ms / 4000)
        fixture.server.daemons["server"].kill()
        fixture.server.daemons["server"].start()
        wait_until(lambda: any(call["rpc"] == PUBLISH for call in fixture.driver.list_calls()),
                   "a publish")
        calls = fixture.driver.list_calls()
        detached = min(call["end"] for call in calls if call["rpc"] == DETACH)
        yield Figure("server killed in a slow detach: its end to published",
                     get_last_end_ms(calls, PUBLISH) - detached, "ms")


def time_failover(fixture: Fixture, number: int, name: str) -> float:
    leader, = (host.daemons["server"] for host in fixture.fleet.servers
               if Api(host.resolve_path(SOCKET)).fetch("GET", "/health/ready") == b"leading\n")
    start_ms = get_time_ms()
    leader.process.send_signal(number)
    os.waitid(os.P_PID, leader.pid, os.WEXITED | os.WNOWAIT)  # Popen.wait would poll
    fixture.mount_volume(NODES[0], name)
    elapsed_ms = get_time_ms() - start_ms
    leader.restart()
    for host in fixture.fleet.servers:
        wait_until(lambda: host.try_run(BERTH, "node", "list"), "every server to be back")
    return elapsed_ms


def measure_failover(options: argparse.Namespace, runs: int) -> Figures:
    with open_fixture(argparse.Namespace(**vars(options) | {"etcd": True})) as fixture:
        for number, how in ((signal.SIGTERM, "stopped"), (signal.SIGKILL, "killed")):
            names = [f"{how}{run}" for run in range(runs)]
            fixture.create_volumes(names)
            times = [time_failover(fixture, number, name) for name in names]
            yield Figure(f"leader {how} to a new mount, median", median(times), "ms")
            yield Figure(f"leader {how} to a new mount, longest", max(times), "ms")
