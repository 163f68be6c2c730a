"""Data stored by a released berth opens without loss, and its API stays compatible."""
import json


from api_client import Api
from harness import BERTH, wait_until
from upgrade_archives import DATA_DIR, FIXTURES, check_volumes


def test_released_store_journal_and_pool_open_without_loss(upgraded_host):
    upgraded_host.start_daemon("up", BERTH, "up", "--name", "a")
    check_volumes(upgraded_host)
    token = upgraded_host.run_shell(f"cat {DATA_DIR}/fixture.token")
    assert upgraded_host.run_berth_json("volume", "list", env={"BERTH_TOKEN": token})


def test_released_backup_restores(upgraded_host):
    upgraded_host.run_berth("restore", f"{DATA_DIR}/fixture.backup", "--replace")
    upgraded_host.start_daemon("up", BERTH, "up", "--name", "a")
    wait_until(lambda: upgraded_host.try_run(BERTH, "recover"))
    check_volumes(upgraded_host)


def find_removed_parts(released, current, path=""):
    """Returns the JSON paths that `released` has and `current` lacks or has changed."""
    if isinstance(released, dict) and isinstance(current, dict):
        return [part for key, value in released.items()
                if key not in ("description", "summary") or isinstance(value, dict)
                for part in find_removed_parts(value, current.get(key), f"{path}/{key}")]
    if isinstance(released, list) and isinstance(current, list):
        return [f"{path}/{index}" for index, item in enumerate(released)
                if all(find_removed_parts(item, candidate) for candidate in current)]
    return [] if released == current else [path]


def test_api_keeps_every_released_route_and_field(up_host):
    released = json.loads((FIXTURES / "openapi.json").read_text())
    assert find_removed_parts(released, Api(up_host).get("/v1/openapi.json")) == []
