"""An HTTP API client that validates every response against the OpenAPI description."""
import http.client
import json
import re
import socket
import ssl
from typing import Any, Optional
from urllib.parse import urlencode

import jsonschema

from harness import Host, kernel
from harness.fleet import HTTP_PORT, SOCKET
from harness.process import TIMEOUT_S

WAIT_MS = TIMEOUT_S * 1000


class ApiError(Exception):
    def __init__(self, status: int, failure: Any) -> None:
        super().__init__(f"{status} {failure['code']}: {failure['message']}")


class Api:
    """Connects to the host's unix socket, or with `authority` (PEM) to its --http address."""

    description: Any = None

    def __init__(self, host: Host, token: str = "", authority: str = "") -> None:
        self.host = host
        self.token = token
        self.tls = ssl.create_default_context(cadata=authority) if authority else None
        self.covered_routes: set[tuple[str, str]] = set()
        if not Api.description:
            Api.description = json.loads(self.send("GET", "/v1/openapi.json").getresponse().read())

    def connect_remote(self, token: str = "", host: Optional[Host] = None) -> "Api":
        return Api(host or self.host, token, self.get("/v1/ca.pem").decode())

    def create_token(self, role: str, **fields: object) -> str:
        return str(self.post("/v1/tokens", dict(fields, role=role))["token"])

    def _connect(self) -> socket.socket:
        if not self.tls:
            peer = socket.socket(socket.AF_UNIX)
            peer.settimeout(TIMEOUT_S)
            peer.connect(str(self.host.resolve_path(SOCKET)))
            return peer
        with kernel.enter_network_namespace(self.host.pid):
            peer = socket.create_connection((self.host.address, HTTP_PORT), TIMEOUT_S)
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return self.tls.wrap_socket(peer, server_hostname=self.host.address)

    def send(self, method: str, path: str, body: object = None,
             **query: object) -> http.client.HTTPConnection:
        """Sends a request without waiting. receive() reads the response."""
        connection = http.client.HTTPConnection("berth")
        connection.sock = self._connect()
        parameters = {key: json.dumps(value) if isinstance(value, bool) else value
                      for key, value in query.items()}
        connection.request(method, f"{path}?{urlencode(parameters)}",
                           json.dumps(body) if body else None,
                           {"Authorization": f"Bearer {self.token}"} if self.token else {})
        return connection

    def receive(self, connection: http.client.HTTPConnection, method: str, path: str) -> Any:
        """Returns the parsed JSON body, or the bytes of any other type. Raises ApiError."""
        response = connection.getresponse()
        body = response.read()
        connection.close()
        template = next(template for template in self.description["paths"]
                        if re.fullmatch(template.replace("{name}", "[^/]+"), path))
        responses = self.description["paths"][template][method.lower()]["responses"]
        payload = responses["200" if response.status == 200 else "default"]
        (kind, content), = payload["content"].items()
        assert kind == "*/*" or response.headers["Content-Type"].startswith(kind)
        payload = json.loads(body) if kind == "application/json" else body
        if "schema" in content:
            jsonschema.Draft4Validator(self.description | content["schema"]).validate(payload)
        if response.status != 200:
            raise ApiError(response.status, payload)
        self.covered_routes.add((method, template))
        return payload

    def send_request(self, method: str, path: str, body: object = None, **query: object) -> Any:
        return self.receive(self.send(method, path, body, **query), method, path)

    def get(self, path: str, **query: object) -> Any:
        return self.send_request("GET", path, **query)

    def post(self, path: str, body: object = None, **query: object) -> Any:
        return self.send_request("POST", path, body, **query)

    def change(self, method: str, path: str, body: object = None, **query: object) -> Any:
        """Sends a request and waits until its change is done."""
        change = self.send_request(method, path, body, wait=WAIT_MS, **query)
        assert change["state"] == "done", change
        return change

    def apply(self, query: Optional[dict[str, object]] = None, **manifest: object) -> Any:
        return self.post("/v1/apply", manifest, wait=WAIT_MS, **query or {})["changes"]

    def create(self, *names: str, **fields: object) -> None:
        changes = self.apply(volumes=[{"name": name, "plugin": "cloud", "capacity_min": 1 << 30,
                                       **fields} for name in names])
        assert {change["state"] for change in changes} == {"done"}, changes

    def list_names(self, path: str, **query: object) -> list[str]:
        """NAMESPACE/NAME of each item on every page."""
        names, after = [], ""
        while True:
            page = self.get(path, after=after, **query)
            names += [f"{item['namespace']}/{item['name']}" for item in page["items"]]
            if not (after := page["next"]):
                return names


def list_operations() -> list[tuple[str, str, str]]:
    """The method, path and role of every route, once an Api has been made."""
    return [(method.upper(), path, operation["x-role"])
            for path, methods in Api.description["paths"].items()
            for method, operation in methods.items()]
