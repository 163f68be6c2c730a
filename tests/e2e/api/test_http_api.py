"""The HTTP API: its routes, lists, waiting and metrics. api_client checks each answer's schema."""
import base64
import re
import select

import pytest

from api_client import WAIT_MS, Api, ApiError, list_operations
from harness import SOURCE, start_up, wait_until
from mock_driver import ATTACH, CREATE, DELETE, EXPAND

GIB = 1 << 30


@pytest.fixture
def cloud(make_mock_driver):
    return make_mock_driver("--page-size", 2)


@pytest.fixture
def api(host, mock_driver):
    start_up(host, *mock_driver.get_plugin_flags(host))
    api = Api(host)
    wait_until(lambda: api.get("/v1/plugins/cloud")["nodes_ready"])
    return api


def is_response_pending(api, connection):
    """A later request has completed, so the server has received this one and is holding it."""
    api.get("/v1/status")
    api.get("/v1/status")
    return not select.select([connection.sock], [], [], 0)[0]


def make_job(name, script, **fields):
    task = {"name": "main", "command": "/bin/sh", "args": ["-c", script], **fields}
    return {"name": name, "groups": [{"name": "all", "count": 1, "tasks": [task]}]}


def test_every_route_matches_schema_and_is_documented(host, mock_driver, api):
    for path in ("/", "/ui/main.js", "/health/live", "/health/ready", "/v1/openapi.json",
                 "/v1/metrics", "/v1/ca.pem", "/v1/status", "/v1/backup"):
        assert api.get(path)
    api.change("POST", "/v1/key/rotate")
    api.change("POST", "/v1/recovery/finish")
    token_path = "/v1/tokens/" + api.post("/v1/tokens", {"role": "read"})["id"]
    api.change("POST", token_path + "/resume")
    api.change("DELETE", token_path)
    assert api.get("/v1/tokens")["items"] == []

    api.apply(classes=[{"name": "fast", "plugin": "cloud"}])
    assert api.list_names("/v1/classes") == ["/fast"]
    api.change("DELETE", "/v1/classes/fast")

    api.create("old", "db[0]")
    volume = "/v1/volumes/db%5B0%5D"
    host.run_berth("volume", "mount", "db[0]", "/mnt/db")
    api.change("POST", volume + "/expand", {"bytes": 2 * GIB})
    api.change("POST", volume + "/modify", {"parameters": {"iops": "9"}})
    api.change("POST", "/v1/snapshots", {"name": "night", "volumes": ["db[0]"]})
    status = api.get(volume)
    assert mock_driver.list_volumes()[status["handle"]]["file_system_bytes"] == 2 * GIB
    assert status["mutable_parameters"] == {"iops": "9"}
    assert [(each["node"], each["phase"]) for each in status["attachments"]] == [("a", "mounted")]
    assert [holder["path"] for holder in status["holders"]] == ["/mnt/db"]
    assert status["snapshots"] == [api.get("/v1/snapshots/night")] \
        == api.get("/v1/snapshots")["items"]
    assert "to be expanded, as requested by root on a" in [
        event["text"] for event in status["history"]]
    assert api.get("/v1/nodes")["items"][0]["volumes"] == ["default/db[0]"]
    assert api.get("/v1/nodes/a")["holders"][0]["id"] == status["holders"][0]["id"]
    assert {each["id"]: each["auditable"] for each in api.get("/v1/plugins")["items"]}["cloud"]
    api.change("DELETE", "/v1/snapshots/night")
    for verb in ("protect", "unprotect", "pause", "resume"):
        api.change("POST", f"{volume}/{verb}")
    host.run_berth("volume", "unmount", "db[0]", "/mnt/db")
    api.change("POST", volume + "/drain")
    api.change("POST", volume + "/release")
    api.change("DELETE", volume)

    api.change("POST", "/v1/volumes/old/rename", {"name": "new"})
    assert api.list_names("/v1/volumes") == ["default/new"]
    handle = api.get("/v1/volumes/new")["handle"]
    api.change("POST", "/v1/volumes/new/deregister")
    assert [disk["handle"] for disk in api.get("/v1/plugins/cloud/disks")["items"]] == [handle]

    pending = api.post("/v1/apply", {"jobs": [make_job("hello", "echo hi; exec sleep 1000")]})
    assert api.post("/v1/wait", pending, wait=WAIT_MS)["changes"][0]["state"] == "done"
    assert api.get("/v1/jobs")["items"][0]["phase"] == api.get("/v1/jobs/hello")["phase"] \
        == "running"
    assert base64.b64decode(api.get("/v1/jobs/hello/logs", wait=WAIT_MS)["data"]) == b"hi\n"
    api.change("DELETE", "/v1/jobs/hello")
    assert api.get("/v1/events", kind="job")["items"]

    api.change("POST", "/v1/nodes/a/drain")
    api.change("POST", "/v1/nodes/a/undrain")
    api.change("POST", "/v1/leave")
    assert api.post("/v1/nodes/a/fence", is_off=True)["state"] == "pending"
    with pytest.raises(ApiError, match="404"):
        api.send_request("DELETE", "/v1/nodes/b")

    routes = {(method, path) for method, path, _ in list_operations()}
    assert routes - api.covered_routes == {("DELETE",
                                            "/v1/nodes/{name}")}  # that needs a second host
    manual = (SOURCE / "docs/api.md").read_text()
    assert set(re.findall(r"`(GET|POST|DELETE) (/(?!v1/holders)\S*)`", manual)) == routes
    for method, path, role in list_operations():
        assert re.search(rf"`{method} {re.escape(path)}`[^|]*\| {role} \|", manual)


