#include "spec_support.h"

#define OBJECT(kind, metadata, rest)                                                               \
    "---\n{apiVersion: v1, kind: " kind ", metadata: {" metadata "}, " rest "}\n"
#define PV_WITH(metadata, spec) OBJECT("PersistentVolume", metadata, "spec: {" spec "}")
#define ONCE "accessModes: [ReadWriteOnce], "
#define PV(spec) PV_WITH("name: pv", ONCE spec)
#define CSI "csi: {driver: a.io, volumeHandle: h}"
#define SECRET(name, rest) OBJECT("Secret", "name: " name ", namespace: ns", rest)
#define PASSWORD SECRET("s", "data: {key: aHVudGVyMg==}")
#define CLASS(rest) OBJECT("StorageClass", "name: c", rest)
#define AFFINITY(expressions)                                                                      \
    ", nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [" expressions "]}]}}"
#define ATTACHMENT(source)                                                                         \
    OBJECT("VolumeAttachment", "name: a", "spec: {nodeName: k1, source: {" source "}}")
#define WRITER                                                                                     \
    "'capabilities': [{'access_mode': 'single-node-writer', 'attachment_mode': 'file-system'}]"

static struct spec import_file(const char *file, size_t volumes, size_t rejections)
{
    struct spec spec = parse_file(file);
    if (spec.manifest->n_volumes != volumes || spec.rejections.count != rejections)
        fail_msg("%zu volumes and %zu refusals (%s) from %.600s", spec.manifest->n_volumes,
                 spec.rejections.count,
                 spec.rejections.count ? (char *)spec.rejections.items[0] : "", file);
    return spec;
}

static void test_csi_volume_is_imported_with_all_fields(void **)
{
    cleanup_spec struct spec spec = import_file(
        PV("capacity: {storage: 8Gi}, persistentVolumeReclaimPolicy: Retain, mountOptions: "
           "[noatime],"
           " claimRef: {name: data, namespace: shop}, storageClassName: fast,"
           " csi: {driver: a.io, volumeHandle: h, fsType: xfs, volumeAttributes: {pool: p},"
           " nodeStageSecretRef: {name: s, namespace: ns}, controllerExpandSecretRef: {name: t, "
           "namespace: ns}}" AFFINITY(
               "{key: zone, operator: In, values: [a, b]}, {key: rack, operator: In, values: [r]}"))
            OBJECT("PersistentVolumeClaim", "name: data, namespace: shop", "spec: {volumeName: pv}")
                PASSWORD SECRET("t", "stringData: {key: plain}")
                    SECRET("unused", "data: {binary: AAE=}") ATTACHMENT("persistentVolumeName: pv"),
        1, 0);
    assert_message(spec.manifest->volumes[0],
                   "{'name': 'data', 'namespace': 'shop', 'driver': 'a.io', 'external_id': 'h', "
                   "'imported': true,"
                   " 'held_elsewhere': 'k1', 'capacity_min': 8589934592, 'fs_type': 'xfs', "
                   "'context': {'pool': 'p'}, " WRITER ","
                   " 'required': [{'segments': {'zone': 'a', 'rack': 'r'}}, {'segments': {'zone': "
                   "'b', 'rack': 'r'}}],"
                   " 'sensitive': {'mount_flags': ['noatime'], 'stage_secrets': {'key': "
                   "'hunter2'}, 'expand_secrets': {'key': 'plain'}}}");
}

