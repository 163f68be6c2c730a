"""After a restore, nodes hold volumes that the backup does not contain."""
import functools
import signal

import pytest

from harness import wait_until
from job_files import MOUNT, format_job
from mock_cluster import (LOGGING_SCRIPT, NODE_TIMEOUT_S, QUICK_UPDATES, SHORT_TIMEOUT,
                          format_logging_job, format_volume_block)
from mock_driver import ATTACH, DELETE, DETACH, STAGE, UNPUBLISH, UNSTAGE

WITHOUT_ATTACH = ["--without", "attach,list-attachments"]


@pytest.fixture
def make_cluster(make_cluster):
    """After a restore, berth waits one plugin timeout for the calls that the backup lacks."""
    return functools.partial(make_cluster, settings=f'timeout = "{NODE_TIMEOUT_S}s"')


def format_volume_file(mode="single-node-writer", more=""):
    return f'''volume "data" {{
        {more}
        capability {{
            access_mode = "{mode}"
            attachment_mode = "file-system"
        }}
    }}'''


def write_backup(cluster):
    cluster.run_berth("backup", cluster.network.directory / "backup")


def restore_backup(cluster):
    server = cluster.server
    server.daemons["server"].kill()
    server.run_berth("restore", cluster.network.directory / "backup", "--replace", "--data-dir",
                     server.data_dir, "--key-file", server.directory / "berth.key")
    cluster.mock_driver.clear_events()
    server.daemons["server"].start()


def mount_volume(host, *flags):
    host.run_berth("volume", "mount", "data", "/mnt/data", *flags)


def restore_without_later_host(cluster):
    """Restores the backup after a host that no other host has heard of has mounted the volume."""
    witnesses = [host.daemons["agent"] for host in cluster.agents if host.is_powered_on]
    for agent in witnesses:
        agent.kill()
    late = cluster.add_agent("late")
    mount_volume(late)
    late.daemons["agent"].kill()  # as if it still dialled the lost server
    restore_backup(cluster)
    for agent in witnesses:
        agent.start()


def adopt_volume(cluster, handle, *flags):
    cluster.apply_file(format_volume_file(more=f'external_id = "{handle}"'), *flags)


def test_unexpected_attachment_after_restore_blocks_second_writer(make_cluster):
    cluster = make_cluster("a", server_flags=SHORT_TIMEOUT, driver_flags=["--with", "writer-modes"])
    cluster.apply_file(format_volume_file("multi-node-single-writer"))
    write_backup(cluster)
    restore_without_later_host(cluster)
    wait_until(lambda: cluster.get_volume()["finding"])
    cluster.run_berth("volume", "release",
                      "data")  # ends the wait, but the driver's listing still applies
    mount_volume(cluster["a"], "--detach")
    cluster.wait_for_status("volume", "data", "data is attached elsewhere")
    assert not cluster.list_calls(ATTACH)


def test_restored_holder_waits_for_unexpected_attachment(make_cluster):
    cluster = make_cluster("a", server_flags=SHORT_TIMEOUT)
    cluster.create_volume()
    mount_volume(cluster["a"])
    write_backup(cluster)
    cluster.mock_driver.cut_power(cluster["a"])
    cluster.run_berth("node", "fence", "a", "--is-off")
    restore_without_later_host(cluster)
    wait_until(lambda: cluster.get_volume()["finding"])
    cluster.mock_driver.boot(cluster["a"])
    cluster["a"].daemons["agent"].start()
    cluster.wait_for_status("volume", "data", "data is attached elsewhere")
    assert not cluster.list_calls(ATTACH)


def test_listing_concurrent_with_call_is_ignored(make_cluster):
    cluster = make_cluster("a", "b", server_flags=SHORT_TIMEOUT)
    cluster.create_volume()
    mount_volume(cluster["a"])
    write_backup(cluster)
    cluster["a"].run_berth("volume", "unmount", "data", "/mnt/data")
    cluster.mock_driver.inject_fault(DETACH, ms=(NODE_TIMEOUT_S - 1) * 1000, times=1)
    restore_without_later_host(cluster)
    wait_until(lambda: not cluster.get_volume()["attachments"])
    cluster.run_berth("volume", "delete", "data", status=1)
    mount_volume(cluster["b"], "--detach")
    cluster.wait_for_status("volume", "data", "data is attached elsewhere")
    assert not cluster.list_calls(ATTACH, DELETE)