def test_invalid_request_error_names_cause(api):
    for method, path, body, query, expected in [
        ("POST", "/v1/apply", {"volumes": [{"nam": "x"}]}, {}, r'400.*volumes\[0\].nam.*"name"'),
        ("POST", "/v1/apply", {"volumes": [{}] * 250000}, {}, "413.*in parts"),
        ("POST", "/v1/apply", {}, {"dryrun": 1}, "400.*dryrun.*dry_run"),
        ("POST", "/v1/apply", {}, {"dry_run": "maybe"}, "400.*true or false"),
        ("POST", "/v1/apply", {}, {"namespace": "*"}, "400.*namespace"),
        ("POST", "/v1/wait", {"changes": [{"kind": "token"}]}, {},
         "400.*kind must be volume, snapshot, job or node"),
        ("GET", "/v1/volumes", None, {"wait": "1s"}, "400.*whole number"),
        ("GET", "/v1/volumes", None, {"limit": 0}, "400.*at least 1"),
        ("GET", "/v1/volumes/" + "x" * 1000, None, {}, "404.*no volume"),
        ("GET", "/v1/volumes/db", None, {"namespace": "shop"}, '404.*"db" in namespace shop'),
        ("GET", "/ui/..%2f..%2fetc%2fpasswd", None, {}, "404"),
    ]:
        with pytest.raises(ApiError, match=expected):
            api.send_request(method, path, body, **query)
    api.create("db")
    with pytest.raises(ApiError, match="400.*true or false"):
        api.send_request("DELETE", "/v1/volumes/db", progress="maybe")
    assert api.get("/v1/volumes/db")["state"] == "ready"


def test_apply_reports_each_object(mock_driver, api):
    mock_driver.inject_fault(CREATE, "INVALID_ARGUMENT", match="doomed", message="no such tier")
    volumes = [{"name": "good"}, {"name": "bad name"},
               {"name": "late", "parameters": {"a": "doomed"}}]
    volumes = [volume | {"plugin": "cloud"} for volume in volumes]
    plan = api.apply({"dry_run": True}, volumes=volumes)
    assert [change["state"] for change in plan] == ["done", "failed", "done"]
    assert api.list_names("/v1/volumes") == []

    good, bad, late = api.apply(volumes=volumes)
    assert (good["action"], good["state"]) == ("created", "done")
    assert bad["error"]["code"] == "invalid"
    assert "no such tier" in late["error"]["message"]
    assert api.apply(volumes=volumes[:1])[0]["action"] == "unchanged"


