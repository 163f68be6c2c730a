"""Tokens, roles and namespaces, over TLS and through an agent's socket."""
import json

import pytest

from api_client import WAIT_MS, Api, ApiError, list_operations
from harness import wait_until

ROLES = ["node", "read", "write", "admin"]
SECRET = "hunter2-s3cret"
# These decide by the object, and have tests of their own.
OPEN_TO_AGENTS = {("POST", "/v1/apply"), ("DELETE", "/v1/volumes/x"), ("POST", "/v1/leave")}


@pytest.fixture
def fleet(make_fleet, mock_driver):
    return make_fleet("a", drivers=mock_driver.get_plugin_flags)


@pytest.fixture
def root(fleet):
    api = Api(fleet.server)
    wait_until(lambda: api.get("/v1/plugins/cloud")["nodes_ready"])
    return api


def get_api_error(api, method, path, body=None, **query):
    with pytest.raises(ApiError) as caught:
        api.send_request(method, path, body, **query)
    return str(caught.value)


def get_change_result(api, **manifest):
    change, = api.apply(**manifest)
    return change["error"]["code"] if "error" in change else change["state"]


def test_every_route_rejects_missing_expired_or_insufficient_token(fleet, root):
    tokens = {role: root.create_token(role) for role in ROLES}
    revoked = root.post("/v1/tokens", {"role": "admin"})
    root.change("DELETE", f"/v1/tokens/{revoked['id']}")
    forged = tokens["admin"][:-1] + ("0" if tokens["admin"][-1] != "0" else "1")
    expired = root.create_token("admin", ttl_ms=1)
    wait_until(lambda: root.connect_remote(expired).send("GET",
                                                         "/v1/status").getresponse().status == 401)
    unknown_clients = [root.connect_remote(token)
                       for token in ("", expired, revoked["token"], forged, "x")]
    unknown_clients.append(Api(fleet.server, forged))  # the socket's own rights are no fallback
    holders = {role: root.connect_remote(token) for role, token in tokens.items()}

    assert {path for _, path, role in list_operations() if role == "none"} == \
        {"/", "/ui/{name}", "/health/live", "/health/ready"}
    for method, template, role in list_operations():
        path = template.replace("{name}", "x")
        if role == "none":
            continue
        assert method == "GET" or role != "read" or path == "/v1/wait"
        for unknown_client in unknown_clients:
            assert get_api_error(unknown_client, method, path).startswith("401")
        for weaker in ROLES[:ROLES.index(role)]:
            assert get_api_error(holders[weaker], method, path).startswith("403")
        assert holders[role].send(method, path).getresponse().status not in (401, 403)
        if role != "read" and (method, path) not in OPEN_TO_AGENTS:
            assert get_api_error(Api(fleet["a"]), method, path).startswith("403")


def test_tokens_persist_and_are_stored_as_hashes(fleet, root):
    token = root.post("/v1/tokens", {"role": "write", "name": "deploys"})
    writer = root.connect_remote(token["token"])
    writer.create("db", sensitive={"secrets": {"key": SECRET}, "mount_flags": [SECRET]})
    assert f"volume default/db to be created, as requested by token {token['id']} (deploys)" in \
        fleet.server.daemons["server"].log
    fleet.server.daemons["server"].kill()
    fleet.server.daemons["server"].start()
    root.get("/health/ready")

    status = writer.get("/v1/volumes/db")
    seen = json.dumps([status, root.get("/v1/tokens"), root.get("/v1/events")]).encode()
    seen += root.get("/v1/backup") + fleet.server.daemons["server"].log.encode()
    files = (path for path in fleet.server.data_dir.rglob("*") if path.is_file())
    seen += b"".join(file.read_bytes() for file in files)
    assert SECRET.encode() not in seen and token["token"][-32:].encode() not in seen

    wait_until(lambda: root.get("/v1/nodes/a")["phase"] == "ready")  # which is an event too
    index = writer.get("/v1/events")["index"]
    follower = writer.send("GET", "/v1/events", index=index, wait=WAIT_MS)
    writer.get("/v1/status")
    root.change("DELETE", f"/v1/tokens/{token['id']}")
    with pytest.raises(ApiError, match="401.*revoked"):
        writer.receive(follower, "GET", "/v1/events")
    assert "only read and write" in get_api_error(root, "POST", "/v1/tokens",
                                                  {"role": "admin", "namespaces": ["shop"]})


