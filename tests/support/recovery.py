"""Removes a server's state, and checks the volumes after `berth recover`."""
from pathlib import Path

from harness import BERTH, Host, wait_until

SIZE = "64MiB"


def create_volume(host: Host, name: str, content: str) -> None:
    host.run_berth("volume", "create", name, "--size", SIZE)
    write_content(host, name, content)


def write_content(host: Host, name: str, content: str, *flags: object) -> None:
    host.run_berth("run", *flags, "-v", f"{name}:/mnt/v", "--", "sh", "-c",
                   f"printf {content} > /mnt/v/file")


def read_content(host: Host, name: str, *flags: object) -> str:
    return host.run_berth("run", *flags, "-v", f"{name}:/mnt/v", "--", "cat", "/mnt/v/file").stdout


def wait_until_detached(host: Host) -> None:
    wait_until(lambda: not any(volume["nodes"]
                               for volume in host.run_berth_json("volume", "list",
                                                                 "--all-namespaces")))


def keep_only_pool(host: Host, data_directory: object = None) -> None:
    wait_until_detached(host)
    host.daemons["up"].stop()
    data_directory = data_directory or host.data_dir
    host.run("find", data_directory, "-mindepth", 1, "-maxdepth", 1, "!", "-name", "pool",
             "-exec", "rm", "-r", "{}", "+")
    host.daemons["up"].start()
    wait_until(lambda: host.try_run(BERTH, "node", "status", host.name))


def is_recovering(host: Host) -> bool:
    return "berth recover" in host.run_berth("volume", "list", status=None).stderr


def remove_store(server_directory: Path) -> None:
    for path in server_directory.glob("store.db*"):
        path.unlink()
