"""SIGKILL at random instants of every request. BERTH_TEST_KILLS and BERTH_TEST_SEED vary it."""
import os
import random
import subprocess
import time

import pytest

from external_drivers import start_referee_node
from harness import wait_until
from harness.process import TIMEOUT_S
from single_node import GIB

KILLS = int(os.environ.get("BERTH_TEST_KILLS", 8))
SEED = int(os.environ.get("BERTH_TEST_SEED", 1))
NAMES = ["v1", "v2", "v3", "v4"]
CALL_MS = 5

pytestmark = pytest.mark.time_limit(180 + 3 * KILLS)


def wait_until_idle(single_node):
    """Returns each volume's status once no operation is in progress."""
    def poll_status():
        volumes = single_node.host.run_berth_json("volume", "list")
        snapshots = single_node.host.run_berth_json("snapshot", "list")
        if not any(item["waiting"] for item in volumes + snapshots):
            return ({volume["name"]: volume for volume in volumes},
                    {snapshot["name"] for snapshot in snapshots})
    return wait_until(poll_status, "berth to finish what it had begun")


def choose_request(single_node, rng, name, volume, has_snapshot):
    """Returns a request valid for the volume's state, and its postcondition on success."""
    def is_mounted():
        return f"/mnt/{name}" in single_node.host.list_mounts()
    if not volume:
        source = f"--from-snapshot={name}" if has_snapshot else "--size=1GiB"
        return (f"volume create {name} --plugin={single_node.plugin} {source}",
                lambda volumes, _: name in volumes)
    size = volume["capacity_bytes"] + GIB
    choices = [(f"volume expand {name} {size}",
                lambda volumes, _: volumes[name]["capacity_bytes"] == size)]
    if has_snapshot:
        choices.append((f"snapshot delete {name}", lambda _, snapshots: name not in snapshots))
    else:
        choices.append((f"snapshot create {name} {name}", lambda _, snapshots: name in snapshots))
    if volume["nodes"]:
        choices += 2 * [(f"volume unmount {name} /mnt/{name}", lambda *_: not is_mounted())]
    else:
        choices += 2 * [(f"volume mount {name} /mnt/{name}", lambda *_: is_mounted())]
        choices.append((f"run -v {name}:/mnt/run -- true",
                        lambda volumes, _: not volumes[name]["nodes"]))
        choices.append((f"volume delete {name}", lambda volumes, _: name not in volumes))
    return rng.choice(choices)


def kill_at_random(single_node):
    rng = random.Random(SEED)
    interrupted = 0
    state = wait_until_idle(single_node)
    for _ in range(KILLS):
        requests = [choose_request(single_node, rng, name, state[0].get(name), name in state[1])
                    for name in NAMES]
        # All start on one signal, since starting a command takes longer than most requests.
        gate = single_node.host.popen("cat", stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        commands = [single_node.host.popen("sh", "-c", f"cat; exec berth {words}",
                                           stdin=gate.stdout,
                                           stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
                    for words, _ in requests]
        calls = len(single_node.mock_driver.list_events())
        gate.stdin.close()
        # Most kills come after the driver has seen a call, however slow the machine is.
        if rng.random() < 0.8:
            wait_until(lambda: len(single_node.mock_driver.list_events()) > calls)
        time.sleep(rng.uniform(0, 4 * CALL_MS / 1000))
        interrupted += any(command.poll() is None for command in commands)
        single_node.daemon.kill()
        single_node.daemon.start()
        outputs = [command.communicate(timeout=TIMEOUT_S)[0] for command in commands]
        wait_until(lambda: all(command.returncode or holds(*now)
                               for now in [wait_until_idle(single_node)]
                               for command, (_, holds) in zip(commands, requests)),
                   f"what berth said of {[words for words, _ in requests]}: {outputs}")
        for command, output in zip(commands, outputs):
            assert not command.returncode or "may have acted" in output, (command.args, output)
        gate.stdout.close()
        state = wait_until_idle(single_node)
    print(f"{interrupted} of {KILLS} kills interrupted a command;"
          f" {single_node.mock_driver.get_report()}")

    for name, volume in state[0].items():
        if volume["nodes"]:
            single_node.unmount_volume(name)
        single_node.run_berth("volume", "delete", name)
    for name in state[1]:
        single_node.run_berth("snapshot", "delete", name)
    single_node.wait_until_released()
    report = single_node.mock_driver.get_report()
    assert (report["volumes"], report["violations"]) == (0, [])


def test_random_kills_keep_state_consistent_on_mock_driver(single_node):
    single_node.mock_driver.inject_fault(ms=CALL_MS)
    kill_at_random(single_node)
    assert single_node.mock_driver.list_snapshots() == {}


def test_random_kills_keep_state_consistent_on_referee(host):
    single_node = start_referee_node(host)
    single_node.mock_driver.send_request("fault", ms=CALL_MS, times=10 ** 9)
    kill_at_random(single_node)
