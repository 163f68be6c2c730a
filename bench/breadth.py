"""Every command, route and Docker call, at several numbers of volumes."""
import argparse
import json
import os
import re
import time
from collections import defaultdict
from contextlib import nullcontext
from statistics import median
from typing import Iterator

from drivers import Api
from fixture import (NODES, WAIT, Figure, Figures, Fixture, Unsupported, make_job, make_volume,
                     open_fixture, time_call)
from harness import BERTH, kernel

Request = tuple[str, str, object]
Times = Iterator[tuple[str, float]]

# Each runs on the host that it names, or else on the server, in this order.
COMMANDS = """
version
completion bash
apply DIRECTORY/NAME.hcl
class list
class delete NAME
volume create NAME
volume status NAME
volume expand NAME 2GiB
volume modify NAME iops=1
n1: volume mount NAME
n1: run -v NAME:DIRECTORY/NAME -- true
n1: volume unmount NAME
volume protect NAME
volume unprotect NAME
volume pause NAME
volume drain NAME
volume resume NAME
snapshot create NAME NAME
snapshot list
snapshot delete NAME
volume rename NAME NAME-2
volume delete NAME-2
volume release NAME-held
volume deregister NAME-held
volume discover
volume list
job list
job status h
job logs h
job stop NAME
node list
node status n1
node drain n2
node undrain n2
n2: node leave
node undrain n2
node fence NAME-a --is-off
node remove NAME-a
plugin list
plugin status cloud
token create --role read
token list
token revoke TOKEN
events
doctor --data-dir DATA
backup DIRECTORY/NAME.backup
restore DIRECTORY/NAME.backup --data-dir DIRECTORY/NAME.data --key-file KEY
key rotate
"""

READS = ("volumes", "snapshots", "classes", "jobs", "jobs/h", "jobs/h/logs", "nodes", "nodes/n1",
         "plugins", "plugins/cloud", "plugins/cloud/disks", "tokens", "events", "status", "ca.pem",
         "backup", "metrics", "openapi.json")


def _prepare_objects(fixture: Fixture, name: str) -> str:
    """Makes what the requests remove, and returns the id of a token."""
    fixture.create_volumes([f"{name}-disk"])
    handle = fixture.api("GET", f"/v1/volumes/{name}-disk")["handle"]
    fixture.apply_change("POST", f"/v1/volumes/{name}-disk/deregister")
    held = {"name": f"{name}-held", "external_id": handle, "imported": True, "held_elsewhere": "k"}
    fixture.apply_change("POST", "/v1/apply",
                         {"volumes": [held], "jobs": [make_job(name, [], node=NODES[0])]})
    fixture.fleet.add_agent(f"{name}-a").daemons["agent"].stop()
    time.sleep(0 if fixture.options.quick
               else 2)  # until then, a fence waits for the agent's return
    return str(fixture.api("POST", "/v1/tokens", {"role": "read"})["id"])


def _run_command(socket: object, words: list[str]) -> None:
    quiet = [(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_WRONLY, 0) for fd in (1, 2)]
    environment = {"BERTH_ADDR": str(socket), "PATH": os.environ["PATH"]}
    pid = os.posix_spawn(BERTH, ["berth", *words], environment, file_actions=quiet)
    assert os.waitpid(pid, 0)[1] == 0, f"berth {' '.join(words)} failed"


def _time_commands(fixture: Fixture, name: str) -> Times:
    values = {"NAME": name, "DIRECTORY": fixture.network.directory,
              "TOKEN": _prepare_objects(fixture, name),
              "DATA": fixture.server.data_dir, "KEY": fixture.server.directory / "berth.key"}
    (fixture.network.directory / f"{name}.hcl").write_text(
        f'class "{name}" {{\n  capacity_min = "1GiB"\n}}\n')
    for line in COMMANDS.strip().splitlines():
        host, _, command = line.rpartition(": ")
        words = re.sub("|".join(values), lambda match: str(values[match[0]]), command).split()
        with kernel.enter_pid_namespace(fixture.fleet[host].pid) \
                if "run" in words else nullcontext():
            time_ms = time_call(_run_command, fixture.agents.get(host, fixture.api).path, words)
        yield f"berth {command}", time_ms


