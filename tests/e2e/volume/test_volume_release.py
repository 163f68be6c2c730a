"""`volume release --detached` is an operator override for one failing step only."""
from harness import wait_until
from mock_driver import DETACH, UNPUBLISH

RELEASE = ["volume", "release", "data", "--node", "a", "--detached"]


def start_cluster_with_mount(make_cluster):
    cluster = make_cluster("a")
    cluster.create_volume()
    cluster["a"].run_berth("volume", "mount", "data", "/mnt/data")
    return cluster


def test_release_succeeds_if_retry_succeeds(make_cluster):
    cluster = start_cluster_with_mount(make_cluster)
    cluster.mock_driver.inject_fault(DETACH, code="INTERNAL", times=1)
    cluster.mock_driver.inject_fault(DETACH, ms=5000)
    cluster["a"].run_berth("volume", "unmount", "data", "/mnt/data", "--detach")
    cluster.wait_for_status("volume", "data", "--detached")
    cluster.mock_driver.wait_for_pending(DETACH)
    cluster.run_berth(*RELEASE)
    assert not cluster.get_volume()["attachments"]


def test_release_does_not_wait_for_first_failure(make_cluster):
    cluster = start_cluster_with_mount(make_cluster)
    cluster.mock_driver.inject_fault(UNPUBLISH, ms=5000, code="UNAVAILABLE", times=1)
    cluster["a"].run_berth("volume", "unmount", "data", "/mnt/data", "--detach")
    cluster.mock_driver.wait_for_pending(UNPUBLISH)
    assert "no step is failing" in cluster.run_berth(*RELEASE, status=1).stderr


def test_release_revokes_no_claim(make_cluster):
    cluster = make_cluster("a")
    cluster.create_volume()
    cluster.run_berth("volume", "pause", "data")
    cluster["a"].run_berth("volume", "mount", "data", "/mnt/data", "--detach")
    cluster.wait_for_status("volume", "data", "paused")
    assert "not attached to a" in cluster.run_berth(*RELEASE, status=1).stderr
    cluster.run_berth("volume", "resume", "data")
    wait_until(lambda: "/mnt/data" in cluster["a"].list_mounts())
