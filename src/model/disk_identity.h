/* The canonical identity of a disk, independent of the form of its driver name and handle. */
#pragma once
#include "proto/spec.pb-c.h"

/* Returns the CSI driver that replaces a Kubernetes in-tree plugin such as "kubernetes.io/aws-ebs".
 * Returns any other `driver` unchanged. */
const char *disk_identity_get_driver(const char *driver);

/* Returns the form to send to the driver: aws://zone/vol-x becomes vol-x. The caller frees it. */
char *disk_identity_normalize_handle(const char *driver, const char *handle);

/* Returns a key that is equal for all handles of one disk. If a handle can omit what distinguishes
 * two disks (GCE's project and zone), they share a key: a false conflict is safer than two writers.
 * The caller frees it. */
char *disk_identity_get_key(const char *driver, const char *handle);

/* For the NFS and SMB drivers, returns the disk's directory in the canonical form
 * SERVER/SHARE/DIRECTORY/, which is a prefix of its subdirectories. Otherwise returns nullptr. The
 * caller frees it. */
char *disk_identity_get_location(const char *driver, const char *handle);
/* The same for the disk that a create from spec would return; nullptr if the driver would generate
 * a unique directory. */
char *disk_identity_predict_location(const char *driver, const VolumeSpec *spec);
/* Whether the handle names a whole share, in which the driver creates other disks. */
bool disk_identity_is_share_root(const char *driver, const char *handle);
/* Whether a create parameter names one disk's own location. driver is nullptr if it is unknown. */
bool disk_identity_is_location_parameter(const char *driver, const char *key);
