"""A third-party driver that validates its caller: the program that BERTH_TEST_REFEREE names.

It has MockDriver's methods for hosts and violations, and must know its hosts at once.
"""
import contextlib
import http.client
import json
import os
import socket
import subprocess
from typing import Any, Optional, Sequence

from harness import Daemon, Host, TestNetwork

PROGRAM = os.environ.get("BERTH_TEST_REFEREE")


class Referee:
    def __init__(self, network: TestNetwork, hosts: Sequence[str], *flags: object,
                 program: object = PROGRAM, mounts_on: Optional[Host] = None) -> None:
        """Performs real mounts only if it runs on the host `mounts_on`."""
        self.directory = network.directory / "referee"
        self.taken_count = 0
        command = ["node", program, "--dir", self.directory,
                   "--nodes", ",".join(f"{name}:a" for name in hosts), *flags]

        def ready() -> bool:
            return all((self.directory / f"{name}.sock").exists()
                       for name in ("control", "controller", *hosts))

        if mounts_on:
            self.daemon = mounts_on.start_daemon("referee", *command, "--mounts", ready=ready)
        else:
            self.daemon = Daemon(
                ["setpriv", "--pdeathsig", "KILL", *command],
                network.directory / "logs/referee.log",
                lambda *words, **files: subprocess.Popen(list(map(str, words)), text=True, **files),
                ready).start()

    def close(self) -> None:
        violations = self.take_violations()
        self.daemon.stop()
        assert not violations, f"berth broke the referee's rules: {violations}"

    def send_request(self, command: str, **arguments: object) -> Any:
        with contextlib.closing(http.client.HTTPConnection("localhost")) as connection:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.connect(str(self.directory / "control.sock"))
            connection.request("POST", f"/{command}", json.dumps(arguments))
            response = connection.getresponse()
            assert response.status == 200, response.read()
            return json.load(response)

    def list_events(self, *rpcs: str) -> Any:
        return [call for call in self.send_request("events") if not rpcs or call["rpc"] in rpcs]

    def write_config(self, host: Host, settings: str = "") -> list[object]:
        block = (f'plugin "cloud" {{\n  socket = "{self.directory}/{host.name}.sock"\n'
                 f'  verify_mounts = false\n{settings}\n}}\n')
        return ["--config", host.write_file("cloud.hcl", block)]

    def cut_power(self, host: Host) -> None:
        host.cut_power()
        self.send_request("power-off", node=host.name)

    def boot(self, host: Host) -> None:
        host.boot()

    def get_report(self) -> Any:
        return self.send_request("report")

    def take_violations(self) -> Any:
        fresh = self.get_report()["violations"][self.taken_count:]
        self.taken_count += len(fresh)
        return fresh
