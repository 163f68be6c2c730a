#include "spec_support.h"

#include "model/disk_identity.h"

#define EBS "ebs.csi.aws.com"
#define GCE "pd.csi.storage.gke.io"
#define NFS "nfs.csi.k8s.io"
#define SMB "smb.csi.k8s.io"
#define FILES "file.csi.azure.com"

static void test_handles_of_one_disk_share_a_key(void **)
{
    static const struct {
        bool same;
        const char *driver, *handle, *other_driver, *other_handle;
    } cases[] = {
        { true, "kubernetes.io/aws-ebs", "aws://eu-west-1a/vol-1", EBS, "vol-1" },
        { true, EBS, "aws:///vol-1", EBS, "aws://eu-west-1b/vol-1/" },
        { false, EBS, "vol-1", EBS, "vol-2" },
        { false, EBS, "vol-1", "other.example.com", "vol-1" },
        { true, "kubernetes.io/gce-pd", "db", GCE, "projects/p/zones/z/disks/db" },
        { true, GCE, "projects/UNSPECIFIED/zones/UNSPECIFIED/disks/db", GCE,
          "projects/p/regions/r/disks/db" },
        { false, GCE, "projects/p/zones/z/disks/db", GCE, "projects/p/zones/z/disks/db2" },
        { true, "kubernetes.io/azure-disk", "/subscriptions/S/Disks/A", "disk.csi.azure.com",
          "/subscriptions/s/disks/a" },
        { true, FILES, "#account#share#pv-1#a", FILES, "group#account#share###b" },
        { false, FILES, "#account#share#a.vhd#", FILES, "#account#share#b.vhd#" },
        { false, FILES, "#account#one#pv#a", FILES, "#account#two#pv#a" },
        { true, "kubernetes.io/rbd", "mig_mons-1_image-a_72", "rbd.csi.ceph.com",
          "mig_mons-2_image-a_72" },
        { true, NFS, "nas#export#db#berth-1#", NFS, "NAS#/export/#./db/#berth-2#retain" },
        { true, NFS, "nas#export/a#db##", NFS, "nas/export/a/db" },
        { false, NFS, "nas#export#db##", NFS, "nas#export#DB##" },
        { false, NFS, "nas#export#db##", NFS, "other#export#db##" },
        { false, NFS, "static-1", NFS, "static-2" },
        { true, SMB, "nas/share#db#berth-1#", SMB, "//NAS/Share#DB#berth-2#archive" },
        { false, SMB, "nas/share#a##", SMB, "nas/share#b##" },
        { false, "other.example.com", "Disk", "other.example.com", "disk" },
    };
    each_row (row, cases) {
        cleanup_free char *key = disk_identity_get_key(row->driver, row->handle);
        cleanup_free char *other = disk_identity_get_key(row->other_driver, row->other_handle);
        if (string_equal(key, other) != row->same)
            fail_msg("%s and %s", key, other);
    }
}

static void test_handle_is_normalized_for_driver(void **)
{
    static const char *const cases[][3] = {
        { EBS, "aws://eu-west-1a/vol-1", "vol-1" },
        { EBS, "aws://zone/vol-1/more", "aws://zone/vol-1/more" },
        { GCE, "https://www.googleapis.com/compute/v1/projects/p/zones/z/disks/d",
          "projects/p/zones/z/disks/d" },
        { "disk.csi.azure.com", "/subscriptions/S", "/subscriptions/S" },
        { "other.example.com", "aws://zone/vol-1", "aws://zone/vol-1" },
    };
    each_row (row, cases) {
        cleanup_free char *handle = disk_identity_normalize_handle((*row)[0], (*row)[1]);
        assert_string_equal(handle, (*row)[2]);
    }
}

int main()
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_handles_of_one_disk_share_a_key),
        cmocka_unit_test(test_handle_is_normalized_for_driver),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
