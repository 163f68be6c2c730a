"""Import from Kubernetes and Nomad: each disk once, and never while it has a writer."""
import base64
import json

import pytest
import yaml

from harness import start_up, wait_until
from mock_driver import ATTACH, CREATE, DELETE, DETACH, STAGE, ZONE_KEY

EBS = "ebs.csi.aws.com"
AUDIT_OFTEN = 'audit_every = "100ms"'


def make_kubernetes_object(kind, name, namespace=None, **rest):
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": "v1", "kind": kind, "metadata": metadata, **rest}


def make_persistent_volume(name, claim, **spec):
    return make_kubernetes_object("PersistentVolume", name, spec={
        "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"},
        "claimRef": {"name": claim, "namespace": "default"},
        "persistentVolumeReclaimPolicy": "Retain", **spec})


def make_csi_volume(handle, claim, driver="cloud.test", source=None, **spec):
    return make_persistent_volume(f"pv-{handle}", claim, **spec,
                                  csi={"driver": driver, "volumeHandle": handle, **(source or {})})


def make_attachment(volume):
    return make_kubernetes_object("VolumeAttachment", "csi-1", spec={
        "nodeName": "worker-1", "source": {"persistentVolumeName": volume}})


def write_export(host, *items, dump=yaml.safe_dump):
    return host.write_file("export",
                           dump({"apiVersion": "v1", "items": list(items), "kind": "List"}))


def get_actions(changes):
    return {change["name"]: change["action"] for change in changes}


@pytest.mark.parametrize("dump", [yaml.safe_dump, json.dumps])
def test_imported_volume_mounts_with_its_data_and_secret(host, make_mock_driver, dump):
    mock_driver = make_mock_driver("--secret", "password=hunter2")
    mock_driver.add_volume("disk-1", context={"pool": "fast"})
    mock_driver.get_data_directory("disk-1").mkdir(parents=True)
    (mock_driver.get_data_directory("disk-1") / "note").write_text("from Kubernetes")
    start_up(host, *mock_driver.get_plugin_flags(host))
    secret = {"name": "storage", "namespace": "kube-system"}
    zone = {"key": ZONE_KEY, "operator": "In", "values": ["a"]}
    file = write_export(
        host, make_csi_volume(
            "disk-1", "data-db-0", source={
                "volumeAttributes": {"pool": "fast"}, "controllerPublishSecretRef": secret,
                "nodeStageSecretRef": secret, "nodePublishSecretRef": secret},
            nodeAffinity={"required": {"nodeSelectorTerms": [{"matchExpressions": [zone]}]}}),
        make_kubernetes_object("Secret", **secret,
                               data={"password": base64.b64encode(b"hunter2").decode()}), dump=dump)

    plan = host.run_berth("apply", "--dry-run", "--stateful-sets", file).stdout
    assert "volume data-db[0] would be adopted" in plan
    assert host.run_berth_json("volume", "list") == []
    assert get_actions(host.run_berth_json("apply", "--stateful-sets",
                                           file)) == {"data-db[0]": "adopted"}
    assert get_actions(host.run_berth_json("apply", "--stateful-sets",
                                           file)) == {"data-db[0]": "unchanged"}
    assert mock_driver.list_events() == []

    note = host.run_berth("run", "-v", "data-db[0]:/mnt/data", "--", "cat", "/mnt/data/note").stdout
    assert note == "from Kubernetes"
    assert "hunter2" not in host.run_berth("volume", "status", "data-db[0]", "--json").stdout


def test_unsupported_items_are_reported_and_others_imported(host, mock_driver):
    start_up(host, *mock_driver.get_plugin_flags(host))
    file = write_export(
        host, make_csi_volume("doomed", "doomed", persistentVolumeReclaimPolicy="Delete"),
        make_csi_volume("foreign", "foreign", driver="other.test"), make_csi_volume("kept", "kept"),
        make_kubernetes_object("StorageClass", "fast", provisioner="cloud.test",
                               parameters={"type": "ssd"}))

    errors = host.run_berth("apply", file, status=2).stderr
    assert "kubectl patch pv pv-doomed" in errors
    assert "volume foreign" in errors and "other.test" in errors
    assert [volume["name"] for volume in host.run_berth_json("volume", "list")] == ["kept"]

    host.run_berth("volume", "create", "new", "--class", "fast", "--namespace", "shop")
    [create] = mock_driver.list_events(CREATE)
    assert create["request"]["parameters"]["type"] == "ssd"


def test_provisioner_secret_is_used_for_no_other_call(host, mock_driver):
    start_up(host, *mock_driver.get_plugin_flags(host))
    host.run_berth("apply", write_export(
        host, make_kubernetes_object("Secret", "admin", "ns", stringData={"key": "hunter2"}),
        make_kubernetes_object("StorageClass", "fast", provisioner="cloud.test", parameters={
            "csi.storage.k8s.io/provisioner-secret-name": "admin",
            "csi.storage.k8s.io/provisioner-secret-namespace": "ns"})))
    host.run_berth("volume", "create", "data", "--class", "fast")
    host.run_berth("run", "-v", "data:/mnt/data", "--", "true")
    host.run_berth("volume", "delete", "data")
    assert [call["rpc"] for call in mock_driver.list_events() if "hunter2" in str(call)] == [CREATE,
                                                                                             DELETE]


def start_waiting_for_held_disk(host, mock_driver):
    mock_driver.add_volume("disk-1")
    mock_driver.send_request("add-node", node="worker-1", zone="a")
    mock_driver.attach("disk-1", "worker-1")
    start_up(host, *mock_driver.write_config(host, AUDIT_OFTEN))
    host.run_berth("apply", write_export(host, make_csi_volume("disk-1", "data"),
                                         make_attachment("pv-disk-1")))
    host.run_berth("volume", "mount", "data", "/mnt/data", "--detach")
    wait_until(lambda: host.run_berth_json("volume", "status", "data")["holders"], "the claim")
    assert "worker-1" in host.run_berth_json("volume", "status", "data")["waiting"]


