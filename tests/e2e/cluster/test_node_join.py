"""Joining and removal of nodes: tokens, certificates and names."""
import re
from urllib.parse import unquote

from harness import BERTH, start_up, wait_until
from harness.fleet import AGENT_PORT, HTTP_PORT, start_daemon, wait_for_node


def get_phase(admin, name):
    return admin.run_berth_json("node", "status", name)["phase"]


def create_token(admin, *flags):
    return admin.run_berth("token", "create", *flags).stdout.strip()


def get_join_error(host, fleet, name, token):
    return host.run_berth("agent", "--data-dir", host.data_dir, "--name", name, "--join",
                          fleet.join, "--token", token, status=1).stderr


def test_node_joins_up_and_reconnects_without_token(network):
    first, second = network.add_host("a"), network.add_host("b")
    start_up(first, "--listen", f":{AGENT_PORT}")
    flags = ["--join", f"{first.address}:{AGENT_PORT}"]
    agent = start_daemon(second, "agent", *flags, "--token", create_token(first, "--role", "node"))
    wait_for_node(first, "b")
    assert agent.stop() == 0
    assert get_phase(first, "b") == "stopped"

    first.daemons["up"].kill()
    start_daemon(second, "agent", *flags)
    first.daemons["up"].start()
    assert [node["name"] for node in second.run_berth_json("node", "list")] == ["a", "b"]
    wait_until(lambda: get_phase(first, "b") == "ready")


def test_join_requires_valid_node_token_and_unused_name(make_fleet, network):
    fleet = make_fleet("a")
    admin, new_holder = fleet.server, network.add_host("new")
    forged = fleet.token[:-4] + ("0000" if fleet.token[-4:] != "0000" else "1111")
    assert "token" in get_join_error(new_holder, fleet, "new", forged)
    assert "expired" in get_join_error(new_holder, fleet, "new",
                                       create_token(admin, "--role", "node", "--ttl", "1ms"))
    assert "admin role" in get_join_error(new_holder, fleet, "new",
                                          create_token(admin, "--role", "admin"))

    fleet["a"].cut_power()
    assert "another node is named a" in get_join_error(new_holder, fleet, "a", fleet.token)
    fleet.run_berth("node", "fence", "a", "--is-off")
    start_daemon(new_holder, "agent", "--name", "a", "--join", fleet.join, "--token", fleet.token)
    wait_until(lambda: fleet.run_berth_json("node", "status", "a")["boot_id"] == new_holder.boot_id)

    fleet["a"].boot()
    former = start_daemon(fleet["a"], "agent", "--name", "a", "--join", fleet.join)
    wait_until(lambda: "another node has joined under its name" in former.log)
    assert fleet.run_berth_json("node", "status", "a")["boot_id"] == new_holder.boot_id


def test_token_is_never_sent_to_another_cluster(make_fleet, network):
    fleet, new_holder = make_fleet(), network.add_host("new")
    foreign = "berth_" + "0" * 32 + fleet.token[len("berth_") + 32:]
    agent = start_daemon(new_holder, "agent", "--join", fleet.join, "--token", foreign)
    wait_until(lambda: "certificate" in agent.log)
    assert "join" not in fleet.server.daemons["server"].log.replace("nodes join at", "")
    assert fleet.run_berth_json("node", "list") == []


def test_removed_node_is_disconnected_and_cannot_rejoin(make_fleet):
    fleet = make_fleet("a")
    agent = fleet["a"].daemons["agent"]
    fleet.run_berth("node", "drain", "a")
    fleet.run_berth("node", "remove", "a")
    wait_until(lambda: "it was removed" in agent.log)
    fleet.server.daemons["server"].restart()
    wait_until(lambda: "it was removed" in fleet["a"].run_berth("volume", "list", status=1).stderr)
    assert fleet.run_berth_json("node", "list") == []

    agent.restart()  # with a token, as an operator who wants it back would
    wait_for_node(fleet.server, "a")


def test_certificate_of_unregistered_node_is_rejected(make_fleet):
    fleet = make_fleet("a")
    host = fleet["a"]

    def call_link(method, *texts, flags=()):
        """By hand, since an agent always connects first. Each text is the next protobuf field."""
        body = b"".join(bytes([number << 3 | 2, len(text) & 127 | 128, len(text) >> 7])
                        + text.encode() for number, text in enumerate(texts, 1))
        (host.directory / "request").write_bytes(len(body).to_bytes(5, "big") + body)
        return host.run("curl", "--silent", "--insecure", "--include", "--data-binary", "@request",
                        "--header", "content-type: application/grpc", *flags,
                        f"https://{fleet.join}/berth.Link/{method}").stdout

    request = host.run_shell("openssl req -new -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
                             " -subj /CN=unlisted -keyout own.key")
    issued = call_link("Join", "unlisted", fleet.token, request)
    host.write_file("own.crt", re.search("-----BEGIN.*?END CERTIFICATE-----", issued, re.DOTALL)[0])
    own = ["--cert", "own.crt", "--key", "own.key"]
    assert "has not connected yet" in unquote(call_link("Forward", "GET", "/v1/nodes", flags=own))


def test_https_port_is_verified_by_token_alone(make_fleet, network):
    fleet, laptop = make_fleet(), network.add_host("laptop")
    reader = create_token(fleet.server, "--role", "read")
    env = {"BERTH_ADDR": f"https://{fleet.server.address}:{HTTP_PORT}", "BERTH_TOKEN": reader}
    assert laptop.run_berth_json("node", "list", env=env) == []
    env["BERTH_TOKEN"] = "berth_" + "0" * 32 + reader[len("berth_") + 32:]
    assert "not a server of the cluster" in laptop.run_berth("node", "list", env=env,
                                                             status=1).stderr


def test_https_port_accepts_custom_certificate(host):
    host.run_shell(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=own"
        " -addext subjectAltName=IP:127.0.0.1 -keyout own.key -out own.crt")
    start_up(host, "--http", f":{HTTP_PORT}", "--http-cert", "own.crt", "--http-key", "own.key")
    env = {"BERTH_ADDR": f"https://127.0.0.1:{HTTP_PORT}",
           "BERTH_TOKEN": create_token(host, "--role", "read")}
    host.run(BERTH, "node", "list", env=env, status=1)
    host.run(BERTH, "node", "list", env=env | {"SSL_CERT_FILE": str(host.directory / "own.crt")})


def test_fence_command_receives_node_in_environment(make_fleet):
    fleet = make_fleet("a", server_flags=[
        "--fence-timeout", "1s", "--fence-command",
        "mkdir tried && sleep 600; echo $BERTH_NODE $BERTH_NODE_ID_POOL $BERTH_BOOT_ID >fenced"])
    wait_until(lambda: fleet.run_berth_json("plugin", "status", "pool")["nodes_ready"])
    fleet["a"].cut_power()
    assert "did not finish in time" in fleet.run_berth("node", "fence", "a", status=1).stderr
    fleet.run_berth("node", "fence", "a")
    assert fleet.server.run_shell("cat fenced") == f"a a {fleet['a'].boot_id}"
