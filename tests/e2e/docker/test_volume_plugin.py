"""The volume plugin, under real Docker, Compose and Podman."""
import json
import os
import re
import signal

import pytest

from harness import IMAGE, SOURCE, start_docker, start_up, wait_until
from harness.engines import get_image_archive
from volume_plugin import (PLUGIN_SOCKET, SLEEP, SMALL, call_plugin, create_volume,
                           run_container_script, run_docker, set_up_podman, start_idle_container)


def get_status(host, volume="data", *flags):
    return host.run_berth_json("volume", "status", volume, *flags)


def list_claims(host, volume="data"):
    return [holder["id"] for holder in get_status(host, volume)["holders"]]


def wait_for_release(host, volume="data"):
    wait_until(lambda: not list_claims(host, volume)
               and not get_status(host, volume)["attachments"], f"{volume} to be released")


def wait_past_linger(host):
    """Another volume is mounted and released, so a wrong release would have happened by now."""
    for action in ("Create", "Mount", "Unmount"):
        options = {"size": "8MiB", "fs_type": "ext4"}
        assert call_plugin(host, action, Name="clock", ID="x", Opts=options)[0] == 200
    wait_for_release(host, "clock")


@pytest.fixture
def engine(up_host):
    """One host with berth and Docker."""
    start_docker(up_host)
    return up_host


@pytest.fixture
def pair(fleet):
    """Two hosts, each with its own Docker."""
    for host in fleet.agents:
        start_docker(host)
    return fleet


def test_containers_share_one_claim_and_last_releases_it(engine):
    create_volume(engine, "data", "-o", "owner=70:71")
    assert run_docker(engine, "volume", "inspect", "-f", "{{.Scope}}", "data") == "global"
    # /srv exists in the image, so Docker mounts once more while it creates the container.
    run_docker(engine, "run", "--rm", "-v", "data:/srv", IMAGE, "sh", "-c", "echo one > /srv/note")
    start_idle_container(engine, "first")
    start_idle_container(engine, "second")
    [claim] = list_claims(engine)
    run_docker(engine, "restart", "second")
    run_docker(engine, "rm", "-f", "first")
    wait_past_linger(engine)
    assert list_claims(engine) == [claim]
    assert run_docker(engine, "exec", "second", "cat", "/data/note") == "one"
    run_docker(engine, "rm", "-f", "second")
    wait_for_release(engine)
    assert not engine.list_loop_devices()


def test_repeated_mount_id_keeps_volume_until_container_stops(engine):
    create_volume(engine, "data")
    start_idle_container(engine, "writer")
    [claim] = list_claims(engine)
    run_docker(engine, "cp", engine.write_file("note", "copied"), "writer:/data/")
    wait_past_linger(engine)
    assert list_claims(engine) == [claim]
    assert run_docker(engine, "exec", "writer", "cat", "/data/note") == "copied"

    # Real use also outweighs the last Unmount.
    path = run_docker(engine, "volume", "inspect", "-f", "{{.Mountpoint}}", "data")
    run_docker(engine, "run", "-d", "--name=direct", "--network=none", "-v", f"{path}:/data",
               *SLEEP)
    run_docker(engine, "rm", "-f", "writer")
    wait_past_linger(engine)
    assert list_claims(engine) == [claim]
    run_docker(engine, "kill", "direct")
    wait_for_release(engine)


def test_unmount_and_then_mount_make_no_new_claim(up_host):
    """As in a restart, but sent back to back, so that a busy machine cannot outlast the linger."""
    call_plugin(up_host, "Create", Name="data", Opts={"size": "16MiB", "fs_type": "ext4"})
    script = f"""
import http.client, json, socket, subprocess
connection = http.client.HTTPConnection("plugin")
connection.sock = socket.socket(socket.AF_UNIX)
connection.sock.connect("{PLUGIN_SOCKET}")
for action, id in ("Mount", "a"), ("Unmount", "a"), ("Mount", "b"):
    connection.request("POST", "/VolumeDriver." + action, json.dumps(dict(Name="data", ID=id)))
    assert connection.getresponse().read().count(b"Err") == 0
    if action == "Mount":
        subprocess.run("berth volume status data --json".split())
        print("\\0", flush=True)
"""
    before, after = map(json.loads, up_host.run("python3", "-c", script).stdout.split("\0")[:2])
    assert before["holders"] == after["holders"] != []


