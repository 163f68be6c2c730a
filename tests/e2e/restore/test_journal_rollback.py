"""An agent whose journal was rolled back recovers its mounts and holders from the kernel."""
import shutil

import pytest

from harness import BERTH, IMAGE, start_docker, wait_until
from holders import (create_volume, finish_command, start_command, start_foreign_namespace_writer,
                     start_run, wait_for_teardown)
from job_files import SLEEP_FOREVER, format_job
from mock_cluster import QUICK_UPDATES, format_logging_job, get_status, has_running_task
from mock_driver import DETACH, UNPUBLISH, UNSTAGE

WAL_HEADER_BYTES, FRAME_HEADER_BYTES = 32, 24


def get_daemon(host):
    return host.daemons.get("agent") or host.daemons["up"]


def list_journal_files(host):
    return list((host.data_dir / "agent").glob("journal.db*"))


def copy_journal(host):
    """Returns a function that puts the copy back."""
    directory = host.directory / "journal-copy"
    directory.mkdir()
    get_daemon(host).pause()
    for path in list_journal_files(host):
        shutil.copy(path, directory)
    get_daemon(host).resume()

    def restore_copy(host):
        remove_journal(host)
        shutil.copytree(directory, host.data_dir / "agent", dirs_exist_ok=True)
    return restore_copy


def remove_journal(host):
    for path in list_journal_files(host):
        path.unlink()


def flip_wal_bit(host):
    """SQLite discards the frame with the wrong checksum, and all later ones."""
    path = host.data_dir / "agent/journal.db-wal"
    data = bytearray(path.read_bytes())
    data[data.index(b"holder/", WAL_HEADER_BYTES + FRAME_HEADER_BYTES)] ^= 1
    path.write_bytes(data)


def restart_after(host, damage_journal):
    daemon = get_daemon(host)
    daemon.kill()
    damage_journal(host)
    daemon.start()


def list_local_holders(host):
    """Returns the agent's own list as JSON text, without spaces."""
    text = host.run_shell("curl -s --unix-socket /run/berth/berth.sock http://agent/v1/holders")
    return text.replace(" ", "")


def wait_for_hello(fleet, host, previous_count):
    wait_until(lambda: count_hellos(fleet, host) > previous_count, f"{host.name} to connect")


def count_hellos(fleet, host):
    return sum(event["text"] == "connected" and host.name in (event.get("node"), event.get("name"))
               for event in fleet.run_berth_json("events"))


def roll_back(fleet, host, damage_journal):
    """Returns once the leader has applied the agent's report."""
    hello_count = count_hellos(fleet, host)
    restart_after(host, damage_journal)
    wait_for_hello(fleet, host, hello_count)


def list_holders(fleet, node):
    return [each for each in get_status(fleet, "volume", "data")["holders"] if each["node"] == node]


def start_waiting_reader(fleet):
    """Starts a command on b that prints the file `note`, and checks that it waits for a."""
    reader = fleet["b"].start_daemon("reader", BERTH, "run", "-v", "data:/mnt/data", "--",
                                     "cat", "/mnt/data/note")
    holder, = wait_until(lambda: list_holders(fleet, "b"), "the claim of b")
    assert not holder["granted"] and " a" in holder["waiting"], holder
    return reader


def start_mount_writer(host):
    """Each start_*_writer returns a function that writes `note` and then stops the holder."""
    host.run_berth("volume", "mount", "data", "/mnt/data")

    def stop_writer():
        host.run_shell("echo written > /mnt/data/note")
        host.run_berth("volume", "unmount", "data", "/mnt/data")
    return stop_writer


def start_default_path_writer(host):
    path = host.run_berth("volume", "mount", "data").stdout.strip()

    def stop_writer():
        host.run_shell(f"echo written > {path}/note")
        wait_until(lambda: '"volume":"data"' in list_local_holders(host), "the volume's name")
        assert host.run_berth("volume", "mount", "data").stdout.strip() == path
        host.run_berth("volume", "unmount", "data")
    return stop_writer


def start_command_writer(host):
    command = start_run(host, script="echo ready; cat; echo written > /mnt/data/note")

    def stop_writer():
        assert finish_command(command) == 0
    return stop_writer


def start_container_writer(host):
    start_docker(host)
    host.run("docker", "run", "-d", "--name=writer", "--network=none", "--stop-signal=KILL",
             "--volume-driver=berth", "-v", "data:/data", IMAGE, "sleep", "600")

    def stop_writer():
        host.run("docker", "exec", "writer", "sh", "-c", "echo written > /data/note")
        host.run("docker", "stop", "writer")
    return stop_writer


