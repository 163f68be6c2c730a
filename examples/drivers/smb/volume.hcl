# A directory of its own on an SMB share, which enforces no size: berth apply volume.hcl
# Checked against the driver's source and manifests; not run against the real service.
type      = "csi"
id        = "smb-data"
plugin_id = "smb"

capacity_min = "10GiB"

capability {
  access_mode     = "multi-node-multi-writer"
  attachment_mode = "file-system"
}

mount_options {
  mount_flags = ["dir_mode=0770", "file_mode=0660", "uid=1000", "gid=1000", "cache=strict", "noserverino"]
}

parameters {
  source = "//smb.example.com/share"
}

secrets {
  username = "berth"
}

# On each server.
secret_files {
  password = "/etc/berth/smb.password"
}