def test_running_container_keeps_volume_after_berth_and_docker_restart(up_host):
    """berth is killed, and Docker restarts with live restore, under a running container."""
    dockerd = start_docker(up_host, "--live-restore")
    create_volume(up_host, "data")
    start_idle_container(up_host, "writer")
    [claim] = list_claims(up_host)
    up_host.daemons["up"].restart(signal.SIGKILL)
    dockerd.restart()
    create_volume(up_host, "orphan")
    call_plugin(up_host, "Mount", Name="orphan", ID="from an engine that is gone")
    wait_for_release(up_host, "orphan")
    assert list_claims(up_host) == [claim]
    run_docker(up_host, "exec", "writer", "sh", "-c", "echo alive > /data/note")
    run_docker(up_host, "stop", "writer")
    wait_for_release(up_host)
    assert run_container_script(up_host, "data", "cat /data/note").stdout == "alive\n"


def test_killed_docker_leaks_no_claim(engine):
    create_volume(engine, "data")
    create_volume(engine, "kept")
    start_idle_container(engine, "dies")
    run_docker(engine, "run", "-d", "--name=returns", "--restart=always", "--network=none",
               "--stop-signal=KILL", "-v", "kept:/data", *SLEEP)
    engine.daemons["docker"].restart(signal.SIGKILL)
    wait_for_release(engine)
    run_docker(engine, "exec", "returns", "touch", "/data/note")
    assert len(list_claims(engine, "kept")) == 1
    run_docker(engine, "stop", "returns")
    wait_for_release(engine, "kept")


def test_reboot_invalidates_claims_and_containers_mount_again(engine):
    create_volume(engine, "data")
    create_volume(engine, "idle")
    start_idle_container(engine, "returns", "--restart=always")
    run_docker(engine, "exec", "returns", "sh", "-c", "echo kept > /data/note; sync")
    run_docker(engine, "run", "-d", "--network=none", "-v", "idle:/data", *SLEEP)
    engine.reboot()
    engine.daemons["up"].start()
    engine.daemons["docker"].start()
    assert run_docker(engine, "exec", "returns", "cat", "/data/note") == "kept"
    wait_for_release(engine, "idle")


def test_rm_deletes_only_deletable_volumes(engine):
    """Only when the volume was made for that."""
    create_volume(engine, "data")
    run_container_script(engine, "data", "echo kept > /data/note")
    run_docker(engine, "volume", "rm", "data")
    engine.daemons["up"].restart()
    assert run_docker(engine, "volume", "ls", "-q") == ""
    rejection = call_plugin(engine, "Create", Name="data", Opts={"size": "1GiB"})[1]["Err"]
    assert "its size is 16MiB and not 1GiB" in rejection
    create_volume(engine, "data")
    assert run_docker(engine, "volume", "ls", "-q") == "data"
    assert run_container_script(engine, "data", "cat /data/note").stdout == "kept\n"

    create_volume(engine, "scratch", "-o", "delete_with_engine=true")
    engine.run_berth("volume", "mount", "scratch", "/mnt/scratch")
    assert "/mnt/scratch" in engine.run("docker", "volume", "rm", "scratch", status=1).stderr
    engine.run_berth("volume", "unmount", "scratch", "/mnt/scratch")
    run_container_script(engine, "scratch", "true")
    run_docker(engine, "volume", "rm", "scratch")
    assert [volume["name"] for volume in engine.run_berth_json("volume", "list")] == ["data"]


def test_new_volume_with_removed_name_is_found(up_host):
    """Or Docker would run the container on an empty local volume."""
    for _ in range(2):
        up_host.run_berth("volume", "create", "data", "--size", "16MiB", "--fs", "ext4")
        assert call_plugin(up_host, "Get", Name="data")[0] == 200
        call_plugin(up_host, "Remove", Name="data")
        assert call_plugin(up_host, "List")[1]["Volumes"] == []
        up_host.run_berth("volume", "delete", "data")


def test_names_address_every_namespace_and_index(engine):
    engine.run_berth("volume", "create", "db[0]", "--namespace", "prod", "--size", "300MiB")
    run_container_script(engine, "prod..db--0", "echo found > /data/note")
    assert run_docker(engine, "volume", "ls", "--format", "{{.Driver}} {{.Name}}") == \
        "berth prod..db--0"
    run_docker(engine, "volume", "create", "-d", "berth", "-o", "namespace=prod", "-o",
               "volume=db[0]", "alias")
    assert run_container_script(engine, "alias", "cat /data/note").stdout == "found\n"
    assert len(engine.run_berth_json("volume", "list", "--namespace", "prod")) == 1