def test_shared_volume_also_waits_for_its_nodes(make_cluster):
    cluster = make_cluster("a", "b", driver_flags=WITHOUT_ATTACH)
    cluster.apply_file(format_volume_file("multi-node-multi-writer"))
    write_backup(cluster)
    mount_volume(cluster["a"])
    cluster["a"].daemons["agent"].kill()
    restore_backup(cluster)
    cluster.run_berth("volume", "delete", "data", status=1)
    mount_volume(cluster["b"], "--detach")
    cluster.wait_for_status("volume", "data", "a may hold data")


@pytest.mark.parametrize("next_node, reported, flags", [
    ("a", True, []), ("b", True, WITHOUT_ATTACH), ("b", False, [])])
def test_adopted_volume_waits_for_its_holder(make_cluster, next_node, reported, flags):
    cluster = make_cluster("a", "b", server_flags=SHORT_TIMEOUT, driver_flags=flags)
    a = cluster["a"]
    write_backup(cluster)
    handle = cluster.create_volume()
    mount_volume(a)
    if not reported:
        a.daemons["agent"].kill()
    restore_backup(cluster)
    if reported:
        wait_until(lambda: a.try_run("berth", "node", "list"))
        assert "may still hold" in cluster.run_berth("node", "remove", "a", status=1).stderr
        a.daemons["agent"].kill()
        cluster.server.daemons["server"].restart(signal.SIGKILL)
    adopt_volume(cluster, handle, "--detach")
    cluster.wait_for_status("volume", "data",
                            "a does not respond" if reported else "a may hold data")
    a.daemons["agent"].start()
    cluster[next_node].run_berth("volume", "mount", "data", "/mnt/next", "--detach")
    cluster.wait_for_status("volume", "data", "has used it since before")
    cluster.run_berth("volume", "release", "data", "--node", "a", "--detached", status=1)
    a.run_shell("echo kept > /mnt/data/note")
    assert not cluster.list_calls(ATTACH, STAGE, UNPUBLISH, DETACH)

    cluster.run_berth("recover", "--force")
    a.run_berth("volume", "unmount", "data", "/mnt/data", "--detach")
    wait_until(lambda: "/mnt/next" in cluster[next_node].list_mounts())
    assert cluster[next_node].run_shell("cat /mnt/next/note").strip() == "kept"


@pytest.mark.parametrize("variant", ["release", "fence"])
def test_adopted_volume_is_revoked_from_task_missing_from_backup(make_cluster, variant):
    cluster = make_cluster("a", server_flags=SHORT_TIMEOUT)
    write_backup(cluster)
    handle = cluster.create_volume()
    cluster.apply_file(format_logging_job())
    cluster.wait_for_task_log(handle, "start a")
    restore_backup(cluster)
    wait_until(lambda: cluster["a"].try_run("berth", "node", "list"))
    cluster.token = cluster.run_berth("token", "create", "--role", "node").stdout.strip()
    b = cluster.add_agent("b")
    if variant == "fence":
        cluster.mock_driver.cut_power(cluster["a"])
        cluster.run_berth("node", "fence", "a", "--is-off")
    adopt_volume(cluster, handle, "--detach")
    if variant == "release":
        reason = cluster.wait_for_status("volume", "data", "has used it since before")
        cluster.server.run_shell(reason.split("to stop that: ")[1])
    mount_volume(b)
    assert ("stop a" in b.run_shell("cat /mnt/data/task.log")) == (variant == "release")


