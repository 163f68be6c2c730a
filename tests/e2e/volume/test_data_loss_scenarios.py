"""Ways in which orchestrators have destroyed data, or written it to the wrong place."""
import itertools

import pytest

from api_client import Api
from harness import wait_until
from mock_driver import ATTACH, CREATE, DELETE, DETACH, PUBLISH, STAGE, UNPUBLISH, UNSTAGE
from single_node import SHORT_AUDIT_INTERVAL, finish_command


def test_disk_has_one_name_and_is_not_detached_as_unknown(make_single_node):
    """No second name for a disk, and no detach of one that only looks unknown."""
    single_node = make_single_node(settings=SHORT_AUDIT_INTERVAL)
    handle = single_node.create_volume()
    single_node.mount_volume()
    for namespace in ("default", "other"):
        rejection = single_node.run_berth("volume", "create", "twin", "--plugin=cloud", "--adopt",
                                          handle, "-n", namespace, status=1)
        assert "data" in rejection.stderr
    single_node.mock_driver.add_volume("foreign")
    single_node.mock_driver.attach("foreign", "a")
    single_node.crash_and_restart()
    single_node.wait_for_reads()
    assert single_node.list_calls(DETACH) == []
    assert single_node.get_status()["finding"] == ""


@pytest.mark.parametrize("stuck", [UNPUBLISH, UNSTAGE])
def test_elapsed_time_never_detaches_volume(make_single_node, stuck):
    single_node = make_single_node(settings='timeout = "300ms"')
    single_node.create_volume()
    single_node.mount_volume()
    single_node.mock_driver.inject_fault(stuck, "INTERNAL", times=2)
    single_node.mock_driver.inject_fault(stuck, hang=True)
    single_node.unmount_volume("data", "--detach")
    single_node.wait_for_calls(3, stuck)
    assert single_node.list_calls(DETACH) == []
    single_node.wait_for_status("waiting", "unmounting on a")
    single_node.mock_driver.clear_faults()
    single_node.wait_until_released()


@pytest.mark.parametrize("moment", ["mounted", UNPUBLISH, UNSTAGE, STAGE])
def test_reboot_invalidates_recorded_mounts(single_node, moment):
    host, mock_driver = single_node.host, single_node.mock_driver
    for name in ("data", "other"):
        single_node.create_volume(name)
        single_node.run_shell(name, f"echo {name} > /mnt/run/note")
    single_node.wait_until_released()
    single_node.mount_volume("other")
    if moment != "mounted":
        mock_driver.inject_fault(moment, hang=True)
    single_node.mount_volume("data", *["--detach"] * (moment == STAGE))
    if moment in (UNPUBLISH, UNSTAGE):
        single_node.unmount_volume("data", "--detach")
    if moment != "mounted":
        mock_driver.wait_for_pending(moment)
    mock_driver.reboot(host)
    mock_driver.clear_faults()
    mock_driver.clear_events()
    single_node.daemon.start()
    for name in ("data", "other"):
        assert single_node.run_shell(name, "cat /mnt/run/note") == name
        handle = single_node.get_status(name)["handle"]
        assert single_node.list_calls(STAGE, PUBLISH, volume=handle)[:2] == [STAGE, PUBLISH]


@pytest.mark.parametrize("fault", [{"code": "INTERNAL"}, {"code": "NOT_FOUND"}, {"hang": True}],
                         ids=["error", "refusal", "timeout"])
def test_uncertain_detach_requires_new_attach(make_single_node, fault):
    """The driver refuses a stage with the publish context of the earlier attach."""
    single_node = make_single_node(settings='timeout = "300ms"')
    single_node.create_volume()
    single_node.mount_volume()
    single_node.mock_driver.inject_fault(DETACH, applied=True, **fault)
    single_node.unmount_volume("data", "--detach")
    single_node.wait_for_calls(1, DETACH)
    mount = single_node.start_berth("volume", "mount", "data")
    single_node.wait_for_status("holders", "mount")
    single_node.mock_driver.clear_faults()
    finish_command(mount)
    steps = [rpc for rpc,
             _repeats in itertools.groupby(single_node.list_calls(ATTACH, DETACH, STAGE))]
    assert steps[-3:] == [DETACH, ATTACH, STAGE]


