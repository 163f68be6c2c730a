"""Any number of requests may arrive in one iteration of the leader's event loop."""
import json

from api_client import Api
from harness import start_up, wait_until

CONNECTION_COUNT = 300


def send_burst(daemon, connections, requests):
    """The daemon is stopped while the requests are written, so one epoll_wait returns them all."""
    daemon.pause()
    for connection, (path, body) in zip(connections, requests):
        connection.request("POST", path, json.dumps(body) if body else None)
    daemon.resume()
    for connection in connections:
        response = connection.getresponse()
        body = response.read()
        assert response.status == 200, body


def test_burst_of_requests_is_saved(host, mock_driver):
    daemon = start_up(host, *mock_driver.get_plugin_flags(host))
    api = Api(host)
    wait_until(lambda: api.get("/v1/plugins/cloud")["nodes_ready"])
    names = [f"v{index}" for index in range(CONNECTION_COUNT)]
    api.create(*names)
    connections = [api.send("GET", "/v1/status") for _ in names]
    for connection in connections:
        connection.getresponse().read()

    for action, body in [("protect", None), ("pause", None), ("drain", None), ("resume", None),
                         ("expand", {"bytes": 2 << 30})]:
        send_burst(daemon, connections, [(f"/v1/volumes/{name}/{action}", body) for name in names])
    send_burst(daemon, connections,
               [(f"/v1/volumes/{name}/rename", {"name": f"new-{name}"}) for name in names])
    for connection in connections:
        connection.close()

    daemon.restart()
    assert sorted(api.list_names("/v1/volumes")) == sorted(f"default/new-{name}" for name in names)
