"""The drivers that a run can use, and the HTTP client for them and for berth."""
import http.client
import json
import select
import socket
from pathlib import Path
from typing import Any, Sequence

from harness import Host, TestNetwork
from mock_driver import CODES, MockDriver
from referee import Referee

NODES = ("n1", "n2")
Call = dict[str, Any]


class Unsupported(Exception):
    """The workload cannot run with this driver or on this machine."""


class Api(http.client.HTTPConnection):
    """Keeps one connection to a unix socket."""

    def __init__(self, path: Path) -> None:
        super().__init__("localhost")
        self.path = path

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(900)
        self.sock.connect(str(self.path))

    def fetch(self, method: str, target: str, body: object = None, accept: str = "*/*") -> bytes:
        if self.sock and select.select([self.sock], [], [],
                                       0)[0]:  # the other end closed the connection
            self.close()
        try:
            self.request(method, target, None if body is None else json.dumps(body).encode(),
                         {"Accept": accept})
            response = self.getresponse()
            data = response.read()
        except (OSError, http.client.HTTPException):
            self.close()
            raise
        if response.status != 200:
            raise ConnectionError(f"{method} {target}: {data.decode()}")
        return data

    def __call__(self, method: str, target: str, body: object = None) -> Any:
        return json.loads(self.fetch(method, target, body) or "null")


class Driver:
    """Any driver, by its sockets. Nothing is known of it but what berth and the floor see."""

    logs_calls = False

    def __init__(self, sockets: Sequence[Path]) -> None:
        self.sockets = [path.absolute() for path in sockets]

    def get_socket(self, host: Host) -> Path:
        return self.sockets[1 + NODES.index(host.name) if host.name in NODES else 0]

    def list_calls(self) -> list[Call]:
        """The successful calls since reset(): rpc, volume, node, start and end in epoch ms."""
        return []

    def reset(self) -> None:
        """Also ends the delays."""

    def inject_delay(self, rpc: str, ms: int, times: int) -> None:
        raise Unsupported("this driver cannot be told to be slow")

    def close(self) -> None:
        pass


class MockDriverAdapter(Driver):
    logs_calls = True

    def __init__(self, network: TestNetwork, mounts: bool, *flags: object) -> None:
        self.mock_driver = MockDriver(network, *flags, mounts=mounts)
        super().__init__([self.mock_driver.directory / f"{name}.sock"
                          for name in ("controller", *NODES)])

    def get_socket(self, host: Host) -> Path:
        return self.mock_driver.get_socket(host) if host.name in NODES else self.sockets[0]

    def list_calls(self) -> list[Call]:
        return self.mock_driver.list_events(code=CODES.index("OK"))

    def reset(self) -> None:
        self.mock_driver.clear_faults()
        self.mock_driver.clear_events()

    def inject_delay(self, rpc: str, ms: int, times: int) -> None:
        self.mock_driver.inject_fault(rpc, ms=ms, times=times)

    def close(self) -> None:
        self.mock_driver.close()


class RefereeAdapter(Driver):
    """A third-party driver that also scores other orchestrators."""

    logs_calls = True

    def __init__(self, network: TestNetwork, program: Path, *flags: object) -> None:
        self.referee = Referee(network, NODES, *flags, program=program)
        super().__init__([self.referee.directory / f"{name}.sock"
                          for name in ("controller", *NODES)])

    def list_calls(self) -> list[Call]:
        return [call for call in self.referee.list_events() if call.get("code") == "OK"]

    def reset(self) -> None:
        violations = self.referee.take_violations()
        assert not violations, f"the referee's rules were broken: {violations}"
        self.referee.send_request("reset")

    def inject_delay(self, rpc: str, ms: int, times: int) -> None:
        self.referee.send_request("fault", rpc=rpc, ms=ms, times=times)

    def close(self) -> None:
        self.referee.close()