def test_colliding_names_get_distinct_disks(single_node):
    """Across namespaces, across case, and with a volume that once had the name."""
    handles = {single_node.create_volume("data"), single_node.create_volume("Data")}
    single_node.run_berth("volume", "create", "data", "--plugin=cloud", "-n", "other")
    single_node.run_berth("volume", "deregister", "data")
    handles.add(single_node.create_volume("data"))
    single_node.run_berth("volume", "rename", "data", "renamed")
    handles |= {single_node.create_volume("data"),
                single_node.get_status("data", "-n", "other")["handle"]}
    for namespace in ("default", "other"):
        single_node.run_berth("snapshot", "create", "data", "monday", "-n", namespace)
    assert len(handles) == len(single_node.mock_driver.list_volumes()) == 5
    assert len(single_node.mock_driver.list_snapshots()) == 2
    assert not any("data" in call["request"]["name"].lower()
                   for call in single_node.mock_driver.list_events(CREATE))


def test_staging_paths_do_not_collide(single_node):
    locations = [("a", "b-c"), ("a-b", "c"), ("other", "c"), ("other", "c[1]")]
    for number, (namespace, name) in enumerate(locations):
        single_node.run_berth("volume", "create", name, "--plugin=cloud", "-n", namespace)
        path = single_node.run_berth("volume", "mount", name, "-n", namespace).stdout.strip()
        single_node.host.run_shell(f"echo {number} >> '{path}/note'")
    disks = single_node.mock_driver.list_volumes()
    paths = {disk[step]["a"] for disk in disks.values() for step in ("staged", "published")}
    assert len(paths) == 8
    assert [(single_node.mock_driver.get_data_directory(disk) / "note").read_text()
            for disk in disks] == ["0\n", "1\n", "2\n", "3\n"]


def test_claim_during_teardown_gets_working_mount(single_node):
    """A new claim arrives during each step of the last holder's teardown."""
    handle = single_node.create_volume()
    for step in (UNPUBLISH, UNSTAGE, DETACH):
        single_node.mount_volume()
        single_node.mock_driver.inject_fault(step, hang=True)
        single_node.unmount_volume("data", "--detach")
        single_node.mock_driver.wait_for_pending(step)
        new_holder = single_node.start_berth("run", "-v", "data:/mnt/run", "--", "touch",
                                             f"/mnt/run/{step}")
        single_node.wait_for_status("holders", "touch")
        single_node.mock_driver.clear_faults()
        finish_command(new_holder)
        assert (single_node.mock_driver.get_data_directory(handle) / step).exists()
        single_node.wait_until_released()


def test_claim_withdrawn_during_setup_is_torn_down_in_order(single_node):
    """The claim is withdrawn during each step of the setup."""
    single_node.create_volume()
    for step in (ATTACH, STAGE, PUBLISH):
        single_node.mock_driver.clear_events()
        single_node.mock_driver.inject_fault(step, hang=True)
        holder = single_node.start_berth("run", "-v", "data:/mnt/run", "--", "true")
        single_node.mock_driver.wait_for_pending(step)
        holder.terminate()
        holder.communicate()
        wait_until(lambda: not single_node.get_status()["holders"], "the claim to go")
        assert single_node.list_calls(UNPUBLISH, UNSTAGE, DETACH) == []
        single_node.mock_driver.clear_faults()
        single_node.wait_until_released()
        assert single_node.list_calls()[-1] == DETACH


@pytest.mark.parametrize("shape, last", [([], DETACH), (["--without", "attach"], UNSTAGE),
                                         (["--without", "attach,stage"], UNPUBLISH)])
def test_delete_waits_until_volume_is_unstaged(make_single_node, shape, last):
    single_node = make_single_node(*shape)
    single_node.create_volume()
    single_node.mount_volume()
    assert "in use" in single_node.run_berth("volume", "delete", "data", status=1).stderr
    single_node.mock_driver.inject_fault(last, "INTERNAL")
    single_node.unmount_volume("data", "--detach")
    delete = single_node.start_berth("volume", "delete", "data")
    single_node.wait_for_status("state", "deleting")
    single_node.wait_for_calls(len(single_node.list_calls(last)) + 1, last)
    assert single_node.list_calls(DELETE) == []
    single_node.mock_driver.clear_faults()
    finish_command(delete)
    assert single_node.list_calls(code=0)[-2:] == [last, DELETE]


