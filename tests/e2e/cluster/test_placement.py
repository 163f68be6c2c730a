"""Placement of volumes and tasks: zones, attach slots, constraints and groups."""
from harness import wait_until
from mock_cluster import format_constraint, format_logging_job
from mock_driver import ATTACH, CREATE, STAGE, ZONE_KEY


def get_ineligible_nodes(cluster, name):
    return {each["node"]: each["reason"] for each in cluster.get_volume(name)["ruled_out"]}


def test_one_bad_volume_blocks_no_other_placement(make_cluster):
    cluster = make_cluster(zones={"far": "b"})
    mock_driver = cluster.mock_driver
    cluster.add_agent("far", "--label", "disk=fast")
    near = cluster.add_agent("near", "--label", "disk=fast")
    cluster.add_agent("slow", "--label", "disk=slow")
    mock_driver.add_volume("disk-7", context={"lun": "7"})
    cluster.apply_file(f"""
        id = "data"
        external_id = "disk-7"
        context {{ lun = "7" }}
        topology_request {{
          required {{
            topology {{ segments {{ "{ZONE_KEY}" = "a" }} }}
          }}
        }}
        {format_constraint("meta.disk", "fast")}""")
    reasons = get_ineligible_nodes(cluster, "data")
    assert reasons == {
        "far": f"its topology is {ZONE_KEY}=b, and the volume's is {ZONE_KEY}=a",
        "slow": "it fails the constraint ${meta.disk} = fast"}
    text = cluster.run_berth("volume", "status", "data").stdout
    assert all(reason in text for reason in reasons.values())
    text = cluster.run_berth("node", "status", "far").stdout
    assert "i-far" in text and f"{ZONE_KEY}=b" in text

    for name in reasons:
        cluster[name].run_berth("volume", "mount", "data", "/mnt/data", "--detach")
    for name, fault in [("failing", {"code": "INTERNAL"}), ("hung", {"hang": True})]:
        mock_driver.inject_fault(ATTACH, volume=cluster.create_volume(name, "--topology",
                                                                      f"{ZONE_KEY}=a"), **fault)
        near.run_berth("volume", "mount", name, f"/mnt/{name}", "--detach")
    mock_driver.wait_for_pending(ATTACH)
    cluster.wait_for_status("volume", "failing", "injected fault")

    cluster.apply_file(format_logging_job())
    cluster.wait_for_task_log("disk-7", "start near")
    assert {node for _, node in cluster.list_calls(ATTACH, STAGE)} == {"near"}
    waiting = {each["node"]: each["waiting"] for each in cluster.get_volume()["holders"]}
    assert all(reason in waiting[name] for name, reason in reasons.items())

    cluster.server.daemons["server"].restart(9)
    mock_driver.clear_faults()
    wait_until(lambda: {"/mnt/failing", "/mnt/hung"} <= set(near.list_mounts()))
    assert cluster.get_volume()["nodes"] == ["near"] \
        and len(mock_driver.list_events(ATTACH, volume="disk-7")) == 1


def test_new_volume_is_created_in_zone_of_caller(make_cluster):
    cluster = make_cluster("a", "b", zones={"b": "b", "s1": "hostless"})
    for host in (cluster["b"], cluster["a"], cluster.server):
        host.run_berth("volume", "create", host.name)
    disks = cluster.mock_driver.list_volumes()
    zones = {name: disks[cluster.get_volume(name)["handle"]]["zone"] for name in ("a", "b", "s1")}
    assert zones.pop("s1") in ("a", "b") and zones == {"a": "a", "b": "b"}