static void test_in_tree_sources_are_translated(void **)
{
    static const char *const cases[][2] = {
        { PV("awsElasticBlockStore: {volumeID: 'aws://eu-1a/vol-1'}" AFFINITY(
              "{key: failure-domain.beta.kubernetes.io/zone, operator: In, values: [eu-1a]},"
              "{key: failure-domain.beta.kubernetes.io/region, operator: In, values: [eu-1]}")),
          "'driver': 'ebs.csi.aws.com', 'external_id': 'vol-1', 'context': {'partition': '0'},"
          " 'required': [{'segments': {'topology.ebs.csi.aws.com/zone': 'eu-1a'}}]" },
        { PV_WITH("name: pv",
                  "accessModes: [ReadWriteMany], gcePersistentDisk: {pdName: d, partition: 0}"),
          "'driver': 'pd.csi.storage.gke.io', 'external_id': "
          "'projects/UNSPECIFIED/zones/UNSPECIFIED/disks/d', 'context': {'partition': ''}" },
        { PV_WITH("name: pv, labels: {topology.kubernetes.io/zone: us-e1-c__us-e1-b}",
                  ONCE "gcePersistentDisk: {pdName: d, partition: 2}"),
          "'driver': 'pd.csi.storage.gke.io', 'external_id': "
          "'projects/UNSPECIFIED/regions/us-e1/disks/d', 'context': {'partition': '2'},"
          " 'required': [{'segments': {'topology.gke.io/zone': 'us-e1-b'}}, {'segments': "
          "{'topology.gke.io/zone': 'us-e1-c'}}]" },
        { PV("azureDisk: {diskURI: /S/D, kind: managed, cachingMode: None}"),
          "'driver': 'disk.csi.azure.com', 'external_id': '/S/D', 'context': {'kind': 'Managed', "
          "'cachingmode': 'None'}" },
        { PV("azureFile: {secretName: azure-storage-account-acc-secret, secretNamespace: ns, "
             "shareName: sh}") SECRET("azure-storage-account-acc-secret", "stringData: {k: v}"),
          "'driver': 'file.csi.azure.com', 'external_id': '#acc#sh#pv#ns', 'context': "
          "{'sharename': 'sh'}, 'sensitive': {'stage_secrets': {'k': 'v'}}" },
        { PV("cinder: {volumeID: id, fsType: ext4}"),
          "'driver': 'cinder.csi.openstack.org', 'external_id': 'id', 'fs_type': 'ext4'" },
        { PV_WITH("name: pv, labels: {topology.kubernetes.io/zone: a__b, "
                  "topology.kubernetes.io/region: r}",
                  ONCE "vsphereVolume: {volumePath: '[ds 1] v/a.vmdk', storagePolicyName: gold}"),
          "'driver': 'csi.vsphere.vmware.com', 'external_id': '[ds 1] v/a.vmdk', 'context': "
          "{'storagepolicyname': 'gold'},"
          " 'required': [{'segments': {'topology.csi.vmware.com/zone': 'a__b', "
          "'topology.csi.vmware.com/region': 'r'}}]" },
        { PV("portworxVolume: {volumeID: 7}"), "'driver': 'pxd.portworx.com', 'external_id': '7'" },
        /* The hash is from: printf a:1,b:1 | md5sum */
        { PV("rbd: {monitors: ['a:1', 'b:1'], image: kubernetes-dynamic-pvc-x, pool: kube}"),
          "'driver': 'rbd.csi.ceph.com', 'external_id': "
          "'mig_mons-1f454048417086ba6b1055c0a1455c8b_image-x_6b756265',"
          " 'context': {'clusterID': '1f454048417086ba6b1055c0a1455c8b', 'pool': 'kube', "
          "'imageName': 'kubernetes-dynamic-pvc-x',"
          " 'imageFeatures': 'layering', 'migration': 'true', 'tryOtherMounters': 'true', "
          "'staticVolume': 'true'}" },
    };
    each_row (row, cases) {
        cleanup_spec struct spec spec = import_file((*row)[0], 1, 0);
        cleanup_free char *json =
            xasprintf("{'name': 'pv', 'imported': true, " WRITER ", %s}", (*row)[1]);
        assert_message(spec.manifest->volumes[0], json);
    }
}