def test_concurrent_claims_never_exceed_access_mode(single_node):
    """Claims that arrive together get a single-writer volume in turn, and share any other."""
    single_node.create_volume("alone", "--access", "single-node-single-writer")
    single_node.create_volume("shared", "--access", "single-node-multi-writer")
    scripts = {"alone": "mkdir /mnt/run/lock; sleep 0.02; rmdir /mnt/run/lock",
               "shared": "cd /mnt/run; touch $$; until [ $(ls | wc -l) = 4 ]; do sleep 0.02; done"}
    single_node.mock_driver.inject_fault(ATTACH, hang=True)
    holders = [single_node.start_berth("run", "-v", f"{name}:/mnt/run", "--", "sh", "-ec", script)
               for name, script in scripts.items() for _ in range(4)]
    wait_until(lambda: len(single_node.get_status("alone")["holders"]) == 4, "four claims")
    assert [holder["granted"]
            for holder in single_node.get_status("alone")["holders"]] == [True] + [False] * 3
    single_node.mock_driver.clear_faults()
    for holder in holders:
        finish_command(holder)


def test_volume_context_is_preserved(single_node):
    """The driver refuses any call that lacks a disk's context."""
    single_node.mock_driver.add_volume("disk", context={"pool": "fast"})
    for name, fields in [("made", 'capacity_min = "1GiB"'), ("adopted", 'external_id = "disk"')]:
        single_node.apply_volume(fields, name=name)
        single_node.apply_volume(fields + '\nmount_options { mount_flags = ["noatime"] }',
                                 name=name)
    single_node.crash_and_restart()
    single_node.mount_volume("made")
    single_node.mount_volume("adopted")
    made, adopted = (call["request"]["volume_context"]
                     for call in single_node.mock_driver.list_events(PUBLISH))
    assert made and adopted == {"pool": "fast"}


def test_authorization_uses_namespace_of_object(single_node):
    """The namespace that counts is the object's, whichever one the request names."""
    single_node.run_berth("volume", "create", "theirs", "--plugin=cloud", "--size=1GiB", "-n",
                          "bank")
    root = Api(single_node.host)
    shop = Api(single_node.host, root.create_token("write", namespaces=["shop"]))
    for kind, name in (("volumes", "new"), ("volumes", "theirs"), ("classes", "new")):
        other_value = {"name": name, "namespace": "bank", "plugin": "cloud",
                       "capacity_min": 2 << 30}
        changes = shop.apply({"namespace": "shop"}, **{kind: [other_value]})
        assert changes[0]["error"]["code"] == "denied"
    assert single_node.list_calls() == [CREATE]
    assert root.list_names("/v1/volumes", namespace="*") == ["bank/theirs"]


def test_secrets_are_masked_in_all_output(make_single_node):
    """Even from a driver that quotes them in every error."""
    single_node = make_single_node("--secret", "password=hunter2", flags=["--log-level", "debug"])
    quote = "bad request {password: hunter2, flags: [key=swordfish]}"
    for rpc in (CREATE, ATTACH, STAGE, PUBLISH, UNPUBLISH, UNSTAGE, DETACH, "CreateSnapshot",
                "ControllerExpandVolume", "NodeExpandVolume"):
        single_node.mock_driver.inject_fault(rpc, "INTERNAL", message=quote, times=1)
    outputs = [single_node.apply_volume('capacity_min = "1GiB"\nsecrets { password = "hunter2" }\n'
                                        'mount_options { mount_flags = ["key=swordfish"] }'),
               single_node.mount_volume()]
    for command in (["volume", "expand", "data", "2GiB"], ["snapshot", "create", "data", "monday"],
                    ["volume", "unmount", "data"], ["volume", "status", "data"],
                    ["volume", "status", "data", "--json"], ["snapshot", "list", "--json"],
                    ["events", "--json"], ["backup", "backup"]):
        outputs.append(single_node.run_berth(*command))
    text = single_node.daemon.log + "".join(output.stdout + output.stderr for output in outputs)
    assert "bad request" in text
    assert [line for line in text.splitlines() if "hunter2" in line or "swordfish" in line] == []
    single_node.host.run("grep", "-rlE", "hunter2|swordfish", single_node.host.data_dir, "backup",
                         status=1)
