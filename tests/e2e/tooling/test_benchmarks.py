"""Smoke tests of the benchmarks. Their results are not checked."""
import json
import os
import subprocess

import pytest

from harness import BUILD, SOURCE


@pytest.mark.parametrize("workload, figure", [
    ("mount", "job submitted to volume published, median"),
    ("handover", "time lost between the calls, median"),
    ("burst", "release 20"),
    ("create", "store commits for each create"),
    ("scale", "restart to all agents back"),
    ("breadth", "Docker Mount, at 10"),
])
def test_workload_runs_at_minimal_size(workload, figure):
    output = subprocess.check_output([SOURCE / "bench/run", "--quick", "--json", workload],
                                     env=os.environ | {"BERTH_BUILD": str(BUILD)}, text=True)
    values = {line["name"]: line["value"] for line in map(json.loads, output.splitlines())}
    assert values[figure] > 0
