"""`berth recover` registers volumes from what the built-in driver's pool stores."""
import signal

from api_client import Api
from harness import BERTH, start_up, wait_until
from recovery import (SIZE, create_volume, keep_only_pool, read_content, wait_until_detached,
                      write_content)
from upgrade_archives import DATA_DIR, check_volumes

DATABASE = f'''
type = "csi"
id = "db[0]"
namespace = "team"
capacity_min = "{SIZE}"
delete_protection = true
mount_options {{
  fs_type = "ext4"
  mount_flags = ["noatime"]
}}
secrets {{ password = "very-secret-value" }}
snapshots {{
  every = "24h"
  keep = 3
}}
'''


def list_actions(changes):
    return sorted((change["name"], change["action"], change["state"]) for change in changes)


def wait_for_pool_record(host, pattern, data_directory=None):
    wait_until(lambda: host.try_run("grep", "-rq", "--include=*.record", pattern,
                                    f"{data_directory or host.data_dir}/pool"))


def test_volumes_are_recovered_from_pool_alone(up_host):
    create_volume(up_host, "draft", "notes")
    wait_until_detached(up_host)
    up_host.run_berth("volume", "rename", "draft", "notes")
    up_host.run_berth("apply", up_host.write_file("db.hcl", DATABASE))
    write_content(up_host, "db[0]", "rows", "--namespace", "team")
    expected_spec = up_host.run_berth_json("volume", "status", "db[0]", "--namespace",
                                           "team")["spec"]
    keep_only_pool(up_host)
    assert not up_host.try_run("grep", "-rE", "--include=*.record", "very-secret-value|noatime",
                               f"{up_host.data_dir}/pool")

    assert "berth recover" in up_host.run_berth("volume", "create", "notes", status=1).stderr
    expected_actions = [("db[0]", "adopted", "done"), ("notes", "adopted", "done")]
    assert list_actions(up_host.run_berth_json("recover", "--dry-run")) == expected_actions
    assert up_host.run_berth_json("volume", "list", "--namespace", "team") == []
    assert list_actions(up_host.run_berth_json("recover")) == expected_actions
    assert up_host.run_berth_json("recover") == []

    assert read_content(up_host, "notes") == "notes"
    assert read_content(up_host, "db[0]", "--namespace", "team") == "rows"
    spec = up_host.run_berth_json("volume", "status", "db[0]", "--namespace", "team")["spec"]
    assert {key for key in spec if spec[key] != expected_spec[key]} <= {"external_id", "required"}
    up_host.run_berth("apply", "db.hcl")
    up_host.run_berth("volume", "create", "draft", "--size", SIZE)
    up_host.run_berth("volume", "delete", "notes")


def test_create_and_mount_make_no_further_call(up_host):
    create_volume(up_host, "data", "content")
    wait_until_detached(up_host)
    status = up_host.run_berth_json("volume", "status", "data")
    assert "modified" not in [event["text"] for event in status["history"]]
    assert "berth." not in str([status["spec"], status["mutable_parameters"]])
    errors = up_host.run_berth("volume", "modify", "data", "berth.name=default/other",
                               status=2).stderr
    assert "reserved" in errors


def test_changed_settings_and_raw_use_are_recovered(up_host):
    api = Api(up_host)
    modes = [{"attachment_mode": "block-device"}, {"attachment_mode": "file-system"}]
    api.create("raw", plugin="local", capacity_min=64 << 20, capabilities=modes[:1])
    up_host.run_berth("run", "-v", "raw:/mnt/raw", "--", "sh", "-c", "printf raw-data > /mnt/raw")
    wait_until_detached(up_host)
    api.create("raw", plugin="local", capacity_min=64 << 20, capabilities=modes[::-1])
    up_host.run_berth("volume", "protect", "raw")
    wait_for_pool_record(up_host, "delete_protection")
    keep_only_pool(up_host)

    up_host.run_berth("recover")
    assert up_host.run_berth("run", "-v", "raw:/mnt/raw", "--", "head", "-c", 8,
                             "/mnt/raw").stdout == "raw-data"
    assert "protected" in up_host.run_berth("volume", "delete", "raw", status=1).stderr


def test_deregister_frees_name(up_host):
    create_volume(up_host, "data", "first")
    wait_until_detached(up_host)
    handle = up_host.run_berth_json("volume", "status", "data")["handle"]
    assert Api(up_host).post("/v1/volumes/data/deregister")["state"] == "done"
    create_volume(up_host, "data", "second")

    command = f"berth volume discover --plugin local --namespace default NAME={handle}"
    assert command in up_host.run_berth("recover").stdout
    up_host.run_berth(*command.replace("NAME", "old").split()[1:])
    wait_for_pool_record(up_host, "default/old")
    keep_only_pool(up_host)
    up_host.run_berth("recover")
    assert [read_content(up_host, name) for name in ("old", "data")] == ["first", "second"]


def test_newer_names_in_pool_replace_those_of_backup(host):
    daemon = start_up(host, "--node-timeout", "1s")
    for name in ("a", "b", "replaced"):
        create_volume(host, name, f"was-{name}")
    wait_until_detached(host)
    host.run_berth("backup", "old.backup")
    host.run_berth("volume", "rename", "b", "c")
    host.run_berth("volume", "rename", "a", "b")
    create_volume(host, "a", "new")
    host.run_berth("volume", "delete", "replaced")
    create_volume(host, "replaced", "replacement")
    wait_until_detached(host)
    handle = host.run_berth_json("volume", "status", "replaced")["handle"]
    daemon.stop(signal.SIGTERM)
    host.run_berth("restore", "old.backup", "--replace", "--data-dir", host.data_dir)
    daemon.start()

    host.run_berth("volume", "protect", "a")
    wait_for_pool_record(host, "delete_protection")
    expected_actions = [("a", "adopted", "done"), ("b", "renamed", "done"),
                        ("c", "renamed", "done"), ("replaced", "", "failed")]
    assert list_actions(host.run_berth_json("recover", "--dry-run", status=1)) == expected_actions
    assert list_actions(host.run_berth_json("recover", status=1)) == expected_actions
    assert f"NAME={handle}" in host.run_berth("recover", status=1).stderr
    assert [read_content(host, name) for name in "abc"] == ["new", "was-a", "was-b"]


def test_volumes_of_released_version_get_their_names(upgraded_host):
    host = upgraded_host
    host.start_daemon("up", BERTH, "up", "--name", "a")
    check_volumes(host)
    for name in ("default/notes", "default/unformatted", "team/raw"):
        wait_for_pool_record(host, name, DATA_DIR)
    host.run_berth("volume", "unmount", "notes")
    keep_only_pool(host, DATA_DIR)
    host.run_berth("recover")
    assert host.run_berth("run", "-v", "notes:/mnt/v", "--", "cat",
                          "/mnt/v/note").stdout == "second\n"
    assert host.run_berth("run", "--namespace", "team", "-v", "raw:/mnt/raw", "--",
                          "head", "-c", 8, "/mnt/raw").stdout == "raw-data"
