"""The units under a real systemd, from a host's boot to its shutdown."""
import json
import re

import pytest

from harness import BERTH, IMAGE, SOURCE, SystemdHost, wait_until
from harness.fleet import wait_for_node
from harness.systemd import PODMAN_PREFIX
from systemd_units import boot_single_node, enable_docker, enable_podman, write_config

SMALL = ("--size", "16MiB", "--fs", "ext4")
WRITER = "echo start >> {0}/note; trap 'echo stop >> {0}/note; exit 0' TERM INT; sleep 600 & wait"

SERVICE = f"""
[Unit]
Requires=berth-volume@unit.service
After=berth-volume@unit.service
[Service]
ExecStart=sh -c "{WRITER.format('/mnt/berth/unit')}"
[Install]
WantedBy=multi-user.target
"""

JOB = f"""
job "app" {{
  group "main" {{
    volume "data" {{
      type   = "csi"
      source = "task"
    }}
    task "work" {{
      driver = "raw_exec"
      config {{
        command = "sh"
        args    = ["-c", "{WRITER.format('/mnt/data')}"]
      }}
      volume_mount {{
        volume      = "data"
        destination = "/mnt/data"
      }}
    }}
  }}
}}
"""


def find_documented_line(page, start):
    """The line of a manual page that starts so."""
    return re.search(rf"^ *({re.escape(start)}.*)", (SOURCE / "docs" / page).read_text(), re.M)[1]


def join_node(fleet, name):
    """A host whose agent runs its driver, as with a stock one."""
    host = fleet.network.add_host(name, SystemdHost)
    driver = [str(BERTH), "driver", f"--pool={host.pool}", f"--node-id={name}", "--shared"]
    write_config(host, f'join = ["{fleet.join}"]\ntoken = "{fleet.token}"\n'
                 f'plugin "pool" {{\n command = {json.dumps(driver)}\n}}\n')
    host.run_systemctl("enable", "--now", "berth-agent")
    assert host.is_listening("/run/docker/plugins/berth.sock")
    wait_for_node(fleet.server, name)
    return host


def assert_clean(host):
    assert not re.findall(r".*(?:ordering cycle|(?:berth\S*service|srv-\S*): Failed).*",
                          host.read_journal())


def get_holders(admin, *volume):
    return admin.run_berth_json("volume", "status", *volume)["holders"]


def test_restart_keeps_holders_and_shutdown_releases_all(make_fleet):
    fleet = make_fleet("b")
    a = join_node(fleet, "a")
    writers = ("unit", "task", "container")
    for volume in (*writers, "data"):
        a.run_berth("volume", "create", volume, *SMALL)
    a.write_file("/etc/systemd/system/app.service", SERVICE)
    a.write_file("/etc/fstab",
                 find_documented_line("systemd.md", "berth:data").replace("nofail,", "") + "\n")
    a.run_systemctl("daemon-reload")
    a.run_systemctl("enable", "--now", "app", "remote-fs.target")
    fleet.run_berth("apply", fleet.server.write_file("app.hcl", JOB.replace(
        "group", 'constraint {\n attribute = "${node.unique.name}"\n value = "a"\n}\ngroup', 1)))
    enable_docker(a)
    a.run("docker", "run", "-d", "--restart=always", "--network=none", "-v", "container:/data",
          IMAGE, "sh", "-c", WRITER.format("/data"))

    def get_state():
        wait_until(lambda: a.run_shell("pgrep -cxf 'sleep 600' || true") == "3",
                   "the writers to run")
        wait_until(lambda: "/srv/data" in a.list_mounts(), "the mount in fstab")
        return (a.run("pgrep", "-f", "^sleep 600|berth driver").stdout,
                a.run_shell("findmnt -rn -t ext4 -o ID,TARGET"),
                [[each["id"] for each in get_holders(a, volume)] for volume in (*writers, "data")])

    before = get_state()
    a.run_systemctl("restart", "berth-agent")
    a.run_systemctl("stop", "berth-agent", "berth-leave")
    a.run_systemctl("start", "berth-agent")
    wait_until(lambda: a.try_run("berth", "node", "list"))
    assert get_state() == before
    assert a.run_systemctl("--failed", "--no-legend") == ""

    a.shut_down()
    assert_clean(a)
    assert all(volume["nodes"] == [] for volume in fleet.run_berth_json("volume", "list"))
    for volume in writers:
        note = fleet["b"].run_berth("run", "-v", f"{volume}:/mnt/data", "--", "cat",
                                    "/mnt/data/note")
        assert note.stdout == "start\nstop\n", volume

    a.boot()
    get_state()
    a.run_systemctl("stop", "srv-data.mount", "berth-volume@unit")
    assert get_holders(a, "data") == get_holders(a, "unit") == []


def test_single_node_restores_mounts_after_power_loss(network):
    host = boot_single_node(network)
    volume = ("my-db[0]", "--namespace", "prod")
    host.run_berth("volume", "create", *volume, *SMALL)
    host.run_berth("volume", "create", "data", *SMALL)
    host.write_file("/etc/fstab", find_documented_line("systemd.md", "berth:data") + "\n")
    host.run_systemctl("enable", "--now", "berth-volume@prod..my-db--0", "remote-fs.target")
    paths = {"/mnt/berth/prod..my-db--0", "/srv/data"}
    wait_until(lambda: paths <= set(host.list_mounts()))
    host.reboot()
    host.run_systemctl("is-system-running", "--wait")
    wait_until(lambda: paths <= set(host.list_mounts()))
    assert len(get_holders(host, *volume)) == len(get_holders(host, "data")) == 1
    host.run_systemctl("stop", "berth-volume@prod..my-db--0")
    assert not get_holders(host, *volume) and "/mnt/berth/prod..my-db--0" not in host.list_mounts()
    host.shut_down()
    assert_clean(host)
    assert "node a drained" in host.read_journal()


