"""Docker and Podman on a test host, each with a busybox image that needs no registry."""
import subprocess
import tarfile
from pathlib import Path

from .host import Host
from .process import Daemon

IMAGE = "localhost/busybox:test"

# What works inside a test host, which has no systemd and may have hybrid cgroups.
CONTAINERS_CONF = """
[containers]
default_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]
pids_limit = 0
log_driver = "k8s-file"
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
"""


def get_image_archive(host: Host) -> Path:
    path = host.network.directory / "busybox.tar"
    if path.exists():
        return path
    applets = subprocess.check_output(["/bin/busybox", "--list"], text=True).split()
    with tarfile.open(path, "w") as archive:
        archive.add(Path("/bin/busybox").resolve(), "bin/busybox")
        for applet in set(applets) - {"busybox"}:
            link = tarfile.TarInfo(f"bin/{applet}")
            link.type, link.linkname = tarfile.SYMTYPE, "busybox"
            archive.addfile(link)
        directory = tarfile.TarInfo("srv")
        directory.type, directory.mode = tarfile.DIRTYPE, 0o755
        archive.addfile(directory)
    return path


def start_docker(host: Host, *flags: object) -> Daemon:
    """Disables iptables, which dominates startup time; published ports work without it."""
    daemon = host.start_daemon("docker", "dockerd", "--log-level=warn", "--iptables=false", *flags,
                               ready=lambda: host.is_listening("/var/run/docker.sock")
                               and host.try_run("docker", "version"))
    host.run("docker", "import", "--change=ENV PATH=/bin", get_image_archive(host), IMAGE)
    return daemon


def start_podman(host: Host) -> None:
    host.write_file("/etc/containers/containers.conf", CONTAINERS_CONF)
    host.run("podman", "import", "--change=ENV PATH=/bin", get_image_archive(host), IMAGE)
