"""Faults. Each is a generator that injects the fault, yields, and reverts it."""
import collections
import contextlib
import itertools
import json
import random
import shutil
import signal
import time
from typing import Callable, Iterator, NamedTuple

from harness import Host
from .cluster import ChaosCluster

FaultScope = Iterator[None]


class ActiveFault(NamedTuple):
    deadline: float
    host: Host
    part: str
    scope: FaultScope


def kill_daemon(faults: "Faults", host: Host, part: str,
                number: int = signal.SIGKILL) -> FaultScope:
    daemon = host.daemons[part]
    daemon.process.send_signal(number)
    yield
    daemon.wait()
    if host.is_powered_on:
        daemon.start()


def stop_daemon(faults: "Faults", host: Host, part: str) -> FaultScope:
    return kill_daemon(faults, host, part, signal.SIGTERM)


def pause_daemon(faults: "Faults", host: Host, part: str) -> FaultScope:
    host.daemons[part].pause()
    yield
    host.daemons[part].resume()


def cut_power(faults: "Faults", host: Host, part: str) -> FaultScope:
    faults.cluster.cut_power(host, "fault")
    yield


def partition_host(faults: "Faults", host: Host, part: str) -> FaultScope:
    """From all other hosts or from some; in one direction or in both."""
    others = [other for other in faults.cluster.hosts if other is not host]
    others = faults.rng.choice([others, faults.rng.sample(others, len(others) // 2)])
    out, back = [(host, other) for other in others], [(other, host) for other in others]
    faults.blocks[host] = faults.rng.choice([out, back, out + back, out + back])
    faults.cluster.network.set_blocked_pairs(*itertools.chain(*faults.blocks.values()))
    yield
    del faults.blocks[host]
    faults.cluster.network.set_blocked_pairs(*itertools.chain(*faults.blocks.values()))


def fill_disk(faults: "Faults", host: Host, part: str) -> FaultScope:
    """Takes an agent's last block and its last inode."""
    directory = host.data_dir / "filler"
    directory.mkdir()
    with contextlib.suppress(OSError):
        (directory / "blocks").write_bytes(bytes(shutil.disk_usage(directory).total))
    with contextlib.suppress(OSError):
        for number in itertools.count():
            (directory / str(number)).touch()
    yield
    shutil.rmtree(directory)


def fill_etcd(faults: "Faults", host: Host, part: str) -> FaultScope:
    """Raises the alarm that etcd raises at its quota, after which it refuses all writes."""
    alarm = {"action": "ACTIVATE", "memberID": 1, "alarm": "NOSPACE"}
    request = host.popen("curl", "--silent", "--output", "/dev/null", "--max-time", 1,
                         f"{host.address}:2379/v3/maintenance/alarm", "--data", json.dumps(alarm))
    yield
    request.wait()
    faults.disarm_etcd_alarm(host)


# Weight, fault function, target group, and the host component that it uses exclusively.
FAULT_KINDS: list[tuple[int, Callable[["Faults", Host, str], FaultScope], str, str]] = [
    (5, kill_daemon, "leader", "server"), (2, kill_daemon, "servers", "server"),
    (6, kill_daemon, "agents", "agent"), (2, kill_daemon, "servers", "etcd"),
    (2, stop_daemon, "leader", "server"), (2, stop_daemon, "agents", "agent"),
    (4, pause_daemon, "leader", "server"), (4, pause_daemon, "agents", "agent"),
    (2, pause_daemon, "servers", "etcd"),
    (3, partition_host, "leader", "network"), (1, partition_host, "servers", "network"),
    (7, partition_host, "agents", "network"),
    (1, cut_power, "leader", "power"), (4, cut_power, "agents", "power"),
    (3, fill_disk, "agents", "disk"), (1, fill_etcd, "servers", "disk"),]


class Faults:
    def __init__(self, cluster: ChaosCluster, seed: int) -> None:
        self.cluster = cluster
        self.rng = random.Random(seed)
        self.active: list[ActiveFault] = []
        self.blocks: dict[Host, list[tuple[Host, Host]]] = {}
        self.counts: collections.Counter[str] = collections.Counter()
        self.untried = [1.0] * len(FAULT_KINDS)  # so that even a short run has each kind once
        for host in cluster.hosts:
            for daemon in host.daemons.values():
                daemon.ready = None  # the next fault does not wait for it

    def inject_batch(self, count: int) -> None:
        """Each batch draws its share of server faults: with many of them, no server leads long
        enough to fence nodes or move volumes."""
        share = self.rng.choice([0.1, 0.4, 1])
        weights = [weight * (1 if target_group == "agents" else share) for weight, _, target_group,
                   _ in FAULT_KINDS]
        for _ in range(count):
            self._inject_fault(self.untried if any(self.untried) else weights)
            self._run_for(self.rng.uniform(0, 0.8))

    def _inject_fault(self, weights: list[float]) -> None:
        """Injects one fault. A server's pause always exceeds its lease."""
        cluster = self.cluster
        while True:
            index, = self.rng.choices(range(len(FAULT_KINDS)), weights)
            _, scope, target_group, part = FAULT_KINDS[index]
            host = self.rng.choice(cluster.agents if target_group == "agents" else cluster.servers)
            host = cluster.get_leader() if target_group == "leader" else host
            if host.is_powered_on and not any(each[1:3] == (host, part) for each in self.active):
                break
            self._run_for(0.02)
        self.untried[index] = 0
        is_long = (scope, part) == (pause_daemon, "server") or self.rng.random() < 0.5
        seconds = self.rng.uniform(2.5, 5) if is_long else self.rng.uniform(0, 1)
        name = f"{scope.__name__} {target_group.removesuffix('s')}'s {part}"
        self.counts[name] += 1
        cluster.log_event(f"{name} on {host.name} for {seconds:.1f} s")
        (cluster.notes / f"stay.{host.name}").touch()
        self.active.append(ActiveFault(time.monotonic() + seconds, host, part,
                                       scope(self, host, part)))
        next(self.active[-1].scope)

    def _run_for(self, seconds: float) -> None:
        """Serves fences and ends the faults that are due."""
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            time.sleep(0.02)
            self.cluster.serve_fences()
            for fault in [each for each in self.active if each.deadline < time.monotonic()]:
                self._end_fault(fault)

    def _end_fault(self, fault: ActiveFault) -> None:
        self.active.remove(fault)
        next(fault.scope, None)
        host = fault.host
        self.cluster.log_event(f"the {fault.part} of {host.name} is back")
        if any(each.host is host for each in self.active):
            return
        (self.cluster.notes / f"stay.{host.name}").unlink()
        if not host.is_powered_on:
            self.cluster.boot(host)

    def disarm_etcd_alarm(self, host: Host) -> bool:
        return host.is_powered_on and host.try_run("etcdctl", "--endpoints", f"{host.address}:2379",
                                                   "--dial-timeout=1s", "--command-timeout=1s",
                                                   "alarm", "disarm")

    def heal(self) -> None:
        """Waits until every active fault has expired."""
        while self.active:
            self._run_for(0.02)
        self.cluster.wait_until(lambda: self.disarm_etcd_alarm(self.cluster.servers[0]),
                                "etcd to take writes")
        self.cluster.log_event("healed")