static void test_access_modes_and_sizes_are_translated(void **)
{
    static const struct {
        const char *modes, *read_only, *size;
        AccessMode mode;
        int64_t bytes;
    } cases[] = {
        { "ReadWriteOnce", "true", "1G", ACCESS_MODE__SINGLE_NODE_READER_ONLY, 1000000000 },
        { "ReadWriteOncePod", "false", "5e9", ACCESS_MODE__SINGLE_NODE_SINGLE_WRITER, 5000000000 },
        { "ReadOnlyMany", "false", "1288490188800m", ACCESS_MODE__MULTI_NODE_READER_ONLY,
          1288490188 },
        { "ReadWriteOnce, ReadWriteMany", "false", "100M", ACCESS_MODE__MULTI_NODE_MULTI_WRITER,
          100000000 },
        { "ReadWriteMany", "yes", "1024", ACCESS_MODE__MULTI_NODE_READER_ONLY, 1024 },
    };
    each_row (row, cases) {
        cleanup_free char *file = xasprintf(
            PV_WITH("name: pv", "volumeMode: Block, accessModes: [%s], csi: {driver: a.io, "
                                "volumeHandle: h, readOnly: %s}, capacity: {storage: %s}"),
            row->modes, row->read_only, row->size);
        cleanup_spec struct spec spec = import_file(file, 1, 0);
        const VolumeSpec *volume = spec.manifest->volumes[0];
        assert_int_equal(volume->capabilities[0]->access_mode, row->mode);
        assert_int_equal(volume->capabilities[0]->attachment_mode, ATTACHMENT_MODE__BLOCK_DEVICE);
        assert_int_equal(volume->capacity_min, row->bytes);
    }
}

#define IN_TREE_EBS PV_WITH("name: old", ONCE "awsElasticBlockStore: {volumeID: 'aws://z/vol-1'}")
#define CSI_EBS(rest)                                                                              \
    PV_WITH("name: new", ONCE "csi: {driver: ebs.csi.aws.com, volumeHandle: vol-1}" rest)

static void test_two_handles_of_one_disk_import_once(void **)
{
    cleanup_spec struct spec spec =
        import_file(IN_TREE_EBS CSI_EBS("") ATTACHMENT("persistentVolumeName: new"), 1, 1);
    assert_string_equal(spec.manifest->volumes[0]->name, "old");
    assert_string_equal(spec.manifest->volumes[0]->held_elsewhere, "k1");
    assert_contains(spec.rejections.items[0],
                    "PersistentVolume new: it is the same disk as PersistentVolume old");

    cleanup_spec struct spec inline_use =
        import_file(IN_TREE_EBS ATTACHMENT(
                        "inlineVolumeSpec: {csi: {driver: ebs.csi.aws.com, volumeHandle: vol-1}}"),
                    1, 0);
    assert_string_equal(inline_use.manifest->volumes[0]->held_elsewhere, "k1");

    cleanup_spec struct spec reclaimable =
        import_file(IN_TREE_EBS CSI_EBS(", persistentVolumeReclaimPolicy: Delete"), 0, 2);
    assert_contains(reclaimable.rejections.items[0], "kubectl patch pv new -p");
}

#define POD(namespace, phase, volume)                                                              \
    OBJECT("Pod", "name: data, namespace: " namespace,                                             \
           "status: {phase: " phase "}, spec: {nodeName: k2, volumes: [{name: x}, {" volume "}]}") \
    PV(CSI ", claimRef: {name: data-0, namespace: ns}")
#define BY_CLAIM "persistentVolumeClaim: {claimName: data-0}"

static void test_pod_marks_volume_held_elsewhere(void **)
{
    static const char *const cases[][2] = {
        { POD("ns", "Running", BY_CLAIM), "k2" },
        { POD("ns", "Unknown", BY_CLAIM), "k2" },
        { POD("ns", "Running", "name: '0', ephemeral: {volumeClaimTemplate: {}}"), "k2" },
        { POD("ns", "Succeeded", BY_CLAIM), "" },
        { POD("other", "Running", BY_CLAIM), "" },
    };
    each_row (row, cases) {
        cleanup_spec struct spec spec = import_file((*row)[0], 1, 0);
        assert_string_equal(spec.manifest->volumes[0]->held_elsewhere, (*row)[1]);
    }
}

