"""A test host that boots Debian's systemd, with berth installed as its package does it."""
import os
import shutil
import stat
import subprocess
from pathlib import Path
from typing import Any

from .host import Host
from .process import BERTH, BUILD, SOURCE, TIMEOUT_S, wait_until

COPIED_ETC_FILES = ("alternatives", "group", "ld.so.cache", "mke2fs.conf", "nsswitch.conf",
                    "os-release", "passwd", "containers/policy.json")
CHARACTER_DEVICES = ("null", "zero", "full", "random", "urandom", "tty", "loop-control")
PODMAN_PREFIX = os.environ.get("BERTH_TEST_PODMAN", "")  # where conda-forge's is installed
LOOP_MAJOR = 7
SPARE_LOOP_DEVICES = 1024


class SystemdHost(Host):
    def boot(self) -> None:
        if not (self.directory / "root").exists():
            self._make_root(self.directory / "root")
            self._install(self.directory / "usr")
        script = Path(__file__).with_suffix(".sh")
        self.next_stage = f"sh {script} {self.directory} {BUILD} {PODMAN_PREFIX}"
        super().boot()
        wait_until(lambda: self.is_listening("/run/systemd/private"), "systemd to listen")

    def _make_root(self, root: Path) -> None:
        for directory in ("dev", "etc/containers", "mnt", "proc", "root", "run", "sys", "tmp",
                          "usr", "var/log", "var/tmp", "etc/systemd/system/sysinit.target.wants"):
            (root / directory).mkdir(parents=True)
        (root / "dev/ptmx").symlink_to("pts/ptmx")
        (root / "var/run").symlink_to("/run")
        for link in Path("/").iterdir():
            if link.is_symlink() and os.readlink(link).startswith("usr/"):
                (root / link.name).symlink_to(os.readlink(link))
        for name in COPIED_ETC_FILES:
            if Path("/etc", name).is_dir():
                shutil.copytree(Path("/etc", name), root / "etc" / name, symlinks=True)
            else:
                shutil.copy(Path("/etc", name), root / "etc" / name)
        shutil.copy(self.directory / "etc/machine-id", root / "etc")
        for unit in ("systemd-journald.service", "systemd-journal-flush.service", "dbus.socket"):
            (root / "etc/systemd/system/sysinit.target.wants" / unit).symlink_to(
                f"/lib/systemd/system/{unit}")
        (root / "etc/systemd/system/systemd-remount-fs.service").symlink_to("/dev/null")
        (root / "etc/systemd/journald.conf").write_text(
            "[Journal]\nStorage=persistent\nAudit=no\nReadKMsg=no\n")
        (root / "etc/systemd/system.conf").write_text(
            "[Manager]\nLogTarget=journal\nDefaultEnvironment="
            + " ".join(f"{key}={self.env[key]}" for key in ("ASAN_OPTIONS", "UBSAN_OPTIONS")))
        for name in CHARACTER_DEVICES:
            os.mknod(root / "dev" / name, stat.S_IFCHR | 0o666, os.stat(f"/dev/{name}").st_rdev)
            (root / "dev" / name).chmod(0o666)
        numbers = (int(path.name.removeprefix("loop")) for path in Path("/sys/block").glob("loop*"))
        for number in range(max(numbers, default=0) + SPARE_LOOP_DEVICES):
            os.mknod(root / f"dev/loop{number}", stat.S_IFBLK | 0o600,
                     os.makedev(LOOP_MAJOR, number))

    def _install(self, usr: Path) -> None:
        shutil.copytree(SOURCE / "packaging/systemd", usr / "lib/systemd/system")
        for directory in ("bin", "sbin", "share/berth", "../usr.work"):
            (usr / directory).mkdir(parents=True)
        shutil.copy(SOURCE / "packaging/podman.conf", usr / "share/berth")
        for name in ("bin/berth", "sbin/mount.berth", "sbin/umount.berth"):
            (usr / name).symlink_to(BERTH)

    def run_systemctl(self, *arguments: object, **options: Any) -> str:
        return self.run("systemctl", *arguments, **options).stdout.strip()

    def read_logs(self) -> dict[str, str]:
        return {f"{self.name}.journal": self.read_journal()}

    def read_journal(self) -> str:
        """Returns the journal of all boots. Works while the host is powered off."""
        return subprocess.run(["journalctl", "--output=short-monotonic", "--directory",
                               self.directory / "root/var/log/journal"],
                              capture_output=True, text=True).stdout

    def shut_down(self) -> None:
        """Shuts down cleanly through systemd, unlike cut_power."""
        self.run_systemctl("start", "--no-block", "--job-mode=replace-irreversibly",
                           "poweroff.target", status=None)
        self.init.wait(TIMEOUT_S)
        self.cut_power()
