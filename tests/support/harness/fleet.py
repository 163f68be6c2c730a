"""Starts berth's daemons on test hosts. Host.daemons is keyed by the daemon's verb."""
import shutil
from typing import Any, Callable, Sequence

from .host import Host
from .network import TestNetwork
from .process import BERTH, Daemon, wait_until

SOCKET = "/run/berth/berth.sock"
AGENT_PORT = 7400
HTTP_PORT = 7401

# Starts the CSI drivers of a host, and returns the flags that tell berth about them.
DriverStarter = Callable[[Host], Sequence[object]]


def start_daemon(host: Host, verb: str, *flags: object) -> Daemon:
    return host.start_daemon(verb, BERTH, verb, "--data-dir", host.data_dir, *flags,
                             ready=lambda: host.is_listening(SOCKET))


def start_up(host: Host, *flags: object) -> Daemon:
    daemon = start_daemon(host, "up", "--name", host.name, *flags)
    wait_for_node(host, host.name)
    return daemon


def wait_for_node(admin: Host, name: str) -> None:
    wait_until(lambda: admin.try_run(BERTH, "node", "status", name), f"{name} to join")


def start_shared_pool(host: Host) -> list[object]:
    """Starts the built-in driver as plugin `pool`, on a directory that all hosts share."""
    socket = "/run/pool.sock"
    host.start_daemon("driver", BERTH, "driver", "--endpoint", socket, "--pool", host.pool,
                      "--node-id", host.name, "--shared", ready=lambda: host.is_listening(socket))
    return ["--plugin", f"pool={socket}"]


def start_etcd(hosts: Sequence[Host]) -> str:
    """Starts one etcd member on each host. Returns the value for --etcd."""
    members = ",".join(f"{host.name}=http://{host.address}:2380" for host in hosts)
    for host in hosts:
        peer, client = f"http://{host.address}:2380", f"http://{host.address}:2379"
        host.start_daemon("etcd", "etcd", "--name", host.name, "--data-dir",
                          host.directory / "etcd",
                          "--initial-cluster", members, "--logger=zap", "--log-level=warn",
                          "--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer,
                          "--listen-client-urls", client, "--advertise-client-urls", client)
    urls = ",".join(f"http://{host.address}:2379" for host in hosts)
    wait_until(lambda: hosts[0].try_run("etcdctl", "--endpoints", urls, "endpoint", "health"),
               "etcd to elect a leader")
    return urls


def is_leader(host: Host) -> bool:
    log = host.daemons["server"].log
    return host.daemons["server"].is_running and \
        log.rfind("this server leads") > max(log.rfind("no longer leads"), log.rfind("stopping"))


def wait_for_leader(hosts: Sequence[Host]) -> Host:
    return wait_until(lambda: next((host for host in hosts if is_leader(host)), None), "a leader")


class Fleet:
    """Servers on the hosts s1, s2..., and an agent on each named host: fleet["a"].

    With etcd there are three servers, each beside a member; without, one on SQLite.
    """

    def __init__(self, network: TestNetwork, *agents: str,
                 drivers: DriverStarter = start_shared_pool, etcd: bool = False,
                 server_flags: Sequence[object] = ()) -> None:
        self.network = network
        self.drivers = drivers
        self.servers = [network.add_host(f"s{number + 1}") for number in range(3 if etcd else 1)]
        self.server = self.servers[0]
        self.join = ",".join(f"{host.address}:{AGENT_PORT}" for host in self.servers)
        store = ["--etcd", start_etcd(self.servers)] if etcd else []
        for host in self.servers:
            self._start_server(host, *store, *server_flags)
        self.token = self.run_berth("token", "create", "--role", "node").stdout.strip()
        self.agents: list[Host] = []
        for name in agents:
            self.add_agent(name)

    def _start_server(self, host: Host, *flags: object) -> None:
        key = host.directory / "berth.key"
        if host is not self.server:
            shutil.copy(self.server.directory / key.name, key)
        start_daemon(host, "server", "--listen", f"{host.address}:{AGENT_PORT}",
                     "--http", f"{host.address}:{HTTP_PORT}", "--key-file", key,
                     *self.drivers(host), *flags)
        wait_until(lambda: host.try_run(BERTH, "node", "list"), "a leader")

    def add_agent(self, name: str, *flags: object) -> Host:
        host = self.network.hosts.get(name) or self.network.add_host(name)
        start_daemon(host, "agent", "--name", name, "--join", self.join, "--token", self.token,
                     *self.drivers(host), *flags)
        wait_for_node(self.server, name)
        self.agents.append(host)
        return host

    def get_leader(self) -> Host:
        return wait_for_leader(self.servers) if len(self.servers) > 1 else self.server

    def follow_leader(self, without: Host) -> None:
        """Waits for a leader other than `without`, and makes it self.server."""
        self.server = wait_for_leader([host for host in self.servers if host is not without])

    def __getitem__(self, name: str) -> Host:
        return self.network.hosts[name]

    def run_berth(self, *arguments: object, **options: Any) -> Any:
        """Runs the CLI on self.server, whose socket has admin rights."""
        return self.server.run_berth(*arguments, **options)

    def run_berth_json(self, *arguments: object, **options: Any) -> Any:
        return self.server.run_berth_json(*arguments, **options)