static void test_references_resolve_across_files(void **)
{
    static const char *const files[] = {
        PV("csi: {driver: a.io, volumeHandle: h, nodePublishSecretRef: {name: s, namespace: ns}}"),
        OBJECT("PersistentVolumeClaim", "name: data-db-10, namespace: shop",
               "spec: {volumeName: pv}"),
        PASSWORD,
        ATTACHMENT("persistentVolumeName: pv"),
    };
    cleanup_spec struct spec spec = {};
    struct spec_options options = { .stateful_sets = true };
    struct error err;
    each_row (file, files)
        assert_int_equal(spec_read(&spec, "f", *file, strlen(*file), &options, &err), 0);
    assert_int_equal(spec_finish(&spec, &options, &err), 0);
    assert_message(spec.manifest, "{'volumes': [{'name': 'data-db[10]', 'namespace': 'shop', "
                                  "'driver': 'a.io', 'external_id': 'h',"
                                  " 'imported': true, 'held_elsewhere': 'k1', " WRITER
                                  ", 'sensitive': {'publish_secrets': {'key': 'hunter2'}}}]}");
}

static void test_released_volume_does_not_take_claim_name(void **)
{
    cleanup_spec struct spec spec =
        import_file(OBJECT("PersistentVolume", "name: stale",
                           "status: {phase: Released}, spec: {" ONCE CSI
                           ", claimRef: {name: data, namespace: ns}}")
                        CSI_EBS(", claimRef: {name: data, namespace: ns}"),
                    2, 0);
    assert_string_equal(spec.manifest->volumes[0]->name, "stale");
    assert_string_equal(spec.manifest->volumes[1]->name, "data");
}

static void test_storage_classes_are_imported(void **)
{
    static const char *const cases[][2] = {
        { CLASS("provisioner: a.io, mountOptions: [discard], allowedTopologies: "
                "[{matchLabelExpressions: [{key: zone, values: [a]}]}],"
                " parameters: {type: fast, csi.storage.k8s.io/fstype: xfs, "
                "csi.storage.k8s.io/provisioner-secret-name: s,"
                " csi.storage.k8s.io/provisioner-secret-namespace: ns}") PASSWORD,
          "'driver': 'a.io', 'fs_type': 'xfs', 'parameters': {'type': 'fast'}, 'required': "
          "[{'segments': {'zone': 'a'}}],"
          " 'sensitive': {'provision_secrets': {'key': 'hunter2'}, 'mount_flags': ['discard']}" },
        { CLASS("provisioner: kubernetes.io/aws-ebs, parameters: {fsType: ext4, zones: 'b, a', "
                "iopsPerGB: 10}"),
          "'driver': 'ebs.csi.aws.com', 'fs_type': 'ext4', 'parameters': {'iopsPerGB': '10', "
          "'allowautoiopspergbincrease': 'true'},"
          " 'required': [{'segments': {'topology.ebs.csi.aws.com/zone': 'a'}}, {'segments': "
          "{'topology.ebs.csi.aws.com/zone': 'b'}}]" },
        { CLASS("provisioner: kubernetes.io/azure-disk, parameters: {zone: 0}"),
          "'driver': 'disk.csi.azure.com', 'required': [{'segments': "
          "{'topology.disk.csi.azure.com/zone': ''}}]" },
        { CLASS("provisioner: kubernetes.io/vsphere-volume, parameters: {datastore: d, other: x}"),
          "'driver': 'csi.vsphere.vmware.com', 'parameters': {'datastore-migrationparam': 'd', "
          "'csimigration': 'true'}" },
    };
    each_row (row, cases) {
        cleanup_spec struct spec spec = import_file((*row)[0], 0, 0);
        cleanup_free char *json = xasprintf("{'classes': [{'name': 'c', %s}]}", (*row)[1]);
        assert_message(spec.manifest, json);
    }
}