def wait_for_audits(mock_driver, count=3):
    def count_listings():
        return mock_driver.get_report()["calls"].get("ListVolumes", 0)

    before = count_listings()
    wait_until(lambda: count_listings() >= before + count, "the audit")


def test_attached_disk_waits_until_driver_reports_it_free(host, mock_driver):
    start_waiting_for_held_disk(host, mock_driver)
    wait_for_audits(mock_driver)
    assert mock_driver.list_events() == []
    mock_driver.detach("disk-1", "worker-1")
    wait_until(lambda: "/mnt/data" in host.list_mounts(), "the mount")


def test_attached_disk_waits_for_operator_if_driver_lists_nothing(host, make_mock_driver):
    mock_driver = make_mock_driver("--without", "list,list-attachments,get,condition")
    start_waiting_for_held_disk(host, mock_driver)
    mock_driver.detach("disk-1", "worker-1")
    host.daemons["up"].restart()
    assert "worker-1" in host.run_berth_json("volume", "status", "data")["waiting"]
    assert mock_driver.list_events() == []
    host.run_berth("volume", "release", "data")
    wait_until(lambda: "/mnt/data" in host.list_mounts(), "the mount")


def test_nomad_status_is_imported(host, mock_driver):
    mock_driver.add_volume("disk-1", context={"pool": "fast"})
    start_up(host, *mock_driver.get_plugin_flags(host))
    status = {
        "ID": "db[1]", "Namespace": "poc", "ExternalID": "disk-1", "Capacity": 1 << 30,
        "PluginID": "named-otherwise", "Provider": "cloud.test", "Context": {"pool": "fast"},
        "RequestedCapabilities": [
            {"AccessMode": "single-node-writer", "AttachmentMode": "file-system"}]}
    host.run_berth("apply", "-", input=json.dumps(status))
    host.run_berth("volume", "mount", "db[1]", "--namespace", "poc")
    assert [call["volume"] for call in mock_driver.list_events(STAGE)] == ["disk-1"]


def test_large_export_is_imported_in_batches(host, mock_driver):
    start_up(host, *mock_driver.get_plugin_flags(host))
    volumes = [make_csi_volume(f"disk-{number}", f"data-{number}") for number in range(2500)]
    host.run_berth("apply", write_export(host, *volumes, dump=json.dumps))
    assert len(host.run_berth_json("volume", "list")) == len(volumes)
    assert mock_driver.list_events() == []


WRITER = """
job "writer" {
  group "writer" {
    volume "data" { source = "data" }
    task "writer" {
      driver = "raw_exec"
      config {
        command = "/bin/sh"
        args    = ["-c", "cd /mnt/data; echo >>starts; while echo >>beats; do sleep 0.05; done"]
      }
      volume_mount {
        volume      = "data"
        destination = "/mnt/data"
      }
    }
  }
}
"""


def test_migrated_identity_is_one_volume_and_never_detached(make_mock_driver, make_fleet):
    mock_driver = make_mock_driver("--name", EBS)
    mock_driver.add_volume("vol-1", context={"partition": "0"})
    fleet = make_fleet("a", drivers=lambda host: mock_driver.write_config(host, AUDIT_OFTEN))
    server = fleet.server

    def get_file_size(name):
        path = mock_driver.get_data_directory("vol-1") / name
        return path.stat().st_size if path.exists() else 0

    def wait_for_writes():
        before = get_file_size("beats")
        wait_until(lambda: get_file_size("beats") > before, "the writer")

    in_tree = make_persistent_volume("old", "data",
                                     awsElasticBlockStore={"volumeID": "aws://a/vol-1"})
    fleet.run_berth("apply", write_export(server, in_tree), server.write_file("job.hcl", WRITER))
    wait_for_writes()

    # Its CSI name identifies the same volume, and cannot create a second one.
    context = {"volumeAttributes": {"partition": "0"}}
    same = write_export(server, make_csi_volume("vol-1", "data", EBS, context))
    assert get_actions(fleet.run_berth_json("apply", same)) == {"data": "unchanged"}
    second = write_export(server, make_csi_volume("vol-1", "second", EBS, context))
    assert "data" in fleet.run_berth("apply", second, status=1).stderr
    by_file = server.write_file("third.hcl", 'id = "third"\nexternal_id = "aws:///vol-1"')
    assert "data" in fleet.run_berth("apply", by_file, status=1).stderr
    assert fleet.run_berth_json("volume", "status", "data")["handle"] == "vol-1"
    assert len(fleet.run_berth_json("volume", "list")) == 1

    # A restarted server knows the attachment that the driver lists as its own.
    server.daemons["server"].kill()
    server.daemons["server"].start()
    wait_for_audits(mock_driver)
    wait_for_writes()
    assert not fleet.run_berth_json("volume", "status", "data")["finding"]
    assert [call["rpc"] for call in mock_driver.list_events(ATTACH, DETACH)] == [ATTACH]
    assert get_file_size("starts") == 1

    # A disk that really is gone is noticed, and the writer starts again on a new mount.
    mock_driver.detach("vol-1", "a")
    wait_until(lambda: get_file_size("starts") == 2, "the repair")
    wait_for_writes()
    assert len(mock_driver.list_events(ATTACH, code=0)) == len(mock_driver.list_events(STAGE,
                                                                                       code=0)) == 2
    assert mock_driver.list_volumes()["vol-1"]["nodes"] == ["a"]
