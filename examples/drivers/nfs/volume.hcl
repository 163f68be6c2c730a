# A directory of its own on an NFS export, which enforces no size: berth apply volume.hcl
# Checked against the driver's source and manifests; not run against the real service.
type      = "csi"
id        = "nfs-data"
plugin_id = "nfs"

capacity_min = "10GiB"

capability {
  access_mode     = "multi-node-multi-writer"
  attachment_mode = "file-system"
}

mount_options {
  mount_flags = ["nfsvers=4.1"]
}

parameters {
  server = "nfs.example.com"
  share  = "/export"
}

# Deleting a volume mounts the share as well, with the options found here.
secrets {
  mountOptions = "nfsvers=4.1"
}