def test_namespaces_are_isolated(fleet, root):
    root.create("hidden-disk", namespace="hidden")
    root.create("mine", namespace="shop")
    root.change("POST", "/v1/snapshots", {"name": "hidden-copy", "volumes": ["hidden-disk"]},
                namespace="hidden")
    root.apply(classes=[{"name": "hidden-class", "namespace": "hidden"}])
    fleet["a"].run_berth("volume", "mount", "hidden-disk", "/mnt/hidden", "--namespace", "hidden")
    fleet["a"].run_berth("volume", "mount", "mine", "--namespace", "shop")
    drain = root.post("/v1/nodes/a/drain")
    assert "hidden" in drain["waiting"]

    shop = root.connect_remote(root.create_token("write", namespaces=["shop"]))
    seen = [shop.post("/v1/wait", {"changes": [drain]})]
    for method, template, role in list_operations():
        if method == "GET" and role == "read" and "{" not in template:
            seen.append(shop.get(template, namespace="*"))
        if template.split("/")[2:3] in (["volumes"], ["snapshots"], ["classes"], ["jobs"]):
            for name in ("hidden-disk", "absent"):
                assert get_api_error(shop, method, template.replace("{name}", name),
                                     namespace="hidden").startswith("403")
    seen += [shop.get("/v1/nodes/a"), shop.get("/v1/plugins/cloud"),
             shop.get("/v1/volumes/mine", namespace="shop")]
    assert "mine" in str(seen) and "hidden" not in str(seen)
    assert get_api_error(shop, "GET", "/v1/events", namespace="hidden").startswith("403")
    assert get_api_error(shop, "POST", "/v1/wait", {"changes": [
        {"kind": "volume", "namespace": "hidden", "name": "hidden-disk"}]}).startswith("403")


@pytest.mark.parametrize("caller", ["token", "agent"])
def test_no_field_reaches_another_namespaces_disk(fleet, root, caller):
    root.create("theirs", namespace="bank")
    handle = root.get("/v1/volumes/theirs", namespace="bank")["handle"]
    root.apply(classes=[
        {"name": "private", "namespace": "bank", "plugin": "cloud"},
        {"name": "shared", "plugin": "cloud", "sensitive": {"secrets": {"key": SECRET}}}])
    api = Api(fleet["a"]) if caller == "agent" else \
        root.connect_remote(root.create_token("write", namespaces=["shop"]))
    own = {"name": "new", "namespace": "shop", "plugin": "cloud"}
    assert get_change_result(api, volumes=[own | {"name": "base", "class": "shared"}]) == "done"

    files = {"secret_files": {"key": "/etc/hostname"}}
    for fields in ({"external_id": handle}, {"clone_id": handle}, {"snapshot_id": "snap-1"},
                   {"context": {"path": "/bank"}}, {"sensitive": files},
                   {"class": "shared", "parameters": {"server": "mine"}},
                   {"class": "shared", "mutable_parameters": {"server": "mine"}},
                   {"clone": "base", "parameters": {"server": "mine"}},
                   {"name": "base", "sensitive": {"mount_flags": ["addr=mine"]}}):
        assert get_change_result(api, volumes=[own | fields]) == "denied", fields
        assert get_change_result(api, classes=[own | fields]) == "denied", fields
    for fields in ({"class": "private"}, {"class": "bank/private"}, {"clone": "theirs"},
                   {"clone": "bank/theirs"}, {"clone": "../bank/theirs"}):
        assert get_change_result(api, volumes=[own | fields]) in ("invalid", "not-found"), fields
    assert get_change_result(api, classes=[{"name": "shared"}]) == "denied"
    assert get_change_result(api, jobs=[{"name": "job", "namespace": "shop"}]) == "denied"
    assert get_api_error(api, "DELETE", "/v1/classes/shared", namespace="shop").startswith("403")
    snapshot = {"name": "s", "volumes": ["base"], "sensitive": files}
    assert get_api_error(api, "POST", "/v1/snapshots", snapshot, namespace="shop").startswith("403")
    assert root.list_names("/v1/volumes", namespace="*") == ["bank/theirs", "shop/base"]