def test_invalid_requests_return_error_and_create_nothing(up_host):
    for options, words in [({"sise": "1G"}, 'did you mean "size"'), ({"size": "big"}, "size"),
                           ({"owner": "root"}, "UID"), ({"access_mode": "all"}, "single-node"),
                           ({"plugin": "none"}, "none"), ({"volume": "../x"}, "name"),
                           ({"class": ""}, "needs a value"), ({"size": 1}, "not a string")]:
        code, response = call_plugin(up_host, "Create", Name="data", Opts=options)
        assert code != 200 and words in response["Err"], response
    for action in ("Get", "Mount"):
        assert call_plugin(up_host, action, Name="missing", ID="x")[0] != 200
        assert call_plugin(up_host, action)[0] != 200
    assert up_host.run_berth_json("volume", "list") == []
    assert call_plugin(up_host, "Create", Name="data", Opts=None)[0] == 200


def test_externally_removed_mount_is_never_returned(up_host):
    call_plugin(up_host, "Create", Name="data",
                Opts={"size": "16MiB", "fs_type": "ext4", "owner": "7:8"})
    path = call_plugin(up_host, "Mount", Name="data", ID="x")[1]["Mountpoint"]
    up_host.run_shell(f"echo kept > {path}/note; umount {path}")
    path = call_plugin(up_host, "Mount", Name="data", ID="y")[1]["Mountpoint"]
    assert up_host.run_shell(f"cat {path}/note; stat -c %u:%g {path}").split() == ["kept", "7:8"]


def test_second_daemon_does_not_replace_plugin_socket(up_host):
    second = up_host.start_daemon("second", "berth", "up", "--data-dir", "second", "--socket",
                                  "/run/2.sock", ready=lambda: up_host.is_listening("/run/2.sock"))
    wait_until(lambda: "another daemon serves" in second.log)
    second.stop()
    assert call_plugin(up_host, "List")[0] == 200


def test_concurrent_create_on_two_nodes_yields_one_volume(pair):
    """Both hosts get one volume. It follows the container, and a held one is never taken."""
    a, b = pair.agents
    racing = [host.popen("docker", "volume", "create", "-d", "berth", *SMALL, "data")
              for host in (a, b)]
    assert [process.wait() for process in racing] == [0, 0]
    assert len(pair.run_berth_json("volume", "list")) == 1
    start_idle_container(a, "writer")
    run_docker(a, "exec", "writer", "sh", "-c", "echo from a > /data/note")
    held = list_claims(pair)

    long_timeout_daemon = b.daemons["agent"]
    long_timeout_daemon.stop()
    short_timeout_daemon = b.start_daemon("hasty", *long_timeout_daemon.command, "--docker-timeout",
                                          "500ms", ready=lambda: b.try_run("berth", "node", "list"))
    wait_until(lambda: "containers of Docker or Podman on a"
               in run_container_script(b, "data", "true", status=125).stderr,
               "a refusal that names the holder")
    wait_until(lambda: list_claims(pair) == held, "the claim of b to be withdrawn")
    short_timeout_daemon.stop()

    long_timeout_daemon.start()
    cut_off = b.popen("curl", "-s", "--unix-socket", PLUGIN_SOCKET, "-d", '{"Name": "data"}',
                      "http://plugin/VolumeDriver.Mount")
    wait_until(lambda: len(list_claims(pair)) == 2, "b to wait")
    long_timeout_daemon.restart()
    cut_off.wait()
    wait_until(lambda: list_claims(pair) == held, "the claim of b to be withdrawn")

    reader = b.start_daemon("reader", "docker", "run", "-v", "data:/data", IMAGE, "cat",
                            "/data/note")
    wait_until(lambda: len(list_claims(pair)) == 2, "b to wait")
    run_docker(a, "stop", "writer")
    assert (reader.wait(), reader.log) == (0, "from a\n")