def test_change_fails_if_driver_rejects_it(mock_driver, api):
    api.create("db")
    mock_driver.inject_fault(EXPAND, "OUT_OF_RANGE", message="too big")
    mock_driver.inject_fault(DELETE, "INVALID_ARGUMENT", message="locked")
    grow = api.post("/v1/volumes/db/expand", {"bytes": 9 * GIB}, wait=WAIT_MS)
    assert "too big" in grow["error"]["message"]
    assert "locked" in api.send_request("DELETE", "/v1/volumes/db",
                                        wait=WAIT_MS)["error"]["message"]
    api.create("db")  # the old error is not this request's


def test_one_request_waits_for_many_volumes_and_pages_cover_them(api):
    names = [f"v{number}" for number in range(300)]
    api.create(*names)
    api.create("v1", "w", namespace="shop")
    api.create("u", namespace="a")
    assert api.list_names("/v1/volumes") == sorted(f"default/{name}" for name in names)
    assert api.list_names("/v1/volumes", namespace="shop", limit=1) == ["shop/v1", "shop/w"]
    assert api.list_names("/v1/volumes", namespace="*", prefix="v1", limit=40) == \
        sorted(f"default/{name}" for name in names if name.startswith("v1")) + ["shop/v1"]
    assert api.list_names("/v1/volumes", namespace="nobody") == []
    assert b'berth_volumes{phase="available"} 303\n' in api.get("/v1/metrics")

    api.host.daemons["up"].kill()
    api.host.daemons["up"].start()
    assert len(api.list_names("/v1/volumes", namespace="*")) == 303


def test_long_poll_returns_only_on_change_of_its_topic(api):
    api.create("db", "other")
    watches = {path: api.send("GET", path, index=api.get(path)["index"], wait=WAIT_MS)
               for path in ("/v1/volumes/db", "/v1/volumes", "/v1/events")}
    assert all(is_response_pending(api, watch) for watch in watches.values())
    api.create("db", namespace="elsewhere")
    assert all(is_response_pending(api, watch) for watch in watches.values())

    api.change("POST", "/v1/volumes/other/pause")
    volumes = api.receive(watches["/v1/volumes"], "GET", "/v1/volumes")
    assert volumes["items"][1]["phase"] == "paused"
    assert api.receive(watches["/v1/events"], "GET", "/v1/events")["items"][0]["name"] == "other"
    assert is_response_pending(api, watches["/v1/volumes/db"])
    api.change("POST", "/v1/volumes/db/deregister")
    with pytest.raises(ApiError, match="404"):
        api.receive(watches["/v1/volumes/db"], "GET", "/v1/volumes/db")

    page = api.get("/v1/volumes")
    assert api.get("/v1/volumes", index=page["index"], wait=1) == page
    api.send("GET", "/v1/volumes", index=page["index"], wait=WAIT_MS).close()
    left_waiting = api.send("GET", "/v1/volumes", index=page["index"], wait=WAIT_MS)
    assert is_response_pending(api, left_waiting)
    assert api.host.daemons["up"].stop() == 0


def test_pending_change_reports_progress(mock_driver, api):
    mock_driver.inject_fault(CREATE, hang=True)
    pending = api.post("/v1/apply", {"volumes": [{"name": "db", "plugin": "cloud"}]}, wait=1)
    assert (pending["changes"][0]["state"], pending["changes"][0]["waiting"]) == \
        ("pending", "creating")
    waiter = api.send("POST", "/v1/wait", pending, wait=WAIT_MS, progress=True)
    assert is_response_pending(api, waiter)
    mock_driver.clear_faults()
    assert api.receive(waiter, "POST", "/v1/wait")["changes"][0]["state"] == "done"