def test_namespace_token_passes_only_class_parameters_to_driver(fleet, root, mock_driver):
    root.apply(classes=[{"name": "share", "plugin": "cloud", "parameters": {"server": "nas"}}])
    shop = root.connect_remote(root.create_token("write", namespaces=["shop"]))
    own = {"name": "db", "namespace": "shop", "class": "share"}
    path = {"subDir": "bank"}
    for fields in ({"parameters": path}, {"mutable_parameters": path},
                   {"sensitive": {"mount_flags": ["subdir=bank"]}},
                   {"sensitive": {"secrets": path}}, {"sensitive": {"stage_secrets": path}}):
        assert get_change_result(shop, volumes=[own | fields]) == "denied", fields
        assert get_change_result(shop, classes=[own | fields | {"class": ""}]) == "denied", fields
    assert get_change_result(shop, volumes=[own]) == "done"
    snapshot = {"name": "copy", "volumes": ["db"]}
    for route, body in (("/v1/volumes/db/modify", {"parameters": path}),
                        ("/v1/snapshots", snapshot | {"parameters": path}),
                        ("/v1/snapshots", snapshot | {"sensitive": {"secrets": path}})):
        assert "ask for a class" in get_api_error(shop, "POST", route, body, namespace="shop")
    created, = mock_driver.list_events("CreateVolume")
    assert created["request"]["parameters"]["server"] == "nas"
    assert "bank" not in str(mock_driver.list_events())

    # Docker's parameters.KEY comes through an agent's socket.
    assert get_change_result(Api(fleet["a"]),
                             volumes=[own | {"name": "web", "parameters": path}]) == "done"


def test_agent_can_create_but_not_modify_volumes(fleet, root):
    agent = Api(fleet["a"])
    agent.create("db")
    agent.create("db")
    agent.create("scratch", delete_with_engine=True)
    for fields in ({"capacity_min": 2 << 30}, {"delete_with_engine": True}):
        assert get_change_result(agent, volumes=[{"name": "db", **fields}]) == "denied"
        assert agent.apply({"keep_existing": True},
                           volumes=[{"name": "db", **fields}])[0]["action"] == "unchanged"
    assert get_api_error(agent, "DELETE", "/v1/volumes/db").startswith("403")
    agent.change("DELETE", "/v1/volumes/scratch")
    Api(fleet["a"], root.create_token("write")).change("DELETE", "/v1/volumes/db")

    fleet.add_agent("b").daemons["agent"].stop()
    assert get_api_error(agent, "POST", "/v1/nodes/b/drain").startswith("403")
    root.change("DELETE", "/v1/nodes/b")
    assert [node["phase"] for node in root.get("/v1/nodes")["items"]] == ["ready"]


def test_follower_checks_tokens_through_leader(make_fleet, mock_driver):
    fleet = make_fleet(drivers=mock_driver.get_plugin_flags, etcd=True)
    roles = {Api(server).get("/health/ready"): server for server in fleet.servers}
    root = Api(roles[b"following\n"])
    writer = root.connect_remote(root.create_token("write"))
    large = {"volumes": [{"name": f"v{number}", "plugin": "cloud", "group": "g" * 100}
                         for number in range(300)]}
    assert len(writer.post("/v1/apply", large, dry_run=True)["changes"]) == 300
    assert get_api_error(root.connect_remote("berth_wrong"), "POST", "/v1/apply",
                         large).startswith("401")
    assert get_api_error(root.connect_remote(), "GET", "/v1/volumes").startswith("401")
    assert get_api_error(writer, "GET", "/v1/tokens").startswith("403")
    assert get_api_error(root.connect_remote(), "GET", "/ui/absent").startswith("404")
    index = writer.get("/v1/volumes")["index"]
    writer.send("GET", "/v1/volumes", index=index, wait=WAIT_MS).close()

    roles[b"leading\n"].daemons["server"].stop()
    wait_until(lambda: writer.send("GET", "/v1/status").getresponse().status == 200)
    assert get_change_result(writer, classes=[{"name": "fast", "namespace": "shop"}]) == "done"