def test_containers_start_while_server_is_down(make_fleet):
    fleet = make_fleet("a")
    host = fleet["a"]
    start_docker(host)
    create_volume(host, "data")
    start_idle_container(host, "writer")
    fleet.run_berth("volume", "create", "unseen", "--size", "16MiB", "--fs", "ext4")
    journal = host.data_dir / "agent"
    wait_until(lambda: any(b"engine/unseen" in path.read_bytes()
                           for path in journal.glob("journal.db*")), "the host to hear of it")
    fleet.server.daemons["server"].kill()
    host.daemons["agent"].restart()
    run_docker(host, "create", "--network=none", "-v", "unseen:/data", *SLEEP)
    assert run_docker(host, "volume", "ls", "--format", "{{.Driver}} {{.Name}}") == \
        "berth data\nberth unseen"
    run_container_script(host, "data", "echo offline > /data/note")
    run_docker(host, "restart", "writer")
    assert run_docker(host, "exec", "writer", "cat", "/data/note") == "offline"


def test_forced_drain_stops_containers(engine):
    create_volume(engine, "data")
    run_docker(engine, "run", "-d", "--name=writer", "--network=none", "-v", "data:/data", IMAGE,
               "sh", "-c", "trap 'exit 7' TERM; touch /data/ready; sleep 600 & wait")
    wait_until(lambda: engine.try_run("docker", "exec", "writer", "ls", "/data/ready"))
    engine.run_berth("node", "drain", "a", "--force")
    assert run_docker(engine, "wait", "writer") == "7"
    assert not engine.list_loop_devices()


@pytest.mark.parametrize("new", [False, True], ids=["compose 1", "compose 2"])
def test_compose_down_keeps_data_for_next_node(request, new):
    """The README's example, in which a counter stands in for the database."""
    program = "docker-compose"
    project = re.search(r"```yaml\n(.*?)```", (SOURCE / "README.md").read_text(), re.S)[1]
    project = project.replace("10GiB", "300MiB")  # the pool reserves the whole size
    if new:
        program = os.environ.get("BERTH_TEST_COMPOSE") or pytest.skip("no BERTH_TEST_COMPOSE")
        project = project.replace("com.docker.berth.size", "size")

    def run_compose(host, *arguments, **options):
        return host.run(program, "--ansi=never", "-p", "shop", "-f",
                        host.write_file("compose.yaml", project), *arguments, **options).stdout

    pair = request.getfixturevalue("pair")
    a, b = pair.agents
    count = "cd /var/lib/postgresql/data; echo run >> runs; wc -l < runs"
    for host in (a, b):
        run_docker(host, "import", f"--change=CMD {count}", get_image_archive(host), "postgres")
    assert "| 1" in run_compose(a, "up")
    assert get_status(pair, "shop_data")["capacity_bytes"] == 300 << 20
    run_compose(a, "down", "-v")
    assert run_docker(a, "volume", "ls", "-q") == ""
    assert "| 2" in run_compose(a, "up")
    wait_for_release(pair, "shop_data")
    assert "| 3" in run_compose(b, "up")


def test_podman_uses_volume_plugin(up_host):
    set_up_podman(up_host)
    create_volume(up_host, "data", engine="podman")
    start_idle_container(up_host, "first", engine="podman")
    run_container_script(up_host, "data", "echo shared > /data/note", engine="podman")
    [claim] = list_claims(up_host)
    wait_past_linger(up_host)
    assert list_claims(up_host) == [claim]
    up_host.run("podman", "restart", "first")
    assert up_host.run_shell("podman exec first cat /data/note") == "shared"
    up_host.run("podman", "rm", "-f", "first")
    wait_for_release(up_host)
    assert "berth volume delete" in up_host.run("podman", "volume", "rm", "data", status=125).stderr
    assert get_status(up_host)["state"] == "ready"


def test_mount_abandoned_by_podman_leaves_no_claim(host):
    start_up(host)
    set_up_podman(host)
    host.write_file("/etc/containers/containers.conf.d/short.conf",
                    "[engine]\nvolume_plugin_timeout = 1\n")
    create_volume(host, "data", "-o", "access_mode=single-node-single-writer", engine="podman")
    host.run_berth("volume", "mount", "data")
    held = list_claims(host)
    result = run_container_script(host, "data", "echo ran", engine="podman", status=None)
    assert result.returncode and not result.stdout
    wait_until(lambda: list_claims(host) == held, "the claim to be withdrawn")
