"""A driver receives only the calls that it declares, with the fields that CSI requires."""
import pytest

from mock_driver import ATTACH, CREATE, DELETE, DETACH, PUBLISH, STAGE, UNPUBLISH, UNSTAGE

VALIDATE = "ValidateVolumeCapabilities"
MODES = ["single-node-writer", "single-node-single-writer", "single-node-multi-writer",
         "single-node-reader-only", "multi-node-reader-only", "multi-node-single-writer",
         "multi-node-multi-writer"]


def add_device(single_node, handle):
    """Gives a raw volume of the mock driver's a real device."""
    directory = single_node.mock_driver.get_data_directory(handle)
    single_node.host.run_shell(f"mkdir -p {directory}; truncate -s 1M {handle}.img;"
                               f"cp -a $(losetup -f --show {handle}.img) {directory}/device")


def get_capability(call):
    return call["request"]["volume_capability"]


@pytest.mark.parametrize("without, calls", [
    ("topology", [CREATE, ATTACH, STAGE, PUBLISH, UNPUBLISH, UNSTAGE, DETACH, DELETE]),
    ("attach", [CREATE, STAGE, PUBLISH, UNPUBLISH, UNSTAGE, DELETE]),
    ("stage", [CREATE, ATTACH, PUBLISH, UNPUBLISH, DETACH, DELETE]),
    ("attach,stage", [CREATE, PUBLISH, UNPUBLISH, DELETE]),
    ("create", [VALIDATE, ATTACH, STAGE, PUBLISH, UNPUBLISH, UNSTAGE, DETACH]),
    ("controller", [STAGE, PUBLISH, UNPUBLISH, UNSTAGE]),
    ("controller,stage", [PUBLISH, UNPUBLISH])])
def test_volume_lifecycle_uses_only_declared_calls(make_single_node, without, calls):
    single_node = make_single_node("--without", without, "--secret", "password=a=b c")
    for mode in ("file-system", "block-device"):
        single_node.mock_driver.clear_events()
        fields = f'''access_mode = "single-node-writer"\nattachment_mode = "{mode}"
                     secrets {{ password = "a=b c" }}\n'''
        if CREATE not in calls:
            single_node.mock_driver.add_volume(mode, context={"share": "/export"})
            fields += f'external_id = "{mode}"\ncontext {{ share = "/export" }}'
        single_node.apply_volume(fields)
        if mode == "block-device":
            add_device(single_node, single_node.get_status()["handle"])
        path = f"/mnt/{mode}" + "/note" * (mode == "file-system")
        assert single_node.run_berth("run", "-v", f"data:/mnt/{mode}", "--", "sh", "-c",
                                     f"echo hello > {path}; head -n 1 {path}").stdout == "hello\n"
        single_node.wait_until_released()
        single_node.run_berth("volume", "delete" if CREATE in calls else "deregister", "data")
        assert single_node.list_calls() == single_node.list_calls(code=0) == calls
        assert ("mount" in get_capability(single_node.mock_driver.list_events(PUBLISH)[0])) == \
            (mode == "file-system")


def test_raw_volume_at_directory_reports_remedy(single_node):
    add_device(single_node, single_node.create_volume("data", "--block"))
    single_node.host.run_shell("mkdir /mnt/data")
    for command in (["run", "-v", "data:/mnt/data", "--", "true"],
                    ["volume", "mount", "data", "/mnt/data"]):
        result = single_node.run_berth(*command, status=None)
        assert result.returncode and "/mnt/data/disk" in result.stderr
    single_node.wait_until_released()


def test_unsupported_capability_is_rejected_by_name(make_single_node):
    single_node = make_single_node("--without",
                                   "snapshots,clone,expand,node-expand,modify,list,get,stats")
    single_node.create_volume("data", "--size=1GiB")
    for command in (["snapshot", "create", "data", "monday"], ["volume", "expand", "data", "2GiB"],
                    ["volume", "create", "copy", "--clone", "data"],
                    ["volume", "modify", "data", "iops=1"],
                    ["volume", "discover", "--plugin=cloud"]):
        result = single_node.run_berth(*command, status=None)
        assert result.returncode != 0 and "cloud" in result.stderr, result
    assert single_node.list_names() == ["data"] and single_node.list_calls() == [CREATE]


@pytest.mark.parametrize("flags", [[], ["--with", "writer-modes,read-only"]], ids=["old", "new"])
def test_access_modes_are_enforced(make_single_node, flags):
    """berth enforces each itself, and tells a driver only of those that it knows."""
    single_node = make_single_node(*flags)
    for mode in MODES:
        handle = single_node.create_volume(mode, "--access", mode)
        reads = mode.endswith("reader-only")
        single_node.mount_volume(mode, *["--read-only"] * reads)
        assert single_node.host.try_run("touch", f"/mnt/{mode}/note") != reads
        single_node.run_berth("volume", "mount", mode, "--read-only", "--detach")
        single_node.wait_for_status("holders", "}, {", mode)
        assert single_node.get_status(mode)["holders"][1]["granted"] == \
            (mode != "single-node-single-writer")
        attach, stage, publish = single_node.mock_driver.list_events(ATTACH, STAGE, PUBLISH,
                                                                     volume=handle)
        reported = mode if flags or mode not in MODES[1:3] else "single-node-writer"
        for call in (attach, stage, publish):
            assert get_capability(call)["access_mode"]["mode"] == reported
        assert attach["request"]["readonly"] == bool(reads and flags)
        assert publish["request"]["readonly"] == reads


def test_claim_waits_for_attach_slots_unless_it_exceeds_limit(make_single_node):
    single_node = make_single_node("--max-volumes", 1)
    single_node.create_volume()
    single_node.create_volume("second")
    both = single_node.run_berth("run", "-v", "data:/mnt/a", "-v", "second:/mnt/b", "--", "true",
                                 status=None)
    assert both.returncode and "more attach slots" in both.stderr
    single_node.mount_volume()
    single_node.mount_volume("second", "--detach")
    single_node.wait_for_status("waiting", "attach slot", "second")
    single_node.unmount_volume()
    single_node.mount_volume("second")


def test_parameters_and_mount_options_reach_driver(single_node):
    single_node.apply_volume('''capacity_min = "1GiB"
                  capacity_max = "2GiB"
                  parameters { type = "fast" }
                  mount_options {
                    fs_type     = "ext4"
                    mount_flags = ["noatime", "discard"]
                  }''')
    request = single_node.mock_driver.list_events(CREATE)[0]["request"]
    assert request["parameters"] == {"type": "fast"}
    assert request["capacity_range"] == {"required_bytes": 1 << 30, "limit_bytes": 2 << 30}
    single_node.mount_volume()
    for call in single_node.mock_driver.list_events(STAGE, PUBLISH):
        mount = get_capability(call)["mount"]
        assert (mount["fs_type"], mount["mount_flags"]) == ("ext4", ["noatime", "discard"])