@pytest.mark.parametrize("has_disk, start_writer, damage_journal", [
    (True, start_mount_writer, flip_wal_bit),
    (True, start_command_writer, remove_journal),
    (False, start_mount_writer, remove_journal),
    (False, start_default_path_writer, remove_journal),
    (False, start_command_writer, flip_wal_bit),
    (False, start_container_writer, remove_journal),
])
def test_holder_missing_from_journal_keeps_volume_until_it_stops(
        make_fleet, make_cluster, has_disk, start_writer, damage_journal):
    fleet = (make_fleet if has_disk else make_cluster)("a", "b")
    create_volume(fleet.server)
    stop_writer = start_writer(fleet["a"])
    roll_back(fleet, fleet["a"], damage_journal)
    assert "was rolled back" in get_daemon(fleet["a"]).log
    reader = start_waiting_reader(fleet)
    assert [holder["granted"] for holder in list_holders(fleet, "a")] == [True]
    stop_writer()
    assert reader.wait() == 0 and reader.log.endswith("written\n")
    wait_for_teardown(fleet.server)
    assert "--is-off" not in get_daemon(fleet["a"]).log


def test_holder_alone_missing_from_journal_is_recovered(make_cluster):
    fleet = make_cluster("a", "b")
    fleet.create_volume()
    fleet["a"].run_berth("volume", "mount", "data", "/mnt/first")
    restore_copy = copy_journal(fleet["a"])
    stop_writer = start_command_writer(fleet["a"])
    fleet["a"].run_berth("volume", "unmount", "data", "/mnt/first")
    roll_back(fleet, fleet["a"], restore_copy)
    reader = start_waiting_reader(fleet)
    wait_until(lambda: "/mnt/first" not in list_local_holders(fleet["a"]))
    assert "/mnt/first" not in fleet["a"].list_mounts() and not fleet.list_calls(UNPUBLISH, UNSTAGE,
                                                                                 DETACH)
    stop_writer()
    assert reader.wait() == 0 and reader.log.endswith("written\n")


def test_recovered_holder_excludes_second_holder_on_same_node(make_cluster):
    fleet = make_cluster("a")
    host = fleet["a"]
    fleet.create_volume("data", "--access", "single-node-single-writer")
    stop_writer = start_command_writer(host)
    roll_back(fleet, host, remove_journal)
    host.run_berth("volume", "mount", "data", "/mnt/second", "--detach")
    wait_until(lambda: len(list_holders(fleet, "a")) == 2)
    assert [holder["granted"] for holder in list_holders(fleet, "a")] == [True, False]
    stop_writer()
    wait_until(lambda: "/mnt/second" in host.list_mounts())


def test_task_missing_from_journal_is_adopted_and_not_started_again(make_cluster):
    fleet = make_cluster("a")
    handle = fleet.start_logging_job("b")
    roll_back(fleet, fleet["a"], remove_journal)
    wait_until(lambda: '"allocation_id"' in list_local_holders(fleet["a"]), "the task's spec")
    fleet.wait_for_allocation_nodes("a")
    assert fleet.read_task_log(handle) == ["start a"] and not fleet.list_calls(UNPUBLISH, UNSTAGE,
                                                                               DETACH)
    fleet.run_berth("node", "drain", "a")
    fleet.wait_for_task_log(handle, "start a", "stop a", "start b")


def test_task_missing_from_journal_is_stopped_if_its_job_was(make_cluster):
    fleet = make_cluster("a")
    handle = fleet.start_logging_job()
    get_daemon(fleet["a"]).kill()
    fleet.run_berth("job", "stop", "app", "--detach")
    remove_journal(fleet["a"])
    get_daemon(fleet["a"]).start()
    fleet.wait_for_task_log(handle, "start a", "stop a")
    wait_for_teardown(fleet.server)


def test_task_missing_from_journal_is_stopped_after_fence(make_cluster):
    fleet = make_cluster("a")
    fleet.start_logging_job()
    get_daemon(fleet["a"]).kill()
    wait_until(lambda: fleet.run_berth("node", "fence", "a", "--is-off",
                                       status=None).returncode == 0)
    remove_journal(fleet["a"])
    get_daemon(fleet["a"]).start()
    wait_until(lambda: not has_running_task(fleet["a"]), "the task to be stopped")
    wait_until(lambda: not list((fleet["a"].data_dir / "agent/volumes").iterdir()), "the unmount")
    # The operator's --is-off was false.
    assert {each["rule"]
            for each in fleet.mock_driver.take_violations()} == {"detach-while-mounted"}


