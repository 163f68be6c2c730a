"""Several servers on etcd: leadership, failover and etcd errors."""
import json
import signal
import sys

from api_client import Api
from harness import BERTH, SOURCE, start_up, wait_until
from harness.fleet import (AGENT_PORT, SOCKET, is_leader, start_daemon, start_etcd, wait_for_leader,
                           wait_for_node)
from mock_driver import ATTACH, DETACH

URL = "http://127.0.0.1:2379"


def retry_berth(host, *arguments):
    """Retries, because a request during a failover may have an indeterminate result."""
    wait_until(lambda: host.try_run(BERTH, *arguments), " ".join(arguments))


def start_member(host, *flags, url=URL, client=()):
    host.start_daemon("etcd", "etcd", "--data-dir", host.directory / "etcd", "--logger=zap",
                      "--log-level=warn", "--heartbeat-interval=10", "--election-timeout=50",
                      "--listen-client-urls", url, "--advertise-client-urls", url, *flags,
                      ready=lambda: host.try_run("etcdctl", "--endpoints", url, *client, "get",
                                                 "x"))


def start_server(host, *flags, url=URL):
    return start_daemon(host, "server", "--listen", f"127.0.0.1:{AGENT_PORT}", "--etcd", url,
                        *flags)


def apply_classes(host, names, padding=0, **options):
    text = "".join(f'class "{name}" {{\n plugin_id = "none"\n'
                   f' parameters {{ padding = "{"x" * padding}" }}\n}}\n' for name in names)
    return host.run_berth("apply", host.write_file("classes.hcl", text), **options)


def test_cluster_survives_each_leader_failure(make_fleet):
    fleet = make_fleet("a", etcd=True)
    agent, servers = fleet["a"], fleet.servers
    for server in servers:
        server.run_berth("volume", "create", server.name)
    agent.run_berth("volume", "mount", "s1", "/mnt/held")

    def assert_others_serve(former, word):
        others = [server for server in servers if server is not former]
        wait_for_leader(others)
        retry_berth(agent, "run", "-v", "s2:/mnt/log", "--", "touch", f"/mnt/log/{word}")
        for server in others:
            retry_berth(server, "volume", "list")

    leader = wait_for_leader(servers)
    assert leader.daemons["server"].stop() == 0
    assert_others_serve(leader, "stopped")
    leader.daemons["server"].start()

    leader = wait_for_leader(servers)
    leader.daemons["server"].pause()
    assert_others_serve(leader, "paused")
    leader.daemons["server"].resume()
    retry_berth(leader, "volume", "create", "through-the-former-leader")
    assert not is_leader(leader)

    leader = wait_for_leader(servers)
    leader.cut_power()  # and its member of etcd with it
    assert_others_serve(leader, "cut")

    assert agent.run_berth("run", "-v", "s2:/mnt/log", "--", "ls", "/mnt/log").stdout.split() == \
        ["cut", "paused", "stopped"]
    assert len(agent.run_berth_json("volume", "list")) == 4
    assert "/mnt/held" in agent.list_mounts()


def test_up_on_etcd_follows_remote_leader(network):
    first, second = network.add_host("a"), network.add_host("b")
    flags = ["--etcd", start_etcd([first]), "--key-file", network.directory / "key"]
    for host in (first, second):
        start_daemon(host, "up", "--listen", f"{host.address}:{AGENT_PORT}", *flags)
        wait_until(lambda: first.try_run(BERTH, "node", "status", host.name))
    first.daemons["up"].stop()
    wait_until(lambda: second.try_run(BERTH, "volume", "create", "data"))
    first.daemons["up"].start()
    wait_until(lambda: second.run_berth_json("node", "status", "a")["phase"] == "ready")


def test_call_of_dead_leader_is_not_reversed_after_next_handover(host, mock_driver):
    start_member(host)
    server = start_up(host, "--listen", f"127.0.0.1:{AGENT_PORT}", "--etcd", URL,
                      *mock_driver.get_plugin_flags(host))
    host.run_berth("volume", "create", "data", "--plugin", "cloud")
    mock_driver.inject_fault(ATTACH, hang=True, times=1)
    host.run_berth("volume", "mount", "data", "/mnt/data", "--detach")
    mock_driver.wait_for_pending(ATTACH)
    server.restart(signal.SIGKILL)
    wait_until(lambda: "/mnt/data" in host.list_mounts())
    server.restart()
    retry_berth(host, "volume", "unmount", "data", "/mnt/data", "--detach")
    wait_until(lambda: "the previous leader was attaching" in
               host.run_berth("volume", "status", "data", status=None).stdout)
    assert not mock_driver.list_events(DETACH)


def test_records_beyond_page_and_transaction_limits_persist(host):
    start_member(host)
    server = start_server(host)
    apply_classes(host, [f"c{number}" for number in range(1100)])
    server.restart()
    assert len(host.run_berth_json("class", "list")) == 1100


