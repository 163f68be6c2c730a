"""The fence commands of docs/lost-hosts.md, against mocks of the tools that they call."""
import re
import subprocess

import pytest

from harness import SOURCE

SCRIPTS = re.findall(r"(?ms)^```sh\n(.*?)^```", (SOURCE / "docs/lost-hosts.md").read_text())
# The word that cuts the power, and the states that the tool prints: on, on its way, and off.
TOOLS = {"hcloud": ("poweroff", "running", "stopping", "off"),
         "aws": ("stop-instances", "running", "stopping", "stopped"),
         "ipmitool": ("power off", *(f"Chassis Power is {word}" for word in ("on", "on", "off")))}


def run_fence_command(tmp_path, tool, responses, refuses=False):
    """Each status query gets the next response, or an error for None. Returns the exit status and
    the calls."""
    [script] = [text for text in SCRIPTS if tool in text]
    cut = TOOLS[tool][0]
    (tmp_path / "answers").write_text("".join(f"{response or ''}\n" for response in responses))
    programs = {"sleep": "", tool: f"""
        case "$*" in *i-7*|*a-bmc*) ;; *) exit 9 ;; esac
        case "$*" in *"{cut}"*) echo cut >> calls; exit {int(refuses)} ;; esac
        echo ask >> calls
        head -n 1 answers | grep .; status=$?; sed -i 1d answers; exit $status"""}
    for name, text in programs.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o755)
    env = {"PATH": f"{tmp_path}:/usr/bin", "BERTH_NODE": "a", "BERTH_NODE_ID_HETZNER": "i-7",
           "BERTH_NODE_ID_EBS": "i-7"}
    status = subprocess.run(["sh", "-c", script], cwd=tmp_path, env=env, timeout=60).returncode
    return status, (tmp_path / "calls").read_text().split()


@pytest.mark.parametrize("tool", TOOLS)
def test_fence_command_succeeds_only_once_machine_is_off(tmp_path, tool):
    _, on, stopping, off = TOOLS[tool]
    assert run_fence_command(tmp_path, tool,
                             [on, stopping, None, off]) == (0, ["ask", "cut", *["ask"] * 3])


@pytest.mark.parametrize("tool", TOOLS)
def test_fence_command_fails_on_provider_error(tmp_path, tool):
    assert run_fence_command(tmp_path, tool, [None], refuses=True) == (1, ["ask", "cut"])