def test_task_without_volumes_is_not_started_again(make_cluster):
    fleet = make_cluster("a")
    log = fleet["a"].directory / "starts"
    fleet.apply_file(format_job(f"echo start >> {log}; {SLEEP_FOREVER}", job=QUICK_UPDATES))
    roll_back(fleet, fleet["a"], remove_journal)
    wait_until(lambda: '"allocation_id"' in list_local_holders(fleet["a"]), "the task's spec")
    fleet.wait_for_allocation_nodes("a")
    fleet.run_berth("job", "stop", "app")
    assert log.read_text() == "start\n" and not has_running_task(fleet["a"])


def test_ended_task_and_mount_are_not_started_by_old_journal(make_cluster):
    fleet = make_cluster("a")
    host = fleet["a"]
    handle = fleet.create_volume()
    fleet.apply_file(format_logging_job())
    host.run_berth("volume", "mount", "data", "/mnt/data")
    restore_copy = copy_journal(host)
    host.run_berth("volume", "unmount", "data")
    fleet.add_agent("b")
    fleet.run_berth("node", "drain", "a")
    fleet.run_berth("node", "undrain", "a")
    fleet.wait_for_task_log(handle, "start a", "stop a", "start b")
    roll_back(fleet, host, restore_copy)
    wait_until(lambda: '"claim"' not in list_local_holders(host), "the old holders to end")
    wait_until(lambda: len(fleet.get_volume()["attachments"]) == 1)
    assert fleet.read_task_log(handle) == ["start a", "stop a", "start b"]
    assert "/mnt/data" not in host.list_mounts() and not list_holders(fleet, "a")


def test_holder_survives_journal_from_before_fence(make_cluster):
    fleet = make_cluster("a", "b")
    host = fleet["a"]
    fleet.create_volume()
    host.run_berth("volume", "mount", "data", "/mnt/data")
    restore_copy = copy_journal(host)
    fleet.mock_driver.cut_power(host)
    wait_until(lambda: fleet.run_berth("node", "fence", "a", "--is-off",
                                       status=None).returncode == 0)
    fleet.mock_driver.boot(host)
    get_daemon(host).start()
    wait_until(lambda: '"claim"' not in list_local_holders(host), "the fenced mount to end")
    fleet.run_berth("node", "undrain", "a")
    stop_writer = start_mount_writer(host)
    roll_back(fleet, host, restore_copy)
    reader = start_waiting_reader(fleet)
    stop_writer()
    assert reader.wait() == 0 and reader.log.endswith("written\n")


def test_disk_in_foreign_namespace_stays_attached_without_record(make_fleet):
    """The driver has unmounted the volume, so only the device link leads to its disk."""
    fleet = make_fleet("a")
    host = fleet["a"]
    create_volume(fleet.server)
    host.run_berth("volume", "mount", "data", "/mnt/data")
    user = start_foreign_namespace_writer(host)
    host.run_berth("volume", "unmount", "data", "--detach")

    def is_waiting_for_user():
        attachment, = get_status(fleet, "volume", "data")["attachments"]
        return "still in use" in attachment["waiting"]
    wait_until(is_waiting_for_user)
    roll_back(fleet, host, remove_journal)
    wait_until(is_waiting_for_user)
    assert finish_command(user) == 0
    wait_for_teardown(fleet.server)


def test_inherited_copies_do_not_become_holders(make_fleet):
    fleet = make_fleet("a")
    host = fleet["a"]
    create_volume(fleet.server)
    create_volume(fleet.server, name="other")
    start_docker(host)
    stop_writer = start_mount_writer(host)
    start_command(host, "unshare", "--mount", "sh", "-c", "echo ready; exec cat")
    start_command(host, BERTH, "run", "-v", "other:/mnt/other", "--", "sh", "-c",
                  "echo ready; exec cat")
    host.run("docker", "run", "-d", "--network=none", "-v", "/mnt:/host:rslave", IMAGE,
             "sleep", "600")
    roll_back(fleet, host, remove_journal)
    assert [holder["kind"] for holder in list_holders(fleet, "a")] == ["mount"]
    stop_writer()
    wait_for_teardown(fleet.server)