def test_node_long_poll_returns_on_attach_and_detach(host, api):
    api.create("db")
    watch = api.send("GET", "/v1/nodes/a", index=api.get("/v1/nodes/a")["index"], wait=10 * WAIT_MS)
    host.run_berth("volume", "mount", "db")
    assert api.receive(watch, "GET", "/v1/nodes/a")["holders"]
    drain = api.send("POST", "/v1/nodes/a/drain", wait=10 * WAIT_MS)
    assert is_response_pending(api, drain)
    host.run_berth("volume", "unmount", "db")
    assert api.receive(drain, "POST", "/v1/nodes/a/drain")["state"] == "done"
    assert api.get("/v1/nodes/a")["attachments"] == []


def test_response_is_sent_only_after_commit(host):
    host.run_shell(f"mkdir -p {host.data_dir}/server; cd {host.directory}; truncate -s 32M disk;"
                   f" mkfs.ext4 -q disk; mount -o loop disk {host.data_dir}/server")
    start_up(host)
    api = Api(host)
    host.run("fsfreeze", "--freeze", host.data_dir / "server")
    try:
        write = api.send("POST", "/v1/apply", {"classes": [{"name": "fast"}]})
        api.get("/v1/metrics")
        read = api.send("GET", "/v1/classes")
        for _ in range(3):
            api.get("/v1/metrics")
        assert not select.select([write.sock, read.sock], [], [], 0)[0]
    finally:
        host.run("fsfreeze", "--unfreeze", host.data_dir / "server")
    assert api.receive(write, "POST", "/v1/apply")["changes"][0]["state"] == "done"
    api.receive(read, "GET", "/v1/classes")


def test_events_and_history_are_bounded(api):
    api.create("db")
    start = api.get("/v1/events")["index"]
    api.apply(classes=[{"name": f"c{number}"} for number in range(2100)])
    assert api.get("/v1/events", index=start, limit=1)["missed"]
    for _ in range(60):
        api.send("POST", "/v1/volumes/db/protect").getresponse()
    api.change("POST", "/v1/volumes/db/unprotect")
    history = api.get("/v1/volumes/db")["history"]
    assert 20 < len(history) < 60 and history[-1]["text"] == "unprotected by root on a"


def test_discovery_paginates_and_terminates(mock_driver, api):
    api.create("known")
    for number in range(3):
        mock_driver.add_volume(f"stray{number}")
    found, after = [], ""
    while page := api.get("/v1/plugins/cloud/disks", after=after):
        found += [disk["handle"] for disk in page["items"]]
        if not (after := page["next"]):
            break
    assert sorted(found) == ["stray0", "stray1", "stray2"]
    mock_driver.inject_fault("ListVolumes", endless=True)
    with pytest.raises(ApiError, match="does not end"):
        api.get("/v1/plugins/cloud/disks", after="10000:")


def test_metrics_and_alerts_pass_promtool(host, mock_driver, api):
    api.create("db", "stuck")
    mock_driver.set_usage(api.get("/v1/volumes/db")["handle"], 12345)
    mock_driver.inject_fault(ATTACH, "UNAVAILABLE", volume=api.get("/v1/volumes/stuck")["handle"])
    host.run_berth("volume", "mount", "db")
    host.run_berth("volume", "mount", "stuck", "--detach")
    for line in ('berth_volume_used_bytes{namespace="default",volume="db"} 12345',
                 'berth_csi_steps_total{plugin="cloud",step="create",code="OK"} 2',
                 'step="attach",code="UNAVAILABLE"}', "berth_claims_waiting 1\n"):
        wait_until(lambda: line in api.get("/v1/metrics").decode(), line)
    metrics = api.get("/v1/metrics").decode()
    host.run("promtool", "check", "metrics", input=metrics)
    assert "attaching failed" in host.daemons["up"].log

    alerts = SOURCE / "examples/prometheus-alerts.yml"
    host.run("promtool", "check", "rules", alerts)
    families = set(re.findall(r"# TYPE (\w+)", metrics))
    assert set(re.findall(r"berth_\w+", alerts.read_text())) <= families
    manual = (SOURCE / "docs/monitoring.md").read_text()
    assert set(re.findall(r"`(berth_\w+)`", manual)) == families
