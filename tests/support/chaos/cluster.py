"""Three servers on etcd and five agents under load, and their invariants after a heal."""
import collections
import functools
import json
import random
import subprocess
import time
from pathlib import Path
from typing import Any, Callable

from harness import BERTH, Fleet, Host, TestNetwork, wait_until
from harness.fleet import HTTP_PORT

SERVERS = ["s1", "s2", "s3"]
AGENTS = ["a", "b", "c", "d", "e"]
VOLUMES = ["w", "x", "y", "z"]
SCRIPTS = Path(__file__).parent


def read_complete_lines(path: Path) -> list[str]:
    """Omits an incomplete last line, because another process appends to `path`."""
    return path.read_text().split("\n")[:-1] if path.exists() else []


class ChaosCluster:
    """Create it inside kernel.unshare_mounts(): each agent's data directory is a small tmpfs."""

    def __init__(self, network: TestNetwork, mock_driver: Any, seed: int) -> None:
        self.network, self.mock_driver = network, mock_driver
        self.notes, self.fences = network.directory / "notes", network.directory / "fences"
        self.notes.mkdir()
        self.fences.mkdir()
        self.fence_count = 0
        for name in AGENTS:
            subprocess.run(["mount", "--mkdir", "-t", "tmpfs", "-o", "size=16m,nr_inodes=500",
                            "tmpfs", network.directory / name / "data"], check=True)
        fence = (f'ask=$(mktemp "{self.fences}/$BERTH_NODE.XXXXXX") &&'
                 ' while [ -e "$ask" ]; do sleep 0.05; done')
        fleet = Fleet(network, *AGENTS, etcd=True,
                      drivers=functools.partial(mock_driver.write_config,
                                                settings='timeout = "4s"'),
                      server_flags=["--node-timeout", "2s", "--fence-command", fence])
        self.servers, self.agents = fleet.servers, fleet.agents
        self.hosts = self.servers + self.agents
        for volume in VOLUMES:
            self.wait_until(lambda: self.try_berth_json("volume", "create", volume),
                            f"volume {volume}")
        self._start_workload(random.Random(seed))

    def _start_workload(self, rng: random.Random) -> None:
        for host in self.agents:
            host.start_daemon("writer", "sh", SCRIPTS / "writer.sh", self.notes, host.name,
                              *(name for _ in range(8)
                                for name in rng.sample(VOLUMES, len(VOLUMES))))
        token = self.wait_until(lambda: self.try_berth_json("token", "create", "--role", "write"),
                                "a token")
        self.client = self.network.add_host("client")
        self.client.start_daemon("client", "sh", SCRIPTS / "client.sh", self.notes,
                                 *(f"https://{host.address}:{HTTP_PORT}" for host in self.servers),
                                 env={"BERTH_TOKEN": token["token"]})

    def try_berth_json(self, *arguments: object) -> Any:
        """Returns the parsed output, or None on failure: load can cause an election at any time."""
        result = self.servers[0].run("timeout", 10, BERTH, *arguments, "--json", status=None)
        return None if result.returncode else json.loads(result.stdout)

    def get_leader(self) -> Host:
        """Returns the server that most recently logged its leadership."""
        def get_election_time(host: Host) -> str:
            before, found, _ = host.daemons["server"].log.rpartition("this server leads")
            return before.rpartition("\n")[2] if found else ""
        return max(self.servers, key=get_election_time)

    def serve_fences(self) -> None:
        """Powers off each host for which the fence command has a pending request."""
        for request in self.fences.iterdir():
            host = self.network.hosts[request.stem]
            self.fence_count += 1
            self.cut_power(host, "fence")
            request.unlink()

    def cut_power(self, host: Host, reason: str) -> None:
        self.log_event(f"{host.name} is turned off by a {reason}")
        if host in self.agents:
            self.mock_driver.cut_power(host)
        else:
            host.cut_power()

    def boot(self, host: Host) -> None:
        if host in self.agents:
            self.mock_driver.boot(host)
        else:
            host.boot()
        for daemon in host.daemons.values():
            daemon.start()

    def log_event(self, text: str) -> None:
        now = time.time()
        stamp = time.strftime("%FT%T", time.gmtime(now))
        with (self.network.directory / "logs/faults.log").open("a") as log:
            print(f"{stamp}.{int(now % 1 * 1000):03}Z {text}", file=log)

    def wait_until(self, condition: Callable[[], Any], description: str) -> Any:
        """wait_until for a healed cluster, where a fence may still be pending."""
        def attempt() -> Any:
            if not (value := condition()):
                self._restart_fenced_hosts()
            return value
        return wait_until(attempt, description, timeout=90)

    def _restart_fenced_hosts(self) -> None:
        """Does what an operator and systemd would: boots, restarts and undrains fenced nodes."""
        self.serve_fences()
        for host in self.hosts:
            if not host.is_powered_on:
                self.boot(host)
        for agent in (host.daemons["agent"] for host in self.agents):
            if not agent.is_running and agent.log.endswith("is full\n"):
                agent.start()  # it could not start on a full disk, and systemd would try again
        for node in self.try_berth_json("node", "list") or []:
            if node["phase"] == "fenced":
                self.try_berth_json("node", "undrain", node["name"])
        time.sleep(0.2)

    def list_writes(self, host: Host) -> list[str]:
        return read_complete_lines(self.notes / f"written.{host.name}")

    def list_changes(self) -> dict[str, set[str]]:
        """Returns volume names by client log state: "asked create", "done delete" and so on."""
        names = collections.defaultdict(set)
        for line in read_complete_lines(self.notes / "changes"):
            description, name = line.rsplit(" ", 1)
            names[description].add(name)
        return names

    def wait_for_progress(self) -> None:
        """Waits for a new write on every host and volume, and for one more completed create."""
        before = {host: len(self.list_writes(host)) for host in self.agents}
        created = len(self.list_changes()["done create"])

        def list_new_writes() -> list[list[str]]:
            return [self.list_writes(host)[count:] for host, count in before.items()]
        self.wait_until(lambda: all(list_new_writes()), "every host to write")
        self.wait_until(lambda: {line.split()[0] for new in list_new_writes()
                                 for line in new} == set(VOLUMES), "every volume to be written")
        self.wait_until(lambda: len(self.list_changes()["done create"]) > created,
                        "the client's next change")

    def check_writers(self) -> None:
        assert not read_complete_lines(self.notes / "overlaps"), "a volume had two writers"

    def check_changes(self) -> None:
        before = self.list_changes()
        present = {volume["name"]
                   for volume in self.wait_until(lambda: self.try_berth_json("volume", "list"),
                                                 "the volumes")}
        assert not before["done create"] - self.list_changes()["asked delete"] - present, \
            "creates lost"
        assert not before["done delete"] & present, "deletes lost"

    def check_data(self) -> None:
        """Each word that a writer wrote is on that volume's disk."""
        written = [line.split() for host in self.agents for line in self.list_writes(host)]
        for name in VOLUMES:
            handle = self.wait_until(lambda: self.try_berth_json("volume", "status", name),
                                     name)["handle"]
            words = set(read_complete_lines(self.mock_driver.get_data_directory(handle) / "words"))
            assert not {word for volume, word in written if volume == name} - words

    def delete_all_volumes(self) -> None:
        """Stops the workload, deletes every volume, and asserts that the driver has none left."""
        for host, name in [(self.client, "client"), *((host, "writer") for host in self.agents)]:
            host.daemons.pop(name).kill()

        def is_empty() -> bool:
            volumes = self.try_berth_json("volume", "list")
            for volume in volumes or []:
                self.try_berth_json("volume", "delete", volume["name"])
            return bool(volumes == [])
        self.wait_until(is_empty, "every volume to be deleted")
        assert self.mock_driver.get_report()["volumes"] == 0
