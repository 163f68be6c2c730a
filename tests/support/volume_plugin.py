"""Calls berth's volume plugin through Docker, Podman or its socket."""
import json
from typing import Any

from harness import IMAGE, SOURCE, Host, start_podman
from harness.host import Result

PLUGIN_SOCKET = "/run/docker/plugins/berth.sock"
SMALL = ("-o", "size=16MiB", "-o", "fs_type=ext4")
SLEEP = (IMAGE, "sleep", "600")


def run_docker(host: Host, *arguments: object, **options: Any) -> str:
    return host.run("docker", *arguments, **options).stdout.strip()


def create_volume(host: Host, name: str, *options: object, engine: str = "docker",
                  **keywords: Any) -> Result:
    return host.run(engine, "volume", "create", "--driver=berth", *SMALL, *options, name,
                    **keywords)


def run_container_script(host: Host, volume: str, script: str, engine: str = "docker",
                         **options: Any) -> Result:
    return host.run(engine, "run", "--rm", "--network=none", "-v", f"{volume}:/data", IMAGE,
                    "sh", "-ec", script, **options)


def start_idle_container(host: Host, name: str, *flags: object, engine: str = "docker") -> None:
    host.run(engine, "run", "-d", "--name", name, "--network=none", "--stop-signal=KILL",
             "-v", "data:/data", *flags, *SLEEP)


def call_plugin(host: Host, action: str, **body: object) -> tuple[int, Any]:
    """One request as Docker would send it. Returns the status and the answer."""
    output = host.run("curl", "-s", "--unix-socket", PLUGIN_SOCKET, "-w", "\n%{http_code}",
                      "-H", "Accept: application/vnd.docker.plugins.v1.2+json", "-d",
                      json.dumps(body), f"http://plugin/VolumeDriver.{action}").stdout
    response, code = output.rsplit("\n", 1)
    return int(code), json.loads(response)


def set_up_podman(host: Host) -> None:
    start_podman(host)
    host.write_file("/etc/containers/containers.conf.d/berth.conf",
                    (SOURCE / "packaging/podman.conf").read_text())
