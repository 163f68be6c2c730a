"""Drivers that berth supervises, by command and by image."""
import json
import os
import re
import shutil

import pytest

from harness import BERTH, BUILD, IMAGE, start_docker, start_podman, start_up, wait_until

SOCKET = "/run/berth/berth.sock.plugins/stock/csi.sock"
BUILT_IN = ["driver", "--pool=/var/lib/stock", "--node-id=$(BERTH_NODE)"]
HOSTPATH = ["--endpoint=$(CSI_ENDPOINT)", "--nodeid=$(BERTH_NODE)", "--statedir=/var/lib/stock",
            "--enable-attach", "--check-volume-lifecycle"]


def write_config(host, **fields):
    lines = "".join(f"{key} = {json.dumps(value)}\n" for key, value in fields.items())
    return host.write_file("berth.hcl", f'plugin "stock" {{\n{lines}}}\n')


def prepare_for_images(host):
    host.run_shell("mkdir /var/lib/stock")
    start_podman(host)


def get_built_in_fields(host, variant):
    if variant == "command":
        return {"command": [str(BERTH)], "args": BUILT_IN}
    prepare_for_images(host)
    libraries = [f"{path}:ro" for path in ("/usr", "/lib", "/lib64", BUILD) if os.path.exists(path)]
    return {"image": IMAGE, "entrypoint": str(BERTH), "args": BUILT_IN,
            "env": {"PATH": "/usr/sbin"}, "mounts": [*libraries, "/var/lib/stock"]}


def get_hostpath_fields(host, variant):
    program = os.environ.get("BERTH_TEST_HOSTPATH") or pytest.skip("no BERTH_TEST_HOSTPATH")
    if variant == "command":
        return {"command": [program], "args": HOSTPATH}
    prepare_for_images(host)
    (host.directory / "image").mkdir()
    shutil.copy(program, host.directory / "image/hostpathplugin")
    host.run_shell("tar -x -C image -f ../busybox.tar; tar -c -C image . | podman import --change "
                   "'ENTRYPOINT [\"/hostpathplugin\"]' - localhost/hostpath:test")
    return {"image": "localhost/hostpath:test", "args": HOSTPATH, "mounts": ["/var/lib/stock"]}


def get_driver_pid(host):
    """As the host numbers it."""
    return int(wait_until(lambda: re.search(r"pid=(\d+)", host.run_shell(f"ss -Hxlp src {SOCKET}")),
                          "the driver to listen")[1])


def list_process_arguments(host):
    return host.run_shell("ps -eww -o args")


@pytest.mark.parametrize("variant", ["command", "image"])
@pytest.mark.parametrize("fields", [get_built_in_fields, get_hostpath_fields])
def test_driver_outlives_berth_and_restarts_after_crash_or_reboot(host, fields, variant):
    secrets = host.write_file("secrets.env", '# for the cloud\nTOKEN="hunter2 = x"\n')
    daemon = start_up(host, "--config",
                      write_config(host, **fields(host, variant), env_files=[secrets]))
    host.run_berth("volume", "create", "data", "--plugin", "stock")
    host.run_berth("run", "-v", "data:/mnt/data", "--", "sh", "-c", "echo kept > /mnt/data/note")
    first = get_driver_pid(host)
    assert b"TOKEN=hunter2 = x" in \
        host.resolve_path(f"/proc/{first}/environ").read_bytes().split(b"\0")
    assert "hunter2" not in list_process_arguments(host) + daemon.log

    def read_note():
        return host.run_berth("run", "-v", "data:/mnt/data", "--", "cat", "/mnt/data/note").stdout

    daemon.kill()
    daemon.start()
    assert read_note() == "kept\n"
    assert get_driver_pid(host) == first

    host.run_berth("volume", "mount", "data", "/mnt/held")
    host.run("kill", "-9", first)
    wait_until(lambda: get_driver_pid(host) != first)
    assert host.run_shell("cat /mnt/held/note") == "kept"
    host.run_berth("volume", "unmount", "data", "/mnt/held")
    assert host.list_loop_devices() == []
    assert (host.data_dir / "plugins/agent/stock/log.0").stat().st_size > 0

    host.reboot()
    daemon.start()
    assert read_note() == "kept\n"


def test_docker_waits_for_driver_that_does_not_wait_for_docker(host):
    daemon = start_up(host, "--config", write_config(host, **get_built_in_fields(host, "image")))
    docker = start_docker(host)
    host.run("docker", "volume", "create", "-d", "berth", "-o", "plugin=stock", "data")
    host.run("docker", "run", "-d", "--restart=always", "--network=none", "--name=db",
             "-v", "data:/srv", IMAGE, "sh", "-c", "echo up >> /srv/starts; sync /srv/starts;"
             "exec sleep 1000")

    def has_started(times):
        result = host.run("docker", "exec", "db", "cat", "/srv/starts", status=None)
        return result.stdout == "up\n" * times

    wait_until(lambda: has_started(1))
    host.reboot()
    daemon.start()
    docker.start()
    wait_until(lambda: has_started(2))


@pytest.mark.parametrize("variant", ["command", "image"])
def test_changed_credentials_restart_driver_and_removed_block_stops_it(host, variant):
    secrets = host.write_file("secrets.env", "TOKEN=old\n")
    daemon = start_up(host, "--config",
                      write_config(host, **get_built_in_fields(host, variant), env_files=[secrets]))
    first = get_driver_pid(host)
    host.write_file("secrets.env", "TOKEN=new\n")
    daemon.restart()
    wait_until(lambda: get_driver_pid(host) != first)
    assert b"TOKEN=new" in host.resolve_path(f"/proc/{get_driver_pid(host)}/environ").read_bytes()
    host.run_berth("volume", "create", "data", "--plugin", "local")
    host.run_berth("volume", "mount", "data", "/mnt/data")
    host.write_file("berth.hcl", "")
    daemon.restart()
    wait_until(lambda: "no longer configured" in daemon.log)
    host.run_berth("volume", "unmount", "data", "/mnt/data")
    assert host.is_listening(SOCKET)
    daemon.restart()
    wait_until(lambda: not host.is_listening(SOCKET))


def test_failing_driver_is_retried_in_isolation(host):
    daemon = start_up(host, "--config",
                      write_config(host, command=["sh", "-c", "echo broken; exit 3"]))
    log = host.data_dir / "plugins/agent/stock/log.0"
    wait_until(lambda: log.exists() and log.read_text().count("broken") >= 3)
    assert "exited with status 3" in daemon.log
    host.run_berth("volume", "create", "data", "--plugin", "local")


@pytest.mark.parametrize("line, error_text", [("TOKEN=hunter2", "visible to every user"),
                                              ("hunter2", "secrets.env:1: expected KEY=VALUE")])
def test_credentials_stay_out_of_arguments_and_errors(host, line, error_text):
    daemon = start_up(host, "--config",
                      write_config(host, command=["sleep", "$(TOKEN)"],
                                   env_files=[host.write_file("secrets.env", line)]))
    wait_until(lambda: error_text in daemon.log)
    assert "hunter2" not in daemon.log


def test_agent_runs_no_controller(make_fleet):
    def start_drivers(host):
        return ["--config",
                write_config(host, **get_built_in_fields(host, "command"), role="controller")]
    fleet = make_fleet("a", drivers=start_drivers)
    get_driver_pid(fleet.server)
    assert not (fleet["a"].data_dir / "plugins").exists()