@pytest.fixture
def later(make_cluster):
    """A restored cluster whose host a has a later volume mounted, and that disk's handle."""
    cluster = make_cluster("a", "b", server_flags=SHORT_TIMEOUT)
    write_backup(cluster)
    handle = cluster.create_volume()
    mount_volume(cluster["a"])
    restore_backup(cluster)
    wait_until(lambda: f'external_id = "{handle}"' in cluster.server.daemons["server"].log)
    return cluster, handle


def test_post_backup_volume_in_use_is_not_recreated_or_deleted(later):
    cluster, handle = later
    assert handle in cluster.run_berth("volume", "create", "data", status=1).stderr
    assert handle in cluster["b"].run_berth("run", "-v", "data:/mnt/data", "--", "true",
                                            status=1).stderr
    adopt_volume(cluster, handle)
    for command in (["delete", "data", "--handle", handle], ["deregister", "data"]):
        assert "in use by mount" in cluster.run_berth("volume", *command, status=1).stderr


def test_failed_adoption_is_retried(later):
    cluster, handle = later
    cluster.mock_driver.inject_fault("ValidateVolumeCapabilities", code="PERMISSION_DENIED",
                                     times=1)
    cluster.apply_file(format_volume_file(more=f'external_id = "{handle}"'), status=1)
    adopt_volume(cluster, handle)
    assert cluster.get_volume()["handle"] == handle
    cluster.wait_for_status("volume", "data", "has used it since before")


@pytest.mark.parametrize("variant", ["drain", "unmount"])
def test_drain_waits_for_holder_of_post_backup_volume(later, variant):
    cluster, _ = later
    cluster.run_berth("node", "drain", "a", "--detach")
    cluster.wait_for_status("node", "a", "/mnt/data")
    if variant == "drain":
        cluster.run_berth("node", "drain", "a", "--force")
    else:
        cluster["a"].run_berth("volume", "unmount", "data", "/mnt/data")
    assert "/mnt/data" not in cluster["a"].list_mounts()
    wait_until(lambda: cluster.list_calls(UNSTAGE, node="a"))


def test_fence_before_adoption_is_honored(later):
    cluster, handle = later
    cluster.mock_driver.cut_power(cluster["a"])
    cluster.run_berth("node", "fence", "a", "--is-off")
    adopt_volume(cluster, handle)
    cluster.run_berth("node", "remove", "a")
    assert cluster.list_calls(DETACH) == [(DETACH, "a")]


def test_adopted_mount_is_restored_after_reboot(later):
    cluster, handle = later
    adopt_volume(cluster, handle)
    cluster.mock_driver.cut_power(cluster["a"])
    cluster.mock_driver.boot(cluster["a"])
    cluster["a"].daemons["agent"].start()
    wait_until(lambda: "/mnt/data" in cluster["a"].list_mounts())


def test_disk_attached_during_adoption_is_not_free(make_cluster):
    cluster = make_cluster("a", "b")
    handle = cluster.create_volume()
    cluster.run_berth("volume", "deregister", "data")
    cluster.mock_driver.attach(handle, "b")
    adopt_volume(cluster, handle)
    assert "still attached" in cluster.run_berth("volume", "delete", "data", "--handle", handle,
                                                 status=1).stderr
    mount_volume(cluster["a"], "--detach")
    cluster.wait_for_status("volume", "data", "data is attached elsewhere")
    assert not cluster.list_calls(ATTACH)


def test_task_with_post_backup_volume_stops_before_restored_version_starts(make_cluster):
    cluster = make_cluster("a", server_flags=SHORT_TIMEOUT)
    handle = cluster.start_logging_job()
    write_backup(cluster)
    cluster.create_volume("wal")
    cluster.apply_file(format_job(LOGGING_SCRIPT, job=QUICK_UPDATES, task=MOUNT,
                                  group=format_volume_block()
                                  + 'volume "wal" {\n type = "csi"\n source = "wal"\n}\n'))
    cluster.wait_for_task_log(handle, "start a", "stop a", "start a")
    restore_backup(cluster)
    cluster.run_berth("recover", "--force")
    cluster.wait_for_task_log(handle, "start a", "stop a", "start a", "stop a", "start a")