def test_podman_discovers_volumes_created_elsewhere(network):
    host = boot_single_node(network)
    enable_podman(host)
    host.run_berth("volume", "create", "data", *SMALL)
    wait_until(lambda: host.try_run("podman", "volume", "exists", "data"))
    assert "/dev/loop" in host.run_shell(
        "systemd-run --quiet --pipe podman run --rm --network=none"
        f" -v data:/data {IMAGE} grep /data /proc/mounts")


QUADLET = f"""
[Container]
Image={IMAGE}
Network=none
Volume=data.volume:/data
Exec=sh -c "{WRITER.format('/data')}"
[Install]
WantedBy=multi-user.target
"""


@pytest.mark.skipif(not PODMAN_PREFIX, reason="no BERTH_TEST_PODMAN")
def test_quadlet_container_uses_berth_volume(network):
    host = boot_single_node(network)
    host.run("ln", "-sf", f"{PODMAN_PREFIX}/bin/podman", "/usr/bin")
    # conda-forge's Podman looks for its settings under its own prefix.
    host.write_file("/etc/fstab", f"/etc/containers {PODMAN_PREFIX}/etc/containers none bind 0 0\n")
    host.run("mount", "--all")
    host.run("chmod", "+x", host.write_file(
        "/usr/lib/systemd/system-generators/quadlet",
        f'#!/bin/sh\nPODMAN=/usr/bin/podman exec {PODMAN_PREFIX}/libexec/podman/quadlet "$@"\n'))
    enable_podman(host)
    unit = re.search(r"```ini\n(.*?)```", (SOURCE / "docs/docker.md").read_text(), re.S)[1]
    host.write_file("/etc/containers/systemd/data.volume", unit.replace("10GiB", "300MiB"))
    host.write_file("/etc/containers/systemd/app.container", QUADLET)
    host.run_systemctl("daemon-reload")
    host.run_systemctl("start", "app")
    assert host.run_berth_json("volume", "status", "data")["capacity_bytes"] == 300 << 20
    wait_until(lambda: host.try_run("pgrep", "-x", "sleep"))
    host.shut_down()
    host.boot()
    wait_until(lambda: host.try_run("pgrep", "-x", "sleep"))
    assert host.run_berth("run", "-v", "data:/mnt/data", "--", "cat", "/mnt/data/note").stdout == \
        "start\nstop\nstart\n"
    host.run_systemctl("stop", "app")
    wait_until(lambda: not get_holders(host, "data"))
    assert_clean(host)


STACK = f"""
services:
  app:
    image: {IMAGE}
    command: [sh, -c, "echo $$HOST >> /data/hosts; sync; echo ran on $$(cat /data/*); sleep 600"]
    environment: [HOST]
    stop_signal: SIGKILL
    restart: always
    network_mode: none
    volumes: ["data:/data"]
volumes:
  data:
    external: true
"""


def test_compose_stack_follows_drain_and_fence(make_fleet):
    def start_standby(name):
        host = join_node(fleet, name)
        host.run_berth("volume", "create", "data", *SMALL)
        enable_docker(host)
        host.write_file("/etc/berth/standby/data/compose.yaml", STACK)
        host.write_file("/etc/berth/standby/data/standby.env", f"HOST={name}\n")
        host.run_systemctl("enable", "--now", "berth-standby@data")
        return host

    def list_claims(**fields):
        return [each for each in get_holders(fleet, "data") if fields.items() <= each.items()]

    fleet = make_fleet()
    a = start_standby("a")
    wait_until(lambda: list_claims(node="a", granted=True))
    b = start_standby("b")
    wait_until(lambda: "ran on a" in a.read_journal() and list_claims(node="b", granted=False))

    fleet.run_berth("node", "drain", "a")
    wait_until(lambda: "ran on a b" in b.read_journal())
    fleet.run_berth("node", "undrain", "a")
    wait_until(lambda: list_claims(node="a", granted=False))

    b.cut_power()
    fleet.run_berth("node", "fence", "b", "--is-off")
    wait_until(lambda: "ran on a b a" in a.read_journal())
    b.boot()
    wait_until(lambda: b.try_run("berth", "node", "list"))
    fleet.run_berth("node", "undrain", "b")
    wait_until(lambda: list_claims(node="b"))
    assert {each["node"] for each in list_claims(granted=True)} == {"a"}


def test_server_is_ready_when_started_and_restarts_after_crash(network):
    host = network.add_host("s", SystemdHost)
    write_config(host, f'listen = "{host.address}:7400"\n')
    host.run_systemctl("enable", "--now", "berth-server")
    host.run_berth("node", "list")
    host.run_systemctl("kill", "--signal=KILL", "berth-server")
    wait_until(lambda: host.run_systemctl("show", "--value", "-pNRestarts", "berth-server") == "1")
    wait_until(lambda: host.try_run("berth", "node", "list"))
