"""The archives that tests/fixtures/make-upgrade-fixture writes, and their expected content."""
from harness import SOURCE, Host, wait_until

FIXTURES = SOURCE / "tests/fixtures"
DATA_DIR = "/var/lib/berth"
ARCHIVES = sorted(FIXTURES.glob("format-*.tar.xz"))


def check_volumes(host: Host) -> None:
    wait_until(lambda: "/mnt/notes" in host.list_mounts(), "the journal's mount to return")
    assert host.run_shell("cat /mnt/notes/note") == "second"
    assert [volume["name"] for volume in host.run_berth_json("volume", "list")] == ["notes",
                                                                                    "unformatted"]
    raw = host.run_berth("run", "--namespace", "team", "-v", "raw:/mnt/raw", "--",
                         "head", "-c", 8, "/mnt/raw")
    assert raw.stdout == "raw-data"
    host.run_berth("run", "-v", "unformatted:/mnt/new", "--", "touch", "/mnt/new/file")
    host.run_berth("volume", "create", "copy", "--from-snapshot", "first")
    assert host.run_berth("run", "-v", "copy:/mnt/copy", "--",
                          "cat", "/mnt/copy/note").stdout == "first\n"
