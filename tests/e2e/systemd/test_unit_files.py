"""The unit files and the mount helpers. test_boot_and_shutdown.py runs the units."""
from harness import BERTH, SOURCE

UNITS = SOURCE / "packaging/systemd"


def install_berth(host):
    """Puts berth and its helpers where systemd and mount(8) look, on this host alone."""
    host.run_shell(f"""
        mkdir -p usr/bin usr/sbin usr.work
        ln -s {BERTH} usr/bin/berth
        ln -s {BERTH} usr/sbin/mount.berth
        ln -s {BERTH} usr/sbin/umount.berth
        mount -t overlay -o lowerdir=/usr,upperdir=usr,workdir=usr.work overlay /usr""")


def get_holders(host, *name):
    return host.run_berth_json("volume", "status", *name)["holders"]


def test_units_pass_systemd_analyze(host):
    install_berth(host)
    units = [str(path).replace("@", "@data") for path in UNITS.iterdir()]
    result = host.run("systemd-analyze", "verify", "--man=no", *units)
    assert "berth" not in result.stderr


def test_fstab_entry_mounts_volume(up_host):
    install_berth(up_host)
    up_host.run_berth("volume", "create", "data", "--size", "300MiB")
    up_host.write_file("/etc/fstab",
                       "berth:data /mnt/data berth ro,_netdev,x-systemd.automount 0 0\n")
    up_host.run_shell("mkdir /mnt/data; mount -a; mount -a")
    assert up_host.list_mounts().count("/mnt/data") == 1
    assert "Read-only" in up_host.run("touch", "/mnt/data/note", status=1).stderr
    up_host.run("umount", "/mnt/data")
    assert not get_holders(up_host, "data")
    rejection = up_host.run("mount", "-tberth", "-onoexec", "berth:data", "/mnt/data", status=None)
    assert "noexec" in rejection.stderr and not get_holders(up_host, "data")
