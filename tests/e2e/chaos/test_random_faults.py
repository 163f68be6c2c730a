"""Random, overlapping faults in a cluster at work. CONTRIBUTING.md says how to run it for long.

A seed draws the faults. Timing is real, so two runs of one seed are alike but not the same.
"""
import contextlib
import os

import pytest

import referee
from chaos.cluster import AGENTS, SERVERS, ChaosCluster
from chaos.faults import FAULT_KINDS, Faults
from harness import kernel
from mock_driver import MockDriver

SEED = int(os.environ.get("BERTH_TEST_SEED", 1))
BATCH = len(FAULT_KINDS)
COUNT = int(os.environ.get("BERTH_TEST_FAULTS", BATCH))
SLOW_CALLS = ["--attach-ms", 40, "--detach-ms", 40]  # so that faults meet calls in flight


@pytest.fixture
def cluster(network):
    with kernel.unshare_mounts():
        mock_driver = referee.Referee(network, SERVERS + AGENTS, *SLOW_CALLS) if referee.PROGRAM \
            else MockDriver(network, "--quiet", *SLOW_CALLS)
        with contextlib.closing(mock_driver):
            yield ChaosCluster(network, mock_driver, SEED)


def check_driver(cluster, paused):
    """CSI cannot reject a paused leader's call, so its successor's call may overlap with it."""
    violations = cluster.mock_driver.take_violations()
    excused = [each for each in violations if paused and each["rule"] == "concurrent-calls"]
    assert violations == excused
    return len(excused)


@pytest.mark.time_limit(180 + 5 * COUNT)
def test_faults_cause_no_second_writer_or_lost_change(cluster):
    faults, excused = Faults(cluster, SEED), 0
    cluster.wait_for_progress()
    for done in range(0, COUNT, BATCH):
        before = faults.counts.copy()
        faults.inject_batch(min(BATCH, COUNT - done))
        faults.heal()
        cluster.check_writers()
        cluster.wait_for_progress()
        cluster.check_changes()
        excused += check_driver(cluster, "pause leader's server" in faults.counts - before)
        print(
            f"seed {SEED}: {faults.counts.total()} faults, {cluster.fence_count} fences,"
            f" {sum(len(cluster.list_writes(host)) for host in cluster.agents)} writers,"
            f" {sum(len(cluster.list_changes()[f'done {verb}']) for verb in ('create', 'delete'))}"
            f" acknowledged changes, {excused} overlaps with a paused leader", flush=True)
    if not referee.PROGRAM:
        cluster.check_data()
    cluster.delete_all_volumes()
    cluster.check_writers()
    print(dict(faults.counts))
