"""Configures berth, Docker and Podman as systemd units on a SystemdHost."""
import json

from harness import IMAGE, SOURCE, Host, SystemdHost, TestNetwork
from harness.engines import CONTAINERS_CONF, get_image_archive


def write_config(host: Host, text: str = "") -> None:
    host.write_file("/etc/berth/berth.hcl", f'data_dir = "{host.data_dir}"\n{text}')


def enable_docker(host: SystemdHost) -> None:
    host.write_file("/etc/docker/daemon.json",
                    json.dumps({"bridge": "none", "iptables": False, "ip-forward": False}))
    host.run_systemctl("enable", "--now", "docker")
    host.run("docker", "import", "--change=ENV PATH=/bin", get_image_archive(host), IMAGE)


def boot_single_node(network: TestNetwork) -> SystemdHost:
    host = network.add_host("a", SystemdHost)
    assert isinstance(host, SystemdHost)
    write_config(host, (SOURCE / "packaging/berth.hcl").read_text())
    host.run_systemctl("enable", "--now", "berth")
    return host


def enable_podman(host: SystemdHost) -> None:
    host.write_file("/etc/containers/containers.conf", CONTAINERS_CONF)
    host.run("podman", "import", "--change=ENV PATH=/bin", get_image_archive(host), IMAGE)
    host.run_systemctl("enable", "--now", "berth-podman")