def test_oversized_transaction_is_rejected_without_election(host, mock_driver):
    start_member(host)
    server = start_up(host, "--listen", f"127.0.0.1:{AGENT_PORT}", "--etcd", URL,
                      *mock_driver.get_plugin_flags(host))
    names = [f"v{number}" for number in range(32)]
    padding = [{"attribute": "${meta.absent}", "operator": "!=", "value": "x" * 1000}] * 55
    Api(host).create(*names, constraints=padding)
    uses = [f"--volume={name}:/mnt/{name}" for name in names]
    assert "limit of 1MiB" in host.run_berth("run", *uses, "--", "true", status=1).stderr
    assert "limit of 1MiB" in host.run_berth("snapshot", "create", *names, "all",
                                             status=None).stderr
    host.run_berth("run", *uses[:16], "--", "true")
    assert "rejects a transaction" not in server.log


def test_key_rotates_to_one_that_every_server_has(host):
    start_member(host)
    server, key = start_server(host), host.data_dir / "server/berth.key"
    apply_classes(host, ["kept"])
    assert "every server's key file" in host.run_berth("key", "rotate", status=1).stderr
    new, old = "5" * 64 + "\n", key.read_text()
    key.write_text(new)
    assert "has lost the key" in host.run_berth("key", "rotate", status=1).stderr
    key.write_text(new + old)
    host.run_berth("key", "rotate")
    key.write_text(new)
    server.restart()
    assert len(host.run_berth_json("class", "list")) == 1


def test_quota_error_is_reported_and_clears_when_raised(host):
    start_member(host, "--quota-backend-bytes=300000")
    server = start_server(host)
    names = (f"c{number}" for number in range(10000))
    rejection = wait_until(lambda: apply_classes(host, [next(names) for _ in range(20)], 3000,
                                                 status=None).stderr)
    assert "--quota-backend-bytes" in rejection
    assert host.run_berth_json("volume", "list") == []  # nothing in this response is uncommitted
    server.restart(signal.SIGKILL)  # and now none can be elected
    wait_until(lambda: "--quota-backend-bytes" in host.run_berth("class", "list", status=1).stderr)

    host.daemons["etcd"].stop()
    start_member(host)
    host.run_shell("etcdctl alarm disarm")
    wait_until(lambda: apply_classes(host, ["after"], status=None).returncode == 0)
    server.restart()
    assert {"c0", "after"} <= {each["name"] for each in host.run_berth_json("class", "list")}


def test_etcd_connection_uses_tls_client_certificate(host):
    host.run_shell("for name in etcd other; do openssl req -x509 -newkey ec -nodes -subj /CN=$name"
                   " -pkeyopt ec_paramgen_curve:P-256 -addext subjectAltName=IP:127.0.0.1"
                   " -keyout $name.key -out $name.crt; done")
    url = "https://127.0.0.1:2379"
    start_member(host, "--cert-file=etcd.crt", "--key-file=etcd.key", "--client-cert-auth",
                 "--trusted-ca-file=etcd.crt", url=url,
                 client=["--cacert=etcd.crt", "--cert=etcd.crt", "--key=etcd.key"])
    own = ["--etcd-cert", "etcd.crt", "--etcd-key", "etcd.key"]
    untrusting_daemon = start_server(host, "--etcd-ca", "other.crt", *own, url=url)
    wait_until(lambda: "certificate" in untrusting_daemon.log)
    untrusting_daemon.stop()
    start_server(host, "--etcd-ca", "etcd.crt", *own, url=url)
    apply_classes(host, ["sealed"])


def test_newer_format_is_rejected_unmodified(host):
    start_member(host)
    host.run_shell("etcdctl put /berth/format 2")
    rejection = host.run_berth("server", "--listen", f"127.0.0.1:{AGENT_PORT}", "--etcd", URL,
                               status=1)
    assert "newer berth" in rejection.stderr
    assert json.loads(host.run_shell("etcdctl get --prefix / -w json"))["count"] == 1


def test_commit_whose_reply_is_lost_takes_effect_once(host):
    start_member(host)
    proxy = host.start_daemon("proxy", sys.executable, SOURCE / "tests/support/reply_dropper.py",
                              "doubtful")
    start_server(host, url="http://127.0.0.1:2479")
    apply_classes(host, ["doubtful"])
    assert "dropped a reply" in proxy.log
    stored, = json.loads(host.run_shell("etcdctl get --prefix /berth/records/class -w json"))["kvs"]
    assert stored["version"] == 1
    apply_classes(host, ["next"])


def test_large_records_are_saved_in_parts_and_their_old_values_compacted(host):
    start_member(host)
    server, key = start_server(host), host.data_dir / "server/berth.key"
    env = "".join(f'K{number} = "{"x" * 10000}"\n' for number in range(6))
    start_daemon(host, "agent", "--join", f"127.0.0.1:{AGENT_PORT}", "--socket", SOCKET + "2",
                 "--token", host.run_berth("token", "create", "--role", "node").stdout.strip())
    wait_for_node(host, host.name)
    host.daemons["agent"].pause()  # so that the tasks are placed, and none is run
    host.run_berth("apply", "--detach", host.write_file("job.hcl", f"""job "large" {{
        group "g" {{
          count = 40
          task "t" {{
            driver = "raw_exec"
            config {{ command = "true" }}
            env {{\n{env}}}
          }}
        }}
      }}"""))
    for digit in "1234":
        key.write_text(digit * 64 + "\n" + key.read_text())
        host.run_berth("key", "rotate")
    wait_until(lambda: "compacted" in host.run("etcdctl", "get", "x", "--rev=2",
                                               status=None).stderr)
    assert "a change of this size" not in server.log
    host.daemons["agent"].kill()