#define NEEDS_SECRET                                                                               \
    PV("csi: {driver: a.io, volumeHandle: h, nodeStageSecretRef: {name: s, namespace: ns}}")

static void test_rejected_object_does_not_stop_import(void **)
{
    static const char *const cases[][2] = {
        { PV(CSI ", persistentVolumeReclaimPolicy: Delete"),
          "f:4: PersistentVolume pv: Kubernetes would still destroy" },
        { PV("nfs: {server: a}"), "neither CSI nor" },
        { PV("csi: {driver: a.io}"), "names no disk" },
        { PV_WITH("name: 'pv; reboot'", ONCE CSI), "not one that Kubernetes allows" },
        { PV_WITH("name: pv", "accessModes: [ReadWriteOnce, ReadOnlyMany], " CSI), "contradict" },
        { PV(CSI ", capacity: {storage: lots}"), "not a size" },
        { PV(CSI AFFINITY("{key: zone, operator: NotIn, values: [a]}")), "uses NotIn" },
        { PV(CSI AFFINITY(
              "{key: z, operator: In, values: [a]}, {key: z, operator: In, values: [b]}")),
          "no node can satisfy" },
        { PV(CSI ", claimRef: {name: new}"), "volume new is given twice" },
        { PV("awsElasticBlockStore: {volumeID: 'aws://z/disk'}"), "aws://ZONE/vol-ID" },
        { PV("azureDisk: {diskURI: u, kind: Shared}"), "not Managed" },
        { NEEDS_SECRET, "Secret ns/s is not in the export" },
        { NEEDS_SECRET SECRET("s", "data: {key: hunter2}"), "not base64" },
        { NEEDS_SECRET SECRET("s", "data: {key: AAE=}"), "not text" },
        { OBJECT("PersistentVolumeClaim", "name: c, namespace: ns", "spec: {}"),
          "PersistentVolumeClaim ns/c: it is bound to no volume" },
        { OBJECT("PersistentVolumeClaim", "name: c", "spec: {volumeName: gone}"),
          "PersistentVolume gone is not in the export" },
        { OBJECT("Service", "name: p", "spec: {}"), "Service p: berth imports only" },
        { CLASS("provisioner: kubernetes.io/no-provisioner"), "not a CSI driver" },
        { CLASS("provisioner: a.io, parameters: {csi.storage.k8s.io/node-stage-secret-name: "
                "'${pvc.name}'}"),
          "for each claim" },
        { CLASS("provisioner: kubernetes.io/gce-pd, parameters: {zone: a, zones: b}"),
          "more than one of" },
    };
    each_row (row, cases) {
        cleanup_free char *file = xasprintf("%s%s", CSI_EBS(""), (*row)[0]);
        cleanup_spec struct spec spec = import_file(file, 1, 1);
        assert_contains(spec.rejections.items[0], (*row)[1]);
        assert_null(strstr(spec.rejections.items[0], "hunter2"));
    }
}

#define JSON_ITEM                                                                                  \
    "{'kind': 'PersistentVolume', 'metadata': {'name': 'pv-#'}, 'spec': {'accessModes': "          \
    "['ReadWriteOnce'], 'csi': {'driver': 'a.io', 'volumeHandle': 'h#'}}}"