def _make_requests(name: str, token: str) -> list[Request]:
    one = f"/v1/volumes/{name}"
    settled = {"kind": "volume", "namespace": "default", "name": name, "goal": "settled"}
    return [
        ("POST", "/v1/apply", {"classes": [make_volume(name) | {"namespace": "default"}],
                               "volumes": [make_volume(name)]}),
        ("POST", "/v1/wait", {"changes": [settled]}), ("GET", one, None),
        ("POST", f"{one}/expand", {"bytes": 2 << 30}),
        ("POST", f"{one}/modify", {"parameters": {"iops": "1"}}),
        *(("POST", f"{one}/{verb}", None)
          for verb in ("protect", "unprotect", "pause", "drain", "resume")),
        ("POST", "/v1/snapshots", {"name": name, "volumes": [name]}),
        ("GET", f"/v1/snapshots/{name}", None), ("DELETE", f"/v1/snapshots/{name}", None),
        ("POST", f"{one}/rename", {"name": f"{name}-2"}), ("DELETE", f"{one}-2", None),
        ("POST", f"{one}-held/release", None), ("POST", f"{one}-held/deregister", None),
        ("DELETE", f"/v1/classes/{name}", None), ("DELETE", f"/v1/jobs/{name}", None),
        ("POST", "/v1/nodes/n2/drain", None), ("POST", "/v1/nodes/n2/undrain", None),
        ("POST", f"/v1/nodes/{name}-a/fence?is_off", None), ("DELETE", f"/v1/nodes/{name}-a", None),
        ("POST", "/v1/tokens", {"role": "read"}), ("DELETE", f"/v1/tokens/{token}", None),
        *(("GET", f"/v1/{read}", None) for read in READS),
        *(("GET", path, None) for path in ("/health/live", "/health/ready", "/")),
        ("POST", "/v1/key/rotate", None)]


def _time_routes(fixture: Fixture, name: str) -> Times:
    token = _prepare_objects(fixture, name)
    requests = _make_requests(name, token)
    waiting = [(method, target if method == "GET" else
                f"{target}{'&' if '?' in target else '?'}{WAIT}", body)
               for method, target, body in requests]
    for (method, target, _), time_ms in zip(requests, fixture.run_load(1, waiting)["each_ms"]):
        yield f"{method} {target}".replace(name, "NAME").replace(token, "TOKEN"), time_ms


def _time_agent(fixture: Fixture, name: str) -> Times:
    docker = Api(fixture.fleet[NODES[0]].resolve_path("/run/docker/plugins/berth.sock"))
    for call in ("Capabilities", "Create", "Get", "Mount", "Path", "Unmount", "Remove", "List"):
        start = time.perf_counter()
        response = docker.fetch("POST", f"/VolumeDriver.{call}", {"Name": f"d{name}", "ID": name},
                                accept="application/vnd.docker.plugins.v1.2+json")
        yield f"Docker {call}", (time.perf_counter() - start) * 1000
        assert not json.loads(response).get("Err"), response
    fixture.create_volumes([name])
    yield "POST /v1/holders", time_call(fixture.mount_volume, NODES[0], name)
    yield "GET /v1/holders", time_call(fixture.agents[NODES[0]], "GET", "/v1/holders")
    yield "DELETE /v1/holders", time_call(fixture.unmount_volume, NODES[0], name)


def measure_breadth(options: argparse.Namespace, largest: int) -> Figures:
    if options.etcd:
        raise Unsupported("it rotates the key, which several servers have to be given by hand")
    if options.mounts:
        raise Unsupported("its commands run outside the hosts' mount namespaces")
    with open_fixture(options, "--quiet") as fixture:
        fixture.fleet.drivers = lambda host: []  # for the hosts that only join to be removed
        fixture.create_volumes(["h[0]"])
        fixture.apply_change("POST", "/v1/apply", {"jobs": [make_job("h", ["h"], node=NODES[0])]})
        made = 0
        for count in sorted({10, min(1000, largest), largest}):
            fixture.create_volumes(f"v{index}" for index in range(made, count))
            made = count
            times = defaultdict(list)
            for run in range(1 if options.quick else 5):
                for letter, measure in zip("cra", (_time_commands, _time_routes, _time_agent)):
                    for description, time_ms in measure(fixture, f"{letter}{count}-{run}"):
                        times[description].append(time_ms)
            for description, samples in times.items():
                yield Figure(f"{description}, at {count}", median(samples), "ms")
