"""The simulator catches a core that breaks an invariant.

Each case compiles one source file with one rule taken out, and links it in front of the real one.
"""

import json
import shlex
import subprocess
from pathlib import Path

import pytest

from harness import BUILD

MUTANTS = {
    "two calls in flight": (
        1,
        "src/core/volume/snapshot_step.c",
        "volume_is_busy(volume) &&",
        "false &&",
    ),
    "intent not stored": (
        2,
        "src/core/volume/attachment_step.c",
        "    record->pending_step = step;\n",
        "",
    ),
    "silence taken as proof": (
        3,
        "src/core/node/failure_detector.c",
        "    node->is_lost = true;\n",
        "    node->is_lost = true;\n    node->record->generation++;\n",
    ),
    "topology ignored": (
        7,
        "src/core/policy/eligibility.c",
        "if (topology_is_accessible(count, topologies, plugin->topology))",
        "if (true)",
    ),
}


def compile_mutant(directory, source, old, new):
    commands = json.loads((BUILD / "compile_commands.json").read_text())
    entry = next(entry for entry in commands if entry["file"].endswith(source))
    text = Path(entry["file"]).read_text()
    assert text.count(old) == 1
    (directory / "mutant.c").write_text(text.replace(old, new))
    words = shlex.split(entry["command"])
    flags = words[: words.index("-o")]
    subprocess.run([*flags, "-w", "-c", "mutant.c"], cwd=directory, check=True)


def link_simulator(directory):
    steps = subprocess.check_output(["ninja", "-t", "commands", "berth-sim"], cwd=BUILD, text=True)
    words = [word for word in shlex.split(steps.splitlines()[-1]) if word not in (":", "&&")]
    at = words.index("-o")
    words[at:at + 2] = ["-o", str(directory / "sim"), str(directory / "mutant.o")]
    subprocess.run(words, cwd=BUILD, check=True)


@pytest.mark.parametrize("name", MUTANTS)
def test_mutant_is_caught(name, tmp_path):
    invariant, *change = MUTANTS[name]
    compile_mutant(tmp_path, *change)
    link_simulator(tmp_path)
    run = subprocess.run([tmp_path / "sim", "1", "300"], capture_output=True, text=True)
    assert run.returncode == 1
    assert f"breaks invariant {invariant} at" in run.stdout