static void test_lists_are_streamed(void **)
{
    cleanup_free char *json =
        repeat_fragment("{'items': [", JSON_ITEM ",", 1000, "{'kind': 'Secret'}], 'kind': 'List'}");
    cleanup_free char *yaml =
        repeat_fragment("items:\n", "- " JSON_ITEM "\n", 1000, "kind: List\n");
    cleanup_spec struct spec from_json_list = import_file(json, 1000, 0);
    cleanup_spec struct spec from_yaml_list = import_file(yaml, 1000, 0);
    assert_true(message_equal(from_json_list.manifest, from_yaml_list.manifest));
    assert_repeated_file_rejected("items:\n", "- " JSON_ITEM "\n", 2, "", "may be truncated");
}

static void test_yaml_anchor_outlives_streamed_item(void **)
{
    cleanup_spec struct spec spec = import_file("kind: List\nitems:\n"
                                                "- {kind: PersistentVolume, metadata: {name: a}, "
                                                "spec: {accessModes: &m [ReadOnlyMany], " CSI "}}\n"
                                                "- {kind: Secret}\n"
                                                "- {kind: PersistentVolume, metadata: {name: b}, "
                                                "spec: {accessModes: *m, cinder: {volumeID: i}}}\n",
                                                2, 0);
    assert_int_equal(spec.manifest->volumes[1]->capabilities[0]->access_mode,
                     ACCESS_MODE__MULTI_NODE_READER_ONLY);
}

#define NOMAD(rest)                                                                                \
    "{'ID': 'db[0]', 'Namespace': 'poc', 'ExternalID': 'h', 'PluginID': 'p', 'Provider': "         \
    "'a.io'" rest "}"

static void test_nomad_volume_status_is_imported(void **)
{
    cleanup_spec struct spec spec = import_file(
        NOMAD(", 'Capacity': 2048, 'RequestedCapacityMax': 1024, 'Context': {'a': 'b'}, "
              "'Secrets': null,"
              " 'RequestedCapabilities': [{'AccessMode': 'single-node-writer', "
              "'AttachmentMode': 'file-system'}],"
              " 'MountOptions': {'FSType': 'xfs', 'MountFlags': null}, 'Topologies': "
              "[null, {'Segments': {'zone': 'a'}}],"
              " 'WriteAllocs': {'1': null}, 'Allocations': [{'NodeName': 'n1'}]"),
        1, 0);
    assert_message(spec.manifest->volumes[0],
                   "{'name': 'db[0]', 'namespace': 'poc', 'driver': 'a.io', 'external_id': 'h', "
                   "'imported': true, 'held_elsewhere': 'n1',"
                   " 'capacity_min': 2048, 'fs_type': 'xfs', 'context': {'a': 'b'}, 'required': "
                   "[{'segments': {'zone': 'a'}}], " WRITER "}");
    assert_contains(spec.warnings.items[0], "Nomad exports no secrets");

    cleanup_spec struct spec redacted = import_file(
        NOMAD(", 'Context': null, 'MountOptions': {'MountFlags': ['[REDACTED]']}"), 0, 1);
    assert_contains(redacted.rejections.items[0],
                    "Nomad volume db[0]: Nomad hides its mount flags");
    cleanup_spec struct spec listing = import_file("[" NOMAD("") "]", 0, 1);
    assert_contains(listing.rejections.items[0], "nomad volume status -json ID");
}

int main()
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_csi_volume_is_imported_with_all_fields),
        cmocka_unit_test(test_in_tree_sources_are_translated),
        cmocka_unit_test(test_access_modes_and_sizes_are_translated),
        cmocka_unit_test(test_two_handles_of_one_disk_import_once),
        cmocka_unit_test(test_pod_marks_volume_held_elsewhere),
        cmocka_unit_test(test_references_resolve_across_files),
        cmocka_unit_test(test_released_volume_does_not_take_claim_name),
        cmocka_unit_test(test_storage_classes_are_imported),
        cmocka_unit_test(test_rejected_object_does_not_stop_import),
        cmocka_unit_test(test_lists_are_streamed),
        cmocka_unit_test(test_yaml_anchor_outlives_streamed_item),
        cmocka_unit_test(test_nomad_volume_status_is_imported),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