def test_create_block_creates_each_volume_once_in_zone_of_its_node(make_cluster):
    cluster = make_cluster("a", "b", zones={"b": "b"})
    text = format_logging_job(fields='per_alloc = true\ncreate { capacity_min = "3GiB" }',
                              group="count = 2")
    cluster.apply_file(text)
    locations = cluster.get_allocation_nodes()
    assert sorted(locations) == ["a", "b"]
    for index, location in enumerate(locations):
        disk = cluster.mock_driver.list_volumes()[cluster.get_volume(f"data[{index}]")["handle"]]
        assert (disk["zone"], disk["bytes"], disk["nodes"]) == (location, 3 << 30, [location])

    cluster.run_berth("job", "stop", "app")
    assert cluster.mock_driver.get_report()["attached"] == 0
    cluster.apply_file(text)
    assert cluster.get_allocation_nodes() == locations \
        and len(cluster.mock_driver.list_events(CREATE)) == 2


def test_placement_respects_attach_limit(make_cluster):
    cluster = make_cluster("a", driver_flags=["--max-volumes", 1])
    host, disk = cluster["a"], cluster.create_volume()
    for name in ("first", "second"):
        cluster.create_volume(name)
    host.run_berth("volume", "mount", "first", "/mnt/first")
    [plugin] = cluster.get_node("a")["plugins"]
    assert (plugin["slots_used"], plugin["plugin"]["max_volumes"]) == (1, 1)
    assert "attach slots" in get_ineligible_nodes(cluster, "second")["a"]

    host.run_berth("volume", "mount", "second", "/mnt/second", "--detach")
    cluster.wait_for_status("volume", "second", "waiting for an attach slot")
    cluster.apply_file(format_logging_job(), "--detach")
    cluster.wait_for_status("job", "app", "a: it lacks attach slots")
    host.run_berth("volume", "unmount", "first", "/mnt/first")
    wait_until(lambda: "/mnt/second" in host.list_mounts(), "the older claim to get the slot")
    assert cluster.read_task_log(disk) == []
    host.run_berth("volume", "unmount", "second", "/mnt/second")
    cluster.wait_for_task_log(disk, "start a")


def test_job_reports_each_ineligible_node(make_cluster):
    cluster = make_cluster()
    cluster.add_agent("abroad", "--datacenter", "us-1", "--label", "rack=7")
    cluster.add_agent("low", "--datacenter", "eu-1", "--label", "rack=2")
    cluster.add_agent("fit", "--datacenter", "eu-2", "--label", "rack=10")
    group = "count = 2\nconstraint { distinct_hosts = true }\n" + format_constraint("meta.rack",
                                                                                    "5", ">")
    cluster.apply_file(format_logging_job(fields="per_alloc = true\ncreate {}", group=group,
                                          top='datacenters = ["eu-*"]'), "--detach")
    cluster.wait_for_allocation_nodes("fit", None)
    reason = cluster.get_job()["waiting"]
    assert "abroad: it is in the datacenter us-1" in reason
    assert "low: it fails the constraint ${meta.rack} > 5" in reason
    assert "fit: it runs task app/main[0], and the group sets distinct_hosts" in reason
    assert len(cluster.mock_driver.list_volumes()) == 1

    agent = cluster["low"].daemons["agent"]
    agent.command[-1] = "rack=6"
    agent.restart()
    cluster.wait_for_allocation_nodes("fit", "low")


def test_task_binds_free_volume_of_its_group_and_keeps_it(make_cluster):
    cluster = make_cluster("a")
    taken, first = (cluster.create_volume(name, "--group", "spare") for name in ("taken", "first"))
    cluster["a"].run_berth("volume", "mount", "taken", "/mnt/taken")
    cluster.apply_file(format_logging_job("group:spare", group="count = 2"), "--detach")
    cluster.wait_for_task_log(first, "start a")
    cluster.wait_for_status("job", "app", "no volume of group:spare is free")
    second = cluster.create_volume("second", "--group", "spare")
    cluster.wait_for_task_log(second, "start a")

    cluster["a"].run_berth("volume", "unmount", "taken", "/mnt/taken")
    cluster.add_agent("b")
    cluster.run_berth("node", "drain", "a")
    for disk in (first, second):
        cluster.wait_for_task_log(disk, "start a", "stop a", "start b")
    assert cluster.read_task_log(taken) == []
